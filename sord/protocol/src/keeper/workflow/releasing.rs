//! Making jobs of the tasks that are ready.
//!
//! A plain task is awarded straight to the host that the mapping has chosen, with no query. If hosts turn its
//! class down, one task of that class at a time is a scout: it asks for bids and waits in line as any job
//! does, so the workflow takes its turn with other users. Arrays, ranks and services always go that way.

use std::{sync::Arc, time::Duration};

use rand::RngExt;
use sord_profiles::{Confidence, Estimate, Human};
use sord_trust::NodeId;

use super::{Conductor, RETRY};
use crate::{
    Ending, Job, JobId, JobSpec, Part, Repeat, Sequel, Stakes, TaskRole, Time, Verdict,
    keeper::{Entry, Keeper, Phase, recovery::anywhere_but},
    outbox::Context,
    workflow::{Course, Hitch, Stage},
};

/// So many of a workflow's jobs are open at once, at most.
const MOST_OUT: usize = 4096;
/// And so many that are not plain look for nodes at once.
const MOST_SEEKING: usize = 16;

impl Keeper {
    /// Brings the mapping and the course up to date with the jobs that are out.
    pub(super) fn follow_tasks(&mut self, cx: &mut Context<'_>, id: JobId) {
        let Some(mut conductor) = self.jobs.get_mut(&id).and_then(|entry| entry.conductor.take())
        else {
            return;
        };
        if let Conductor { course: Some(course), mapping, out, scouts, resting, .. } =
            &mut *conductor
        {
            resting
                .extract_if(.., |(at, _)| *at <= cx.now)
                .for_each(|(_, task)| course.set_stage(task, Stage::Waiting));
            for Entry { job, port, is_fresh, .. } in
                out.iter().filter_map(|piece| self.jobs.get(piece))
            {
                let (Some(&Part { task, .. }), placement) = (job.part(), job.placement()) else {
                    continue;
                };
                match (placement.filter(|it| !it.cancelling), *port) {
                    (Some(placement), Some(port)) => course.serve(task, &placement.contact, port),
                    _ if job.spec.needs.is_service() => course.set_stage(task, Stage::Out),
                    (Some(placement), None) => {
                        mapping.follow(cx.now, course, task, placement.contact.id)
                    }
                    (None, _) if !is_fresh => mapping.vacate(task),
                    (None, _) => {}
                }
                let class = course.appraisal.class(task);
                if let Some(placement) = placement
                    .filter(|it| it.started.is_some() && scouts.get(&class) == Some(&job.id))
                {
                    scouts.remove(&class);
                    mapping.set_crowded(placement.contact.id, class, false);
                }
            }
        }
        self.jobs.entry(id).and_modify(|entry| entry.conductor = Some(conductor));
    }

    /// Nothing is released before the workflow is on disk, since until then it may yet be refused.
    pub(super) fn release_tasks(&mut self, cx: &mut Context<'_>, id: JobId) {
        let is_taken = |entry: &Entry| entry.submitter.is_none();
        while self.jobs.get(&id).is_some_and(is_taken)
            && let Some((task, host)) = self.next_task(cx.now, id)
        {
            let Some(Entry { job, conductor: Some(conductor), .. }) = self.jobs.get_mut(&id) else {
                return;
            };
            let (Some(course), Some(array)) = (&mut conductor.course, &job.array) else { return };
            if self.allowance.room_for(&job.spec.user, course.graph().needs(task).all_cores()) == 0
            {
                return self.cares.set_alarm(id, cx.now + RETRY);
            }
            let patience = course.graph().terms(task).spec.lost_after;
            match course.prepare(cx.now, (id, array.reruns), task) {
                Ok(_)
                    if conductor
                        .avoided
                        .get(&task)
                        .is_some_and(|(since, _)| cx.now > *since + patience) =>
                {
                    course.set_stage(task, Stage::Failed);
                    self.give_up_task(cx, id, task);
                }
                Ok(part) => self.launch(cx, part, host),
                Err(Hitch::Redo) => _ = conductor.avoided.remove(&task),
                Err(Hitch::Lost(earlier)) => self.give_up_task(cx, id, earlier),
                Err(Hitch::Wait(until)) => {
                    course.set_stage(task, Stage::Out);
                    conductor.resting.push((until, task));
                }
            }
        }
        let Some(conductor) = self.conductor(id) else { return };
        let next =
            conductor.resting.iter().map(|(at, _)| *at).chain(conductor.mapping.review).min();
        next.into_iter().for_each(|at| self.cares.set_alarm(id, at));
    }

