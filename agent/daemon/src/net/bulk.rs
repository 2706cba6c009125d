//! Streams for large transfers, which get a TCP connection of their own where one can be made.
//!
//! The kernel moves bytes several times more cheaply than QUIC does, and the heartbeats then share no
//! queue with them.

use libp2p::{
    PeerId,
    swarm::{
        ConnectionId,
        dial_opts::{DialOpts, PeerCondition},
    },
};
use sord_trust::NodeId;

use super::{Network, Opener, Route, Way};

impl Network {
    /// The opener is dropped unless the node is connected, and can be reached in this way.
    pub(crate) fn open_for_bulk(&mut self, node: NodeId, opener: Opener) {
        let Some(peer) = self.peers.get(&node) else { return };
        if let Some((_, connection)) = peer.connections.iter().rfind(|(way, _)| *way == Way::Tcp) {
            return self.swarm.behaviour_mut().streams.open(peer.id, *connection, opener);
        }
        let Some(tcp) = peer.socket.and_then(|socket| Route::from(socket).transports().last())
        else {
            return;
        };
        let options = DialOpts::peer_id(peer.id).condition(PeerCondition::Always);
        // A port of its own also spares it TCP's handicap.
        let options = options.addresses(vec![tcp]).allocate_new_port().build();
        let connection = options.connection_id();
        if self.swarm.dial(options).is_ok() {
            self.awaiting_bulk.retain(|_, opener| !opener.is_closed());
            self.awaiting_bulk.insert(connection, opener);
        }
    }

    pub(super) fn serve_bulk(&mut self, peer: PeerId, connection: ConnectionId) {
        if let Some(opener) = self.awaiting_bulk.remove(&connection) {
            self.swarm.behaviour_mut().streams.open(peer, connection, opener);
        }
    }
}
