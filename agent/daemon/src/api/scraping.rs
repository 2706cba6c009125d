//! What Prometheus asks of any one agent: the list of all nodes, and any node's metrics.

use axum::{
    Json,
    extract::State,
    http::{HeaderMap, header, uri::Authority},
    response::IntoResponse,
};
use serde::{Deserialize, Serialize};
use sord_protocol::Presence;
use sord_trust::{NodeId, Role};

use super::{
    caller::Api,
    failure::{Failure, InQuery, Result},
};
use crate::scraping;

#[derive(Deserialize)]
pub(super) struct Target {
    node: Option<String>,
}

/// A group of targets, as Prometheus's HTTP service discovery reads it.
#[derive(Serialize)]
pub(super) struct Group {
    targets: [String; 1],
    labels: Labels,
}

#[derive(Serialize)]
struct Labels {
    __metrics_path__: &'static str,
    __param_node: String,
    /// Its name, with the start of its id if another node has the same.
    instance: String,
    __meta_sord_role: Role,
    #[serde(flatten)]
    own: std::collections::BTreeMap<String, String>,
}

pub(super) async fn scrape(
    State(api): State<Api>,
    InQuery(target): InQuery<Target>,
) -> Result<impl IntoResponse> {
    let agent = api.agent_now()?;
    let node = target.node.map(|node| node.parse::<NodeId>()).transpose();
    let text =
        match node.map_err(|_| Failure::invalid("node must be a whole id, as /sd gives it"))? {
            Some(node) if node != agent.id() => (scraping::fetch(&agent, node).await)
                .map_err(|error| Failure::unanswered(format_args!("node {node:.8}"), error))?,
            _ => scraping::render(&agent).await.map_err(Failure::internal)?,
        };
    Ok(([(header::CONTENT_TYPE, prometheus::TEXT_FORMAT)], text))
}

/// A member that is away stays listed, so that it shows as down. A client comes and goes.
pub(super) async fn discover(
    State(api): State<Api>,
    headers: HeaderMap,
) -> Result<Json<Vec<Group>>> {
    let agent = api.agent_now()?;
    // The address by which Prometheus reached this agent is one that it can reach.
    let host = headers.get(header::HOST).and_then(|host| Authority::try_from(host.as_bytes()).ok());
    let host = host.ok_or_else(|| Failure::invalid("the request has no valid Host header"))?;
    agent.relay.close_idle_streams();
    let nodes = agent.recent_census().await;
    let listed = nodes
        .iter()
        .filter(|node| node.role != Role::Client || matches!(node.presence, Presence::Present(_)));
    let group = |node: &sord_protocol::Sighting| {
        // The census is in the order of names.
        let namesakes = nodes[nodes.partition_point(|other| other.name < node.name)..].get(1);
        let instance = match namesakes.is_some_and(|next| next.name == node.name) {
            true => format!("{}-{:.8}", node.name, node.id),
            false => node.name.to_string(),
        };
        let own = node.labels.iter().map(|(key, value)| {
            let key = key.replace(|c: char| !c.is_ascii_alphanumeric(), "_");
            (format!("__meta_sord_label_{key}"), value.clone())
        });
        let labels = Labels {
            __metrics_path__: "/metrics",
            __param_node: node.id.to_string(),
            instance,
            __meta_sord_role: node.role,
            own: own.collect(),
        };
        Group { targets: [host.to_string()], labels }
    };
    Ok(Json(listed.map(group).collect()))
}
