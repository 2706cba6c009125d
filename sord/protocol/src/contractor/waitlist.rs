//! The keepers that have jobs waiting for this node, and whose turn is next.
//!
//! Jobs with no deadline wait at their keepers. When room comes, the node offers it to one line at
//! a time, starting with the user who has the least running here. So the pool is not asked again,
//! keepers do not race, and a user with a thousand jobs does not crowd out a user with one.

use std::{collections::BTreeMap, time::Duration};

use sord_trust::NodeId;

use crate::{
    Ask, Decline, Provider, Reason, Time,
    message::{LineId, ToKeeper},
    outbox::Context,
};

/// Room is held this long for the keeper to whom it was offered.
const HOLD: Duration = Duration::from_secs(1);
/// Keepers enlist again more often than this.
const EXPIRY: Duration = Duration::from_secs(600);
/// After smaller jobs have passed it this often, room is saved up for a large one.
const MOST_PASSES: u32 = 16;
const MOST_MISSED_OFFERS: u32 = 3;
const MOST_ENTRIES: usize = 1024;
const MOST_OF_A_KEEPER: usize = 256;

type Key = (NodeId, LineId);

#[derive(Debug, Default)]
pub(crate) struct Waitlist {
    entries: BTreeMap<Key, Entry>,
    /// For whom room is being kept, and until when if it has been offered.
    reserved: Option<(Key, Option<Time>)>,
    offers: u64,
    changed: bool,
}

#[derive(Debug)]
struct Entry {
    ask: Ask,
    enlisted: Time,
    /// The number of the last offer that it had.
    served: u64,
    passed: u32,
    missed: u32,
}

impl Waitlist {
    pub(super) fn enlist(&mut self, now: Time, key: Key, ask: Ask) {
        if let Some(entry) = self.entries.get_mut(&key) {
            (entry.ask, entry.enlisted, entry.missed) = (ask, now, 0);
        } else if self.entries.len() < MOST_ENTRIES
            && self.entries.keys().filter(|(keeper, _)| *keeper == key.0).count() < MOST_OF_A_KEEPER
        {
            self.entries.insert(key, Entry { ask, enlisted: now, served: 0, passed: 0, missed: 0 });
        }
        self.changed = true;
    }

    pub(super) fn delist(&mut self, key: Key) {
        self.entries.remove(&key);
        self.settle(key);
    }

    /// Notes that a keeper has taken up its offer.
    pub(super) fn settle(&mut self, key: Key) {
        self.reserved.take_if(|(reserved, _)| *reserved == key);
        self.entries.entry(key).and_modify(|entry| entry.missed = 0);
        self.changed = true;
    }

    /// A job with no deadline may not take room that is kept for another.
    pub(crate) fn lets_in(&self, keeper: NodeId, ask: &Ask) -> Result<(), Decline> {
        match self.reserved {
            Some((key, _))
                if ask.deadline.is_none()
                    && !has_room_of_its_own(ask)
                    && key != (keeper, LineId::of(ask)) =>
            {
                Err(Decline::new(Reason::Busy, "jobs that were waiting come first"))
            }
            _ => Ok(()),
        }
    }

    /// Offers any room to the next in turn.
    pub(super) fn offer(
        &mut self,
        cx: &mut Context<'_>,
        provider: &impl Provider,
        plan_changed: bool,
    ) {
        self.changed |= plan_changed;
        if let Some((key, Some(until))) = self.reserved {
            if cx.now < until {
                return;
            }
            self.entries.entry(key).and_modify(|entry| entry.missed += 1);
        } else if !self.changed {
            return;
        }
        (self.reserved, self.changed) = (None, false);
        self.entries.retain(|_, e| e.missed < MOST_MISSED_OFFERS && cx.now < e.enlisted + EXPIRY);

        let mut in_turn: Vec<_> = self.entries.iter_mut().collect();
        in_turn.sort_by_cached_key(|(_, e)| {
            (!has_room_of_its_own(&e.ask), provider.cores_of(&e.ask.user), e.served, e.enlisted)
        });
        let mut passed: Vec<&mut Entry> = Vec::new();
        for (&key, entry) in in_turn {
            match provider.quote(cx.now, key.0, &entry.ask) {
                Ok(_) => {
                    self.offers += 1;
                    (entry.served, entry.passed) = (self.offers, 0);
                    passed.into_iter().for_each(|entry| entry.passed += 1);
                    self.reserved = Some((key, Some(cx.now + HOLD)));
                    return cx.send(key.0, ToKeeper::Room(key.1));
                }
                Err(decline)
                    if decline.reason != Reason::Busy || has_room_of_its_own(&entry.ask) => {}
                Err(_) if entry.passed < MOST_PASSES || provider.is_idle() => passed.push(entry),
                Err(_) => return self.reserved = Some((key, None)),
            }
        }
    }

    /// Each with its keeper.
    pub(crate) fn asks(&self) -> impl Iterator<Item = (NodeId, &Ask)> {
        self.entries.iter().map(|((keeper, _), entry)| (*keeper, &entry.ask))
    }

    pub(super) fn next_wake(&self) -> Option<Time> {
        self.reserved?.1
    }
}

fn has_room_of_its_own(ask: &Ask) -> bool {
    ask.needs.is_timed() || ask.needs.booking.is_some()
}
