//! A node's neighbours, and the gossip among them.
//!
//! Links are symmetric and bounded, as in HyParView. The four with the shortest round trips are
//! near, and stay. The others are far: chosen at random and slowly replaced, they keep the pool
//! connected and its diameter short. Volatile state goes to neighbours only, when it changes and as
//! a heartbeat. A silent neighbour is first suspected and probed, then buried, and after that called
//! on now and then in case it returns.

mod card;
mod directory;
mod neighbour;
mod repair;

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use rand::RngExt;
use sord_profiles::Cores;
use sord_trust::{NodeId, Role};

pub(crate) use self::neighbour::Neighbour;
pub use self::{
    card::{Address, Card, Contact, State},
    directory::Remembered,
    neighbour::NeighbourView,
};
use self::{directory::Directory, neighbour::Step, repair::Asked};
use crate::{Time, Tuning, message::Gossip, outbox::Context};

pub(crate) const NEAR: usize = 4;
/// With seven random links each, a pool of thousands stays connected when half of it fails.
const WANTED: usize = NEAR + 3;
/// In a pool of up to this many, a node soon knows all the others.
const SMALL_POOL: usize = 32;
const HEARTBEAT: Duration = Duration::from_secs(6);
/// A state that stays as it is goes with one heartbeat in so many, in case it was lost.
const BEATS_FOR_A_STATE: u32 = 16;
/// Changes that come faster than this are sent as one.
const GOSSIP_PAUSE: Duration = Duration::from_millis(200);

#[derive(Debug)]
pub(crate) struct Overlay {
    tuning: Tuning,
    card: Arc<Card>,
    addresses: Vec<Address>,
    state: State,
    /// What the neighbours were last told, and when.
    told: (State, Time),
    /// The heartbeats since that last changed.
    beats: u32,
    neighbours: BTreeMap<NodeId, Neighbour>,
    /// Links that were asked for, and not yet answered.
    linking: BTreeMap<NodeId, Asked>,
    directory: Directory,
    next_call: Time,
    next_rotation: Time,
    /// From that to the one after.
    rotation: Duration,
    /// When the loss of a neighbour will be long enough ago to give up a link.
    calm_from: Time,
    /// Whether it has had peers from the index since it started, or last lost a neighbour.
    explored: bool,
}

impl Overlay {
    pub(crate) fn new(
        now: Time,
        card: Card,
        peers: Vec<(NodeId, Remembered)>,
        tuning: Tuning,
    ) -> Self {
        let mut directory = Directory::default();
        for (id, peer) in peers {
            directory.restore(id, peer);
        }
        Self {
            tuning,
            card: Arc::new(card),
            addresses: Vec::new(),
            state: State::default(),
            told: (State::default(), now),
            neighbours: BTreeMap::new(),
            linking: BTreeMap::new(),
            directory,
            next_call: now + tuning.stretched(HEARTBEAT),
            next_rotation: now + HEARTBEAT,
            beats: 0,
            calm_from: now,
            rotation: repair::ROTATION[0],
            explored: false,
        }
    }

    /// Says whether the sender may have room for waiting jobs. Every heartbeat that shows room
    /// counts: a node that idles may have lost a message, or restarted and forgotten who waits.
    pub(crate) fn receive(
        &mut self,
        cx: &mut Context<'_>,
        from: NodeId,
        role: Role,
        gossip: Gossip,
    ) -> bool {
        let shows_room = match &gossip {
            Gossip::Link { state, .. } | Gossip::Linked { state, .. } | Gossip::State(state) => {
                state.load.room > Cores::ZERO
            }
            Gossip::Card(_) => true,
            Gossip::Beat => self.neighbour(from).is_some_and(|it| it.state.load.room > Cores::ZERO),
            _ => false,
        };
        match (gossip, self.neighbours.get_mut(&from)) {
            (Gossip::Link { card, state }, _) => {
                if self.link(cx, from, role, card, state) {
                    let peers = self.directory.sample(cx, WANTED);
                    cx.send(
                        from,
                        Gossip::Linked { card: self.card.clone(), state: self.state(), peers },
                    );
                    self.ping(cx, from);
                }
            }
            (Gossip::Linked { card, state, peers }, _) => {
                self.discover(cx, peers);
                if self.link(cx, from, role, card, state) {
                    self.ping(cx, from);
                }
            }
            (Gossip::Unlink { peers }, _) => {
                self.discover(cx, peers);
                self.drop_link(cx.now, from);
            }
            (Gossip::Leave, _) => self.bury(cx, from),
            (Gossip::Ping(nonce), Some(_)) => cx.send(from, Gossip::Pong(nonce)),
            (Gossip::Pong(nonce), Some(neighbour)) => neighbour.pong(cx.now, nonce),
            (Gossip::State(state), Some(neighbour)) => neighbour.state = state,
            (Gossip::Card(card), Some(neighbour)) => {
                self.directory.remember(cx, from, &card);
                neighbour.card = card;
            }
            (Gossip::Addresses(addresses), Some(_)) => {
                self.directory.hear_of(cx, Contact { id: from, addresses })
            }
            // It takes this node for a neighbour, so one of them has restarted or buried the other.
            (Gossip::State(_) | Gossip::Beat | Gossip::Ping(_), None)
                if !self.linking.contains_key(&from) =>
            {
                // Asking for a link and then turning it down would bring another ping, for ever.
                match self.has_room(role) {
                    true => self.ask_for_link(cx, from),
                    false => self.unlink(cx, from),
                }
            }
            (Gossip::Beat, Some(_)) | (_, None) => {}
        }
        shows_room
    }

