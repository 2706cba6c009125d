//! Fetching other nodes' metrics over the overlay, so that Prometheus needs to reach only one agent.

use std::{
    collections::HashMap,
    io,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use sord_trust::NodeId;
use tokio::time::{Instant, timeout};

use crate::{
    agent::Agent,
    net::{Opening, framing, framing::Channel},
};

/// A stream that is kept between scrapes spares both nodes a handshake each time.
const IDLE: Duration = Duration::from_secs(150);
/// Under Prometheus's default of ten seconds.
const PATIENCE: Duration = Duration::from_secs(4);

#[derive(Debug, Default)]
pub(crate) struct Relay {
    streams: Mutex<HashMap<NodeId, (Instant, Channel)>>,
}

impl Relay {
    pub(crate) fn close_idle_streams(&self) {
        self.streams().retain(|_, (used, _)| used.elapsed() < IDLE);
    }

    pub(crate) async fn fetch(&self, agent: &Agent, node: NodeId) -> io::Result<String> {
        let kept = self.streams().remove(&node);
        if let Some((_, channel)) = kept
            && let Ok(Ok(text)) = timeout(PATIENCE, self.ask(node, channel)).await
        {
            return Ok(text);
        }
        let anew = async { self.ask(node, agent.reach(node, &Opening::Metrics).await?).await };
        timeout(PATIENCE, anew).await?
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
