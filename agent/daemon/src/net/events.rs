//! From what the swarm and the gate report to the network's own state and events.

use libp2p::{
    PeerId,
    core::ConnectedPoint,
    gossipsub, kad, mdns,
    swarm::{ConnectionId, SwarmEvent},
};
use sord_protocol::{Contact, Input};
use sord_runner::frame;
use sord_trust::{NodeId, Role};
use tokio_util::compat::FuturesAsyncReadCompatExt;

use super::{
    Event, Network, Peer, Route, Way,
    address::{node_id, side_of, worth_telling},
    gate::Twin,
    swarm::{self, BehaviourEvent},
};

impl Network {
    pub(super) fn on_swarm(&mut self, event: SwarmEvent<BehaviourEvent>) {
        match event {
            SwarmEvent::ConnectionEstablished { peer_id, connection_id, endpoint, .. } => {
                self.established(peer_id, connection_id, &endpoint)
            }
            SwarmEvent::ConnectionClosed { peer_id, connection_id, .. } => {
                self.closed(peer_id, connection_id)
            }
            SwarmEvent::OutgoingConnectionError { peer_id, connection_id, error } => {
                self.awaiting_bulk.remove(&connection_id);
                tracing::debug!(%error, "a dial failed");
                peer_id.and_then(node_id).inspect(|node| self.unreachable(*node));
            }
            SwarmEvent::NewListenAddr { listener_id, .. } => {
                self.relays.confirm(listener_id);
                self.addresses_changed();
            }
            SwarmEvent::ExpiredListenAddr { .. } => self.addresses_changed(),
            SwarmEvent::ListenerClosed { listener_id, .. } if self.relays.lose(listener_id) => {
                self.addresses_changed();
                let peers: Vec<NodeId> = self.peers.keys().copied().collect();
                peers.into_iter().for_each(|node| self.consider_as_relay(node));
            }
            SwarmEvent::Behaviour(event) => self.on_behaviour(event),
            _ => {}
        }
    }

    fn on_behaviour(&mut self, event: BehaviourEvent) {
        match event {
            BehaviourEvent::Streams((peer, stream)) => {
                self.events.extend(
                    node_id(peer).map(|node| Event::Stream(node, Box::new(stream.compat()))),
                );
            }
            BehaviourEvent::Mdns(mdns::Event::Discovered(found)) => {
                let contacts = found.into_iter().filter_map(|(peer, address)| {
                    Some(Contact {
                        id: node_id(peer)?,
                        addresses: vec![Route::of(&address)?.encode()],
                    })
                });
                self.events
                    .extend(contacts.map(|contact| Event::Input(Input::Discovered(contact))));
            }
            BehaviourEvent::Index(kad::Event::OutboundQueryProgressed { id, result, .. }) => {
                let found = self.index.found(&mut self.swarm.behaviour_mut().index, id, result);
                self.events.extend(
                    found.map(|(lookup, contacts)| Event::Input(Input::Found(lookup, contacts))),
                );
            }
            BehaviourEvent::Index(kad::Event::RoutingUpdated { is_new_peer: true, .. }) => {
                self.index.member_added(&mut self.swarm.behaviour_mut().index);
            }
            BehaviourEvent::Notices(gossipsub::Event::Message {
                propagation_source,
                message_id,
                message,
            }) => {
                let valid =
                    frame::from_cbor(&message.data).is_ok_and(|notice| self.gate.learn(&[notice]));
                let verdict = if valid {
                    gossipsub::MessageAcceptance::Accept
                } else {
                    gossipsub::MessageAcceptance::Reject
                };
                self.swarm.behaviour_mut().notices.report_message_validation_result(
                    &message_id,
                    &propagation_source,
                    verdict,
                );
            }
            _ => {}
        }
    }

