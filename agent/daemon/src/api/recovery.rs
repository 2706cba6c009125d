//! Checkpointing, moving and resuming a job.

use std::time::Duration;

use axum::{Json, http::StatusCode};
use sord_protocol::{JobId, JobSpec, Reply, Request, Wish};
use tokio::sync::Mutex;

use super::{
    caller::Caller,
    failure::{Document, Failure, InPath, Result},
    pool::{is_called, the_one},
    schema::{Job, Migration, Resumption},
    view::view,
};
use crate::{agent::Agent, blocking::blocking};

/// For a lost job's checkpoint to come from its steward.
const HANDOVER: Duration = Duration::from_secs(60);

/// Checkpoint a job now
///
/// It answers once the checkpoint is whole on the keeper's disk.
#[utoipa::path(post, path = "/v1/jobs/{id}/checkpoint", params(("id" = String, Path)), responses((status = 200, body = Job)))]
pub(super) async fn checkpoint(caller: Caller, InPath(id): InPath<String>) -> Result<Json<Job>> {
    view(&caller.agent, grant(&caller, &id, Wish::Checkpoint).await?).await
}

/// Move a job to another node, with no work lost
///
/// It answers once the job runs again, or waits for its turn there. If no node will take it, it is left as it was.
#[utoipa::path(post, path = "/v1/jobs/{id}/migrate", params(("id" = String, Path)), request_body = Migration, responses((status = 200, body = Job)))]
pub(super) async fn migrate(
    caller: Caller,
    InPath(id): InPath<String>,
    Document(to): Document<Migration>,
) -> Result<Json<Job>> {
    if let Some(name) = &to.node {
        let mut nodes = caller.agent.census().await;
        nodes.retain(|node| is_called(name, node.name.as_str(), &node.id.to_string()));
        the_one(nodes, name)?;
    }
    view(&caller.agent, grant(&caller, &id, Wish::Move(to.node)).await?).await
}

/// Try a job again that is lost or unreachable
///
/// It goes on from its last checkpoint, if it has one.
#[utoipa::path(post, path = "/v1/jobs/{id}/recover", params(("id" = String, Path)), request_body = Resumption, responses((status = 200, body = Job)))]
pub(super) async fn recover(
    caller: Caller,
    InPath(id): InPath<String>,
    Document(Resumption { from_zero }): Document<Resumption>,
) -> Result<Json<Job>> {
    /// The job must not change between being read from the store and being opened.
    static ONE_AT_A_TIME: Mutex<()> = Mutex::const_new(());
    let id = caller.job(&id).await?.id;
    let _ = tokio::time::timeout(HANDOVER, homecoming(&caller.agent, id)).await;
    let id = id.to_string();
    let _turn = ONE_AT_A_TIME.lock().await;
    let (job, agent) = (caller.job(&id).await?, caller.agent.clone());
    if job.state() == sord_protocol::JobState::Lost && job.away().is_none() {
        blocking(move || {
            must_have_inputs(&agent, &job.spec, "submit it anew")?;
            match job.recovery.kept.is_some()
                && !from_zero
                && agent.checkpoints.kept(&job).is_none()
            {
                true => Err(Failure::new(
                    StatusCode::GONE,
                    "the job's checkpoint has been cleared; --from-zero starts it again",
                )),
                false => Ok(()),
            }
        })
        .await?;
    }
    view(&caller.agent, grant(&caller, &id, Wish::Resume { from_zero }).await?).await
}

async fn homecoming(agent: &Agent, id: JobId) {
    let mut watch = agent.watch(id);
    while agent
        .job(id)
        .await
        .is_ok_and(|job| job.is_some_and(|job| job.is_settled() && job.away().is_some()))
    {
        watch.changed().await;
    }
}

pub(super) async fn grant(caller: &Caller, id: &str, wish: Wish) -> Result<JobId> {
    let job = Box::new(caller.job(id).await?);
    let id = job.id;
    match caller.agent.node.request(Request::Wish(job, wish)).await {
        Reply::Done => Ok(id),
        other => Err(other.into()),
    }
}

/// It blocks.
pub(super) fn must_have_inputs(agent: &Agent, spec: &JobSpec, remedy: &str) -> Result<()> {
    let cache = agent.pool.cache(&spec.user);
    let inputs = spec.task.inputs.map(|list| cache.manifest(list)).transpose();
    match inputs.is_ok_and(|inputs| cache.absent(inputs.unwrap_or_default().digests()).is_empty()) {
        true => Ok(()),
        false => Err(Failure::new(
            StatusCode::GONE,
            format_args!("the job's inputs have been cleared; {remedy}"),
        )),
    }
}
