//! Fetching other nodes' metrics over the overlay, so that Prometheus needs to reach only one agent.

use std::{
    collections::HashMap,
    io,
    sync::{Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use sord_trust::NodeId;
use tokio::time::{Instant, timeout};

use crate::net::{framing, framing::Channel};

/// A stream that is kept between scrapes spares both nodes a handshake each time.
pub(crate) const KEPT_OPEN: Duration = Duration::from_secs(150);
/// Under Prometheus's default of ten seconds.
const PATIENCE: Duration = Duration::from_secs(4);

#[derive(Debug, Default)]
pub(crate) struct Relay {
    streams: Mutex<HashMap<NodeId, (Instant, Channel)>>,
}

impl Relay {
    pub(crate) fn close_idle_streams(&self) {
        self.streams().retain(|_, (used, _)| used.elapsed() < KEPT_OPEN);
    }

    /// Over the stream that is kept to that node, or else over one that `open` makes.
    pub(crate) async fn fetch(
        &self,
        node: NodeId,
        open: impl Future<Output = io::Result<Channel>>,
    ) -> io::Result<String> {
        let kept = self.streams().remove(&node);
        if let Some((_, channel)) = kept
            && let Ok(Ok(text)) = timeout(PATIENCE, self.ask(node, channel)).await
        {
            return Ok(text);
        }
        timeout(PATIENCE, async { self.ask(node, open.await?).await }).await?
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
