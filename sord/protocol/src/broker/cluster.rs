//! Bids for a cluster: its own estimate of a start, corrected by how its estimates have turned out.
//!
//! Each earlier job gives one scenario, in which the start is late by the same proportion. The odds are
//! the mean, over the scenarios, of the chance that the run fits in what is then left.

use std::{collections::VecDeque, mem, time::Duration};

use serde::{Deserialize, Serialize};
use sord_profiles::{
    Confidence, Cores, CpuModel, Estimate, Facts, Front, FrontKind, Human, Marks, Work, bisect,
};

use super::{Broker, Stage};
use crate::{
    Ask, Bid, Decline, Finish, Merit, Reason, Time, Uptime,
    machine::HORIZON,
    plan::{stated, worth},
};

/// So many jobs with no deadline may wait in the cluster's queue, beyond those that its idle cores
/// will take. A busy cluster gives a turn only to those that queue.
const MOST_QUEUED: u32 = 8;
const MOST_REMEMBERED: usize = 200;
/// A start that was promised at once is late as if it had been promised in this many seconds.
const SCALE: f64 = 60.0;
/// What is believed of a cluster with no record: seconds of lateness, each with its weight in jobs.
/// Slurm looks at new jobs every three seconds, and backfills every thirty.
const PRIOR: [(f64, f64); 5] = [(1.0, 0.8), (4.0, 0.7), (35.0, 0.3), (300.0, 0.1), (14_400.0, 0.1)];
/// The seconds from a job's turn to its command, and from its end until that is known here.
const HANDLING: f64 = 0.5;

/// For the latest jobs, the seconds that the cluster said they would wait, and those that they did.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Punctuality(VecDeque<(f32, f32)>);

#[derive(Debug)]
pub(super) struct Cluster {
    pub(super) front: Front,
    marks: Marks,
    model: CpuModel,
    punctuality: Punctuality,
    uptime: Uptime,
    is_unsaved: bool,
}

/// When one job would end.
struct Prospect<'a> {
    estimate: &'a Estimate,
    rate: f64,
    /// The seconds until it starts, each with its weight.
    scenarios: Vec<(f64, f64)>,
    /// The seconds after which the cluster would end it.
    longest: f64,
    uptime: Uptime,
}

impl Cluster {
    pub(super) fn new(
        front: Front,
        facts: &Facts,
        (punctuality, uptime): (Punctuality, Uptime),
    ) -> Self {
        let Facts { benchmark, cpus, .. } = facts;
        // A cluster's machines are seldom idle but for one core.
        let marks = benchmark.per_core(Cores::whole(*cpus));
        Self { front, marks, model: facts.model(), punctuality, uptime, is_unsaved: false }
    }

    pub(super) fn screen(&self, ask: &Ask, facts: &Facts, broker: &Broker) -> Result<(), Decline> {
        let offered = facts.cores.offered;
        if ask.deadline.is_some() && self.front.kind != FrontKind::Slurm {
            let detail =
                format!("{} makes no plans, so it takes no job with a deadline", self.front.kind);
            Err(Decline::new(Reason::Requirement, detail))
        } else if facts.front.as_ref().is_some_and(|front| front.is_capped)
            && taken(broker, |_| true) + ask.needs.cores.ceil() > offered.ceil()
        {
            Err(Decline::new(
                Reason::Busy,
                format!("offers {} at once, and has too little of that left", offered.counted()),
            ))
        } else {
            Ok(())
        }
    }

