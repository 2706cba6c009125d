//! A world with every message logged, and what a user does at its nodes and sees there.

use std::{
    ops::{Deref, DerefMut},
    time::Duration,
};

use sord_profiles::{Bytes, Confidence, Cores, Estimate};
use sord_protocol::{
    Ask, Checkpointer, Checkpointing, Digest, Job, JobId, JobSpec, JobState, Needs, Presence,
    Refusal, Repeat, Reply, Request, RequestId, Tally, Task, TaskSet, Tuning, User, Wish,
};

pub(crate) use sord_sim::world::Setup;
use sord_sim::world::{Tap, World};

pub(crate) fn secs(seconds: u64) -> Duration {
    Duration::from_secs(seconds)
}

pub(crate) fn millis(milliseconds: u64) -> Duration {
    Duration::from_millis(milliseconds)
}

#[derive(Debug, Clone)]
pub(crate) struct Submission {
    pub(crate) spec: JobSpec,
    pub(crate) deadline: Option<Duration>,
    pub(crate) runtime: Duration,
}

/// A one-core job of `ada`'s that takes `seconds`, declares as much, and has no deadline.
pub(crate) fn job(seconds: u64) -> Submission {
    let spec = JobSpec {
        name: None,
        signature: None,
        baseline: None,
        user: User("ada".into()),
        needs: Needs {
            estimate: Some(Estimate::declared(secs(seconds)).into()),
            ..Needs::default()
        },
        task: Task::default(),
        confidence: Confidence::DEFAULT,
        retries: 0,
        lost_after: JobSpec::DEFAULT_LOST_AFTER,
        stakes: Default::default(),
    };
    Submission { spec, deadline: None, runtime: secs(seconds) }
}

/// One core of `ada`'s, from so many seconds from now and for so many.
pub(crate) fn reservation(start: u64, length: u64) -> Submission {
    let mut reservation = job(0).starting_in(start);
    (reservation.spec.needs.length, reservation.spec.needs.estimate) = (Some(secs(length)), None);
    reservation
}

impl Submission {
    /// At the default interval.
    pub(crate) fn checkpointed(mut self) -> Self {
        self.spec.needs.checkpointing = Some(Checkpointing::by(Checkpointer::Criu).into());
        self
    }

    pub(crate) fn starting_in(mut self, seconds: u64) -> Self {
        self.spec.needs.start = Some(secs(seconds));
        self
    }

    pub(crate) fn in_booking(mut self, id: JobId) -> Self {
        self.spec.needs.booking = Some(id);
        self
    }

    pub(crate) fn within(self, seconds: u64) -> Self {
        Self { deadline: Some(secs(seconds)), ..self }
    }

    /// Whatever it declares.
    pub(crate) fn really_taking(self, seconds: u64) -> Self {
        Self { runtime: secs(seconds), ..self }
    }

    pub(crate) fn really_taking_exactly(self, runtime: Duration) -> Self {
        Self { runtime, ..self }
    }

    /// As it declares.
    pub(crate) fn taking(mut self, runtime: Duration) -> Self {
        self.spec.needs.estimate = Some(Estimate::declared(runtime).into());
        Self { runtime, ..self }
    }

    pub(crate) fn array(mut self, tasks: &str) -> Self {
        let tasks: TaskSet = tasks.parse().unwrap();
        (self.spec.needs.tasks, self.spec.task.repeat) = (tasks.len(), Repeat::Array(tasks));
        self
    }

    pub(crate) fn on_ranks(mut self, ranks: u32) -> Self {
        self.spec.needs.ranks = ranks;
        self
    }

    pub(crate) fn on_any_odds(mut self) -> Self {
        self.spec.confidence = Confidence::ANY;
        self
    }

    pub(crate) fn of(mut self, user: &str) -> Self {
        self.spec.user = User(user.into());
        self
    }

    pub(crate) fn requiring(mut self, requirement: &str) -> Self {
        self.spec.needs.require.push(requirement.parse().unwrap());
        self
    }

    pub(crate) fn on_cores(mut self, cores: u32) -> Self {
        self.spec.needs.cores = Cores::whole(cores);
        self
    }

