//! Kademlia, by its cost alone: a walk among N hosts is log₂ N messages, one after another.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use rand::RngExt;
use sord_protocol::{Input, LookupId, index_keys};

use super::{Host, World};

/// As many providers as Kademlia keeps for a key.
const MOST_LISTED: usize = 20;

/// A host stays listed after its death, as it would until its record expired.
#[derive(Default)]
pub(super) struct Index {
    listed: BTreeMap<String, BTreeSet<usize>>,
}

impl Index {
    pub(super) fn list(&mut self, host: &Host) {
        index_keys(&host.profile.facts).into_iter().for_each(|key| self.add(key, host.number));
    }

    fn add(&mut self, key: String, host: usize) {
        self.listed.entry(key).or_default().insert(host);
    }
}

impl World {
    pub(super) fn look_up(&mut self, host: usize, lookup: LookupId, key: &str) {
        let Some((messages, time)) = self.walk(host) else { return };
        self.network.traffic.for_queries += u64::from(messages);
        let listed = self.index.listed.get(key).into_iter().flatten().take(MOST_LISTED);
        let contacts = listed.map(|listed| self.hosts[*listed].contact()).collect();
        self.input_after(time, host, Input::Found(lookup, contacts));
    }

    pub(super) fn list(&mut self, host: usize, key: String) {
        if self.walk(host).is_some() {
            self.index.add(key, host);
        }
    }

    /// Meets one random host for each question and answer of the walk.
    pub(super) fn explore(&mut self, host: usize) {
        let Some((messages, time)) = self.walk(host) else { return };
        for _ in 0..messages.div_ceil(2) {
            let met = self.rng.random_range(0..self.hosts.len());
            if self.reaches(host, met) {
                self.input_after(time, host, Input::Discovered(self.hosts[met].contact()));
            }
        }
    }

    /// Counts a walk, and gives its messages and its time. A host that is cut off has none.
    fn walk(&mut self, host: usize) -> Option<(u32, Duration)> {
        if !self.network.has_index || !self.reaches_anyone(host) {
            return None;
        }
        let messages = self.hosts.len().next_power_of_two().ilog2();
        self.network.traffic.messages += u64::from(messages);
        Some((messages, self.network.mean_latency() * messages))
    }
}
