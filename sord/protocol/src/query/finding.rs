//! What one node contributes to a question: its own answer, and word of those that cannot answer.

use serde::{Deserialize, Serialize};
use sord_profiles::{AppId, Bytes, Cores, Facts, Marks, NodeName, Predictor, Requirement};
use sord_trust::{Lineage, NodeId, Role};
use std::time::Duration;

use crate::{
    Address, Answer, Ask, Berth, Card, Contact, Decline, Needs, Provider, Reason, State,
    message::{Finding, Question},
    outbox::Context,
    overlay::Overlay,
    providers::Providers,
};

/// One node in a census.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Sighting {
    pub id: NodeId,
    pub name: NodeName,
    pub role: Role,
    pub presence: Presence,
    pub addresses: Vec<Address>,
    pub cores: Cores,
    pub memory: Bytes,
    pub gpus: u32,
    pub marks: Marks,
    pub labels: std::collections::BTreeMap<String, String>,
    pub lineage: Lineage,
    /// Only a node that answers for itself has any.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub links: Vec<Link>,
}

/// A neighbour, by the start of its id, and whether it is a near one.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Link(pub u64, pub bool);

impl Link {
    pub fn end(id: NodeId) -> u64 {
        u64::from_le_bytes(std::array::from_fn(|index| id.0.0[index]))
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum Presence {
    Present(State),
    /// Still a neighbour of some node, and it did not answer.
    Suspect,
    Absent,
}

/// The keys under which a node is listed in the pool's index: what few nodes are likely to have.
pub fn index_keys(facts: &Facts) -> Vec<String> {
    let labels = facts.labels.iter().map(|(key, value)| format!("{key}={value}"));
    let gpu = (!facts.gpus.is_empty()).then(|| GPU.to_owned());
    labels.chain(gpu).filter(|_| facts.cores.offered > Cores::ZERO).collect()
}

const GPU: &str = "gpu";

/// The key of the nodes that know runs of an application. No label holds a colon before its `=`.
pub(crate) fn application_key(application: AppId) -> String {
    format!("app:{application}")
}

impl Needs {
    fn berth(
        &self,
        facts: &Facts,
        near: impl FnOnce() -> Vec<(NodeId, Duration)>,
    ) -> Option<Box<Berth>> {
        (self.ranks > 0).then(|| {
            Berth { most: self.most_ranks(facts), arch: facts.arch.clone(), near: near() }.into()
        })
    }

    pub(super) fn index_key(&self) -> Option<String> {
        let label = self.require.iter().find_map(Requirement::wanted_label);
        label.or_else(|| (self.gpus > 0).then(|| GPU.to_owned()))
    }
}

/// This node, as a question sees it.
#[derive(Clone, Copy)]
pub(crate) struct Local<'a> {
    pub(crate) overlay: &'a Overlay,
    pub(crate) providers: &'a Providers,
    pub(crate) predictor: &'a Predictor,
    pub(crate) waitlist: &'a crate::contractor::Waitlist,
}

impl Local<'_> {
    pub(super) fn answer(&self, cx: &Context<'_>, keeper: NodeId, ask: &Ask) -> Answer {
        let quote = self.providers.quote(cx.now, keeper, ask);
        Answer {
            contact: self.overlay.own_contact(cx.me),
            name: self.overlay.card().facts.node.clone(),
            verdict: quote.and_then(|bid| self.waitlist.lets_in(keeper, ask).map(|()| bid)),
            runs: ask
                .needs
                .seeking()
                .map(|app| self.predictor.shared(app).into())
                .unwrap_or_default(),
            berth: ask.needs.berth(&self.overlay.card().facts, || {
                let neighbours = self.overlay.by_distance().into_iter();
                neighbours.filter_map(|(id, neighbour)| Some((id, neighbour.round_trip?))).collect()
            }),
        }
    }

    /// This node's own finding, and one for each absent node that it knows.
    pub(super) fn findings(
        &self,
        cx: &Context<'_>,
        origin: NodeId,
        question: &Question,
    ) -> Vec<Finding> {
        let (card, state) = (self.overlay.card(), self.overlay.state());
        let own = match question {
            Question::Quote(_) if card.role == Role::Client => None,
            Question::Quote(ask) => Some(Finding::Answer(self.answer(cx, origin, ask))),
            Question::Census => {
                let alive = self.overlay.views().into_iter().filter(|it| !it.suspect);
                let links = alive.map(|it| Link(Link::end(it.id), it.near)).collect();
                let own = sighting(self.overlay.own_contact(cx.me), card, Presence::Present(state));
                Some(Finding::Sighting(Box::new(Sighting { links, ..own })))
            }
            Question::Profile(name) => (card.facts.is_called(name))
                .then(|| Finding::Profile(self.providers.machine.profile().clone(), state)),
        };
        let absent = self.overlay.absent();
        let absent =
            absent.filter_map(|(id, card)| self.silence(id, card, Presence::Absent, question));
        own.into_iter().chain(absent).collect()
    }

    /// What can be said of a node that is not answering.
    pub(super) fn silence(
        &self,
        id: NodeId,
        card: &Card,
        presence: Presence,
        question: &Question,
    ) -> Option<Finding> {
        match question {
            Question::Census => {
                Some(Finding::Sighting(sighting(self.overlay.contact(id), card, presence).into()))
            }
            Question::Quote(ask) if ask.needs.matches(&card.facts, &card.sketch).is_ok() => {
                let silent = Err(Decline::new(Reason::Absent, "matches, and is not answering"));
                let answer = Answer::new(self.overlay.contact(id), card.facts.node.clone(), silent);
                Some(Finding::Answer(Answer {
                    berth: ask.needs.berth(&card.facts, Vec::new),
                    ..answer
                }))
            }
            Question::Quote(_) | Question::Profile(_) => None,
        }
    }
}

fn sighting(Contact { id, addresses }: Contact, card: &Card, presence: Presence) -> Sighting {
    let facts = &card.facts;
    Sighting {
        id,
        name: facts.node.clone(),
        role: card.role,
        presence,
        addresses,
        cores: facts.cores.offered,
        memory: facts.front.as_ref().map_or(facts.memory.offered, |front| front.total.memory),
        gpus: facts.front.as_ref().map_or(facts.gpus.len() as u32, |front| front.total.gpus),
        marks: facts.benchmark.one_core,
        labels: facts.labels.clone(),
        lineage: card.lineage.clone(),
        links: Vec::new(),
    }
}
