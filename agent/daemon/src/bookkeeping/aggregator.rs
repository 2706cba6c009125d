//! An aggregator's word to the pool: that it is at work, where, and who has reached their limit.

use std::{
    collections::BTreeMap,
    sync::Arc,
    time::{Duration, Instant},
};

use sord_accounting::{Bulletin, Charter, Moment, Period, Post, Totals};
use sord_trust::NodeId;
use tokio::time::sleep;

use super::bulletins::{amend, learn};
use crate::{agent::Agent, clock::moment_now};

/// Its addresses, and a database that others write to, are looked at this often.
const REVIEW: Duration = Duration::from_secs(30);

pub(super) async fn run(agent: Arc<Agent>) {
    let mut board = agent.accounts.board.subscribe();
    let (mut announced, mut has_asked) = (None, false);
    loop {
        let charter = board.borrow_and_update().charter().cloned();
        let is_open = is_open(&agent);
        if let Some(charter) = &charter
            && agent.accounts.is_willing
            && !std::mem::replace(&mut has_asked, true)
            && !is_open
        {
            ask_leave(&agent, charter).await;
        }
        announce(&agent, is_open, &mut announced).await;
        if let Some(charter) = charter.filter(|_| is_open) {
            let started = Instant::now();
            send_totals(&agent, &charter).await;
            // However large the books, summing them takes at most a tenth of a core.
            sleep(started.elapsed() * 9).await;
        }
        tokio::select! {
            _ = board.changed() => {}
            () = agent.accounts.desk.ingested.notified() => {}
            () = sleep(REVIEW), if is_open => {}
        }
    }
}

pub(super) fn is_open(agent: &Agent) -> bool {
    let board = agent.accounts.board.borrow();
    let is_founder = board.charter().is_some_and(|charter| charter.founder == agent.id());
    board.allows(agent.id()) && (is_founder || agent.accounts.is_willing)
}

/// An admin's node needs nobody's leave but its own.
async fn ask_leave(agent: &Arc<Agent>, charter: &Charter) {
    if !agent.gate.is_admin(&agent.certificate)
        || charter.aggregators.len() >= Charter::MOST_AGGREGATORS
    {
        let id = agent.id();
        return tracing::warn!(
            "this node aggregates only once an admin runs `sord policy aggregator {id:.8}`"
        );
    }
    let mut charter = charter.clone();
    charter.aggregators.insert(agent.id());
    let change = format!("allowed {:.8} to aggregate", agent.id());
    if let Err(error) = amend(agent, charter, agent.owner.clone(), change).await {
        tracing::error!(%error, "cannot save the pool's policy");
    }
}

/// An aggregator speaks at each start even if nothing has changed, since that is what tells the
/// nodes to stop backing off.
async fn announce(agent: &Arc<Agent>, is_open: bool, announced: &mut Option<Post>) {
    let is_own = |post: &&sord_trust::Signed<Post>| NodeId(post.signer()) == agent.id();
    let last = agent.accounts.board.borrow().posts().find(is_own).map(|post| Post::clone(post));
    let addresses = agent.gate.state().routes();
    let is_current = match &last {
        Some(last) if is_open => last.addresses == addresses && announced.as_ref() == Some(last),
        last => !is_open && last.as_ref().is_none_or(|last| !last.is_open),
    };
    if is_current {
        return;
    }
    let serial = after(last.map(|last| last.serial));
    let name = agent.accounts.ledger.name().clone();
    let post = announced.insert(Post { serial, name, is_open, addresses }).clone();
    learn(agent, vec![Bulletin::Post(agent.gate.sign(post))]).await;
    if is_open
        && agent.accounts.desk.is_remote()
        && let Err(error) = agent.accounts.desk.call(|_| Ok(())).await
    {
        tracing::error!(%error, "cannot open the accounts; nodes keep their records until it can");
    }
}

async fn send_totals(agent: &Arc<Agent>, charter: &Charter) {
    let Ok(used) = exhausted(agent, charter).await else { return };
    let last = agent.accounts.board.borrow().totals_of(agent.id()).cloned().unwrap_or_default();
    let totals = Totals { serial: after(Some(last.serial)), used };
    let now = moment_now();
    if charter.limits([&totals], now) != charter.limits([&last], now) {
        learn(agent, vec![Bulletin::Totals(agent.gate.sign(totals))]).await;
    }
}

async fn exhausted(
    agent: &Agent,
    charter: &Charter,
) -> Result<BTreeMap<String, (f64, Period, Moment)>, sord_accounting::Error> {
    if charter.periods().is_empty() {
        return Ok(BTreeMap::new());
    }
    let charter = charter.clone();
    agent.accounts.desk.call(move |books| books.exhausted(&charter, moment_now())).await
}

/// The time serves, so that an aggregator whose store was lost still overrules what it said before.
fn after(serial: Option<u64>) -> u64 {
    serial.map_or(0, |serial| serial + 1).max(moment_now() as u64)
}
