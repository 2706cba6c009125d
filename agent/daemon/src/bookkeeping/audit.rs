//! Gathering the audits of every ledger and every aggregator's books.

use std::{io, sync::Arc, time::Duration};

use futures::{StreamExt, stream};

use sord_accounting::{Audit, Findings, Statement, audit};
use sord_profiles::NodeName;
use sord_protocol::{Contact, Presence, Sighting};
use sord_trust::{Role, Standing};
use tokio::time::timeout;

use super::{Trouble, line::Line};
use crate::{
    accounts::{Answer, Question},
    agent::Agent,
    blocking::blocking,
    net::{Opening, framing, framing::Channel},
};

const AT_ONCE: usize = 16;
const PATIENCE: Duration = Duration::from_secs(300);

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

    let mut all_books = Vec::new();
    for (name, aggregator) in aggregators(agent) {
        let place = format!("{name}'s books");
        match books_of(agent, &aggregator).await {
            Ok(books) => all_books.push((place, aggregator.id, books)),
            Err(trouble) => findings.unchecked.push((place, trouble.to_string())),
        }
    }

    findings.compare(statements, all_books);
    findings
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
