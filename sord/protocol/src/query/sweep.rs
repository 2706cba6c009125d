//! Asking the whole pool: a flood, and its echo.
//!
//! A node passes a sweep to all its neighbours but the one that it came from, and echoes once each
//! of them has echoed or has sent it the same sweep. So the origin knows when everyone reachable has
//! answered, without knowing who they are, and no node talks to any but its neighbours.
//!
//! A relay that is still waiting says so, and only silence is given up on. A sweep therefore takes
//! as long as the pool is wide and slow, and no longer.
//!
//! A relay that dies takes along the findings of all that it brought in. The origin can tell: where
//! two copies cross on a link, both ends flip the same bits in their echo, so that the bits cancel
//! only if both were heard. If any are left, it sweeps again.

use std::{
    collections::{BTreeMap, btree_map::Entry},
    mem,
    sync::Arc,
    time::Duration,
};

use rand::RngExt;
use sord_trust::{NodeId, Role};

use super::{Link, Local, Presence};
use crate::{
    Time,
    message::{Echo, Finding, Inquiry, Question, SweepId},
    outbox::Context,
};

/// A relay that is still waiting passes on what it has this often, even if that is nothing.
const REPORT: Duration = Duration::from_millis(500);
/// A neighbour is given up on after this much silence, and four round trips.
const SILENCE: Duration = Duration::from_secs(2);
/// No neighbour can hold a sweep up for longer, whatever it says.
const LONGEST: Duration = Duration::from_secs(30);
const MOST_TRIES: u32 = 3;
/// A sweep is known for this long, so that a straggling copy does not set it off again.
const MEMORY: Duration = Duration::from_secs(10);
const MOST_REMEMBERED: usize = 20_000;
const FINDINGS_PER_ECHO: usize = 128;

#[derive(Debug, Default)]
pub(super) struct Sweeps {
    open: BTreeMap<SweepId, Sweep>,
    /// With when each may be forgotten.
    closed: BTreeMap<SweepId, Time>,
    /// This node's own, for the queries that started them.
    pub(super) finished: Vec<(u64, Vec<Finding>)>,
}

#[derive(Debug)]
struct Sweep {
    source: Source,
    question: Arc<Question>,
    /// With when each will be given up on.
    awaited: BTreeMap<NodeId, Time>,
    findings: Vec<Finding>,
    crossings: u64,
    started: Time,
}

#[derive(Debug, Clone, Copy)]
enum Source {
    Own { query: u64, tries: u32 },
    Relayed { parent: NodeId, next_report: Time },
}

impl Sweeps {
    pub(super) fn start(
        &mut self,
        cx: &mut Context<'_>,
        local: Local<'_>,
        query: u64,
        question: Arc<Question>,
    ) {
        let id = SweepId { origin: cx.me, query };
        self.open(cx, local, id, Source::Own { query, tries: 1 }, question);
    }

    pub(super) fn knows(&self, id: SweepId) -> bool {
        self.open.contains_key(&id) || self.closed.contains_key(&id)
    }

    /// Takes part in a sweep, unless it has been here before.
    pub(super) fn join(
        &mut self,
        cx: &mut Context<'_>,
        local: Local<'_>,
        from: NodeId,
        id: SweepId,
        question: Arc<Question>,
    ) {
        if !self.knows(id) {
            let source = Source::Relayed { parent: from, next_report: cx.now + REPORT };
            return self.open(cx, local, id, source, question);
        }
        let echo = Echo { sweep: id, findings: Vec::new(), last: true, crossings: 0 };
        match self.open.get(&id).is_some_and(|sweep| sweep.awaited.contains_key(&from)) {
            // Two copies that cross stand for each other's echo.
            true => self.echo(cx, local, from, Echo { crossings: bits_of(cx.me, from), ..echo }),
            false => cx.send(from, Inquiry::Echo(echo)),
        }
    }

    pub(super) fn echo(
        &mut self,
        cx: &mut Context<'_>,
        local: Local<'_>,
        from: NodeId,
        echo: Echo,
    ) {
        let Some(sweep) = self.open.get_mut(&echo.sweep) else { return };
        sweep.findings.extend(echo.findings);
        match sweep.awaited.entry(from) {
            Entry::Occupied(awaited) if echo.last => {
                awaited.remove();
                sweep.crossings ^= echo.crossings;
            }
            Entry::Occupied(mut awaited) => {
                awaited.insert((cx.now + patience(local, from)).min(sweep.started + LONGEST));
            }
            Entry::Vacant(_) => {}
        }
        self.advance(cx, local, echo.sweep);
    }

    pub(super) fn disconnected(&mut self, cx: &mut Context<'_>, peer: NodeId) {
        for sweep in self.open.values_mut() {
            sweep.awaited.entry(peer).and_modify(|until| *until = cx.now);
        }
    }

    pub(super) fn wake(&mut self, cx: &mut Context<'_>, local: Local<'_>) {
        self.closed.retain(|_, until| *until > cx.now);
        let due = self.open.iter().filter(|(_, sweep)| sweep.next_wake() <= Some(cx.now));
        for id in due.map(|(id, _)| *id).collect::<Vec<_>>() {
            self.open.entry(id).and_modify(|sweep| sweep.give_up_on_the_silent(cx.now, local));
            self.advance(cx, local, id);
        }
    }

