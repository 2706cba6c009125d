//! Bids, and a job from its submission to its end.

use std::sync::Arc;

use axum::{Json, http::StatusCode};
use serde::Deserialize;
use sord_profiles::Bytes;
use sord_protocol::{JobId, Phase, Refusal, Reply, Request, Tally};
use utoipa::IntoParams;

use super::{
    caller::Caller,
    failure::{Document, InPath, InQuery, Result},
    schema::{App, Apps, Bids, Job, JobRequest, Problem},
    submission::duration,
    view::view,
    workflows,
};
use crate::blocking::blocking;

/// Ask who can run a job, and on what odds
#[utoipa::path(post, path = "/v1/bids", request_body = JobRequest, responses((status = 200, body = Bids)))]
pub(super) async fn bid(
    caller: Caller,
    Document(request): Document<JobRequest>,
) -> Result<Json<Bids>> {
    Ok(Json(bids(&caller, request).await?.into()))
}

pub(super) async fn bids(caller: &Caller, request: JobRequest) -> Result<Tally> {
    if !request.tasks.is_empty() {
        return workflows::quote(caller, request).await;
    }
    let ask = request.ask(caller).await?;
    let _timer = caller.agent.metrics.query_seconds.start_timer();
    let agent = caller.agent.clone();
    let signature = match request.command.is_empty() {
        true => None,
        false => {
            blocking(move || request.signature(|program| agent.programs.hash(program), Bytes::ZERO))
                .await?
        }
    };
    match caller.agent.node.request(Request::Bid(ask.into(), signature.map(Box::new))).await {
        Reply::Bids(tally) => Ok(tally),
        other => Err(other.into()),
    }
}

/// Submit a job
///
/// It takes the best bid, or that of `node`. The answer comes once the job is on disk.
#[utoipa::path(post, path = "/v1/jobs", request_body = JobRequest, responses(
    (status = 201, body = Job),
    (status = 409, body = Problem, description = "No node can take it. `answers` has each one's reason."),
))]
pub(super) async fn submit(
    caller: Caller,
    Document(request): Document<JobRequest>,
) -> Result<(StatusCode, Json<Job>)> {
    let id = hand_in(&caller, request).await?;
    Ok((StatusCode::CREATED, view(&caller.agent, id).await?))
}

pub(super) async fn hand_in(caller: &Caller, request: JobRequest) -> Result<JobId> {
    let agent = &caller.agent;
    let submission = match request.tasks.is_empty() {
        true => {
            let (ask, reader) = (request.ask(caller).await?, agent.clone());
            Request::Submit {
                deadline: ask.deadline,
                spec: Arc::new(blocking(move || request.spec(ask, &reader)).await?),
            }
        }
        false => workflows::submission(caller, request).await?,
    };
    let timer = agent.metrics.submit_seconds.start_timer();
    let reply = agent.node.request(submission).await;
    drop(timer);
    match reply {
        Reply::Submitted(id) => Ok(id),
        other => {
            agent.metrics.refused.inc_by(
                matches!(other, Reply::Refused(Refusal::NoBid(_) | Refusal::Cores { .. })).into(),
            );
            Err(other.into())
        }
    }
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub(super) struct Listing {
    /// How many finished jobs to give, counted from the latest. The default is 1000.
    finished: Option<u32>,
}

/// List the caller's jobs, oldest first
///
/// An admin gets everyone's.
#[utoipa::path(get, path = "/v1/jobs", params(Listing), responses((status = 200, body = Vec<Job>)))]
pub(super) async fn list(
    caller: Caller,
    InQuery(listing): InQuery<Listing>,
) -> Result<Json<Vec<Job>>> {
    let (only, clock, agent) = (caller.only_user(), caller.agent.clock, caller.agent);
    let mine = only.clone();
    let open = agent.node.inspect(move |node| {
        let jobs =
            node.jobs().filter(|job| mine.as_ref().is_none_or(|user| job.spec.user == *user));
        jobs.map(|job| Job::new(job, node.holdup(job.id).as_deref(), clock)).collect::<Vec<_>>()
    });
    let mut jobs = open.await;
    let most = listing.finished.unwrap_or(1000).min(100_000);
    let closed = blocking(move || agent.store.closed_jobs(only.as_ref(), most)).await?;
    // One that ended between the two reads is in both, and the later word counts.
    jobs.splice(0..0, closed.iter().map(|job| Job::new(job, None, clock)));
    jobs.sort_by(|a, b| a.id.cmp(&b.id));
    jobs.dedup_by(|a, b| a.id == b.id);
    jobs.sort_by(|a, b| a.submitted_at.total_cmp(&b.submitted_at));
    Ok(Json(jobs))
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub(super) struct Waiting {
    /// Wait up to this many seconds for the job to end.
    wait: Option<f64>,
    /// While waiting, also answer as soon as the state is not this one.
    state: Option<String>,
    /// Also answer as soon as it has a warning, or with `true` as soon as it has none.
    warned: Option<bool>,
}

/// Show a job, or wait for it
#[utoipa::path(get, path = "/v1/jobs/{id}", params(("id" = String, Path), Waiting), responses((status = 200, body = Job)))]
pub(super) async fn show(
    caller: Caller,
    InPath(id): InPath<String>,
    InQuery(waiting): InQuery<Waiting>,
) -> Result<Json<Job>> {
    let id = caller.job(&id).await?.id;
    if let Some(patience) = duration("wait", waiting.wait.filter(|wait| *wait != 0.0))? {
        let moved_on = |job: &sord_protocol::Job| {
            waiting.state.as_ref().is_some_and(|was| job.state().to_string() != *was)
                || waiting.warned.is_some_and(|was| job.warning().is_some() != was)
        };
        let awaited = tokio::time::timeout(patience, caller.agent.job_when(id, moved_on)).await;
        if let Ok(Ok(Some(job @ sord_protocol::Job { phase: Phase::Ended(_), .. }))) = awaited {
            return Ok(Json(Job::new(&job, None, caller.agent.clock)));
        }
    }
    view(&caller.agent, id).await
}

/// Cancel a job
///
/// Its processes get SIGTERM, and SIGKILL five seconds later. A job that has ended stays as it is.
#[utoipa::path(post, path = "/v1/jobs/{id}/cancel", params(("id" = String, Path)), responses((status = 200, body = Job)))]
pub(super) async fn cancel(caller: Caller, InPath(id): InPath<String>) -> Result<Json<Job>> {
    let id = caller.job(&id).await?.id;
    caller.agent.node.request(Request::Cancel(id)).await;
    view(&caller.agent, id).await
}

/// List the caller's application profiles, and how this node's stated odds have held up
///
/// An admin gets everyone's.
#[utoipa::path(get, path = "/v1/apps", responses((status = 200, body = Apps)))]
pub(super) async fn apps(caller: Caller) -> Json<Apps> {
    let (only, clock, agent) =
        (caller.only_user().map(|user| user.0), caller.agent.clock, caller.agent);
    let learned = agent.node.inspect(move |node| {
        let predictor = node.predictor();
        let profiles = predictor.profiles(clock.now().seconds(), only.as_deref());
        Apps {
            apps: profiles.into_iter().map(|profile| App::new(profile, clock)).collect(),
            calibration: predictor
                .record()
                .bands()
                .filter(|(_, band)| band.jobs > 0)
                .map(|(_, band)| band.into())
                .collect(),
        }
    });
    Json(learned.await)
}