    pub(crate) fn with_inputs(mut self, size: Bytes) -> Self {
        (self.spec.needs.disk, self.spec.task.inputs) = (size, Some(Digest([0; 32])));
        self
    }

    pub(crate) fn retried(mut self, retries: u32) -> Self {
        self.spec.retries = retries;
        self
    }

    pub(crate) fn lost_after(mut self, seconds: u64) -> Self {
        self.spec.lost_after = secs(seconds);
        self
    }
}

pub(crate) struct Pool(World);

impl Deref for Pool {
    type Target = World;

    fn deref(&self) -> &World {
        &self.0
    }
}

impl DerefMut for Pool {
    fn deref_mut(&mut self) -> &mut World {
        &mut self.0
    }
}

impl Pool {
    /// Hosts that all start at once, knowing only the first, and have had time to link.
    pub(crate) fn seeded(seed: u64, setups: impl IntoIterator<Item = Setup>) -> Self {
        let mut world = World::new(seed, Tuning::default());
        world.network.tap = Tap::Log;
        setups.into_iter().for_each(|setup| _ = world.add(setup, 0));
        world.run_for(secs(2));
        Self(world)
    }

    pub(crate) fn of(setups: impl IntoIterator<Item = Setup>) -> Self {
        Self::seeded(1, setups)
    }

    /// A pool of one-core members.
    pub(crate) fn of_size(size: usize) -> Self {
        Self::of(vec![Setup::cores(1); size])
    }

    /// For a long run, most of whose time would go into encoding messages.
    pub(crate) fn unlogged(mut self) -> Self {
        self.network.tap = Tap::Messages;
        self
    }

    pub(crate) fn restart(&mut self, host: usize) {
        self.crash(host);
        self.start(host);
    }

    pub(crate) fn reboot(&mut self, host: usize) {
        self.0.reboot(host, Duration::ZERO);
    }

    #[track_caller]
    pub(crate) fn run_until(&mut self, limit: Duration, holds: impl Fn(&Self) -> bool) {
        let end = self.now() + limit;
        while !holds(self) {
            assert!(self.step(end), "it did not happen within {limit:?}");
        }
    }

    /// Submits without waiting for the answer.
    pub(crate) fn hand_in(&mut self, keeper: usize, job: Submission) -> RequestId {
        self.0.hand_in(keeper, job.spec, job.deadline, job.runtime)
    }

    pub(crate) fn acknowledged(&self, request: RequestId) -> Option<JobId> {
        match self.replies.get(&request)? {
            Reply::Submitted(id) => Some(*id),
            _ => None,
        }
    }

    #[track_caller]
    pub(crate) fn decision(&mut self, request: RequestId) -> Result<JobId, Refusal> {
        match self.reply(request) {
            Reply::Submitted(id) => Ok(id),
            Reply::Refused(refusal) => Err(refusal),
            other => panic!("{other:?}"),
        }
    }

    #[track_caller]
    pub(crate) fn submit(&mut self, keeper: usize, job: Submission) -> JobId {
        let request = self.hand_in(keeper, job);
        self.decision(request).unwrap()
    }

    #[track_caller]
    pub(crate) fn submit_and_start(&mut self, keeper: usize, job: Submission) -> JobId {
        let id = self.submit(keeper, job);
        self.run_until(secs(2), |pool| !pool.ran_on(id).is_empty());
        self.wait_for(id, JobState::Running, secs(1));
        id
    }

    #[track_caller]
    pub(crate) fn submit_in_vain(&mut self, keeper: usize, job: Submission) -> Tally {
        let request = self.hand_in(keeper, job);
        match self.decision(request) {
            Err(Refusal::NoBid(tally)) => tally,
            other => panic!("{other:?}"),
        }
    }

    pub(crate) fn bids(&mut self, host: usize, job: Submission) -> Tally {
        let JobSpec { user, needs, confidence, signature, .. } = job.spec;
        let ask = Ask { user, needs, deadline: job.deadline, confidence, time_limit: None };
        match self.call(host, Request::Bid(ask.into(), signature.map(Box::new))) {
            Reply::Bids(tally) => tally,
            other => panic!("{other:?}"),
        }
    }

