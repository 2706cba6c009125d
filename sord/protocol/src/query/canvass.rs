//! One query for bids, which widens only as far as it has to: some neighbours, then either the
//! nodes that the index lists for a scarce requirement or a few at random, then the whole pool.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use rand::seq::IndexedRandom;
use sord_profiles::{Confidence, Requirement};
use sord_trust::{NodeId, Role};

use super::{Local, LookupId, application_key};
use crate::{
    Answer, Ask, Bid, Merit, Output, Tally, Time, message::Inquiry, outbox::Context, overlay::NEAR,
};

const FAR_ASKED: usize = 3;
const MOST_INDEXED_ASKED: usize = 8;
/// With the neighbours, that is twelve questions and twelve answers.
const ASKED_AT_RANDOM: usize = 5;
/// The best of this many bids is taken however poor: the whole pool would seldom do much better.
const AMPLE_CHOICE: usize = 8;
/// Added to four round trips. A busy node may take this long to be scheduled.
const SLACK: Duration = Duration::from_millis(100);
/// For a lookup, or for nodes that must first be dialled.
const STRANGERS: Duration = Duration::from_millis(300);
/// More, for a node that has to ask a cluster or a domain.
const CONSULTING: Duration = Duration::from_millis(500);
/// For the one node that a job names, since nobody else can answer.
const NAMED: Duration = Duration::from_secs(2);

/// How far a query goes, unless its job names a node.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum Reach {
    /// Until some bid is good enough.
    AsNeeded,
    Everyone,
}

#[derive(Debug)]
pub(super) struct Canvass {
    pub(super) ask: Arc<Ask>,
    id: u64,
    me: NodeId,
    reach: Reach,
    stage: Stage,
    until: Time,
    asked: BTreeSet<NodeId>,
    awaited: BTreeSet<NodeId>,
    answers: BTreeMap<NodeId, Answer>,
}

#[derive(Debug, Clone, Copy, PartialEq)]
enum Stage {
    Neighbours,
    LookingUp,
    Strangers,
    Everyone,
}

pub(super) enum Next {
    Wait,
    Sweep,
    Done,
}

impl Canvass {
    pub(super) fn start(
        cx: &mut Context<'_>,
        local: Local<'_>,
        id: u64,
        ask: Ask,
        reach: Reach,
    ) -> Self {
        let mut canvass = Self {
            ask: Arc::new(ask),
            id,
            me: cx.me,
            reach,
            stage: Stage::Neighbours,
            until: cx.now + SLACK,
            asked: BTreeSet::new(),
            awaited: BTreeSet::new(),
            answers: BTreeMap::new(),
        };
        if local.overlay.card().role != Role::Client {
            canvass.record(local.answer(cx, cx.me, &canvass.ask));
        }
        match canvass.named() {
            Some(node) if !local.overlay.addresses_of(node).is_empty() => {
                canvass.ask_all(cx, [node], NAMED);
            }
            _ if reach == Reach::Everyone => {}
            _ => canvass.ask_neighbours(cx, local),
        }
        canvass
    }

    /// A node's own word outweighs another's report that it is absent.
    pub(super) fn record(&mut self, answer: Answer) {
        let id = answer.contact.id;
        if answer.is_absence() {
            self.answers.entry(id).or_insert(answer);
        } else {
            self.asked.insert(id);
            self.awaited.remove(&id);
            self.answers.insert(id, answer);
        }
    }

    pub(super) fn is_own(&self, answer: &Answer) -> bool {
        answer.contact.id == self.me
    }

    pub(super) fn give_up_on(&mut self, node: NodeId) {
        self.awaited.remove(&node);
    }

    pub(super) fn found(&mut self, cx: &mut Context<'_>, nodes: impl Iterator<Item = NodeId>) {
        if self.stage == Stage::LookingUp {
            self.stage = Stage::Strangers;
            let new = nodes.filter(|node| !self.answers.contains_key(node) && *node != cx.me);
            self.ask_all(cx, new.take(MOST_INDEXED_ASKED).collect::<Vec<_>>(), STRANGERS);
        }
    }

    pub(super) fn advance(&mut self, cx: &mut Context<'_>, local: Local<'_>) -> Next {
        let pending = self.stage == Stage::LookingUp || !self.awaited.is_empty();
        if self.stage == Stage::Everyone || (pending && cx.now < self.until) {
            return Next::Wait;
        }
        let named_has_spoken = self.named().is_some_and(|node| self.answers.contains_key(&node));
        if named_has_spoken {
            return Next::Done;
        }
        let may_stop = self.reach == Reach::AsNeeded;
        // A pool in which everyone is a neighbour is swept sooner than searched.
        let may_search =
            may_stop && self.stage == Stage::Neighbours && local.overlay.is_well_linked();
        if let Some(key) = may_search.then(|| self.worth_looking_up()).flatten() {
            (self.stage, self.until) = (Stage::LookingUp, cx.now + STRANGERS);
            cx.emit(Output::Lookup(LookupId(self.id), key));
            Next::Wait
        } else if may_stop && self.bids().any(|bid| self.is_good_enough(bid)) {
            Next::Done
        } else if may_search && self.wants_a_second_opinion() {
            self.ask_at_random(cx, local);
            self.advance(cx, local)
        } else if may_stop && self.bids().count() >= AMPLE_CHOICE {
            Next::Done
        } else {
            self.stage = Stage::Everyone;
            Next::Sweep
        }
    }

