use serde::{Deserialize, Serialize};
use sord_profiles::{Action, AlertKind, Key};
use sord_protocol::Suspect;
use sord_runner::frame;
use utoipa::ToSchema;

use crate::{clock::Clock, watches};

/// Something that the integrity monitor found.
#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct Alert {
    pub id: String,
    /// Null for a watched process, like `attempt` and `user`.
    pub job: Option<String>,
    pub attempt: Option<u32>,
    pub user: Option<String>,
    /// The watched process's id and name. Null for a job.
    pub pid: Option<u32>,
    pub process: Option<String>,
    /// Where it was raised.
    pub node: String,
    /// `memory_leak`, `fork_storm`, `spin`, `stall`, `io_flood`, `unexpected_program`,
    /// `unexpected_listener` or `swapped_binary`.
    pub kind: String,
    /// What was seen and what was expected, for people.
    pub detail: String,
    /// `report`, `pause` or `kill`.
    pub action: String,
    /// What confirming it would have every node flag at once.
    pub pattern: Option<Pattern>,
    pub raised_at: f64,
}

#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct Pattern {
    pub id: String,
    /// The kind of alert that it raises.
    pub kind: String,
    pub detail: String,
}

#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct ActionChange {
    /// Kinds of alert. The default is all of them.
    #[serde(default)]
    #[schema(value_type = Vec<String>)]
    pub kinds: Vec<AlertKind>,
    /// `report`, `pause` or `kill`.
    #[schema(value_type = String, pattern = "^(report|pause|kill)$")]
    pub action: Action,
}

#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct WatchRequest {
    pub pid: u32,
}

/// A process that is watched with its descendants, though it is no job.
#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct Watch {
    pub pid: u32,
    pub process: String,
    /// How many are in its tree.
    pub processes: u32,
    pub watched_since: f64,
}

impl Alert {
    pub(crate) fn new(alert: &sord_protocol::Alert, clock: Clock) -> Self {
        let (attempt, process) = match &alert.suspect {
            Suspect::Job(attempt) => (Some(attempt), None),
            Suspect::Process { pid, name, .. } => (None, Some((*pid, name.clone()))),
        };
        let (pid, process) = process.unzip();
        Self {
            id: alert.id(),
            job: alert.array.or(attempt.map(|attempt| attempt.job)).map(|job| job.to_string()),
            attempt: attempt.map(|attempt| attempt.number),
            user: alert.user.as_ref().map(ToString::to_string),
            pid,
            process,
            node: alert.node.to_string(),
            kind: alert.finding.kind.to_string(),
            detail: alert.finding.to_string(),
            action: alert.action.to_string(),
            pattern: alert.finding.pattern.as_ref().map(Pattern::from),
            raised_at: clock.to_unix(alert.at),
        }
    }
}

impl From<&sord_profiles::Pattern> for Pattern {
    fn from(pattern: &sord_profiles::Pattern) -> Self {
        let id = format!("{:010x}", Key::of([frame::to_cbor(pattern)]).0 >> 24);
        Self { id, kind: pattern.kind().to_string(), detail: pattern.to_string() }
    }
}

impl Watch {
    pub(crate) fn new((watch, processes): (watches::Watch, u32), clock: Clock) -> Self {
        let watched_since = clock.to_unix(watch.since);
        Self { pid: watch.pid, process: watch.name, processes, watched_since }
    }
}
