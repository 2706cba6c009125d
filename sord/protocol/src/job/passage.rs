//! What a job carries once it has come through a gateway.

use std::{collections::BTreeMap, path::PathBuf};

use serde::{Deserialize, Serialize};
use sord_profiles::{NodeName, Share};
use sord_trust::PoolId;

use super::AttemptId;

/// It makes a job a guest of the pool that it is in. A guest is placed at once or handed back, and
/// keeps the estimate that it came with.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Passage {
    /// The pools that it has left, in order.
    pub through: Vec<PoolId>,
    /// If there are any, it may run only on a node that is in one of these.
    pub within: Vec<Members>,
    /// The only shared folders that it may see.
    pub shares: Vec<PathBuf>,
    /// Whether it only looks for a loop. No node takes it, and every gateway passes it down.
    pub is_probe: bool,
    /// What its user knows its first attempt here as.
    pub known_as: Option<AttemptId>,
    /// What it is told that its node is called, where the real name is hidden.
    pub veiled_as: Option<NodeName>,
}

/// The nodes that have one of these names, if any are given, and all these labels.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Members {
    pub nodes: Vec<NodeName>,
    pub labels: BTreeMap<String, String>,
}

impl Passage {
    /// A job passes at most so many gateways.
    pub const MOST_GATEWAYS: usize = 16;

    /// As much of these as it may see.
    pub fn visible(&self, shares: &[Share]) -> Vec<Share> {
        let narrowed = |share: &Share| {
            let inner = |lent: &PathBuf| match share.covers(lent) {
                true => Some(lent.clone()),
                false => share.path.starts_with(lent).then(|| share.path.clone()),
            };
            self.shares
                .iter()
                .filter_map(inner)
                .map(|path| Share { path, ..*share })
                .collect::<Vec<_>>()
        };
        shares.iter().flat_map(narrowed).collect()
    }

    pub(crate) fn admits(&self, node: &NodeName, labels: &BTreeMap<String, String>) -> bool {
        !self.is_probe
            && (self.within.is_empty() || self.within.iter().any(|it| it.include(node, labels)))
    }
}

impl Members {
    pub(crate) fn include(&self, node: &NodeName, labels: &BTreeMap<String, String>) -> bool {
        (self.nodes.is_empty() || self.nodes.contains(node))
            && self.labels.iter().all(|(key, value)| labels.get(key) == Some(value))
    }
}
