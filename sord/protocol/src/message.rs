//! All that nodes say to each other. A message that a node cannot decode is skipped.

use std::{sync::Arc, time::Duration};

use serde::{Deserialize, Serialize};
use sord_profiles::{Bytes, ComputerProfile};
use sord_trust::{NodeId, Signed};

use crate::{
    Acceptance, Address, Answer, Arrival, Ask, AttemptId, Card, Checkpoint, Closure, Contact,
    Decline, Digest, Job, JobId, JobSpec, Order, Outcome, Risk, Setback, Sighting, State, Ticket,
    User, Wish, alert::Flag,
};

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub enum Message {
    Overlay(Gossip),
    Query(Inquiry),
    /// From a keeper to the node that runs, or may run, its job.
    Contractor(ToContractor),
    Keeper(ToKeeper),
    /// From the node where a job was submitted to the member that keeps, or may keep, it.
    Steward(ToSteward),
    Origin(ToOrigin),
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub enum Gossip {
    /// Asks to be neighbours. A node that has none is never turned away.
    Link {
        card: Arc<Card>,
        state: State,
    },
    Linked {
        card: Arc<Card>,
        state: State,
        peers: Vec<Contact>,
    },
    /// Refuses or ends a link, and names others to try.
    Unlink {
        peers: Vec<Contact>,
    },
    /// The sender is shutting down.
    Leave,
    /// Sent on a change, and as the heartbeat.
    State(State),
    /// The heartbeat of a node whose state is as it was.
    Beat,
    Card(Arc<Card>),
    /// Where the sender can now be reached.
    Addresses(Vec<Address>),
    Ping(u64),
    Pong(u64),
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub enum Inquiry {
    Quote {
        query: u64,
        ask: Arc<Ask>,
    },
    Quoted {
        query: u64,
        answer: Box<Answer>,
        /// Another node to try next time, if the answer is a poor one.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        referral: Option<Contact>,
    },
    /// Passed on to every neighbour, once.
    Sweep {
        sweep: SweepId,
        question: Arc<Question>,
    },
    /// Passed back along the path by which the sweep came.
    Echo(Echo),
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Echo {
    pub sweep: SweepId,
    pub findings: Vec<Finding>,
    pub last: bool,
    /// Stands for the links on which copies crossed, of which only one end is in this echo.
    #[serde(default)]
    pub crossings: u64,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct SweepId {
    pub origin: NodeId,
    pub query: u64,
}

/// What is asked of the whole pool.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub enum Question {
    Quote(Box<Ask>),
    Census,
    /// The profile of whichever node has this name or id.
    Profile(String),
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub enum Finding {
    Answer(Answer),
    Sighting(Box<Sighting>),
    Profile(Arc<ComputerProfile>, State),
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub enum ToContractor {
    /// Books a job. Nothing starts until the keeper has saved the agreement and says `Proceed`.
    Award(Signed<Order>),
    /// Takes back an award whose answer never came.
    Withdraw(AttemptId),
    /// Confirms bookings, and asks how they stand.
    Proceed(Vec<Ticket>),
    /// Ends an attempt, and keeps what it made.
    Stop(Ticket),
    /// Ends a batch, unless it has begun.
    Recall(Ticket),
    /// Asks for a checkpoint, unless one has been made for this request or a later one. After its
    /// `last`, the attempt ends.
    Checkpoint { ticket: Ticket, request: u64, last: bool },
    /// The keeper's disk has the checkpoint with this serial.
    Secured { ticket: Ticket, serial: u64 },
    /// Repeated until it is answered.
    Amend { ticket: Ticket, order: Signed<Order> },
    /// All the crews of its job have arrived at this barrier.
    Pass { ticket: Ticket, barrier: u32, entries: Arc<str> },
    /// The files of this workflow's tasks are needed no more.
    Retire(JobId),
    /// Ends an attempt, and forgets it.
    Release(Ticket),
    /// The same for a try at a guest that was given up, and is not billed to its user.
    WriteOff(Ticket),
    /// Lets a job that was paused for an alert go on.
    Resume(JobId),
    /// The keeper has jobs like this one waiting.
    Enlist { line: LineId, ask: Box<Ask> },
    /// It has no more of them.
    Delist(LineId),
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub enum ToKeeper {
    Accepted(Box<Signed<Acceptance>>),
    Declined {
        attempt: AttemptId,
        decline: Decline,
    },
    Progress {
        epoch: u64,
        attempts: Vec<(Ticket, Progress)>,
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        flags: Vec<Flag>,
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        closures: Vec<(Ticket, Closure)>,
        /// Of those that are checkpointed or at risk, and of crews and services.
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        conditions: Vec<(Ticket, Condition)>,
    },
    Amended {
        ticket: Ticket,
        revision: u32,
        answer: Result<Box<Signed<Acceptance>>, Decline>,
    },
    /// It is this line's turn, and its next job would fit.
    Room(LineId),
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub enum ToSteward {
    /// Repeated until it is settled. It binds neither side.
    Offer(Offer),
    /// Repeated until the job is among the tidings, or is returned.
    Deed(Box<Deed>),
    /// Asks for the changes after `cursor`.
    Inquire {
        cursor: Cursor,
        cancel: Vec<JobId>,
        /// The origin has these jobs' results on its disk.
        release: Vec<JobId>,
    },
    /// Sent once, and answered by [`ToOrigin::Granted`].
    Wish { request: u64, job: JobId, wish: Wish },
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Offer {
    pub job: JobId,
    pub user: User,
    pub inputs: Option<Digest>,
    pub size: Bytes,
}

/// Makes the steward the job's only keeper.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Deed {
    pub job: JobId,
    pub serial: u64,
    pub spec: Arc<JobSpec>,
    /// The time since it was submitted.
    pub age: Duration,
    /// Counted from when it was submitted.
    pub deadline: Option<Duration>,
    pub setbacks: Vec<Setback>,
    /// Whether its user has been told that it was taken.
    pub acknowledged: bool,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub enum ToOrigin {
    Fetching(JobId),
    /// The inputs are here, and a deed with this serial will be honoured once.
    Ready {
        job: JobId,
        serial: u64,
        epoch: u64,
    },
    Unable(JobId),
    /// The store of this epoch has not taken that deed, and never will.
    Returned {
        job: JobId,
        serial: u64,
        epoch: u64,
        /// The job itself was turned down, and not just a deed that came too late.
        refused: bool,
    },
    Tidings(Tidings),
    /// These are no longer held.
    Released(Vec<JobId>),
    Granted {
        request: u64,
        result: Result<(), String>,
    },
}

/// The jobs whose latest change is after one revision, and up to the cursor's.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Tidings {
    pub epoch: u64,
    pub after: u64,
    pub cursor: Cursor,
    /// With their times counted from their submission, and whatever holds them up.
    pub jobs: Vec<(Job, Option<String>)>,
}

/// A place among a steward's changes, which are counted afresh each time that it starts.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub struct Cursor {
    pub run: u64,
    pub revision: u64,
}

/// Names a keeper's line of waiting jobs that have the same user and needs.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(transparent)]
pub struct LineId(pub(crate) u64);

/// How an attempt stands on its node.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub enum Progress {
    Staging,
    /// Its files are there, and more urgent jobs are ahead of it.
    Waiting,
    /// Its processes are being brought back from a checkpoint.
    Restoring,
    Running,
    Paused,
    /// Paused for an alert, until an admin lets it go on.
    Halted,
    Ended {
        outcome: Box<Outcome>,
        ago: Duration,
    },
    Unknown,
}

/// What there is to say of an attempt, beside its progress.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Condition {
    /// The seconds of its estimate that are behind it.
    pub done: f32,
    pub risk: Option<Risk>,
    /// Its latest, until its keeper has that.
    pub checkpoint: Option<Box<Checkpoint>>,
    /// The latest request for one that has been dealt with.
    pub served: u64,
    /// Why the latest try at one failed.
    pub failure: Option<String>,
    /// For a crew.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub arrival: Option<Arrival>,
    /// For a service, once it listens.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub port: Option<u16>,
}

impl Message {
    /// The name of its innermost variant, such as `Sweep`.
    pub fn kind(&self) -> &'static str {
        match self {
            Self::Overlay(Gossip::Link { .. }) => "Link",
            Self::Overlay(Gossip::Linked { .. }) => "Linked",
            Self::Overlay(Gossip::Unlink { .. }) => "Unlink",
            Self::Overlay(Gossip::Leave) => "Leave",
            Self::Overlay(Gossip::State { .. }) => "State",
            Self::Overlay(Gossip::Beat) => "Beat",
            Self::Overlay(Gossip::Card { .. }) => "Card",
            Self::Overlay(Gossip::Addresses { .. }) => "Addresses",
            Self::Overlay(Gossip::Ping { .. }) => "Ping",
            Self::Overlay(Gossip::Pong { .. }) => "Pong",
            Self::Query(Inquiry::Quote { .. }) => "Quote",
            Self::Query(Inquiry::Quoted { .. }) => "Quoted",
            Self::Query(Inquiry::Sweep { .. }) => "Sweep",
            Self::Query(Inquiry::Echo { .. }) => "Echo",
            Self::Contractor(ToContractor::Award { .. }) => "Award",
            Self::Contractor(ToContractor::Withdraw { .. }) => "Withdraw",
            Self::Contractor(ToContractor::Proceed { .. }) => "Proceed",
            Self::Contractor(ToContractor::Stop { .. }) => "Stop",
            Self::Contractor(ToContractor::Recall { .. }) => "Recall",
            Self::Contractor(ToContractor::Checkpoint { .. }) => "Checkpoint",
            Self::Contractor(ToContractor::Secured { .. }) => "Secured",
            Self::Contractor(ToContractor::Amend { .. }) => "Amend",
            Self::Contractor(ToContractor::Pass { .. }) => "Pass",
            Self::Contractor(ToContractor::Retire { .. }) => "Retire",
            Self::Contractor(ToContractor::Release { .. }) => "Release",
            Self::Contractor(ToContractor::WriteOff { .. }) => "WriteOff",
            Self::Contractor(ToContractor::Resume { .. }) => "Resume",
            Self::Contractor(ToContractor::Enlist { .. }) => "Enlist",
            Self::Contractor(ToContractor::Delist { .. }) => "Delist",
            Self::Keeper(ToKeeper::Accepted { .. }) => "Accepted",
            Self::Keeper(ToKeeper::Declined { .. }) => "Declined",
            Self::Keeper(ToKeeper::Progress { .. }) => "Progress",
            Self::Keeper(ToKeeper::Amended { .. }) => "Amended",
            Self::Keeper(ToKeeper::Room { .. }) => "Room",
            Self::Steward(ToSteward::Offer { .. }) => "Offer",
            Self::Steward(ToSteward::Deed { .. }) => "Deed",
            Self::Steward(ToSteward::Inquire { .. }) => "Inquire",
            Self::Steward(ToSteward::Wish { .. }) => "Wish",
            Self::Origin(ToOrigin::Granted { .. }) => "Granted",
            Self::Origin(ToOrigin::Fetching { .. }) => "Fetching",
            Self::Origin(ToOrigin::Ready { .. }) => "Ready",
            Self::Origin(ToOrigin::Unable { .. }) => "Unable",
            Self::Origin(ToOrigin::Returned { .. }) => "Returned",
            Self::Origin(ToOrigin::Tidings { .. }) => "Tidings",
            Self::Origin(ToOrigin::Released { .. }) => "Released",
        }
    }
}

macro_rules! part_of_message {
    ($($part:ident => $variant:ident),*) => {$(
        impl From<$part> for Message {
            fn from(part: $part) -> Self {
                Self::$variant(part)
            }
        }
    )*};
}

part_of_message!(
    Gossip => Overlay, Inquiry => Query, ToContractor => Contractor, ToKeeper => Keeper,
    ToSteward => Steward, ToOrigin => Origin
);
