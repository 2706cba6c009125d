//! `sord alerts` and `sord watch`.

use anyhow::Result;
use clap::{Args, Subcommand};
use serde_json::json;
use sord_daemon::schema::{Alert, Pattern, Watch, WatchRequest};
use ureq::http::Method;

use crate::{
    client::{Client, document, escaped},
    console::{Console, count, moment},
    exit::Exit,
    table::{Table, or_dash},
};

#[derive(Debug, Subcommand)]
pub(crate) enum AlertAction {
    /// Have every node flag an alert's pattern at once, even in a first run
    Confirm { alert: String },
    /// List the confirmed patterns
    Patterns,
    /// Take a confirmed pattern back
    Retract { pattern: String },
    /// Let a job that was paused for an alert go on
    Resume { job: String },
}

#[derive(Debug, Args)]
pub(crate) struct WatchFlags {
    /// It is watched with its descendants [default: list those that are watched]
    pid: Option<u32>,
    /// Stop watching it
    #[arg(long, requires = "pid")]
    stop: bool,
}

pub(crate) fn alerts(
    client: &Client,
    action: Option<AlertAction>,
    console: Console,
) -> Result<Exit> {
    match action {
        None => {
            let alerts: Vec<Alert> = client.get("alerts")?;
            console.print(&alerts, || describe(&alerts))
        }
        Some(AlertAction::Confirm { alert }) => {
            let path = format!("alerts/{}/confirm", escaped(&alert));
            let pattern: Pattern = document(client.trigger(&path)?)?;
            console.print(&pattern, || {
                format!("Confirmed pattern {}: {}.", pattern.id, pattern.detail)
            })
        }
        Some(AlertAction::Patterns) => {
            let patterns: Vec<Pattern> = client.get("patterns")?;
            let rows = patterns.iter().cloned().map(|it| [it.id, it.kind, it.detail]);
            console.print(&patterns, || Table::new(["PATTERN", "KIND", "DETAIL"], rows).to_string())
        }
        Some(AlertAction::Retract { pattern }) => {
            let path = format!("patterns/{}", escaped(&pattern));
            let pattern: Pattern = document(client.open(Method::DELETE, &path, ())?)?;
            console.print(&pattern, || {
                format!("Retracted pattern {}: {}.", pattern.id, pattern.detail)
            })
        }
        Some(AlertAction::Resume { job }) => {
            client.trigger(&format!("jobs/{}/resume", escaped(&job)))?;
            console.print(&json!({ "job": job }), || format!("Told job {job} to go on."))
        }
    }
}

pub(crate) fn watch(client: &Client, flags: WatchFlags, console: Console) -> Result<Exit> {
    match flags {
        WatchFlags { pid: None, .. } => {
            let watches: Vec<Watch> = client.get("watches")?;
            let rows = watches.iter().cloned().map(|it| {
                [it.pid.to_string(), it.process, it.processes.to_string(), moment(it.watched_since)]
            });
            let header = ["PID", "NAME", "PROCESSES", "SINCE"];
            console.print(&watches, || Table::new(header, rows).to_string())
        }
        WatchFlags { pid: Some(pid), stop: false } => {
            let watch: Watch = client.post("watches", &WatchRequest { pid })?;
            let (name, others) = (watch.process.escape_debug(), watch.processes.saturating_sub(1));
            let others = count(others, "descendant");
            console.print(&watch, || format!("Watching {pid} ({name}) and {others}."))
        }
        WatchFlags { pid: Some(pid), stop: true } => {
            let watch: Watch =
                document(client.open(Method::DELETE, &format!("watches/{pid}"), ())?)?;
            console.print(&watch, || format!("Stopped watching {pid}."))
        }
    }
}

fn describe(alerts: &[Alert]) -> String {
    if alerts.is_empty() {
        return "No alerts, here or for the jobs that are kept here.".into();
    }
    let rows = alerts.iter().cloned().map(|alert| {
        let process = alert.pid.zip(alert.process).map(|(pid, name)| format!("{name}[{pid}]"));
        [
            alert.id,
            moment(alert.raised_at),
            or_dash(alert.job.or(process)),
            or_dash(alert.user),
            alert.node,
            alert.kind,
            alert.action,
            alert.detail,
        ]
    });
    let header = ["ALERT", "RAISED", "JOB", "USER", "NODE", "KIND", "ACTION", "DETAIL"];
    Table::new(header, rows).to_string()
}
