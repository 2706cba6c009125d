//! Clearing the files that no job needs any more.

use std::{
    fs,
    sync::Arc,
    time::{Duration, SystemTime},
};

use sord_protocol::{Digest, Job, JobId, Node, User};
use tokio::time::sleep;

use crate::{Retention, agent::Agent, blocking::blocking, workflows};

pub(crate) async fn keep_clearing(agent: Arc<Agent>, retention: Retention) {
    loop {
        let mut in_use = clear_checkpoints(&agent, retention.age).await;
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

/// Deletes the checkpoints that a crash has left, and those of jobs that were lost longer ago than `age`. Gives
/// the inputs without which the others would be no use.
async fn clear_checkpoints(agent: &Agent, age: Duration) -> Vec<(User, Digest)> {
    let folder = agent.pool.checkpoints();
    let list = move || {
        let names = fs::read_dir(folder).into_iter().flatten().flatten().map(|it| it.file_name());
        names.filter_map(|name| name.to_str()?.parse().ok()).collect::<Vec<JobId>>()
    };
    let is_recent =
        |job: &Job| job.conclusion().is_some_and(|end| agent.clock.now().since(end.at) < age);
    let (mut inputs, mut crews, mut spare) = (Vec::new(), Vec::new(), Vec::new());
    for id in blocking(list).await {
        match agent.job(id).await {
            Ok(Some(job))
                if job.is_open()
                    || (job.is_resumable() && job.origin().is_none() && is_recent(&job)) =>
            {
                inputs.extend(job.spec.task.inputs.map(|list| (job.spec.user.clone(), list)));
                crews.extend(job.gang.iter().flat_map(|gang| &gang.crews).map(|hand| hand.job));
            }
            Ok(_) => spare.push(id),
            Err(error) => tracing::warn!(%error, "cannot clear old checkpoints"),
        }
    }
    for id in spare.into_iter().filter(|id| !crews.contains(id)) {
        retire_checkpoints(agent, id).await;
    }
    inputs
}

/// Deletes a job's checkpoints. If it ended between two attempts, its output so far is first put among the results.
pub(crate) async fn retire_checkpoints(agent: &Agent, id: JobId) {
    let is_silent = |job: &Job| job.outcome().is_none_or(|outcome| outcome.logs == [0, 0]);
    let job = agent.job(id).await.ok().flatten().filter(is_silent);
    let (checkpoints, results) = (agent.checkpoints.clone(), agent.results.clone());
    let retire = move || {
        if let Some(index) =
            job.and_then(|job| checkpoints.kept(&job)).filter(|_| !results.is_kept(id))
            && let Err(error) = results.salvage(id, |stream| index.log(&checkpoints.of(id), stream))
        {
            tracing::warn!(job = %id, %error, "cannot keep a job's output");
        }
        checkpoints.discard(id);
    };
    blocking(retire).await;
}
