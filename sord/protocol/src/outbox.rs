//! What a node asks of its driver.

use std::{collections::VecDeque, sync::Arc};

use rand::rngs::Xoshiro256PlusPlus;
use sord_profiles::{ComputerProfile, Cores, Memo, MemoKey, Text};
use sord_trust::{NodeId, SecretKey};

use crate::{
    Alert, Ask, AttemptId, Checkpoint, Chronicle, ConsultationId, Contract, Digest, Event, Job,
    JobId, LookupId, Message, Outcome, Process, Product, Punctuality, Remembered, Sighting,
    SpecError, State, Tally, Time, Uptime, User, WriteOffs,
};

/// Holds a node's outputs until the driver takes them, in order.
#[derive(Debug, Default)]
pub struct Outbox {
    outputs: VecDeque<Output>,
    written: Seq,
}

#[derive(Debug, Clone)]
pub enum Output {
    /// Dial if need be, at [`Node::addresses_of`](crate::Node::addresses_of). It may be lost.
    Send {
        to: NodeId,
        message: Message,
    },
    /// Save it after all earlier writes, then say [`Input::Durable`](crate::Input::Durable).
    Store(Seq, Write),
    Process(AttemptId, Process),
    /// Bring an attempt's logs and files to this node's disk.
    Collect {
        attempt: AttemptId,
        node: NodeId,
        user: User,
        outcome: Box<Outcome>,
    },
    /// Bring a checkpoint to this node's disk. Of the job's earlier ones, only `kept` has to stay.
    Secure {
        attempt: AttemptId,
        node: NodeId,
        checkpoint: Box<Checkpoint>,
        kept: Option<Digest>,
    },
    /// A job's checkpoints are needed no more.
    DropCheckpoints(JobId),
    /// Bring the inputs of a job that another node offers to this node's disk.
    Fetch {
        job: JobId,
        from: NodeId,
        user: User,
        inputs: Digest,
    },
    /// Append these batches' two logs and journals, of these lengths, to their array's. Whatever
    /// those hold beyond `from` is left of an earlier try.
    Merge {
        array: JobId,
        from: [u64; 3],
        batches: Vec<(JobId, [u64; 3])>,
    },
    /// Read a workflow's graph from its inputs, and the records in so much of its journal.
    Unfold {
        workflow: JobId,
        user: User,
        inputs: Digest,
        journal: u64,
    },
    /// Append these tasks' logs to their workflow's, and a chapter for each to its journal.
    Chronicle {
        workflow: JobId,
        user: User,
        from: [u64; 3],
        tasks: Vec<Chronicle>,
    },
    /// Append these crews' logs to those of their lead, and make one list of all their files, which must
    /// include the `named` ones. Each list comes with its crew's first rank.
    Join {
        lead: JobId,
        user: User,
        from: [u64; 3],
        crews: Vec<(JobId, [u64; 3])>,
        lists: Vec<(u32, Product)>,
        named: Vec<Text>,
    },
    /// The files that are held here for a workflow may be cleared, if they are this user's or none is named.
    Retire {
        workflow: JobId,
        user: Option<User>,
    },
    /// The results of a piece of a job are needed no more.
    Merged(JobId),
    /// The node that handed a job over has its result, so the copy here may be cleared.
    Delivered(JobId),
    /// Ask the cluster, or the gateway's other pool, and say [`Input::Advised`](crate::Input::Advised).
    Consult(ConsultationId, Box<Ask>),
    Reply(RequestId, Reply),
    /// [`Node::job`](crate::Node::job) now says something else, or the job has moved to the store.
    Changed(JobId),
    /// Find a few random members, for [`Input::Discovered`](crate::Input::Discovered).
    Explore,
    /// Find members that are indexed under one of their [`index_keys`](crate::index_keys).
    Lookup(LookupId, String),
    /// List this node in the index under one more key.
    List(String),
}

