//! `sord doctor`: what is wrong with this node, and what to do about it.

mod beyond;
mod diagnosis;
mod machine;
mod pool;

use std::{fs, sync::Arc, time::Duration};

use futures::future::join_all;
use sord_host::Disk;
use sord_protocol::NeighbourView;

pub use self::diagnosis::{Diagnosis, Health};
use self::pool::Witness;
use crate::{
    agent::Agent,
    net::{Opening, probe},
};

/// Records wait two seconds for company.
const DELIVERY: Duration = Duration::from_secs(3);
/// For a neighbour that has just died.
const DIALLING: Duration = Duration::from_secs(5);
const MOST_WITNESSES: usize = 16;

pub(crate) async fn examine(agent: &Arc<Agent>) -> Vec<Diagnosis> {
    let read = |node: &sord_protocol::Node| {
        (
            node.profile().clone(),
            node.state(),
            node.neighbours(),
            node.nodes_missed(),
            node.store_failure().map(String::from),
        )
    };
    let (profile, state, neighbours, missed, failure) = agent.node.inspect(read).await;
    let asked = neighbours.iter().filter(|it| !it.suspect).take(MOST_WITNESSES);
    let (witnesses, backlog) = tokio::join!(
        join_all(asked.map(|neighbour| witness(agent, neighbour))),
        agent.accounts.backlog_after(DELIVERY),
    );
    let witnesses: Vec<Witness> = witnesses.into_iter().flatten().collect();

    let store = agent.pool.store();
    let probed = agent
        .disk
        .run(move || {
            let beside = store.parent().into_iter().flat_map(fs::read_dir).flatten().flatten();
            let damaged = beside.map(|file| file.path()).filter(|path| {
                path.file_stem() == store.file_stem()
                    && path
                        .extension()
                        .is_some_and(|it| it.as_encoded_bytes().starts_with(b"damaged-"))
            });
            (Disk::of(&store), damaged.min())
        })
        .await;
    let (disk, set_aside) = probed.unzip();

    let beyond = beyond::examine(agent.beyond.as_ref()).await;
    let gate = agent.gate.state();
    let (role, facts) = (agent.certificate.standing().role, &profile.facts);
    let has_aggregator = agent.accounts.board.borrow().aggregators().next().is_some();
    let own = [
        pool::identity(&gate, &neighbours),
        pool::neighbours(&neighbours, missed),
        pool::reachability(&witnesses, role, agent.listen, gate.relays.len()),
        pool::clock(&witnesses),
        machine::offer(facts, state),
        machine::confinement(facts),
        machine::limits(facts),
        machine::checkpoints(facts, agent.runner.checkpointers()),
        machine::disk(disk),
        machine::store(failure, set_aside.flatten()),
        pool::ledger(backlog, has_aggregator),
    ];
    own.into_iter().chain(beyond).collect()
}

async fn witness(agent: &Agent, neighbour: &NeighbourView) -> Option<Witness> {
    let opened = tokio::time::timeout(DIALLING, agent.node.open(neighbour.id, &Opening::Probe));
    let sight = probe::ask(opened.await.ok()?.ok()?).await.ok()?;
    Some(Witness { name: neighbour.card.facts.node.to_string(), sight })
}
