//! Passing bulletins from node to node.
//!
//! Two nodes compare versions when they connect, and a node that has news compares with all that it
//! is connected to. Gossipsub cannot serve here, since it would pass the totals to clients too.

use std::{io, mem, sync::Arc, time::Duration};

use sord_accounting::{Board, Bulletin, Charter, Period, Topic, Versions};
use sord_protocol::{Event, Input, User};
use sord_trust::{NodeId, Standing};
use tokio::time::timeout;

use crate::{
    agent::Agent,
    blocking::blocking,
    clock::moment_now,
    net::{Opening, framing, framing::Channel},
};

const PATIENCE: Duration = Duration::from_secs(10);

/// Asks a peer for what it has that is newer, and so prompts it to do the same.
pub(crate) async fn greet(agent: Arc<Agent>, peer: Standing) {
    let exchange = async {
        let versions = agent.accounts.board.borrow().versions();
        let mut channel = agent.node.open(peer.node, &Opening::Bulletins(versions)).await?;
        let (news, theirs): (Vec<Bulletin>, Versions) = framing::receive(&mut channel).await?;
        let ours = agent.accounts.board.borrow().news_for(peer.role, &theirs);
        framing::send(&mut channel, &ours).await?;
        learn(&agent, news).await;
        // Dropping the stream at once could lose what is unsent.
        framing::receive::<()>(&mut channel).await
    };
    if let Ok(Err(error)) = timeout(PATIENCE, exchange).await {
        tracing::debug!(node = ?peer.node, %error, "bulletins were not compared");
    }
}

pub(crate) async fn serve_bulletins(
    agent: &Arc<Agent>,
    peer: &Standing,
    theirs: Versions,
    channel: &mut Channel,
) -> io::Result<()> {
    let answer = {
        let board = agent.accounts.board.borrow();
        (board.news_for(peer.role, &theirs), board.versions())
    };
    framing::send(channel, &answer).await?;
    learn(agent, timeout(PATIENCE, framing::receive(channel)).await??).await;
    framing::send(channel, &()).await
}

/// Takes in those that are news and validly signed.
pub(super) async fn learn(agent: &Arc<Agent>, bulletins: Vec<Bulletin>) {
    for bulletin in bulletins {
        let is_welcome = |board: &Board| {
            board.is_news(&bulletin) && board.is_genuine(&bulletin, &agent.gate.state().trust)
        };
        if is_welcome(&agent.accounts.board.borrow()) {
            agent.accounts.board.send_if_modified(|board| board.post(&bulletin));
            // If it is not saved, the next connection brings it back.
            let _ = save(agent, bulletin, None)
                .await
                .inspect_err(|error| tracing::warn!(%error, "cannot save the pool's policy"));
        }
    }
}

/// Signs a changed charter, and saves it together with the record of who changed what.
pub(crate) async fn amend(
    agent: &Arc<Agent>,
    mut charter: Charter,
    by: User,
    change: String,
) -> Result<(), sord_accounting::Error> {
    (charter.version, charter.issued) = (charter.version + 1, moment_now());
    let event = Event::Policy { by, version: charter.version, change };
    let bulletin = Bulletin::Charter(agent.gate.signatory(&agent.certificate).decree(charter));
    save(agent, bulletin.clone(), Some(event)).await?;
    agent.accounts.board.send_if_modified(|board| board.post(&bulletin));
    Ok(())
}

/// Passes news on, and keeps the node's limits, its rules and the charter itself in force.
pub(super) async fn uphold(agent: Arc<Agent>) {
    let mut board = agent.accounts.board.subscribe();
    if board.borrow().charter().is_none() && agent.gate.holds_the_authority() {
        let charter = Charter::founded_by(agent.id(), moment_now());
        learn(
            &agent,
            vec![Bulletin::Charter(agent.gate.signatory(&agent.certificate).decree(charter))],
        )
        .await;
    }
    loop {
        let now = moment_now();
        let limits = board.borrow_and_update().limits(now);
        let rules =
            board.borrow().charter().map(|charter| charter.rules.clone()).unwrap_or_default();
        agent.rules.send_if_modified(|known| mem::replace(known, rules) != *known);
        agent.node.input(Input::Limits(Arc::new(limits))).await;
        agent
            .gate
            .peers()
            .into_iter()
            .for_each(|peer| _ = tokio::spawn(greet(agent.clone(), peer)));
        drop_the_revoked(&agent).await;
        // Every period ends at a midnight.
        let _ =
            timeout(Duration::from_millis((Period::Day.end(now) - now) as u64), board.changed())
                .await;
    }
}

/// A newcomer would refuse a charter that a revoked admin had signed, so another admin signs it anew.
async fn drop_the_revoked(agent: &Arc<Agent>) {
    let Some(signed) = agent.accounts.board.borrow().charter().cloned() else { return };
    let is_revoked = |node: NodeId| agent.gate.state().trust.is_revoked(node);
    let mut charter = Charter::clone(&signed);
    charter.aggregators.retain(|node| !is_revoked(*node));
    if agent.gate.is_admin(&agent.certificate)
        && (charter != *signed || is_revoked(NodeId(signed.signer())))
    {
        let amended =
            amend(agent, charter, agent.owner.clone(), "followed a revocation".into()).await;
        let _ =
            amended.inspect_err(|error| tracing::warn!(%error, "cannot save the pool's policy"));
    }
}

async fn save(
    agent: &Arc<Agent>,
    bulletin: Bulletin,
    event: Option<Event>,
) -> Result<(), sord_accounting::Error> {
    let key = match bulletin.topic() {
        Topic::Charter => "charter".into(),
        Topic::Post(node) => format!("post/{node}"),
        Topic::Totals(node) => format!("totals/{node}"),
    };
    let agent = agent.clone();
    blocking(move || agent.accounts.put_bulletin(&agent.store, (&key, &bulletin), event.as_ref()))
        .await
}
