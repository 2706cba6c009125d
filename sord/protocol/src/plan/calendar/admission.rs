//! Whether one more job, or one more slot, fits the calendar.

use std::{collections::BTreeSet, time::Duration};

use sord_profiles::{Cores, Human, Work};

use super::Calendar;
use crate::{
    AttemptId, Decline, Needs, Reason, Time,
    plan::{
        Booking, Capacity, Odds, Plan, Terms,
        admission::chance,
        allot::{Claim, Held},
        forecast::forecast,
        slot::{EARLY, Slot},
    },
};

const MOST_SLOTS: usize = 256;
/// How many later starts are tried, for a counter-offer.
const STARTS_TRIED: usize = 16;
/// A job is taken to be gone by the time that it has ended with these odds.
const GONE: f64 = 0.99;

/// A job's odds, with what its plan has to spare.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Admission {
    pub(crate) odds: Odds,
    pub(crate) unsubscribed: Work,
    pub(crate) idle: Cores,
    pub(crate) lanes: u32,
}

impl Calendar {
    /// What is unsubscribed is counted up to `horizon`.
    pub(crate) fn admit(
        &self,
        (now, horizon): (Time, Duration),
        whole: &Capacity,
        needs: &Needs,
        booking: Booking,
    ) -> Result<Admission, Decline> {
        let enter = |plan: &Plan, capacity: &Capacity, booking: Booking| {
            Ok(Admission {
                lanes: if needs.comes_in_numbers() {
                    plan.lanes_for(capacity, &booking)
                } else {
                    0
                },
                odds: plan.admit(now, capacity, booking)?,
                unsubscribed: plan.unsubscribed(now, capacity, horizon),
                idle: Cores::about(capacity.at_present().cores) - plan.cores(),
            })
        };
        if needs.is_timed() {
            let mut slot = Slot::new(now, whole, needs, &booking);
            let admission = enter(&slot.plan, &slot.capacity(now, whole), booking)?;
            return match self.takes(now, whole, &slot) {
                Ok(()) => Ok(admission),
                Err(decline) => Err(self.with_later_start(now, whole, &mut slot, decline)),
            };
        }
        let key = self.reservation_for(needs, &booking);
        let capacity = self.capacity(now, whole, key);
        match key {
            Some(key) => holds(&self.slots[&key], &booking)?,
            None => self.leaves_room_for(now, whole, &capacity, &booking)?,
        }
        enter(self.plan(key), &capacity, booking)
    }

    /// Puts a job on new terms, if its plan would take it on those now.
    pub(crate) fn amend(
        &mut self,
        now: Time,
        whole: &Capacity,
        attempt: AttemptId,
        terms: Terms,
    ) -> Result<Odds, Decline> {
        let key = self.slot_of(attempt);
        let capacity = self.capacity(now, whole, key);
        let before = self
            .plan_mut(key)
            .bookings
            .remove(&attempt)
            .ok_or_else(|| Decline::new(Reason::Other, "has no such job"))?;
        let amended = before.on_new_terms(terms);
        // With a deadline it no longer makes way for reservations.
        let room = if key.is_none() && before.makes_way() {
            self.leaves_room_for(now, whole, &capacity, &amended)
        } else {
            Ok(())
        };
        let odds = room.and_then(|()| self.plan(key).admit(now, &capacity, amended.clone()));
        let after = match odds {
            Ok(odds) if odds.promised => amended,
            Ok(_) => amended.unpromised(),
            Err(_) => before,
        };
        self.plan_mut(key).bookings.insert(attempt, after);
        odds
    }

    /// A job with no deadline needs cores now, and for long enough to be worth a checkpoint. No job
    /// may sit on the memory or GPUs of a slot.
    fn leaves_room_for(
        &self,
        now: Time,
        whole: &Capacity,
        common: &Capacity,
        newcomer: &Booking,
    ) -> Result<(), Decline> {
        let soon =
            now + newcomer.saving.map_or(EARLY, |saving| saving.notice().max(self.notice()) * 2);
        for at in self.lows(now..soon, None).filter(|_| newcomer.terms == Terms::Filler) {
            if let Some(closure) = self.closure_at(at) {
                return Err(Decline::new(
                    Reason::Closed,
                    format!("is not on offer for another {}", Human(closure.end.since(now))),
                ));
            }
            let taken = self.cores_taken(at, None);
            let left = Capacity { offered: whole.offered - taken, ..self.left_at(at, whole) };
            let fits = || {
                self.common.cores() + newcomer.cores <= left.offered
                    && self.common.cores().get() < self.cores_left(at, whole, None)
                    && self.common.has_room(&left, newcomer).is_ok()
            };
            if taken > Cores::ZERO && !fits() {
                return Err(Decline::new(
                    Reason::Booked,
                    format!(
                        "has set {taken} of its {} cores aside, with their memory",
                        whole.offered
                    ),
                ));
            }
        }
        if self.slots.is_empty() || newcomer.makes_way() {
            return Ok(());
        }
        let stays = self.stays(now, common, Some(newcomer));
        let own = stays
            .iter()
            .find(|(booking, _)| std::ptr::eq(*booking, newcomer))
            .map_or(now, |(_, until)| *until);
        let mut met =
            self.slots.values().map(|slot| slot.span.start.max(now)).filter(|start| *start < own);
        match met.find(|start| !self.has_memory(*start, whole, &stays, None)) {
            Some(start) => Err(Decline::new(
                Reason::Booked,
                format!(
                    "has set aside the memory or GPUs that it might still hold in {}",
                    Human(start.since(now))
                ),
            )),
            None => Ok(()),
        }
    }

