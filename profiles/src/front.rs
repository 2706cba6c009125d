//! What a node stands for, if that is not its own machine.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::{Bytes, ComputerProfile, Cores, Enforcement, Gpu, Inventory, Limited, NodeName};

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

    /// The profile that a node shows in place of its `own`. A cluster's machines are taken to be like
    /// their login node in all but size. Of a domain's, nothing is said.
    pub fn dress(&self, own: &ComputerProfile) -> ComputerProfile {
        let (mut facts, by) = (own.facts.clone(), self.kind.to_string());
        let is_domain = self.kind == FrontKind::Domain;
        let one = if is_domain { Amount { gpus: 0, ..self.total } } else { self.largest };
        let unknown = |minor| Gpu {
            minor,
            uuid: String::new(),
            model: "unknown".into(),
            memory: Bytes::ZERO,
        };
        facts.cpus = self.total.cores.ceil();
        facts.cores = Limited::new(self.total.cores, &by);
        facts.memory = Limited::new(one.memory, &by);
        facts.gpus = (0..one.gpus.min(64)).map(unknown).collect();
        facts.checkpointers.clear();
        facts.enforcement.unconfined = facts.enforcement.unconfined.or(self.unconfined.clone());
        facts.front = Some(Box::new(self.clone()));
        if is_domain {
            (facts.os, facts.kernel, facts.cpu_model) = ("linux".into(), String::new(), by);
            (facts.shares, facts.enforcement) = (Vec::new(), Enforcement::default());
        }
        ComputerProfile {
            facts,
            inventory: if is_domain { Inventory::default() } else { own.inventory.clone() },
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
