//! Kademlia, as a source of far peers and an index of what few nodes have.

use std::collections::HashMap;

use libp2p::{
    PeerId,
    kad::{
        self, GetProvidersOk, QueryId, QueryResult, RecordKey, store::MemoryStore,
        store::RecordStore,
    },
};
use sord_protocol::{Contact, LookupId};

use super::{Route, address::node_id};

type Kademlia = kad::Behaviour<MemoryStore>;

#[derive(Debug, Default)]
pub(super) struct Index {
    lookups: HashMap<QueryId, LookupId>,
    keys: Vec<String>,
    /// How many members were known when the keys were last published.
    published_among: usize,
    members: usize,
}

impl Index {
    pub(super) fn set_keys(&mut self, kademlia: &mut Kademlia, keys: Vec<String>) {
        self.keys = keys;
        self.publish(kademlia);
    }

    pub(super) fn add_key(&mut self, kademlia: &mut Kademlia, key: String) {
        provide(kademlia, &key);
        self.keys.push(key);
    }

    /// The nodes nearest to a key change as the pool grows, so each doubling publishes again.
    pub(super) fn member_added(&mut self, kademlia: &mut Kademlia) {
        self.members += 1;
        if self.members >= 2 * self.published_among {
            self.publish(kademlia);
        }
    }

    pub(super) fn look_up(&mut self, kademlia: &mut Kademlia, lookup: LookupId, key: &str) {
        self.lookups.insert(kademlia.get_providers(RecordKey::new(&key)), lookup);
    }

    /// The first providers that a lookup finds, or none once it has failed.
    pub(super) fn found(
        &mut self,
        kademlia: &mut Kademlia,
        id: QueryId,
        result: QueryResult,
    ) -> Option<(LookupId, Vec<Contact>)> {
        let contacts = match result {
            QueryResult::GetProviders(Ok(GetProvidersOk::FoundProviders { providers, .. }))
                if providers.is_empty() =>
            {
                return None;
            }
            QueryResult::GetProviders(Ok(GetProvidersOk::FoundProviders { key, providers })) => {
                providers.into_iter().filter_map(|peer| contact(kademlia, &key, peer)).collect()
            }
            _ => Vec::new(),
        };
        Some((self.lookups.remove(&id)?, contacts))
    }

    fn publish(&mut self, kademlia: &mut Kademlia) {
        self.published_among = self.members;
        self.keys.iter().for_each(|key| provide(kademlia, key));
    }
}

fn provide(kademlia: &mut Kademlia, key: &str) {
    if let Err(error) = kademlia.start_providing(RecordKey::new(&key)) {
        tracing::debug!(%error, key, "a key is not indexed");
    }
}

/// For a record from elsewhere, Kademlia itself supplies the addresses when the node is dialled.
fn contact(kademlia: &mut Kademlia, key: &RecordKey, peer: PeerId) -> Option<Contact> {
    let records =
        kademlia.store_mut().providers(key).into_iter().filter(|record| record.provider == peer);
    let addresses =
        records.flat_map(|record| record.addresses).filter_map(|address| Route::of(&address));
    Some(Contact { id: node_id(peer)?, addresses: addresses.map(Route::encode).collect() })
}
