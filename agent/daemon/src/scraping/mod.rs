//! What a scrape gets: the counts that are kept, and what is read at that moment.

mod present;

use std::{io, sync::Arc};

use prometheus::{Result, TextEncoder};
use sord_host::HostMetrics;
use sord_trust::NodeId;
use tokio::time::timeout;

use crate::{
    agent::Agent,
    metrics::KEPT_OPEN,
    net::{Opening, framing, framing::Channel},
};

pub(crate) async fn render(agent: &Arc<Agent>) -> Result<String> {
    let reader = agent.clone();
    let (host, node) = tokio::join!(
        agent.disk.run(move || reader.metrics.host.as_ref().map(HostMetrics::read)),
        agent.node.inspect(present::of_node)
    );
    let families = [
        node.0,
        present::of_accounts(&agent.accounts).0,
        agent.metrics.counted(),
        host.flatten().map(|host| host.0).unwrap_or_default(),
    ];
    TextEncoder::new().encode_to_string(&families.into_iter().flatten().collect::<Vec<_>>())
}

/// Another node's.
pub(crate) async fn fetch(agent: &Agent, node: NodeId) -> io::Result<String> {
    agent.relay.fetch(node, agent.reach(node, &Opening::Metrics)).await
}

pub(crate) async fn serve_metrics(agent: &Arc<Agent>, channel: &mut Channel) -> io::Result<()> {
    loop {
        timeout(KEPT_OPEN, framing::receive::<()>(channel)).await??;
        framing::send(channel, &render(agent).await.map_err(io::Error::other)?).await?;
    }
}
