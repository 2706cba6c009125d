//! Conducting a [workflow](crate::workflow): one job that stands for a graph of others.
//!
//! Like an array, a workflow is never placed, and counts its tasks in an [`Array`](super::Array). Each task
//! that is ready becomes a job like any other, with the same guarantees. When that has ended, its logs and a
//! [`Record`] of it are appended to the workflow's, and it is erased.
//!
//! The graph is among the workflow's inputs, and the records are in its journal. With the tasks' jobs that
//! are still stored, that is all there is to know after a restart, or at another keeper.

mod gathering;
mod releasing;
mod surveying;

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use sord_profiles::{NodeName, Usage};
use sord_trust::NodeId;

pub(super) use self::surveying::Surveys;
use super::{Entry, Job, Keeper};
use crate::{
    Digest, Ending, Graph, JobId, Lap, Output, Record, Refusal, Repeat, Reply, RequestId, Time,
    outbox::Context,
    workflow::{Course, Mapping, Stage},
};

/// What is kept in memory of a workflow that has yet to end.
#[derive(Debug, Default)]
pub(super) struct Conductor {
    /// Whether this node is to run it, and not to hand it over.
    is_active: bool,
    course: Option<Course>,
    is_unfolding: bool,
    mapping: Mapping,
    survey: surveying::Rhythm,
    /// When it was last planned, and each task's share of the time from then to the deadline.
    plan: (Time, Vec<f32>),
    /// The tasks' jobs that have yet to end.
    out: BTreeSet<JobId>,
    /// Those that have, oldest first, until they are in the journal. So many are on their way there.
    back: Vec<JobId>,
    chronicling: usize,
    next_chronicle: Time,
    /// For each class, a job that is finding a node by itself, and has yet to start.
    scouts: BTreeMap<usize, JobId>,
    /// Tasks that are to be tried again at these times.
    resting: Vec<(Time, u32)>,
    /// Since when a task has failed to reach its service, and from which nodes.
    avoided: BTreeMap<u32, (Time, Vec<NodeId>)>,
}

/// A run of a task, for its workflow's journal.
#[derive(Debug, Clone)]
pub struct Chronicle {
    pub job: JobId,
    pub node: NodeName,
    /// Of its own two logs and its journal.
    pub lengths: [u64; 3],
    pub usage: Usage,
    /// An array's has no product yet. That is the files of its tasks that succeeded, and the `earlier` ones.
    pub record: Record,
    pub earlier: Option<Digest>,
    /// The tasks that ran before it in the same job, whose logs and usage are in those figures too.
    pub laps: Vec<(Record, Lap)>,
}

impl Conductor {
    pub(super) fn new(job: &Job) -> Option<Self> {
        let is_due = job.conclusion().is_none() && job.away().is_none();
        (is_due && job.spec.task.repeat == Repeat::Graph).then(Self::default)
    }

    pub(super) fn pieces(&self) -> impl Iterator<Item = JobId> {
        self.out.iter().chain(&self.back).copied()
    }
}

impl Keeper {
    /// Spares a workflow that has just been submitted the reading of its graph.
    pub(super) fn set_graph(&mut self, now: Time, id: JobId, graph: Arc<Graph>) {
        let Some(user) = self.job(id).map(|job| job.spec.user.clone()) else { return };
        let appraisal = self.appraise(now, &user, graph);
        match self.conductor(id).map(|conductor| &mut conductor.course) {
            Some(Some(course)) => course.reappraise(appraisal),
            Some(course) => *course = Some(Course::new(appraisal)),
            None => {}
        }
    }

    pub(super) fn begin_workflow(&mut self, id: JobId) {
        self.conductor(id).into_iter().for_each(|conductor| conductor.is_active = true);
        self.stirred.insert(id);
    }

    /// Finds each workflow's tasks among the jobs that have been restored.
    pub(super) fn reunite_workflows(&mut self, start_at: Time) {
        let tasks = self.jobs.values().map(|entry| &entry.job);
        let tasks = tasks.filter_map(|job| {
            Some((job.submitted, job.part()?.workflow, job.id, job.conclusion().is_some()))
        });
        for (_, workflow, id, has_ended) in tasks.collect::<BTreeSet<_>>() {
            let Some(conductor) = self.conductor(workflow) else { continue };
            if has_ended { conductor.back.push(id) } else { _ = conductor.out.insert(id) }
        }
        for (id, conductor) in
            self.jobs.iter_mut().filter_map(|(id, it)| Some((id, it.conductor.as_mut()?)))
        {
            (conductor.is_active, conductor.survey) = (true, surveying::Rhythm::from(start_at));
            self.stirred.insert(*id);
        }
    }

    /// What an [`Output::Unfold`] found.
    pub(crate) fn unfolded(
        &mut self,
        cx: &mut Context<'_>,
        id: JobId,
        result: Result<(Arc<Graph>, Vec<Record>), String>,
    ) {
        let is_sound = |(graph, records): &(Arc<Graph>, Vec<Record>)| {
            let tasks = self.job(id).map_or(0, |job| job.spec.needs.tasks);
            graph.tasks().end == tasks && records.iter().all(|record| record.task < tasks)
        };
        let (graph, records) = match result {
            Ok(read) if is_sound(&read) => read,
            failure => {
                let why = failure.err().unwrap_or("it is not that of this workflow".into());
                return self.halt_workflow(
                    cx,
                    id,
                    Ending::CannotStart(format!("its graph cannot be read: {why}")),
                );
            }
        };
        self.set_graph(cx.now, id, graph);
        let Some(Entry { job: Job { array: Some(array), .. }, conductor: Some(conductor), .. }) =
            self.jobs.get_mut(&id)
        else {
            return;
        };
        let Some(course) = &mut conductor.course else { return };
        records.into_iter().for_each(|record| course.remember(record, cx.me, array.reruns));
        array.returns.succeeded.iter().for_each(|task| course.set_stage(task, Stage::Succeeded));
        array
            .returns
            .failed
            .iter()
            .chain(array.lost.iter())
            .for_each(|task| course.set_stage(task, Stage::Failed));
        let (back, out) = (conductor.back.clone(), conductor.out.clone());
        back.into_iter().for_each(|piece| self.note_end(cx, piece));
        out.into_iter().for_each(|piece| self.set_stage_of(piece, Stage::Out));
        self.stirred.insert(id);
    }

