//! What the integrity monitor reports.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::{AlertKind, Gauge};
use crate::AppId;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Finding {
    pub kind: AlertKind,
    /// Completes the sentence "It …".
    pub seen: String,
    /// Completes the sentence "Expected …".
    pub expected: String,
    /// What an admin may confirm, so that it is flagged at once wherever it recurs.
    pub pattern: Option<Pattern>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Pattern {
    /// Anything runs a program of this name.
    Program(String),
    /// Anything listens on this TCP port.
    Port(u16),
    /// One application goes beyond a level.
    Excess { application: AppId, gauge: Gauge, level: f32 },
}

impl fmt::Display for Finding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "it {}; expected {}", self.seen, self.expected)
    }
}

impl Pattern {
    pub fn kind(&self) -> AlertKind {
        match self {
            Self::Program(_) => AlertKind::UnexpectedProgram,
            Self::Port(_) => AlertKind::UnexpectedListener,
            Self::Excess { gauge, .. } => gauge.kind(),
        }
    }
}

impl fmt::Display for Pattern {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Program(name) => write!(f, "anything ran `{}`", name.escape_debug()),
            Self::Port(port) => write!(f, "anything listened on TCP port {port}"),
            Self::Excess { application, gauge, level } => {
                write!(f, "application {application:.8} {}", gauge.describe(*level))
            }
        }
    }
}
