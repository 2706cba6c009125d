//! What the integrity monitor reports.

use std::{fmt, str::FromStr};

use serde::{Deserialize, Serialize};

use super::{Gauge, RulesError};
use crate::AppId;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum AlertKind {
    MemoryLeak,
    ForkStorm,
    Spin,
    Stall,
    IoFlood,
    UnexpectedProgram,
    UnexpectedListener,
    SwappedBinary,
}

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

impl AlertKind {
    pub const ALL: [Self; 8] = [
        Self::MemoryLeak,
        Self::ForkStorm,
        Self::Spin,
        Self::Stall,
        Self::IoFlood,
        Self::UnexpectedProgram,
        Self::UnexpectedListener,
        Self::SwappedBinary,
    ];

    pub fn name(self) -> &'static str {
        match self {
            Self::MemoryLeak => "memory_leak",
            Self::ForkStorm => "fork_storm",
            Self::Spin => "spin",
            Self::Stall => "stall",
            Self::IoFlood => "io_flood",
            Self::UnexpectedProgram => "unexpected_program",
            Self::UnexpectedListener => "unexpected_listener",
            Self::SwappedBinary => "swapped_binary",
        }
    }
}

impl FromStr for AlertKind {
    type Err = RulesError;

    fn from_str(text: &str) -> Result<Self, RulesError> {
        let name = text.trim().to_ascii_lowercase().replace('-', "_");
        let kind = Self::ALL.into_iter().find(|kind| kind.name() == name);
        kind.ok_or_else(|| RulesError::Kind(text.into()))
    }
}

impl fmt::Display for AlertKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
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
