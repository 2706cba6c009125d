//! Handing a job to the agent.

use anyhow::{Result, bail};
use sord_daemon::schema::{Bids, Job, JobRequest, Offers, Problem};
use sord_profiles::{Bytes, Confidence};

use super::{draft::Draft, flags::JobFlags, workflow};
use crate::{
    client::{CallError, Client},
    console::{Console, count, moment, span},
    exit::{Exit, Misuse},
};

/// Inputs beyond this size are not uploaded until some node could take the job.
const WORTH_ASKING_FIRST: Bytes = Bytes::mib(64);

pub(crate) fn submit(client: &Client, flags: JobFlags, console: Console) -> Result<Exit> {
    let draft = prepare(client, flags)?;
    let is_laptop = draft.is_laptop;
    let job = hand_over(client, draft, console)?;
    if is_laptop && job.steward.is_none() && !job.has_ended() {
        console.warn("no member has taken the job over, so leave this machine on for now");
    }
    console.print(&job, || job.id.clone())
}

/// A job whose inputs are with the agent.
pub(super) fn prepare(client: &Client, flags: JobFlags) -> Result<Draft> {
    if flags.command.is_empty() && flags.workflow.is_none() {
        bail!(Misuse(
            "the job has no command; give one after --, as in `sord run -- hostname`".into()
        ));
    }
    let mut draft = workflow::draft(client, flags)?;
    if draft.size() > WORTH_ASKING_FIRST {
        ask_first(client, &mut draft)?;
    }
    draft.upload(client)?;
    Ok(draft)
}

pub(super) fn hand_over(client: &Client, mut draft: Draft, console: Console) -> Result<Job> {
    let job = offer(client, draft.now()?)?;
    let place = match (job.progress(), &job.node) {
        (Some(array), _) => format!("gives its {} to the pool", count(array.total, "task")),
        (None, Some(node)) if let Some(start) = job.start_at => {
            format!("starts at {} on {node}", moment(start))
        }
        (None, Some(_)) if let Some(ranks) = &job.ranks => {
            format!("goes to {}", super::view::seats(ranks))
        }
        (None, Some(node)) => format!("goes to {node}"),
        (None, None) => "waits for room".into(),
    };
    match (&job.promise, job.deadline_at, &*job.basis) {
        (Some(promise), ..) => console.note(format_args!(
            "job {} {place}, which is {} sure of the deadline and expects to take {}",
            job.id,
            Confidence::of(promise.confidence),
            span(promise.finish_p50.unwrap_or_default())
        )),
        (None, Some(_), _) if job.workflow.is_some() => console.warn(format_args!("job {} {place}, but nothing was promised: every task needs an earlier run or a `runtime`", job.id)),
(None, Some(_), "none") => console.warn(format_args!(
            "job {} {place}, but nothing was promised: with no earlier run and no --runtime, no \
             node can tell when it will end",
            job.id
        )),
        (None, Some(_), _) => console.warn(format_args!(
            "job {} {place}, but nothing was promised: earlier promises come first",
            job.id
        )),
        (None, None, _) => console.note(format_args!("job {} {place}", job.id)),
    }
    if let Some(folder) = &draft.request.chdir {
        console.note(format_args!("it runs in the shared folder {folder}"));
    }
    if !draft.request.tasks.is_empty() {
        // Freeing a large workflow takes long enough to notice.
        std::thread::spawn(|| drop(draft));
    }
    Ok(job)
}

/// A refusal comes back with the pool's counter-offers.
pub(super) fn offer(client: &Client, request: &JobRequest) -> Result<Job> {
    client.post("jobs", request).map_err(|error| match error {
        CallError::Broken(_) => anyhow::Error::new(error)
            .context("the job may have been taken, which `sord jobs` will show"),
        CallError::Refused { status, mut problem } if problem.answers.is_some() => {
            problem.offers = client
                .post("offers", request)
                .ok()
                .map(|offers| Offers { declined: Vec::new(), ..offers });
            CallError::Refused { status, problem }.into()
        }
        error => error.into(),
    })
}

fn ask_first(client: &Client, draft: &mut Draft) -> Result<()> {
    let answers: Bids = client.post("bids", draft.now()?)?;
    let could_wait = draft.request.deadline.is_none()
        && answers.declined.iter().any(|declined| declined.reason != "requirement");
    if answers.bids.is_empty() && !could_wait {
        let problem = Problem {
            error: "no node can take this job".into(),
            answers: Some(answers),
            offers: None,
        };
        bail!(CallError::Refused { status: 409, problem: Box::new(problem) });
    }
    Ok(())
}
