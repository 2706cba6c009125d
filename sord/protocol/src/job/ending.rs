//! Why an attempt is over.

use std::{fmt, time::Duration};

use serde::{Deserialize, Serialize};
use sord_profiles::{Bytes, End, Human, Text};
use sord_trust::NodeId;

/// Why an attempt is over.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub enum Ending {
    Exited(u8),
    Signalled(u8),
    Cancelled,
    TimeLimit(Duration),
    MemoryLimit {
        limit: Bytes,
        used: Bytes,
    },
    NodeOutOfMemory {
        planned: Bytes,
        used: Bytes,
    },
    DiskFull {
        written: Bytes,
    },
    /// The pool's rules kill a job for the alert that this describes.
    Flagged(String),
    NoSuchProgram(Text),
    CannotStart(String),
    /// The command succeeded, and its results are incomplete.
    BadOutput(String),
    /// The node failed, not the job: its machine restarted or its supervisor was killed.
    Vanished(String),
    /// It made way, to go on elsewhere or later.
    Vacated,
    /// Its checkpoint could not be restored on this node, or if that `is_damaged` on any.
    NotRestored {
        why: String,
        is_damaged: bool,
    },
    /// This rank was the first to fail.
    Rank {
        rank: u32,
        ending: Box<Ending>,
        last_lines: String,
    },
    /// It never began, for want of this task's files or service. The nodes that did not answer may still have them.
    Unsupplied {
        task: u32,
        silent: Vec<NodeId>,
    },
    /// Its ranks never began, since their node cannot reach this other one.
    OutOfReach(NodeId),
}

impl Ending {
    /// As a shell would report it. `None` where the job had no say in its end.
    pub fn exit_code(&self) -> Option<u8> {
        const KILLED: u8 = 128 + 9;
        const TERMINATED: u8 = 128 + 15;
        match self {
            Self::Exited(code) => Some(*code),
            Self::Signalled(signal) => Some(signal.saturating_add(128)),
            Self::TimeLimit(_) => Some(TERMINATED),
            Self::MemoryLimit { .. }
            | Self::NodeOutOfMemory { .. }
            | Self::DiskFull { .. }
            | Self::Flagged(_) => Some(KILLED),
            Self::NoSuchProgram(_) => Some(127),
            Self::CannotStart(_) => Some(126),
            Self::BadOutput(_) => Some(1),
            Self::Rank { ending, .. } => ending.exit_code(),
            Self::Cancelled
            | Self::Vanished(_)
            | Self::Vacated
            | Self::NotRestored { .. }
            | Self::Unsupplied { .. }
            | Self::OutOfReach(_) => None,
        }
    }

    /// Whether the job is to go on in another attempt, with no work lost.
    pub fn is_departure(&self) -> bool {
        matches!(self, Self::Vacated | Self::NotRestored { .. } | Self::OutOfReach(_))
    }

    /// What it says of how long the job takes, if anything.
    pub(crate) fn lesson(&self) -> Option<End> {
        match self {
            Self::Exited(0) => Some(End::Finished),
            Self::Signalled(2 | 9 | 15)
            | Self::Cancelled
            | Self::TimeLimit(_)
            | Self::MemoryLimit { .. }
            | Self::NodeOutOfMemory { .. }
            | Self::DiskFull { .. } => Some(End::Stopped),
            Self::Exited(_) | Self::Signalled(_) | Self::BadOutput(_) | Self::Rank { .. } => {
                Some(End::Failed)
            }
            Self::Flagged(_)
            | Self::NoSuchProgram(_)
            | Self::CannotStart(_)
            | Self::Unsupplied { .. }
            | Self::OutOfReach(_)
            | Self::Vanished(_)
            | Self::Vacated
            | Self::NotRestored { .. } => None,
        }
    }
}

/// Completes the sentence "The job …".
impl fmt::Display for Ending {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Exited(code) => write!(f, "exited with code {code}"),
            Self::Signalled(signal) => {
                write!(f, "was killed by signal {signal}{}", signal_note(*signal))
            }
            Self::Cancelled => write!(f, "was cancelled"),
            Self::TimeLimit(limit) => write!(f, "reached its time limit of {}", Human(*limit)),
            Self::MemoryLimit { limit, used } => write!(
                f,
                "exceeded its memory limit of {limit}, using {used} when it was stopped; \
                 raise --memory"
            ),
            Self::NodeOutOfMemory { planned, used } => write!(
                f,
                "was stopped when its node ran out of memory: it used {used}, and {planned} was \
                 planned; declare --memory"
            ),
            Self::DiskFull { written } => {
                write!(
                    f,
                    "was stopped for filling its node's disk, after writing {written}; its largest files were deleted"
                )
            }
            Self::Flagged(why) => write!(f, "was killed under the pool's policy: {why}"),
            Self::NoSuchProgram(program) => write!(f, "found no program `{program}` on its node"),
            Self::CannotStart(why) => write!(f, "could not start: {why}"),
            Self::BadOutput(why) => write!(f, "exited with code 0, but {why}"),
            Self::Vanished(why) => write!(f, "vanished: {why}"),
            Self::Vacated => write!(f, "was checkpointed, to go on elsewhere or later"),
            Self::NotRestored { why, .. } => write!(f, "could not be restored: {why}"),
            Self::Rank { rank, ending, last_lines } if last_lines.is_empty() => {
                write!(f, "was stopped, since rank {rank} {ending}")
            }
            Self::Rank { rank, ending, last_lines } => write!(
                f,
                "was stopped, since rank {rank} {ending}; its last lines were: {last_lines}"
            ),
            Self::Unsupplied { .. } => write!(f, "could not get what it needs of an earlier task"),
            Self::OutOfReach(node) => write!(f, "could not reach its ranks on node {node:.8}"),
        }
    }
}

fn signal_note(signal: u8) -> &'static str {
    match signal {
        2 => " (interrupt)",
        4 => " (illegal instruction)",
        6 => " (abort)",
        7 => " (bus error)",
        8 => " (arithmetic error)",
        9 => " (kill)",
        11 => " (segmentation fault)",
        13 => " (broken pipe)",
        15 => " (terminate)",
        _ => "",
    }
}
