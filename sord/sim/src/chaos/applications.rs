//! The workflows and MPI jobs of a storm, and what must hold of them.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use rand::{Rng, RngExt};
use sord_profiles::Bytes;
use sord_protocol::{
    Ending, Graph, Instalment, Job, JobSpec, JobState, Needs, Reply, Step, Task, TaskRole, Terms,
    Time,
};

use super::{Storm, storm::Submission};
use crate::world::{Start, World};

/// The places of a workflow's terms.
const PLAIN: usize = 0;
const RANKS: usize = 1;
const SERVICE: usize = 2;

/// Makes a job stand for a graph whose tasks have its retries. The first may be a service.
pub(super) fn workflow(world: &mut World, whole: &mut JobSpec, rng: &mut impl Rng) -> Arc<Graph> {
    (whole.needs, whole.task) = Default::default();
    let needs = [
        Needs::default(),
        Needs { ranks: 3, ..Needs::default() },
        Needs { role: Some(TaskRole::Service), cores: Needs::SLIVER, ..Needs::default() },
    ];
    let terms =
        needs.map(|needs| Terms { spec: JobSpec { needs, ..whole.clone() }, deadline: None });
    let (mut steps, mut truths) = (Vec::new(), Vec::new());
    for task in 0..rng.random_range(2..9) {
        let runtime = Duration::from_millis(rng.random_range(1..30) * 100);
        let terms = match task {
            0 if rng.random_ratio(1, 3) => SERVICE,
            _ if rng.random_ratio(1, 8) => RANKS,
            _ => PLAIN,
        };
        steps.push(Step {
            name: format!("t{task}").into(),
            after: (0..task).filter(|_| task == 1 || rng.random_ratio(1, 3)).collect(),
            terms,
            outputs: Vec::from_iter((terms != SERVICE).then(|| "out".into())),
            runtime: Some(runtime),
            ..Step::default()
        });
        let lifetime = if terms == SERVICE { Duration::from_hours(24) } else { runtime };
        truths.push((lifetime, Bytes::mib(rng.random_range(0..50))));
    }
    let mut tasks = Instalment { terms: terms.into(), steps };
    world.script(&mut tasks, truths);
    Arc::new(Graph::of([tasks]).expect("each task follows only earlier ones"))
}

pub(super) fn give_ranks(spec: &mut JobSpec, rng: &mut impl Rng) {
    let estimate = spec.needs.estimate.take();
    spec.needs = Needs { ranks: rng.random_range(1..7), estimate, ..Needs::default() };
    spec.task = Task::default();
}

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
