//! The kinds of alert.

use std::{fmt, str::FromStr};

use serde::{Deserialize, Serialize};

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

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("`{}` is not a kind of alert; the kinds are {}", .0.escape_debug(), AlertKind::ALL.map(AlertKind::name).join(", "))]
pub struct UnknownKind(String);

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
    type Err = UnknownKind;

    fn from_str(text: &str) -> Result<Self, UnknownKind> {
        let name = text.trim().to_ascii_lowercase().replace('-', "_");
        let kind = Self::ALL.into_iter().find(|kind| kind.name() == name);
        kind.ok_or_else(|| UnknownKind(text.into()))
    }
}

impl fmt::Display for AlertKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}
