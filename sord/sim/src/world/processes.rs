//! Make-believe processes, which outlive their agent as they would under a supervisor.
//!
//! A supervisor samples its job twice a second, which over months would be nearly all of a
//! simulation. So a node gets samples only when they can matter: before its plan is read or changed,
//! when a job falls due, and otherwise at growing intervals.

use std::sync::Arc;
use std::time::Duration;

use sord_profiles::{Bytes, Text, Volatile};
use sord_protocol::{
    AttemptId, Crew, Ending, Input, JobId, JobSpec, Outcome, Pace, Process, Report, Time, User,
};
use sord_trust::NodeId;

use super::{Event, World};

const STAGING_INPUTS: Duration = Duration::from_secs(1);
const STAGING_NOTHING: Duration = Duration::from_millis(1);
const STOPPING: Duration = Duration::from_millis(50);
const COLLECTING: Duration = Duration::from_millis(10);

pub(super) enum Folder {
    Staged,
    Running,
    Ended(Box<Outcome>, Time),
}

pub(super) enum Step {
    Staged { attempt: AttemptId, run: u32, keeper: usize, spec: Arc<JobSpec> },
    Checkpointed { attempt: AttemptId, run: u32, last: bool },
    Stopped(AttemptId, Ending),
    Sample(AttemptId),
    SliceOver(AttemptId),
    Look,
}

/// What really ran.
#[derive(Debug, Clone, PartialEq)]
pub struct Start {
    pub attempt: AttemptId,
    /// As the accounts know it, which differs for a batch.
    pub billed_as: AttemptId,
    /// Those of an array's that it began.
    pub tasks: Vec<u32>,
    pub crew: Option<Arc<Crew>>,
    pub host: usize,
    pub user: User,
    /// Its job's place among all that were handed in.
    pub command: usize,
    pub retries: u32,
    /// How much of its true run time was behind it.
    pub resumed: Duration,
    /// As declared.
    pub memory: Option<Bytes>,
    pub gpus: Vec<String>,
    pub at: Time,
    pub end: Option<(Time, Outcome)>,
    /// Whether its machine went down before its folder was deleted.
    pub was_cut_off: bool,
}

/// Whether a checkpoint can be had from where an order says that it is.
pub(super) enum Supply {
    Whole,
    OutOfReach,
    Gone,
}

impl World {
    /// Changes a host's volatile state, and tells its node.
    pub fn sense(&mut self, host: usize, change: impl FnOnce(&mut Volatile)) {
        change(&mut self.hosts[host].volatile);
        self.input(host, Input::Sensed(self.hosts[host].volatile));
    }

    /// A command is only a number, so that it gives nothing away.
    pub(super) fn command_that_takes(&mut self, runtime: Duration) -> Vec<Text> {
        self.runtimes.push(runtime);
        vec![(self.runtimes.len() - 1).to_string().as_str().into()]
    }

    pub(super) fn obey(&mut self, host: usize, attempt: AttemptId, order: Process) {
        match order {
            Process::Stage { keeper, spec } => self.stage(host, attempt, keeper, spec),
            Process::Start { spec, gpus, pace } => self.launch(host, attempt, &spec, gpus, pace),
            Process::Adopt { spec } => {
                self.follow(host, attempt);
                self.greet(host, attempt, &spec);
            }
            Process::Checkpoint { last } => self.begin_checkpoint(host, attempt, last),
            Process::Pace(pace) => {
                self.hosts[host].processor.set_pace(self.now, attempt, pace);
                self.hosts[host].batches.entry(attempt).and_modify(|batch| batch.pace = pace);
                self.watch_processes(host);
            }
            // Simulated processes have no behaviour to be flagged for, and no barriers.
            Process::Halt(_) | Process::Pass { .. } => {}
            Process::Stop(ending) => {
                self.schedule(STOPPING, host, Event::Step(Step::Stopped(attempt, ending)));
            }
            Process::Discard => {
                self.hosts[host].checkpoints.remove(&attempt);
                let folder = self.hosts[host].folders.remove(&attempt);
                assert!(!matches!(folder, Some(Folder::Running)), "{attempt} is still running");
            }
        }
    }

