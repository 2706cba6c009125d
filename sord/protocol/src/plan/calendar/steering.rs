//! Running the plans as the calendar moves on.

use std::time::Duration;

use super::Calendar;
use crate::{
    AttemptId, Pace, Risk, Time,
    plan::{Booking, Capacity, Lever, Plan, Threats},
};

impl Calendar {
    /// Dissolves the slots whose time is over, and gives the reservations among them.
    pub(crate) fn expire(&mut self, now: Time) -> Vec<AttemptId> {
        let over = self.slots.iter().filter(|(_, slot)| slot.span.end <= now);
        let (reservations, others): (Vec<_>, Vec<_>) =
            over.map(|(key, _)| *key).partition(|key| self.slots[key].is_reservation);
        others.into_iter().for_each(|key| self.dissolve(key));
        reservations
    }

    /// The jobs and reservations whose turn has come, with their GPUs. The first plan's come alone,
    /// since what they take is then not there for another's.
    pub(crate) fn due_to_start(&mut self, now: Time, whole: &Capacity) -> Vec<(AttemptId, u64)> {
        let leaving = self.displaced(now, whole);
        let opening = self.slots.iter().filter(|(_, slot)| slot.is_due_to_open(now));
        let mut due: Vec<_> = opening.map(|(key, _)| (*key, 0)).collect();
        for key in self.keys(now) {
            if due.is_empty() {
                let capacity = self.capacity(now, whole, key);
                self.plan_mut(key).review_lanes(now, &capacity);
                due = self.plan(key).due_to_start(&capacity.at_present());
                due.retain(|(attempt, _)| !leaving.contains(attempt));
            }
        }
        due
    }

    /// The paces that have changed.
    pub(crate) fn pace(
        &mut self,
        now: Time,
        whole: &Capacity,
        lever: Lever,
    ) -> Vec<(AttemptId, Pace)> {
        let is_cut = self.cores_left(now, whole, None) < whole.cores;
        let mut paces = Vec::new();
        for key in self.keys(now) {
            let capacity = self.capacity(now, whole, key).at_present();
            let lever = match key {
                None if is_cut => Lever::Parks,
                None => lever,
                Some(_) => Lever::Caps,
            };
            paces.extend(self.plan_mut(key).pace(&capacity, lever));
        }
        self.slots.values_mut().for_each(|slot| slot.count_use(now));
        paces
    }

    /// The jobs that have to be checkpointed now, to be gone before a slot begins or a window closes.
    pub(crate) fn due_to_vacate(&mut self, now: Time, whole: &Capacity) -> Vec<AttemptId> {
        let mut leaving = self.displaced(now, whole);
        leaving.retain(|attempt| {
            self.common.get_mut(*attempt).is_some_and(Booking::is_told_to_vacate)
        });
        leaving
    }

    /// Gives the jobs whose risk has changed.
    pub(crate) fn review(
        &mut self,
        now: Time,
        whole: &Capacity,
        threats: Threats,
    ) -> Vec<(AttemptId, Option<Risk>)> {
        let mut news = Vec::new();
        for key in self.keys(Time::NEVER) {
            let capacity = self.capacity(now, whole, key);
            news.extend(self.plan_mut(key).review(now, &capacity, threats));
        }
        news
    }

    /// Whether a review has left a doubt that the next would settle.
    pub(crate) fn is_worried(&self) -> bool {
        self.plans().any(Plan::is_worried)
    }

    /// When a slot or a window next calls for anything.
    pub(crate) fn next_change(&self, now: Time) -> Option<Time> {
        let mut edges = self.edges(None).peekable();
        let notice = edges.peek().map(|_| self.notice())?;
        let starts = self.slots.values().map(|slot| slot.span.start);
        edges
            .flat_map(|edge| [edge.before(notice), edge])
            .chain(starts)
            .filter(|at| *at > now)
            .min()
    }

    /// The common plan, and those of the slots that have jobs and have begun by then.
    fn keys(&self, by: Time) -> Vec<Option<AttemptId>> {
        let slots = self
            .slots
            .iter()
            .filter(|(_, slot)| slot.span.start <= by && slot.plan.iter().len() > 0);
        slots.map(|(key, _)| Some(*key)).chain([None]).collect()
    }

    /// Those that can be checkpointed, and are about to have no room.
    fn displaced(&self, now: Time, whole: &Capacity) -> Vec<AttemptId> {
        if self.edges(None).next().is_none() {
            return Vec::new();
        }
        let lows = self.lows(now..now + self.notice() + Duration::from_micros(1), None);
        let least = lows
            .map(|at| (at, self.cores_left(at, whole, None)))
            .min_by(|a, b| a.1.total_cmp(&b.1));
        let Some((at, cores)) = least.filter(|(_, cores)| *cores < whole.cores) else {
            return Vec::new();
        };
        let could_leave =
            |job: &Booking| job.makes_way() || (job.saving.is_some() && self.is_closed(at));
        self.common.displaced(&Capacity { cores, ..self.left_at(at, whole) }, could_leave)
    }

    /// How long before they must be gone jobs are told so.
    pub(super) fn notice(&self) -> Duration {
        self.common
            .iter()
            .filter_map(|(_, job)| Some(job.saving?.notice()))
            .max()
            .unwrap_or_default()
    }
}
