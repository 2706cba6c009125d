//! Questions to the pool: queries for bids, the census, and requests for a profile.

mod canvass;
mod finding;
mod sweep;

use std::{
    collections::{BTreeMap, VecDeque, btree_map::Entry},
    mem,
    sync::Arc,
};

use rand::RngExt;
use sord_trust::{NodeId, Role};

pub use self::finding::{Link, Presence, Sighting, index_keys};
pub(crate) use self::{
    canvass::Reach,
    finding::{Local, application_key},
};
use self::{
    canvass::{Canvass, Next},
    sweep::Sweeps,
};
use crate::{
    Ask, JobId, Reply, RequestId, Tally, Time, Tuning,
    message::{Finding, Inquiry, LineId, Question},
    outbox::Context,
};

/// Pairs a lookup with its result.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct LookupId(u64);

/// Who wants the bids.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum Asker {
    Request(RequestId),
    Job(JobId),
    /// A job that has a node, and may leave it.
    Move(JobId),
    Line(LineId),
    /// One class of a workflow's tasks, in the survey with this number.
    Class(u64, usize),
}

#[derive(Debug, Default)]
pub(crate) struct Queries {
    tuning: Tuning,
    canvasses: BTreeMap<u64, (Asker, Canvass)>,
    /// Each canvass that has a sweep under way, with those that will share its findings.
    sweeping: BTreeMap<u64, Vec<u64>>,
    /// Sweeps that a user asked for, and whether each is a census.
    surveys: BTreeMap<u64, (RequestId, bool)>,
    sweeps: Sweeps,
    tallies: VecDeque<(Asker, Tally)>,
}

impl Queries {
    pub(crate) fn new(tuning: Tuning) -> Self {
        Self { tuning, ..Self::default() }
    }

    pub(crate) fn canvass(
        &mut self,
        cx: &mut Context<'_>,
        local: Local<'_>,
        asker: Asker,
        ask: Ask,
        reach: Reach,
    ) {
        let id = cx.rng.random();
        let reach = if self.tuning.asks_everyone { Reach::Everyone } else { reach };
        self.canvasses.insert(id, (asker, Canvass::start(cx, local, id, ask, reach)));
        self.advance(cx, local, id);
    }

    pub(crate) fn survey(
        &mut self,
        cx: &mut Context<'_>,
        local: Local<'_>,
        request: RequestId,
        question: Question,
    ) {
        let query = cx.rng.random();
        self.surveys.insert(query, (request, question == Question::Census));
        self.sweep(cx, local, query, question);
    }

    pub(crate) fn receive(
        &mut self,
        cx: &mut Context<'_>,
        local: Local<'_>,
        (from, role): (NodeId, Role),
        inquiry: Inquiry,
    ) {
        match inquiry {
            Inquiry::Quote { query, ask } => {
                let answer = Box::new(local.answer(cx, from, &ask));
                let referral = answer.is_poor().then(|| local.overlay.referral(cx)).flatten();
                cx.send(from, Inquiry::Quoted { query, answer, referral });
            }
            Inquiry::Quoted { query, answer, .. } => {
                let speaks_for_itself = answer.contact.id == from && role != Role::Client;
                if let Some((_, canvass)) =
                    self.canvasses.get_mut(&query).filter(|_| speaks_for_itself)
                {
                    canvass.record(*answer);
                    self.advance(cx, local, query);
                }
            }
            Inquiry::Sweep { sweep, question } => {
                self.sweeps.join(cx, local, from, sweep, question)
            }
            Inquiry::Echo(mut echo) => {
                // A client runs nothing and relays nothing, so it has no bids to bring.
                echo.findings.retain(|finding| {
                    role != Role::Client || !matches!(finding, Finding::Answer(_))
                });
                self.sweeps.echo(cx, local, from, echo);
            }
        }
        self.conclude_sweeps(cx, local);
    }

    pub(crate) fn found(
        &mut self,
        cx: &mut Context<'_>,
        local: Local<'_>,
        lookup: LookupId,
        nodes: &[NodeId],
    ) {
        if let Some((_, canvass)) = self.canvasses.get_mut(&lookup.0) {
            canvass.found(cx, nodes.iter().copied());
            self.advance(cx, local, lookup.0);
        }
    }

    pub(crate) fn disconnected(&mut self, cx: &mut Context<'_>, local: Local<'_>, peer: NodeId) {
        self.canvasses.values_mut().for_each(|(_, canvass)| canvass.give_up_on(peer));
        self.sweeps.disconnected(cx, peer);
        self.wake(cx, local);
    }

