//! One host's cores, shared among jobs that only compute, as the kernel and the supervisor share
//! them: by weight, and up to each job's limit.

use std::{collections::BTreeMap, time::Duration};

use sord_profiles::{Bytes, Cores, Human, Marks, Usage};
use sord_protocol::{AttemptId, Pace, Sample, Time};

/// What every job uses: little enough that memory decides nothing.
const MEMORY: Bytes = Bytes::mib(1);
/// The supervisor's period. No job is sampled more often.
const SAMPLE: Duration = Duration::from_millis(500);
/// A sample is news once the job's processor time has grown by this part.
const NEWS: f64 = 0.02;
/// A job about which nobody asks is sampled whenever its processor time has grown by this part.
const OVERDUE: f64 = 0.5;

pub(super) struct Processor {
    cpus: f64,
    speed: f64,
    is_frozen: bool,
    runs: BTreeMap<AttemptId, Run>,
    /// Up to when the runs have been advanced, and the processor time that was used by then.
    counted: (Time, f64),
}

/// Times are in seconds.
struct Run {
    threads: f64,
    pace: Pace,
    /// The cores that it has at present.
    rate: f64,
    needed: f64,
    cpu: f64,
    active: f64,
    /// The processor time that has gone on checkpoints, or is about to.
    spent: f64,
    /// When it was last sampled, and its processor time then.
    sampled: (Time, f64),
    held: bool,
}

impl Processor {
    pub(super) fn new(cpus: u32, marks: Marks) -> Self {
        let (cpus, speed) = (cpus.into(), marks.speed());
        Self { cpus, speed, is_frozen: false, runs: BTreeMap::new(), counted: (Time::ZERO, 0.0) }
    }

    pub(super) fn attempts(&self) -> impl Iterator<Item = AttemptId> {
        self.runs.keys().copied()
    }

    pub(super) fn work_done(&self, now: Time) -> f64 {
        let busy: f64 = self.runs.values().map(|run| run.rate).sum();
        (self.counted.1 + busy * now.since(self.counted.0).as_secs_f64()) * self.speed
    }

    /// Starts a job that takes `runtime` on as many idle reference `cores` as it has threads.
    pub(super) fn start(
        &mut self,
        now: Time,
        attempt: AttemptId,
        (cores, runtime): (Cores, Duration),
        pace: Pace,
    ) {
        let (threads, sampled) = (cores.get(), (now, 0.0));
        let needed = runtime.as_secs_f64() * threads / self.speed;
        let run = Run {
            threads,
            pace,
            rate: 0.0,
            needed,
            cpu: 0.0,
            active: 0.0,
            spent: 0.0,
            sampled,
            held: false,
        };
        self.change(now, |runs| runs.insert(attempt, run));
    }

    pub(super) fn set_pace(&mut self, now: Time, attempt: AttemptId, pace: Pace) {
        self.change(now, |runs| runs.get_mut(&attempt).map(|run| run.pace = pace));
    }

    pub(super) fn set_frozen(&mut self, now: Time, is_frozen: bool) {
        self.advance(now);
        self.is_frozen = is_frozen;
    }

    pub(super) fn lift_limits(&mut self, now: Time) {
        self.change(now, |runs| {
            runs.values_mut().for_each(|run| (run.pace.limit, run.pace.is_parked) = (None, false))
        });
    }

    pub(super) fn stop(&mut self, now: Time, attempt: AttemptId) -> Option<Usage> {
        Some(self.change(now, |runs| runs.remove(&attempt))?.usage())
    }

    /// Makes a job take so much longer.
    pub(super) fn hold_up(&mut self, now: Time, attempt: AttemptId, time: Duration) {
        self.advance(now);
        if let Some(run) = self.runs.get_mut(&attempt) {
            let lost = run.rate * time.as_secs_f64();
            (run.needed, run.spent) = (run.needed + lost, run.spent + lost);
        }
    }

    /// What a job has used, and how much of its run time it has behind it.
    pub(super) fn headway(&mut self, now: Time, attempt: AttemptId) -> Option<(Usage, Duration)> {
        self.advance(now);
        let run = self.runs.get(&attempt)?;
        Some((
            run.usage(),
            Human::seconds((run.cpu - run.spent).max(0.0) * self.speed / run.threads).0,
        ))
    }

