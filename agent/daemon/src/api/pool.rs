//! This node and the others.

use std::{collections::BTreeSet, io};

use axum::Json;
use serde::Deserialize;
use sord_protocol::{JobId, Reply, Request, State};
use sord_trust::NodeId;
use utoipa::IntoParams;

use super::{
    caller::Caller,
    failure::{Document, Failure, InPath, InQuery, Result},
    schema::{Diagnosis, Drain, Neighbour, NodeSummary, Overlay, Plan, Profile, Status},
};
use crate::outlook;

/// Show this node
#[utoipa::path(get, path = "/v1/status", responses((status = 200, body = Status)))]
pub(super) async fn status(caller: Caller) -> Json<Status> {
    let (oversees, Caller { agent, user, .. }) = (caller.only_user().is_none(), caller);
    let read = agent.node.inspect(|node| {
        (node.profile().clone(), node.state(), node.neighbours(), node.hands_over())
    });
    let (profile, State { load, volatile, .. }, links, hands_over) = read.await;
    let facts = &profile.facts;
    let shares = links.iter().flat_map(|link| &link.card.facts.shares).chain(&facts.shares);
    let shares: BTreeSet<String> = shares.map(|share| share.path.display().to_string()).collect();
    Json(Status {
        node: facts.node.to_string(),
        node_id: facts.node_id.clone(),
        pool: agent.pool.id.to_string(),
        role: agent.certificate.standing().role,
        user: user.0,
        oversees,
        version: env!("CARGO_PKG_VERSION").into(),
        listen: agent.listen.to_string(),
        http: agent.http.map(|address| address.to_string()),
        neighbours: links.iter().filter(|link| !link.suspect).count(),
        links: links.iter().map(Neighbour::from).collect(),
        draining: load.draining,
        on_battery: volatile.on_battery,
        hands_over,
        jobs: load.jobs,
        unconfined: facts.enforcement.unconfined.clone(),
        shares: shares.into_iter().collect(),
    })
}

/// List the whole pool
///
/// Nodes that are known and did not answer are listed too.
#[utoipa::path(get, path = "/v1/nodes", responses((status = 200, body = Vec<NodeSummary>)))]
pub(super) async fn nodes(caller: Caller) -> Json<Vec<NodeSummary>> {
    Json(caller.agent.census().await.into_iter().map(NodeSummary::from).collect())
}

/// List the whole pool, and which nodes are neighbours
///
/// It may be two seconds old.
#[utoipa::path(get, path = "/v1/overlay", responses((status = 200, body = Overlay)))]
pub(super) async fn overlay(caller: Caller) -> Json<Overlay> {
    Json(Overlay::from(&*caller.agent.recent_census().await))
}

/// Show a node's plan, and its spot load
#[utoipa::path(get, path = "/v1/nodes/{id}/plan", params(("id" = String, Path, description = "A whole `node_id`")),
    responses((status = 200, body = Plan)))]
pub(super) async fn plan(caller: Caller, InPath(id): InPath<String>) -> Result<Json<Plan>> {
    let unknown = || Failure::not_found("no node has this id; `sord nodes --json` lists them");
    let node: NodeId = id.parse().map_err(|_| unknown())?;
    let outlook =
        outlook::fetch(&caller.agent, node).await.map_err(|error| match error.kind() {
            io::ErrorKind::NotFound => unknown(),
            _ => Failure::unanswered(format_args!("node {node:.8}"), error),
        })?;
    let jobs: Vec<JobId> = outlook.timeline.spans.iter().filter_map(|span| span.job).collect();
    let specs = caller.agent.node.inspect(move |node| {
        Vec::from_iter(jobs.into_iter().filter_map(|id| Some((id, node.job(id)?.spec.clone()))))
    });
    let shown = specs.await.into_iter().filter(|(_, spec)| caller.may_see(&spec.user));
    Ok(Json(Plan::new(outlook, &shown.map(|(id, spec)| (id, spec.name.clone())).collect())))
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub(super) struct Named {
    /// A name, or at least eight characters of an id. The default is this node.
    node: Option<String>,
}

/// Show a node's computer profile
#[utoipa::path(get, path = "/v1/profile", params(Named), responses((status = 200, body = Profile)))]
pub(super) async fn profile(
    caller: Caller,
    InQuery(named): InQuery<Named>,
) -> Result<Json<Profile>> {
    let Some(name) = named.node else {
        return Ok(Json(
            caller.agent.node.inspect(|node| Profile::new(node.profile(), node.state())).await,
        ));
    };
    match caller.agent.node.request(Request::Profile(name.chars().take(64).collect())).await {
        Reply::Profiles(found) => {
            let (profile, state) = the_one(found, &name)?;
            Ok(Json(Profile::new(&profile, state)))
        }
        other => Err(other.into()),
    }
}

/// Check this node, and give the remedy for whatever is wrong
///
/// Its neighbours are asked to dial it, which can take a few seconds.
#[utoipa::path(get, path = "/v1/doctor", responses((status = 200, body = Vec<Diagnosis>)))]
pub(super) async fn doctor(caller: Caller) -> Json<Vec<Diagnosis>> {
    Json(crate::doctor::examine(&caller.agent).await)
}

/// Stop or resume taking new jobs
///
/// Jobs that can be checkpointed move to other nodes as those have room. The rest go on here.
#[utoipa::path(put, path = "/v1/drain", request_body = Drain, responses((status = 200, body = Status)))]
pub(super) async fn drain(
    caller: Caller,
    Document(drain): Document<Drain>,
) -> Result<Json<Status>> {
    caller.must_be_admin()?;
    let other = caller.agent.beyond.as_ref().and_then(crate::agent::beyond::Beyond::other_now);
    for agent in other.iter().chain([&caller.agent]) {
        agent.node.request(Request::Drain(drain.draining)).await;
    }
    Ok(status(caller).await)
}

/// Whether `text` is a node's name, or at least eight characters of its id.
pub(super) fn is_called(text: &str, name: &str, id: &str) -> bool {
    name == text || (text.len() >= 8 && id.starts_with(text))
}

pub(super) fn the_one<T>(mut found: Vec<T>, name: &str) -> Result<T> {
    let name = name.escape_debug();
    match (found.pop(), found.len()) {
        (Some(one), 0) => Ok(one),
        (None, _) => Err(Failure::not_found(format_args!(
            "no node answers to `{name}`; `sord nodes` lists them"
        ))),
        (_, others) => Err(Failure::conflict(format_args!(
            "{} nodes are called `{name}`; use an id from `sord nodes`",
            others + 1
        ))),
    }
}
