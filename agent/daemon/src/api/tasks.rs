//! The tasks of an array or a workflow: how each ended, its output and its files, and running them again.

use std::{
    collections::{BTreeMap, BTreeSet},
    io,
    ops::Range,
    sync::Arc,
};

use axum::{Json, http::StatusCode};
use serde::Deserialize;

use sord_protocol::{Array, AttemptId, Digest, Job, JobState, Reply, Request, TaskSet};
use sord_runner::{Cache, Chapter, Entry, FileError, Journal, Manifest, Stream};
use tokio::sync::Mutex;
use utoipa::IntoParams;

use super::{
    caller::Caller,
    failure::{Failure, InPath, InQuery, Result},
    jobs::view,
    recovery::must_have_inputs,
    schema::{self, Task},
    streams::cleared,
};
use crate::{agent::Agent, handle::blocking, workflows};

const MOST_LISTED: u32 = 10_000;

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub(super) struct Choice {
    /// Such as `7` or `1-100`. The default is all.
    #[param(value_type = Option<String>)]
    pub(super) tasks: Option<TaskSet>,
    /// One task of a workflow.
    pub(super) name: Option<String>,
}

impl Choice {
    pub(super) async fn of(self, agent: &Arc<Agent>, job: &Job) -> Result<Option<TaskSet>> {
        let Some(name) = self.name else { return Ok(self.tasks) };
        let graph = graph(agent, job).await?.ok_or_else(|| {
            Failure::conflict(format_args!(
                "job {} is not a workflow, so its tasks have no names",
                job.id
            ))
        })?;
        let task = graph.tasks().find(|task| *graph.step(*task).name == name);
        let unknown = || {
            Failure::not_found(format_args!(
                "the workflow has no task `{:.200}`; `sord tasks {}` lists them",
                name.escape_debug().to_string(),
                job.id
            ))
        };
        Ok(Some([task.ok_or_else(unknown)?].into_iter().collect()))
    }
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub(super) struct Page {
    /// Only those that failed or were lost.
    #[serde(default)]
    failed: bool,
    /// Only those above this one.
    after: Option<u32>,
}

/// Where some tasks' output is.
pub(super) enum Output {
    /// In these parts of the array's own log.
    Kept(Vec<Range<u64>>),
    /// At the end of this batch's log, from an offset.
    Live(AttemptId, u64),
}

/// List the tasks of an array or a workflow, lowest first
///
/// It gives at most 10,000. `after` gives the next ones.
#[utoipa::path(get, path = "/v1/jobs/{id}/tasks", operation_id = "list_tasks", params(("id" = String, Path), Choice, Page),
    responses((status = 200, body = Vec<Task>)))]
