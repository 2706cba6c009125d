//! Negotiation, after WS-Agreement: a template, an offer, and then an agreement or counter-offers.

use std::{collections::BTreeSet, time::Duration};

use axum::{Json, http::StatusCode};
use sord_profiles::{Confidence, Cores};
use sord_protocol::{Bid, JobSpec, Node, Request, Wish};

use super::{
    caller::Caller,
    countering::respond_to,
    failure::{Document, Failure, InPath, Result},
    jobs::hand_in,
    recovery::grant,
    schema::{Agreement, JobRequest, Offers, Problem, Renegotiation, Template},
    submission::duration,
};

/// Show what can be asked for
#[utoipa::path(get, path = "/v1/template", responses((status = 200, body = Template)))]
pub(super) async fn template(caller: Caller) -> Json<Template> {
    let nodes = caller.agent.census().await;
    let checkpointers = |node: &Node| {
        let theirs = node.neighbours().into_iter().map(|it| it.card.facts.clone());
        let runners = theirs
            .chain([node.profile().facts.clone()])
            .filter(|facts| facts.cores.offered > Cores::ZERO);
        runners.flat_map(|facts| facts.checkpointers).collect::<BTreeSet<_>>()
    };
    let runners = || nodes.iter().filter(|node| node.cores > Cores::ZERO);
    Json(Template {
        offer: JobRequest {
            cores: Some(Cores::ONE),
            confidence: Some(Confidence::DEFAULT),
            lost_after: Some(JobSpec::DEFAULT_LOST_AFTER.as_secs_f64()),
            ..JobRequest::default()
        },
        most_cores: runners().map(|node| node.cores).max().unwrap_or_default().get(),
        most_memory: runners().map(|node| node.memory.0).max().unwrap_or(0),
        most_gpus: runners().map(|node| node.gpus).max().unwrap_or(0),
        most_confidence: Bid::SUREST,
        most_retries: JobSpec::MOST_RETRIES,
        checkpointers: caller.agent.node.inspect(checkpointers).await.into_iter().collect(),
    })
}

/// Ask what the pool would make of an offer
///
/// Nothing is submitted.
#[utoipa::path(post, path = "/v1/offers", request_body = JobRequest, responses((status = 200, body = Offers)))]
pub(super) async fn weigh(
    caller: Caller,
    Document(offer): Document<JobRequest>,
) -> Result<Json<Offers>> {
    Ok(Json(respond_to(&caller, &offer).await?))
}

/// Make an offer
///
/// One that is accepted becomes a job, or with a `length` a reservation, which has the agreement's id.
#[utoipa::path(post, path = "/v1/agreements", request_body = JobRequest, responses(
    (status = 201, body = Agreement),
    (status = 409, body = Problem, description = "It is rejected. `counter_offers` has what would be taken."),
))]
pub(super) async fn offer(
    caller: Caller,
    Document(offer): Document<JobRequest>,
) -> Result<(StatusCode, Json<Agreement>)> {
    match hand_in(&caller, offer.clone()).await {
        Ok(id) => Ok((StatusCode::CREATED, show(caller, InPath(id.to_string())).await?)),
        Err(refusal) if refusal.is_for_want_of_a_bid() => {
            Err(refusal
                .with(Offers { state: "rejected".into(), ..respond_to(&caller, &offer).await? }))
        }
        Err(failure) => Err(failure),
    }
}

/// Show an agreement's terms, signatures and phases, and in the end its verdicts
#[utoipa::path(get, path = "/v1/agreements/{id}", operation_id = "show_agreement", params(("id" = String, Path)), responses((status = 200, body = Agreement)))]
pub(super) async fn show(caller: Caller, InPath(id): InPath<String>) -> Result<Json<Agreement>> {
    Ok(Json(Agreement::new(&caller.job(&id).await?, caller.agent.clock)))
}

/// Propose a new deadline or confidence
///
/// If the job's node declines, the terms stay as they were.
#[utoipa::path(post, path = "/v1/agreements/{id}/renegotiate", params(("id" = String, Path)), request_body = Renegotiation, responses((status = 200, body = Agreement)))]
pub(super) async fn renegotiate(
    caller: Caller,
    InPath(id): InPath<String>,
    Document(Renegotiation { deadline, confidence }): Document<Renegotiation>,
) -> Result<Json<Agreement>> {
    if deadline.is_none() && confidence.is_none() {
        return Err(Failure::invalid("give a new deadline, a new confidence, or both"));
    }
    grant(&caller, &id, Wish::Amend { deadline: duration("deadline", deadline)?, confidence })
        .await?;
    show(caller, InPath(id)).await
}

/// End an agreement, and cancel its job
///
/// It is `terminated` once the job's processes are gone, for which this waits up to ten seconds.
#[utoipa::path(post, path = "/v1/agreements/{id}/terminate", params(("id" = String, Path)), responses((status = 200, body = Agreement)))]
pub(super) async fn terminate(
    caller: Caller,
    InPath(id): InPath<String>,
) -> Result<Json<Agreement>> {
    /// The grace that a job has, and time for its logs to arrive.
    const PATIENCE: Duration = Duration::from_secs(10);
    let job = caller.job(&id).await?.id;
    caller.agent.node.request(Request::Cancel(job)).await;
    let _ = tokio::time::timeout(PATIENCE, caller.agent.job_when(job, |_| false)).await;
    show(caller, InPath(id)).await
}
