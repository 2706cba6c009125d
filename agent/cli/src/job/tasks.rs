//! The tasks of an array or a workflow: listing them, and running those again that did not succeed.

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
    (chosen, failed): (Option<String>, bool),
    console: Console,
) -> Result<Exit> {
    let job = look_up(client, id)?;
    let tasks = all(client, &job, &format!("failed={failed}&{}", query(&job, chosen.as_deref())?))?;
    let rows = tasks.iter().map(|task| {
        [
            task.name.clone().unwrap_or_else(|| task.task.to_string()),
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
    match job.progress().map_or(0, |array| array.total - array.succeeded) {
        0 => console.warn(format_args!("every task of job {} has succeeded", job.id)),
        left => console.note(format_args!("job {} runs {} again", job.id, count(left, "task"))),
    }
    console.print(&job, || job.id.clone())
}

/// Those that a query chooses, from all its pages.
pub(super) fn all(client: &Client, job: &Job, query: &str) -> client::Result<Vec<Task>> {
    let path = format!("jobs/{}/tasks?{query}", job.id);
    let mut tasks: Vec<Task> = client.get(&path)?;
    while let Some(last) = tasks.last().map(|task| task.task) {
        match client.get::<Vec<Task>>(&format!("{path}&after={last}"))? {
            page if page.is_empty() => break,
            page => tasks.extend(page),
        }
    }
    Ok(tasks)
}

/// The part of a query that chooses tasks: a workflow's by its name, and an array's by their numbers.
pub(super) fn query(job: &Job, tasks: Option<&str>) -> Result<String> {
    Ok(match tasks {
        None => String::new(),
        Some(name) if job.workflow.is_some() => format!("name={}", escaped(name)),
        Some(numbers) => {
            let tasks: TaskSet =
                numbers.parse().map_err(|error: sord_protocol::TaskSetError| {
                    crate::exit::Misuse(error.to_string())
                })?;
            format!("tasks={}", escaped(&tasks.to_string()))
        }
    })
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
