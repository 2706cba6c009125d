//! The integrity monitor's alerts, and what an admin does about them.

use axum::{Json, http::StatusCode};
use sord_protocol::{Contract, JobId, Progress, Request};

use super::{
    access::must_speak_for_the_pool,
    caller::Caller,
    failure::{Failure, InPath, Result},
    policy::{change_charter, charter},
    schema::{Alert, Pattern},
};
use crate::{blocking::blocking, store::Shelf};

/// List the alerts of the caller's jobs, oldest first
///
/// These are the ones raised on this node, and those of jobs kept here. An admin gets everyone's,
/// and those of watched processes.
#[utoipa::path(get, path = "/v1/alerts", operation_id = "list_alerts", responses((status = 200, body = Vec<Alert>)))]
pub(super) async fn list(caller: Caller) -> Result<Json<Vec<Alert>>> {
    let is_visible = |alert: &&sord_protocol::Alert| {
        alert.user.as_ref().map_or(caller.only_user().is_none(), |user| caller.may_see(user))
    };
    let store = caller.agent.store.clone();
    let mut all: Vec<sord_protocol::Alert> = blocking(move || store.all(Shelf::Alerts)).await?;
    all.sort_by_key(|alert| alert.at);
    let view = |alert| Alert::new(alert, caller.agent.clock);
    Ok(Json(all.iter().filter(is_visible).map(view).collect()))
}

/// Confirm an alert's pattern, so that every node flags it at once
#[utoipa::path(post, path = "/v1/alerts/{id}/confirm", params(("id" = String, Path)), responses((status = 200, body = Pattern)))]
pub(super) async fn confirm(caller: Caller, InPath(id): InPath<String>) -> Result<Json<Pattern>> {
    must_speak_for_the_pool(&caller)?;
    let absent =
        format!("there is no alert `{}` here; `sord alerts` lists them", id.escape_debug());
    let store = caller.agent.store.clone();
    let alert = blocking(move || store.get::<sord_protocol::Alert>(Shelf::Alerts, &id)).await?;
    let pattern = alert.ok_or_else(|| Failure::not_found(absent))?.finding.pattern;
    let pattern =
        pattern.ok_or_else(|| Failure::conflict("this alert has no pattern to confirm"))?;
    let view = Pattern::from(&pattern);
    change_charter(caller, |charter| {
        charter.rules.confirm(pattern).map_err(Failure::conflict)?;
        Ok(format!("confirmed the pattern that {}", view.detail))
    })
    .await
    .map(|_| Json(view))
}

/// List the confirmed patterns, oldest first
#[utoipa::path(get, path = "/v1/patterns", responses((status = 200, body = Vec<Pattern>)))]
pub(super) async fn patterns(caller: Caller) -> Result<Json<Vec<Pattern>>> {
    caller.must_be_admin()?;
    Ok(Json(charter(&caller)?.rules.patterns().iter().map(Pattern::from).collect()))
}

/// Retract a confirmed pattern
#[utoipa::path(delete, path = "/v1/patterns/{id}", params(("id" = String, Path)), responses((status = 200, body = Pattern)))]
pub(super) async fn retract(caller: Caller, InPath(id): InPath<String>) -> Result<Json<Pattern>> {
    must_speak_for_the_pool(&caller)?;
    let confirmed = charter(&caller)?.rules;
    let pattern =
        confirmed.patterns().iter().find(|pattern| Pattern::from(*pattern).id == id).ok_or_else(
            || {
                let id = id.escape_debug();
                Failure::not_found(format_args!(
                    "there is no pattern `{id}`; `sord alerts patterns` lists them"
                ))
            },
        )?;
    change_charter(caller, |charter| {
        charter.rules.retract(pattern);
        Ok(format!("retracted the pattern that {pattern}"))
    })
    .await
    .map(|_| Json(pattern.into()))
}

/// Let a job that was paused for an alert go on
///
/// That is for the admin of the node that runs it, or for a pool's admin at the node that keeps it.
#[utoipa::path(post, path = "/v1/jobs/{id}/resume", params(("id" = String, Path)), responses((status = 202)))]
pub(super) async fn resume(caller: Caller, InPath(id): InPath<String>) -> Result<StatusCode> {
    caller.must_be_admin()?;
    let not_paused = || {
        let id = id.escape_debug();
        Failure::conflict(format_args!(
            "no job `{id}` that runs or is kept here is paused for an alert"
        ))
    };
    let job: JobId = id.parse().map_err(|_| not_paused())?;
    let is_it = move |held: &Contract| held.subject().attempt.job == job && held.is_halted();
    let halted = caller.agent.node.inspect(move |node| {
        let mut kept = node.with_pieces(job).into_iter().filter_map(|job| job.placement());
        (node.contracts().any(is_it), kept.any(|it| it.progress == Progress::Halted))
    });
    match halted.await {
        (true, _) => {}
        (false, true) => must_speak_for_the_pool(&caller)?,
        (false, false) => return Err(not_paused()),
    }
    caller.agent.node.request(Request::Resume(job)).await;
    Ok(StatusCode::ACCEPTED)
}