pub(super) async fn list(
    caller: Caller,
    InPath(id): InPath<String>,
    InQuery(choice): InQuery<Choice>,
    InQuery(page): InQuery<Page>,
) -> Result<Json<Vec<Task>>> {
    let job = caller.job(&id).await?;
    let (array, mut chosen) = choose(&job, choice.of(&caller.agent, &job).await?)?;
    if page.failed {
        let mut failed = array.returns.failed.clone();
        failed |= &array.lost;
        chosen = chosen.among(&failed);
    }
    let mut chosen =
        page.after.map_or(chosen.clone(), |last| chosen.take_after(last)).take_first(MOST_LISTED);
    let unfinished =
        if job.conclusion().is_some() { JobState::Cancelled } else { JobState::Queued };
    let state = |task| match task {
        _ if array.returns.succeeded.contains(task) => JobState::Succeeded,
        _ if array.returns.failed.contains(task) => JobState::Failed,
        _ if array.lost.contains(task) => JobState::Lost,
        _ => unfinished,
    };
    let mut tasks: BTreeMap<_, _> =
        chosen.iter().map(|task| (task, Task::new(task, state(task)))).collect();
    let (agent, graph) = (caller.agent.clone(), graph(&caller.agent, &job).await?);
    for (piece, holdup) in pieces(&agent, &job).await {
        let held = piece.spec.task.batch().into_iter().flat_map(|it| it.tasks.iter());
        for task in held.chain(piece.tasks_begun()) {
            tasks.entry(task).and_modify(|task| {
                task.place(&piece);
                if piece.part().is_some() {
                    task.detail = piece.detail(agent.clock.now()).or(holdup.clone());
                    task.due_at = piece.due.map(|due| agent.clock.to_unix(due));
                    chosen -= &[task.task].into_iter().collect();
                }
            });
        }
    }
    let describe = move || {
        for (chapter, theirs) in latest_chapters(&agent, &job, chosen)? {
            for (result, _) in chapter.results()?.filter(|(it, _)| theirs.contains(it.task)) {
                tasks.entry(result.task).and_modify(|task| {
                    let state = task.state.clone();
                    task.end(&result, &chapter.heading.node);
                    // A service has succeeded when it is stopped.
                    if graph.is_some() {
                        task.state = state;
                    }
                });
            }
        }
        for (graph, task) in graph.iter().cycle().zip(tasks.values_mut()) {
            let step = graph.step(task.task);
            (task.name, task.after) = (Some(step.name.to_string()), step.after.clone());
            if task.state == "cancelled" && job.state() != JobState::Cancelled {
                task.detail.get_or_insert_with(|| {
                    "it never began, since an earlier task did not succeed".into()
                });
            }
        }
        Ok(Json(tasks.into_values().collect()))
    };
    blocking(describe).await
}

/// Run those tasks of an array or a workflow again that did not succeed
///
/// It must have ended. It keeps its id and its results, and has no deadline any more.
#[utoipa::path(post, path = "/v1/jobs/{id}/rerun", params(("id" = String, Path)), responses((status = 200, body = schema::Job)))]
pub(super) async fn rerun(caller: Caller, InPath(id): InPath<String>) -> Result<Json<schema::Job>> {
    /// The array must not change between being read and being opened.
    static ONE_AT_A_TIME: Mutex<()> = Mutex::const_new(());
    let _turn = ONE_AT_A_TIME.lock().await;
    let job = caller.job(&id).await?;
    let (id, has_results) = (job.id, choose(&job, None)?.0.returns.journal > 0);
    match job.state() {
        JobState::Succeeded => return view(&caller.agent, id).await,
        state if !state.is_final() => {
            return Err(Failure::conflict(format_args!(
                "the job is {state}; `sord wait {id}` waits for its end"
            )));
        }
        _ if has_results && !caller.agent.results.is_kept(id) => return Err(cleared()),
        _ => {}
    }
    let (agent, spec) = (caller.agent.clone(), job.spec.clone());
    blocking(move || {
        must_have_inputs(&agent, &spec, "submit its failed tasks anew")?;
        agent.results.mark_wanted(id).map_err(Failure::from)
    })
    .await?;
    match caller.agent.node.request(Request::Rerun(Box::new(job))).await {
        Reply::Submitted(id) => view(&caller.agent, id).await,
        Reply::Done => {
            Err(Failure::new(StatusCode::SERVICE_UNAVAILABLE, "the job's end is still being saved"))
        }
        other => Err(other.into()),
    }
}

/// List the files that tasks left before they were run again
///
/// It gives their digests. A local file that has one of them is an earlier result, and no user's work.
#[utoipa::path(get, path = "/v1/jobs/{id}/superseded", params(("id" = String, Path)), responses((status = 200, body = Vec<String>)))]
pub(super) async fn superseded(
    caller: Caller,
    InPath(id): InPath<String>,
) -> Result<Json<BTreeSet<Digest>>> {
    let (job, agent) = (caller.job(&id).await?, caller.agent);
    blocking(move || {
        let headings = journal(&agent, &job, choose(&job, None)?.0)?.map(|it| Ok(it?.heading));
        let (cache, mut later) = (agent.pool.cache(&job.spec.user), TaskSet::default());
        let mut digests = BTreeSet::new();
        for heading in headings.collect::<io::Result<Vec<_>>>()?.into_iter().rev() {
            let replaced = heading.tasks.among(&later);
            later |= &heading.tasks;
            if let Some(list) = heading.files.filter(|_| !replaced.is_empty()) {
                let manifest = cache.manifest(list)?;
                let is_replaced = |entry: &&Entry| {
                    job.is_workflow()
                        || entry.by_task().is_some_and(|(task, _)| replaced.contains(task))
                };
                digests.extend(
                    manifest
                        .entries()
                        .iter()
                        .filter(is_replaced)
                        .filter_map(|entry| entry.kind.digest()),
                );
            }
        }
        Ok(Json(digests))
    })
    .await
}

