//! The copies of its jobs' checkpoints that a keeper holds: a folder of pieces for each job.

use std::{fs, io, time::Duration};

use sord_protocol::{Digest, Job, JobId, User};
use sord_runner::{Cache, Index};

use crate::{agent::Agent, blocking::blocking, state::PoolFolder};

#[derive(Debug, Clone)]
pub(crate) struct Checkpoints(pub(crate) PoolFolder);

impl Checkpoints {
    pub(crate) fn of(&self, job: JobId) -> Cache {
        Cache::at(self.0.checkpoints().join(job.to_string()))
    }

    /// The index of the one that a job has here. It blocks.
    pub(crate) fn kept(&self, job: &Job) -> Option<Index> {
        Index::read(&self.of(job.id), job.recovery.kept.as_ref()?.checkpoint.index).ok()
    }

    /// It blocks.
    fn discard(&self, job: JobId) {
        match fs::remove_dir_all(self.0.checkpoints().join(job.to_string())) {
            Err(error) if error.kind() != io::ErrorKind::NotFound => {
                tracing::warn!(%job, %error, "cannot delete a job's checkpoints")
            }
            _ => {}
        }
    }
}

/// Deletes those that a crash has left, and those of jobs that were lost longer ago than `age`. Gives
/// the inputs without which the others would be no use.
pub(crate) async fn clear(agent: &Agent, age: Duration) -> Vec<(User, Digest)> {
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
        retire(agent, id).await;
    }
    inputs
}

/// Deletes a job's. If it ended between two attempts, its output so far is first put among the results.
pub(crate) async fn retire(agent: &Agent, id: JobId) {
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
