//! A node's time ahead: when it is closed, what it has set aside, and the plans that follow from that.
//!
//! Each [`Slot`] has a plan for the jobs that run in it. All other jobs are in the common plan, which
//! has what the slots and the windows leave. Every plan is admitted to, forecast and steered by the
//! same code, on a [`Capacity`] of its own. A job that outlasts its slot goes on in the common plan,
//! with no promise.

mod admission;
mod steering;

use std::{
    collections::{BTreeMap, BTreeSet},
    iter,
    ops::Range,
    time::Duration,
};

use sord_profiles::{Bytes, Cores, Human, Work};

use super::{
    Booking, Capacity, Plan, Supply,
    allot::lowest,
    slot::{EARLY, Slot},
};
use crate::{AttemptId, Needs, Time, Timeline};

#[derive(Debug, Default)]
pub(crate) struct Calendar {
    common: Plan,
    slots: BTreeMap<AttemptId, Slot>,
    /// In order. They begin [`EARLY`].
    closures: Vec<Range<Time>>,
}

impl Calendar {
    pub(crate) fn set_closures(&mut self, closures: &[Range<Time>]) {
        self.closures = closures.iter().map(|it| it.start.before(EARLY)..it.end).collect();
    }

    /// `now` is when it was agreed.
    pub(crate) fn insert(
        &mut self,
        now: Time,
        whole: &Capacity,
        (attempt, needs): (AttemptId, &Needs),
        booking: Booking,
    ) {
        let key = if needs.is_timed() {
            self.slots.insert(attempt, Slot::new(now, whole, needs, &booking));
            Some(attempt)
        } else {
            self.reservation_for(needs, &booking)
        };
        if !needs.is_reservation() {
            self.plan_mut(key).insert(attempt, booking);
        }
    }

    pub(crate) fn remove(&mut self, attempt: AttemptId) {
        self.plan_mut(self.slot_of(attempt)).remove(attempt);
        self.dissolve(attempt);
    }

    pub(crate) fn get(&self, attempt: AttemptId) -> Option<&Booking> {
        self.plans().find_map(|plan| plan.bookings.get(&attempt))
    }

    /// A job's booking, or a reservation's own.
    pub(crate) fn get_mut(&mut self, attempt: AttemptId) -> Option<&mut Booking> {
        match self.slots.get(&attempt).is_some_and(|slot| slot.is_reservation) {
            true => self.slots.get_mut(&attempt).map(|slot| &mut slot.size),
            false => self.plan_mut(self.slot_of(attempt)).get_mut(attempt),
        }
    }

    /// The jobs of all plans.
    pub(crate) fn iter(&self) -> impl Iterator<Item = (AttemptId, &Booking)> {
        self.plans().flat_map(Plan::iter)
    }

    /// Jobs and reservations.
    pub(crate) fn len(&self) -> usize {
        let reservations = self.slots.values().filter(|slot| slot.is_reservation).count();
        reservations + self.plans().map(|plan| plan.iter().len()).sum::<usize>()
    }

    pub(crate) fn plans(&self) -> impl Iterator<Item = &Plan> {
        iter::once(&self.common).chain(self.slots.values().map(|slot| &slot.plan))
    }

    /// What is in use or waited for at present, or set aside.
    pub(crate) fn cores(&self, now: Time) -> Cores {
        self.common.cores() + self.cores_taken(now, None)
    }

    pub(crate) fn is_closed(&self, at: Time) -> bool {
        self.closure_at(at).is_some()
    }

    pub(crate) fn unsubscribed(&self, now: Time, whole: &Capacity, horizon: Duration) -> Work {
        self.common.unsubscribed(now, &self.capacity(now, whole, None), horizon)
    }

    pub(crate) fn timeline(&self, now: Time, whole: &Capacity) -> Timeline {
        let mut spans = self.common.spans(now, &self.capacity(now, whole, None), now);
        for (key, slot) in &self.slots {
            let capacity = self.capacity(now, whole, Some(*key));
            spans.extend(slot.is_reservation.then(|| slot.as_span(now, key.job)));
            spans.extend(slot.plan.spans(now, &capacity, slot.span.start));
        }
        let ahead = self.closures.iter().filter(|closure| closure.end > now);
        Timeline {
            spans,
            closures: ahead.map(|it| it.start.since(now)..it.end.since(now)).collect(),
        }
    }

    /// For how long no job has used a reservation.
    pub(crate) fn unused(&self, now: Time, attempt: AttemptId) -> Duration {
        Human::seconds(self.slots.get(&attempt).map_or(0.0, |slot| slot.unused(now))).0
    }

    /// Says whether any job has newly fallen due.
    pub(crate) fn mark_overdue(&mut self, now: Time) -> bool {
        let is_news = self.common.mark_overdue(now);
        self.slots.values_mut().fold(is_news, |is_news, slot| slot.plan.mark_overdue(now) | is_news)
    }

