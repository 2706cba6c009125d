//! Noticing that a promise is no longer as sure as was agreed.

use sord_profiles::Confidence;

use super::{
    Booking, Capacity, Plan, Terms,
    admission::{chance, stated},
    booking::Worry,
    forecast::forecast,
};
use crate::{AttemptId, Cause, Risk, Time};

/// What is wrong with a node, as far as its jobs care.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Threats {
    pub(crate) is_draining: bool,
    pub(crate) is_filling_up: bool,
    pub(crate) is_loaded: bool,
}

impl Plan {
    /// Gives the jobs whose risk has changed.
    pub(super) fn review(
        &mut self,
        now: Time,
        capacity: &Capacity,
        threats: Threats,
    ) -> Vec<(AttemptId, Option<Risk>)> {
        let order = self.by_urgency();
        let bookings: Vec<&Booking> = order.iter().map(|(_, booking)| *booking).collect();
        let has_promises = bookings.iter().any(|booking| booking.agreed().is_some());
        let forecasts = if has_promises { forecast(now, capacity, &bookings) } else { Vec::new() };
        let judge = |(index, (attempt, booking)): (usize, &(AttemptId, &Booking))| {
            let odds = |due| if booking.overdue { 0.0 } else { chance(forecasts[index], now, due) };
            (*attempt, booking.risk(threats, odds))
        };
        let risks: Vec<_> = order.iter().enumerate().map(judge).collect();
        let is_news = |(attempt, risk): &(_, _)| {
            self.get_mut(*attempt).is_some_and(|it| it.worry.note(*risk))
        };
        risks.into_iter().filter(is_news).collect()
    }

    pub(super) fn is_worried(&self) -> bool {
        self.bookings.values().any(|booking| booking.worry == Worry::Once)
    }
}

impl Booking {
    /// An array moves its own tasks, and a promise at any odds cannot fall.
    fn agreed(&self) -> Option<(Time, Confidence)> {
        let Terms::Promise { due, confidence } = self.terms else { return None };
        (confidence > Confidence::ANY && self.lane.is_none()).then_some((due, confidence))
    }

    fn risk(&self, threats: Threats, odds_by: impl Fn(Time) -> f64) -> Option<Risk> {
        if threats.is_draining && self.saving.is_some() {
            return Some(Risk::Draining);
        }
        let (due, agreed) = self.agreed()?;
        let odds = odds_by(due);
        // The two limits differ, so that odds near the agreed ones raise no stream of warnings.
        let limit = if matches!(self.worry, Worry::Told(_)) { 1.0 } else { 1.2 };
        let cause = match () {
            () if threats.is_loaded => Cause::OutsideLoad,
            () if self.overrun => Cause::Overrun,
            () => Cause::Delay,
        };
        let has_fallen = 1.0 - odds > ((1.0 - agreed.get()) * limit).min(1.0 - agreed.get() / 2.0);
        threats
            .is_filling_up
            .then_some(Risk::Disk)
            .or(has_fallen.then(|| Risk::Odds(stated(odds), cause)))
    }
}

impl Worry {
    /// Says whether the keeper has to hear of it.
    fn note(&mut self, risk: Option<Risk>) -> bool {
        let (next, is_news) = match (*self, risk) {
            (before, None) => (Self::None, matches!(before, Self::Told(_))),
            (Self::None, Some(Risk::Odds(..))) => (Self::Once, false),
            (Self::Told(Risk::Odds(told, _)), Some(Risk::Odds(odds, _)))
                if (told.get() - odds.get()).abs() < 0.05 =>
            {
                return false;
            }
            (before, Some(risk)) => (Self::Told(risk), before != Self::Told(risk)),
        };
        *self = next;
        is_news
    }
}
