//! The bounded list of nodes that this one has heard of, from which it picks new neighbours.

use std::{cmp::Reverse, collections::BTreeMap, sync::Arc, time::Duration};

use rand::seq::IndexedRandom;
use serde::{Deserialize, Serialize};
use sord_trust::{NodeId, Role};

use super::{Address, Card, Contact};
use crate::{Time, Write, outbox::Context};

/// How many entries of each kind are kept, apart from the neighbours'. Each kind has room of its
/// own, so that no flood of hearsay pushes out a node that was met, nor passers-by one that is away.
const MOST_KEPT: [(Kind, usize); 3] = [(Kind::Absent, 256), (Kind::Met, 32), (Kind::Hearsay, 32)];
/// New entries between one trimming and the next.
const TRIM_EVERY: usize = 16;
const MOST_ADDRESSES: usize = 16;
const DAY: Duration = Duration::from_secs(24 * 3600);
/// Longer than a holiday, so that a laptop is not forgotten while it is away.
const FORGET_AFTER: Duration = Duration::from_secs(30 * 24 * 3600);
const LONGEST_BACKOFF: Duration = Duration::from_secs(60);
/// A node that was only ever hearsay is dropped after this many tries.
const MOST_FAILURES: u32 = 5;

/// A past or present neighbour, as it is kept across restarts.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Remembered {
    pub addresses: Vec<Address>,
    pub card: Arc<Card>,
    pub heard: Time,
}

#[derive(Debug, Default)]
pub(super) struct Directory {
    entries: BTreeMap<NodeId, Entry>,
    untrimmed: usize,
}

#[derive(Debug, Default)]
struct Entry {
    addresses: Vec<Address>,
    role: Option<Role>,
    saved: Option<Remembered>,
    /// It was a neighbour, and has not been heard from since it fell silent or this node started.
    absent: bool,
    linked: bool,
    heard: Time,
    /// When it was last heard, or heard of.
    mentioned: Time,
    failures: u32,
    retry_at: Time,
}

#[derive(Debug, Clone, Copy, PartialEq)]
enum Kind {
    Neighbour,
    Absent,
    Met,
    Hearsay,
}

impl Directory {
    pub(super) fn restore(&mut self, id: NodeId, peer: Remembered) {
        let entry = Entry {
            addresses: peer.addresses.clone(),
            role: Some(peer.card.role),
            absent: true,
            heard: peer.heard,
            mentioned: peer.heard,
            saved: Some(peer),
            ..Entry::default()
        };
        self.entries.insert(id, entry);
    }

    pub(super) fn len(&self) -> usize {
        self.entries.len()
    }

    pub(super) fn addresses_of(&self, id: NodeId) -> &[Address] {
        self.entries.get(&id).map_or(&[], |entry| &entry.addresses)
    }

    /// Notes where a node is said to be.
    pub(super) fn hear_of(&mut self, cx: &mut Context<'_>, contact: Contact) {
        let entry = self.entry(cx, contact.id);
        for address in contact.addresses.into_iter().take(MOST_ADDRESSES) {
            if !entry.addresses.contains(&address) {
                entry.addresses.reserve_exact(1);
                entry.addresses.insert(0, address);
                entry.retry_at = Time::ZERO;
            }
        }
        entry.addresses.truncate(MOST_ADDRESSES);
    }

    /// Notes where a node says that it is.
    pub(super) fn meet(&mut self, cx: &mut Context<'_>, mut contact: Contact, role: Role) {
        let now = cx.now;
        let entry = self.entry(cx, contact.id);
        contact.addresses.truncate(MOST_ADDRESSES);
        entry.addresses = contact.addresses;
        (entry.role, entry.absent, entry.heard, entry.failures) = (Some(role), false, now, 0);
    }

    /// Keeps a neighbour's card. The disk is written only when something has changed.
    pub(super) fn remember(&mut self, cx: &mut Context<'_>, id: NodeId, card: &Arc<Card>) {
        let now = cx.now;
        let entry = self.entry(cx, id);
        (entry.linked, entry.absent, entry.heard, entry.failures) = (true, false, now, 0);
        let current = entry.saved.as_ref().is_some_and(|saved| {
            (&saved.card, &saved.addresses) == (card, &entry.addresses) && now < saved.heard + DAY
        });
        if !current {
            let addresses = entry.addresses.clone();
            entry.saved = Some(Remembered { addresses, card: card.clone(), heard: now });
            cx.store(Write::Peer(id, entry.saved.clone()));
        }
    }

