//! This node and the others.

use std::collections::BTreeSet;

use axum::Json;
use serde::Deserialize;
use sord_protocol::{Reply, Request, State};
use utoipa::IntoParams;

use super::{
    caller::Caller,
    failure::{Document, Failure, InQuery, Result},
    schema::{Diagnosis, Drain, Neighbour, NodeSummary, Profile, Status},
};

/// Show this node
#[utoipa::path(get, path = "/v1/status", responses((status = 200, body = Status)))]
pub(super) async fn status(caller: Caller) -> Json<Status> {
    let agent = caller.agent;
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
    let other = caller.agent.beyond.as_ref().and_then(crate::beyond::Beyond::other_now);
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
