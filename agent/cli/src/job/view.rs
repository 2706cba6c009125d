//! Jobs, for people.

use anyhow::Result;
use sord_daemon::schema::{Job, Ranks};
use sord_profiles::{Bytes, Confidence, Text};

use super::{look_up, recovery, tasks};
use crate::{
    client::Client,
    console::{Console, count, moment, span, unix_now},
    exit::Exit,
    table::{Table, or_dash},
};

pub(crate) fn list(client: &Client, all: bool, console: Console) -> Result<Exit> {
    const WIDEST: usize = 60;
    let finished = match (all, console.json) {
        (true, _) => 100_000,
        (false, true) => 1000,
        (false, false) => 100,
    };
    let jobs: Vec<Job> = client.get(&format!("jobs?finished={finished}"))?;
    if !all && jobs.iter().filter(|job| job.has_ended()).count() >= finished {
        console.warn(format_args!(
            "only the latest {finished} finished jobs are listed; --all lists more"
        ));
    }
    let header = ["JOB", "USER", "STATE", "EXIT", "NODE", "SUBMITTED", "TIME", "DEADLINE", "NAME"];
    let rows = jobs.iter().map(|job| {
        let title = job.name.clone().unwrap_or_else(|| match job.until {
            Some(until) => format!("reservation until {}", moment(until)),
            None => command_line(&job.command),
        });
        let cut = title.chars().count() > WIDEST;
        [
            job.id.clone(),
            job.user.clone(),
            match job.progress().filter(|_| !job.has_ended()) {
                Some(array) => format!("{} {}/{}", job.state, array.done(), array.total),
                None => job.state.clone(),
            },
            or_dash(job.exit_code),
            or_dash(job.node.as_ref()),
            moment(job.submitted_at),
            or_dash(
                job.started_at.map(|start| span(job.ended_at.unwrap_or_else(unix_now) - start)),
            ),
            or_dash(margin(job)),
            if cut { format!("{title:.WIDEST$}…") } else { title },
        ]
    });
    console.print(&jobs, || Table::new(header, rows).to_string())
}

pub(crate) fn show(client: &Client, id: &str, console: Console) -> Result<Exit> {
    let job = look_up(client, id)?;
    console.print(&job, || describe(&job).to_string())
}

/// As a shell would take it back.
pub(crate) fn command_line(command: &[Text]) -> String {
    let quote = |word: &Text| {
        let is_plain = |byte: &u8| byte.is_ascii_alphanumeric() || b"%+,-./:=@_".contains(byte);
        match !word.0.is_empty() && word.0.iter().all(is_plain) {
            true => word.to_string(),
            false => format!("'{}'", word.to_string().replace('\'', r"'\''")),
        }
    };
    command.iter().map(quote).collect::<Vec<_>>().join(" ")
}

fn describe(job: &Job) -> Table {
    let mut table = Table::default();
    table.field("job", job.id.clone());
    table.field("name", job.name.clone());
    table.field("user", job.user.clone());
    table.field("command", command_line(&job.command));
    let each = job
        .ranks
        .as_ref()
        .map(|ranks| format!("{}, each of ", count(ranks.total, "rank")))
        .unwrap_or_default();
    table.field(
        "needs",
        job.workflow
            .is_none()
            .then(|| each + &needs((job.cores, job.memory, job.gpus), &job.require)),
    );
    table.field("state", job.state.clone());
    table.field(
        "tasks",
        job.array.as_ref().map(|it| format!("{:.60}: {}", it.tasks, tasks::summary(job, it))),
    );
    table.field("tasks", job.workflow.as_ref().map(|it| tasks::summary(job, it)));
    table.field("why", job.detail.clone());
    table.field("exit code", job.exit_code.map(|code| code.to_string()));
    table.field("node", job.ranks.as_ref().map(seats).or(job.node.clone()));
    table.field("kept by", job.steward.clone());
    table.field("attempts", (job.attempts > 1).then(|| job.attempts.to_string()));
    table.field("submitted", moment(job.submitted_at));
    table.field(
        "booked for",
        job.start_at.map(|start| {
            moment(start)
                + &job.until.map(|until| format!(" to {}", moment(until))).unwrap_or_default()
        }),
    );
    table.field("reservation", job.booking.clone());
    table.field("started", job.started_at.map(moment));
    table.field("ended", job.ended_at.map(moment));
    if let Some(due) = job.deadline_at {
        let parts: Vec<String> = [moment(due)].into_iter().chain(margin(job)).collect();
        table.field("deadline", parts.join(", "));
        let sure = job.promise.as_ref().map(|promise| Confidence::of(promise.confidence));
        table.field("promise", sure.map_or("none".into(), |sure| format!("{sure} sure")));
    }
    if let Some((cpu, active)) = job.cpu_seconds.zip(job.active_seconds) {
        let memory = job.peak_memory.map(|peak| format!(", and at most {} of memory", Bytes(peak)));
        let used =
            format!("{} of CPU in {}{}", span(cpu), span(active), memory.unwrap_or_default());
        table.field("used", used);
    }
    table.field("checkpoints", job.checkpoints.as_ref().map(recovery::summary));
    for alert in &job.alerts {
        table.field(
            "alert",
            format!("{} at {}: {}", alert.kind, moment(alert.raised_at), alert.detail),
        );
    }
    table
        .field("files", job.has_files.then(|| format!("`sord fetch {}` brings them back", job.id)));
    table
}

pub(super) fn needs((cores, memory, gpus): (f64, Option<u64>, u32), require: &[String]) -> String {
    let amounts = [
        Some(count(cores, "core")),
        memory.map(|memory| Bytes(memory).to_string()),
        (gpus > 0).then(|| count(gpus, "GPU")),
    ];
    amounts.into_iter().flatten().chain(require.to_vec()).collect::<Vec<_>>().join(", ")
}

/// Such as `a (ranks 0-3), b (rank 4)`.
pub(super) fn seats(ranks: &Ranks) -> String {
    let mut next = 0;
    let crew = |nodes: &[String]| {
        next += nodes.len();
        match nodes.len() {
            1 => format!("{} (rank {})", nodes[0], next - 1),
            count => format!("{} (ranks {}-{})", nodes[0], next - count, next - 1),
        }
    };
    ranks.nodes.chunk_by(|a, b| a == b).map(crew).collect::<Vec<_>>().join(", ")
}

/// How the job stands against its deadline.
fn margin(job: &Job) -> Option<String> {
    let left = job.deadline_at? - job.ended_at.unwrap_or_else(unix_now);
    Some(match (job.deadline_met, job.has_ended()) {
        (Some(true), _) => format!("met by {}", span(left)),
        (Some(false), _) if left < 0.0 => format!("missed by {}", span(-left)),
        (Some(false), _) => "missed".into(),
        (None, true) => return None,
        (None, false) if left < 0.0 => format!("{} ago", span(-left)),
        (None, false) => format!("in {}", span(left)),
    })
}