/// That of one task, or of all that have ended. Only the latest run of each counts.
pub(super) async fn output(
    agent: &Arc<Agent>,
    job: Job,
    task: Option<u32>,
    stream: Stream,
) -> Result<Output> {
    let (_, chosen) = choose(&job, task.map(|task| [task].into_iter().collect()))?;
    for (batch, _) in
        pieces(agent, &job).await.iter().filter(|(batch, _)| batch.conclusion().is_none())
    {
        if let Some(placement) = batch.placement()
            && let Some(closure) = placement.closure.filter(|closure| Some(closure.running) == task)
        {
            return Ok(Output::Live(placement.attempt(), closure.logs[stream as usize]));
        }
    }
    let agent = agent.clone();
    blocking(move || {
        let mut parts: Vec<Range<u64>> = Vec::new();
        for (chapter, theirs) in latest_chapters(&agent, &job, chosen)?.into_iter().rev() {
            for (result, starts) in chapter.results()?.filter(|(it, _)| theirs.contains(it.task)) {
                let (start, length) = (starts[stream as usize], result.logs[stream as usize]);
                match parts.last_mut().filter(|last| last.end == start) {
                    Some(last) => last.end += length,
                    None => parts.push(start..start + length),
                }
            }
        }
        Ok(Output::Kept(parts))
    })
    .await
}

/// The chosen tasks' files, under the names that they gave them. If any two left different things
/// under one name, each task's are in a folder `task-N`. It blocks.
pub(super) fn files(
    agent: &Agent,
    job: &Job,
    cache: &Cache,
    tasks: Option<TaskSet>,
) -> Result<Manifest> {
    let mut left = Vec::new();
    for (chapter, theirs) in latest_chapters(agent, job, choose(job, tasks)?.1)? {
        let Some(list) = chapter.heading.files else { continue };
        let manifest = cache.manifest(list)?;
        let entries = manifest.entries().iter().filter_map(Entry::by_task);
        left.extend(entries.filter(|(task, _)| theirs.contains(*task)));
        if left.len() > Manifest::MOST_ENTRIES {
            let why =
                format_args!("{}; fetch some tasks' at a time, with --task", FileError::TooMany);
            return Err(Failure::invalid(why));
        }
    }
    left.sort_by(|(_, a), (_, b)| a.path.cmp(&b.path));
    let mut together: Vec<Entry> = left.iter().map(|(_, entry)| entry.clone()).collect();
    together.dedup_by(|a, b| a.path == b.path && a.kind.is_like(&b.kind));
    let apart = |(task, entry): (u32, Entry)| entry.beneath(&format!("task-{task}"));
    Ok(Manifest::try_from(together)
        .or_else(|_| left.into_iter().map(apart).collect::<Vec<_>>().try_into())?)
}