    fn takes(&self, now: Time, whole: &Capacity, slot: &Slot) -> Result<(), Decline> {
        let booked = |why: String| Err(Decline::new(Reason::Booked, why));
        if self.slots.len() >= MOST_SLOTS {
            return booked(format!("holds {MOST_SLOTS} bookings, which is its limit"));
        }
        // One slot may begin as another ends.
        let held = |at: Time| self.slots.values().filter(move |other| other.span.contains(&at));
        let starts =
            self.slots.values().map(|other| other.span.start).filter(|at| slot.span.contains(at));
        let starts: Vec<Time> = starts.chain([slot.span.start]).collect();
        let most = starts
            .iter()
            .map(|at| held(*at).map(|other| other.size.cores).sum())
            .max()
            .unwrap_or(Cores::ZERO);
        if most > Cores::ZERO && most + slot.size.cores > whole.offered {
            return booked(format!(
                "has set {most} of its {} cores aside at that time",
                whole.offered
            ));
        }
        if self
            .closures
            .iter()
            .any(|it| it.start + EARLY < slot.span.end && slot.span.start < it.end)
        {
            return Err(Decline::new(Reason::Closed, "is not on offer for all of that time"));
        }
        let before = self.capacity(now, whole, None);
        let after = Capacity { supply: self.supply(now, whole, Some(slot)), ..before };
        self.common.bears(now, &before, &after)?;
        let stays = self.stays(now, &after, None);
        match starts.into_iter().all(|at| self.has_memory(at, whole, &stays, Some(slot))) {
            true => Ok(()),
            false => booked("may not have the memory or GPUs free at that time".into()),
        }
    }

    /// Adds the nearest start at which something that is in the slot's way has ended.
    fn with_later_start(
        &self,
        now: Time,
        whole: &Capacity,
        slot: &mut Slot,
        decline: Decline,
    ) -> Decline {
        let length = slot.span.end.since(slot.span.start);
        let stays = self.stays(now, &self.capacity(now, whole, None), None);
        let ends = (self.slots.values().map(|other| other.span.end))
            .chain(self.closures.iter().map(|closure| closure.end))
            .chain(stays.iter().map(|(_, until)| *until + Duration::from_secs(1)));
        let later: BTreeSet<Time> =
            ends.filter(|end| *end > slot.span.start && *end < Time::NEVER).collect();
        let free = later.into_iter().take(STARTS_TRIED).find(|start| {
            slot.span = *start..*start + length;
            self.takes(now, whole, slot).is_ok()
        });
        let free_from = free.map(|start| start.since(now));
        let hint =
            free_from.map(|from| format!("; could start in {}", Human(from))).unwrap_or_default();
        Decline { free_from, detail: decline.detail + &hint, ..decline }
    }

    /// Until when each job of the common plan may hold its memory and GPUs.
    fn stays<'a>(
        &'a self,
        now: Time,
        capacity: &Capacity,
        newcomer: Option<&'a Booking>,
    ) -> Vec<(&'a Booking, Time)> {
        let order = self.common.order_with(newcomer);
        let forecasts = forecast(now, capacity, &order);
        let until = |seconds: f64| {
            if seconds.is_finite() { now + Human::seconds(seconds).0 } else { Time::NEVER }
        };
        let stays = order.into_iter().zip(forecasts).filter(|(booking, _)| !booking.makes_way());
        stays
            .map(|(booking, end)| {
                (booking, until(end.map_or(f64::INFINITY, |end| end.quantile(GONE))))
            })
            .collect()
    }

    /// Whether the slots of one time all have their memory and GPUs, beside the jobs that may remain.
    fn has_memory(
        &self,
        at: Time,
        whole: &Capacity,
        stays: &[(&Booking, Time)],
        extra: Option<&Slot>,
    ) -> bool {
        let jobs = stays
            .iter()
            .filter(|(_, until)| *until > at)
            .map(|(booking, _)| Claim::of(booking, whole));
        let slots = self.slots.values().chain(extra).filter(|slot| slot.span.contains(&at));
        let claims: Vec<Claim> =
            slots.map(|slot| Claim::of(&slot.size, whole).unstarted()).chain(jobs).collect();
        let mut held = Held::by(&claims);
        claims
            .iter()
            .filter(|claim| claim.holds.is_none())
            .all(|claim| held.reserve(claim, whole).is_some())
    }
}

impl Plan {
    /// Whether every promise would hold on the capacity `after`, or be no worse off than `before`.
    fn bears(&self, now: Time, before: &Capacity, after: &Capacity) -> Result<(), Decline> {
        let order = self.order_with(None);
        let (before, after) = (forecast(now, before, &order), forecast(now, after, &order));
        let harmed = order.iter().enumerate().find_map(|(index, booking)| {
            let (due, agreed) = booking.promise()?;
            let [was, is] = [before[index], after[index]].map(|end| chance(end, now, due));
            (is < agreed.get() && is < was - 1e-6).then_some((due, is))
        });
        harmed.map_or(Ok(()), |(due, odds)| Err(Decline::for_promise(due.since(now), odds)))
    }
}

/// Whether a job is no larger than its reservation.
fn holds(slot: &Slot, job: &Booking) -> Result<(), Decline> {
    let unmet = |what, has: String, needs: String| {
        Err(Decline::new(
            Reason::Requirement,
            format!("the reservation's {what} is {has}, needs {needs}"),
        ))
    };
    match job.memory.filter(|memory| *memory > slot.memory()) {
        _ if job.cores > slot.size.cores => {
            unmet("cores", slot.size.cores.to_string(), job.cores.to_string())
        }
        _ if job.gpus > slot.size.gpus => {
            unmet("gpus", slot.size.gpus.to_string(), job.gpus.to_string())
        }
        Some(memory) => unmet("memory", slot.memory().to_string(), memory.to_string()),
        None => Ok(()),
    }
}
