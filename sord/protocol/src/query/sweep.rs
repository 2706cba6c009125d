//! Asking the whole pool: a flood, and its echo.
//!
//! A node passes a sweep to all its neighbours but the one that it came from, and echoes once each
//! of them has echoed or has sent it the same sweep. So the origin knows when everyone reachable has
//! answered, without knowing who they are, and no node talks to any but its neighbours.

use std::{
    collections::{BTreeMap, BTreeSet},
    mem,
    sync::Arc,
    time::Duration,
};

use sord_trust::{NodeId, Role};

use super::{Local, Presence};
use crate::{
    Time,
    message::{Finding, Inquiry, Question, SweepId},
    outbox::Context,
};

/// After this, a relay passes on what it has, so that a dead neighbour holds nothing up.
const PATIENCE: Duration = Duration::from_millis(150);
/// After this, the origin makes do with what has come.
const TIMEOUT: Duration = Duration::from_secs(2);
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
    /// Where it came from. The origin has none.
    parent: Option<NodeId>,
    question: Arc<Question>,
    awaited: BTreeSet<NodeId>,
    findings: Vec<Finding>,
    started: Time,
    patient: bool,
}

impl Sweeps {
    /// Starts a sweep, or takes part in one that came from `parent`.
    pub(super) fn join(
        &mut self,
        cx: &mut Context<'_>,
        local: Local<'_>,
        id: SweepId,
        parent: Option<NodeId>,
        question: Arc<Question>,
    ) {
        if let Some(from) = parent.filter(|_| self.knows(id)) {
            // Two copies that cross stand for each other's echo.
            if !self.echo(cx, from, id, Vec::new(), true) {
                cx.send(from, Inquiry::Echo { sweep: id, findings: Vec::new(), last: true });
            }
            return;
        }
        let findings = local.findings(cx, id.origin, &question);
        let awaited = BTreeSet::new();
        let mut sweep =
            Sweep { parent, question, awaited, findings, started: cx.now, patient: true };
        if parent.is_none() || local.overlay.card().role != Role::Client {
            sweep.spread(cx, local, id);
        }
        self.open.insert(id, sweep);
        self.advance(cx, id);
    }

    /// Says whether `from` was awaited.
    pub(super) fn echo(
        &mut self,
        cx: &mut Context<'_>,
        from: NodeId,
        id: SweepId,
        findings: Vec<Finding>,
        last: bool,
    ) -> bool {
        let Some(sweep) = self.open.get_mut(&id) else { return false };
        sweep.findings.extend(findings);
        let awaited = last && sweep.awaited.remove(&from);
        self.advance(cx, id);
        awaited
    }

    pub(super) fn disconnected(&mut self, cx: &mut Context<'_>, local: Local<'_>, peer: NodeId) {
        let awaiting = self.open.iter().filter(|(_, sweep)| sweep.awaited.contains(&peer));
        let silences = awaiting.map(|(id, sweep)| (*id, sweep.silence(local, peer)));
        for (id, silence) in silences.collect::<Vec<_>>() {
            self.echo(cx, peer, id, silence.into_iter().collect(), true);
        }
    }

    pub(super) fn wake(&mut self, cx: &mut Context<'_>, local: Local<'_>) {
        self.closed.retain(|_, until| *until > cx.now);
        let due = self.open.iter().filter(|(_, sweep)| sweep.next_wake() <= cx.now);
        for id in due.map(|(id, _)| *id).collect::<Vec<_>>() {
            let Some(sweep) = self.open.get_mut(&id) else { continue };
            if mem::take(&mut sweep.patient) {
                // If they do answer after all, the origin believes them and not this.
                let silent = sweep.awaited.iter().filter_map(|peer| sweep.silence(local, *peer));
                sweep.findings.extend(silent.collect::<Vec<_>>());
            } else {
                sweep.awaited.clear();
            }
            self.advance(cx, id);
        }
    }

    pub(super) fn next_wake(&self) -> Option<Time> {
        self.open.values().map(Sweep::next_wake).min()
    }

    fn knows(&self, id: SweepId) -> bool {
        self.open.contains_key(&id) || self.closed.contains_key(&id)
    }

    fn advance(&mut self, cx: &mut Context<'_>, id: SweepId) {
        let Some(sweep) = self.open.get_mut(&id) else { return };
        let last = sweep.awaited.is_empty();
        match sweep.parent {
            Some(parent) if last || !sweep.patient => {
                while sweep.findings.len() > FINDINGS_PER_ECHO {
                    let findings = sweep.findings.drain(..FINDINGS_PER_ECHO).collect();
                    cx.send(parent, Inquiry::Echo { sweep: id, findings, last: false });
                }
                if last || !sweep.findings.is_empty() {
                    let findings = mem::take(&mut sweep.findings);
                    cx.send(parent, Inquiry::Echo { sweep: id, findings, last });
                }
            }
            None if last => self.finished.push((id.query, mem::take(&mut sweep.findings))),
            _ => {}
        }
        if last {
            self.open.remove(&id);
            if self.closed.len() >= MOST_REMEMBERED {
                let oldest_kept = cx.now + MEMORY / 2;
                self.closed.retain(|_, until| *until > oldest_kept);
            }
            self.closed.insert(id, cx.now + MEMORY);
        }
    }
}

impl Sweep {
    fn spread(&mut self, cx: &mut Context<'_>, local: Local<'_>, id: SweepId) {
        let for_members = matches!(*self.question, Question::Quote(_));
        for (peer, neighbour) in local.overlay.neighbours() {
            if Some(peer) == self.parent || (for_members && !neighbour.is_member()) {
                continue;
            }
            if neighbour.is_alive() {
                self.awaited.insert(peer);
                cx.send(peer, Inquiry::Sweep { sweep: id, question: self.question.clone() });
            } else {
                self.findings.extend(self.silence(local, peer));
            }
        }
    }

    fn silence(&self, local: Local<'_>, peer: NodeId) -> Option<Finding> {
        let card = &local.overlay.neighbour(peer)?.card;
        local.silence(peer, card, Presence::Suspect, &self.question)
    }

    fn next_wake(&self) -> Time {
        self.started + if self.patient { PATIENCE } else { TIMEOUT }
    }
}