/// The files of a workflow's last tasks, or of the chosen ones. It blocks.
pub(super) fn files_of_workflow(
    agent: &Agent,
    job: &Job,
    cache: &Cache,
    tasks: Option<TaskSet>,
) -> Result<Manifest> {
    let (is_chosen, mut left) = (tasks.is_some(), Vec::new());
    let chapters = latest_chapters(agent, job, choose(job, tasks)?.1)?;
    let records: Vec<_> = chapters
        .into_iter()
        .filter_map(|(chapter, _)| chapter.heading.record)
        .filter(|it| is_chosen || it.is_last)
        .collect();
    for (record, product) in records.iter().filter_map(|record| Some((record, record.product?))) {
        if !record.is_kept {
            return Err(Failure::conflict(
                "that task's files went straight to those that follow it; only those of last tasks and of failed ones come back",
            ));
        }
        left.extend(
            Manifest::of_product(cache, product)?
                .entries()
                .iter()
                .map(|entry| (record.task, entry.clone())),
        );
    }
    // The graph is read only if its names are needed.
    Ok(match Manifest::together(left.iter().map(|(_, entry)| entry)) {
        Ok(together) => together,
        Err(_) => {
            let graph = workflows::graph(cache, job.spec.task.inputs.ok_or_else(cleared)?)?;
            let named = left.into_iter().map(|(task, entry)| (&*graph.step(task).name, entry));
            Manifest::of_tasks(named.collect())?
        }
    })
}

/// The job that is running only this task of a workflow, or has just ended it.
pub(super) async fn piece(agent: &Agent, job: &Job, task: u32) -> Option<Job> {
    let theirs = pieces(agent, job).await.into_iter().map(|(piece, _)| piece);
    theirs
        .filter(|piece| {
            piece.part().is_some_and(|part| part.task == task && part.sequels.is_empty())
        })
        .max_by_key(|piece| piece.submitted)
}

async fn graph(agent: &Arc<Agent>, job: &Job) -> Result<Option<sord_protocol::Graph>> {
    let (cache, inputs) =
        (agent.pool.cache(&job.spec.user), job.spec.task.inputs.filter(|_| job.is_workflow()));
    let read =
        blocking(move || inputs.map(|inputs| workflows::graph(&cache, inputs)).transpose()).await;
    read.map_err(|error| if job.conclusion().is_some() { cleared() } else { error.into() })
}

fn choose(job: &Job, tasks: Option<TaskSet>) -> Result<(&Array, TaskSet)> {
    let not_one = || {
        Failure::conflict(format_args!(
            "job {} is not an array or a workflow, so it has no tasks",
            job.id
        ))
    };
    let (array, all) = job.array.as_deref().zip(job.tasks()).ok_or_else(not_one)?;
    match tasks.map_or_else(|| all.clone(), |tasks| tasks.among(&all)) {
        chosen if chosen.is_empty() => Err(Failure::not_found(format_args!(
            "the job has no such task; it has {:.200}",
            all.to_string()
        ))),
        chosen => Ok((array, chosen)),
    }
}

/// Each with what holds it up.
async fn pieces(agent: &Agent, job: &Job) -> Vec<(Job, Option<String>)> {
    let id = job.id;
    agent
        .node
        .inspect(move |node| {
            node.pieces(id).map(|piece| (piece.clone(), node.holdup(piece.id))).collect()
        })
        .await
}

fn journal(agent: &Agent, job: &Job, array: &Array) -> Result<Journal> {
    match Journal::open(&agent.results.log(job.id, Stream::Journal), array.returns.journal) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Err(cleared()),
        journal => Ok(journal?),
    }
}

/// The chapters that have the present results of these tasks, each with the tasks that it has them
/// for. The latest comes first.
fn latest_chapters(agent: &Agent, job: &Job, tasks: TaskSet) -> Result<Vec<(Chapter, TaskSet)>> {
    let Some(array) = job.array.as_ref().filter(|_| job.has_results_here()) else {
        return Ok(Vec::new());
    };
    let mut left = tasks.clone();
    left -= &array.unfinished(&tasks);
    left -= &array.lost;
    let is_relevant = |chapter: &Chapter| !chapter.heading.tasks.among(&left).is_empty();
    let relevant =
        journal(agent, job, array)?.filter(|chapter| chapter.as_ref().map_or(true, is_relevant));
    let chapters = relevant.collect::<io::Result<Vec<_>>>()?;
    let claim = |chapter: Chapter| {
        let theirs = chapter.heading.tasks.among(&left);
        left -= &theirs;
        (!theirs.is_empty()).then_some((chapter, theirs))
    };
    Ok(chapters.into_iter().rev().filter_map(claim).collect())
}