    /// Forgets a job that its host has turned down, and that was therefore never stored.
    pub(in crate::keeper) fn take_task_back(
        &mut self,
        cx: &mut Context<'_>,
        piece: JobId,
        node: NodeId,
    ) {
        self.set_stage_of(piece, Stage::Waiting);
        let Some(Entry { job, .. }) = self.remove(piece) else { return };
        self.allowance.give_back(&job);
        self.learner.ended(cx, &job);
        let Some(&Part { workflow, task, .. }) = job.part() else { return };
        if let Some(Conductor { course: Some(course), mapping, out, .. }) = self.conductor(workflow)
        {
            out.remove(&piece);
            mapping.vacate(task);
            mapping.set_crowded(node, course.appraisal.class(task), true);
        }
        self.stirred.insert(workflow);
    }

    /// Stops the services that no task can need any more.
    pub(super) fn retire_services(&mut self, cx: &mut Context<'_>, id: JobId) {
        let Some(conductor) = self.jobs.get(&id).and_then(|entry| entry.conductor.as_deref())
        else {
            return;
        };
        let Some(course) = &conductor.course else { return };
        let tasks = conductor
            .out
            .iter()
            .filter_map(|piece| self.job(*piece))
            .filter_map(|job| Some((job, job.part()?.task)));
        let is_stalled = !course.has_ready()
            && conductor.resting.is_empty()
            && conductor.back.is_empty()
            && tasks.clone().all(|(_, task)| matches!(course.stage(task), Stage::Serving(..)));
        let unwanted = tasks.filter(|(job, task)| {
            job.spec.needs.is_service() && (is_stalled || !course.is_wanted(*task))
        });
        for piece in unwanted.map(|(job, _)| job.id).collect::<Vec<_>>() {
            self.set_stage_of(piece, Stage::Out);
            self.stop_once(cx, piece);
        }
    }

    /// With no host, it is to find its own nodes.
    fn next_task(&mut self, now: Time, id: JobId) -> Option<(u32, Option<usize>)> {
        let conductor = self.jobs.get(&id)?.conductor.as_deref()?;
        let course = conductor
            .course
            .as_ref()
            .filter(|_| conductor.out.len() < MOST_OUT && conductor.survey.is_current)?;
        let is_seeking = |piece: &&JobId| {
            self.jobs.get(piece).is_some_and(|it| {
                it.job.phase == Phase::Queued && it.job.started().is_none() && !it.is_fresh
            })
        };
        let mut classes = course.appraisal.classes.iter().enumerate();
        let wide = classes
            .find_map(|(index, class)| course.ready(index).next().filter(|_| !class.is_plain));
        let is_urgent = |task: &u32| course.graph().needs(*task).is_service();
        if let Some(task) = wide.filter(|task| {
            is_urgent(task) || conductor.out.iter().filter(is_seeking).count() < MOST_SEEKING
        }) {
            return Some((task, None));
        }
        let Conductor { course: Some(course), mapping, scouts, avoided, .. } =
            self.conductor(id)?
        else {
            return None;
        };
        if let Some((task, host)) = mapping.next(now, course) {
            return Some((task, (!avoided.contains_key(&task)).then_some(host)));
        }
        let classes = course.appraisal.classes.iter().enumerate();
        let mut blocked = classes.filter(|(index, class)| {
            class.is_plain && mapping.is_blocked(*index) && !scouts.contains_key(index)
        });
        blocked.find_map(|(index, _)| Some((course.ready(index).next()?, None)))
    }

