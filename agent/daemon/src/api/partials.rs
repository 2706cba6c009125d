//! The files of a job that is still running.

use std::time::Duration;

use axum::{Json, response::Response};
use serde::Deserialize;
use sord_protocol::AttemptId;
use sord_trust::NodeId;
use tokio::time::timeout;
use utoipa::IntoParams;

use super::{
    caller::Caller,
    failure::{Failure, InPath, InQuery, Result},
    schema::Partial,
    streams::bytes_from,
    task_results,
    tasks::Choice,
};
use crate::transfer::partials;

const PATIENCE: Duration = Duration::from_secs(10);

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub(super) struct Running {
    /// Of a workflow, the task.
    name: Option<String>,
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub(super) struct Wanted {
    /// Relative to the job's folder. No symbolic link is followed.
    path: String,
    /// The first byte to give.
    #[serde(default)]
    offset: u64,
}

/// List the files that a running job has written to
///
/// It gives the 200 that have changed most lately. A job in a shared folder has none of its own.
#[utoipa::path(get, path = "/v1/jobs/{id}/partials", params(("id" = String, Path), Running), responses((status = 200, body = Vec<Partial>)))]
pub(super) async fn list_partials(
    caller: Caller,
    InPath(id): InPath<String>,
    InQuery(running): InQuery<Running>,
) -> Result<Json<Vec<Partial>>> {
    let (node, attempt) = running.attempt(&caller, &id).await?;
    let files = answer(partials::list(&caller.agent, node, attempt)).await?;
    Ok(Json(files.into_iter().map(Partial::from).collect()))
}

/// Read a running job's file as it is at present
#[utoipa::path(get, path = "/v1/jobs/{id}/partial", params(("id" = String, Path), Running, Wanted),
    responses((status = 200, content_type = "application/octet-stream")))]
pub(super) async fn read_partial(
    caller: Caller,
    InPath(id): InPath<String>,
    InQuery(running): InQuery<Running>,
    InQuery(Wanted { path, offset }): InQuery<Wanted>,
) -> Result<Response> {
    let attempt = running.attempt(&caller, &id).await?;
    let file = answer(partials::open(&caller.agent, attempt, path.as_str().into(), offset)).await?;
    let mut file = file.ok_or_else(|| Failure::not_found("the job's folder has no such file"))?;
    Ok(bytes_from(|mut sink| async move { tokio::io::copy(&mut file, &mut sink).await.map(drop) }))
}

impl Running {
    async fn attempt(self, caller: &Caller, id: &str) -> Result<(NodeId, AttemptId)> {
        let whole = caller.job(id).await?;
        let named = Choice { tasks: None, name: self.name }.of(&caller.agent, &whole).await?;
        let job = match named.and_then(|tasks| tasks.iter().next()) {
            Some(task) => task_results::piece(&caller.agent, &whole, task).await,
            None => Some(whole),
        };
        let running = job.as_ref().filter(|job| job.conclusion().is_none());
        let placement = running.and_then(|job| job.placement()).filter(|it| it.started.is_some());
        placement.map(|it| (it.contact.id, it.attempt())).ok_or_else(|| {
            Failure::conflict("only a job or a workflow's task that is running has partial results")
        })
    }
}

async fn answer<T>(question: impl Future<Output = std::io::Result<T>>) -> Result<T> {
    let answer = async { timeout(PATIENCE, question).await? };
    answer.await.map_err(|error| Failure::unanswered("the job's node", error))
}
