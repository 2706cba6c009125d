//! Jobs that wait for room, in one line for each user and set of needs.
//!
//! A line enlists with the nodes that could run its jobs, and they say when they have room. It asks
//! the pool again only rarely, to find nodes that have come since and are not neighbours.

use std::{
    collections::{BTreeMap, VecDeque},
    time::Duration,
};

use sord_profiles::{Bytes, NodeName};
use sord_trust::NodeId;

use crate::{
    Answer, Ask, Card, Contact, JobId, Tally, Time,
    message::{LineId, ToContractor},
    outbox::Context,
};

const FIRST_BACKOFF: Duration = Duration::from_secs(15);
const LONGEST_BACKOFF: Duration = Duration::from_secs(300);
const MOST_ENLISTED: usize = 256;

#[derive(Debug, Default)]
pub(super) struct Queue {
    lines: BTreeMap<LineId, Line>,
}

#[derive(Debug)]
struct Line {
    ask: Ask,
    jobs: VecDeque<JobId>,
    enlisted: BTreeMap<NodeId, (Contact, NodeName)>,
    has_lost_one: bool,
    why: String,
    ask_again: Time,
    backoff: Duration,
}

impl LineId {
    /// Run time is left out and input size is rounded, so that the jobs of one sweep share a line.
    /// All else that a node could decline for counts, or it would offer room that it then refuses.
    pub(crate) fn of(ask: &Ask) -> Self {
        let needs = &ask.needs;
        let memory = (needs.memory, needs.learned_memory());
        let disk = rounded_up(needs.disk).0;
        let mut key = format!("{}\n{} {memory:?} {} {disk}", ask.user, needs.cores, needs.gpus);
        needs.origin.inspect(|origin| key += &format!(" {origin}"));
        needs.booking.inspect(|booking| key += &format!(" in {booking}"));
        needs.checkpointing.as_ref().inspect(|terms| key += &format!(" by {}", terms.by));
        needs.may_leave.then(|| key += " or above");
        needs.passage.as_ref().inspect(|passage| key += &format!(" {passage:?}"));
        needs.unknown.keys().for_each(|name| key += &format!(" {name}"));
        needs.require.iter().for_each(|wanted| key += &format!("\n{wanted}"));
        let hash = blake3::hash(key.as_bytes());
        Self(u64::from_le_bytes(std::array::from_fn(|index| hash.as_bytes()[index])))
    }
}

impl Queue {
    pub(super) fn has_line_for(&self, ask: &Ask) -> bool {
        self.lines.get(&LineId::of(ask)).is_some_and(|line| !line.jobs.is_empty())
    }

    /// A new line asks the pool at `ask_at`, unless [`enlist`](Self::enlist) comes first.
    pub(super) fn push(&mut self, job: JobId, mut ask: Ask, ask_at: Time, at_the_front: bool) {
        ask.needs.disk = rounded_up(ask.needs.disk);
        let line = self.lines.entry(LineId::of(&ask)).or_insert_with(|| Line {
            ask,
            jobs: VecDeque::new(),
            enlisted: BTreeMap::new(),
            has_lost_one: false,
            why: "it waits for a node".into(),
            ask_again: ask_at,
            backoff: FIRST_BACKOFF,
        });
        if at_the_front { line.jobs.push_front(job) } else { line.jobs.push_back(job) }
    }

    /// Has a line that has run empty look for nodes again soon, since it let go of those that asked.
    pub(super) fn hurry(&mut self, now: Time, ask: &Ask) {
        const SOON: Duration = Duration::from_millis(20);
        if let Some(line) = self.lines.get_mut(&LineId::of(ask)).filter(|line| line.has_lost_one) {
            line.ask_again = line.ask_again.min(now + SOON);
        }
    }

    /// Takes no room from `node` until the line has asked the pool again.
    pub(super) fn pass_over(&mut self, now: Time, ask: &Ask, node: NodeId) {
        self.lines.entry(LineId::of(ask)).and_modify(|line| line.lose(now, node));
    }

    pub(super) fn remove(&mut self, job: JobId, ask: &Ask) {
        if let Some(line) = self.lines.get_mut(&LineId::of(ask)) {
            line.jobs.retain(|waiting| *waiting != job);
        }
    }

