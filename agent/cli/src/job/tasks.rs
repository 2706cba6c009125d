//! An array's tasks: listing them, and running those again that did not succeed.

use std::time::Duration;

use anyhow::Result;
use sord_daemon::schema::{ArrayProgress, Job, Task};
use sord_protocol::TaskSet;

use super::look_up;
use crate::{
    client::{self, Client, document, escaped, persist},
    console::{Console, count, span},
    exit::Exit,
    table::{Table, or_dash},
};

pub(crate) fn list(
    client: &Client,
    id: &str,
    (chosen, failed): (Option<TaskSet>, bool),
    console: Console,
) -> Result<Exit> {
    let path = format!(
        "jobs/{}/tasks?failed={failed}&{}",
        look_up(client, id)?.id,
        query(chosen.as_ref())
    );
    let mut tasks: Vec<Task> = client.get(&path)?;
    while let Some(last) = tasks.last().map(|task| task.task) {
        match client.get::<Vec<Task>>(&format!("{path}&after={last}"))? {
            page if page.is_empty() => break,
            page => tasks.extend(page),
        }
    }
    let rows = tasks.iter().map(|task| {
        [
            task.task.to_string(),
            task.state.clone(),
            or_dash(task.exit_code),
            or_dash(task.node.as_ref()),
            or_dash(task.active_seconds.map(span)),
            task.detail.clone().unwrap_or_default(),
        ]
    });
    let header = ["TASK", "STATE", "EXIT", "NODE", "TIME", "DETAIL"];
    console.print(&tasks, || Table::new(header, rows).to_string())
}

pub(super) fn rerun(client: &Client, id: &str, console: Console) -> Result<Exit> {
    const PATIENCE: Duration = Duration::from_secs(5);
    let path = format!("jobs/{id}/rerun");
    let job: Job = persist(PATIENCE, || document(client.trigger(&path)?))?;
    match job.array.as_ref().map_or(0, |array| array.total - array.succeeded) {
        0 => console.warn(format_args!("every task of job {} has succeeded", job.id)),
        left => console.note(format_args!("job {} runs {} again", job.id, count(left, "task"))),
    }
    console.print(&job, || job.id.clone())
}

pub(super) fn one(client: &Client, id: &str, task: u32) -> client::Result<Option<Task>> {
    client.get::<Vec<Task>>(&format!("jobs/{id}/tasks?tasks={task}")).map(|mut found| found.pop())
}

/// The part of a query that chooses tasks.
pub(super) fn query(tasks: Option<&TaskSet>) -> String {
    tasks.map(|tasks| format!("tasks={}", escaped(&tasks.to_string()))).unwrap_or_default()
}

/// Such as `4990 of 5000 succeeded, 2 failed, 8 running`.
pub(super) fn summary(job: &Job, array: &ArrayProgress) -> String {
    let failed = if job.state == "cancelled" { "failed or were stopped" } else { "failed" };
    let others = [(array.failed, failed), (array.lost, "lost"), (array.running, "running")];
    let others = others
        .iter()
        .filter(|(count, _)| *count > 0)
        .map(|(count, how)| format!(", {count} {how}"));
    format!("{} of {} succeeded{}", array.succeeded, array.total, others.collect::<String>())
}
