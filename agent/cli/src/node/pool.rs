//! This node's status, and the list of them all.

use std::{collections::BTreeMap, time::Duration};

use anyhow::Result;
use sord_daemon::schema::{Drain, NodeSummary, Status};
use sord_profiles::Bytes;
use ureq::http::Method;

use crate::{
    client::{Client, persist},
    console::{Console, count},
    exit::Exit,
    table::{Table, or_dash},
};

pub(crate) fn status(client: &Client, wait: Option<Duration>, console: Console) -> Result<Exit> {
    let status: Status = persist(wait.unwrap_or_default(), || client.get("status"))?;
    console.print(&status, || {
        let links = status.links.iter().map(|link| format!("{} ({})", link.node, link.kind));
        let links = links.reduce(|all, link| all + ", " + &link);
        let draining = if status.draining { ", and it is draining" } else { "" };
        let mut table = Table::default();
        table.field("node", format!("{} ({:.8}), {}", status.node, status.node_id, status.role));
        table.field("pool", format!("{:.8}", status.pool));
        table.field("version", status.version.clone());
        table.field("listen", status.listen.clone());
        table.field("http", status.http.clone().unwrap_or("off".into()));
        table.field("neighbours", links.unwrap_or("none".into()));
        table.field("jobs", format!("{}{draining}", status.jobs));
        table.field("unconfined", status.unconfined.clone());
        table.to_string()
    })
}

pub(crate) fn nodes(client: &Client, console: Console) -> Result<Exit> {
    let nodes: Vec<NodeSummary> = client.get("nodes")?;
    let header =
        ["NODE", "ID", "ROLE", "STATE", "JOBS", "CORES", "MEMORY", "GPUS", "MARKS", "LABELS"];
    let rows = nodes.iter().map(|node| {
        [
            node.node.clone(),
            format!("{:.8}", node.node_id),
            node.role.to_string(),
            node.state.clone(),
            or_dash(node.jobs),
            node.cores.to_string(),
            Bytes(node.memory).to_string(),
            node.gpus.to_string(),
            node.marks.to_string(),
            labels(&node.labels),
        ]
    });
    console.print(&nodes, || Table::new(header, rows).to_string())
}

pub(crate) fn drain(client: &Client, draining: bool, console: Console) -> Result<Exit> {
    let status: Status = client.send(Method::PUT, "drain", &Drain { draining })?;
    console.print(&status, || match draining {
        true => format!(
            "{} takes no new jobs, and has {} to move or finish.",
            status.node,
            count(status.jobs, "job")
        ),
        false => format!("{} takes jobs again.", status.node),
    })
}

pub(super) fn labels(labels: &BTreeMap<String, String>) -> String {
    labels.iter().map(|(key, value)| format!("{key}={value}")).collect::<Vec<_>>().join(" ")
}
