//! All that is drawn before any policy runs: the machines, and each job's arrival and deadline.

use std::{collections::BTreeMap, ops::Range};

use rand::{RngExt, SeedableRng, rngs::Xoshiro256PlusPlus};
use sord_profiles::Marks;

use super::{Options, OptionsError, draws::exponential, draws::log_uniform};
use crate::swf::{Entry, Request};

const SPEEDS: Range<f64> = 0.5..2.0;
const SLACK_OVER_TRUTH: Range<f64> = 1.5..8.0;
const SLACK_OVER_ESTIMATE: Range<f64> = 0.5..8.0;
/// The part of the jobs that arrive before load is measured.
const WARM_UP: f64 = 0.1;

#[derive(Debug, Clone)]
pub(super) struct Workload {
    pub(super) machines: Vec<Machine>,
    /// In order of arrival. There is at least one.
    pub(super) jobs: Vec<Job>,
    /// For whatever a policy draws.
    pub(super) seed: u64,
}

#[derive(Debug, Clone, Copy)]
pub(super) struct Machine {
    pub(super) cores: u32,
    pub(super) marks: Marks,
}

/// Times are in seconds.
#[derive(Debug, Clone)]
pub(super) struct Job {
    pub(super) request: Request,
    /// Its user's machine.
    pub(super) home: usize,
    pub(super) arrival: f64,
    /// On one reference core.
    pub(super) runtime: f64,
    /// Counted from its arrival.
    pub(super) deadline: f64,
    /// Its deadline as a multiple of the estimate, for the audit of confidence.
    pub(super) slack: f64,
}

impl Workload {
    /// Jobs arrive at one a second, until the workload is [paced](super::load::paced).
    pub(super) fn draw(log: &[Entry], options: &Options) -> Result<Self, OptionsError> {
        let mut rng = Xoshiro256PlusPlus::seed_from_u64(options.seed);
        let machines = (0..options.nodes).map(|_| Machine {
            marks: Marks::from_speed(rng.random_range(SPEEDS)),
            cores: rng.random_range(1..=options.max_cores),
        });
        let machines = machines.collect();

        let (mut homes, mut arrival) = (BTreeMap::new(), 0.0);
        let ran = log.iter().filter_map(|entry| Some((entry.request, entry.runtime?)));
        let jobs = ran.take(options.jobs).map(|(request, runtime)| {
            arrival += exponential(&mut rng);
            let any_machine = || rng.random_range(0..options.nodes);
            let home = *homes.entry(request.user).or_insert_with(any_machine);
            let deadline = runtime * log_uniform(&mut rng, SLACK_OVER_TRUTH);
            let slack = log_uniform(&mut rng, SLACK_OVER_ESTIMATE);
            Job { request, home, arrival, runtime, deadline, slack }
        });
        let jobs: Vec<Job> = jobs.collect();
        match jobs.is_empty() {
            true => Err(OptionsError::NothingRan),
            false => Ok(Self { machines, jobs, seed: rng.random() }),
        }
    }

    /// In reference cores.
    pub(super) fn capacity(&self) -> f64 {
        self.machines.iter().map(|machine| f64::from(machine.cores) * machine.marks.speed()).sum()
    }

    pub(super) fn mean_runtime(&self) -> f64 {
        self.jobs.iter().map(|job| job.runtime).sum::<f64>() / self.jobs.len() as f64
    }

    /// The jobs that arrive before load is measured, and the rest.
    pub(super) fn split_at_warm_up(&self) -> (&[Job], &[Job]) {
        self.jobs.split_at((self.jobs.len() as f64 * WARM_UP) as usize)
    }

    /// The part of the capacity that `work` takes up, between warm-up and the last arrival.
    pub(super) fn utilisation(&self, work: f64) -> f64 {
        let last_arrival = |jobs: &[Job]| jobs.last().map_or(0.0, |job| job.arrival);
        let seconds = last_arrival(&self.jobs) - last_arrival(self.split_at_warm_up().0);
        work / (seconds * self.capacity())
    }
}
