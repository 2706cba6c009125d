//! Choosing neighbours: making up the number, trading a far one for another, and calling on the
//! absent, which is what heals a partition.

use std::time::Duration;

use rand::seq::IndexedRandom;
use sord_trust::{NodeId, Role};

use super::{NEAR, Overlay, SMALL_POOL, WANTED};
use crate::{Output, Time, message::Gossip, outbox::Context};

/// Links to members. The gap above the wanted number lets a newcomer in without a reshuffle.
const MOST_LINKS: usize = 16;
const MOST_CLIENTS: usize = 256;
/// A client relays nothing, so it needs only enough links to outlive a failure or two.
const WANTED_BY_A_CLIENT: usize = 3;
/// A node that is up answers sooner than this, so another is asked in its place.
const LINK_OVERDUE: Duration = Duration::from_secs(1);
const LINK_TIMEOUT: Duration = Duration::from_secs(5);
const CALL_ON_THE_ABSENT: Duration = Duration::from_secs(5);
/// A new link costs as much as a minute of heartbeats, so the time between two tries at one doubles
/// from the first of these to the second. It starts again when a neighbour is lost.
pub(super) const ROTATION: [Duration; 2] = [Duration::from_secs(60), Duration::from_secs(960)];
/// A link has this long to turn out near.
const PROBATION: Duration = Duration::from_secs(12);
/// A node that has turned a link down is left alone for this long.
const REST: Duration = Duration::from_secs(15);

/// A request for a link.
#[derive(Debug)]
pub(super) struct Asked {
    at: Time,
    overdue: bool,
}

impl Asked {
    fn next_wake(&self) -> Time {
        self.at + if self.overdue { LINK_TIMEOUT } else { LINK_OVERDUE }
    }
}

impl Overlay {
    pub(super) fn repair(&mut self, cx: &mut Context<'_>) {
        let now = cx.now;
        self.age_requests(cx);
        self.ask_for_links(cx, self.shortfall(), |_| true);
        if now >= self.next_call {
            self.next_call = now + self.tuning.stretched(CALL_ON_THE_ABSENT);
            self.ask_for_links(cx, 1, |absent| absent);
            self.prune(cx);
        }
        if now >= self.next_rotation {
            // In a small pool, the links that a node wants reach a good part of it already.
            if (WANTED..=SMALL_POOL).contains(&self.directory.len()) {
                self.rotation = ROTATION[1];
            }
            self.next_rotation = now + self.tuning.stretched(self.rotation);
            self.rotation = (2 * self.rotation).min(ROTATION[1]);
            self.rotate(cx);
        }
    }

    pub(super) fn next_repair(&self) -> Time {
        let candidates = (self.shortfall() > 0).then(|| self.candidates());
        let retries = candidates.into_iter().flatten().map(|(_, at, _)| at);
        let timeouts = self.linking.values().map(Asked::next_wake);
        retries.chain(timeouts).fold(self.next_call.min(self.next_rotation), Time::min)
    }

    pub(super) fn has_room(&self, role: Role) -> bool {
        let members = self.members().count();
        let clients = self.neighbours.len() - members;
        match role {
            Role::Client => self.card.role != Role::Client && clients < MOST_CLIENTS,
            Role::Member | Role::Admin => members < MOST_LINKS,
        }
    }

    /// Whether a node can be taken as a neighbour. A suspect makes way for it, and if it has no
    /// other, so does a neighbour that can spare the link.
    pub(super) fn make_room(&mut self, cx: &mut Context<'_>, role: Role, lonely: bool) -> bool {
        if self.has_room(role) {
            return true;
        }
        if role == Role::Client {
            return false;
        }
        let suspect = self.members().find(|(_, neighbour)| !neighbour.is_alive());
        if let Some((id, _)) = suspect {
            self.bury(cx, id);
            return true;
        }
        let best_linked = self.members().max_by_key(|(_, neighbour)| neighbour.state.links);
        let displaced = best_linked.map(|(id, _)| id).filter(|_| lonely);
        displaced.inspect(|id| self.unlink(cx, *id)).is_some()
    }

