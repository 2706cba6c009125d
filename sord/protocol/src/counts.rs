//! What a node counts of its own queries, for metrics.

use std::collections::BTreeMap;

use crate::{Reason, Tally};

#[derive(Debug, Clone, Default)]
pub struct Counts {
    pub queries: u64,
    /// The nodes that they were put to.
    pub asked: u64,
    pub bids: u64,
    pub declines: BTreeMap<Reason, u64>,
}

impl Counts {
    pub(crate) fn add(&mut self, tally: &Tally) {
        self.queries += 1;
        self.asked += tally.asked as u64;
        for answer in &tally.answers {
            match &answer.verdict {
                Ok(_) => self.bids += 1,
                Err(decline) => *self.declines.entry(decline.reason).or_default() += 1,
            }
        }
    }
}
