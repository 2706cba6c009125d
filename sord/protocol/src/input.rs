//! What a driver tells a node.

use std::{sync::Arc, time::Duration};

use sord_profiles::{Action, ComputerProfile, Finding, Signature, Volatile};
use sord_trust::{NodeId, Standing};

use crate::{
    Address, Ask, AttemptId, Contact, Job, JobId, JobSpec, Limits, LookupId, Message, Report,
    RequestId, Seq, Suspect,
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
    Sensed(Volatile),
    Limits(Arc<Limits>),
    Report(AttemptId, Report),
    /// The integrity monitor found something here, and the pool's rules call for this action.
    Alert(Suspect, Box<Finding>, Action),
    /// How an [`Output::Collect`](crate::Output::Collect) went.
    Collected(AttemptId, Result<(), String>),
    /// How an [`Output::Merge`](crate::Output::Merge) went.
    Merged(JobId, Result<(), String>),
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
    Bid(Ask, Option<Box<Signature>>),
    Submit {
        spec: Arc<JobSpec>,
        deadline: Option<Duration>,
    },
    Cancel(JobId),
    /// Lets a job that was paused for an alert go on. Another node obeys only an admin's.
    Resume(JobId),
    /// Runs the tasks of an array that did not succeed. It must be as the store has it, and closed.
    Rerun(Box<Job>),
    Census,
    Profile(String),
    Drain(bool),
}