    /// What a slot's plan may hand out, or with none the common one.
    fn capacity(&self, now: Time, whole: &Capacity, key: Option<AttemptId>) -> Capacity {
        let Some((key, slot)) = key.and_then(|key| self.slots.get_key_value(&key)) else {
            return Capacity { supply: self.supply(now, whole, None), ..self.left_at(now, whole) };
        };
        let mut capacity = slot.capacity(now, whole);
        if let Some(gpus) = self.gpus_of_slots(now, whole).remove(key) {
            let held: Bytes = self.plans().map(|plan| plan.held(whole).memory).sum();
            let by_others = held - slot.plan.held(whole).memory;
            (capacity.memory, capacity.gpus) =
                (capacity.memory.min(whole.memory - by_others), gpus);
        }
        capacity
    }

    /// The memory and GPUs that the common plan has at one time.
    fn left_at(&self, at: Time, whole: &Capacity) -> Capacity {
        let memory =
            self.slots_at(at, None).map(|slot| slot.memory().max(slot.plan.held(whole).memory));
        let gpus = self.gpus_of_slots(at, whole).into_values().fold(0, |all, gpus| all | gpus);
        Capacity {
            memory: whole.memory - memory.sum(),
            gpus: !gpus,
            supply: Supply::default(),
            ..*whole
        }
    }

    /// Each slot that has begun has the GPUs that its jobs hold, and its due of those that are free.
    fn gpus_of_slots(&self, at: Time, whole: &Capacity) -> BTreeMap<AttemptId, u64> {
        let mut taken = None;
        let begun = self.slots.iter().filter(|(_, slot)| slot.taken().contains(&at));
        let gpus = begun.map(|(key, slot)| {
            let taken = taken
                .get_or_insert_with(|| self.plans().fold(0, |all, it| all | it.held(whole).gpus));
            let own = slot.plan.held(whole).gpus;
            let more = lowest(
                slot.size.gpus.saturating_sub(own.count_ones()),
                slot.size.eligible_gpus & !*taken,
            );
            *taken |= more;
            (*key, own | more)
        });
        gpus.collect()
    }

    /// The common plan's, were there an `extra` slot.
    fn supply(&self, now: Time, whole: &Capacity, extra: Option<&Slot>) -> Supply {
        let later: BTreeSet<Time> = self.edges(extra).filter(|edge| *edge > now).collect();
        let step = |at: Time| (at.since(now).as_secs_f64(), self.cores_left(at, whole, extra));
        let first = (!later.is_empty()).then_some(now);
        Supply::new(first.into_iter().chain(later).map(step))
    }

    fn cores_left(&self, at: Time, whole: &Capacity, extra: Option<&Slot>) -> f64 {
        if self.is_closed(at) {
            0.0
        } else {
            (whole.cores - self.cores_taken(at, extra).get()).max(0.0)
        }
    }

    fn cores_taken(&self, at: Time, extra: Option<&Slot>) -> Cores {
        self.slots_at(at, extra).map(|slot| slot.size.cores).sum()
    }

    fn slots_at<'a>(&'a self, at: Time, extra: Option<&'a Slot>) -> impl Iterator<Item = &'a Slot> {
        self.slots.values().chain(extra).filter(move |slot| slot.taken().contains(&at))
    }

    fn closure_at(&self, at: Time) -> Option<&Range<Time>> {
        let next = self.closures.partition_point(|closure| closure.end <= at);
        self.closures.get(next).filter(|closure| closure.contains(&at))
    }

    /// All the times at which the common plan gains or loses anything.
    fn edges<'a>(&'a self, extra: Option<&'a Slot>) -> impl Iterator<Item = Time> {
        let spans =
            self.slots.values().chain(extra).map(Slot::taken).chain(self.closures.iter().cloned());
        spans.flat_map(|span| [span.start, span.end])
    }

    /// The instants within `span` at which the common plan may have the least.
    fn lows<'a>(
        &'a self,
        span: Range<Time>,
        extra: Option<&'a Slot>,
    ) -> impl Iterator<Item = Time> {
        iter::once(span.start).chain(self.edges(extra).filter(move |edge| span.contains(edge)))
    }

    /// A job whose reservation is over, or is another user's, is taken as any other.
    fn reservation_for(&self, needs: &Needs, booking: &Booking) -> Option<AttemptId> {
        let wanted = needs.booking?;
        let mut theirs = self
            .slots
            .iter()
            .filter(|(_, slot)| slot.is_reservation && slot.size.user == booking.user);
        theirs.find_map(|(key, _)| (key.job == wanted).then_some(*key))
    }

    fn slot_of(&self, attempt: AttemptId) -> Option<AttemptId> {
        self.slots
            .iter()
            .find_map(|(key, slot)| slot.plan.bookings.contains_key(&attempt).then_some(*key))
    }

    fn plan(&self, key: Option<AttemptId>) -> &Plan {
        key.and_then(|key| self.slots.get(&key)).map_or(&self.common, |slot| &slot.plan)
    }

    fn plan_mut(&mut self, key: Option<AttemptId>) -> &mut Plan {
        key.and_then(|key| self.slots.get_mut(&key)).map_or(&mut self.common, |slot| &mut slot.plan)
    }

    /// The common plan never agreed to a slot's jobs, so they get what it has left.
    fn dissolve(&mut self, key: AttemptId) {
        for (attempt, booking) in
            self.slots.remove(&key).into_iter().flat_map(|slot| slot.plan.bookings)
        {
            self.common.insert(attempt, booking.unpromised());
        }
    }
}
