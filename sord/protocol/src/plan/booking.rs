//! One job in the plan.

use std::time::Duration;

use sord_profiles::{Bytes, Calibration, Confidence, Cores, Distribution, Facts, Fit, Remaining};

use crate::{Bid, Needs, Pace, Sample, Time, User};

/// Short of this quantile of its estimate, no job has overrun.
const OVERRUN: f64 = 0.9;
/// Giving way can make a job late, so that may happen only this often, as a part of the risk that
/// its bid stated.
const RISK_OF_GIVING_WAY: f64 = 0.25;

#[derive(Debug, Clone)]
pub(crate) struct Booking {
    pub(crate) user: User,
    pub(crate) terms: Terms,
    pub(crate) cores: Cores,
    /// As declared.
    pub(crate) memory: Option<Bytes>,
    pub(super) learned_memory: Option<Bytes>,
    pub(crate) booked: Time,
    pub(crate) gpus: u32,
    pub(crate) eligible_gpus: u64,
    pub(crate) stage: Stage,
    /// Its place in the order of arrival.
    pub(super) arrival: u64,
    /// As in its bid.
    pub(super) lead: Duration,
    stated: Confidence,
    runtime: Option<Distribution>,
    pub(super) fit: Fit,
    pub(super) calibration: Calibration,
    pub(super) remaining: Option<Remaining>,
    overrun: bool,
    pub(super) overdue: bool,
    /// Present for a batch of an array.
    pub(super) lane: Option<Lane>,
}

#[derive(Debug, Clone, Copy, Default)]
pub(super) struct Lane {
    /// Whether it has so much time that it can share the node with jobs that have no deadline.
    pub(super) is_at_ease: bool,
    /// Whether its batch has ended, and the next is awaited.
    pub(super) is_resting: bool,
}

/// Less is more urgent.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Urgency {
    /// With the time by which it stands in line.
    InTurn(Time),
    GivingWay(Time),
    /// It is late whatever it gets, and could only make others late too.
    Overdue(Time),
    Filling,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum Terms {
    /// Protected from later jobs, down to `confidence`.
    Promise { due: Time, confidence: Confidence },
    /// Has a deadline, and was promised nothing.
    Effort { due: Time },
    /// Has no deadline, and fills what is left.
    Filler,
}

#[derive(Debug, Clone, PartialEq)]
pub(crate) enum Stage {
    /// Inputs of this size are still to come.
    Staging(Bytes),
    Ready,
    Running(Run),
}

#[derive(Debug, Clone, PartialEq)]
pub(crate) struct Run {
    pub(crate) gpus: u64,
    pub(crate) memory: Bytes,
    pub(crate) pace: Option<Pace>,
    /// The cores that the plan sets aside for it at present.
    pub(super) granted: f64,
    /// The cores that it would use if it were let.
    pub(super) demand: f64,
    pub(super) peak_memory: Bytes,
    /// Seconds of its estimate that it has had.
    done: f64,
    cpu: Duration,
    sampled: Time,
}

impl Booking {
    pub(crate) fn new(now: Time, user: User, terms: Terms, needs: &Needs, facts: &Facts) -> Self {
        let estimate = needs.estimate.as_ref();
        Self {
            user,
            terms,
            cores: needs.cores,
            memory: needs.memory,
            learned_memory: needs.learned_memory(),
            booked: now,
            gpus: needs.gpus,
            eligible_gpus: needs.eligible_gpus(facts),
            stage: Stage::Staging(needs.disk),
            arrival: u64::MAX,
            lead: Duration::ZERO,
            stated: Confidence::ANY,
            runtime: estimate.map(|estimate| estimate.runtime),
            fit: estimate.map_or(Fit::CPU_BOUND, |estimate| estimate.fit(facts.model())),
            calibration: estimate.map(|estimate| estimate.calibration).unwrap_or_default(),
            remaining: estimate.map(|estimate| estimate.runtime.after(0.0)),
            overrun: false,
            overdue: false,
            lane: (needs.tasks > 0).then(Lane::default),
        }
    }

