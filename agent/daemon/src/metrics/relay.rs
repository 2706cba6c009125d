//! Fetching other nodes' metrics over the overlay, so that Prometheus needs to reach only one agent.

use std::{
    collections::HashMap,
    io,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use sord_protocol::{Contact, Sighting};
use sord_trust::NodeId;
use tokio::time::{Instant, timeout};

use crate::{
    agent::Agent,
    net::{Opening, framing, framing::Channel},
};

/// Anyone who reaches the port may ask, so the whole pool is asked at most this often.
const CENSUS_LASTS: Duration = Duration::from_secs(2);
/// A stream that is kept between scrapes spares both nodes a handshake each time.
const IDLE: Duration = Duration::from_secs(150);
/// Under Prometheus's default of ten seconds.
const PATIENCE: Duration = Duration::from_secs(4);

#[derive(Debug, Default)]
pub(crate) struct Relay {
    census: tokio::sync::Mutex<Option<(Instant, Arc<[Sighting]>)>>,
    streams: Mutex<HashMap<NodeId, (Instant, Channel)>>,
}

impl Relay {
    pub(crate) async fn nodes(&self, agent: &Agent) -> Arc<[Sighting]> {
        let mut census = self.census.lock().await;
        match &*census {
            Some((taken, nodes)) if taken.elapsed() < CENSUS_LASTS => nodes.clone(),
            _ => {
                let nodes: Arc<[Sighting]> = agent.census().await.into();
                self.streams().retain(|_, (used, _)| used.elapsed() < IDLE);
                census.insert((Instant::now(), nodes)).1.clone()
            }
        }
    }

    pub(crate) async fn fetch(&self, agent: &Agent, node: NodeId) -> io::Result<String> {
        let kept = self.streams().remove(&node);
        if let Some((_, channel)) = kept
            && let Ok(Ok(text)) = timeout(PATIENCE, self.ask(node, channel)).await
        {
            return Ok(text);
        }
        let anew = async {
            let contact =
                self.contact(agent, node).await.ok_or(io::Error::other("no node has this id"))?;
            self.ask(node, agent.node.open_at(contact, &Opening::Metrics).await?).await
        };
        timeout(PATIENCE, anew).await?
    }

    /// The last census serves however old it is, if it has the node.
    async fn contact(&self, agent: &Agent, id: NodeId) -> Option<Contact> {
        let find = |nodes: &[Sighting]| {
            Some(Contact {
                id,
                addresses: nodes.iter().find(|node| node.id == id)?.addresses.clone(),
            })
        };
        let known = self.census.lock().await.as_ref().and_then(|(_, nodes)| find(nodes));
        if known.is_some() { known } else { find(&self.nodes(agent).await) }
    }

    async fn ask(&self, node: NodeId, mut channel: Channel) -> io::Result<String> {
        framing::send(&mut channel, &()).await?;
        let text = framing::receive(&mut channel).await?;
        self.streams().insert(node, (Instant::now(), channel));
        Ok(text)
    }

    fn streams(&self) -> MutexGuard<'_, HashMap<NodeId, (Instant, Channel)>> {
        self.streams.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

pub(crate) async fn serve_metrics(agent: &Arc<Agent>, channel: &mut Channel) -> io::Result<()> {
    loop {
        timeout(IDLE, framing::receive::<()>(channel)).await??;
        framing::send(channel, &super::render(agent).await.map_err(io::Error::other)?).await?;
    }
}
