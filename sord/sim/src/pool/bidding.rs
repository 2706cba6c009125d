//! The product's side of a replay: real nodes, to which each job is submitted as it arrives.

use std::time::Duration;

use sord_profiles::{Confidence, Human};
use sord_protocol::{
    Checkpointer, Checkpointing, JobSpec, JobState, Needs, Reply, RequestId, Task, Time, Tuning,
    User,
};

use super::{
    Options, Policy, Recovery,
    faults::Saboteur,
    report::{Fate, Replay, Turnout},
    workload::{Job, Workload},
};
use crate::world::{Setup, World};

/// Time for the nodes to link, before the first job.
const FORMING: Duration = Duration::from_secs(10);
/// Keepers ask after a job once a second. Stretched, they do so this often in a mean run.
const POLLS_IN_A_RUN: f64 = 2.0;

/// What each job's deadline is a multiple of.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Deadlines {
    FromTruth,
    FromEstimate,
}

struct Pool {
    world: World,
    saboteur: Saboteur,
    opened: Time,
    confidence: Confidence,
    deadlines: Deadlines,
    recovery: Recovery,
    /// Each job's keeper, and the request by which it was submitted there.
    submissions: Vec<(usize, RequestId)>,
    last_due: Time,
}

pub(super) fn replay(workload: &Workload, options: &Options, deadlines: Deadlines) -> Replay {
    let mut pool = Pool::form(workload, options, deadlines);
    let (warm_up, measured) = workload.split_at_warm_up();
    warm_up.iter().for_each(|job| pool.submit(job));
    let work_before = pool.work_done();
    measured.iter().for_each(|job| pool.submit(job));
    let load = workload.utilisation(pool.work_done() - work_before);

    pool.drain(Human::seconds(workload.mean_runtime()).0.max(FORMING));
    let fates = pool.submissions.iter().map(|(keeper, request)| pool.fate(*keeper, *request));
    Replay { fates: fates.collect(), load, query_messages: pool.world.network.traffic.for_queries }
}

/// Enough that housekeeping is a small part of the replay.
fn stretch_for(workload: &Workload) -> u32 {
    let thousands_of_nodes = workload.machines.len().div_ceil(1000) as f64;
    (workload.mean_runtime() / POLLS_IN_A_RUN * thousands_of_nodes) as u32
}

impl Pool {
    fn form(workload: &Workload, options: &Options, deadlines: Deadlines) -> Self {
        let stretch = options.stretch.unwrap_or_else(|| stretch_for(workload));
        let tuning = Tuning { stretch, asks_everyone: options.policy == Policy::Central };
        let mut world = World::new(workload.seed, tuning);
        for (number, machine) in workload.machines.iter().enumerate() {
            world.add(Setup::cores(machine.cores).scoring(machine.marks), number / 2);
        }
        world.run_for(FORMING);
        Self {
            saboteur: Saboteur::new(&mut world, options.faults, workload.seed),
            opened: world.now(),
            confidence: options.confidence,
            recovery: options.recovery,
            deadlines,
            submissions: Vec::new(),
            last_due: world.now(),
            world,
        }
    }

    fn submit(&mut self, job: &Job) {
        self.saboteur.run_until(&mut self.world, self.opened + Human::seconds(job.arrival).0);
        let keeper = self.nearest_living(job.home);
        let user = User(job.request.user.to_string());
        // It runs on one core here, but the processors that it asked for still tell it from others.
        let signature = job.request.signature();
        let deadline = match self.deadlines {
            Deadlines::FromTruth => Some(job.deadline),
            Deadlines::FromEstimate => self.world.hosts[keeper].node().map(|node| {
                f64::from(node.estimate(self.world.now(), &user, &signature).typical) * job.slack
            }),
        };
        let checkpointing = (self.recovery == Recovery::Checkpoint)
            .then(|| Checkpointing::by(Checkpointer::Criu).into());
        let spec = JobSpec {
            name: None,
            user,
            signature: Some(signature),
            baseline: None,
            needs: Needs { checkpointing, ..Needs::default() },
            task: Task::default(),
            confidence: self.confidence,
            retries: if self.recovery == Recovery::None { 0 } else { JobSpec::MOST_RETRIES },
            stakes: Default::default(),
            lost_after: JobSpec::DEFAULT_LOST_AFTER,
        };

        let deadline = deadline.map(|seconds| Human::seconds(seconds).0);
        self.last_due = self.last_due.max(self.world.now() + deadline.unwrap_or_default());
        let request = self.world.hand_in(keeper, spec, deadline, Human::seconds(job.runtime).0);
        self.submissions.push((keeper, request));
    }

    /// A user whose machine is down goes to the next one.
    fn nearest_living(&self, home: usize) -> usize {
        let mut in_turn = (home..self.world.hosts.len()).chain(0..home);
        in_turn.find(|host| self.world.hosts[*host].is_up()).unwrap_or(home)
    }

    fn work_done(&self) -> f64 {
        self.world.hosts.iter().map(|host| host.work_done(self.world.now())).sum()
    }

    /// Runs on, a `step` at a time, until every job has ended or is late.
    fn drain(&mut self, step: Duration) {
        loop {
            let (is_last, end) = (self.world.now() > self.last_due, self.world.now() + step);
            self.saboteur.run_until(&mut self.world, end);
            let is_done =
                |node: &sord_protocol::Node| node.jobs().all(|job| job.state().is_final());
            if is_last || self.world.hosts.iter().all(|host| host.node().is_some_and(is_done)) {
                return;
            }
        }
    }

    fn fate(&self, keeper: usize, request: RequestId) -> Fate {
        let job = match self.world.replies.get(&request) {
            Some(Reply::Submitted(id)) => &self.world.hosts[keeper].disk.jobs[id],
            Some(_) => return Turnout::Refused.into(),
            None => return Turnout::Lost.into(),
        };
        let turnout = match job.deadline_met() {
            _ if job.state() == JobState::Lost => Turnout::Lost,
            Some(true) => Turnout::OnTime,
            Some(false) | None => Turnout::Late,
        };

        Fate {
            turnout,
            promised: job.promise().is_some(),
            stated: job.placement().and_then(|placement| placement.stated()),
        }
    }
}