    pub(crate) fn on_the_terms_of(self, bid: &Bid) -> Self {
        Self { lead: bid.lead, stated: bid.confidence.unwrap_or(Confidence::ANY), ..self }
    }

    pub(crate) fn start(&mut self, now: Time, gpus: u64) {
        self.stage = Stage::Running(Run {
            gpus,
            memory: Bytes::ZERO,
            pace: None,
            granted: 0.0,
            demand: self.cores.get(),
            peak_memory: Bytes::ZERO,
            done: 0.0,
            cpu: Duration::ZERO,
            sampled: now,
        });
    }

    pub(crate) fn rest(&mut self, peak_memory: Bytes) {
        self.stage = Stage::Staging(Bytes::ZERO);
        self.learned_memory.get_or_insert(peak_memory);
        self.lane.iter_mut().for_each(|lane| lane.is_resting = true);
    }

    pub(super) fn is_at_ease(&self) -> bool {
        self.lane.is_some_and(|lane| lane.is_at_ease)
    }

    /// Counts the time since the last sample as progress, so far as the job had its cores. Says
    /// whether its memory or its standing has changed.
    pub(crate) fn sample(&mut self, now: Time, sample: Sample, speed: f64) -> bool {
        const LONGEST_GAP: f64 = Sample::LONGEST_GAP.as_secs_f64();
        let Stage::Running(run) = &mut self.stage else { return false };
        let before = (run.memory, self.overrun);
        let elapsed = now.since(run.sampled).as_secs_f64().max(0.01);
        let cpu = sample.cpu.saturating_sub(run.cpu).as_secs_f64();
        let core_seconds =
            cpu.max(run.granted * elapsed.min(LONGEST_GAP.max(sample.watched.as_secs_f64())));
        // Spare cores are a gift: using them does not bring a job nearer to overrunning.
        let adopted = run.cpu.is_zero() && cpu > LONGEST_GAP;
        let most = if adopted { f64::INFINITY } else { elapsed };
        let share = (core_seconds / self.cores.get()).min(most) / elapsed;
        run.done += elapsed * self.fit.rate(share * speed);
        run.demand = if sample.held { f64::INFINITY } else { cpu / elapsed };
        run.memory = sample.memory;
        run.peak_memory = run.peak_memory.max(sample.memory);
        (run.cpu, run.sampled) = (sample.cpu, now);

        self.remaining = self.runtime.map(|runtime| runtime.after(run.done));
        if let Some(runtime) = self.runtime {
            let risk = (1.0 - self.stated.get()) * RISK_OF_GIVING_WAY;
            self.overrun = run.done > runtime.quantile(OVERRUN.max(1.0 - risk));
        }
        before != (run.memory, self.overrun)
    }

    pub(crate) fn run(&self) -> Option<&Run> {
        match &self.stage {
            Stage::Running(run) => Some(run),
            _ => None,
        }
    }

    pub(super) fn due(&self) -> Option<Time> {
        match self.terms {
            Terms::Promise { due, .. } | Terms::Effort { due } => Some(due),
            Terms::Filler => None,
        }
    }

    /// The due time and agreed confidence, while the job keeps to its estimate and can be on time.
    pub(super) fn promise(&self) -> Option<(Time, Confidence)> {
        match self.terms {
            Terms::Promise { due, confidence } if !self.overrun && !self.overdue => {
                Some((due, confidence))
            }
            _ => None,
        }
    }

    /// Whether it has a promise that others could break. One at any odds cannot be.
    pub(super) fn is_protected(&self) -> bool {
        self.promise().is_some_and(|(_, confidence)| confidence > Confidence::ANY)
    }

    /// A job with no standing promise gives way only in a plan that is `protecting` another.
    pub(super) fn urgency(&self, protecting: bool) -> Urgency {
        match self.due() {
            None => Urgency::Filling,
            Some(due) if self.overdue => Urgency::Overdue(due),
            Some(due) if protecting && self.promise().is_none() => Urgency::GivingWay(due),
            Some(due) => Urgency::InTurn(due.before(self.lead)),
        }
    }
}