    pub(super) fn take_step(&mut self, host: usize, step: Step) {
        match step {
            Step::Staged { run, .. } | Step::Checkpointed { run, .. }
                if !self.hosts[host].is_in(run) => {}
            Step::Staged { attempt, keeper, spec, .. } => {
                self.finish_staging(host, attempt, keeper, &spec)
            }
            Step::Checkpointed { attempt, last, .. } => self.finish_checkpoint(host, attempt, last),
            Step::Stopped(attempt, ending) => self.end(host, attempt, ending),
            Step::SliceOver(attempt) => self.close_batch(host, attempt),
            Step::Sample(attempt) if self.hosts[host].folders.contains_key(&attempt) => {
                self.report_samples(host, true);
            }
            Step::Look if self.hosts[host].next_look == Some(self.now) => self.look(host),
            Step::Sample(_) | Step::Look => {}
        }
    }

    /// From the attempt's node, or from its job's steward.
    pub(super) fn collect(
        &mut self,
        to: usize,
        from: usize,
        attempt: AttemptId,
        outcome: &Outcome,
    ) {
        let source = &self.hosts[from];
        let is_there = outcome.usage.cpu.is_zero()
            || source.folders.contains_key(&attempt)
            || source.disk.jobs.get(&attempt.job).is_some_and(|job| job.outcome().is_some());
        let result = (is_there && self.reaches(to, from)).then_some(()).ok_or("not found".into());
        if result.is_ok() {
            self.bring_home((from, to), attempt.job, outcome);
        }
        self.input_after(COLLECTING, to, Input::Collected(attempt, result));
    }

    pub(super) fn fetch(&mut self, steward: usize, from: NodeId, job: JobId) {
        let whole = self.reaches(steward, self.number(from));
        self.input_after(STAGING_INPUTS, steward, Input::Fetched { job, from, whole });
    }

    /// Brings a node up to date with its jobs' progress.
    pub(super) fn sample(&mut self, host: usize) {
        self.report_samples(host, false);
    }

    /// Makes sure that a host's processes are looked at no later than they need.
    pub(super) fn watch_processes(&mut self, number: usize) {
        let host = &mut self.hosts[number];
        let Some(next) = host.processor.next_event().map(|next| next.max(self.now)) else { return };
        if host.next_look.is_none_or(|planned| next < planned) {
            host.next_look = Some(next);
            self.agenda.schedule(next, number, Event::Step(Step::Look));
        }
    }

    /// The latest process that was started for an attempt on a host.
    pub(super) fn start_of(&mut self, host: usize, attempt: AttemptId) -> Option<&mut Start> {
        self.starts.iter_mut().rfind(|it| (it.attempt, it.host) == (attempt, host))
    }

    fn finish_staging(&mut self, host: usize, attempt: AttemptId, keeper: usize, spec: &JobSpec) {
        let report = match self.supply(host, keeper, attempt, spec) {
            _ if spec.task.inputs.is_some() && !self.reaches(host, keeper) => {
                Report::StagingInterrupted
            }
            Supply::OutOfReach => Report::StagingInterrupted,
            Supply::Gone => {
                let ending =
                    Ending::NotRestored { why: "its checkpoint is gone".into(), is_damaged: true };
                Report::Ended { outcome: Box::new(ending.into()), ago: Duration::ZERO }
            }
            Supply::Whole if let Err(ending) = self.provide(host, spec) => {
                Report::Ended { outcome: Box::new(ending.into()), ago: Duration::ZERO }
            }
            Supply::Whole => {
                self.hosts[host].folders.insert(attempt, Folder::Staged);
                Report::Staged
            }
        };
        self.input(host, Input::Report(attempt, report));
    }

    /// A job is checkpointed only once it has been seen running, so it is sampled at once.
    fn greet(&mut self, host: usize, attempt: AttemptId, spec: &JobSpec) {
        self.listen(host, attempt, spec);
        if spec.needs.checkpointing.is_some() {
            self.schedule(STAGING_NOTHING, host, Event::Step(Step::Sample(attempt)));
        }
    }

    fn stage(&mut self, host: usize, attempt: AttemptId, keeper: NodeId, spec: Arc<JobSpec>) {
        let (run, keeper) = (self.hosts[host].run, self.number(keeper));
        let time = match spec.task.part {
            Some(_) => STAGING_NOTHING + self.copying_time(host, &spec),
            None if spec.needs.disk > Bytes::ZERO => STAGING_INPUTS,
            None => STAGING_NOTHING,
        };
        self.schedule(time, host, Event::Step(Step::Staged { attempt, run, keeper, spec }));
        let contract = self.node(host).contract(attempt);
        if let Some(deadline) = contract.and_then(|contract| contract.agreement.order.deadline) {
            self.schedule(deadline, host, Event::Step(Step::Sample(attempt)));
        }
    }

