//! What a node tells its neighbours about itself.

use serde::{Deserialize, Serialize};
use sord_profiles::{Bytes, Facts, Sketch, Volatile};
use sord_trust::{Lineage, NodeId, Role};

use crate::Load;

/// Somewhere to dial. Only the driver knows how to read it.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Address(#[serde(with = "serde_bytes")] pub Vec<u8>);

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Contact {
    pub id: NodeId,
    pub addresses: Vec<Address>,
}

/// The non-volatile part: sent once for each link, and again if it changes.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Card {
    pub facts: Facts,
    pub sketch: Sketch,
    pub role: Role,
    pub lineage: Lineage,
}

/// The volatile part.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub struct State {
    pub volatile: Volatile,
    pub load: Load,
    /// How many members it is linked to.
    pub links: u32,
}

impl State {
    /// Whether a neighbour that was `told` has no use at all for it.
    pub(super) fn is_much_as(&self, told: &Self) -> bool {
        let (now, then) = (self.volatile.free_disk.0, told.volatile.free_disk.0);
        (self.load, self.links) == (told.load, told.links)
            && now.abs_diff(then) <= then / 16
            && !self.is_news_since(told)
    }

    /// Whether a neighbour might choose differently for knowing. The rest waits for the heartbeat.
    pub(super) fn is_news_since(&self, told: &Self) -> bool {
        let moved = |now: Bytes, then: Bytes| now.0.abs_diff(then.0) > now.max(then).0 / 4;
        let (now, then) = (&self.volatile, &told.volatile);
        (self.load.room, self.load.promises) != (told.load.room, told.load.promises)
            || (self.load.draining, now.on_battery) != (told.load.draining, then.on_battery)
            || (now.outside_load.get() - then.outside_load.get()).abs() > 0.75
            || moved(now.free_memory, then.free_memory)
    }
}
