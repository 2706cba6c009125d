//! The tasks of an array or a workflow: how each ended, and running them again.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use axum::{Json, http::StatusCode};
use serde::Deserialize;

use sord_protocol::{Digest, Job, JobState, Reply, Request, TaskSet};
use sord_runner::Entry;
use tokio::sync::Mutex;
use utoipa::IntoParams;

use super::{
    caller::Caller,
    failure::{Failure, InPath, InQuery, Result},
    recovery::must_have_inputs,
    schema::{self, Task},
    task_results::{choose, journal, latest_chapters, pieces},
    view::view,
};
use crate::{agent::Agent, blocking::blocking, workflows};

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
            if task.state == "cancelled"
                && task.node.is_none()
                && job.state() != JobState::Cancelled
            {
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
        _ if has_results && !caller.agent.results.is_kept(id) => return Err(Failure::cleared()),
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
        let (journal, cache) =
            (journal(&agent, &job, choose(&job, None)?.0)?, agent.pool.cache(&job.spec.user));
        let mut digests = BTreeSet::new();
        for (list, replaced) in journal.superseded()? {
            let is_replaced = |entry: &&Entry| {
                job.is_workflow()
                    || entry.by_task().is_some_and(|(task, _)| replaced.contains(task))
            };
            let manifest = cache.manifest(list)?;
            digests.extend(
                manifest.entries().iter().filter(is_replaced).filter_map(|it| it.kind.digest()),
            );
        }
        Ok(Json(digests))
    })
    .await
}

async fn graph(agent: &Arc<Agent>, job: &Job) -> Result<Option<sord_protocol::Graph>> {
    let (cache, inputs) =
        (agent.pool.cache(&job.spec.user), job.spec.task.inputs.filter(|_| job.is_workflow()));
    let read =
        blocking(move || inputs.map(|inputs| workflows::graph(&cache, inputs)).transpose()).await;
    read.map_err(|error| if job.conclusion().is_some() { Failure::cleared() } else { error.into() })
}