    pub(super) fn finished(&mut self, now: Time) -> Vec<AttemptId> {
        self.advance(now);
        let finished = self.runs.iter().filter(|(_, run)| run.needed - run.cpu < 1e-6);
        finished.map(|(attempt, _)| *attempt).collect()
    }

    /// The samples that would tell the node something. With `all`, one for every job.
    pub(super) fn samples(&mut self, now: Time, all: bool) -> Vec<(AttemptId, Sample)> {
        self.advance(now);
        let news = self.runs.iter_mut().filter(|(_, run)| all || run.has_news(now));
        news.map(|(attempt, run)| (*attempt, run.sample(now))).collect()
    }

    /// When a job next ends, or is overdue for a sample.
    pub(super) fn next_event(&self) -> Option<Time> {
        let running = self.runs.values().filter(|_| !self.is_frozen);
        running.filter_map(|run| run.next_event(self.counted.0)).min()
    }

    fn change<T>(&mut self, now: Time, edit: impl FnOnce(&mut BTreeMap<AttemptId, Run>) -> T) -> T {
        self.advance(now);
        let result = edit(&mut self.runs);
        self.share();
        result
    }

    fn advance(&mut self, now: Time) {
        let elapsed = now.since(self.counted.0).as_secs_f64();
        self.counted.0 = now;
        for run in self.runs.values_mut().filter(|_| !self.is_frozen) {
            self.counted.1 += run.rate * elapsed;
            run.cpu += run.rate * elapsed;
            run.active += elapsed * (run.most() / run.threads);
            run.held |= run.is_limited();
        }
    }

    /// Those that cannot use their share come first, and leave the rest of it to the others.
    fn share(&mut self) {
        let weight = |run: &Run| f64::from(run.pace.weight);
        let mut runs: Vec<&mut Run> = self.runs.values_mut().collect();
        runs.sort_by(|a, b| (a.most() / weight(a)).total_cmp(&(b.most() / weight(b))));
        let (mut cores, mut weights) = (self.cpus, runs.iter().map(|run| weight(run)).sum::<f64>());
        for run in runs {
            run.rate = run.most().min(cores * weight(run) / weights);
            (cores, weights) = (cores - run.rate, weights - weight(run));
        }
    }
}

impl Run {
    fn usage(&self) -> Usage {
        let (cpu, active) = (Human::seconds(self.cpu).0, Human::seconds(self.active).0);
        Usage { cpu, active, peak_memory: MEMORY, ..Usage::default() }
    }

    /// The most cores that it can use.
    fn most(&self) -> f64 {
        let limit = if self.pace.is_parked { Some(Cores::ZERO) } else { self.pace.limit };
        limit.map_or(self.threads, |limit| limit.get().min(self.threads))
    }

    fn is_limited(&self) -> bool {
        self.most() < self.threads
    }

    fn has_news(&self, now: Time) -> bool {
        let (at, cpu) = self.sampled;
        now >= at + SAMPLE && (self.cpu >= cpu * (1.0 + NEWS) || self.held)
    }

    fn sample(&mut self, now: Time) -> Sample {
        self.sampled = (now, self.cpu);
        let held = std::mem::take(&mut self.held);
        Sample { cpu: Human::seconds(self.cpu).0, memory: MEMORY, held, watched: Duration::ZERO }
    }

    fn next_event(&self, now: Time) -> Option<Time> {
        // Rounded up, so that the moment has really come.
        let when_it_has = |cpu: f64| {
            let micros = ((cpu - self.cpu) / self.rate * 1e6).ceil();
            now + Duration::from_micros(micros as u64)
        };
        let (at, cpu) = self.sampled;
        let overdue = (cpu * (1.0 + OVERDUE)).max(SAMPLE.as_secs_f64());
        let next = || when_it_has(overdue).max(at + SAMPLE).min(when_it_has(self.needed));
        (self.rate > 0.0).then(next)
    }
}