    pub(crate) fn cancel(&mut self, keeper: usize, id: JobId) {
        assert!(matches!(self.call(keeper, Request::Cancel(id)), Reply::Done));
    }

    #[track_caller]
    pub(crate) fn wish(&mut self, keeper: usize, id: JobId, wish: Wish) -> Result<(), String> {
        let job = self.node(keeper).job(id).unwrap_or_else(|| &self.hosts[keeper].disk.jobs[&id]);
        match self.call(keeper, Request::Wish(Box::new(job.clone()), wish)) {
            Reply::Done => Ok(()),
            Reply::Refused(why) => Err(why.to_string()),
            other => panic!("{other:?}"),
        }
    }

    /// Closes a host for each of these spans of seconds from now.
    pub(crate) fn close(&mut self, host: usize, spans: &[(u64, u64)]) {
        let now = self.now();
        let closures = spans.iter().map(|(from, until)| now + secs(*from)..now + secs(*until));
        self.input(host, sord_protocol::Input::Closures(closures.collect()));
    }

    /// Who is to blame for a term of a job that has ended.
    pub(crate) fn blame(&self, id: JobId, term: sord_protocol::Term) -> sord_protocol::Blame {
        self.job(id).rulings().iter().find(|ruling| ruling.term == term).unwrap().blame
    }

    /// The reference core-seconds that all jobs have had.
    pub(crate) fn work_done(&self) -> f64 {
        self.hosts.iter().map(|host| host.work_done(self.now())).sum()
    }

    pub(crate) fn drain(&mut self, host: usize, draining: bool) {
        assert!(matches!(self.call(host, Request::Drain(draining)), Reply::Done));
    }

    /// The hosts that answer a census, and those that it knows to be missing.
    pub(crate) fn census(&mut self, host: usize) -> (Vec<usize>, Vec<usize>) {
        let Reply::Census(mut sightings) = self.call(host, Request::Census) else { panic!() };
        sightings.sort_by_key(|sighting| self.number(sighting.id));
        let (mut present, mut missing) = (Vec::new(), Vec::new());
        for sighting in sightings {
            match sighting.presence {
                Presence::Present(_) => present.push(self.number(sighting.id)),
                Presence::Suspect | Presence::Absent => missing.push(self.number(sighting.id)),
            }
        }
        (present, missing)
    }

    /// As its keeper would show it: from memory while it is open, and then from the store.
    pub(crate) fn job(&self, id: JobId) -> &Job {
        let mut nodes = self.hosts.iter().filter_map(|host| host.node());
        let stored = || self.hosts.iter().find_map(|host| host.disk.jobs.get(&id));
        nodes.find_map(|node| node.job(id)).or_else(stored).expect("the job is gone")
    }

    pub(crate) fn state(&self, id: JobId) -> JobState {
        self.job(id).state()
    }

    #[track_caller]
    pub(crate) fn wait_for(&mut self, id: JobId, state: JobState, limit: Duration) {
        self.run_until(limit, |pool| pool.state(id) == state || pool.state(id).is_final());
        assert_eq!(self.state(id), state, "{:?}", self.job(id).detail(self.now()));
    }

    /// The host of each process that was started for a job.
    pub(crate) fn ran_on(&self, job: JobId) -> Vec<usize> {
        let starts = self.starts.iter().filter(|start| start.attempt.job == job);
        starts.map(|start| start.host).collect()
    }

    pub(crate) fn running_on(&self, host: usize) -> usize {
        self.hosts[host].running()
    }

    /// Whether no living node has anything booked, stored or running.
    pub(crate) fn holds_nothing(&self) -> bool {
        self.living().into_iter().all(|host| {
            let node = self.node(host);
            let booked = node.contracts().count() + node.state().load.jobs as usize;
            booked + self.hosts[host].disk.contracts.len() + self.running_on(host) == 0
        })
    }

    #[track_caller]
    pub(crate) fn reply(&mut self, request: RequestId) -> Reply {
        self.run_until(secs(30), |pool| pool.replies.contains_key(&request));
        self.replies[&request].clone()
    }

    pub(crate) fn call(&mut self, host: usize, request: Request) -> Reply {
        let request = self.request(host, request);
        self.reply(request)
    }
}
