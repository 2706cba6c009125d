//! What goes into a node's ledger. Each event is written together with the change that it tells of.
//!
//! The node that runs an attempt accounts for what it used. The keeper accounts for how the job
//! ended, so a job that was tried twice is billed twice and counted once.

use std::{sync::Arc, time::Duration};

use serde::{Deserialize, Serialize};
use sord_profiles::{Bytes, Confidence, Cores, Hint, NodeName, Usage};
use sord_trust::NodeId;

use crate::{AttemptId, Job, JobSpec, JobState, Outcome, Repeat, Stakes, Time, User};

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub enum Event {
    /// This node took an attempt on.
    Admitted { subject: Subject, promised: Option<Confidence> },
    /// An attempt on this node is over.
    Completed { subject: Subject, exit_code: Option<u8>, usage: Usage },
    /// A job that was kept here, and had been placed, reached its final state.
    Concluded { subject: Subject, summary: Summary },
    /// The integrity monitor flagged a job, or with no subject a process that an admin named.
    Alert { subject: Option<Subject>, kind: String, detail: String },
    /// An admin changed the pool's policy from this node.
    Policy { by: User, version: u64, change: String },
}

/// Whose attempt an event is about. It holds no arguments. A piece of a job counts as an attempt at the whole.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Subject {
    pub attempt: AttemptId,
    pub user: User,
    /// The application's name.
    pub app: Arc<str>,
    pub cores: Cores,
}

/// A job from its submission to its end. Moments are how long before the event they were.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Summary {
    pub node: NodeId,
    pub name: NodeName,
    pub state: JobState,
    pub deadline_met: Option<bool>,
    pub promised: Option<Confidence>,
    pub submitted: Duration,
    pub started: Option<Duration>,
    pub ended: Duration,
    /// Of its last attempt.
    pub cpu: Duration,
    pub peak_memory: Bytes,
    pub declared_time: Option<Duration>,
    pub declared_memory: Option<Bytes>,
    /// Of its price and its penalty, whichever fell due.
    #[serde(default)]
    pub dues: Stakes,
}

impl Subject {
    pub(crate) fn new(attempt: AttemptId, user: &User, spec: &JobSpec) -> Self {
        let attempt = spec.task.billed_as(attempt);
        let app = spec.signature.as_ref().map(|signature| signature.name.clone());
        let app = app.or((spec.task.repeat == Repeat::Graph).then(|| "(workflow)".into()));
        Self { attempt, user: user.clone(), app: app.unwrap_or_default(), cores: spec.needs.cores }
    }

    /// The same at its pool's own expense. No login name has brackets.
    pub(crate) fn written_off(self) -> Self {
        Self { user: User("(given up)".into()), ..self }
    }
}

impl Event {
    pub(crate) fn completed(subject: Subject, outcome: &Outcome) -> Self {
        Self::Completed { subject, exit_code: outcome.ending.exit_code(), usage: outcome.usage }
    }

    /// A piece of a job counts only where it is a guest, since nothing else there stands for the whole.
    pub(crate) fn concluded(now: Time, job: &Job) -> Option<Self> {
        let spec = &job.spec;
        let (node, name) = match &job.array {
            _ if job.parent().or(spec.task.owner()).is_some() && !spec.needs.is_guest() => None,
            Some(array) => array.last.clone().map(|(node, name, _)| (node, name)),
            None => job.legs().last().map(|last| (last.node, last.name)),
        }?;
        let usage = job.outcome().map(|outcome| outcome.usage).unwrap_or_default();
        let hint = spec.signature.as_ref().and_then(|signature| signature.traits.hint);
        let summary = Summary {
            node,
            name,
            state: job.state(),
            deadline_met: job.deadline_met(),
            promised: job.promise().map(|(confidence, _)| confidence),
            submitted: now.since(job.submitted),
            started: job.started().map(|started| now.since(started)),
            ended: now.since(job.conclusion()?.at),
            cpu: usage.cpu,
            peak_memory: usage.peak_memory,
            declared_time: spec.task.time_limit.or(hint.map(Hint::duration)),
            declared_memory: spec.needs.memory,
            dues: if job.recovery.was_lost {
                Stakes { penalty: Default::default(), ..job.dues() }
            } else {
                job.dues()
            },
        };
        Some(Self::Concluded { subject: Subject::new(job.attempt(), &spec.user, spec), summary })
    }

    pub fn subject(&self) -> Option<&Subject> {
        match self {
            Self::Admitted { subject, .. }
            | Self::Completed { subject, .. }
            | Self::Concluded { subject, .. } => Some(subject),
            Self::Alert { subject, .. } => subject.as_ref(),
            Self::Policy { .. } => None,
        }
    }
}
