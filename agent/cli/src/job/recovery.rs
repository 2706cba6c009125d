//! `sord checkpoint`, `sord migrate` and `sord resume`.

use anyhow::{Result, bail};
use sord_daemon::schema::{Checkpoints, Job, Migration, Resumption};
use sord_profiles::Bytes;

use super::{look_up, tasks};
use crate::{
    client::{CallError, Client, document},
    console::{Console, count, moment, span},
    exit::{Exit, Misuse},
};

pub(crate) fn checkpoint(client: &Client, id: &str, console: Console) -> Result<Exit> {
    let job: Job =
        document(client.trigger(&format!("jobs/{}/checkpoint", look_up(client, id)?.id))?)?;
    let latest = job.checkpoints.as_ref().and_then(|it| it.latest.as_ref());
    let what = latest
        .map(|it| format!(": {}, with {} behind it", Bytes(it.size), span(it.active_seconds)));
    console.print(&job, || format!("Job {} is checkpointed{}.", job.id, what.unwrap_or_default()))
}

pub(crate) fn migrate(
    client: &Client,
    id: &str,
    node: Option<String>,
    console: Console,
) -> Result<Exit> {
    let job: Job = client
        .post(&format!("jobs/{}/migrate", look_up(client, id)?.id), &Migration { node })
        .map_err(|error| match error {
            CallError::Broken(_) => anyhow::Error::new(error)
                .context("the move may be going on, which `sord show` will tell"),
            error => error.into(),
        })?;
    console.print(&job, || {
        format!("Job {} has moved to {}.", job.id, job.node.as_deref().unwrap_or("another node"))
    })
}

pub(crate) fn resume(client: &Client, id: &str, from_zero: bool, console: Console) -> Result<Exit> {
    let job = look_up(client, id)?;
    match job.progress() {
        Some(_) if from_zero => {
            bail!(Misuse("an array or a workflow has no checkpoint; leave --from-zero out".into()))
        }
        Some(_) => return tasks::rerun(client, &job.id, console),
        None => {}
    }
    let job: Job = client.post(&format!("jobs/{}/recover", job.id), &Resumption { from_zero })?;
    match job.checkpoints.as_ref().and_then(|it| it.latest.as_ref()) {
        Some(from) => console.note(format_args!(
            "job {} goes on from its checkpoint, with {} behind it",
            job.id,
            span(from.active_seconds)
        )),
        None if from_zero => console.note(format_args!("job {} starts from zero", job.id)),
        None => {
            console.warn(format_args!("job {} has no checkpoint, so it starts from zero", job.id))
        }
    }
    console.print(&job, || job.id.clone())
}

pub(super) fn summary(Checkpoints { by, copied, moves, latest }: &Checkpoints) -> String {
    let latest = latest.as_ref().map(|it| {
        format!(
            "; the latest at {} has {}, and took {}",
            moment(it.made_at),
            Bytes(it.size),
            span(it.cost)
        )
    });
    format!("by {by}: {copied} copied, {}{}", count(moves, "move"), latest.unwrap_or_default())
}
