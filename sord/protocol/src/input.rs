//! What a driver tells a node.

use std::{ops::Range, sync::Arc, time::Duration};

use serde::{Deserialize, Serialize};
use sord_profiles::{Action, ComputerProfile, Confidence, Finding, Signature, Volatile};
use sord_trust::{NodeId, Standing};

use crate::{
    Address, Advice, Ask, AttemptId, ConsultationId, Contact, Digest, Graph, Job, JobId, JobSpec,
    Lending, Limits, LookupId, Message, Onward, Product, Record, Report, RequestId, Seq, Suspect,
    Time,
};

#[derive(Debug, Clone)]
pub enum Input {
    /// The time that [`Node::next_wake`](crate::Node::next_wake) named has come.
    Wake,
    /// A peer has proved that it belongs to the pool. This comes before any message from it.
    Connected {
        standing: Standing,
        addresses: Vec<Address>,
    },
    /// The last connection to a peer closed, or none could be made. Messages to it may be lost.
    Disconnected(NodeId),
    Message {
        from: NodeId,
        message: Message,
    },
    /// Something may be listening there. Discovery grants nothing.
    Discovered(Contact),
    /// What an [`Output::Lookup`](crate::Output::Lookup) found.
    Found(LookupId, Vec<Contact>),
    Revoked(NodeId),
    /// An agent that started earlier has this node's key.
    Cloned,
    /// Where this node can be reached.
    Addresses(Vec<Address>),
    Profile(Arc<ComputerProfile>),
    /// What the cluster or the domain that this node stands for has, as far as that is published.
    Front(sord_profiles::Front),
    /// A gateway's policy.
    Lending(Arc<Lending>),
    /// Answers an [`Output::Consult`](crate::Output::Consult).
    Advised(ConsultationId, Advice),
    Sensed(Volatile),
    /// When the node is not on offer, in order. The last lasts until the driver knows more.
    Closures(Vec<Range<Time>>),
    Limits(Arc<Limits>),
    Report(AttemptId, Report),
    /// The integrity monitor found something here, and the pool's rules call for this action.
    Alert(Suspect, Box<Finding>, Action),
    /// How an [`Output::Collect`](crate::Output::Collect) went.
    Collected(AttemptId, Result<(), String>),
    /// How an [`Output::Secure`](crate::Output::Secure) went.
    Secured(JobId, Result<(), Unsecured>),
    /// How an [`Output::Merge`](crate::Output::Merge) went.
    Merged(JobId, Result<(), String>),
    /// What an [`Output::Unfold`](crate::Output::Unfold) found.
    Unfolded(JobId, Result<(Arc<Graph>, Vec<Record>), String>),
    /// The records that an [`Output::Chronicle`](crate::Output::Chronicle) wrote, and the journal's length.
    Chronicled(JobId, Result<(Vec<Record>, u64), String>),
    /// The files of an [`Output::Join`](crate::Output::Join), and what is wrong with them.
    Joined(JobId, Result<(Option<Product>, Option<String>), String>),
    /// Whether an [`Output::Fetch`](crate::Output::Fetch) got everything.
    Fetched {
        job: JobId,
        from: NodeId,
        whole: bool,
    },
    /// Every write up to this one is on disk.
    Durable(Seq),
    /// A write failed. The driver keeps trying it, and says `Durable` when it succeeds.
    StoreFailed(String),
    /// Answered by exactly one [`Output::Reply`](crate::Output::Reply).
    Request(RequestId, Request),
    /// The agent is shutting down.
    Leave,
}

#[derive(Debug, Clone)]
pub enum Request {
    /// With a signature, the keeper works out the estimate.
    Bid(Box<Ask>, Option<Box<Signature>>),
    Submit {
        spec: Arc<JobSpec>,
        deadline: Option<Duration>,
    },
    /// Submits a job that has come through this gateway, under the id that it is given.
    Host(JobId, Onward),
    /// Asks for bids on a workflow. Only the user, the deadline and the confidence count.
    Quote(Box<Ask>, Arc<Graph>),
    /// Submits a workflow, whose inputs hold this graph.
    Deploy {
        spec: Arc<JobSpec>,
        deadline: Option<Duration>,
        graph: Arc<Graph>,
    },
    /// Gives a workflow more tasks, with new inputs that hold them. Its present ones must be `earlier`.
    Extend {
        workflow: JobId,
        graph: Arc<Graph>,
        earlier: Digest,
        inputs: Digest,
    },
    Cancel(JobId),
    /// Lets a job that was paused for an alert go on. Another node obeys only an admin's.
    Resume(JobId),
    /// Runs the tasks of an array or a workflow that did not succeed. It must be as the store has it, and closed.
    Rerun(Box<Job>),
    /// Answered once it has been carried out. The job must be as this node has it.
    Wish(Box<Job>, Wish),
    Census,
    Profile(String),
    Drain(bool),
}

/// What a user can ask for a job that has been taken.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub enum Wish {
    Checkpoint,
    /// To the node with this name or id, or else to the best bidder.
    Move(Option<String>),
    /// What is absent stays as it is.
    Amend {
        deadline: Option<Duration>,
        confidence: Option<Confidence>,
    },
    /// Tries a job again that is lost, or whose node is silent, or that no node can restore.
    Resume {
        from_zero: bool,
    },
}

/// Why a checkpoint has not reached its keeper's disk.
#[derive(Debug, Clone, PartialEq)]
pub struct Unsecured {
    pub why: String,
    /// Whether no other try could mend that.
    pub is_damaged: bool,
}