    pub(crate) fn extend(
        &mut self,
        cx: &mut Context<'_>,
        request: RequestId,
        id: JobId,
        graph: Arc<Graph>,
        (earlier, inputs): (Digest, Digest),
    ) {
        let refuse = |cx: &mut Context<'_>, why: &str| {
            cx.reply(request, Reply::Refused(Refusal::Cannot(why.into())))
        };
        let is_open = |entry: &&mut Entry| {
            entry.conductor.is_some()
                && entry.job.array.as_ref().is_some_and(|it| it.halt.is_none())
        };
        let Some(entry) = self.jobs.get_mut(&id).filter(is_open) else {
            return refuse(cx, "the workflow has ended, or is being stopped");
        };
        let Some(conductor) = entry
            .conductor
            .as_mut()
            .filter(|it| it.course.is_some() && entry.job.spec.task.inputs == Some(earlier))
        else {
            return refuse(cx, "the workflow is being read or changed; try again");
        };
        if let Some(failure) = &self.store_failure {
            return cx.reply(request, Reply::Refused(Refusal::Store(failure.clone())));
        }
        conductor.survey = surveying::Rhythm::from(cx.now);
        let spec = Arc::make_mut(&mut entry.job.spec);
        (spec.task.inputs, spec.needs.tasks) = (Some(inputs), graph.tasks().end);
        self.set_graph(cx.now, id, graph);
        self.save(cx, id);
        self.stirred.insert(id);
        let written = self.jobs.get(&id).map_or(self.durable, |entry| entry.written);
        self.reply_after(cx, written, request, Reply::Done);
    }

    /// No more of it is to start, and all that has is stopped.
    pub(super) fn halt_workflow(&mut self, cx: &mut Context<'_>, id: JobId, why: Ending) {
        self.withdraw(id);
        self.begin_workflow(id);
        if let Some(array) = self.jobs.get_mut(&id).and_then(|entry| entry.job.array.as_mut()) {
            array.halt.get_or_insert(why);
            self.save(cx, id);
        }
    }

    /// Moves a workflow on, whatever has changed.
    pub(super) fn tend_workflow(&mut self, cx: &mut Context<'_>, id: JobId) {
        let Some(Entry { job, conductor: Some(conductor), .. }) = self.jobs.get_mut(&id) else {
            return;
        };
        let Some(array) = job.array.as_ref().filter(|_| conductor.is_active) else { return };
        if array.halt.is_some() {
            let out = conductor.out.clone();
            out.into_iter().for_each(|piece| self.stop_once(cx, piece));
        } else if conductor.course.is_some() {
            self.follow_tasks(cx, id);
            self.release_tasks(cx, id);
            self.survey_if_due(cx, id);
            self.retire_services(cx, id);
        } else if let Some(inputs) = job.spec.task.inputs.filter(|_| !conductor.is_unfolding) {
            conductor.is_unfolding = true;
            let (user, journal) = (job.spec.user.clone(), array.returns.journal);
            return cx.emit(Output::Unfold { workflow: id, user, inputs, journal });
        } else {
            return;
        }
        self.recount(cx, id);
        self.gather_tasks(cx, id);
    }

    /// What holds up the first of its tasks that waits, if only services are running.
    pub(super) fn holdup_of_workflow(&self, id: JobId) -> Option<String> {
        let Entry { job, conductor, .. } = self.jobs.get(&id)?;
        let conductor = conductor.as_ref()?;
        let services = conductor
            .out
            .iter()
            .filter_map(|piece| self.job(*piece))
            .filter(|job| job.spec.needs.is_service())
            .count();
        job.array.as_ref().filter(|array| array.running as usize <= services)?;
        let of_a_job = conductor.out.iter().find_map(|piece| {
            Some(format!("task `{}`: {}", self.job(*piece)?.part()?.name, self.holdup(*piece)?))
        });
        of_a_job.or_else(|| {
            let task = &conductor.course.as_ref()?.graph().step(conductor.resting.first()?.1).name;
            Some(format!(
                "task `{task}` waits for a node that has its files, or its service, to answer"
            ))
        })
    }

    fn conductor(&mut self, id: JobId) -> Option<&mut Conductor> {
        self.jobs.get_mut(&id)?.conductor.as_deref_mut()
    }

    fn set_stage_of(&mut self, piece: JobId, stage: Stage) {
        if let Some((workflow, task)) =
            self.job(piece).and_then(Job::part).map(|it| (it.workflow, it.task))
            && let Some(course) = self.conductor(workflow).and_then(|it| it.course.as_mut())
        {
            course.set_stage(task, stage);
        }
    }
}

/// Between tries at whatever is held up.
const RETRY: Duration = Duration::from_secs(1);
