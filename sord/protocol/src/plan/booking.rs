//! One job in the plan.

use std::time::Duration;

use sord_profiles::{Bytes, Calibration, Confidence, Cores, Distribution, Facts, Fit, Remaining};

use crate::{Bid, Checkpointing, Needs, Pace, Risk, Sample, Time, User};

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
    pub(super) overrun: bool,
    pub(super) overdue: bool,
    /// Present for a batch of an array.
    pub(super) lane: Option<Lane>,
    /// The seconds of its estimate that were behind it when it came.
    resumed: f64,
    /// Present if it can be checkpointed.
    pub(crate) saving: Option<Saving>,
    /// The most that its keeper sends in a second.
    pub(super) bandwidth: Option<Bytes>,
    pub(super) worry: Worry,
    /// Whether it is a service that has asked for no cores.
    pub(super) is_sliver: bool,
}

#[derive(Debug, Clone, Copy)]
pub(crate) struct Saving {
    cost: Duration,
    /// Whether it would outlive this node's failure.
    pub(super) is_retried: bool,
    /// Whether it has been told to make way.
    is_vacating: bool,
    /// Whether the last try at a checkpoint failed, so that it cannot be counted on to make way.
    has_failed: bool,
}

impl Saving {
    /// Notes what a checkpoint has cost, or that it failed.
    pub(crate) fn note(&mut self, cost: Option<Duration>) {
        self.is_vacating &= !(self.has_failed && cost.is_some());
        (self.cost, self.has_failed) = (cost.unwrap_or(self.cost), cost.is_none());
    }

    /// How long it needs to make way, with a margin.
    pub(super) fn notice(self) -> Duration {
        self.cost.saturating_mul(2).min(Duration::from_secs(3600)) + Duration::from_millis(500)
    }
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
        let (estimate, resumed) = (needs.estimate.as_ref(), needs.done.map_or(0.0, f64::from));
        let (saved, memory) = (
            needs.checkpointing.as_deref(),
            needs.memory.or(needs.learned_memory()).unwrap_or_default(),
        );
        let fit = estimate.map_or(Fit::CPU_BOUND, |estimate| estimate.fit(facts.model()));
        let saving = |terms: &Checkpointing| Saving {
            cost: terms.expected_cost(memory),
            is_retried: terms.is_retried,
            is_vacating: false,
            has_failed: false,
        };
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
            fit: fit.slowed(saved.map_or(0.0, |terms| terms.overhead(memory))),
            calibration: estimate.map(|estimate| estimate.calibration).unwrap_or_default(),
            remaining: estimate.map(|estimate| estimate.runtime.after(resumed)),
            overrun: false,
            overdue: false,
            lane: (needs.tasks > 0).then(Lane::default),
            resumed,
            // Ranks are checkpointed only all together, so no crew makes way by itself.
            saving: saved.filter(|_| needs.ranks == 0).map(saving),
            is_sliver: needs.is_service() && needs.cores == Needs::SLIVER,
            bandwidth: needs.bandwidth,
            worry: Worry::None,
        }
    }

    pub(crate) fn on_the_terms_of(self, bid: &Bid) -> Self {
        Self { lead: bid.lead, stated: bid.confidence.unwrap_or(Confidence::ANY), ..self }
    }

    /// With what it has done so far, and nothing held against it.
    pub(crate) fn on_new_terms(&self, terms: Terms) -> Self {
        Self { terms, lead: Duration::ZERO, overrun: false, overdue: false, ..self.clone() }
    }

    pub(super) fn unpromised(self) -> Self {
        Self { terms: self.due().map_or(Terms::Filler, |due| Terms::Effort { due }), ..self }
    }

    /// Says yes once. A job that has a deadline, and has yet to begin, waits where it is instead.
    pub(super) fn is_told_to_vacate(&mut self) -> bool {
        let has_reason = self.makes_way() || self.run().is_some();
        self.saving
            .as_mut()
            .is_some_and(|it| has_reason && !std::mem::replace(&mut it.is_vacating, true))
    }

    pub(crate) fn done(&self) -> f64 {
        self.run().map_or(self.resumed, |run| run.done)
    }

    /// The seconds within which it would end with these odds, on idle cores of this speed.
    pub(crate) fn seconds_alone(&self, odds: f64, speed: f64) -> Option<f64> {
        Some(self.remaining?.quantile(odds) / self.fit.rate(speed))
    }

    /// Whether it is checkpointed to make way for a reservation, and so gives its memory back.
    pub(super) fn makes_way(&self) -> bool {
        self.saving.is_some_and(|saving| !saving.has_failed) && self.terms == Terms::Filler
    }

    pub(crate) fn start(&mut self, now: Time, gpus: u64) {
        self.stage = Stage::Running(Run {
            gpus,
            memory: Bytes::ZERO,
            pace: None,
            granted: 0.0,
            demand: self.cores.get(),
            peak_memory: Bytes::ZERO,
            done: self.resumed,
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

    pub(crate) fn due(&self) -> Option<Time> {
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

#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Worry {
    None,
    /// One poor forecast may be only a sample that is late.
    Once,
    Told(Risk),
}
