use serde::{Deserialize, Serialize};
use sord_profiles::{Behaviour, Bytes, Judgement, Usage};

use super::{Checkpoint, Digest, Ending, Lap, Returns};

/// What an attempt left behind.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Outcome {
    pub ending: Ending,
    pub usage: Usage,
    /// Absent if it never ran.
    pub behaviour: Option<Behaviour>,
    /// The manifest of the files to bring back, if there are any.
    pub outputs: Option<Digest>,
    /// The size of those files.
    #[serde(default)]
    pub size: Bytes,
    /// The lengths of standard output and standard error.
    pub logs: [u64; 2],
    /// For an array, or a batch in which any task began.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub returns: Option<Box<Returns>>,
    /// For one that was [vacated](Ending::Vacated) after it had begun.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub checkpoint: Option<Box<Checkpoint>>,
    /// For a job with [sequels](super::Sequel). The ending and the files are then those of the task after these.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub laps: Vec<Lap>,
    /// Whether it resumed from a checkpoint beyond a gateway, so that its usage is not that of one whole run.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_pieced: bool,
}

impl Outcome {
    /// The lengths of its two logs and its journal.
    pub fn lengths(&self) -> [u64; 3] {
        [self.logs[0], self.logs[1], self.returns.as_ref().map_or(0, |returns| returns.journal)]
    }

    pub fn has_files(&self) -> bool {
        self.outputs.is_some() || self.returns.as_ref().is_some_and(|returns| returns.has_files)
    }

    pub fn is_flagged(&self) -> bool {
        self.behaviour.as_ref().is_some_and(|seen| seen.judgement != Judgement::Normal)
    }
}

impl From<Ending> for Outcome {
    fn from(ending: Ending) -> Self {
        Self {
            ending,
            usage: Usage::default(),
            behaviour: None,
            outputs: None,
            size: Bytes::ZERO,
            logs: [0, 0],
            returns: None,
            checkpoint: None,
            laps: Vec::new(),
            is_pieced: false,
        }
    }
}
