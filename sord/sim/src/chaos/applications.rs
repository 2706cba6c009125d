//! What must hold of the workflows and MPI jobs of a storm.

use std::collections::BTreeSet;

use sord_protocol::{Ending, Graph, Job, JobState, Reply, Time};

use super::{Storm, shapes::SERVICE, storm::Submission};
use crate::world::Start;

/// A service is started again for tasks that are redone, so it is left out.
pub(super) fn at_most_once(
    storm: &Storm,
    submission: &Submission,
    graph: &Graph,
) -> Option<String> {
    let is_refused =
        matches!(storm.world.replies.get(&submission.request), Some(Reply::Refused(_)));
    graph.tasks().filter(|task| graph.step(*task).terms != SERVICE).find_map(|task| {
        let allowed = if is_refused { 0 } else { 1 + graph.terms(task).spec.retries as usize };
        let starts =
            starts_of(storm, submission, task).filter(|start| is_first_crew(start)).count();
        (starts > allowed).then(|| {
            format!(
                "task {task} of command {} started {starts} times, not {allowed}",
                submission.command
            )
        })
    })
}

pub(super) fn in_order(storm: &Storm) -> Option<String> {
    storm.submissions.iter().find_map(|submission| {
        let graph = submission.graph.as_ref()?;
        let is_done_by = |task: u32, time: Time| {
            starts_of(storm, submission, task).any(|start| match graph.step(task).terms {
                SERVICE => start.at <= time,
                _ => succeeded(start).is_some_and(|at| at <= time),
            })
        };
        let is_early = |task: &u32| {
            let earlier = &graph.step(*task).after;
            starts_of(storm, submission, *task)
                .any(|start| !earlier.iter().all(|it| is_done_by(*it, start.at)))
        };
        let has_succeeded = storm
            .job_of(submission)
            .and_then(|(_, job)| job)
            .is_some_and(|job| job.state() == JobState::Succeeded);
        let is_skipped = |task: &u32| has_succeeded && !is_done_by(*task, Time::NEVER);
        let task = graph.tasks().find(|task| is_early(task) || is_skipped(task))?;
        Some(format!("task {task} of command {} ran too early, or not at all", submission.command))
    })
}

/// Each rank of a job that has succeeded did so in its last attempt.
pub(super) fn all_ranks(storm: &Storm, job: &Job) -> Option<String> {
    let last = storm
        .world
        .starts
        .iter()
        .filter(|it| it.attempt.number == job.attempts() && succeeded(it).is_some());
    let crews = last.filter_map(|start| start.crew.as_ref()).filter(|crew| crew.lead == job.id);
    let ranks: BTreeSet<u32> = crews.flat_map(|crew| crew.ranks()).collect();
    (!ranks.iter().copied().eq(0..job.spec.needs.ranks))
        .then(|| format!("job {} has succeeded with ranks {ranks:?}", job.id))
}

pub(super) fn is_first_crew(start: &Start) -> bool {
    start.crew.as_ref().is_none_or(|crew| crew.index == 0)
}

fn starts_of<'a>(
    storm: &'a Storm,
    submission: &Submission,
    task: u32,
) -> impl Iterator<Item = &'a Start> + use<'a> {
    let command = submission.command + task as usize;
    storm.world.starts.iter().filter(move |start| start.command == command)
}

fn succeeded(start: &Start) -> Option<Time> {
    start.end.as_ref().filter(|(_, outcome)| outcome.ending == Ending::Exited(0)).map(|(at, _)| *at)
}
