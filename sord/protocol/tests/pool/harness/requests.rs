//! What a user does at a node, and sees there.

use std::{sync::Arc, time::Duration};

use sord_profiles::{Bytes, Confidence, Cores, Estimate};
use sord_protocol::{
    Ask, Input, Job, JobId, JobSpec, JobState, Needs, Presence, Refusal, Reply, Request, RequestId,
    Tally, Task, User,
};

use super::{Pool, secs};

#[derive(Debug, Clone)]
pub(crate) struct Submission {
    pub(crate) spec: JobSpec,
    deadline: Option<Duration>,
}

/// A one-core job of `ada`'s that takes `seconds`, declares as much, and has no deadline.
pub(crate) fn job(seconds: u64) -> Submission {
    let command = vec!["sleep".into(), seconds.to_string().as_str().into()];
    let spec = JobSpec {
        name: None,
        user: User("ada".into()),
        needs: Needs { estimate: Some(Estimate::declared(secs(seconds))), ..Needs::default() },
        task: Task { command, ..Task::default() },
        confidence: Confidence::DEFAULT,
        retries: 0,
        lost_after: JobSpec::DEFAULT_LOST_AFTER,
    };
    Submission { spec, deadline: None }
}

impl Submission {
    pub(crate) fn within(self, seconds: u64) -> Self {
        Self { deadline: Some(secs(seconds)), ..self }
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
        self.spec.needs.disk = size;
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

impl Pool {
    /// Submits without waiting for the answer.
    pub(crate) fn hand_in(&mut self, keeper: usize, job: Submission) -> RequestId {
        self.request(keeper, Request::Submit { spec: Arc::new(job.spec), deadline: job.deadline })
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
        let JobSpec { user, needs, confidence, .. } = job.spec;
        let ask = Ask { user, needs, deadline: job.deadline, confidence };
        match self.call(host, Request::Bid(ask)) {
            Reply::Bids(tally) => tally,
            other => panic!("{other:?}"),
        }
    }

    pub(crate) fn cancel(&mut self, keeper: usize, id: JobId) {
        assert!(matches!(self.call(keeper, Request::Cancel(id)), Reply::Done));
    }

    pub(crate) fn drain(&mut self, host: usize, draining: bool) {
        assert!(matches!(self.call(host, Request::Drain(draining)), Reply::Done));
    }

    /// The hosts that answer a census, and those that it knows to be missing.
    pub(crate) fn census(&mut self, host: usize) -> (Vec<usize>, Vec<usize>) {
        let Reply::Census(mut sightings) = self.call(host, Request::Census) else { panic!() };
        sightings.sort_by_key(|sighting| self.numbers[&sighting.id]);
        let (mut present, mut missing) = (Vec::new(), Vec::new());
        for sighting in sightings {
            match sighting.presence {
                Presence::Present(_) => present.push(self.numbers[&sighting.id]),
                Presence::Suspect | Presence::Absent => missing.push(self.numbers[&sighting.id]),
            }
        }
        (present, missing)
    }

    /// As its keeper would show it: from memory while it is open, and then from the store.
    pub(crate) fn job(&self, id: JobId) -> &Job {
        let mut agents = self.hosts.iter().filter_map(|host| host.agent.as_ref());
        let stored = || self.hosts.iter().find_map(|host| host.disk.jobs.get(&id));
        agents.find_map(|agent| agent.node.job(id)).or_else(stored).expect("the job is gone")
    }

    pub(crate) fn state(&self, id: JobId) -> JobState {
        self.job(id).state()
    }

    #[track_caller]
    pub(crate) fn wait_for(&mut self, id: JobId, state: JobState, limit: Duration) {
        self.run_until(limit, |pool| pool.state(id) == state || pool.state(id).is_final());
        assert_eq!(self.state(id), state, "{:?}", self.job(id).detail(self.now));
    }

    fn request(&mut self, host: usize, request: Request) -> RequestId {
        self.requests += 1;
        let id = RequestId(self.requests);
        self.input(host, Input::Request(id, request));
        id
    }

    #[track_caller]
    fn reply(&mut self, request: RequestId) -> Reply {
        self.run_until(secs(30), |pool| pool.replies.contains_key(&request));
        self.replies[&request].clone()
    }

    fn call(&mut self, host: usize, request: Request) -> Reply {
        let request = self.request(host, request);
        self.reply(request)
    }
}
