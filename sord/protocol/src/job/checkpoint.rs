//! How a job is checkpointed, and what comes of that.

use std::{fmt, str::FromStr, time::Duration};

use serde::{Deserialize, Serialize};
use sord_profiles::{Bytes, Requirement, Usage, is_name};

use super::Digest;
use crate::Contact;

/// By their numbers on Linux, which are the same on x86 and Arm. A handler for TERM, INT or QUIT ends its
/// program, which would pass for the job's own end.
const SIGNALS: [(&str, u8); 5] =
    [("HUP", 1), ("USR1", 10), ("USR2", 12), ("ALRM", 14), ("XCPU", 24)];

/// What saves a job's state.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub enum Checkpointer {
    Criu,
    /// The job itself, when it gets this signal.
    Signal(u8),
    /// A program that a node's admin has given this name.
    Custom(String),
}

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum CheckpointerError {
    #[error("`{0:.70}` is not a checkpointer: write criu, signal:USR1, or the name of an admin's")]
    Name(String),
    #[error("`{0:.70}` names no signal to save on: write signal: and one of {names}", names = SIGNALS.map(|(name, _)| name).join(", "))]
    Signal(String),
}

/// A job's wish to be checkpointed.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Checkpointing {
    pub by: Checkpointer,
    /// Otherwise it follows from the job's slack and what a checkpoint costs.
    pub every: Option<Duration>,
    /// How long a job that is signalled may take to save its state.
    pub grace: Duration,
    /// As last measured. Its keeper fills this in, and the next.
    pub cost: Option<Duration>,
    /// Whether it would be resumed by itself, were its node to fail.
    pub is_retried: bool,
}

/// A job's processes, its folders and its output so far, at one instant.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Checkpoint {
    /// The list of its pieces.
    pub index: Digest,
    /// Of all its pieces. Inputs that the job has left alone are not among them.
    pub size: Bytes,
    /// What a node must have to restore it.
    pub require: Vec<Requirement>,
    /// What its attempt had used by then.
    pub usage: Usage,
    /// How long it took to make.
    pub cost: Duration,
    /// Greater for each that an attempt makes.
    pub serial: u64,
}

/// Where an attempt takes up the work.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Resumption {
    pub index: Digest,
    /// How long the job had run.
    pub active: Duration,
    /// The node that made the checkpoint, and in which attempt, while its keeper has no copy.
    pub holder: Option<(Contact, u32)>,
}

impl Checkpointer {
    /// As nodes advertise it.
    pub fn name(&self) -> &str {
        match self {
            Self::Criu => "criu",
            Self::Signal(_) => "signal",
            Self::Custom(name) => name,
        }
    }
}

impl Checkpointing {
    pub const DEFAULT_GRACE: Duration = Duration::from_secs(10);
    pub const LONGEST_GRACE: Duration = Duration::from_secs(3600);
    pub const SHORTEST_INTERVAL: Duration = Duration::from_millis(100);

    pub fn by(by: Checkpointer) -> Self {
        Self { by, every: None, grace: Self::DEFAULT_GRACE, cost: None, is_retried: false }
    }

    /// The time from one checkpoint to the next, for a job of this `age` that has so much `slack`.
    ///
    /// A failure should cost at most a quarter of either. But checkpoints never take more than 2%.
    pub(crate) fn interval(&self, age: Duration, slack: Option<Duration>) -> Duration {
        const FIRST: Duration = Duration::from_secs(3);
        const LONGEST: Duration = Duration::from_secs(600);
        let at_stake =
            (age / 4).clamp(FIRST, LONGEST).min(slack.map_or(LONGEST, |slack| slack / 4));
        let least = self.cost.unwrap_or_default().saturating_mul(50).max(Duration::from_secs(1));
        self.every.unwrap_or(at_stake.max(least))
    }

    /// Until it is measured, that of writing the job's memory to an ordinary disk.
    pub(crate) fn expected_cost(&self, memory: Bytes) -> Duration {
        const A_SECOND: Bytes = Bytes::mib(400);
        self.cost.unwrap_or(Duration::from_millis(50 + memory.0 / (A_SECOND.0 / 1000)))
    }

    /// The time for which the job stands still, as a part of that for which it runs.
    pub(crate) fn overhead(&self, memory: Bytes) -> f64 {
        self.every.map_or(0.02, |every| self.expected_cost(memory).div_duration_f64(every))
    }
}

impl FromStr for Checkpointer {
    type Err = CheckpointerError;

    fn from_str(text: &str) -> Result<Self, CheckpointerError> {
        let (name, signal) =
            text.split_once(':').map_or((text, None), |(name, rest)| (name, Some(rest)));
        match (&*name.trim().to_lowercase(), signal) {
            ("criu", None) => Ok(Self::Criu),
            ("signal", signal) => {
                let wanted = signal.unwrap_or_default().trim().to_uppercase();
                let is_it = |(name, number): &&(&str, u8)| {
                    *name == wanted.trim_start_matches("SIG") || wanted == number.to_string()
                };
                let found = SIGNALS.iter().find(is_it).map(|(_, number)| Self::Signal(*number));
                found.ok_or_else(|| CheckpointerError::Signal(text.escape_debug().to_string()))
            }
            (name, None) if is_name(name) => Ok(Self::Custom(name.into())),
            _ => Err(CheckpointerError::Name(text.escape_debug().to_string())),
        }
    }
}

impl fmt::Display for Checkpointer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match SIGNALS.iter().find(|(_, number)| *self == Self::Signal(*number)) {
            Some((signal, _)) => write!(f, "signal:{signal}"),
            None => f.write_str(self.name()),
        }
    }
}

impl TryFrom<String> for Checkpointer {
    type Error = CheckpointerError;

    fn try_from(text: String) -> Result<Self, CheckpointerError> {
        text.parse()
    }
}

impl From<Checkpointer> for String {
    fn from(checkpointer: Checkpointer) -> String {
        checkpointer.to_string()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn checkpointers_are_read_as_people_write_them() {
        for (text, read) in [
            ("CRIU", "criu"),
            ("signal:sigusr1", "signal:USR1"),
            ("signal: 12", "signal:USR2"),
            ("dmtcp", "dmtcp"),
        ] {
            assert_eq!(text.parse::<Checkpointer>().unwrap().to_string(), read);
        }
        for text in ["", "signal", "signal:KILL", "criu:fast", "a b"] {
            assert!(text.parse::<Checkpointer>().is_err(), "{text}");
        }
    }

    #[test]
    fn the_interval_shrinks_with_the_slack_until_checkpoints_would_cost_too_much() {
        let secs = Duration::from_secs;
        let terms = Checkpointing { cost: Some(secs(1)), ..Checkpointing::by(Checkpointer::Criu) };
        let intervals =
            [None, Some(800), Some(20)].map(|slack| terms.interval(secs(86_400), slack.map(secs)));
        assert_eq!(intervals, [600, 200, 50].map(secs));
        assert_eq!(
            Checkpointing { every: Some(secs(7)), ..terms }.interval(secs(1), None),
            secs(7)
        );
    }
}
