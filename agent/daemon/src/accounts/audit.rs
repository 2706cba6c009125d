//! Auditing every ledger and every aggregator's books, and holding each against the others.

use std::{collections::BTreeMap, io, sync::Arc, time::Duration};

use futures::{StreamExt, stream};
use serde::{Deserialize, Serialize};
use sord_accounting::{Audit, Chain, Fault, Head, Moment, audit};
use sord_profiles::NodeName;
use sord_protocol::{Contact, Presence, Sighting};
use sord_trust::{NodeId, Role, Standing};
use tokio::time::timeout;

use super::{Answer, Heads, Question, Trouble, desk::Line};
use crate::{
    agent::Agent,
    handle::blocking,
    net::{Opening, framing, framing::Channel},
};

const AT_ONCE: usize = 16;
const PATIENCE: Duration = Duration::from_secs(300);

#[derive(Debug, Default)]
pub(crate) struct Findings {
    /// Each store that was checked, with how many records it holds.
    pub(crate) checked: Vec<(String, u64)>,
    /// Each store that was not, with the reason.
    pub(crate) unchecked: Vec<(String, String)>,
    pub(crate) faults: Vec<(String, Fault)>,
}

/// A node's audit of its own ledger.
#[derive(Debug, Serialize, Deserialize)]
struct Statement {
    ledger: Audit,
    /// When the chain that it is writing started.
    current: Moment,
    /// What each aggregator had said that it holds, before the ledger was read.
    delivered: BTreeMap<NodeId, Heads>,
}

pub(crate) async fn serve_audit(
    agent: &Arc<Agent>,
    asker: &Standing,
    channel: &mut Channel,
) -> io::Result<()> {
    if asker.role == Role::Client && asker.node != agent.id() {
        return Err(io::ErrorKind::PermissionDenied.into());
    }
    let (reader, delivered) = (agent.clone(), agent.accounts.delivered.borrow().clone());
    let ledger =
        blocking(move || audit(&mut reader.store.own_reader()?)).await.map_err(io::Error::other)?;
    framing::send(
        channel,
        &Statement { ledger, current: agent.accounts.ledger.started(), delivered },
    )
    .await?;
    framing::receive(channel).await
}

/// The ledgers are read first, so that the books must hold all that those say was delivered.
pub(crate) async fn audit_pool(agent: &Agent, nodes: Vec<Sighting>) -> Findings {
    let mut findings = Findings::default();
    let asked =
        stream::iter(nodes).map(|node| async move { (statement_of(agent, &node).await, node) });
    let mut statements = Vec::new();
    for (statement, node) in asked.buffered(AT_ONCE).collect::<Vec<_>>().await {
        let place = format!("{}'s ledger", node.name);
        match statement {
            Ok(statement) => statements.push((place, node.id, statement)),
            Err(error) => findings.unchecked.push((place, error.to_string())),
        }
    }

    let mut held: Vec<(Chain, Head)> = Vec::new();
    for (name, aggregator) in aggregators(agent) {
        let place = format!("{name}'s books");
        match books_of(agent, &aggregator).await {
            Ok(books) => {
                let owed =
                    statements.iter().flat_map(|(_, node, it)| it.owed(*node, aggregator.id));
                findings.add(&place, &books, &owed.collect::<Vec<_>>());
                held.extend(books.heads);
            }
            Err(trouble) => findings.unchecked.push((place, trouble.to_string())),
        }
    }

    for (place, node, Statement { ledger, current, delivered }) in statements {
        // The current chain may have grown since the ledger was read.
        let closed = held
            .iter()
            .filter(|(chain, _)| chain.node == node && chain.started != current)
            .copied();
        let mut known: Vec<_> =
            delivered.values().flat_map(|heads| chains(node, Some(heads))).chain(closed).collect();
        known.sort_by_key(|(_, head)| head.length);
        findings.add(&place, &ledger, &Vec::from_iter(BTreeMap::from_iter(known)));
    }
    findings
}

impl Statement {
    /// What an aggregator's books should hold of this node's: all that was delivered, and the whole
    /// of any damaged chain, since the rest of that will never come.
    fn owed(&self, node: NodeId, aggregator: NodeId) -> BTreeMap<Chain, Head> {
        let Audit { heads, faults, .. } = &self.ledger;
        let is_damaged = |chain: Chain| faults.iter().any(|fault| fault.chain == Some(chain));
        let mut owed = BTreeMap::from_iter(chains(node, self.delivered.get(&aggregator)));
        for (chain, head) in heads.iter().filter(|(chain, _)| is_damaged(*chain)) {
            if owed.get(chain).is_none_or(|delivered| delivered.length < head.length) {
                owed.insert(*chain, *head);
            }
        }
        owed
    }
}

impl Findings {
    fn add(&mut self, place: &str, audit: &Audit, known_elsewhere: &[(Chain, Head)]) {
        self.checked.push((place.into(), audit.records));
        let faults = audit.faults.iter().cloned().chain(audit.lacks(known_elsewhere));
        self.faults.extend(faults.map(|fault| (place.into(), fault)));
    }
}

async fn statement_of(agent: &Agent, node: &Sighting) -> io::Result<Statement> {
    if !matches!(node.presence, Presence::Present(_)) {
        return Err(io::Error::other("the node is not answering"));
    }
    let contact = Contact { id: node.id, addresses: node.addresses.clone() };
    let mut channel = agent.node.open_at(contact, &Opening::Audit).await?;
    let statement = timeout(PATIENCE, framing::receive_large(&mut channel)).await??;
    framing::send(&mut channel, &()).await.map(|()| statement)
}

async fn books_of(agent: &Agent, aggregator: &Contact) -> Result<Audit, Trouble> {
    match Line::to(agent, aggregator).await?.ask(&Question::Audit).await? {
        Answer::Audit(audit) => Ok(audit),
        _ => Err(Trouble::Beside),
    }
}

fn aggregators(agent: &Agent) -> Vec<(NodeName, Contact)> {
    let board = agent.accounts.board.borrow();
    let names = board.posts().filter(|post| post.is_open).map(|post| post.name.clone());
    let may_ask = agent.certificate.standing().role != Role::Client;
    names.zip(board.aggregators()).filter(|_| may_ask).collect()
}

fn chains(node: NodeId, heads: Option<&Heads>) -> impl Iterator<Item = (Chain, Head)> {
    heads
        .into_iter()
        .flatten()
        .map(move |(started, head)| (Chain { node, started: *started }, *head))
}