    fn launch(
        &mut self,
        host: usize,
        attempt: AttemptId,
        spec: &JobSpec,
        gpus: Vec<String>,
        pace: Pace,
    ) {
        let number = spec.task.command[0].to_string().parse::<usize>();
        let command = number.expect("every job comes through `hand_in`");
        let resumed =
            spec.task.resume.as_ref().map_or(Duration::ZERO, |from| self.images[&from.index]);
        let runtime = self.runtimes[command].saturating_sub(resumed);
        let folder = self.hosts[host].folders.insert(attempt, Folder::Running);
        assert!(matches!(folder, Some(Folder::Staged)), "{attempt} was not freshly staged");
        self.starts.push(Start {
            attempt,
            billed_as: spec.task.billed_as(attempt),
            crew: spec.task.crew.clone(),
            tasks: Vec::new(),
            host,
            user: spec.user.clone(),
            command,
            retries: spec.retries,
            resumed,
            memory: spec.needs.memory,
            gpus,
            at: self.now,
            end: None,
            was_cut_off: false,
        });
        let task = (spec.needs.cores, runtime);
        match spec.task.batch() {
            Some(batch) => self.begin_batch(host, attempt, batch, (task, pace)),
            None => self.hosts[host].processor.start(self.now, attempt, task, pace),
        }
        self.watch_processes(host);
        self.follow(host, attempt);
        self.greet(host, attempt, spec);
    }

    fn look(&mut self, host: usize) {
        self.hosts[host].next_look = None;
        for attempt in self.hosts[host].processor.finished(self.now) {
            self.end(host, attempt, Ending::Exited(0));
        }
        self.sample(host);
        self.watch_processes(host);
    }

    fn report_samples(&mut self, host: usize, all: bool) {
        for (attempt, sample) in self.hosts[host].processor.samples(self.now, all) {
            let agent = self.hosts[host].agent.as_ref();
            if agent.is_some_and(|agent| agent.following.contains(&attempt)) {
                self.input(host, Input::Report(attempt, Report::Sample(sample)));
            }
        }
    }

    pub(super) fn end(&mut self, host: usize, attempt: AttemptId, ending: Ending) {
        let Some(usage) = self.hosts[host].processor.stop(self.now, attempt) else { return };
        self.watch_processes(host);
        let Some(mut outcome) = self.after_process(host, attempt, (ending, usage)).map(Box::new)
        else {
            return;
        };
        if outcome.ending == Ending::Vacated {
            outcome.checkpoint = self.hosts[host].checkpoints.get(&attempt).cloned();
        }
        if let Some(command) = self.start_of(host, attempt).map(|start| start.command) {
            self.leave_files(host, command, &mut outcome);
        }
        let end = (self.now, Outcome::clone(&outcome));
        if let Some(start) = self.start_of(host, attempt) {
            start.end = Some(end);
        }
        self.hosts[host].folders.insert(attempt, Folder::Ended(outcome, self.now));
        if self.hosts[host].agent.as_mut().is_some_and(|agent| agent.following.remove(&attempt)) {
            self.follow(host, attempt);
        }
    }

    /// Reports what has become of an attempt, or else waits for its end.
    fn follow(&mut self, host: usize, attempt: AttemptId) {
        let report = match self.hosts[host].folders.get(&attempt) {
            None => {
                let ending = Ending::Vanished("its folder is gone".into());
                Report::Ended { outcome: Box::new(ending.into()), ago: Duration::ZERO }
            }
            Some(Folder::Staged) => Report::NeverStarted,
            Some(Folder::Ended(outcome, at)) => {
                Report::Ended { outcome: outcome.clone(), ago: self.now.since(*at) }
            }
            Some(Folder::Running) => {
                if let Some(agent) = &mut self.hosts[host].agent {
                    agent.following.insert(attempt);
                }
                let batch = self.hosts[host].batches.get(&attempt);
                let Some(closure) = batch.and_then(|batch| batch.closure) else { return };
                Report::Closed(closure)
            }
        };
        self.input_after(Duration::ZERO, host, Input::Report(attempt, report));
    }
}
