//! The latest census, for those who ask again and again: Prometheus and the dashboard.

use std::{io, sync::Arc, time::Duration};

use sord_protocol::{Contact, Sighting};
use sord_trust::NodeId;
use tokio::{
    sync::{Mutex, watch},
    time::Instant,
};

use crate::{
    agent::Agent,
    net::{Opening, framing::Channel},
};

/// Anyone who reaches the port may ask, so the whole pool is asked at most this often.
const LASTS: Duration = Duration::from_secs(2);

#[derive(Debug, Default)]
pub(crate) struct LatestCensus {
    taken: watch::Sender<Option<(Instant, Arc<[Sighting]>)>>,
    /// Held while one is being taken, which does not keep anyone from the last.
    taking: Mutex<()>,
}

impl Agent {
    pub(crate) async fn recent_census(&self) -> Arc<[Sighting]> {
        let LatestCensus { taken, taking } = &self.latest_census;
        let _turn = taking.lock().await;
        if let Some((_, nodes)) = taken.borrow().as_ref().filter(|(at, _)| at.elapsed() < LASTS) {
            return nodes.clone();
        }
        let nodes: Arc<[Sighting]> = self.census().await.into();
        taken.send_replace(Some((Instant::now(), nodes.clone())));
        nodes
    }

    /// A stream to any node of the pool. The last census serves however old it is, if it has the node.
    pub(crate) async fn reach(&self, id: NodeId, opening: &Opening) -> io::Result<Channel> {
        let find = |nodes: &[Sighting]| {
            let node = nodes.iter().find(|node| node.id == id)?;
            Some(Contact { id, addresses: node.addresses.clone() })
        };
        let known = self.latest_census.taken.borrow().as_ref().and_then(|(_, nodes)| find(nodes));
        let contact = match known {
            Some(contact) => contact,
            None => find(&self.recent_census().await)
                .ok_or_else(|| io::Error::new(io::ErrorKind::NotFound, "no node has this id"))?,
        };
        self.node.open_at(contact, opening).await
    }
}
