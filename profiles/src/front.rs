//! What a node stands for, if that is not its own machine.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::{Bytes, Cores, NodeName};

/// A cluster or a domain, as far as it is published.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Front {
    pub kind: FrontKind,
    pub total: Amount,
    /// The most that one of a cluster's jobs can have.
    pub largest: Amount,
    /// Whether an admin has set a cluster's total below what it has.
    pub is_capped: bool,
    /// A domain's nodes, or its virtual resources.
    pub parts: Vec<(NodeName, Amount)>,
    /// Why one of a cluster's machines could not confine a job of late.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub unconfined: Option<String>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum FrontKind {
    Slurm,
    Htcondor,
    Domain,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Amount {
    pub cores: Cores,
    pub memory: Bytes,
    pub gpus: u32,
}

impl Front {
    /// So many go to every neighbour, in the node's card.
    pub const MOST_PARTS: usize = 256;

    pub fn empty(kind: FrontKind) -> Self {
        Self {
            kind,
            total: Amount::default(),
            largest: Amount::default(),
            is_capped: false,
            parts: Vec::new(),
            unconfined: None,
        }
    }
}

impl Amount {
    /// The greater of each.
    #[must_use]
    pub fn max(self, other: Self) -> Self {
        Self {
            cores: self.cores.max(other.cores),
            memory: self.memory.max(other.memory),
            gpus: self.gpus.max(other.gpus),
        }
    }
}

impl std::iter::Sum for Amount {
    fn sum<I: Iterator<Item = Self>>(amounts: I) -> Self {
        amounts.fold(Self::default(), |sum, next| Self {
            cores: sum.cores + next.cores,
            memory: sum.memory + next.memory,
            gpus: sum.gpus.saturating_add(next.gpus),
        })
    }
}

impl fmt::Display for Amount {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}, {}", self.cores.counted(), self.memory)?;
        if self.gpus > 0 { write!(f, ", {} GPUs", self.gpus) } else { Ok(()) }
    }
}

impl fmt::Display for FrontKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Slurm => "Slurm",
            Self::Htcondor => "HTCondor",
            Self::Domain => "domain",
        })
    }
}
