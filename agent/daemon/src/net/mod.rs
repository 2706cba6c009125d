//! The network: authenticated connections to the pool's nodes, and ways of finding them.

mod address;
pub(crate) mod framing;
mod gate;
mod index;
mod link;
mod streams;
mod swarm;

use std::{
    collections::{HashMap, VecDeque},
    io, mem,
    net::SocketAddr,
    sync::Arc,
    time::Duration,
};

use futures::StreamExt;
use libp2p::{
    PeerId, Swarm, gossipsub, kad, mdns,
    swarm::{ConnectionId, SwarmEvent, dial_opts::DialOpts},
};
use sord_protocol::{Address, Contact, Input, LookupId};
use sord_runner::frame;
use sord_trust::{NodeId, Notice, Rejection, Role, SecretKey};
use tokio::sync::{mpsc, oneshot};
use tokio_util::compat::FuturesAsyncReadCompatExt;

pub(crate) use self::{
    address::{claim, decode, encode},
    gate::{Credentials, Gate},
    link::Opening,
    streams::Opener,
};
use self::{
    address::{node_id, peer_id, socket_of, transports},
    framing::Channel,
    index::Index,
    swarm::{Behaviour, BehaviourEvent},
};

pub(crate) enum Event {
    Input(Input),
    Stream(NodeId, Channel),
    /// A revocation that is news to this node.
    Notice(Notice),
    /// Some node, which may be a stranger, turned this one away.
    Refused(Rejection),
}

pub(crate) struct Network {
    swarm: Swarm<Behaviour>,
    gate: Arc<Gate>,
    peers: HashMap<NodeId, Peer>,
    /// Streams that wait for a connection.
    dialling: HashMap<NodeId, Vec<Opener>>,
    links: HashMap<NodeId, mpsc::Sender<Vec<u8>>>,
    index: Index,
    listening: Vec<SocketAddr>,
    events: VecDeque<Event>,
}

struct Peer {
    id: PeerId,
    run: u64,
    /// Oldest first.
    connections: Vec<ConnectionId>,
}

impl Network {
    pub(crate) fn listen(
        key: &SecretKey,
        gate: Arc<Gate>,
        address: SocketAddr,
    ) -> io::Result<Self> {
        let mut swarm = swarm::build(key, gate.clone(), !address.ip().is_loopback())?;
        for transport in transports(address) {
            swarm.listen_on(transport).map_err(io::Error::other)?;
        }
        Ok(Self {
            swarm,
            gate,
            peers: HashMap::new(),
            dialling: HashMap::new(),
            links: HashMap::new(),
            index: Index::default(),
            listening: Vec::new(),
            events: VecDeque::new(),
        })
    }

    /// Nothing is lost if the future is dropped.
    pub(crate) async fn next(&mut self) -> Event {
        loop {
            if let Some(event) = self.events.pop_front() {
                return event;
            }
            tokio::select! {
                event = self.swarm.select_next_some() => self.on_swarm(event),
                () = self.gate.stirred.notified() => self.on_gate(),
            }
        }
    }

    /// Puts back an event that came too early to be handled.
    pub(crate) fn defer(&mut self, events: Vec<Event>) {
        events.into_iter().rev().for_each(|event| self.events.push_front(event));
    }

    pub(crate) fn send(
        &mut self,
        to: NodeId,
        frame: Vec<u8>,
        addresses: impl FnOnce() -> Vec<Address>,
    ) {
        if self.links.get(&to).is_none_or(mpsc::Sender::is_closed) {
            let (opener, opened) = oneshot::channel();
            self.links.insert(to, link::spawn(opened));
            self.open(to, opener, addresses);
        }
        if self.links.get(&to).is_some_and(|link| link.try_send(frame).is_err()) {
            tracing::debug!(node = ?to, "a message was dropped");
        }
    }

    pub(crate) fn open(
        &mut self,
        to: NodeId,
        opener: Opener,
        addresses: impl FnOnce() -> Vec<Address>,
    ) {
        if let Some((peer, connection)) =
            self.peers.get(&to).and_then(|p| Some((p.id, *p.connections.last()?)))
        {
            return self.swarm.behaviour_mut().streams.open(peer, connection, opener);
        }
        let waiting = self.dialling.entry(to).or_default();
        waiting.push(opener);
        if waiting.len() == 1 {
            self.dial(Contact { id: to, addresses: addresses() });
        }
    }

    pub(crate) fn dial(&mut self, contact: Contact) {
        let addresses = contact.addresses.iter().filter_map(decode).flat_map(transports).collect();
        let options = peer_id(contact.id).map(|peer| {
            let options = DialOpts::peer_id(peer)
                .condition(libp2p::swarm::dial_opts::PeerCondition::Disconnected);
            options.addresses(addresses).extend_addresses_through_behaviour().build()
        });
        if options.is_none_or(|options| self.swarm.dial(options).is_err()) {
            self.unreachable(contact.id);
        }
    }

    /// Dials an address at which some member may be.
    pub(crate) fn knock(&mut self, address: SocketAddr) {
        for transport in
            transports(address).into_iter().filter(|_| !self.listening.contains(&address))
        {
            if let Err(error) = self.swarm.dial(transport) {
                tracing::debug!(%error, %address, "cannot dial");
            }
        }
    }

    /// Takes part in the index, and lists this node under `keys`.
    pub(crate) fn serve_index(&mut self, role: Role, keys: Vec<String>) {
        let kademlia = &mut self.swarm.behaviour_mut().index;
        kademlia.set_mode(Some(if role == Role::Client {
            kad::Mode::Client
        } else {
            kad::Mode::Server
        }));
        self.index.set_keys(kademlia, keys);
    }

