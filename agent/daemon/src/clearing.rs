//! Clearing the files that no job needs any more.

use std::{
    sync::Arc,
    time::{Duration, SystemTime},
};

use sord_protocol::{Digest, Node, User};
use tokio::time::sleep;

use crate::{Retention, agent::Agent, blocking::blocking, checkpoints, workflows};

pub(crate) async fn keep_clearing(agent: Arc<Agent>, retention: Retention) {
    loop {
        let mut in_use = checkpoints::clear(&agent, retention.age).await;
        in_use.extend(agent.node.inspect(manifests_in_use).await);
        let agent = agent.clone();
        let clear = move || {
            let in_use =
                [in_use, agent.loans.outstanding()?, workflows::graphs_of_results(&agent)?];
            agent.results.clear(retention, in_use.concat(), SystemTime::now())
        };
        if let Err(error) = blocking(clear).await {
            tracing::warn!(%error, "cannot clear old files");
        }
        sleep(Duration::from_secs(600)).await;
    }
}

fn manifests_in_use(node: &Node) -> Vec<(User, Digest)> {
    let kept = node.jobs().map(|job| (&job.spec.user, job.spec.task.inputs));
    let running = node.contracts().flat_map(|contract| {
        let outputs = contract.outcome().and_then(|outcome| outcome.outputs);
        [(&contract.user, contract.agreement.order.spec.task.inputs), (&contract.user, outputs)]
    });
    kept.chain(running).filter_map(|(user, manifest)| Some((user.clone(), manifest?))).collect()
}
