//! Cores, memory and GPUs that are set aside for a span of time.

use std::{ops::Range, time::Duration};

use sord_profiles::{Bytes, Human};

use super::{Booking, Capacity, Plan, Stage, Supply, allot::lowest};
use crate::{Commitment, Finish, JobId, Needs, Span, Time};

/// For a job with a start time, of whose length nothing is known.
const USUAL_LENGTH: Duration = Duration::from_secs(3600);
/// Other jobs are paused this long before a slot begins, or a window closes.
pub(super) const EARLY: Duration = Duration::from_millis(250);

/// A reservation, or the room for one job that has a start time. It has a plan of its own.
#[derive(Debug)]
pub(super) struct Slot {
    pub(super) span: Range<Time>,
    /// What it holds. Its memory is always declared.
    pub(super) size: Booking,
    pub(super) is_reservation: bool,
    pub(super) plan: Plan,
    /// The seconds for which it has stood empty, and up to when those are counted.
    unused: (f64, Option<Time>),
    /// The part of it that has been empty since then.
    empty: f64,
}

impl Slot {
    /// A job gets room until it has almost surely ended, or else until it is due.
    pub(super) fn new(now: Time, whole: &Capacity, needs: &Needs, booking: &Booking) -> Self {
        let start = now + needs.start.unwrap_or_default();
        let sure = booking.seconds_alone(0.999, whole.speed).filter(|_| needs.founded().is_some());
        let limits = [
            sure.map(|seconds| Human::seconds(seconds + 1.0).0),
            booking.due().map(|due| due.since(start)),
        ];
        let length = needs.length.or(limits.into_iter().flatten().min()).unwrap_or(USUAL_LENGTH);
        let mut size = booking.clone();
        size.memory = Some(whole.planned_memory(booking));
        let is_reservation = needs.is_reservation();
        Self {
            span: start..start + length,
            size,
            is_reservation,
            plan: Plan::default(),
            unused: (0.0, None),
            empty: 1.0,
        }
    }

    /// The time for which others have to do without it.
    pub(super) fn taken(&self) -> Range<Time> {
        self.span.start.before(EARLY)..self.span.end
    }

    pub(super) fn memory(&self) -> Bytes {
        self.size.memory.unwrap_or_default()
    }

    /// As its own plan sees it, with nothing else in the way.
    pub(super) fn capacity(&self, now: Time, whole: &Capacity) -> Capacity {
        let cores = self.size.cores.get().min(whole.cores);
        let [start, end] = [self.span.start, self.span.end].map(|at| at.since(now).as_secs_f64());
        let waiting = (start > 0.0).then_some((0.0, 0.0));
        // A job's own slot lasts for as long as matters to its odds.
        let over = self.is_reservation.then_some((end, 0.0));
        Capacity {
            offered: self.size.cores,
            cores,
            memory: self.memory(),
            gpus: lowest(self.size.gpus, self.size.eligible_gpus),
            supply: Supply::new(waiting.into_iter().chain([(start, cores)]).chain(over)),
            ..*whole
        }
    }

    pub(super) fn as_span(&self, now: Time, job: JobId) -> Span {
        let end = self.span.end.since(now);
        Span {
            job: Some(job),
            commitment: Commitment::Reservation,
            cores: self.size.cores,
            start: Some(self.span.start.since(now)),
            finish: Some(Finish { p50: end, p90: end }),
            due: None,
        }
    }

    /// Whether it is a reservation that has been confirmed, and whose time has come.
    pub(super) fn is_due_to_open(&self, now: Time) -> bool {
        self.is_reservation && self.size.stage == Stage::Ready && now >= self.span.start
    }

    pub(super) fn unused(&self, now: Time) -> f64 {
        let (unused, counted) = self.unused;
        unused
            + counted.map_or(0.0, |at| now.min(self.span.end).since(at).as_secs_f64() * self.empty)
    }

    /// To be called whenever its jobs may have changed.
    pub(super) fn count_use(&mut self, now: Time) {
        self.unused = (self.unused(now), self.size.run().map(|_| now));
        let running = self.plan.iter().filter_map(|(_, booking)| booking.run());
        self.empty =
            (1.0 - running.map(|run| run.granted).sum::<f64>() / self.size.cores.get()).max(0.0);
    }
}