    pub(crate) fn list(&mut self, key: String) {
        self.index.add_key(&mut self.swarm.behaviour_mut().index, key);
    }

    pub(crate) fn look_up(&mut self, lookup: LookupId, key: &str) {
        self.index.look_up(&mut self.swarm.behaviour_mut().index, lookup, key);
    }

    /// Walks towards a random key. Each node met on the way is reported as connected.
    pub(crate) fn explore(&mut self) {
        self.swarm.behaviour_mut().index.get_closest_peers(crate::state::random::<32>().to_vec());
    }

    pub(crate) fn expel(&mut self, node: NodeId) {
        if let Some(peer) = peer_id(node) {
            self.swarm.behaviour_mut().index.remove_peer(&peer);
            let _ = self.swarm.disconnect_peer_id(peer);
        }
    }

    /// Lets the last messages out, and tells peers that the connections are over.
    pub(crate) async fn close(mut self) {
        const MOMENT: Duration = Duration::from_millis(30);
        self.links.clear();
        self.linger(MOMENT).await;
        for peer in mem::take(&mut self.peers).into_values() {
            let _ = self.swarm.disconnect_peer_id(peer.id);
        }
        self.linger(MOMENT).await;
    }

    async fn linger(&mut self, time: Duration) {
        let _ = tokio::time::timeout(time, self.swarm.by_ref().count()).await;
    }

    fn on_swarm(&mut self, event: SwarmEvent<BehaviourEvent>) {
        match event {
            SwarmEvent::ConnectionEstablished { peer_id, connection_id, .. } => {
                self.established(peer_id, connection_id)
            }
            SwarmEvent::ConnectionClosed { peer_id, connection_id, .. } => {
                self.closed(peer_id, connection_id)
            }
            SwarmEvent::OutgoingConnectionError { peer_id, error, .. } => {
                tracing::debug!(%error, "a dial failed");
                peer_id.and_then(node_id).inspect(|node| self.unreachable(*node));
            }
            SwarmEvent::NewListenAddr { .. } | SwarmEvent::ExpiredListenAddr { .. } => {
                self.addresses_changed()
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
                        addresses: vec![encode(socket_of(&address)?)],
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

    fn on_gate(&mut self) {
        let mut state = self.gate.state();
        for notice in state.news.drain(..) {
            // It fails if the notice came by gossip, or nobody is there. Each new connection
            // exchanges all notices anyway.
            let _ =
                self.swarm.behaviour_mut().notices.publish(swarm::topic(), frame::to_cbor(&notice));
            self.events.push_back(Event::Notice(notice));
        }
        self.events.extend(state.refusal.take().map(Event::Refused));
    }

    fn established(&mut self, id: PeerId, connection: ConnectionId) {
        let pass = self.gate.state().passes.get(&id).cloned();
        let Some(pass) =
            pass.filter(|pass| !self.gate.state().trust.is_revoked(pass.standing.node))
        else {
            self.swarm.close_connection(connection);
            return;
        };
        let node = pass.standing.node;
        if let Some(stale) = self.peers.get(&node).filter(|peer| peer.run != pass.run) {
            stale.connections.iter().for_each(|old| _ = self.swarm.close_connection(*old));
            self.lose(node);
        }
        let peer =
            self.peers.entry(node).or_insert(Peer { id, run: pass.run, connections: Vec::new() });
        peer.connections.push(connection);

        let behaviour = self.swarm.behaviour_mut();
        for opener in self.dialling.remove(&node).unwrap_or_default() {
            behaviour.streams.open(id, connection, opener);
        }
        if let Some(address) = pass.addresses.first().filter(|_| pass.standing.role != Role::Client)
        {
            transports(*address)
                .into_iter()
                .for_each(|address| _ = behaviour.index.add_address(&id, address));
        }
        let addresses = pass.addresses.into_iter().map(encode).collect();
        self.events
            .push_back(Event::Input(Input::Connected { standing: pass.standing, addresses }));
    }

    fn closed(&mut self, id: PeerId, connection: ConnectionId) {
        let Some((node, peer)) =
            node_id(id).and_then(|node| Some((node, self.peers.get_mut(&node)?)))
        else {
            return;
        };
        peer.connections.retain(|open| *open != connection);
        if peer.connections.is_empty() {
            self.gate.state().passes.remove(&id);
            self.lose(node);
        }
    }

    fn unreachable(&mut self, node: NodeId) {
        if !self.peers.contains_key(&node) {
            self.dialling.remove(&node);
            self.lose(node);
        }
    }

    fn lose(&mut self, node: NodeId) {
        self.peers.remove(&node);
        self.links.remove(&node);
        self.events.push_back(Event::Input(Input::Disconnected(node)));
    }

    /// Loopback is worth telling of only if there is nothing else.
    fn addresses_changed(&mut self) {
        self.listening = self.swarm.listeners().filter_map(socket_of).collect();
        self.listening.sort();
        self.listening.dedup();
        let mut addresses = self.listening.clone();
        if addresses.iter().any(|address| !address.ip().is_loopback()) {
            addresses.retain(|address| !address.ip().is_loopback());
        }
        addresses
            .iter()
            .flat_map(|address| transports(*address))
            .for_each(|a| self.swarm.add_external_address(a));
        self.events.push_back(Event::Input(Input::Addresses(
            addresses.iter().copied().map(encode).collect(),
        )));
        self.gate.state().addresses = addresses;
    }
}
