//! One link, and what is known of the node at its other end.

use std::{sync::Arc, time::Duration};

use sord_trust::{NodeId, Role};

use super::{Card, State};
use crate::{Time, Tuning};

/// One missed heartbeat, and three seconds' grace.
const SUSPECT_AFTER: Duration = Duration::from_secs(8);
/// Long enough that an agent which stalls for ten seconds is suspected and no more.
const BURY_AFTER: Duration = Duration::from_secs(20);
/// A suspect is called this often.
const PROBE: Duration = Duration::from_secs(2);

#[derive(Debug)]
pub(crate) struct Neighbour {
    pub(crate) card: Arc<Card>,
    pub(crate) state: State,
    pub(crate) round_trip: Option<Duration>,
    pub(super) role: Role,
    pub(super) linked: Time,
    pub(super) health: Health,
    /// The nonce of the unanswered ping, and when it was sent.
    pub(super) ping: Option<(u64, Time)>,
    heard: Time,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Health {
    Alive,
    Suspect { probed: Time },
}

/// What silence calls for.
pub(super) enum Step {
    Probe,
    Bury,
}

/// A neighbour, for people and metrics.
#[derive(Debug, Clone)]
pub struct NeighbourView {
    pub id: NodeId,
    pub card: Arc<Card>,
    pub near: bool,
    pub suspect: bool,
    pub round_trip: Option<Duration>,
}

impl NeighbourView {
    pub fn kind(&self) -> &'static str {
        match (self.suspect, self.near) {
            (true, _) => "suspect",
            (false, true) => "near",
            (false, false) => "far",
        }
    }
}

impl Neighbour {
    pub(super) fn new(now: Time, role: Role, card: Arc<Card>, state: State) -> Self {
        let health = Health::Alive;
        Self { card, state, round_trip: None, role, linked: now, health, ping: None, heard: now }
    }

    pub(crate) fn is_alive(&self) -> bool {
        self.health == Health::Alive
    }

    pub(crate) fn is_member(&self) -> bool {
        self.role >= Role::Member
    }

    pub(super) fn hear(&mut self, now: Time) {
        (self.heard, self.health) = (now, Health::Alive);
    }

    pub(super) fn suspect(&mut self) {
        if self.is_alive() {
            self.health = Health::Suspect { probed: Time::ZERO };
        }
    }

    /// Time for which this node itself was stalled is not held against anyone.
    pub(super) fn forgive(&mut self, now: Time, stall: Duration) {
        self.heard = now.min(self.heard + stall);
    }

    pub(super) fn pong(&mut self, now: Time, nonce: u64) {
        if let Some((_, sent)) = self.ping.take_if(|(expected, _)| *expected == nonce) {
            // Queues only ever add to a round trip, so a shorter one is believed at once.
            let sample = now.since(sent);
            let smoothed = self.round_trip.map_or(sample, |known| (known * 3 + sample) / 4);
            self.round_trip = Some(smoothed.min(sample));
        }
    }

    pub(super) fn next_step(&self, tuning: Tuning) -> Time {
        match self.health {
            Health::Alive => self.heard + tuning.stretched(SUSPECT_AFTER),
            Health::Suspect { probed } => {
                (probed + tuning.stretched(PROBE)).min(self.heard + tuning.stretched(BURY_AFTER))
            }
        }
    }

    pub(super) fn step(&mut self, now: Time, tuning: Tuning) -> Option<Step> {
        if now < self.next_step(tuning) {
            None
        } else if !self.is_alive() && now >= self.heard + tuning.stretched(BURY_AFTER) {
            Some(Step::Bury)
        } else {
            self.health = Health::Suspect { probed: now };
            Some(Step::Probe)
        }
    }
}
