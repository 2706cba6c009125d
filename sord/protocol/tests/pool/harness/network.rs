//! Connections as the agent's transport gives them: dialled on demand, ordered, and slow to notice
//! that the other end has gone.

use std::{collections::BTreeSet, time::Duration};

use rand::RngExt;
use sord_protocol::{Input, LookupId, Message, Time, index_keys};

use super::{Event, Pool, millis};

const DIAL_TIMEOUT: Duration = Duration::from_secs(4);
const IDLE_TIMEOUT: Duration = Duration::from_secs(18);

#[derive(Default)]
pub(crate) struct Network {
    /// The chance that any one message is lost.
    pub(crate) loss: f64,
    /// These hosts reach each other, and nobody else.
    pub(crate) island: BTreeSet<usize>,
    /// Whether lookups are answered.
    pub(crate) has_index: bool,
    /// Kinds of message, of each of which the next one is lost.
    pub(crate) doomed: Vec<&'static str>,
    pub(crate) log: Vec<Sent>,
}

#[derive(Debug, Clone, PartialEq)]
pub(crate) struct Sent {
    pub(crate) from: usize,
    pub(crate) to: usize,
    /// The name of the message's inner variant, such as `Sweep`.
    pub(crate) kind: String,
    at: Time,
    bytes: Vec<u8>,
}

/// What the network brings to a host, from or about a peer.
pub(super) enum Traffic {
    Message { from: usize, runs: (u32, u32), bytes: Vec<u8> },
    DialFailed { peer: usize },
    TimedOut { peer: usize, run: u32 },
}

impl Network {
    pub(crate) fn sent(&self, kind: &'static str) -> impl Iterator<Item = &Sent> {
        self.log.iter().filter(move |sent| sent.kind == kind)
    }

    pub(crate) fn count(&self, kind: &'static str) -> usize {
        self.sent(kind).count()
    }
}

impl Pool {
    pub(super) fn reaches(&self, from: usize, to: usize) -> bool {
        let island = &self.network.island;
        self.hosts[to].is_up() && island.contains(&from) == island.contains(&to)
    }

    pub(super) fn send(&mut self, from: usize, to: usize, message: &Message) {
        let bytes = cbor4ii::serde::to_vec(Vec::new(), message).unwrap();
        let kind = kind_of(&bytes);
        let doomed = self.network.doomed.iter().position(|doomed| *doomed == kind);
        self.network.log.push(Sent { from, to, kind, at: self.now, bytes: bytes.clone() });

        let Some(run) = self.connection(from, to).or_else(|| self.dial(from, to)) else { return };
        if let Some(index) = doomed {
            self.network.doomed.remove(index);
        } else if !self.rng.random_bool(self.network.loss) {
            let message = Traffic::Message { from, runs: (self.hosts[from].run, run), bytes };
            self.schedule(latency(from, to), to, Event::Traffic(message));
        }
    }

    pub(super) fn carry(&mut self, host: usize, traffic: Traffic) {
        match traffic {
            Traffic::Message { from, runs: (sender, receiver), bytes } => {
                if !self.reaches(from, host) || !self.hosts[host].is_in(receiver) {
                    let timeout = Traffic::TimedOut { peer: host, run: receiver };
                    self.schedule(IDLE_TIMEOUT, from, Event::Traffic(timeout));
                } else if self.connection(host, from) == Some(sender) {
                    let message = cbor4ii::serde::from_slice(&bytes).unwrap();
                    self.input(host, Input::Message { from: self.hosts[from].id, message });
                }
            }
            Traffic::DialFailed { peer } => {
                let agent = self.hosts[host].agent.as_mut();
                if agent.is_some_and(|agent| agent.dialling.remove(&peer)) {
                    self.input(host, Input::Disconnected(self.hosts[peer].id));
                }
            }
            Traffic::TimedOut { peer, run } => {
                let works = self.reaches(host, peer) && self.hosts[peer].is_in(run);
                if !works && self.connection(host, peer) == Some(run) {
                    self.hang_up(host, peer);
                    self.hang_up(peer, host);
                }
            }
        }
    }

    pub(super) fn look_up(&mut self, host: usize, lookup: LookupId, key: &str) {
        let listed = self.hosts.iter().filter(|other| {
            index_keys(&other.profile.facts).iter().any(|listed_under| listed_under == key)
        });
        let found = Input::Found(lookup, listed.map(|other| other.contact()).collect());
        if self.network.has_index {
            self.input_after(millis(10), host, found);
        }
    }

    fn connection(&self, host: usize, peer: usize) -> Option<u32> {
        self.hosts[host].agent.as_ref()?.connections.get(&peer).copied()
    }

    /// Gives the run of the agent that answered.
    fn dial(&mut self, from: usize, to: usize) -> Option<u32> {
        let has_address = !self.node(from).addresses_of(self.hosts[to].id).is_empty();
        if has_address && self.reaches(from, to) {
            self.connect(from, to);
            self.connect(to, from);
            return Some(self.hosts[to].run);
        }
        if self.hosts[from].agent.as_mut()?.dialling.insert(to) {
            let after = if has_address { DIAL_TIMEOUT } else { Duration::ZERO };
            self.schedule(after, from, Event::Traffic(Traffic::DialFailed { peer: to }));
        }
        None
    }

    fn connect(&mut self, host: usize, peer: usize) {
        self.hang_up(host, peer);
        let other = &self.hosts[peer];
        let (run, standing) = (other.run, other.certificate.standing());
        let connected = Input::Connected { standing, addresses: other.contact().addresses };
        let agent = self.hosts[host].agent.as_mut().unwrap();
        agent.connections.insert(peer, run);
        agent.dialling.remove(&peer);
        self.input_after(Duration::ZERO, host, connected);
    }

    fn hang_up(&mut self, host: usize, peer: usize) {
        let agent = self.hosts[host].agent.as_mut();
        if agent.is_some_and(|agent| agent.connections.remove(&peer).is_some()) {
            self.input_after(Duration::ZERO, host, Input::Disconnected(self.hosts[peer].id));
        }
    }
}

/// From 1 to 5 ms, and fixed for each pair, so that their messages keep their order.
fn latency(from: usize, to: usize) -> Duration {
    millis(1 + ((from + to + from * to) % 5) as u64)
}

/// A message is a map of one name, which holds a name or another such map.
fn kind_of(bytes: &[u8]) -> String {
    const MAP_OF_ONE: u8 = 0xa1;
    fn name(bytes: &[u8]) -> (&[u8], &[u8]) {
        let text = bytes.strip_prefix(&[MAP_OF_ONE]).unwrap_or(bytes);
        text[1..].split_at(usize::from(text[0] & 0x1f))
    }
    let (_machine, inner) = name(bytes);
    String::from_utf8(name(inner).0.into()).unwrap()
}
