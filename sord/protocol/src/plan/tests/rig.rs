//! One machine, with a make-believe kernel that runs busy jobs at the pace that the plan sets.

use std::{sync::Arc, time::Duration};

use sord_profiles::{
    Bytes, ComputerProfile, Confidence, Cores, Estimate, Facts, Gpu, Inventory, Volatile,
};
use sord_trust::{NodeId, PublicKey};

use crate::{
    Ask, AttemptId, Bid, Decline, JobId, Needs, Pace, Policy, Provider, Report, Sample, Time, Turn,
    User, machine::Machine, plan::Lever,
};

const NODE: NodeId = NodeId(PublicKey([0; 32]));
/// Seconds between samples.
const TICK: f64 = 1.0;

pub(super) const MEMORY: Bytes = Bytes::gib(16);

pub(super) struct Rig {
    pub(super) machine: Machine,
    pub(super) now: Time,
    /// In the order in which they were booked.
    pub(super) jobs: Vec<Job>,
    cpus: f64,
    lever: Lever,
}

pub(super) struct Job {
    pub(super) ask: Ask,
    pub(super) bid: Bid,
    pub(super) pace: Pace,
    /// Present once it has started.
    pub(super) gpus: Option<Vec<String>>,
    pub(super) ended: Option<Time>,
    /// The cores that it would keep busy.
    pub(super) appetite: f64,
    pub(super) cpu: f64,
    due: Option<Time>,
    cpu_needed: f64,
}

/// A small one-core job of `ada`'s, which declares `runtime`.
pub(super) fn ask(runtime: f64, deadline: Option<f64>) -> Ask {
    let estimate = Some(Estimate::declared(Duration::from_secs_f64(runtime)).into());
    Ask {
        time_limit: None,
        user: User("ada".into()),
        needs: Needs { estimate, memory: Some(Bytes::mib(1)), ..Needs::default() },
        deadline: deadline.map(Duration::from_secs_f64),
        confidence: Confidence::DEFAULT,
    }
}

impl Rig {
    /// A machine that offers `cores`, 16 GiB and two GPUs.
    pub(super) fn new(cores: u32, lever: Lever) -> Self {
        let cpus = if lever == Lever::Caps { cores * 2 } else { cores };
        let mut facts = Facts::reference("rig".parse().unwrap(), NODE.to_string(), cpus);
        (facts.cores.offered, facts.memory.offered) = (Cores::whole(cores), MEMORY);
        facts.enforcement.cpu_weights = lever == Lever::Weights;
        let gpu =
            |minor| Gpu { minor, uuid: format!("GPU-{minor}"), model: "".into(), memory: MEMORY };
        facts.gpus = vec![gpu(0), gpu(1)];
        let profile = Arc::new(ComputerProfile { facts, inventory: Inventory::default() });
        let volatile = Volatile { free_memory: MEMORY, free_disk: MEMORY, ..Volatile::default() };
        let policy = Policy { owner: User("owner".into()), unconfined: false };
        let machine = Machine::new(NODE, policy, profile, volatile);
        Self { machine, now: Time::ZERO, jobs: Vec::new(), cpus: cpus.into(), lever }
    }

    pub(super) fn quote(&self, ask: &Ask) -> Result<Bid, Decline> {
        self.machine.quote(self.now, NODE, ask)
    }

    /// Books a job that will really take `seconds`, and gives its number. It has yet to be staged.
    pub(super) fn book(&mut self, ask: Ask, seconds: f64) -> Result<usize, Decline> {
        let bid = self.quote(&ask)?;
        Ok(self.commit(ask, bid, seconds))
    }

    pub(super) fn commit(&mut self, ask: Ask, bid: Bid, seconds: f64) -> usize {
        let (number, cores) = (self.jobs.len(), ask.needs.cores.get());
        self.machine.commit(self.now, attempt(number), &ask, &bid);
        self.jobs.push(Job {
            due: ask.deadline.map(|deadline| self.now + deadline),
            ask,
            bid,
            pace: Pace::default(),
            gpus: None,
            ended: None,
            appetite: cores,
            cpu: 0.0,
            cpu_needed: seconds * cores,
        });
        number
    }

