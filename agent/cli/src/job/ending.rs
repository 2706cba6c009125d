//! Waiting for jobs to end, and making them.

use std::time::Duration;

use anyhow::Result;
use indicatif::ProgressBar;
use sord_daemon::schema::Job;
use sord_profiles::Text;

use super::{look_up, tasks};
use crate::{
    client::{self, Client, persist},
    console::{Console, progress, span, tally},
    exit::Exit,
};

pub(crate) fn wait(client: &Client, ids: &[String], console: Console) -> Result<Exit> {
    let mut ended = Vec::new();
    for job in look_up_all(client, ids)? {
        let bar = bar_of(&job);
        let job = watch(client, job, &bar, console)?;
        drop(bar);
        explain(&job, console);
        ended.push(job);
    }
    print_states(&ended, console)?;
    Ok(ended.iter().map(Exit::of).find(|exit| *exit != Exit::DONE).unwrap_or(Exit::DONE))
}

pub(crate) fn cancel(client: &Client, ids: &[String], console: Console) -> Result<Exit> {
    /// The grace that a job has, and time for its logs to arrive.
    const SECONDS: u32 = 10;
    let jobs = look_up_all(client, ids)?;
    // The latest goes first, so that none is started in the room that an earlier one leaves.
    jobs.iter().rev().try_for_each(|job| request_cancel(client, &job.id))?;
    for job in jobs.iter().filter(|job| job.state == "unreachable") {
        console.warn(format_args!(
            "job {} is out of reach, and is stopped once it is heard of",
            job.id
        ));
    }
    let stopped = jobs.iter().map(|job| client.get(&format!("jobs/{}?wait={SECONDS}", job.id)));
    print_states(&stopped.collect::<client::Result<Vec<Job>>>()?, console)
}

pub(super) fn request_cancel(client: &Client, id: &str) -> client::Result<()> {
    const PATIENCE: Duration = Duration::from_secs(5);
    persist(PATIENCE, || client.post::<Job>(&format!("jobs/{id}/cancel"), &())).map(drop)
}

/// A bar for a job's tasks, which is hidden if it has none.
pub(super) fn bar_of(job: &Job) -> ProgressBar {
    job.progress().map_or_else(ProgressBar::hidden, |array| tally(array.total, array.done()))
}

/// Waits for a job's end, through restarts of the agent, and says what holds it up.
pub(super) fn watch(
    client: &Client,
    mut job: Job,
    tasks: &ProgressBar,
    console: Console,
) -> Result<Job> {
    let seconds = if console.is_watched() { 0.2 } else { 600.0 };
    let mut bar: Option<ProgressBar> = None;
    let (mut told, mut was_warned) = (None, false);
    while !job.has_ended() {
        if let Some(warning) = job.warning.as_deref().filter(|_| !was_warned) {
            tasks.suspend(|| console.warn(format_args!("job {}: {}", job.id, Text::from(warning))));
        }
        was_warned = job.warning.is_some();
        let (path, was) = (
            format!("jobs/{}?wait={seconds}&state={}&warned={was_warned}", job.id, job.state),
            job.state,
        );
        job = persist(Client::RESTART, || client.get(&path))?;

        if let Some(array) = job.progress() {
            let left = (array.done() > 0)
                .then(|| format!(", {} left", span(tasks.eta().as_secs_f64().ceil())));
            tasks.set_message(tasks::summary(&job, array) + &left.unwrap_or_default());
            tasks.set_length(array.total.into());
            tasks.set_position(array.done().into());
        }
        bar = job.transfer.map(|transfer| {
            let what = if job.state == "queued" { "to" } else { "from" };
            let what = format!("{what} {}", job.node.as_deref().unwrap_or("its node"));
            let bar = bar.take().filter(|bar| bar.length() == Some(transfer.total));
            bar.unwrap_or_else(|| progress(what, transfer.total)).with_position(transfer.done)
        });
        bar.iter().for_each(ProgressBar::tick);
        if job.state == "unreachable" && was != job.state {
            tasks.suspend(|| console.warn(holdup(&job)));
        } else if job.state == "queued" && was == job.state && bar.is_none() && told != job.detail {
            tasks.suspend(|| console.note(holdup(&job)));
            told = job.detail.clone();
        }
    }
    Ok(job)
}

/// Says what a job's exit code and its own output do not.
pub(super) fn explain(job: &Job, console: Console) {
    let is_plain_exit = |detail: &str| detail == format!("it exited with code {}", Exit::of(job).0);
    match (job.state.as_str(), job.detail.as_deref()) {
        ("succeeded", None) => {}
        (_, Some(detail)) if is_plain_exit(detail) => console.note(holdup(job)),
        _ => console.warn(holdup(job)),
    }
    if job.progress().is_some_and(|array| array.failed + array.lost > 0) && job.state != "cancelled"
    {
        console.warn(format_args!(
            "`sord tasks {0} --failed` lists them, and `sord resume {0}` runs them again, with the files that were sent",
            job.id
        ));
    }
    if job.state == "lost" && job.checkpoints.as_ref().is_some_and(|it| it.latest.is_some()) {
        console.warn(format_args!("`sord resume {}` goes on from its last checkpoint", job.id));
    }
    if let (Some(false), Some(due), Some(ended), Some(_)) =
        (job.deadline_met, job.deadline_at, job.ended_at, job.exit_code)
    {
        console.warn(format_args!("job {} missed its deadline by {}", job.id, span(ended - due)));
    }
}

fn holdup(job: &Job) -> String {
    let state = match job.state.as_str() {
        "succeeded" | "failed" => job.state.clone(),
        "cancelled" | "lost" => format!("was {}", job.state),
        state => format!("is {state}"),
    };
    let detail = job.detail.as_deref().map(|detail| format!(": {}", Text::from(detail)));
    format!("job {} {state}{}", job.id, detail.unwrap_or_default())
}

/// A mistyped id is found before any job is touched.
fn look_up_all(client: &Client, ids: &[String]) -> client::Result<Vec<Job>> {
    ids.iter().map(|id| look_up(client, id)).collect()
}

fn print_states(jobs: &[Job], console: Console) -> Result<Exit> {
    let lines = || jobs.iter().map(|job| format!("{} {}\n", job.id, job.state)).collect();
    match jobs {
        [only] => console.print(only, lines),
        several => console.print(&several, lines),
    }
}