/// `None` deletes.
#[derive(Debug, Clone)]
pub enum Write {
    Job(JobId, Option<Box<Job>>),
    Contract(AttemptId, Option<Box<Contract>>),
    Peer(NodeId, Option<Remembered>),
    Draining(bool),
    /// It was raised on this node, or for a job that is kept here.
    Alert(Box<Alert>),
    Uptime(Uptime),
    Punctuality(Punctuality),
    WriteOffs(WriteOffs),
    /// Appended to the ledger.
    Event(Box<Event>),
    Memo(MemoKey, Option<Box<Memo>>),
}

/// The position of a write among all writes.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Seq(u64);

/// Chosen by the driver, to pair a reply with its request.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct RequestId(pub u64);

#[derive(Debug, Clone)]
pub enum Reply {
    Bids(Tally),
    /// The job is on disk.
    Submitted(JobId),
    Refused(Refusal),
    Census(Vec<Sighting>),
    /// Every node that goes by the name that was asked for.
    Profiles(Vec<(Arc<ComputerProfile>, State)>),
    Done,
}

#[derive(Debug, Clone, thiserror::Error)]
pub enum Refusal {
    #[error(transparent)]
    Invalid(#[from] SpecError),
    #[error("no node can take this job")]
    NoBid(Tally),
    #[error("this node cannot save anything ({0}); free some of its disk")]
    Store(String),
    #[error("this node keeps at most {0} unfinished jobs of yours; submit more as they end")]
    TooManyJobs(usize),
    #[error("this node has the key of another machine, so it has left the pool; see `sord doctor`")]
    Cloned,
    /// A wish cannot be granted.
    #[error("{0}")]
    Cannot(String),
    #[error("{user} has a limit of {limit} cores at once; this job needs {needs}{}", beside(*in_use))]
    Cores { user: User, limit: Cores, in_use: Cores, needs: Cores },
}

fn beside(in_use: Cores) -> String {
    match in_use {
        Cores::ZERO => String::new(),
        _ => format!(" beside the {in_use} in use, and with a deadline it cannot wait for them"),
    }
}

impl Write {
    /// Whether no user and no job is kept waiting until it is durable.
    pub fn can_linger(&self) -> bool {
        match self {
            Self::Contract(_, contract) => contract.as_ref().is_none_or(|it| !it.is_launched()),
            Self::Event(_)
            | Self::Memo(..)
            | Self::Uptime(_)
            | Self::Punctuality(_)
            | Self::WriteOffs(_)
            | Self::Peer(..) => true,
            Self::Job(_, job) => job.as_ref().is_some_and(|job| job.is_under_way()),
            Self::Draining(_) | Self::Alert(_) => false,
        }
    }

    pub fn event(&self) -> Option<&Event> {
        match self {
            Self::Event(event) => Some(event),
            _ => None,
        }
    }
}

impl Outbox {
    pub fn pop(&mut self) -> Option<Output> {
        self.outputs.pop_front()
    }
}

/// What every machine is given along with an input.
pub(crate) struct Context<'a> {
    pub(crate) now: Time,
    pub(crate) me: NodeId,
    pub(crate) key: &'a SecretKey,
    pub(crate) rng: &'a mut Xoshiro256PlusPlus,
    pub(crate) outbox: &'a mut Outbox,
    /// A node deals with itself as with any other, through messages that never leave it.
    pub(crate) loopback: VecDeque<Message>,
}

impl Context<'_> {
    pub(crate) fn send(&mut self, to: NodeId, message: impl Into<Message>) {
        match to == self.me {
            true => self.loopback.push_back(message.into()),
            false => self.emit(Output::Send { to, message: message.into() }),
        }
    }

    pub(crate) fn store(&mut self, write: Write) -> Seq {
        self.outbox.written.0 += 1;
        self.emit(Output::Store(self.outbox.written, write));
        self.outbox.written
    }

    /// The driver saves all the writes of one input together, so this lasts only if they do.
    pub(crate) fn record(&mut self, event: Event) {
        self.store(Write::Event(Box::new(event)));
    }

    pub(crate) fn reply(&mut self, request: RequestId, reply: Reply) {
        self.emit(Output::Reply(request, reply));
    }

    pub(crate) fn emit(&mut self, output: Output) {
        self.outbox.outputs.push_back(output);
    }
}
