//! Chains of records. Each record's hash covers the one before, so one signature vouches for all.
//!
//! An agent starts a new chain each time that it starts. So a store that is restored from a backup
//! never writes a second, different record in a place that an aggregator has filled.

use std::fmt;

use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;
use sord_trust::{NodeId, SecretKey, Signed, Statement};

use crate::Moment;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Chain {
    pub node: NodeId,
    pub started: Moment,
}

/// How far a chain goes.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Head {
    pub length: u64,
    #[serde(with = "serde_bytes")]
    pub(crate) hash: [u8; 32],
}

impl Statement for Head {
    const KIND: &'static str = "ledger";
}

/// Records that follow one another, on their way to an aggregator.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Shipment {
    /// When its chain started. The node is whoever sends it.
    pub started: Moment,
    pub(crate) bodies: Vec<ByteBuf>,
    /// The chain up to the last of them.
    pub seal: Signed<Head>,
}

impl Chain {
    pub(crate) fn origin(self) -> Head {
        let mut hasher = blake3::Hasher::new_derive_key("sord ledger 1");
        hasher.update(&self.node.0.0).update(&self.started.to_le_bytes());
        Head { length: 0, hash: hasher.finalize().into() }
    }

    /// What the tables know it by.
    pub(crate) fn id(self) -> i64 {
        let hash = self.origin().hash;
        i64::from_le_bytes(std::array::from_fn(|index| hash[index]))
    }
}

impl fmt::Display for Chain {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let started = jiff::Timestamp::from_millisecond(self.started).unwrap_or_default();
        write!(f, "{:.8}/{started:.3}", self.node)
    }
}

impl Head {
    #[must_use]
    pub(crate) fn after(self, body: &[u8]) -> Self {
        let hash = blake3::Hasher::new().update(&self.hash).update(body).finalize().into();
        Self { length: self.length + 1, hash }
    }

    pub(crate) fn sealed(self, key: &SecretKey) -> Signed<Self> {
        Signed::new(self, key)
    }

    /// Whether `seal` is the word of the chain's node that it came to this.
    pub(crate) fn bears(self, seal: &Signed<Self>, chain: Chain) -> bool {
        **seal == self && seal.is_signed_by(chain.node.0)
    }
}

impl Shipment {
    pub fn records(&self) -> usize {
        self.bodies.len()
    }
}