    pub(crate) fn hear(&mut self, now: Time, from: NodeId) {
        if let Some(neighbour) = self.neighbours.get_mut(&from) {
            neighbour.hear(now);
        }
    }

    pub(crate) fn connected(&mut self, cx: &mut Context<'_>, contact: Contact, role: Role) {
        self.directory.meet(cx, contact, role);
    }

    pub(crate) fn disconnected(&mut self, cx: &mut Context<'_>, id: NodeId) {
        if let Some(neighbour) = self.neighbours.get_mut(&id) {
            neighbour.suspect();
        } else if self.linking.remove(&id).is_some() {
            self.directory.miss(cx, id);
        }
    }

    pub(crate) fn discover(
        &mut self,
        cx: &mut Context<'_>,
        peers: impl IntoIterator<Item = Contact>,
    ) {
        for contact in peers.into_iter().take(2 * WANTED) {
            if contact.id != cx.me {
                self.directory.hear_of(cx, contact);
            }
        }
    }

    pub(crate) fn expel(&mut self, cx: &mut Context<'_>, id: NodeId) {
        self.drop_link(cx.now, id);
        self.directory.forget(cx, id);
    }

    pub(crate) fn leave(&self, cx: &mut Context<'_>) {
        self.tell_all(cx, &Gossip::Leave);
    }

    pub(crate) fn set_addresses(&mut self, cx: &mut Context<'_>, addresses: Vec<Address>) {
        if self.addresses != addresses {
            self.tell_all(cx, &Gossip::Addresses(addresses.clone()));
            self.addresses = addresses;
        }
    }

    pub(crate) fn set_card(&mut self, cx: &mut Context<'_>, card: Card) {
        if *self.card != card {
            self.card = Arc::new(card);
            self.tell_all(cx, &Gossip::Card(self.card.clone()));
        }
    }

    pub(crate) fn set_state(&mut self, state: State) {
        self.state = state;
    }

    pub(crate) fn forgive(&mut self, now: Time, stall: Duration) {
        self.neighbours.values_mut().for_each(|neighbour| neighbour.forgive(now, stall));
    }

    pub(crate) fn wake(&mut self, cx: &mut Context<'_>) {
        let steps = self
            .neighbours
            .iter_mut()
            .filter_map(|(id, n)| Some((*id, n.step(cx.now, self.tuning)?)));
        for (id, step) in steps.collect::<Vec<_>>() {
            match step {
                Step::Probe => self.ping(cx, id),
                Step::Bury => self.bury(cx, id),
            }
        }
        if cx.now >= self.next_gossip() {
            self.gossip(cx);
        }
        self.repair(cx);
    }

    pub(crate) fn next_wake(&self) -> Time {
        let steps = self.neighbours.values().map(|neighbour| neighbour.next_step(self.tuning));
        steps.fold(self.next_gossip().min(self.next_repair()), Time::min)
    }

    fn next_gossip(&self) -> Time {
        let (told, at) = &self.told;
        *at + if self.state.is_news_since(told) {
            GOSSIP_PAUSE
        } else {
            self.tuning.stretched(HEARTBEAT)
        }
    }

    fn gossip(&mut self, cx: &mut Context<'_>) {
        let heartbeat = cx.now >= self.told.1 + self.tuning.stretched(HEARTBEAT);
        self.beats = if self.state().is_much_as(&self.told.0) { self.beats + 1 } else { 0 };
        let is_in_full = self.beats == 0 || self.beats % BEATS_FOR_A_STATE == 1;
        self.told = (if is_in_full { self.state() } else { self.told.0 }, cx.now);
        self.tell_all(cx, &if is_in_full { Gossip::State(self.told.0) } else { Gossip::Beat });
        // One round trip is measured again at each heartbeat, in the same packet.
        let turn = cx.rng.random_range(0..self.neighbours.len().max(WANTED));
        if let Some((&id, neighbour)) = self.neighbours.iter().nth(turn).filter(|_| heartbeat) {
            self.directory.remember(cx, id, &neighbour.card);
            self.ping(cx, id);
        }
    }

