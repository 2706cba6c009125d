//! A node's subscribed load: every job that it has taken on, in order of urgency.
//!
//! Jobs run earliest due time first, except where a promise is admitted only by going further ahead.
//! While there is a promise to protect, jobs that overran their estimate or were promised nothing
//! stand behind it. Then come the jobs that are already late, and last those with no deadline,
//! evenly by user. Reservations and windows divide a node among several such plans, in its [`Calendar`].

mod admission;
mod allot;
mod booking;
mod calendar;
mod control;
mod forecast;
mod merit;
mod risks;
mod slot;
mod staging;
mod supply;
#[cfg(test)]
mod tests;
mod timeline;
mod uptime;

use std::{collections::BTreeMap, time::Duration};

use sord_profiles::{Cores, Work};

pub(crate) use self::{
    admission::Odds,
    admission::stated,
    allot::Capacity,
    booking::{Booking, Stage, Terms},
    calendar::Calendar,
    control::Lever,
    merit::worth,
    risks::Threats,
    staging::Staging,
    supply::Supply,
};
use self::{
    allot::{Claim, Held},
    booking::Urgency,
};
pub use self::{
    merit::Merit,
    timeline::{Commitment, Span, Timeline},
    uptime::Uptime,
};
use crate::{AttemptId, Time};

#[derive(Debug, Default)]
pub(crate) struct Plan {
    bookings: BTreeMap<AttemptId, Booking>,
    arrivals: u64,
}

impl Plan {
    pub(crate) fn insert(&mut self, attempt: AttemptId, mut booking: Booking) {
        self.arrivals += 1;
        booking.arrival = self.arrivals;
        self.bookings.insert(attempt, booking);
    }

    pub(crate) fn remove(&mut self, attempt: AttemptId) {
        self.bookings.remove(&attempt);
    }

    pub(crate) fn get_mut(&mut self, attempt: AttemptId) -> Option<&mut Booking> {
        self.bookings.get_mut(&attempt)
    }

    pub(crate) fn iter(&self) -> impl ExactSizeIterator<Item = (AttemptId, &Booking)> {
        self.bookings.iter().map(|(attempt, booking)| (*attempt, booking))
    }

    /// What all the jobs would use, if they ran at once.
    pub(crate) fn cores(&self) -> Cores {
        self.bookings
            .values()
            .filter(|booking| !booking.is_sliver)
            .map(|booking| booking.cores)
            .sum()
    }

    /// The due time of each promise, and the work that it still needs.
    pub(crate) fn promises(&self) -> impl Iterator<Item = (Time, Work)> {
        self.bookings.values().filter_map(|booking| {
            Some((
                booking.promise()?.0,
                Work(booking.remaining?.moments().mean * booking.cores.get()),
            ))
        })
    }

    /// The most work that could be added within `horizon`, and leave every promise its mean.
    pub(crate) fn unsubscribed(&self, now: Time, capacity: &Capacity, horizon: Duration) -> Work {
        let mut demands: Vec<_> = self.promises().chain([(now + horizon, Work(0.0))]).collect();
        demands.sort_by_key(|(due, _)| *due);
        let (mut subscribed, mut least) = (0.0, f64::INFINITY);
        for (due, work) in demands {
            subscribed += work.0;
            if due >= now + horizon {
                let seconds = capacity.supply.worked(capacity.cores, due.since(now).as_secs_f64());
                let supply = seconds * capacity.cores * capacity.speed;
                least = least.min(supply - subscribed);
            }
        }
        Work((least.max(0.0) * 10.0).round() / 10.0)
    }

    /// Says whether any job has newly fallen due.
    pub(crate) fn mark_overdue(&mut self, now: Time) -> bool {
        let in_time = self.bookings.values_mut().filter(|booking| !booking.overdue);
        let fallen_due = in_time.filter(|booking| booking.due().is_some_and(|due| due <= now));
        fallen_due.map(|booking| booking.overdue = true).count() > 0
    }

    /// A lane is at ease while it needs less than half of its time, and so do all promises together.
    pub(crate) fn review_lanes(&mut self, now: Time, capacity: &Capacity) {
        let is_at_ease = |booking: &Booking| {
            let left = booking.due()?.since(now);
            let half = left.as_secs_f64() / 2.0;
            let needed = booking.seconds_alone(0.99, capacity.speed)?;
            let spare = self.unsubscribed(now, capacity, left).0 / capacity.cores / capacity.speed;
            Some(needed < half && spare > half)
        };
        let lanes = self.iter().filter(|(_, booking)| booking.lane.is_some());
        let verdicts: Vec<_> = lanes.map(|(id, it)| (id, is_at_ease(it) == Some(true))).collect();
        for (attempt, verdict) in verdicts {
            if let Some(lane) = self.get_mut(attempt).and_then(|booking| booking.lane.as_mut()) {
                lane.is_at_ease = verdict;
            }
        }
    }

    /// By its jobs that have started.
    fn held(&self, capacity: &Capacity) -> Held {
        Held::by(
            &self.bookings.values().map(|booking| Claim::of(booking, capacity)).collect::<Vec<_>>(),
        )
    }

    /// As they are forecast, most urgent first.
    fn order_with<'a>(&'a self, newcomer: Option<&'a Booking>) -> Vec<&'a Booking> {
        let protecting = self.is_protecting() || newcomer.is_some_and(Booking::is_protected);
        let urgency = |booking: &Booking| booking.urgency(protecting);
        let mut order: Vec<_> =
            self.in_order(urgency).into_iter().map(|(_, booking)| booking).collect();
        if let Some(newcomer) = newcomer {
            order.insert(
                order.partition_point(|booking| urgency(booking) <= urgency(newcomer)),
                newcomer,
            );
        }
        order
    }

    fn is_protecting(&self) -> bool {
        self.bookings.values().any(Booking::is_protected)
    }

    /// As they run at present. A lane that is at ease takes its place again before that costs it anything.
    fn by_urgency(&self) -> Vec<(AttemptId, &Booking)> {
        let protecting = self.is_protecting();
        self.in_order(|it| if it.is_at_ease() { Urgency::Filling } else { it.urgency(protecting) })
    }

    fn in_order(&self, urgency: impl Fn(&Booking) -> Urgency) -> Vec<(AttemptId, &Booking)> {
        let mut order: Vec<_> = self.iter().collect();
        order.sort_by_cached_key(|(_, booking)| (urgency(booking), booking.arrival));
        // Every user's first filler comes before anyone's second.
        let fillers = order.partition_point(|(_, booking)| urgency(booking) != Urgency::Filling);
        let mut ahead = BTreeMap::new();
        order[fillers..].sort_by_cached_key(|(_, booking)| {
            let cores: &mut Cores = ahead.entry(&booking.user).or_default();
            std::mem::replace(cores, *cores + booking.cores)
        });
        order
    }
}
