//! Connections as the agent's transport gives them: dialled on demand, ordered, closed when idle,
//! and slow to notice that the other end has gone.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use rand::RngExt;
use sord_protocol::{Input, Message, Time};
use sord_trust::NodeId;

use super::{
    Event, World,
    tap::{self, Sent, Tap, Traffic},
};

const DIAL_TIMEOUT: Duration = Duration::from_secs(4);
/// How long it takes to notice that nobody is at the other end.
const SILENCE_TIMEOUT: Duration = Duration::from_secs(18);
const CLOSE_WHEN_IDLE: Duration = Duration::from_secs(25);
const STRAGGLING: Duration = Duration::from_secs(10);
/// One for QUIC, and one for the gate.
const HANDSHAKE_ROUND_TRIPS: u32 = 2;

pub struct Network {
    /// A message takes 1 to 5 times this, depending on the pair of hosts.
    pub latency: Duration,
    /// The chance that any one message is lost.
    pub loss: f64,
    /// The chance that it comes again, up to ten seconds later.
    pub duplication: f64,
    /// The chance that it is held up by as much, and so overtaken.
    pub reordering: f64,
    /// These hosts reach each other, and nobody else.
    pub island: BTreeSet<usize>,
    /// Whether lookups are answered.
    pub has_index: bool,
    /// [Kinds](Message::kind) of message, of each of which the next one is lost.
    pub doomed: Vec<&'static str>,
    pub tap: Tap,
    pub traffic: Traffic,
    pub log: Vec<Sent>,
}

/// One agent's connections.
#[derive(Default)]
pub(super) struct Transport {
    connections: BTreeMap<NodeId, Connection>,
    dialling: BTreeSet<usize>,
}

#[derive(Clone, Copy)]
struct Connection {
    peer: usize,
    /// The run of the agent there.
    run: u32,
    /// When the handshake is over.
    ready: Time,
    used: Time,
}

/// What the network brings to a host, from or about a peer.
pub(super) enum Transit {
    Message { from: usize, runs: (u32, u32), message: Message },
    DialFailed { peer: usize },
    TimedOut { peer: usize, run: u32 },
}

impl Default for Network {
    fn default() -> Self {
        Self {
            latency: Duration::from_millis(1),
            loss: 0.0,
            duplication: 0.0,
            reordering: 0.0,
            island: BTreeSet::new(),
            has_index: true,
            doomed: Vec::new(),
            tap: Tap::default(),
            traffic: Traffic::default(),
            log: Vec::new(),
        }
    }
}

impl Network {
    /// How many messages of a [kind](Message::kind) are in the log.
    pub fn count(&self, kind: &str) -> usize {
        self.log.iter().filter(|sent| sent.kind == kind).count()
    }

    pub(super) fn mean_latency(&self) -> Duration {
        self.latency * 3
    }

    /// Fixed for each pair, so that their messages keep their order.
    fn latency_between(&self, from: usize, to: usize) -> Duration {
        self.latency * (1 + ((from + to + from * to) % 5) as u32)
    }

    fn is_doomed(&mut self, message: &Message) -> bool {
        let doomed = self.doomed.iter().position(|kind| *kind == message.kind());
        doomed.map(|index| self.doomed.remove(index)).is_some()
    }
}

impl World {
    pub(super) fn reaches(&self, from: usize, to: usize) -> bool {
        let island = &self.network.island;
        let are_awake = !self.is_asleep(from) && !self.is_asleep(to);
        self.hosts[to].is_up() && are_awake && island.contains(&from) == island.contains(&to)
    }

    pub(super) fn reaches_anyone(&self, host: usize) -> bool {
        let connections = self.hosts[host].agent.iter().map(|agent| &agent.transport.connections);
        connections.flat_map(BTreeMap::values).any(|connection| self.reaches(host, connection.peer))
    }

    pub(super) fn send(&mut self, from: usize, to: NodeId, message: Message) {
        let message = self.pass_the_tap(from, to, message);
        let connection = self.use_connection(from, to).or_else(|| self.dial(from, to));
        let Some(Connection { peer, run, ready, .. }) = connection else { return };
        if !self.network.is_doomed(&message) && !self.rng.random_bool(self.network.loss) {
            let delay = ready.since(self.now) + self.network.latency_between(from, peer);
            let runs = (self.hosts[from].run, run);
            let transit = |message| Event::Transit(Transit::Message { from, runs, message });
            if let Some(later) = self.straggle(self.network.duplication) {
                self.schedule(delay + later, peer, transit(message.clone()));
            }
            let later = self.straggle(self.network.reordering).unwrap_or_default();
            self.schedule(delay + later, peer, transit(message));
        }
    }

