//! The machine's side of the [`Provider`] interface.

use std::{mem, time::Duration};

use sord_profiles::{Bytes, Cores, Human, Marks, Work};
use sord_trust::NodeId;

use super::{HORIZON, Machine, terms};
use crate::{
    Ask, AttemptId, Bid, Decline, Ending, Headway, Provider, Reason, Report, Time, Turn, User,
    plan::{Capacity, Lever, Odds, Stage},
};

impl Machine {
    /// One with nothing to spare.
    fn bid(&self, ask: &Ask, capacity: &Capacity, odds: Odds) -> Bid {
        let estimate = ask.needs.estimate.as_ref();
        Bid {
            marks: Marks::from_speed(capacity.speed),
            model: self.facts().model(),
            unsubscribed: Work(0.0),
            idle: Cores::ZERO,
            finish: odds.finish,
            confidence: odds.confidence,
            promises_confidence: odds.promises_confidence,
            basis: estimate.map(|estimate| estimate.basis),
            runs: estimate.map_or(0, |estimate| estimate.runs),
            promised: odds.promised,
            lead: odds.lead,
            merit: odds.merit,
            lanes: 0,
            tasks: 0,
            route: crate::Route::Here,
        }
    }

    /// The bid on the largest crew that it would take, whose size is in its lanes.
    fn quote_ranks(&self, now: Time, keeper: NodeId, ask: &Ask) -> Result<Bid, Decline> {
        let quote = |ranks| {
            let crew = Ask { needs: ask.needs.of_crew(ranks), ..ask.clone() };
            self.quote(now, keeper, &crew).map(|bid| Bid { lanes: ranks, ..bid })
        };
        let (mut best, mut most) = (quote(1)?, ask.needs.most_ranks(self.facts()));
        while best.lanes < most {
            let ranks = (best.lanes + most).div_ceil(2);
            match quote(ranks) {
                Ok(bid) => best = bid,
                Err(_) => most = ranks - 1,
            }
        }
        Ok(best)
    }

    fn start_those_due(
        &mut self,
        now: Time,
        capacity: &Capacity,
        turns: &mut Vec<(AttemptId, Turn)>,
    ) {
        while let due = self.calendar.due_to_start(now, capacity)
            && !due.is_empty()
        {
            for (attempt, mask) in due {
                let listed = self.facts().gpus.iter().take(64).enumerate();
                let given = listed.filter(|(index, _)| mask >> index & 1 == 1);
                let gpus: Vec<String> = given.map(|(_, gpu)| gpu.uuid.clone()).collect();
                self.start(now, attempt, &gpus);
                turns.push((attempt, Turn::Start { gpus }));
            }
        }
    }

    /// A review forecasts the whole plan, so a longer plan has fewer.
    fn warn(&mut self, now: Time, turns: &mut Vec<(AttemptId, Turn)>) {
        if now >= self.next_review && self.calendar.len() > 0 {
            let pause = Duration::from_millis(10) * self.calendar.len() as u32;
            self.next_review = now + pause.max(Duration::from_secs(1));
            let news = self.calendar.review(now, &self.capacity(now, Cores::ZERO), self.threats());
            turns.extend(news.into_iter().map(|(attempt, risk)| (attempt, Turn::Warn(risk))));
        }
    }
}

impl Provider for Machine {
    fn quote(&self, now: Time, keeper: NodeId, ask: &Ask) -> Result<Bid, Decline> {
        let needs = &ask.needs;
        needs.check().map_err(|error| Decline::new(Reason::Other, error.to_string()))?;
        needs.matches(self.facts(), &self.profile.inventory)?;
        self.trusts(keeper, ask)?;
        self.is_open_to(keeper, ask)?;
        if needs.ranks > 0 && needs.crew == 0 {
            return self.quote_ranks(now, keeper, ask);
        }
        let capacity = self.capacity(
            now,
            if needs.comes_in_numbers() { self.facts().cores.offered } else { needs.cores },
        );
        let fits = self.holds(ask)?;
        let booking = self.booking(now, ask, fits && needs.founded().is_some());
        let when = (now, ask.deadline.unwrap_or(HORIZON));
        let admission = self.calendar.admit(when, &capacity, needs, booking).map_err(with_hint)?;
        let odds = match admission.odds {
            odds if fits => odds,
            odds => Odds { finish: None, confidence: None, merit: None, ..odds },
        };
        let (unsubscribed, idle, lanes) = (admission.unsubscribed, admission.idle, admission.lanes);
        Ok(Bid { unsubscribed, idle, lanes, ..self.bid(ask, &capacity, odds) })
    }

    fn commit(&mut self, now: Time, attempt: AttemptId, ask: &Ask, bid: &Bid) {
        let booking = self.booking(now, ask, bid.promised).on_the_terms_of(bid);
        let capacity = Capacity { speed: bid.marks.speed(), ..self.capacity(now, Cores::ZERO) };
        self.calendar.insert(now, &capacity, (attempt, &ask.needs), booking);
        self.changed = true;
    }

    fn start(&mut self, now: Time, attempt: AttemptId, gpus: &[String]) {
        let listed = self.facts().gpus.iter().take(64).enumerate();
        let held = listed.filter(|(_, gpu)| gpus.contains(&gpu.uuid));
        let mask = held.fold(0, |mask, (index, _)| mask | 1 << index);
        if let Some(booking) = self.calendar.get_mut(attempt) {
            booking.start(now, mask);
            self.changed = true;
        }
    }