    /// There is none while the `idle` cores may go to jobs that the cluster has yet to be given.
    pub(super) fn bid(
        &self,
        now: Time,
        (ask, lead_time): (&Ask, Duration),
        (start, idle, longest): (Option<Duration>, Cores, Option<Duration>),
        broker: &Broker,
    ) -> Result<Option<Bid>, Decline> {
        let (needs, cores) = (&ask.needs, ask.needs.cores.ceil());
        let idle = idle.ceil().saturating_sub(taken(broker, |stage| stage != Stage::Begun));
        let queued = broker.bookings.values().filter(|it| it.stage != Stage::Begun).count() as u32;
        if idle < cores && ask.deadline.is_some() && broker.unforwarded() > Cores::ZERO {
            return Ok(None);
        } else if idle < cores && ask.deadline.is_none() && queued >= MOST_QUEUED {
            return Err(Decline::new(
                Reason::Busy,
                format!("has {queued} jobs in the cluster's queue"),
            ));
        }
        let usual =
            |it: &Estimate| it.runtime.quantile(0.9) / it.fit(self.model).rate(self.marks.speed());
        if let Some(longest) = longest.filter(|longest| {
            ask.time_limit > Some(*longest)
                || needs.founded().is_some_and(|it| usual(it) > longest.as_secs_f64())
        }) {
            return Err(Decline::new(
                Reason::Requirement,
                format!(
                    "{} ends a job after {}, and this one may need longer",
                    self.front.kind,
                    Human(longest)
                ),
            ));
        }
        let estimate = needs.estimate.as_deref();
        let prospect = start
            .zip(estimate)
            .map(|(start, estimate)| self.prospect(now, (start, longest), estimate, broker));
        let left = ask.deadline.map(|deadline| deadline.saturating_sub(lead_time).as_secs_f64());
        let odds = prospect.as_ref().zip(left).map(|(prospect, left)| prospect.within(left));
        let confidence = odds.map(|odds| stated(odds.min(Bid::SUREST)));
        let is_founded = needs.founded().is_some();
        if let Some(((prospect, odds), start)) = prospect.as_ref().zip(confidence).zip(start)
            && is_founded
            && odds < ask.confidence
        {
            let wait = match start > Duration::from_secs(300 * 86_400) {
                true => "cannot tell when it would start".into(),
                false => format!("expects it to start in {}", Human(start)),
            };
            let detail = format!(
                "{} {wait}, and by its record that is {odds} sure, needs {}",
                self.front.kind, ask.confidence
            );
            return Err(Decline {
                earliest: prospect.quantile(ask.confidence.get() + 0.005),
                ..Decline::new(Reason::Deadline, detail)
            });
        }
        let span = ask.deadline.unwrap_or(HORIZON).saturating_sub(start.unwrap_or_default());
        Ok(Some(Bid {
            marks: self.marks,
            model: self.model,
            unsubscribed: Work(
                span.as_secs_f64() * self.marks.speed() * f64::from(idle.max(cores)),
            ),
            idle: Cores::whole(idle),
            finish: prospect
                .and_then(|it| Some(Finish { p50: it.quantile(0.5)?, p90: it.quantile(0.9)? })),
            confidence,
            promises_confidence: Confidence::of(1.0),
            basis: estimate.map(|estimate| estimate.basis),
            runs: estimate.map_or(0, |estimate| estimate.runs),
            promised: is_founded && confidence.is_some(),
            lead: Duration::ZERO,
            merit: odds.map(|odds| Merit::new(worth(odds), 1.0, 1.0)),
            lanes: if needs.comes_in_numbers() { (idle / cores).max(1) } else { 0 },
            tasks: 0,
            route: broker.route(),
        }))
    }

    pub(super) fn note_start(&mut self, expected: f32, waited: Duration) {
        let record = &mut self.punctuality.0;
        record.push_back((expected, waited.as_secs_f32()));
        record.drain(..record.len().saturating_sub(MOST_REMEMBERED));
        self.is_unsaved = true;
    }

    pub(super) fn note_end(&mut self, booked_for: Duration, was_lost: bool) {
        self.uptime.note(booked_for, was_lost);
        self.is_unsaved = true;
    }

    pub(super) fn poll_record(&mut self) -> Option<(Punctuality, Uptime)> {
        mem::take(&mut self.is_unsaved).then(|| (self.punctuality.clone(), self.uptime))
    }

    /// A job that is overdue in the queue counts as one that will wait as long again.
    fn prospect<'a>(
        &self,
        now: Time,
        (start, longest): (Duration, Option<Duration>),
        estimate: &'a Estimate,
        broker: &Broker,
    ) -> Prospect<'a> {
        let start = start.as_secs_f64();
        let overdue = broker.bookings.values().filter_map(|booking| {
            let (Stage::Forwarded(at), Some(expected)) = (booking.stage, booking.expected_wait)
            else {
                return None;
            };
            let late = now.since(at).as_secs_f32() - expected;
            (late > 0.0).then_some((expected, expected + 2.0 * late))
        });
        let scenario = |(expected, waited): (f32, f32)| {
            let late = f64::from(waited - expected).max(0.0);
            (late * (start + SCALE) / (f64::from(expected) + SCALE), 1.0)
        };
        let lateness = self.punctuality.0.iter().copied().chain(overdue).map(scenario).chain(PRIOR);
        Prospect {
            estimate,
            rate: estimate.fit(self.model).rate(self.marks.speed()),
            scenarios: lateness.map(|(late, weight)| (start + late + HANDLING, weight)).collect(),
            uptime: self.uptime,
            longest: longest.map_or(f64::INFINITY, |it| it.as_secs_f64()),
        }
    }
}

impl Prospect<'_> {
    /// The odds to state of its ending within so many seconds.
    fn within(&self, seconds: f64) -> f64 {
        let run = self.estimate.runtime.after(0.0);
        let fits = self.scenarios.iter().map(|(wait, weight)| {
            weight * run.within((seconds - wait).min(self.longest) * self.rate)
        });
        let planned =
            fits.sum::<f64>() / self.scenarios.iter().map(|(_, weight)| weight).sum::<f64>();
        self.estimate.calibration.apply(planned) * self.uptime.lasts(run.quantile(0.5) / self.rate)
    }

    /// There is none beyond a year.
    fn quantile(&self, odds: f64) -> Option<Duration> {
        let log = bisect(-3.0, 17.3, |log| self.within(log.exp()) >= odds);
        (self.within(log.exp()) >= odds).then(|| Human::seconds(log.exp()).0)
    }
}

/// A cluster gives out only whole cores.
fn taken(broker: &Broker, counts: impl Fn(Stage) -> bool) -> u32 {
    broker.bookings.values().filter(|it| counts(it.stage)).map(|it| it.ask.needs.cores.ceil()).sum()
}
