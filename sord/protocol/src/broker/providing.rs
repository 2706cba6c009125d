//! A broker's side of the [`Provider`] interface.

use std::{mem, time::Duration};

use sord_profiles::{Bytes, Cores};
use sord_trust::NodeId;

use super::{Advice, Beyond, Booking, Broker, Stage};
use crate::{
    Ask, AttemptId, Bid, Decline, Ending, Finish, Headway, Provider, Reason, Report, Time, Turn,
    User,
};

/// After a job was handed back. Otherwise its keeper could offer it again at once, for ever.
const REST: Duration = Duration::from_secs(1);

impl Broker {
    /// Whether `advice` would give a job with a deadline a place, but for jobs that it cannot know of.
    pub(crate) fn is_premature(&self, now: Time, ask: &Ask, advice: &Advice) -> bool {
        ask.deadline.is_some() && matches!(self.weigh(now, ask, advice), Ok(None))
    }

    pub(crate) fn notice_advice(&mut self) {
        self.changed = true;
    }

    fn weigh(&self, now: Time, ask: &Ask, advice: &Advice) -> Result<Option<Bid>, Decline> {
        let lead_time = self.lead_time(ask);
        let bid = match (advice, &self.beyond) {
            (Advice::Queue { start, idle, longest }, Beyond::Cluster(cluster)) => {
                cluster.bid(now, (ask, lead_time), (*start, *idle, *longest), self)
            }
            (Advice::Bids(tally), Beyond::Gateway(route, gateway)) => {
                let held = |grant: &super::Grant| self.held(|it| grant.covers(&it.ask)).cores;
                gateway.bid(now, (*route, ask), tally, (self.unforwarded(), held))
            }
            (Advice::Declined(decline), _) => Err(decline.clone()),
            _ => Err(Decline::new(Reason::Other, "was advised by the wrong party")),
        };
        let later = |Finish { p50, p90 }| Finish { p50: p50 + lead_time, p90: p90 + lead_time };
        let bid =
            bid.map_err(|it| Decline { earliest: it.earliest.map(|at| at + 2 * lead_time), ..it })?;
        Ok(bid.map(|bid| Bid { finish: bid.finish.map(later), route: self.route(), ..bid }))
    }

    fn advance(&mut self, attempt: AttemptId, stage: Stage) {
        self.bookings.entry(attempt).and_modify(|booking| booking.stage = stage);
        self.changed = true;
    }
}

impl Provider for Broker {
    fn quote(&self, now: Time, keeper: NodeId, ask: &Ask) -> Result<Bid, Decline> {
        let busy = |why| Decline::new(Reason::Busy, why);
        let advice = self
            .consultations
            .advice(keeper, ask)
            .ok_or_else(|| busy("has yet to hear from those it would ask"))?;
        self.weigh(now, ask, advice)?.ok_or_else(|| busy("is still passing earlier jobs on"))
    }

    fn commit(&mut self, now: Time, attempt: AttemptId, ask: &Ask, bid: &Bid) {
        let expected_wait = match &self.consultations.in_hand {
            Some(Advice::Queue { start, .. }) => start.map(|start| start.as_secs_f32()),
            _ => None,
        };
        let booking = Booking {
            ask: ask.clone(),
            booked: now,
            is_promised: bid.promised,
            stage: Stage::Staging,
            expected_wait,
        };
        self.bookings.insert(attempt, booking);
        self.changed = true;
    }

    fn start(&mut self, _: Time, attempt: AttemptId, _: &[String]) {
        self.advance(attempt, Stage::Launched);
    }

    fn observe(&mut self, now: Time, attempt: AttemptId, report: &Report) {
        let Some(booking) = self.bookings.get(&attempt) else { return };
        let cluster =
            if let Beyond::Cluster(cluster) = &mut self.beyond { Some(cluster) } else { None };
        match (report, booking.stage) {
            (Report::Staged, _) => {
                self.staging.note(booking.ask.needs.disk, now.since(booking.booked));
                self.advance(attempt, Stage::Ready);
            }
            (Report::NeverStarted, _) => self.advance(attempt, Stage::Staging),
            (Report::Forwarded, _) => {
                self.advance(attempt, Stage::Forwarded(now));
                self.consultations.outdate();
            }
            (Report::Begun, stage) => {
                if let (Some(cluster), Stage::Forwarded(at), Some(expected)) =
                    (cluster, stage, booking.expected_wait)
                {
                    cluster.note_start(expected, now.since(at));
                }
                self.advance(attempt, Stage::Begun);
                self.consultations.outdate();
            }
            (Report::Ended { outcome, .. }, _) if outcome.ending == Ending::Vacated => {
                self.resting.insert(booking.ask.user.clone(), now + REST);
            }
            (Report::Ended { outcome, .. }, _) if let Some(cluster) = cluster => {
                cluster.note_end(
                    now.since(booking.booked),
                    matches!(outcome.ending, Ending::Vanished(_)),
                );
            }
            _ => {}
        }
    }

    fn rest(&mut self, attempt: AttemptId, _: Bytes) {
        self.stop(attempt);
    }

    fn stop(&mut self, attempt: AttemptId) {
        self.bookings.remove(&attempt);
        self.consultations.outdate();
        self.changed = true;
    }

    fn steer(&mut self, now: Time) -> Option<Vec<(AttemptId, Turn)>> {
        let has_rested = self.resting.extract_if(.., |_, until| *until <= now).count() > 0;
        if !(mem::take(&mut self.changed) | self.consultations.expire(now) | has_rested) {
            return None;
        }
        let ready = self.bookings.iter_mut().filter(|(_, booking)| booking.stage == Stage::Ready);
        let launch = |(attempt, booking): (&AttemptId, &mut Booking)| {
            booking.stage = Stage::Launched;
            (*attempt, Turn::Start { gpus: Vec::new() })
        };
        Some(ready.map(launch).collect())
    }

    fn next_wake(&self) -> Option<Time> {
        self.resting.values().copied().chain(self.consultations.next_wake()).min()
    }

    fn amend(&mut self, _: Time, _: AttemptId, _: &Ask) -> Result<Bid, Decline> {
        Err(Decline::new(Reason::Other, "has passed the job on, and cannot change its terms"))
    }

    fn headway(&self, _: Time, _: AttemptId) -> Headway {
        Headway::default()
    }

    fn cores_of(&self, user: &User) -> Cores {
        self.held(|booking| booking.ask.user == *user).cores
    }

    fn is_idle(&self) -> bool {
        self.bookings.is_empty()
    }
}
