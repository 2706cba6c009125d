//! What a node has promised, beside what its processors have really been doing.

use std::{io, time::Duration};

use serde::{Deserialize, Serialize};
use sord_protocol::Timeline;
use sord_trust::NodeId;

use crate::{
    agent::Agent,
    net::{Opening, framing, framing::Channel},
    spot_load::{Spot, SpotLoad},
};

const PATIENCE: Duration = Duration::from_secs(4);

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Outlook {
    pub(crate) timeline: Timeline,
    /// Oldest first.
    pub(crate) spots: Vec<Spot>,
}

pub(crate) async fn fetch(agent: &Agent, node: NodeId) -> io::Result<Outlook> {
    let ask = async { framing::receive(&mut agent.reach(node, &Opening::Plan).await?).await };
    tokio::time::timeout(PATIENCE, ask).await?
}

pub(crate) async fn serve(agent: &Agent, viewer: NodeId, channel: &mut Channel) -> io::Result<()> {
    let clock = agent.clock;
    let timeline = agent.node.inspect(move |node| node.timeline(clock.now(), viewer)).await;
    let spots = agent.spot_load.as_ref().map_or_default(SpotLoad::spots);
    framing::send(channel, &Outlook { timeline, spots }).await
}
