//! What goes between an attempt's two nodes outside the protocol: files, checkpoints, logs and standard input.
//! Each goes on a stream of its own, so none can hold up a heartbeat.

pub(crate) mod checkpoints;

mod conveyor;
mod fetch;

mod holding;
pub(crate) mod partials;
pub(crate) mod serve;
pub(crate) mod supplies;

use sord_trust::NodeId;

pub(crate) use self::{
    conveyor::{read_off_loop, write_bundle},
    fetch::{collect, copy_kept, feed, fetch_inputs, relay_array_log, relay_log},
};

use crate::{agent::Agent, net::framing::Channel, traffic::Urgency};

/// Holds what goes to a peer to this node's bandwidth. What stays on this node is not paced.
fn paced(agent: &Agent, peer: NodeId, channel: Channel, urgency: Urgency) -> Channel {
    if peer == agent.id() { channel } else { agent.traffic.outgoing.pace(channel, urgency) }
}
