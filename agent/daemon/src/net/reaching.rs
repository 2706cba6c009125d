//! Acting on what calls for a [relay](super::relays).

use libp2p::{kad, relay};
use sord_trust::{NodeId, Role};
use tokio::sync::oneshot;

use super::{Credentials, Network, Opening, Route, framing, relays::Reason};

impl Network {
    pub(super) fn consider_as_relay(&mut self, node: NodeId) {
        let route = self.through(node).filter(|_| self.peers[&node].was_dialled);
        if let Some(opener) = route.and_then(|route| self.relays.probe(route)) {
            self.open(node, opener, Vec::new);
        }
    }

    /// A node that few can dial is no use to others as a relay, and would slow the index down.
    pub(super) fn wall_found(&mut self, route: Route) {
        if !std::mem::replace(&mut self.gate.state().is_walled_in, true) {
            tracing::info!("a peer cannot dial this node, so others will reach it through relays");
        }
        let behaviour = self.swarm.behaviour_mut();
        behaviour.index.set_mode(Some(kad::Mode::Client));
        behaviour.relay.set_status(Some(relay::Status::Disable));
        self.take_relay(route, Reason::Wall);
    }

    pub(crate) fn take_junction(&mut self, node: NodeId) {
        self.through(node).inspect(|route| self.take_relay(*route, Reason::Junction));
    }

    /// Offers to relay for every member that it is connected to, if they are on several networks.
    pub(super) fn offer_junction(&mut self) {
        let mut sides = self.peers.values().filter_map(|peer| peer.side);
        let first = sides.next();
        if !self.is_member() || sides.all(|side| Some(side) == first) {
            return;
        }
        let untold = self.peers.iter().filter(|(_, it)| it.socket.is_some() && !it.knows_junction);
        for node in untold.map(|(node, _)| *node).collect::<Vec<_>>() {
            self.peers.entry(node).and_modify(|peer| peer.knows_junction = true);
            let (opener, opened) = oneshot::channel();
            self.open(node, opener, Vec::new);
            tokio::spawn(async move {
                let mut channel = opened.await.ok()?;
                framing::send(&mut channel, &Opening::Junction).await.ok()?;
                // Dropping the stream at once could lose what is unsent.
                framing::receive::<()>(&mut channel).await.ok()
            });
        }
    }

    fn take_relay(&mut self, route: Route, reason: Reason) {
        if let Some(address) =
            route.transports().next().filter(|_| self.relays.wants(route, reason))
        {
            match self.swarm.listen_on(address) {
                Ok(listener) => self.relays.request(listener, route, reason),
                Err(error) => tracing::debug!(%error, "cannot listen through a relay"),
            }
        }
    }

    /// The way to this node through a member that it is connected to. Nobody has to dial a client.
    fn through(&self, node: NodeId) -> Option<Route> {
        let socket = self.peers.get(&node)?.socket.filter(|_| self.is_member())?;
        Some(Route { relay: Some(node), socket })
    }

    fn is_member(&self) -> bool {
        matches!(&self.gate.state().credentials,
            Credentials::Certificate(own) if own.standing().role != Role::Client)
    }
}