    pub(super) fn ask_for_link(&mut self, cx: &mut Context<'_>, id: NodeId) {
        self.linking.insert(id, Asked { at: cx.now, overdue: false });
        cx.send(id, Gossip::Link { card: self.card.clone(), state: self.state() });
    }

    pub(super) fn unlink(&mut self, cx: &mut Context<'_>, id: NodeId) {
        self.drop_link(cx.now, id);
        let peers = self.directory.sample(cx, WANTED);
        cx.send(id, Gossip::Unlink { peers });
    }

    pub(super) fn drop_link(&mut self, now: Time, id: NodeId) {
        self.neighbours.remove(&id);
        self.linking.remove(&id);
        self.directory.rest(id, now + REST);
    }

    /// Drops the oldest far link, if both ends can spare it.
    fn prune(&mut self, cx: &mut Context<'_>) {
        // While nodes are failing, neither end knows how many links it really has.
        let is_calm = cx.now >= self.calm_from && self.members().all(|(_, it)| it.is_alive());
        if !is_calm || self.members().count() <= self.wanted() {
            return;
        }
        let proven = cx.now.before(self.tuning.stretched(PROBATION));
        let far = self.by_distance().into_iter().skip(NEAR);
        let spare = far.filter(|(_, it)| it.state.links as usize > WANTED && it.linked <= proven);
        if let Some((id, _)) = spare.min_by_key(|(_, neighbour)| neighbour.linked) {
            self.unlink(cx, id);
        }
    }

    /// Tries a new link. If that turns out to be near, it stays.
    fn rotate(&mut self, cx: &mut Context<'_>) {
        self.ask_for_links(cx, 1, |absent| !absent);
        // Hearsay names only nodes that are a few links away, which alone would make the pool a
        // chain of cliques.
        let needs_peers = !self.explored || self.candidates().count() < WANTED;
        if needs_peers && self.members().next().is_some() {
            self.explored = true;
            cx.emit(Output::Explore);
        }
    }

    fn age_requests(&mut self, cx: &mut Context<'_>) {
        let now = cx.now;
        self.linking.values_mut().for_each(|asked| asked.overdue = now >= asked.at + LINK_OVERDUE);
        let expired = self.linking.extract_if(.., |_, asked| now >= asked.at + LINK_TIMEOUT);
        for (id, _) in expired.collect::<Vec<_>>() {
            self.directory.miss(cx, id);
        }
    }

    fn ask_for_links(&mut self, cx: &mut Context<'_>, count: usize, suits: fn(bool) -> bool) {
        if count == 0 {
            return;
        }
        let ready = self.candidates().filter(|(_, at, absent)| *at <= cx.now && suits(*absent));
        let ready: Vec<NodeId> = ready.map(|(id, ..)| id).collect();
        for id in ready.sample(cx.rng, count).copied().collect::<Vec<_>>() {
            self.ask_for_link(cx, id);
        }
    }

    fn candidates(&self) -> impl Iterator<Item = (NodeId, Time, bool)> {
        let free =
            |id: &NodeId| !self.neighbours.contains_key(id) && !self.linking.contains_key(id);
        self.directory.candidates().filter(move |(id, ..)| free(id))
    }

    pub(super) fn wanted(&self) -> usize {
        if self.card.role == Role::Client { WANTED_BY_A_CLIENT } else { WANTED }
    }

    /// A node with no link yet asks twice as widely, since those that it remembers may be gone.
    fn shortfall(&self) -> usize {
        let alive = self.members().filter(|(_, neighbour)| neighbour.is_alive()).count();
        let wanted = if alive == 0 { 2 * self.wanted() } else { self.wanted() };
        let expected = self.linking.values().filter(|asked| !asked.overdue).count();
        wanted.saturating_sub(alive + expected)
    }
}