    pub(super) fn on_gate(&mut self) {
        let mut state = self.gate.state();
        for notice in state.news.drain(..) {
            // It fails if the notice came by gossip, or nobody is there. Each new connection
            // exchanges all notices anyway.
            let _ =
                self.swarm.behaviour_mut().notices.publish(swarm::topic(), frame::to_cbor(&notice));
            self.events.push_back(Event::Notice(notice));
        }
        self.events.extend(state.refusal.take().map(Event::Refused));
        if state.is_twin && !std::mem::replace(&mut self.has_left, true) {
            self.peers.values().for_each(|peer| _ = self.swarm.disconnect_peer_id(peer.id));
            self.events.push_back(Event::Input(Input::Cloned));
        }
    }

    fn established(&mut self, id: PeerId, connection: ConnectionId, endpoint: &ConnectedPoint) {
        let pass = self.gate.state().passes.get(&id).cloned();
        let Some(pass) =
            pass.filter(|pass| !self.gate.state().trust.is_revoked(pass.standing.node))
        else {
            self.swarm.close_connection(connection);
            return;
        };
        let node = pass.standing.node;
        if let Some(stale) = self.peers.get(&node).filter(|peer| peer.run != pass.run) {
            if pass.run < stale.run {
                let twin = Twin { run: stale.run, was_turned_away: false };
                self.gate.state().twins.insert(node, twin);
            }
            stale.connections.iter().for_each(|(_, old)| _ = self.swarm.close_connection(*old));
            self.lose(node);
        }
        let peer = self.peers.entry(node).or_insert(Peer::new(id, pass.run));
        peer.connections.push((Way::of(endpoint), connection));
        if !endpoint.is_relayed() {
            let is_member = pass.standing.role != Role::Client;
            peer.socket = pass.routes.first().map(|route| route.socket).filter(|_| is_member);
            peer.side = side_of(&pass.routes);
            peer.was_dialled |= endpoint.is_dialer();
        }

        self.serve_bulk(id, connection);
        let behaviour = self.swarm.behaviour_mut();
        for opener in self.dialling.remove(&node).unwrap_or_default() {
            behaviour.streams.open(id, connection, opener);
        }
        let found = pass.routes.first().filter(|_| pass.standing.role != Role::Client);
        for address in found.into_iter().flat_map(|route| route.transports()) {
            behaviour.index.add_address(&id, address);
        }
        let addresses = pass.routes.into_iter().map(Route::encode).collect();
        self.events
            .push_back(Event::Input(Input::Connected { standing: pass.standing, addresses }));
        self.consider_as_relay(node);
        self.offer_junction();
    }

    fn closed(&mut self, id: PeerId, connection: ConnectionId) {
        let Some((node, peer)) =
            node_id(id).and_then(|node| Some((node, self.peers.get_mut(&node)?)))
        else {
            return;
        };
        peer.connections.retain(|(_, open)| *open != connection);
        if peer.connections.is_empty() {
            self.gate.state().passes.remove(&id);
            self.lose(node);
        }
    }

    pub(super) fn unreachable(&mut self, node: NodeId) {
        if !self.peers.contains_key(&node) {
            self.dialling.remove(&node);
            self.lose(node);
        }
    }

    fn lose(&mut self, node: NodeId) {
        self.peers.remove(&node);
        self.links.remove(&node);
        if self.gate.state().is_walled_in {
            self.relays.forget(node);
        }
        self.events.push_back(Event::Input(Input::Disconnected(node)));
    }

    fn addresses_changed(&mut self) {
        self.listening = self.swarm.listeners().filter_map(|it| Route::of(it)?.direct()).collect();
        self.listening.sort();
        self.listening.dedup();
        let addresses = worth_telling(&self.listening);
        for address in addresses.iter().flat_map(|address| Route::from(*address).transports()) {
            self.swarm.add_external_address(address);
        }
        let mut state = self.gate.state();
        (state.addresses, state.relays) = (addresses, self.relays.routes());
        self.events.push_back(Event::Input(Input::Addresses(state.routes())));
    }
}
