//! Whether one more job fits the plan, and on what odds.

use std::{cell::LazyCell, collections::BTreeSet, time::Duration};

use sord_profiles::{Confidence, Cores, Human};

use super::{
    Plan,
    allot::{Capacity, Claim, Held},
    booking::{Booking, Terms, Urgency},
    forecast::{Forecast, forecast},
    merit::{Merit, worth},
};
use crate::{Bid, Decline, Finish, Reason, Time};

/// How many earlier promises a job may go ahead of. Each one costs a forecast of the whole plan.
const MOST_PASSED: usize = 16;

/// The plan's side of a bid.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Odds {
    pub(crate) finish: Option<Finish>,
    pub(crate) confidence: Option<Confidence>,
    pub(crate) promises_confidence: Confidence,
    pub(crate) promised: bool,
    pub(crate) lead: Duration,
    pub(crate) merit: Option<Merit>,
}

/// The plan as it would be with a newcomer in it.
struct Trial<'a> {
    newcomer: Option<Forecast<'a>>,
    /// Treats the promises as independent, though they share their luck, so it errs low.
    all_hold: f64,
    /// The [`worth`] that the other jobs would lose.
    harm: f64,
    /// The last promise that would fall below what was agreed, and its odds then.
    harmed: Option<(Time, f64)>,
}

impl Plan {
    pub(crate) fn admit(
        &self,
        now: Time,
        capacity: &Capacity,
        mut newcomer: Booking,
    ) -> Result<Odds, Decline> {
        if newcomer.terms == Terms::Filler {
            self.has_room(capacity, &newcomer)?;
        }
        let trial = self.fit(now, capacity, &mut newcomer)?;
        let due = newcomer.due().filter(|_| newcomer.remaining.is_some());
        let odds = due.map(|due| chance(trial.newcomer, now, due));
        let gain = due.map(|due| worth(planned(trial.newcomer, now, due)) - trial.harm);
        let cores_wanted = (self.cores() + newcomer.cores).get();
        Ok(Odds {
            finish: trial.newcomer.and_then(|forecast| forecast.finish()),
            confidence: odds.map(|odds| stated(odds.min(Bid::SUREST))),
            promises_confidence: stated(trial.all_hold),
            promised: newcomer.promise().is_some(),
            lead: newcomer.lead,
            merit: gain.map(|gain| Merit::new(gain, cores_wanted, capacity.cores)),
        })
    }

    /// How many like this one could run at once, if those that have yet to start gave way.
    pub(crate) fn lanes_for(&self, capacity: &Capacity, task: &Booking) -> u32 {
        let claims: Vec<Claim> = self.iter().map(|(_, b)| Claim::of(b, capacity)).collect();
        let (mut held, claim) = (Held::by(&claims), Claim::of(task, capacity));
        let by_cores = (capacity.cores / claim.cores).round() as usize;
        (0..by_cores).take_while(|_| held.reserve(&claim, capacity).is_some()).count().max(1) as u32
    }