    pub(super) fn rest(&mut self, id: NodeId, until: Time) {
        self.entries.entry(id).and_modify(|entry| (entry.linked, entry.retry_at) = (false, until));
    }

    /// Notes that a node could not be reached, and backs off from it.
    pub(super) fn miss(&mut self, cx: &mut Context<'_>, id: NodeId) {
        let Some(entry) = self.entries.get_mut(&id) else { return };
        entry.failures += 1;
        (entry.linked, entry.absent) = (false, entry.saved.is_some());
        let backoff = Duration::from_millis(250 << entry.failures.min(10));
        entry.retry_at = cx.now + backoff.min(LONGEST_BACKOFF);
        let hopeless = match entry.saved {
            Some(_) => cx.now > entry.heard + FORGET_AFTER,
            None => entry.failures >= MOST_FAILURES,
        };
        if hopeless {
            self.forget(cx, id);
        }
    }

    pub(super) fn forget(&mut self, cx: &mut Context<'_>, id: NodeId) {
        if self.entries.remove(&id).is_some_and(|entry| entry.saved.is_some()) {
            cx.store(Write::Peer(id, None));
        }
    }

    /// The members that could be asked for a link: when that may be, and whether they are absent.
    pub(super) fn candidates(&self) -> impl Iterator<Item = (NodeId, Time, bool)> {
        self.members().map(|(id, entry)| (*id, entry.retry_at, entry.absent))
    }

    /// The members that are thought to be up.
    pub(super) fn present(&self) -> impl Iterator<Item = NodeId> {
        self.members().filter(|(_, entry)| !entry.absent && entry.failures == 0).map(|(id, _)| *id)
    }

    /// A few of those, to pass on to another node.
    pub(super) fn sample(&self, cx: &mut Context<'_>, count: usize) -> Vec<Contact> {
        let present: Vec<_> = self.present().collect();
        let chosen = present.sample(cx.rng, count);
        chosen.map(|id| Contact { id: *id, addresses: self.addresses_of(*id).to_vec() }).collect()
    }

    pub(super) fn absent(&self) -> impl Iterator<Item = (NodeId, &Arc<Card>)> {
        let absent = self.entries.iter().filter(|(_, entry)| entry.absent);
        absent.filter_map(|(id, entry)| Some((*id, &entry.saved.as_ref()?.card)))
    }

    fn members(&self) -> impl Iterator<Item = (&NodeId, &Entry)> {
        self.entries.iter().filter(|(_, entry)| entry.role != Some(Role::Client))
    }

    fn entry(&mut self, cx: &mut Context<'_>, id: NodeId) -> &mut Entry {
        if !self.entries.contains_key(&id) {
            self.untrimmed = (self.untrimmed + 1) % TRIM_EVERY;
            if self.untrimmed == 0 {
                self.trim(cx);
            }
        }
        let entry = self.entries.entry(id).or_default();
        entry.mentioned = cx.now;
        entry
    }

    fn trim(&mut self, cx: &mut Context<'_>) {
        for (kind, most) in MOST_KEPT {
            let alike = self.entries.iter().filter(|(_, entry)| entry.kind() == kind);
            let mut alike: Vec<_> = alike.map(|(id, entry)| (entry.mentioned, *id)).collect();
            alike.sort_unstable_by_key(|(mentioned, id)| (Reverse(*mentioned), *id));
            alike.into_iter().skip(most).for_each(|(_, id)| self.forget(cx, id));
        }
    }
}

impl Entry {
    fn kind(&self) -> Kind {
        match (self.linked, self.absent, self.role) {
            (true, ..) => Kind::Neighbour,
            (_, true, _) => Kind::Absent,
            (_, _, Some(_)) => Kind::Met,
            (_, _, None) => Kind::Hearsay,
        }
    }
}
