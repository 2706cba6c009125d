//! What a supervisor and its job's first process say to each other.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use sord_profiles::{Bytes, Usage};
use sord_protocol::{Arrival, Ending, Sequel};

/// A command has ended, and so have all its descendants. The figures are for all commands so far.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Ran {
    /// Absent if the first process was killed.
    pub(crate) ending: Option<Ending>,
    pub(crate) usage: Usage,
    /// Read and written, whether from a disk, the cache or a pipe. It is not counted for tasks.
    pub(crate) moved: Bytes,
}

/// What a supervisor tells the first process.
#[derive(Debug, Serialize, Deserialize)]
pub(super) enum Order {
    /// The command, for this task if it has several.
    Run(Option<u32>),
    /// Makes this the command.
    FollowWith(Sequel),
    Save,
    Pass {
        barrier: u32,
        entries: Arc<str>,
    },
}

/// What it hears back.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) enum Word {
    Restored,
    Arrived(Arrival),
    Saved(Result<(), String>),
    Ran(Ran),
}