    fn launch(&mut self, cx: &mut Context<'_>, part: Part, host: Option<usize>) {
        let (id, task, piece) = (part.workflow, part.task, JobId::from(cx.rng.random::<u64>()));
        let Some(Entry { job: whole, conductor: Some(conductor), .. }) = self.jobs.get_mut(&id)
        else {
            return;
        };
        let Some(course) = &mut conductor.course else { return };
        let is_overfed = part.supplies.len() > Part::MOST_SUPPLIES;
        let (due, confidence) = terms(cx.now, whole, (course, &conductor.plan), task);
        let mut spec = JobSpec { confidence, ..spec_of(cx.now, whole, course, part) };
        spec.needs.require.extend(
            conductor
                .avoided
                .get(&task)
                .into_iter()
                .flat_map(|(_, nodes)| nodes)
                .map(|node| anywhere_but(*node)),
        );
        let mut job = Job::new(piece, Arc::new(spec), cx.now, due);
        course.set_stage(task, Stage::Out);
        conductor.out.insert(piece);
        let class = course.appraisal.class(task);
        conductor.scouts.extend(
            (host.is_none() && course.appraisal.classes[class].is_plain).then_some((class, piece)),
        );
        let node = host.map(|host| {
            conductor.mapping.seat(cx.now, course, task, host);
            let host = conductor.mapping.host(host);
            (host.contact.clone(), host.name.clone())
        });
        if !job.spec.needs.is_service() {
            self.learner.appraise(cx.now, &mut job);
        }
        self.allowance.take(&job);
        self.insert(Entry { is_fresh: node.is_some(), stays: true, ..Entry::new(job, None) });
        match node {
            _ if is_overfed => {
                let why = format!(
                    "it follows more than {} tasks that have left files; gather them in stages",
                    Part::MOST_SUPPLIES
                );
                self.conclude(
                    cx,
                    piece,
                    Verdict::Finished,
                    Some((Ending::CannotStart(why).into(), cx.now)),
                );
            }
            Some((contact, name)) => self.award(cx, piece, contact, name, None),
            None => self.dispatch(cx, piece),
        }
    }
}

fn spec_of(now: Time, whole: &Job, course: &Course, part: Part) -> JobSpec {
    let mut spec = JobSpec {
        user: whole.spec.user.clone(),
        stakes: Stakes::default(),
        baseline: None,
        ..course.graph().spec(part.task)
    };
    let needs = &mut spec.needs;
    (needs.origin, needs.bandwidth) = (whole.origin(), whole.spec.needs.bandwidth);
    needs.role.get_or_insert(TaskRole::Step);
    needs.disk = needs.disk + part.supplies.iter().map(|supply| supply.product.size).sum();
    needs.start = needs
        .start
        .map(|start| (whole.submitted + start).since(now))
        .filter(|left| !left.is_zero());
    if let Some(left) = course.last(part.task).and_then(|last| last.left.clone()) {
        (needs.tasks, spec.task.repeat) = (left.len(), Repeat::Array(left));
    }
    if !part.sequels.is_empty() {
        // It is no run of any one application.
        (spec.signature, spec.needs.estimate) =
            (None, Some(Estimate::declared(Sequel::SLICE).into()));
    }
    spec.retries = spec.retries.saturating_sub(part.spent);
    spec.task.part = Some(Arc::new(part));
    spec
}

/// When a task is due, and the odds of that which it asks for. Those are no better than an idle node could give.
fn terms(
    now: Time,
    whole: &Job,
    (course, plan): (&Course, &(Time, Vec<f32>)),
    task: u32,
) -> (Option<Time>, Confidence) {
    let (terms, runtime) = (course.graph().terms(task), course.appraisal.estimate(task).runtime);
    let share = plan.1.get(task as usize).copied().unwrap_or(1.0);
    let planned = whole.due.map(|due| {
        let soonest = now + Human::seconds(runtime.quantile(0.5)).0;
        (plan.0 + due.since(plan.0).mul_f32(share)).max(soonest).min(due)
    });
    let is_first_round = whole.array.as_ref().is_some_and(|array| array.reruns == 0);
    let own = terms.deadline.filter(|_| is_first_round).map(|deadline| whole.submitted + deadline);
    let due = planned.into_iter().chain(own).min().filter(|_| !terms.spec.needs.is_service());
    let alone =
        runtime.after(0.0).within(due.map_or(Duration::ZERO, |due| due.since(now)).as_secs_f64());
    (due, Confidence::of(terms.spec.confidence.get().min(0.9 * alone)))
}
