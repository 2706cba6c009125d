//! One run: jobs are submitted amid faults, and then everything is put right.

use std::{sync::Arc, time::Duration};

use rand::{RngExt, SeedableRng, rngs::Xoshiro256PlusPlus, seq::IteratorRandom};
use sord_profiles::{Bytes, Confidence, Cores, Estimate};
use sord_protocol::{
    Checkpointer, Checkpointing, Digest, Graph, Job, JobId, JobSpec, Needs, Repeat, Reply, Request,
    RequestId, Task, Tuning, User, Wish,
};

use super::shapes;
use crate::world::{Setup, World};

const JOBS: usize = 40;
const HOUR: Duration = Duration::from_secs(3600);
/// A start time may lie as far ahead as a clock has been put back, and waiting jobs ask only now and then.
const CALM: Duration = Duration::from_secs(2 * 3600 + 900);

pub struct Storm {
    pub world: World,
    pub(super) seed: u64,
    pub(super) faults: u64,
    pub(super) submissions: Vec<Submission>,
    rng: Xoshiro256PlusPlus,
}

pub(super) struct Submission {
    pub(super) host: usize,
    pub(super) request: RequestId,
    /// The number of its command, or of its first task's.
    pub(super) command: usize,
    pub(super) graph: Option<Arc<Graph>>,
}

impl Storm {
    /// Those with odd seeds have workflows and ranks too.
    pub fn blow(seed: u64) -> Self {
        let mut storm = Self::gather(seed);
        for _ in 0..JOBS {
            storm.submit();
            // A round trip or a write takes a few milliseconds, so this falls in mid-exchange.
            storm.pause(40);
            storm.strike();
            storm.pause(2_000);
        }
        storm.calm();
        storm
    }

    /// The jobs whose users were told that they were taken, as the node that told them has them.
    pub(super) fn acknowledged(&self) -> impl Iterator<Item = (JobId, Option<&Job>)> {
        self.submissions.iter().filter_map(|submission| self.job_of(submission))
    }

    /// The same for one submission.
    pub(super) fn job_of(
        &self,
        Submission { host, request, .. }: &Submission,
    ) -> Option<(JobId, Option<&Job>)> {
        let Reply::Submitted(id) = self.world.replies.get(request)? else { return None };
        Some((*id, self.world.hosts[*host].disk.jobs.get(id)))
    }

    pub(super) fn at_steward(&self, id: JobId) -> Option<&Job> {
        let mut copies = self.world.hosts.iter().filter_map(|host| host.disk.jobs.get(&id));
        copies.find(|job| job.origin().is_some())
    }

    fn gather(seed: u64) -> Self {
        let mut rng = Xoshiro256PlusPlus::seed_from_u64(seed);
        let mut world = World::new(seed, Tuning::default());
        let member = Setup::cores(2);
        let hosts = [
            member.clone().with_gpus(2),
            member.clone().with_gpus(1),
            member.clone().without_cgroups(),
            member,
            Setup::client(),
        ];
        for setup in hosts {
            world.add(setup.ahead_by(HOUR), 0);
        }
        world.run_for(Duration::from_secs(2));
        let network = &mut world.network;
        [network.loss, network.duplication, network.reordering] =
            [(); 3].map(|()| rng.random_range(-0.05..0.15_f64).max(0.0));
        Self { world, seed, faults: 0, submissions: Vec::new(), rng }
    }

    fn submit(&mut self) {
        let (host, rng) = (self.any_host(), &mut self.rng);
        let runtime = Duration::from_millis(rng.random_range(1..80) * 100);
        let has_inputs: bool = rng.random();
        let tasks = if rng.random_ratio(1, 6) { rng.random_range(1..12) } else { 0 };
        let repeat = if tasks > 0 { Repeat::Array((1..=tasks).collect()) } else { Repeat::Once };
        let is_timed = tasks == 0 && rng.random_ratio(1, 8);
        let every = Some(Duration::from_secs(rng.random_range(2..5)));
        let gpus = u32::from(rng.random_ratio(1, 4));
        let is_saved = tasks == 0 && gpus == 0 && rng.random();
        let needs = Needs {
            tasks,
            gpus,
            start: is_timed.then(|| Duration::from_secs(rng.random_range(0..10))),
            checkpointing: is_saved
                .then(|| Checkpointing { every, ..Checkpointing::by(Checkpointer::Criu) }.into()),
            cores: Cores::about([0.5, 0.5, 1.0, 2.0][rng.random_range(0..4)]),
            memory: rng.random::<bool>().then(|| Setup::MEMORY.scaled(rng.random_range(0.2..0.9))),

            disk: Bytes::mib(u64::from(has_inputs)),
            estimate: Some(Estimate::declared(runtime).into()),
            ..Needs::default()
        };
        let mut spec = JobSpec {
            name: None,
            user: User(["ada", "bob"][rng.random_range(0..2)].into()),
            needs,
            task: Task { inputs: has_inputs.then_some(Digest([0; 32])), repeat, ..Task::default() },
            signature: None,
            baseline: None,
            confidence: Confidence::DEFAULT,
            retries: [0, 0, 1, 2][rng.random_range(0..4)],
            lost_after: Duration::from_secs(rng.random_range(5..40)),
            stakes: Default::default(),
        };
        let deadline = rng.random::<bool>().then(|| Duration::from_secs(rng.random_range(5..60)));

        let command = self
            .submissions
            .last()
            .map_or(0, |last| last.command + last.graph.as_ref().map_or(1, |it| it.steps().len()));
        let mut graph = None;
        match (self.seed % 2 == 1).then(|| rng.random_range(0..8)) {
            Some(0) => graph = Some(shapes::workflow(&mut self.world, &mut spec, rng)),
            Some(1) => shapes::give_ranks(&mut spec, rng),
            _ => {}
        }
        let request = match graph.clone() {
            Some(graph) => self.world.deploy(host, spec, deadline, graph),
            None => self.world.hand_in(host, spec, deadline, runtime),
        };
        self.submissions.push(Submission { host, request, command, graph });
    }