    pub(super) fn next_wake(&self) -> Option<Time> {
        (self.stage != Stage::Everyone).then_some(self.until)
    }

    /// Neighbours that were ruled out without being asked are listed too, with the reason.
    pub(super) fn tally(mut self, local: Local<'_>) -> Tally {
        for (id, neighbour) in local.overlay.by_distance() {
            let card = &neighbour.card;
            if let Err(decline) = self.ask.needs.matches(&card.facts, &card.sketch) {
                let (contact, name) = (local.overlay.contact(id), card.facts.node.clone());
                self.answers.entry(id).or_insert(Answer::new(contact, name, Err(decline)));
            }
        }
        Tally::new(self.asked.len(), self.answers.into_values().collect(), &self.ask.needs)
    }

    /// Asks the near neighbours that could match, and the far ones that gossip shows to be freest.
    fn ask_neighbours(&mut self, cx: &mut Context<'_>, local: Local<'_>) {
        let needs = &self.ask.needs;
        let mut chosen = local.overlay.by_distance();
        chosen.retain(|(_, n)| needs.matches(&n.card.facts, &n.card.sketch).is_ok());
        if let Some(far) = chosen.get_mut(NEAR..) {
            far.sort_by_key(|(_, n)| {
                Reverse((n.state.load.room, n.state.load.unsubscribed.0 as u64))
            });
        }
        chosen.truncate(NEAR + FAR_ASKED);
        let slowest = chosen.iter().filter_map(|(_, neighbour)| neighbour.round_trip).max();
        let timeout = slowest.map_or(STRANGERS, |round_trip| SLACK + round_trip * 4);
        let consults = chosen.iter().any(|(_, neighbour)| neighbour.card.facts.front.is_some());
        let timeout = if consults { timeout + CONSULTING } else { timeout };
        self.ask_all(cx, chosen.into_iter().map(|(id, _)| id), timeout.min(NAMED));
    }

    /// Without these, a busy user would fill the neighbourhood while the rest of the pool idled.
    fn ask_at_random(&mut self, cx: &mut Context<'_>, local: Local<'_>) {
        let unasked: Vec<_> =
            local.overlay.present().filter(|id| !self.asked.contains(id)).collect();
        let chosen: Vec<_> = unasked.sample(cx.rng, ASKED_AT_RANDOM).copied().collect();
        self.stage = Stage::Strangers;
        self.ask_all(cx, chosen, STRANGERS);
    }

    fn ask_all(
        &mut self,
        cx: &mut Context<'_>,
        nodes: impl IntoIterator<Item = NodeId>,
        timeout: Duration,
    ) {
        self.until = cx.now + timeout;
        self.awaited = nodes.into_iter().collect();
        self.asked.extend(&self.awaited);
        for node in &self.awaited {
            cx.send(*node, Inquiry::Quote { query: self.id, ask: self.ask.clone() });
        }
    }

    fn bids(&self) -> impl Iterator<Item = &Bid> {
        self.answers.values().filter_map(|answer| answer.verdict.as_ref().ok())
    }

    /// A job with no deadline that finds no room has to know every node at which it could wait.
    fn wants_a_second_opinion(&self) -> bool {
        self.ask.deadline.is_some() && self.answers.values().any(Answer::is_match)
    }

    fn named(&self) -> Option<NodeId> {
        self.ask
            .needs
            .require
            .iter()
            .filter_map(Requirement::wanted_node)
            .find_map(|n| n.parse().ok())
    }

    /// A requirement that no neighbour meets, or an application that none knows, and without whose
    /// runs nothing can be promised.
    fn worth_looking_up(&self) -> Option<String> {
        let Ask { needs, deadline, confidence, .. } = &*self.ask;
        if !self.answers.values().any(Answer::is_match) {
            return needs.index_key();
        }
        let wants_a_promise = deadline.is_some() && *confidence > Confidence::ANY;
        let is_unknown =
            needs.founded().is_none() && self.answers.values().all(|a| a.runs.is_empty());
        needs.seeking().filter(|_| wants_a_promise && is_unknown).map(application_key)
    }

    /// Whoever takes any odds still wants the best, so a poor bid is a reason to look further.
    fn is_good_enough(&self, bid: &Bid) -> bool {
        if bid.route == crate::Route::Parent {
            return false;
        }
        let is_likely = bid.merit >= Some(Merit::GOOD);
        let starts_at_once = bid.idle.ceil() >= self.ask.needs.cores.ceil();
        self.ask.deadline.is_none()
            || is_likely
            || if bid.is_founded() { self.ask.confidence > Confidence::ANY } else { starts_at_once }
    }
}