    fn observe(&mut self, now: Time, attempt: AttemptId, report: &Report) {
        let speed = self.speed(now, Cores::ZERO);
        let Some(booking) = self.calendar.get_mut(attempt) else { return };
        match report {
            Report::Staged => {
                if let Stage::Staging(size) = mem::replace(&mut booking.stage, Stage::Ready) {
                    self.staging.note(size, now.since(booking.booked));
                }
            }
            Report::NeverStarted => booking.stage = Stage::Staging(Bytes::ZERO),
            Report::Sample(sample) => {
                let is_news = booking.sample(now, *sample, speed) | self.calendar.mark_overdue(now);
                // Limits follow what each job uses, and weights do not.
                if !is_news && self.lever() == Lever::Weights && self.next_change.is_none() {
                    return;
                }
            }
            Report::Checkpointed(result) => booking
                .saving
                .iter_mut()
                .for_each(|saving| saving.note(result.as_ref().ok().map(|it| it.cost))),
            Report::Ended { outcome, ago } => {
                let was_lost = matches!(outcome.ending, Ending::Vanished(_));
                return self.uptime.note(now.before(*ago).since(booking.booked), was_lost);
            }
            Report::StagingInterrupted
            | Report::Forwarded
            | Report::Begun
            | Report::Closed(_)
            | Report::Arrived(_)
            | Report::Listening(_) => return,
        }
        self.changed = true;
    }

    fn rest(&mut self, attempt: AttemptId, peak_memory: Bytes) {
        self.calendar.get_mut(attempt).into_iter().for_each(|booking| booking.rest(peak_memory));
        self.changed = true;
    }

    fn stop(&mut self, attempt: AttemptId) {
        // The memory is free now, though the next reading has yet to show it.
        let used = self.calendar.get(attempt).and_then(|booking| Some(booking.run()?.memory));
        self.volatile.free_memory = self.volatile.free_memory + used.unwrap_or_default();
        self.calendar.remove(attempt);
        self.evicting.take_if(|evicting| *evicting == attempt);
        self.changed = true;
    }

    fn steer(&mut self, now: Time) -> Option<Vec<(AttemptId, Turn)>> {
        if !mem::take(&mut self.changed) && self.next_change.is_none_or(|at| now < at) {
            return None;
        }
        let over = self.calendar.expire(now).into_iter();
        let mut turns: Vec<_> = over.map(|it| (it, Turn::Evict(Ending::Exited(0)))).collect();
        self.calendar.mark_overdue(now);
        let capacity = self.capacity_to_run(now);
        self.start_those_due(now, &capacity, &mut turns);
        let paces = self.calendar.pace(now, &capacity, self.lever());
        turns.extend(paces.into_iter().map(|(attempt, pace)| (attempt, Turn::Pace(pace))));
        let leaving = self.calendar.due_to_vacate(now, &capacity);
        turns.extend(leaving.into_iter().map(|attempt| (attempt, Turn::Vacate)));
        if let (None, Some((attempt, ending))) = (self.evicting, self.victim(now)) {
            self.evicting = Some(attempt);
            turns.push((attempt, Turn::Evict(ending)));
        }
        self.warn(now, &mut turns);
        let second_look = self.calendar.is_worried().then_some(self.next_review);
        self.next_change = self.calendar.next_change(now).into_iter().chain(second_look).min();
        self.changed = false;
        Some(turns)
    }

    fn next_wake(&self) -> Option<Time> {
        self.next_change
    }

    fn amend(&mut self, now: Time, attempt: AttemptId, ask: &Ask) -> Result<Bid, Decline> {
        let (capacity, terms) =
            (self.capacity(now, Cores::ZERO), terms(now, ask, ask.needs.founded().is_some()));
        let odds = self.calendar.amend(now, &capacity, attempt, terms).map_err(with_hint)?;
        let bid = self.bid(ask, &capacity, odds);
        if let Some(booking) = self.calendar.get_mut(attempt) {
            *booking = booking.clone().on_the_terms_of(&bid);
        }
        (self.changed, self.next_review) = (true, now);
        Ok(bid)
    }

    fn headway(&self, now: Time, attempt: AttemptId) -> Headway {
        let job = self.calendar.get(attempt);
        let slack = job.and_then(|job| {
            let needed = job.seconds_alone(0.9, self.speed(now, Cores::ZERO)).unwrap_or(0.0);
            Some(job.due()?.since(now + Human::seconds(needed).0))
        });
        Headway {
            done: job.map_or(0.0, |job| job.done() as f32),
            slack,
            unused: self.calendar.unused(now, attempt),
        }
    }

    fn cores_of(&self, user: &User) -> Cores {
        self.calendar.iter().filter(|(_, b)| b.user == *user).map(|(_, b)| b.cores).sum()
    }

    fn is_idle(&self) -> bool {
        self.calendar.iter().next().is_none()
    }
}

fn with_hint(mut decline: Decline) -> Decline {
    if let Some(earliest) = decline.earliest {
        decline.detail += &format!("; could promise {}", Human(earliest));
    }
    decline
}