    pub(super) fn run_for(&mut self, seconds: f64) {
        let end = self.now + Duration::from_secs_f64(seconds);
        while self.now < end {
            self.tick(end.since(self.now).as_secs_f64().min(TICK));
        }
    }

    pub(super) fn run_to_the_end(&mut self) {
        while self.tick(TICK) {}
    }

    /// Runs until a job ends, or for `longest` seconds. Says whether any job is left.
    pub(super) fn tick(&mut self, longest: f64) -> bool {
        self.steer();
        let shares = self.shares();
        let left = |&(number, cores): &(usize, f64)| self.jobs[number].cpu_left() / cores;
        let seconds = shares.iter().map(left).fold(longest, f64::min);
        self.now = self.now + Duration::from_secs_f64(seconds).max(Duration::from_micros(1));
        for &(number, cores) in &shares {
            self.spend(number, cores, seconds);
        }
        let unfinished = self.jobs.iter().any(|job| job.ended.is_none());
        assert!(!unfinished || shares.iter().any(|(_, cores)| *cores > 0.0), "the machine idles");
        unfinished
    }

    pub(super) fn running(&self) -> impl Iterator<Item = (usize, &Job)> {
        self.jobs.iter().enumerate().filter(|(_, job)| job.gpus.is_some() && job.ended.is_none())
    }

    fn steer(&mut self) {
        for number in (0..self.jobs.len()).filter(|number| self.jobs[*number].gpus.is_none()) {
            self.machine.observe(self.now, attempt(number), &Report::Staged);
        }
        for (attempt, turn) in self.machine.steer(self.now).unwrap_or_default() {
            let job = &mut self.jobs[attempt.number as usize];
            match turn {
                Turn::Start { gpus } => assert!(job.gpus.replace(gpus).is_none()),
                Turn::Pace(pace) => job.pace = pace,
                Turn::Evict(ending) => panic!("a job {ending}"),
                Turn::Vacate | Turn::Warn(_) => {}
            }
        }
    }

    /// The cores that each running job gets: by weight if that works here, and up to its limit.
    fn shares(&self) -> Vec<(usize, f64)> {
        let weight = |job: &Job| match self.lever {
            Lever::Weights => f64::from(job.pace.weight),
            Lever::Pauses | Lever::Caps | Lever::Parks => job.appetite,
        };
        let mut rivals: Vec<_> = self.running().map(|(n, j)| (n, j.allowed(), weight(j))).collect();
        rivals.sort_by(|a, b| (a.1 / a.2).total_cmp(&(b.1 / b.2)));
        let (mut cores, mut weights) = (self.cpus, rivals.iter().map(|rival| rival.2).sum::<f64>());
        let share = |(number, allowed, weight): (usize, f64, f64)| {
            let share = allowed.min(cores * weight / weights).max(0.0);
            (cores, weights) = (cores - share, weights - weight);
            (number, share)
        };
        rivals.into_iter().map(share).collect()
    }

    fn spend(&mut self, number: usize, cores: f64, seconds: f64) {
        let job = &mut self.jobs[number];
        job.cpu += cores * seconds;
        if job.cpu_left() < 1e-6 {
            job.ended = Some(self.now);
            return self.machine.stop(attempt(number));
        }
        let (cpu, held) = (Duration::from_secs_f64(job.cpu), job.allowed() < job.appetite);
        let sample = Sample { cpu, held, ..Sample::default() };
        self.machine.observe(self.now, attempt(number), &Report::Sample(sample));
    }
}

impl Job {
    pub(super) fn was_on_time(&self) -> bool {
        self.ended.unwrap() <= self.due.unwrap()
    }

    fn allowed(&self) -> f64 {
        self.pace.limit.map_or(self.appetite, |limit| limit.get().min(self.appetite))
    }

    fn cpu_left(&self) -> f64 {
        self.cpu_needed - self.cpu
    }
}

fn attempt(number: usize) -> AttemptId {
    AttemptId { job: JobId::from(0), number: number as u32 }
}