    pub(super) fn next_wake(&self) -> Option<Time> {
        self.open.values().filter_map(Sweep::next_wake).min()
    }

    fn open(
        &mut self,
        cx: &mut Context<'_>,
        local: Local<'_>,
        id: SweepId,
        source: Source,
        question: Arc<Question>,
    ) {
        let (findings, awaited) = (local.findings(cx, id.origin, &question), BTreeMap::new());
        let mut sweep =
            Sweep { source, question, awaited, findings, crossings: 0, started: cx.now };
        if sweep.parent().is_none() || local.overlay.card().role != Role::Client {
            sweep.spread(cx, local, id);
        }
        self.open.insert(id, sweep);
        self.advance(cx, local, id);
    }

    fn advance(&mut self, cx: &mut Context<'_>, local: Local<'_>, id: SweepId) {
        let Entry::Occupied(mut open) = self.open.entry(id) else { return };
        open.get_mut().report(cx, id);
        if !open.get().awaited.is_empty() {
            return;
        }
        let Sweep { source, question, findings, crossings, .. } = open.remove();
        self.remember(cx.now, id);
        match source {
            Source::Own { query, tries } if crossings != 0 && tries < MOST_TRIES => {
                let again = SweepId { query: cx.rng.random(), ..id };
                self.open(cx, local, again, Source::Own { query, tries: tries + 1 }, question);
            }
            Source::Own { query, .. } => self.finished.push((query, findings)),
            Source::Relayed { .. } => {}
        }
    }

    fn remember(&mut self, now: Time, id: SweepId) {
        if self.closed.len() >= MOST_REMEMBERED {
            let oldest_kept = now + MEMORY / 2;
            self.closed.retain(|_, until| *until > oldest_kept);
        }
        self.closed.insert(id, now + MEMORY);
    }
}

impl Sweep {
    fn parent(&self) -> Option<NodeId> {
        match self.source {
            Source::Own { .. } => None,
            Source::Relayed { parent, .. } => Some(parent),
        }
    }

    fn spread(&mut self, cx: &mut Context<'_>, local: Local<'_>, id: SweepId) {
        let for_members = matches!(*self.question, Question::Quote(_));
        for (peer, neighbour) in local.overlay.neighbours() {
            if Some(peer) == self.parent() || (for_members && !neighbour.is_member()) {
                continue;
            }
            if neighbour.is_alive() {
                self.awaited.insert(peer, cx.now + patience(local, peer));
                cx.send(peer, Inquiry::Sweep { sweep: id, question: self.question.clone() });
            } else {
                self.note_silence(local, peer);
            }
        }
    }

    fn give_up_on_the_silent(&mut self, now: Time, local: Local<'_>) {
        let silent: Vec<_> = self.awaited.extract_if(.., |_, until| *until <= now).collect();
        silent.into_iter().for_each(|(peer, _)| self.note_silence(local, peer));
    }

    /// If it does answer after all, the origin believes it and not this.
    fn note_silence(&mut self, local: Local<'_>, peer: NodeId) {
        if let Some(neighbour) = local.overlay.neighbour(peer) {
            let silence = local.silence(peer, &neighbour.card, Presence::Suspect, &self.question);
            self.findings.extend(silence);
        }
    }

    /// Passes a relay's findings on, once it has them all or its parent needs a sign of life.
    fn report(&mut self, cx: &mut Context<'_>, sweep: SweepId) {
        let Source::Relayed { parent, next_report } = &mut self.source else { return };
        let last = self.awaited.is_empty();
        if !last && cx.now < *next_report {
            return;
        }
        *next_report = cx.now + REPORT;
        while self.findings.len() > FINDINGS_PER_ECHO {
            let findings = self.findings.split_off(self.findings.len() - FINDINGS_PER_ECHO);
            cx.send(*parent, Inquiry::Echo(Echo { sweep, findings, last: false, crossings: 0 }));
        }
        let (findings, crossings) = (mem::take(&mut self.findings), self.crossings);
        cx.send(*parent, Inquiry::Echo(Echo { sweep, findings, last, crossings }));
    }

    fn next_wake(&self) -> Option<Time> {
        let report = match self.source {
            Source::Own { .. } => None,
            Source::Relayed { next_report, .. } => Some(next_report),
        };
        self.awaited.values().copied().chain(report).min()
    }
}

fn patience(local: Local<'_>, peer: NodeId) -> Duration {
    let round_trip = local.overlay.neighbour(peer).and_then(|neighbour| neighbour.round_trip);
    SILENCE + round_trip.unwrap_or_default() * 4
}

/// The same at both ends of a link, and unlike those of any other. Ids are random already.
fn bits_of(one: NodeId, other: NodeId) -> u64 {
    let odd = |id: NodeId| Link::end(id) | 1;
    odd(one).wrapping_mul(odd(other))
}