    /// Settles the newcomer's terms and its place in the plan.
    fn fit<'a>(
        &self,
        now: Time,
        capacity: &'a Capacity,
        newcomer: &mut Booking,
    ) -> Result<Trial<'a>, Decline> {
        let trial = self.trial(now, capacity, newcomer);
        let Some((due, wanted)) = newcomer.promise() else { return Ok(trial) };
        if wanted.get() > Bid::SUREST {
            let surest = Confidence::of(Bid::SUREST);
            Err(Decline::new(Reason::Deadline, format!("no bid is surer than {surest}")))
        } else if trial.holds(now, due, wanted) {
            Ok(trial)
        } else if wanted == Confidence::ANY {
            newcomer.terms = Terms::Effort { due };
            Ok(self.trial(now, capacity, newcomer))
        } else if let Some((lead, trial)) = self.further_ahead(now, capacity, newcomer.clone()) {
            newcomer.lead = lead;
            Ok(trial)
        } else {
            let odds = Confidence::of(chance(trial.newcomer, now, due));
            let decline = explain(&trial, now, odds, wanted);
            Err(Decline {
                earliest: self.earliest(now, capacity, newcomer.clone(), trial),
                ..decline
            })
        }
    }

    /// The least lead with which a promise holds. A job may take any place that a nearer deadline
    /// would have given it, so that none is declined for having asked less.
    fn further_ahead<'a>(
        &self,
        now: Time,
        capacity: &'a Capacity,
        mut newcomer: Booking,
    ) -> Option<(Duration, Trial<'a>)> {
        let (due, wanted) = newcomer.promise()?;
        if chance(forecast(now, capacity, &[&newcomer])[0], now, due) < wanted.get() {
            return None;
        }
        let ahead = self.iter().filter_map(|(_, booking)| match booking.urgency(true) {
            Urgency::InTurn(turn) if turn <= due => Some(turn),
            _ => None,
        });
        let ahead: BTreeSet<Time> = ahead.collect();
        ahead.into_iter().rev().take(MOST_PASSED).find_map(|turn| {
            newcomer.lead = due.since(turn) + Duration::from_micros(1);
            let trial = self.trial(now, capacity, &newcomer);
            trial.holds(now, due, wanted).then_some((newcomer.lead, trial))
        })
    }

    /// A job with no deadline is taken only if it can start at once, in nobody's way.
    pub(super) fn has_room(&self, capacity: &Capacity, newcomer: &Booking) -> Result<(), Decline> {
        let busy = |detail| Err(Decline::new(Reason::Busy, detail));
        let makes_way = |it: &&Booking| {
            it.lane.is_some_and(|lane| lane.is_resting && lane.is_at_ease)
                && it.user != newcomer.user
        };
        let lent: Cores = self.bookings.values().filter(makes_way).map(|it| it.cores).sum();
        let room = capacity.offered - (self.cores() - lent);
        if newcomer.cores > room && !self.bookings.is_empty() {
            return busy(format!("{room} of {} cores are free", capacity.offered));
        }
        let claims: Vec<Claim> = self.iter().map(|(_, b)| Claim::of(b, capacity)).collect();
        let mut held = Held::by(&claims);
        for claim in claims.iter().filter(|claim| claim.holds.is_none()) {
            held.reserve(claim, capacity);
        }
        match held.reserve(&Claim::of(newcomer, capacity), capacity) {
            Some(_) => Ok(()),
            None if newcomer.gpus > 0 => busy("its GPUs or its memory are in use".into()),
            None => {
                busy(format!("less than {} of memory is free", capacity.planned_memory(newcomer)))
            }
        }
    }

    fn trial<'a>(&self, now: Time, capacity: &'a Capacity, newcomer: &Booking) -> Trial<'a> {
        let mut order = self.order_with(Some(newcomer));
        let place =
            order.iter().position(|booking| std::ptr::eq(*booking, newcomer)).unwrap_or_default();
        let mut after = forecast(now, capacity, &order);
        order.remove(place);
        let before = LazyCell::new(|| forecast(now, capacity, &order));

        let newcomer = after.remove(place);
        let mut trial = Trial { newcomer, all_hold: 1.0, harm: 0.0, harmed: None };
        for (index, booking) in order.iter().enumerate() {
            let Some(due) = booking.due().filter(|_| !booking.overdue) else { continue };
            let is_touched = index >= place && after[index] != before[index];
            let planned = |forecasts: &[_]| planned(forecasts[index], now, due);
            let (with, without) = (planned(&after), is_touched.then(|| planned(&before)));
            trial.harm += without.map_or(0.0, |without| (worth(without) - worth(with)).max(0.0));
            let Some((_, agreed)) = booking.promise() else { continue };
            let odds = booking.calibration.apply(with);
            trial.all_hold *= odds;
            // A promise that is already below its agreement may only be left no worse.
            let is_worse = |without| odds < booking.calibration.apply(without) - 1e-6;
            if odds < agreed.get() && without.is_some_and(is_worse) {
                trial.harmed = Some((due, odds));
            }
        }
        trial
    }

    /// The nearest deadline that would be promised. A later deadline puts the job behind more of
    /// the plan, so this moves it back until it fits.
    fn earliest<'a>(
        &self,
        now: Time,
        capacity: &'a Capacity,
        mut newcomer: Booking,
        mut trial: Trial<'a>,
    ) -> Option<Duration> {
        const STEPS: usize = 8;
        let (mut due, confidence) = newcomer.promise()?;
        let last_due = self.iter().filter_map(|(_, b)| b.promise()).map(|(due, _)| due).max();
        for step in 1..=STEPS {
            // With a margin, so that the answer still holds after it is rounded and read.
            let seconds =
                Some(trial.newcomer?.quantile(confidence.get())).filter(|it| it.is_finite())?;
            let needed = now + Human::seconds(seconds * 1.02).0;
            let behind =
                if step == STEPS - 1 { last_due } else { trial.harmed.map(|(due, _)| due) };
            due = due.max(needed).max(behind.unwrap_or(now));
            newcomer.terms = Terms::Promise { due, confidence };
            trial = self.trial(now, capacity, &newcomer);
            if trial.holds(now, due, confidence) {
                return Some(due.since(now));
            }
        }
        None
    }
}

impl Trial<'_> {
    fn holds(&self, now: Time, due: Time, wanted: Confidence) -> bool {
        self.harmed.is_none() && chance(self.newcomer, now, due) >= wanted.get()
    }
}

impl Decline {
    pub(super) fn for_promise(due: Duration, odds: f64) -> Self {
        let (due, odds) = (Human(due), Confidence::of(odds));
        Self::new(Reason::Promises, format!("a promise due in {due} would fall to {odds}"))
    }
}

fn explain(trial: &Trial<'_>, now: Time, odds: Confidence, wanted: Confidence) -> Decline {
    match (trial.newcomer, trial.harmed) {
        (None, _) => Decline::new(
            Reason::Deadline,
            "the memory or GPUs that it needs are in use, for an unknown time",
        ),
        (Some(_), Some((due, odds_then))) if odds >= wanted => {
            Decline::for_promise(due.since(now), odds_then)
        }
        (Some(forecast), _) if forecast.quantile(0.5).is_infinite() => {
            Decline::new(Reason::Deadline, "would not have the cores for long enough")
        }
        (Some(forecast), _) => {
            let median = Human::seconds(forecast.quantile(0.5));
            let detail = format!("would finish in about {median}: {odds} sure, needs {wanted}");
            Decline::new(Reason::Deadline, detail)
        }
    }
}

pub(super) fn chance(forecast: Option<Forecast<'_>>, now: Time, due: Time) -> f64 {
    forecast.map_or(0.0, |forecast| forecast.within(due.since(now).as_secs_f64()))
}

fn planned(forecast: Option<Forecast<'_>>, now: Time, due: Time) -> f64 {
    forecast.map_or(0.0, |forecast| forecast.planned(due.since(now).as_secs_f64()))
}

/// Rounded down to the three digits that mean something.
pub(crate) fn stated(probability: f64) -> Confidence {
    Confidence::of((probability * 1000.0 + 1e-9).floor() / 1000.0)
}