    fn link(
        &mut self,
        cx: &mut Context<'_>,
        id: NodeId,
        role: Role,
        card: Arc<Card>,
        state: State,
    ) -> bool {
        self.linking.remove(&id);
        if !self.neighbours.contains_key(&id) && !self.make_room(cx, role, state.links == 0) {
            self.unlink(cx, id);
            return false;
        }
        // The role is the one that its certificate proves, whatever its card says.
        let card =
            if card.role == role { card } else { Arc::new(Card { role, ..(*card).clone() }) };
        self.directory.remember(cx, id, &card);
        self.neighbours.insert(id, Neighbour::new(cx.now, role, card, state));
        true
    }

    fn bury(&mut self, cx: &mut Context<'_>, id: NodeId) {
        self.neighbours.remove(&id);
        self.directory.miss(cx, id);
        self.calm_from = cx.now + self.tuning.stretched(repair::ROTATION[0]);
        (self.explored, self.rotation) = (false, repair::ROTATION[0]);
        self.next_rotation = self.next_rotation.min(cx.now + self.tuning.stretched(HEARTBEAT));
    }

    fn ping(&mut self, cx: &mut Context<'_>, id: NodeId) {
        let Some(neighbour) = self.neighbours.get_mut(&id) else { return };
        let nonce = cx.rng.random::<u16>().into();
        neighbour.ping = Some((nonce, cx.now));
        cx.send(id, Gossip::Ping(nonce));
    }

    fn tell_all(&self, cx: &mut Context<'_>, gossip: &Gossip) {
        self.neighbours.keys().for_each(|id| cx.send(*id, gossip.clone()));
    }
}

/// What the other machines ask of the overlay.
impl Overlay {
    pub(crate) fn card(&self) -> &Arc<Card> {
        &self.card
    }

    pub(crate) fn state(&self) -> State {
        State { links: self.members().count() as u32, ..self.state }
    }

    pub(crate) fn own_contact(&self, me: NodeId) -> Contact {
        Contact { id: me, addresses: self.addresses.clone() }
    }

    pub(crate) fn contact(&self, id: NodeId) -> Contact {
        Contact { id, addresses: self.addresses_of(id).to_vec() }
    }

    pub(crate) fn addresses_of(&self, id: NodeId) -> &[Address] {
        self.directory.addresses_of(id)
    }

    pub(crate) fn neighbour(&self, id: NodeId) -> Option<&Neighbour> {
        self.neighbours.get(&id)
    }

    pub(crate) fn neighbours(&self) -> impl Iterator<Item = (NodeId, &Neighbour)> {
        self.neighbours.iter().map(|(id, neighbour)| (*id, neighbour))
    }

    /// The members among the neighbours that are not suspected, nearest first.
    pub(crate) fn by_distance(&self) -> Vec<(NodeId, &Neighbour)> {
        let mut members: Vec<_> = self.members().filter(|(_, n)| n.is_alive()).collect();
        members.sort_by_key(|(_, neighbour)| neighbour.round_trip.unwrap_or(Duration::MAX));
        members
    }

    /// The members that it knows of and takes to be up, neighbours or not.
    pub(crate) fn present(&self) -> impl Iterator<Item = NodeId> {
        self.directory.present().filter(|id| self.neighbour(*id).is_none_or(Neighbour::is_alive))
    }

    /// A random member for another node to try. Referrals let a busy keeper's queries wander over a
    /// pool that is too large for it to know.
    pub(crate) fn referral(&self, cx: &mut Context<'_>) -> Option<Contact> {
        (self.directory.len() > SMALL_POOL).then(|| self.directory.sample(cx, 1).pop()).flatten()
    }

    /// The nodes that were neighbours, and went silent or away.
    pub(crate) fn absent(&self) -> impl Iterator<Item = (NodeId, &Arc<Card>)> {
        self.directory.absent()
    }

    pub(crate) fn nodes_known(&self) -> usize {
        self.directory.len()
    }

    pub(crate) fn is_alone(&self) -> bool {
        !self.neighbours.values().any(Neighbour::is_alive)
    }

    /// Whether it has all the links that it wants, so that the pool may reach beyond them.
    pub(crate) fn is_well_linked(&self) -> bool {
        self.members().count() >= self.wanted()
    }

    pub(crate) fn is_linking(&self) -> bool {
        !self.linking.is_empty()
    }

    pub(crate) fn views(&self) -> Vec<NeighbourView> {
        let near: Vec<_> = self.by_distance().into_iter().take(NEAR).map(|(id, _)| id).collect();
        let view = |(id, neighbour): (NodeId, &Neighbour)| NeighbourView {
            id,
            card: neighbour.card.clone(),
            near: near.contains(&id),
            suspect: !neighbour.is_alive(),
            round_trip: neighbour.round_trip,
        };
        self.neighbours().map(view).collect()
    }

    fn members(&self) -> impl Iterator<Item = (NodeId, &Neighbour)> {
        self.neighbours().filter(|(_, neighbour)| neighbour.is_member())
    }
}