    /// With the given chance, a delay that is as likely to be milliseconds as seconds.
    fn straggle(&mut self, chance: f64) -> Option<Duration> {
        (chance > 0.0 && self.rng.random_bool(chance))
            .then(|| STRAGGLING.mul_f64(10_f64.powf(self.rng.random_range(-4.0..0.0))))
    }

    pub(super) fn arrive(&mut self, host: usize, transit: Transit) {
        match transit {
            Transit::Message { from, runs, message } => self.deliver(from, host, runs, message),
            Transit::DialFailed { peer } => {
                if self.transport(host).is_some_and(|transport| transport.dialling.remove(&peer)) {
                    self.input(host, Input::Disconnected(self.hosts[peer].id));
                }
            }
            Transit::TimedOut { peer, run } => {
                let works = self.reaches(host, peer) && self.hosts[peer].is_in(run);
                if !works && self.connection(host, peer).is_some_and(|held| held.run == run) {
                    self.close(host, peer);
                }
            }
        }
    }

    pub(super) fn close_idle_connections(&mut self, host: usize) {
        let Some(agent) = &self.hosts[host].agent else { return };
        let limit = self.tuning.stretched(CLOSE_WHEN_IDLE);
        let is_idle = |connection: &Connection| self.now.since(connection.used) > limit;
        let idle_here = agent.transport.connections.values().filter(|held| is_idle(held));
        let peers = idle_here.map(|connection| connection.peer);
        let idle = peers.filter(|peer| self.connection(*peer, host).is_none_or(is_idle));
        for peer in idle.collect::<Vec<_>>() {
            self.close(host, peer);
        }
    }

    fn pass_the_tap(&mut self, from: usize, to: NodeId, message: Message) -> Message {
        match self.network.traffic.count(self.network.tap, &message) {
            Some(bytes) if self.network.tap == Tap::Log => {
                let (to, kind, decoded) = (self.number(to), message.kind(), tap::decode(&bytes));
                self.network.log.push(Sent { from, to, kind, at: self.now, bytes });
                decoded
            }
            _ => message,
        }
    }

    fn deliver(&mut self, from: usize, to: usize, runs: (u32, u32), message: Message) {
        let (id, (sender, receiver)) = (self.hosts[from].id, runs);
        if !self.reaches(from, to) || !self.hosts[to].is_in(receiver) {
            let timeout = Transit::TimedOut { peer: to, run: receiver };
            self.schedule(SILENCE_TIMEOUT, from, Event::Transit(timeout));
        } else if self.use_connection(to, id).is_some_and(|connection| connection.run == sender) {
            if matches!(message.kind(), "Quote" | "Sweep" | "Award") {
                self.sample(to);
            }
            self.input(to, Input::Message { from: id, message });
        }
    }

    fn dial(&mut self, from: usize, id: NodeId) -> Option<Connection> {
        let to = self.number(id);
        let has_address = !self.node(from).addresses_of(id).is_empty();
        if has_address && self.reaches(from, to) {
            self.connect(from, to);
            self.connect(to, from);
        } else if self.transport(from)?.dialling.insert(to) {
            let after = if has_address { DIAL_TIMEOUT } else { Duration::ZERO };
            self.schedule(after, from, Event::Transit(Transit::DialFailed { peer: to }));
        }
        self.connection(from, to).copied()
    }

    fn connect(&mut self, host: usize, peer: usize) {
        self.hang_up(host, peer);
        let ready = self.now + self.network.latency_between(host, peer) * 2 * HANDSHAKE_ROUND_TRIPS;
        let other = &self.hosts[peer];
        let (id, standing) = (other.id, other.certificate.standing());
        let connection = Connection { peer, run: other.run, ready, used: self.now };
        let connected = Input::Connected { standing, addresses: other.contact().addresses };
        if let Some(transport) = self.transport(host) {
            transport.connections.insert(id, connection);
            transport.dialling.remove(&peer);
            self.input_after(Duration::ZERO, host, connected);
        }
    }

    fn close(&mut self, host: usize, peer: usize) {
        self.hang_up(host, peer);
        self.hang_up(peer, host);
    }

    fn hang_up(&mut self, host: usize, peer: usize) {
        let id = self.hosts[peer].id;
        if self.transport(host).is_some_and(|transport| transport.connections.remove(&id).is_some())
        {
            self.input_after(Duration::ZERO, host, Input::Disconnected(id));
        }
    }

    fn use_connection(&mut self, host: usize, peer: NodeId) -> Option<Connection> {
        let now = self.now;
        let connection = self.transport(host)?.connections.get_mut(&peer)?;
        connection.used = now;
        Some(*connection)
    }

    fn connection(&self, host: usize, peer: usize) -> Option<&Connection> {
        self.hosts[host].agent.as_ref()?.transport.connections.get(&self.hosts[peer].id)
    }

    fn transport(&mut self, host: usize) -> Option<&mut Transport> {
        self.hosts[host].agent.as_mut().map(|agent| &mut agent.transport)
    }
}
