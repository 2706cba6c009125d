//! The network: authenticated connections to the pool's nodes, and ways of finding them.

mod address;
mod bulk;
mod events;
pub(crate) mod framing;
mod gate;
mod index;
mod link;
pub(crate) mod probe;
mod reaching;
mod relays;
mod streams;
mod swarm;

use std::{
    collections::{HashMap, VecDeque},
    io, mem,
    net::{IpAddr, SocketAddr},
    sync::Arc,
    time::Duration,
};

use futures::StreamExt;
use libp2p::{
    PeerId, Swarm, TransportError,
    core::ConnectedPoint,
    kad,
    multiaddr::Protocol,
    relay,
    swarm::{
        ConnectionId,
        dial_opts::{DialOpts, PeerCondition},
    },
};
use sord_protocol::{Address, Contact, Input, LookupId};
use sord_trust::{NodeId, Notice, Rejection, Role, SecretKey};
use tokio::sync::oneshot;

pub(crate) use self::{
    address::{Claim, Route},
    gate::{Credentials, Gate, GateState},
    link::Opening,
    streams::Opener,
};
use self::{
    address::{counterpart, peer_id},
    framing::Channel,
    index::Index,
    link::Link,
    relays::Relays,
    swarm::Behaviour,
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
    awaiting_bulk: HashMap<ConnectionId, Opener>,
    links: HashMap<NodeId, Link>,
    relays: Relays,
    index: Index,
    listening: Vec<SocketAddr>,
    /// Whether it has acted on being a twin.
    has_left: bool,
    events: VecDeque<Event>,
}

struct Peer {
    id: PeerId,
    run: u64,
    /// Oldest first.
    connections: Vec<(Way, ConnectionId)>,
    /// Where it is, if it is a member and connected without a relay.
    socket: Option<SocketAddr>,
    /// The address of this machine's that it is reached by.
    side: Option<IpAddr>,

    was_dialled: bool,
    /// Whether it has been told that this node is one.
    knows_junction: bool,
}

/// From worst to best.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Way {
    Relayed,
    Tcp,
    Quic,
}

impl Way {
    fn of(endpoint: &ConnectedPoint) -> Self {
        match endpoint.get_remote_address().iter().any(|part| part == Protocol::QuicV1) {
            _ if endpoint.is_relayed() => Self::Relayed,
            true => Self::Quic,
            false => Self::Tcp,
        }
    }
}

impl Peer {
    /// The newest of the best kind.
    fn best_connection(&self) -> Option<ConnectionId> {
        self.connections.iter().max_by_key(|(way, _)| *way).map(|(_, connection)| *connection)
    }

    fn new(id: PeerId, run: u64) -> Self {
        Self {
            id,
            run,
            connections: Vec::new(),
            socket: None,
            side: None,

            was_dialled: false,
            knows_junction: false,
        }
    }
}

impl Network {
    pub(crate) fn listen(key: &SecretKey, gate: Arc<Gate>, claim: Claim) -> io::Result<Self> {
        let address = claim.address;
        let mut swarm = swarm::build(key, gate.clone(), !address.ip().is_loopback())?;
        // A socket of the other family may cover this one too, so it is tried only once this is free.
        drop(claim);
        let other = counterpart(address);
        for transport in Route::from(address).transports() {
            swarm.listen_on(transport).map_err(|error| match error {
                TransportError::Other(cause) => cause,
                unsupported => io::Error::other(unsupported),
            })?;
        }
        for transport in other.into_iter().flat_map(|other| Route::from(other).transports()) {
            if let Err(error) = swarm.listen_on(transport) {
                tracing::warn!(%error, "cannot listen on the other family of addresses");
            }
        }
        Ok(Self {
            swarm,
            gate,
            peers: HashMap::new(),
            dialling: HashMap::new(),
            awaiting_bulk: HashMap::new(),
            links: HashMap::new(),
            index: Index::default(),
            relays: Relays::default(),
            listening: Vec::new(),
            has_left: false,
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
                route = self.relays.beyond_a_wall() => self.wall_found(route),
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
        if self.links.get(&to).is_none_or(Link::is_closed) {
            let (opener, opened) = oneshot::channel();
            self.links.insert(to, Link::spawn(opened));
            self.open(to, opener, addresses);
        }
        if self.links.get(&to).is_some_and(|link| !link.send(frame)) {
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
            self.peers.get(&to).and_then(|p| Some((p.id, p.best_connection()?)))
        {
            return self.swarm.behaviour_mut().streams.open(peer, connection, opener);
        }
        let waiting = self.dialling.entry(to).or_default();
        waiting.push(opener);
        if waiting.len() == 1 {
            self.dial(Contact { id: to, addresses: addresses() });
        }
    }

    /// A node that needs relays also tries its own, which others behind the same wall may share.
    pub(crate) fn dial(&mut self, contact: Contact) {
        let mut routes: Vec<Route> = contact.addresses.iter().filter_map(Route::decode).collect();
        routes.extend(self.relays.routes().into_iter().filter(|it| it.relay != Some(contact.id)));
        routes.sort();
        routes.dedup_by(|a, b| a == b || (a.relay.is_some() && a.relay == b.relay));
        // The relay is dialled by whatever the index has for it too, which brings TCP in.
        for (relay, socket) in routes.iter().filter_map(|it| Some((peer_id(it.relay?)?, it.socket)))
        {
            for address in Route::from(socket).transports() {
                self.swarm.behaviour_mut().index.add_address(&relay, address);
            }
        }
        let addresses = routes.into_iter().flat_map(Route::transports).collect();
        let options = peer_id(contact.id).map(|peer| {
            let options = DialOpts::peer_id(peer).condition(PeerCondition::Disconnected);
            options.addresses(addresses).extend_addresses_through_behaviour().build()
        });
        if options.is_none_or(|options| self.swarm.dial(options).is_err()) {
            self.unreachable(contact.id);
        }
    }

    /// Dials an address at which some member may be, unless that one is connected.
    pub(crate) fn knock(&mut self, address: SocketAddr) {
        let is_known = self.listening.contains(&address)
            || self.peers.values().any(|peer| peer.socket == Some(address));
        for transport in Route::from(address).transports().filter(|_| !is_known) {
            if let Err(error) = self.swarm.dial(transport) {
                tracing::debug!(%error, %address, "cannot dial");
            }
        }
    }

    /// Takes part in the index and in relaying, and lists this node under `keys`.
    pub(crate) fn serve_as(&mut self, role: Role, keys: Vec<String>) {
        let (mode, status) = match role {
            Role::Client => (kad::Mode::Client, relay::Status::Disable),
            Role::Member | Role::Admin => (kad::Mode::Server, relay::Status::Enable),
        };
        let Behaviour { index, relay, .. } = self.swarm.behaviour_mut();
        index.set_mode(Some(mode));
        relay.set_status(Some(status));
        self.index.set_keys(index, keys);
    }

    pub(crate) fn list(&mut self, key: String) {
        self.index.add_key(&mut self.swarm.behaviour_mut().index, key);
    }

    pub(crate) fn look_up(&mut self, lookup: LookupId, key: &str) {
        self.index.look_up(&mut self.swarm.behaviour_mut().index, lookup, key);
    }

    /// Walks towards a random key. Each node met on the way is reported as connected.
    pub(crate) fn explore(&mut self) {
        self.swarm.behaviour_mut().index.get_closest_peers(crate::random::random::<32>().to_vec());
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
}