    fn strike(&mut self) {
        let (host, other) = (self.any_host(), self.any_host());
        let (world, rng) = (&mut self.world, &mut self.rng);
        let spell = Duration::from_millis(rng.random_range(0..20_000));
        self.faults += 1;
        match rng.random_range(0..28) {
            _ if !world.hosts[host].is_up() => world.start(host),
            0 => world.crash(host),
            1..=3 => {
                world.crash(host);
                world.start(host);
            }
            4 => world.crash_after_next_write(host),
            5 => world.reboot(host, HOUR * rng.random_range(0..=2)),
            6 => world.stall(host, spell / 2),
            7 => world.suspend(host, spell),
            8 | 9 => world.network.island = [host, other].into(),
            10..=12 => world.network.island.clear(),
            13..=15 => {
                let milliseconds = [3, 3, 100, 6_000][rng.random_range(0..4)];
                world.hosts[host].disk.delay = Duration::from_millis(milliseconds);
            }
            16 | 17 => world.sense(host, |state| state.on_battery = !state.on_battery),
            18 => _ = world.request(host, Request::Drain(rng.random())),
            19..=25 => self.wish(host),
            _ => {
                if let Some(id) = world.node(host).jobs().map(|job| job.id).choose(rng) {
                    world.request(host, Request::Cancel(id));
                }
            }
        }
    }

    fn wish(&mut self, host: usize) {
        let deadline = Some(Duration::from_secs(self.rng.random_range(1..60)));
        let wish = match self.rng.random_range(0..6) {
            0 => Wish::Checkpoint,
            1 => Wish::Amend { deadline, confidence: None },
            _ => Wish::Move(None),
        };
        let jobs =
            self.world.node(host).jobs().filter(|job| job.spec.needs.checkpointing.is_some());
        if let Some(job) = jobs.choose(&mut self.rng).cloned() {
            self.world.request(host, Request::Wish(Box::new(job), wish));
        }
    }

    fn calm(&mut self) {
        let network = &mut self.world.network;
        [network.loss, network.duplication, network.reordering] = [0.0; 3];
        network.island.clear();
        let end = self.world.now() + CALM;
        loop {
            for host in 0..self.world.hosts.len() {
                self.world.hosts[host].disk.delay = Duration::from_millis(3);
                if !self.world.hosts[host].is_up() {
                    self.world.start(host);
                }
                self.world.sense(host, |state| state.on_battery = false);
                self.world.request(host, Request::Drain(false));
            }
            self.world.run_for(Duration::from_secs(30));
            if self.leftover().is_none() || self.world.now() >= end {
                return;
            }
        }
    }

    /// Something that a host still keeps, books or runs.
    pub(super) fn leftover(&self) -> Option<String> {
        self.world.hosts.iter().enumerate().find_map(|(number, host)| {
            let Some(node) = host.node() else { return Some(format!("n{number} is down")) };
            let mut jobs = node.jobs().chain(host.disk.jobs.values().filter(|job| job.is_open()));
            let mut contracts = node.contracts().chain(host.disk.contracts.values());
            let booked = node.state().load.jobs as usize + host.running();
            let job = jobs.next().map(|it| format!("job {}, which is {}", it.id, it.state()));
            let contract = contracts.next().map(|it| it.agreement.order.attempt.to_string());
            let held = job.or(contract).or((booked > 0).then(|| format!("{booked} bookings")))?;
            Some(format!("n{number} holds {held}"))
        })
    }

    fn pause(&mut self, most_milliseconds: u64) {
        self.world.run_for(Duration::from_millis(self.rng.random_range(0..most_milliseconds)));
    }

    fn any_host(&mut self) -> usize {
        self.rng.random_range(0..self.world.hosts.len())
    }
}