    pub(crate) fn wake(&mut self, cx: &mut Context<'_>, local: Local<'_>) {
        for id in self.canvasses.keys().copied().collect::<Vec<_>>() {
            self.advance(cx, local, id);
        }
        self.sweeps.wake(cx, local);
        self.conclude_sweeps(cx, local);
    }

    pub(crate) fn next_wake(&self) -> Option<Time> {
        let canvasses = self.canvasses.values().filter_map(|(_, canvass)| canvass.next_wake());
        canvasses.chain(self.sweeps.next_wake()).min()
    }

    pub(crate) fn has_joined(&self, sweep: crate::message::SweepId) -> bool {
        self.sweeps.knows(sweep)
    }

    pub(crate) fn poll_tally(&mut self) -> Option<(Asker, Tally)> {
        self.tallies.pop_front()
    }

    fn advance(&mut self, cx: &mut Context<'_>, local: Local<'_>, id: u64) {
        let Entry::Occupied(mut entry) = self.canvasses.entry(id) else { return };
        match entry.get_mut().1.advance(cx, local) {
            Next::Wait => {}
            Next::Sweep => {
                let ask = Ask::clone(&entry.get().1.ask);
                self.ask_everyone(cx, local, id, ask);
            }
            Next::Done => {
                let (asker, canvass) = entry.remove();
                self.tallies.push_back((asker, canvass.tally(local)));
            }
        }
    }

    /// Like jobs with no deadline, to which a stale answer does no harm, share one sweep.
    fn ask_everyone(&mut self, cx: &mut Context<'_>, local: Local<'_>, id: u64, ask: Ask) {
        let is_alike = |other: &u64| {
            ask.deadline.is_none() && self.canvasses.get(other).is_some_and(|(_, c)| *c.ask == ask)
        };
        match self.sweeping.iter_mut().find(|(other, _)| is_alike(other)) {
            Some((_, sharers)) => sharers.push(id),
            None => {
                self.sweeping.insert(id, Vec::new());
                self.sweep(cx, local, id, Question::Quote(ask.into()));
            }
        }
    }

    fn sweep(&mut self, cx: &mut Context<'_>, local: Local<'_>, query: u64, question: Question) {
        self.sweeps.start(cx, local, query, Arc::new(question));
        self.conclude_sweeps(cx, local);
    }

    fn conclude_sweeps(&mut self, cx: &mut Context<'_>, local: Local<'_>) {
        for (query, findings) in mem::take(&mut self.sweeps.finished) {
            if let Some(sharers) = self.sweeping.remove(&query) {
                for id in [query].into_iter().chain(sharers) {
                    self.conclude_canvass(local, id, &findings);
                }
            } else if let Some((request, is_census)) = self.surveys.remove(&query) {
                cx.reply(request, if is_census { census(findings) } else { profiles(findings) });
            }
        }
    }

    fn conclude_canvass(&mut self, local: Local<'_>, id: u64, findings: &[Finding]) {
        let Some((asker, mut canvass)) = self.canvasses.remove(&id) else { return };
        for finding in findings {
            // A broker's own answer stands as it was given, with advice in hand.
            if let Finding::Answer(answer) = finding
                && !(local.providers.broker.is_some() && canvass.is_own(answer))
            {
                canvass.record(answer.clone());
            }
        }
        self.tallies.push_back((asker, canvass.tally(local)));
    }
}

/// One sighting of each node, by name. The most hopeful report of a node is the latest.
fn census(findings: Vec<Finding>) -> Reply {
    let sighting = |finding| match finding {
        Finding::Sighting(sighting) => Some(*sighting),
        _ => None,
    };
    let mut sightings: Vec<Sighting> = findings.into_iter().filter_map(sighting).collect();
    sightings.sort_by_key(|sighting| match sighting.presence {
        Presence::Present(_) => (sighting.id, 0),
        Presence::Suspect => (sighting.id, 1),
        Presence::Absent => (sighting.id, 2),
    });
    sightings.dedup_by_key(|sighting| sighting.id);
    sightings.sort_by(|a, b| a.name.cmp(&b.name));
    Reply::Census(sightings)
}

fn profiles(findings: Vec<Finding>) -> Reply {
    let profile = |finding| match finding {
        Finding::Profile(profile, state) => Some((profile, state)),
        _ => None,
    };
    Reply::Profiles(findings.into_iter().filter_map(profile).collect())
}
