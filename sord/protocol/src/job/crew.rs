//! The ranks of an MPI job that run together in one confinement.

use std::{ops::Range, sync::Arc};

use serde::{Deserialize, Serialize};
use sord_profiles::{Bytes, Cores, Facts};

use super::{JobId, Needs};
use crate::Contact;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Crew {
    /// The job that its user knows, whose own attempt is the first crew.
    pub lead: JobId,
    pub index: usize,
    /// How many ranks each of the job's crews has.
    pub sizes: Vec<u32>,
    /// The other nodes, all of which it must be able to reach.
    pub peers: Vec<Contact>,
}

/// The latest barrier at which all of a crew's ranks have arrived. Barrier 0 is before they start.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Arrival {
    pub barrier: u32,
    /// All that they have published so far: a key and its value on each line.
    pub entries: String,
    /// Whether they have yet to be let through.
    pub is_waiting: bool,
}

impl Crew {
    /// What that many publish fits in one frame.
    pub const MOST_RANKS: u32 = 512;
    pub const ENTRIES_OF_A_RANK: usize = 7 << 10;

    pub fn ranks(&self) -> Range<u32> {
        let first = self.sizes.iter().take(self.index).sum();
        first..first + self.sizes.get(self.index).copied().unwrap_or(0)
    }

    pub fn total(&self) -> u32 {
        self.sizes.iter().sum()
    }

    /// Whether it is what its node has been asked to book.
    pub(super) fn agrees_with(&self, needs: &Needs) -> bool {
        let total: u64 = self.sizes.iter().copied().map(u64::from).sum();
        total == u64::from(needs.ranks)
            && needs.crew > 0
            && self.sizes.get(self.index) == Some(&needs.crew)
    }
}

impl Needs {
    /// Those of so many of its ranks together.
    pub(crate) fn of_crew(&self, ranks: u32) -> Self {
        let times = |bytes: Bytes| bytes.scaled(ranks.into());
        let mut estimate = self.estimate.clone();
        if let Some(estimate) = estimate.as_mut().map(Arc::make_mut) {
            estimate.memory = estimate.memory.map(times);
        }
        Self {
            crew: ranks,
            cores: Cores::about(self.cores.get() * f64::from(ranks)),
            memory: self.memory.map(times),
            gpus: self.gpus.saturating_mul(ranks),
            estimate,
            ..self.clone()
        }
    }

    /// How many of its ranks a node could hold, were it idle.
    pub(crate) fn most_ranks(&self, facts: &Facts) -> u32 {
        let by_cores = (f64::from(facts.cores.offered.ceil()) / self.cores.get() + 1e-6) as u32;
        let by_memory = self.memory.and_then(|each| facts.memory.offered.0.checked_div(each.0));
        let by_gpus = self.eligible_gpus(facts).count_ones().checked_div(self.gpus);
        let limits = [by_memory.and_then(|it| it.try_into().ok()), by_gpus, Some(by_cores)];
        limits.into_iter().flatten().fold(self.ranks, u32::min)
    }

    /// Those of all its ranks, if it has any.
    pub(crate) fn all_cores(&self) -> Cores {
        Cores::about(self.cores.get() * f64::from(self.ranks.max(1)))
    }
}
