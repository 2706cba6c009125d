//! What a node has to offer, behind one interface, and its dealings with the driver's processes.

use std::{sync::Arc, time::Duration};

use serde::{Deserialize, Serialize};
use sord_profiles::{Bytes, Cores, Work};
use sord_trust::NodeId;

use crate::{
    Arrival, Ask, AttemptId, Bid, Checkpoint, Closure, Decline, Ending, JobSpec, Outcome, Risk,
    Time, User,
};

/// Somewhere that jobs can run. An attempt is quoted, committed, started when its turn comes,
/// observed, and stopped.
pub trait Provider {
    fn quote(&self, now: Time, keeper: NodeId, ask: &Ask) -> Result<Bid, Decline>;

    /// Books an attempt on the terms of `bid`, which was quoted just now or before a restart.
    fn commit(&mut self, now: Time, attempt: AttemptId, ask: &Ask, bid: &Bid);

    /// Counts an attempt as running on these GPUs. [`steer`](Self::steer) does so for those that it
    /// starts.
    fn start(&mut self, now: Time, attempt: AttemptId, gpus: &[String]);

    fn observe(&mut self, now: Time, attempt: AttemptId, report: &Report);

    /// Keeps the booking of a batch that has ended, for the next batch in its lane.
    fn rest(&mut self, attempt: AttemptId, peak_memory: Bytes);

    /// Frees all that an attempt held.
    fn stop(&mut self, attempt: AttemptId);

    /// What should be done about the changes since the last call, if there were any.
    fn steer(&mut self, now: Time) -> Option<Vec<(AttemptId, Turn)>>;

    /// When [`steer`](Self::steer) will have something to say, though nothing else has changed.
    fn next_wake(&self) -> Option<Time>;

    /// Puts an attempt under the deadline and confidence of `ask`, or leaves it as it was.
    fn amend(&mut self, now: Time, attempt: AttemptId, ask: &Ask) -> Result<Bid, Decline>;

    fn headway(&self, now: Time, attempt: AttemptId) -> Headway;

    /// The cores that are booked for a user's jobs.
    fn cores_of(&self, user: &User) -> Cores;

    /// Whether nothing at all is booked.
    fn is_idle(&self) -> bool;
}

/// A provider's decision about one attempt.
#[derive(Debug, Clone, PartialEq)]
pub enum Turn {
    /// It may start, on the GPUs with these UUIDs.
    Start {
        gpus: Vec<String>,
    },
    Pace(Pace),
    Evict(Ending),
    /// It is to be checkpointed, and ended.
    Vacate,
    /// Its keeper is to hear of this risk, or that there is none any more.
    Warn(Option<Risk>),
}

/// How far an attempt has come.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct Headway {
    /// The seconds of its estimate that are behind it.
    pub done: f32,
    /// The time that it could lose, and still be likely to meet its deadline.
    pub slack: Option<Duration>,
    /// For a reservation: the time for which no job has used it, were that all of its cores.
    pub unused: Duration,
}

/// How much processor time a running attempt gets.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Pace {
    /// Its weight against the node's other jobs, from 1 to 10,000, where cgroups can apply one.
    pub weight: u32,
    /// It is paused whenever it has used more than this.
    pub limit: Option<Cores>,
    /// It is paused outright, since its cores are booked or its node is closed.
    #[serde(default)]
    pub is_parked: bool,
}

impl Default for Pace {
    fn default() -> Self {
        Self { weight: 100, limit: None, is_parked: false }
    }
}

/// What the driver is to do with an attempt. Each step is answered by a [`Report`].
#[derive(Debug, Clone, PartialEq)]
pub enum Process {
    /// Fetch its inputs and lay out its folder.
    Stage {
        keeper: NodeId,
        spec: Arc<JobSpec>,
    },
    Start {
        spec: Arc<JobSpec>,
        gpus: Vec<String>,
        pace: Pace,
    },
    /// Find what became of an attempt that an earlier agent started.
    Adopt {
        spec: Arc<JobSpec>,
    },
    Pace(Pace),
    /// Pause it whatever its pace, or let it go on.
    Halt(bool),
    /// Checkpoint it. If that is its `last`, and succeeds, it ends as [vacated](Ending::Vacated).
    Checkpoint {
        last: bool,
    },
    /// Let its ranks through this barrier, with all that every rank has published.
    Pass {
        barrier: u32,
        entries: Arc<str>,
    },
    /// End its processes, and report this as the reason.
    Stop(Ending),
    /// Stop staging it, and delete its folder. It has no processes.
    Discard,
}

#[derive(Debug, Clone, PartialEq)]
pub enum Report {
    Staged,
    /// The keeper could not be reached for the inputs.
    StagingInterrupted,
    /// The earlier agent died before it could start the attempt.
    NeverStarted,
    /// It has been given to the cluster or the pool that is to run it.
    Forwarded,
    /// And has begun there.
    Begun,
    Sample(Sample),
    Closed(Closure),
    Arrived(Arrival),
    /// A service is listening on this port.
    Listening(u16),
    Checkpointed(Result<Box<Checkpoint>, String>),
    Ended {
        outcome: Box<Outcome>,
        ago: Duration,
    },
}

/// A running attempt's whole process tree.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub struct Sample {
    /// Since it started.
    pub cpu: Duration,
    pub memory: Bytes,
    /// Whether its pace held it back since the last sample.
    pub held: bool,
    /// For how long its supervisor has watched it since the last sample.
    #[serde(default)]
    pub watched: Duration,
}

impl Sample {
    /// A longer gap between two, unless it was watched, is a sleeping machine or a restarted agent,
    /// and proves no progress.
    pub const LONGEST_GAP: Duration = Duration::from_secs(5);
}

/// A plan in brief, for gossip and metrics.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub struct Load {
    /// Cores that a job with no deadline could have now.
    pub room: Cores,
    pub jobs: u32,
    pub promises: u32,
    /// Still to be done for the promises.
    pub subscribed: Work,
    /// Free in the next hour.
    pub unsubscribed: Work,
    pub draining: bool,
}
