//! Holding the audits of a pool's ledgers and books against each other.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use sord_trust::NodeId;

use crate::{Audit, Chain, Fault, Head, Moment};

/// How far each of a node's chains goes, by when it started.
pub type Heads = BTreeMap<Moment, Head>;

#[derive(Debug, Default)]
pub struct Findings {
    /// Each store that was checked, with how many records it holds.
    pub checked: Vec<(String, u64)>,
    /// Each store that was not, with the reason.
    pub unchecked: Vec<(String, String)>,
    pub faults: Vec<(String, Fault)>,
}

/// A node's audit of its own ledger.
#[derive(Debug, Serialize, Deserialize)]
pub struct Statement {
    pub ledger: Audit,
    /// When the chain that it is writing started.
    pub current: Moment,
    /// What each aggregator had said that it holds, before the ledger was read.
    pub delivered: BTreeMap<NodeId, Heads>,
}

impl Statement {
    /// What an aggregator's books should hold of this node's: all that was delivered, and the whole
    /// of any damaged chain, since the rest of that will never come.
    fn owed(&self, node: NodeId, aggregator: NodeId) -> BTreeMap<Chain, Head> {
        let Audit { heads, faults, .. } = &self.ledger;
        let is_damaged = |chain: Chain| faults.iter().any(|fault| fault.chain == Some(chain));
        let mut owed = BTreeMap::from_iter(chains(node, self.delivered.get(&aggregator)));
        for (chain, head) in heads.iter().filter(|(chain, _)| is_damaged(*chain)) {
            if owed.get(chain).is_none_or(|delivered| delivered.length < head.length) {
                owed.insert(*chain, *head);
            }
        }
        owed
    }
}

impl Findings {
    /// Holds each store against all the others. The books must have been read after the ledgers.
    pub fn compare(
        &mut self,
        ledgers: Vec<(String, NodeId, Statement)>,
        books: Vec<(String, NodeId, Audit)>,
    ) {
        let mut held: Vec<(Chain, Head)> = Vec::new();
        for (place, aggregator, books) in books {
            let owed = ledgers.iter().flat_map(|(_, node, it)| it.owed(*node, aggregator));
            self.add(&place, &books, &owed.collect::<Vec<_>>());
            held.extend(books.heads);
        }
        for (place, node, Statement { ledger, current, delivered }) in ledgers {
            // The current chain may have grown since the ledger was read.
            let closed = held
                .iter()
                .filter(|(chain, _)| chain.node == node && chain.started != current)
                .copied();
            let mut known: Vec<_> = delivered
                .values()
                .flat_map(|heads| chains(node, Some(heads)))
                .chain(closed)
                .collect();
            known.sort_by_key(|(_, head)| head.length);
            self.add(&place, &ledger, &Vec::from_iter(BTreeMap::from_iter(known)));
        }
    }

    fn add(&mut self, place: &str, audit: &Audit, known_elsewhere: &[(Chain, Head)]) {
        self.checked.push((place.into(), audit.records));
        let faults = audit.faults.iter().cloned().chain(audit.lacks(known_elsewhere));
        self.faults.extend(faults.map(|fault| (place.into(), fault)));
    }
}

fn chains(node: NodeId, heads: Option<&Heads>) -> impl Iterator<Item = (Chain, Head)> {
    heads
        .into_iter()
        .flatten()
        .map(move |(started, head)| (Chain { node, started: *started }, *head))
}