    /// The next job of a line, for a node that has room. If there is none, the node is told.
    pub(super) fn pop(
        &mut self,
        cx: &mut Context<'_>,
        id: LineId,
        node: NodeId,
    ) -> Option<(JobId, Contact, NodeName)> {
        let next = self.lines.get_mut(&id).and_then(|line| {
            let (contact, name) = line.enlisted.get(&node)?.clone();
            Some((line.jobs.pop_front()?, contact, name))
        });
        if next.is_none() {
            cx.send(node, ToContractor::Delist(id));
            // A job that comes back to this line has to find the node again.
            self.lines.entry(id).and_modify(|line| line.lose(cx.now, node));
        }
        next
    }

    /// Enlists a line with every node in a tally that could run its jobs.
    pub(super) fn enlist(&mut self, cx: &mut Context<'_>, id: LineId, tally: &Tally) {
        let Some(line) = self.lines.get_mut(&id) else { return };
        line.why = why(tally);
        line.ask_again = cx.now + line.backoff;
        line.backoff = (line.backoff * 2).min(LONGEST_BACKOFF);
        line.enlisted.clear();
        line.has_lost_one = false;
        let present = tally.answers.iter().filter(|answer| answer.is_present_match());
        for Answer { contact, name, .. } in present.take(MOST_ENLISTED) {
            line.enlist(cx, id, contact.clone(), name.clone());
        }
    }

    /// Enlists the lines that match a neighbour which gossip shows to have room.
    pub(super) fn notice(&mut self, cx: &mut Context<'_>, contact: &Contact, card: &Card) {
        for (id, line) in self.lines.iter_mut().filter(|(_, line)| !line.jobs.is_empty()) {
            if line.ask.needs.matches(&card.facts, &card.sketch).is_ok() {
                line.enlist(cx, *id, contact.clone(), card.facts.node.clone());
            }
        }
    }

    /// The lines for which the pool is to be asked again.
    pub(super) fn wake(&mut self, now: Time) -> Vec<(LineId, Ask)> {
        self.lines.retain(|_, line| !line.jobs.is_empty() || now < line.ask_again);
        let due = self.lines.iter_mut().filter(|(_, line)| line.ask_again <= now);
        due.map(|(id, line)| {
            line.ask_again = now + line.backoff;
            (*id, line.ask.clone())
        })
        .collect()
    }

    pub(super) fn next_wake(&self) -> Option<Time> {
        self.lines.values().map(|line| line.ask_again).min()
    }

    pub(super) fn contact(&self, node: NodeId) -> Option<&Contact> {
        self.lines.values().find_map(|line| line.enlisted.get(&node)).map(|(contact, _)| contact)
    }

    pub(super) fn why(&self, ask: &Ask) -> Option<&str> {
        self.lines.get(&LineId::of(ask)).map(|line| line.why.as_str())
    }
}

impl Line {
    fn enlist(&mut self, cx: &mut Context<'_>, id: LineId, contact: Contact, name: NodeName) {
        cx.send(contact.id, ToContractor::Enlist { line: id, ask: self.ask.clone().into() });
        self.enlisted.insert(contact.id, (contact, name));
    }

    fn lose(&mut self, now: Time, node: NodeId) {
        self.enlisted.remove(&node);
        self.has_lost_one = true;
        self.ask_again = self.ask_again.min(now + Duration::from_secs(1));
    }
}

/// The disk for which a line asks, which is enough for any of its jobs: at most a sixteenth more
/// than `size`, and the same for all small inputs.
fn rounded_up(size: Bytes) -> Bytes {
    let size = size.max(Bytes::mib(64)).0;
    Bytes(size.checked_next_multiple_of(1 << (size.ilog2() - 4)).unwrap_or(u64::MAX))
}

fn why(tally: &Tally) -> String {
    const NAMED: usize = 4;
    let matching: Vec<&Answer> = tally.answers.iter().filter(|answer| answer.is_match()).collect();
    let mut nodes: Vec<String> = (matching.iter().take(NAMED))
        .map(|answer| match &answer.verdict {
            Ok(_) => answer.name.to_string(),
            Err(decline) => format!("{} ({})", answer.name, decline.reason),
        })
        .collect();
    if matching.len() > NAMED {
        nodes.push(format!("or {} others", matching.len() - NAMED));
    }
    match nodes.is_empty() {
        true => "it waits, and no node that can be reached matches it any more".into(),
        false => format!("it waits for room on {}", nodes.join(", ")),
    }
}
