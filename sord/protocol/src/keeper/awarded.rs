//! The keeper's latest awards, of which bids that were made before them know nothing.
//!
//! Jobs that are submitted together get the same bids. Without this they would all go to the same
//! best node, and queue there or be turned down while other nodes idle.

use std::collections::{BTreeMap, VecDeque};

use sord_profiles::Cores;
use sord_trust::NodeId;

use crate::Time;

const MOST_KEPT: usize = 1024;

#[derive(Debug, Default)]
pub(super) struct Awarded {
    /// Oldest first.
    awards: VecDeque<(Time, NodeId, Cores)>,
}

impl Awarded {
    pub(super) fn note(&mut self, now: Time, node: NodeId, cores: Cores) {
        if self.awards.len() == MOST_KEPT {
            self.awards.pop_front();
        }
        self.awards.push_back((now, node, cores));
    }

    /// The cores that each node has been awarded since `asked`.
    pub(super) fn since(&self, asked: Time) -> BTreeMap<NodeId, Cores> {
        let mut totals = BTreeMap::new();
        for (_, node, cores) in self.awards.iter().rev().take_while(|(at, ..)| *at >= asked) {
            let total: &mut Cores = totals.entry(*node).or_default();
            *total = *total + *cores;
        }
        totals
    }
}
