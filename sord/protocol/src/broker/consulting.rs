//! Asking elsewhere before a quote, and holding whatever waits for the answer.

use std::{
    collections::{BTreeMap, VecDeque},
    time::Duration,
};

use sord_profiles::Cores;
use sord_trust::{NodeId, Standing};

use crate::{
    Ask, Decline, Message, Output, Reason, Tally, Time,
    outbox::Context,
    query::{Asker, Reach},
};

/// Less than a sweep or an award waits.
const PATIENCE: Duration = Duration::from_millis(1500);
/// Advice serves a line for this long, unless something changes here.
const FRESH: Duration = Duration::from_secs(2);
const MOST_OPEN: usize = 1024;
const MOST_REMEMBERED: usize = 2048;

/// Pairs an [`Output::Consult`] with its advice.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct ConsultationId(u64);

#[derive(Debug, Clone, PartialEq)]
pub enum Advice {
    /// From a cluster: when it expects such a job to start, if it makes plans; what stands idle;
    /// and how long it lets a job run.
    Queue {
        start: Option<Duration>,
        idle: Cores,
        longest: Option<Duration>,
    },
    /// From the gateway's other pool.
    Bids(Tally),
    Declined(Decline),
}

/// What waits for a quote.
#[derive(Debug)]
pub(crate) enum Held {
    Message(Standing, Message),
    Canvass(Asker, Ask, Reach),
    /// Only the waitlist, which looks by itself.
    Line,
}

#[derive(Debug)]
pub(crate) struct Consultation {
    pub(crate) keeper: NodeId,
    pub(crate) ask: Ask,
    pub(crate) held: Vec<Held>,
    until: Time,
    /// Whether it has to be asked again, once earlier jobs have been forwarded.
    is_parked: bool,
}

#[derive(Debug, Default)]
pub(crate) struct Consultations {
    open: BTreeMap<ConsultationId, Consultation>,
    last: u64,
    /// The advice on which held messages are being answered.
    pub(crate) in_hand: Option<Advice>,
    /// Oldest first, each with when it goes stale.
    recent: VecDeque<(Time, NodeId, Ask, Advice)>,
    /// Whether the parked ones are to be asked again.
    is_stirred: bool,
}

impl Advice {
    pub fn unavailable(why: impl Into<String>) -> Self {
        Self::Declined(Decline::new(Reason::Busy, why))
    }

    /// From a pool that would not even ask its nodes.
    pub fn refused(refusal: crate::Refusal) -> Self {
        let can_wait =
            matches!(refusal, crate::Refusal::Cores { limit, needs, .. } if needs <= limit);
        Self::Declined(Decline::new(
            if can_wait { Reason::Busy } else { Reason::Limit },
            refusal.to_string(),
        ))
    }

    pub fn unfit(why: impl Into<String>) -> Self {
        Self::Declined(Decline::new(Reason::Requirement, why))
    }
}

impl Consultations {
    /// Has `held` wait for advice on `question`. Gives it back if too much is waiting.
    pub(crate) fn begin(
        &mut self,
        cx: &mut Context<'_>,
        (keeper, ask): (NodeId, Ask),
        question: Ask,
        held: Held,
    ) -> Option<Held> {
        let has_room = self.open.len() < MOST_OPEN;
        match self.open.values_mut().find(|it| it.keeper == keeper && it.ask == ask) {
            Some(same) if same.held.len() < MOST_OPEN => same.held.push(held),
            None if has_room => {
                let until = cx.now + PATIENCE;
                self.send(
                    cx,
                    Consultation { keeper, ask, held: vec![held], until, is_parked: false },
                    question,
                );
            }
            _ => return Some(held),
        }
        None
    }

    pub(crate) fn send(&mut self, cx: &mut Context<'_>, consultation: Consultation, question: Ask) {
        self.last += 1;
        self.open
            .insert(ConsultationId(self.last), Consultation { is_parked: false, ..consultation });
        cx.emit(Output::Consult(ConsultationId(self.last), Box::new(question)));
    }

    pub(crate) fn take(&mut self, id: ConsultationId) -> Option<Consultation> {
        self.open.remove(&id)
    }

    pub(crate) fn park(&mut self, id: ConsultationId, consultation: Consultation) {
        self.open.insert(id, Consultation { is_parked: true, ..consultation });
    }

    pub(crate) fn take_stirred(&mut self) -> Vec<Consultation> {
        let is_stirred = std::mem::take(&mut self.is_stirred);
        self.open.extract_if(.., |_, it| is_stirred && it.is_parked).map(|(_, it)| it).collect()
    }

    pub(crate) fn take_overdue(&mut self, now: Time) -> Option<Consultation> {
        let id = *self.open.iter().find(|(_, it)| it.until <= now)?.0;
        self.take(id)
    }

    pub(crate) fn remember(&mut self, now: Time, keeper: NodeId, ask: Ask, advice: Advice) {
        if self.recent.len() == MOST_REMEMBERED {
            self.recent.pop_front();
        }
        self.recent.push_back((now + FRESH, keeper, ask, advice));
    }

    /// Whether there is neither advice on this nor any on its way.
    pub(crate) fn lacks(&self, keeper: NodeId, ask: &Ask) -> bool {
        self.advice(keeper, ask).is_none()
            && !self.open.values().any(|it| it.keeper == keeper && it.ask == *ask)
    }

    pub(super) fn advice(&self, keeper: NodeId, ask: &Ask) -> Option<&Advice> {
        let recent =
            || self.recent.iter().rfind(|it| it.1 == keeper && it.2 == *ask).map(|it| &it.3);
        self.in_hand.as_ref().or_else(recent)
    }

    /// What is known no longer holds, since a job has been forwarded or has ended.
    pub(super) fn outdate(&mut self) {
        self.forget();
        self.is_stirred = true;
    }

    pub(crate) fn forget(&mut self) {
        self.recent.clear();
    }

    /// Says whether any advice has gone stale.
    pub(super) fn expire(&mut self, now: Time) -> bool {
        let stale = self.recent.partition_point(|(until, ..)| *until <= now);
        self.recent.drain(..stale).count() > 0
    }

    pub(super) fn next_wake(&self) -> Option<Time> {
        self.open.values().map(|it| it.until).chain(self.recent.front().map(|it| it.0)).min()
    }
}
