//! Where the output and files of the tasks of an array or a workflow are.

use std::{io, ops::Range, sync::Arc};

use sord_protocol::{Array, AttemptId, Job, TaskSet};
use sord_runner::{Cache, Chapter, Entry, FileError, Journal, Manifest, Stream};

use super::failure::{Failure, Result};
use crate::{agent::Agent, blocking::blocking, workflows};

/// Where some tasks' output is.
pub(super) enum Output {
    /// In these parts of the array's own log.
    Kept(Vec<Range<u64>>),
    /// At the end of this batch's log, from an offset.
    Live(AttemptId, u64),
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
            let graph =
                workflows::graph(cache, job.spec.task.inputs.ok_or_else(Failure::cleared)?)?;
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

pub(super) fn choose(job: &Job, tasks: Option<TaskSet>) -> Result<(&Array, TaskSet)> {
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
pub(super) async fn pieces(agent: &Agent, job: &Job) -> Vec<(Job, Option<String>)> {
    let id = job.id;
    agent
        .node
        .inspect(move |node| {
            node.pieces(id).map(|piece| (piece.clone(), node.holdup(piece.id))).collect()
        })
        .await
}

pub(super) fn journal(agent: &Agent, job: &Job, array: &Array) -> Result<Journal> {
    match Journal::open(&agent.results.log(job.id, Stream::Journal), array.returns.journal) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Err(Failure::cleared()),
        journal => Ok(journal?),
    }
}

/// Those of [`Journal::latest`], for the tasks that have a result.
pub(super) fn latest_chapters(
    agent: &Agent,
    job: &Job,
    tasks: TaskSet,
) -> Result<Vec<(Chapter, TaskSet)>> {
    let Some(array) = job.array.as_ref().filter(|_| job.has_results_here()) else {
        return Ok(Vec::new());
    };
    let mut left = tasks.clone();
    // A workflow's task that was cancelled has its result so far.
    if !(job.is_workflow() && job.conclusion().is_some()) {
        left -= &array.unfinished(&tasks);
    }
    left -= &array.lost;
    Ok(journal(agent, job, array)?.latest(left)?)
}
