//! Pointing the integrity monitor at processes that are no jobs.

use axum::{Json, http::StatusCode};

use super::{
    caller::Caller,
    failure::{Document, Failure, InPath, Result},
    schema::{Watch, WatchRequest},
};
use crate::{blocking::blocking, watches::WatchError};

/// Watch a process on this node, with its descendants
#[utoipa::path(post, path = "/v1/watches", request_body = WatchRequest, responses((status = 201, body = Watch)))]
pub(super) async fn start(
    caller: Caller,
    Document(WatchRequest { pid }): Document<WatchRequest>,
) -> Result<(StatusCode, Json<Watch>)> {
    caller.must_be_admin()?;
    let (clock, marks, agent) = (caller.agent.clock, caller.agent.marks().await, caller.agent);
    let watch =
        blocking(move || agent.watches.add((&agent.store, clock.now()), pid, marks)).await?;
    Ok((StatusCode::CREATED, Json(Watch::new(watch, clock))))
}

/// List the watched processes
#[utoipa::path(get, path = "/v1/watches", operation_id = "list_watches", responses((status = 200, body = Vec<Watch>)))]
pub(super) async fn list(caller: Caller) -> Result<Json<Vec<Watch>>> {
    caller.must_be_admin()?;
    let (clock, agent) = (caller.agent.clock, caller.agent);
    let watches = blocking(move || agent.watches.list()).await;
    Ok(Json(watches.into_iter().map(|watch| Watch::new(watch, clock)).collect()))
}

/// Stop watching a process
#[utoipa::path(delete, path = "/v1/watches/{pid}", params(("pid" = u32, Path)), responses((status = 200, body = Watch)))]
pub(super) async fn stop(caller: Caller, InPath(pid): InPath<u32>) -> Result<Json<Watch>> {
    caller.must_be_admin()?;
    let (clock, agent) = (caller.agent.clock, caller.agent);
    Ok(Json(Watch::new(blocking(move || agent.watches.remove(&agent.store, pid)).await?, clock)))
}

impl From<WatchError> for Failure {
    fn from(error: WatchError) -> Self {
        match error {
            WatchError::NoProcess(_) | WatchError::NotWatched(_) => Self::not_found(error),
            WatchError::TooMany => Self::conflict(error),
            WatchError::Store(error) => error.into(),
        }
    }
}
