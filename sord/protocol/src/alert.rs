//! What the integrity monitor found, with who was at fault and what was done about it.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use sord_profiles::{Action, Finding, Key, NodeName};

use crate::{AttemptId, JobId, Ticket, Time, User};

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Alert {
    pub suspect: Suspect,
    /// The job that its user knows, if the suspect is only a piece of that.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub array: Option<JobId>,
    /// Absent for a process that is no job.
    pub user: Option<User>,
    /// Where it was raised.
    pub node: NodeName,
    pub finding: Finding,
    pub action: Action,
    pub at: Time,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub enum Suspect {
    Job(AttemptId),
    /// One that an admin has pointed the monitor at.
    Process {
        pid: u32,
        name: String,
        watched_since: Time,
    },
}

/// An alert on its way to its job's keeper.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Flag {
    pub(crate) ticket: Ticket,
    pub(crate) finding: Finding,
    pub(crate) action: Action,
    pub(crate) ago: Duration,
}

impl Alert {
    /// The same on every node. A suspect has at most one alert of each kind.
    pub fn id(&self) -> String {
        let suspect = match &self.suspect {
            Suspect::Job(attempt) => attempt.to_string(),
            Suspect::Process { pid, watched_since, .. } => {
                format!("{pid} {}", watched_since.seconds())
            }
        };
        format!("{:010x}", Key::of([&suspect, self.finding.kind.name()]).0 >> 24)
    }

    pub(crate) fn is_among(&self, alerts: &[Self]) -> bool {
        alerts.iter().any(|it| it.suspect == self.suspect && it.finding.kind == self.finding.kind)
    }
}
