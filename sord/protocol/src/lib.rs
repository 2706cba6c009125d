//! The behaviour of a node, as state machines that do no I/O.
//!
//! A driver builds a [`Node`], feeds it each [`Input`] with the time, and carries out the
//! [`Output`]s that it finds in its [`Outbox`]. The node routes among four machines: the overlay
//! keeps neighbours, the queries gather bids, the keeper sees submitted jobs through to their end,
//! and the contractor runs what was awarded here, on a [`Provider`]: the machine with its
//! plan, or a broker for a cluster or another pool.

mod agreement;
mod alert;
mod bid;
mod broker;
mod contractor;
mod counts;
mod event;
mod input;
mod job;
mod keeper;
mod limits;
mod machine;
mod message;
mod node;
mod outbox;
mod overlay;
mod plan;
mod provider;
mod providers;
mod query;
mod risk;
mod time;
mod tuning;
mod workflow;

pub use agreement::{Acceptance, Agreement, Order, Ticket};
pub use alert::{Alert, Suspect};
pub use bid::{Answer, Ask, Berth, Bid, Decline, Finish, Reason, Route, Tally};
pub use broker::{
    Advice, ConsultationId, Gateway, Grant, Lending, Onward, Publicity, Punctuality, Remit, Users,
};
pub use contractor::Contract;
pub use counts::Counts;
pub use event::{Event, Subject, Summary};
pub use input::{Input, Request, Unsecured, Wish};
pub use job::{
    Arrival, AttemptId, Batch, Checkpoint, Checkpointer, CheckpointerError, Checkpointing, Closure,
    Crew, Digest, Ending, Endpoint, JobId, JobSpec, Lap, Members, Needs, Outcome, Part, Passage,
    Product, Repeat, Resumption, Returns, Sbatch, Sequel, SpecError, Stakes, Supply, Task,
    TaskRole, TaskSet, TaskSetError, User,
};
pub use keeper::{
    AgreementState, Array, Away, Blame, Chronicle, Conclusion, Custody, Departure, Gang, Hand, Job,
    JobState, Leg, Phase, Placement, Recovery, Ruling, Saved, Setback, Term, Verdict, WriteOffs,
};
pub use limits::Limits;
pub use machine::Policy;
pub use message::{Message, Progress};
pub use node::{Config, Node, Stored};
pub use outbox::{Outbox, Output, Refusal, Reply, RequestId, Seq, Write};
pub use overlay::{Address, Card, Contact, NeighbourView, Remembered, State};
pub use plan::{Commitment, Merit, Span, Timeline, Uptime};
pub use provider::{Headway, Load, Pace, Process, Provider, Report, Sample, Turn};
pub use query::{Link, LookupId, Presence, Sighting, index_keys};
pub use risk::{Cause, Risk};
pub use time::Time;
pub use tuning::Tuning;
pub use workflow::{
    Assignment, Copying, Flaw, Graph, GraphError, Instalment, Record, Schedule, Step, Terms,
    check_task_name, order,
};
