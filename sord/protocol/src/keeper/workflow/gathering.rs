//! Taking a workflow's tasks back: each end goes into its course at once, and into its journal soon after.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use super::{Chronicle, Conductor, RETRY};
use crate::{
    Array, Ending, Job, JobId, JobState, Lap, Output, Part, Product, Record, Time, Write,
    keeper::{Entry, Keeper, saving::Afterwards},
    message::ToContractor,
    outbox::Context,
    workflow::Stage,
};

/// The journal is written this often, unless something waits for it.
const CHRONICLE_EVERY: Duration = Duration::from_millis(100);

impl Keeper {
    pub(in crate::keeper) fn task_ended(&mut self, cx: &mut Context<'_>, piece: JobId) {
        let Some(job) = self.job(piece) else { return };
        let (Some(&Part { workflow, task, .. }), node) =
            (job.part(), job.placement().map(|it| it.contact.id))
        else {
            return;
        };
        let is_array = job.array.is_some();
        let Some(conductor) = self.conductor(workflow) else { return };
        conductor.out.remove(&piece);
        conductor.scouts.retain(|_, scout| *scout != piece);
        conductor.back.push(piece);
        conductor.mapping.vacate(task);
        node.into_iter().for_each(|node| conductor.mapping.relieve(node));
        conductor.next_chronicle = if is_array { Time::ZERO } else { conductor.next_chronicle };
        self.note_end(cx, piece);
        self.stirred.insert(workflow);
    }

    /// An array's files are known only once it is in the journal.
    pub(super) fn note_end(&mut self, cx: &mut Context<'_>, piece: JobId) {
        match self.job(piece).is_some_and(|job| job.array.is_some()) {
            true => self.set_stage_of(piece, Stage::Out),
            false => self.take_in(cx, piece, self.record_of(piece)),
        }
    }

    /// Ends a task whose followers cannot have what it made or served, or that cannot reach its service.
    pub(super) fn give_up_task(&mut self, cx: &mut Context<'_>, id: JobId, task: u32) {
        let Some(Entry { job: Job { array: Some(array), .. }, conductor: Some(conductor), .. }) =
            self.jobs.get_mut(&id)
        else {
            return;
        };
        let Some(graph) = conductor.course.as_ref().map(|course| course.graph()) else { return };
        let name = &graph.step(task).name;
        match graph.needs(task).is_service() {
            true => array.count(
                task,
                name,
                Some(&Ending::BadOutput("tasks had yet to use its service".into())),
            ),
            false => {
                array.count(task, name, None);
                array.culprit = Some(match conductor.avoided.remove(&task) {
                    Some(_) => {
                        format!("no node that can run task `{name}` could reach its service")
                    }
                    None => {
                        format!("the files of task `{name}` were lost, and it has no retries left")
                    }
                });
            }
        }
        self.save(cx, id);
    }

    /// Has the journal written, and ends the workflow once nothing is left to do.
    pub(super) fn gather_tasks(&mut self, cx: &mut Context<'_>, id: JobId) {
        let Some(Entry { job: whole, conductor: Some(conductor), submitter, .. }) =
            self.jobs.get(&id)
        else {
            return;
        };
        let Some(array) =
            whole.array.as_ref().filter(|_| conductor.chronicling == 0 && submitter.is_none())
        else {
            return;
        };
        let has_more = conductor.course.as_ref().is_none_or(|course| course.has_ready())
            || !conductor.resting.is_empty();
        let is_ending = conductor.out.is_empty() && (array.halt.is_some() || !has_more);
        if conductor.back.is_empty() {
            return if is_ending {
                self.end_workflow(cx, id)
            };
        }
        let is_pressing = is_ending && !self.jobs.get(&id).is_some_and(|it| it.trouble.is_some());
        if !is_pressing && cx.now < conductor.next_chronicle {
            return self.cares.set_alarm(id, conductor.next_chronicle);
        }
        let is_saved =
            |piece: &&JobId| self.jobs.get(piece).is_none_or(|entry| entry.written <= self.durable);
        let count = conductor.back.iter().take_while(is_saved).count();
        let tasks = conductor.back[..count]
            .iter()
            .filter_map(|piece| self.chronicle_of(conductor, *piece))
            .collect();
        if count > 0 {
            cx.emit(Output::Chronicle {
                workflow: id,
                user: whole.spec.user.clone(),
                from: array.lengths(),
                tasks,
            });
            self.conductor(id).into_iter().for_each(|conductor| conductor.chronicling = count);
        }
    }

    /// How an [`Output::Chronicle`] went.
    pub(crate) fn chronicled(
        &mut self,
        cx: &mut Context<'_>,
        id: JobId,
        result: Result<(Vec<Record>, u64), String>,
    ) {
        let Some(Entry { conductor: Some(conductor), trouble, .. }) = self.jobs.get_mut(&id) else {
            return;
        };
        let count = std::mem::take(&mut conductor.chronicling);
        conductor.next_chronicle = cx.now + if result.is_ok() { CHRONICLE_EVERY } else { RETRY };
        *trouble = result.as_ref().err().map(|why| format!("its results cannot be saved: {why}"));
        self.stirred.insert(id);
        let Ok((records, journal)) = result else { return cx.emit(Output::Changed(id)) };
        let mut records = records.into_iter();
        for piece in conductor.back.drain(..count).collect::<Vec<_>>() {
            let record = self.record_of(piece).and_then(|_| records.next());
            if self.job(piece).is_some_and(|job| job.array.is_some()) {
                self.take_in(cx, piece, record.clone());
            }
            let Some(Entry { job, .. }) = self.remove(piece) else { continue };
            let erased = cx.store(Write::Job(piece, None));
            if job.outcome().is_some_and(|it| it.lengths() != [0; 3] || it.has_files()) {
                self.afterwards.push((erased, Afterwards::ClearResults(piece)));
            }
            self.absorb_task(id, &job, record.as_ref());
        }
        if let Some(array) = self.jobs.get_mut(&id).and_then(|entry| entry.job.array.as_mut()) {
            array.returns.journal = journal;
        }
        self.save(cx, id);
    }

    fn end_workflow(&mut self, cx: &mut Context<'_>, id: JobId) {
        let Some(Entry { job, conductor, .. }) = self.jobs.get_mut(&id) else { return };
        let (Some(array), Some(conductor)) = (&mut job.array, conductor.take()) else { return };
        let is_whole = array.returns.succeeded.len() == job.spec.needs.tasks;
        if !is_whole && array.lost.is_empty() && array.returns.failed.is_empty() {
            array.halt.get_or_insert(Ending::Cancelled);
        }
        let (verdict, outcome) = array.verdict();
        let at = array.last.as_ref().filter(|_| is_whole).map_or(cx.now, |(.., at)| *at);
        self.conclude(cx, id, verdict, Some((outcome, at)));
        // A workflow that has failed may be resumed, so its files are left to expire.
        let Some(course) = conductor.course.as_ref().filter(|_| is_whole) else { return };
        // Which nodes an array or ranks have used is not remembered.
        let wide = course.appraisal.classes.iter().enumerate().filter(|(_, class)| !class.is_plain);
        let fit = wide
            .flat_map(|(class, _)| conductor.mapping.fit(class))
            .map(|host| &conductor.mapping.host(*host).contact);
        for node in course.holders().chain(fit).map(|it| it.id).collect::<BTreeSet<_>>() {
            cx.send(node, ToContractor::Retire(id));
        }
    }

    /// There is none for a job that left no outcome.
    fn record_of(&self, piece: JobId) -> Option<Record> {
        let job = self.job(piece)?;
        let (part, outcome) = (job.part()?, job.outcome()?);
        let whole = self.job(part.workflow)?.array.as_ref()?;
        let left = job.array.as_ref().zip(job.spec.task.array()).map(|(array, tasks)| {
            let mut left = tasks.clone();
            left -= &array.returns.succeeded;
            left
        });
        let lapped = outcome.laps.iter().map(|lap| lap.active).sum();
        Some(Record {
            task: job.last_task()?.0,
            ending: outcome.ending.clone(),
            product: outcome.outputs.map(|list| Product {
                list,
                size: outcome.size,
                is_by_task: false,
            }),
            is_kept: job.brings_files_home(outcome),
            is_last: part.is_last,
            left: left.filter(|left| !left.is_empty()),
            node: job.placement().filter(|_| job.gang.is_none()).map(|it| it.contact.clone()),
            took: outcome.usage.active.saturating_sub(lapped),
            spent: job.tries_spent(),
            round: whole.reruns,
        })
    }

    fn chronicle_of(&self, conductor: &Conductor, piece: JobId) -> Option<Chronicle> {
        let (job, record) = (self.job(piece)?, self.record_of(piece)?);
        let of_array = || Some(job.array.as_ref()?.last.as_ref()?.1.clone());
        let node = job
            .placement()
            .map(|it| it.name.clone())
            .or_else(of_array)
            .unwrap_or_else(sord_profiles::NodeName::none);
        let unfinished = conductor
            .course
            .as_ref()
            .and_then(|it| it.last(record.task))
            .filter(|it| it.left.is_some());
        let (outcome, earlier) =
            (job.outcome()?, unfinished.and_then(|last| Some(last.product?.list)));
        Some(Chronicle {
            job: piece,
            node,
            lengths: outcome.lengths(),
            usage: outcome.usage,
            laps: job.laps(&record),
            record,
            earlier,
        })
    }

    /// Moves the course on by the end of one job.
    fn take_in(&mut self, cx: &mut Context<'_>, piece: JobId, record: Option<Record>) {
        let Some(job) = self.job(piece) else { return };
        let Some(part) = job.spec.task.part.clone() else { return };
        let (standing, node) =
            (job.standing(record.as_ref()), job.placement().map(|it| it.contact.id));
        let (last, laps) = (
            job.last_task().map_or(part.task, |it| it.0),
            record.as_ref().map_or_default(|it| job.laps(it)),
        );
        let Some(Conductor { course: Some(course), mapping, resting, avoided, .. }) =
            self.conductor(part.workflow)
        else {
            return;
        };
        if let Some(Record { ending: Ending::Unsupplied { task, silent }, .. }) = &record {
            if let Some(supply) = part.supplies.iter().find(|supply| supply.task == *task) {
                let tried =
                    supply.from.iter().filter_map(|place| part.holders.get(usize::from(*place)));
                course.miss(cx.now, *task, &tried.map(|it| it.id).collect::<Vec<_>>(), silent);
            } else {
                let (_, tried) = avoided.entry(part.task).or_insert((cx.now, Vec::new()));
                tried.extend(node);
                if tried.len() >= mapping.fit(course.appraisal.class(part.task)).len() {
                    tried.clear();
                }
            }
        } else {
            avoided.remove(&part.task);
        }
        laps.iter().for_each(|(lap, _)| course.set_stage(lap.task, Stage::Succeeded));
        for record in laps.into_iter().map(|(lap, _)| lap).chain(record) {
            let round = record.round;
            course.remember(record, cx.me, round);
        }
        course.set_stage(last, standing);
        resting.extend((standing == Stage::Out).then_some((cx.now + RETRY / 10, part.task)));
    }

    fn absorb_task(&mut self, id: JobId, piece: &Job, record: Option<&Record>) {
        let Some(Entry { job: Job { array: Some(array), spec, .. }, conductor, .. }) =
            self.jobs.get_mut(&id)
        else {
            return;
        };
        let (Some((task, name)), Some(conclusion)) = (piece.last_task(), piece.conclusion()) else {
            return;
        };
        for (lap, _) in record.map_or_default(|record| piece.laps(record)) {
            array.count(lap.task, name, Some(&lap.ending));
        }
        let own = piece.placement().map(|it| (it.contact.id, it.name.clone()));
        let node =
            own.or_else(|| piece.array.as_ref()?.last.clone().map(|(node, name, _)| (node, name)));
        node.into_iter().for_each(|node| array.note_end(node, conclusion.at, piece.started()));
        if let Some(outcome) = &conclusion.outcome {
            let [out, err] = outcome.logs;
            array.add(outcome, [out, err, 0]);
        }
        array.returns.has_files |= record.is_some_and(|it| it.is_kept && it.product.is_some());
        if let Some((needed, known)) = piece.measure().zip(piece.spec.needs.founded()) {
            let allowed = known.runtime.quantile(spec.confidence.get().min(crate::Bid::SUREST));
            let (all_needed, all_allowed) = array.budget.get_or_insert_default();
            (*all_needed, *all_allowed) =
                (*all_needed + f64::from(needed.seconds()), *all_allowed + allowed);
        }
        let course = conductor.as_ref().and_then(|it| it.course.as_ref());
        match (piece.standing(record), piece.state()) {
            // Its files have been found lost since.
            (Stage::Succeeded, _) if course.is_some_and(|it| it.stage(task) == Stage::Failed) => {}
            (Stage::Succeeded, JobState::Cancelled) if array.halt.is_some() => {}
            (Stage::Succeeded, _) => array.count(task, name, Some(&Ending::Exited(0))),
            (Stage::Out, _) | (_, JobState::Cancelled) => {}
            _ => {
                let ending = record.map(|it| &it.ending).filter(|it| it.exit_code().is_some());
                let is_first = array.returns.failed.is_empty() && array.lost.is_empty();
                array.count(task, name, ending);
                if let Some(why) = piece
                    .detail(conclusion.at)
                    .filter(|_| is_first && (ending.is_none() || piece.array.is_some()))
                {
                    array.culprit = Some(format!("task `{name}`: {why}"));
                }
            }
        }
    }
}

impl Array {
    /// Counts a workflow's task by its latest end. With none, it is lost.
    fn count(&mut self, task: u32, name: &str, ending: Option<&Ending>) {
        let only = [task].into_iter().collect();
        [&mut self.returns.succeeded, &mut self.returns.failed, &mut self.lost]
            .into_iter()
            .for_each(|set| *set -= &only);
        match ending {
            None => self.lost.insert(task),
            Some(ending) => {
                if *ending != Ending::Exited(0) && self.returns.first_failure.is_none() {
                    self.culprit = Some(format!("task `{name}` {ending}"));
                }
                self.returns.note(task, ending);
            }
        }
    }
}

impl Job {
    /// The task that its end is about, which with sequels is the last that began.
    fn last_task(&self) -> Option<(u32, &Arc<str>)> {
        self.part()?.tasks().take(1 + self.outcome().map_or(0, |it| it.laps.len())).last()
    }

    /// The tasks before that one, whose record is `last`.
    fn laps(&self, last: &Record) -> Vec<(Record, Lap)> {
        let tasks = self
            .part()
            .into_iter()
            .flat_map(Part::tasks)
            .take_while(|(task, _)| *task != last.task);
        let record = |((task, _), lap): (_, &Lap)| {
            (
                Record {
                    task,
                    ending: Ending::Exited(0),
                    product: None,
                    is_kept: false,
                    took: lap.active,
                    ..last.clone()
                },
                *lap,
            )
        };
        tasks
            .zip(self.outcome().into_iter().flat_map(|outcome| &outcome.laps))
            .map(record)
            .collect()
    }

    /// What its task comes to by its end. One that is `Out` never began, and is to be tried again.
    fn standing(&self, record: Option<&Record>) -> Stage {
        let has_failures = self
            .array
            .as_ref()
            .is_some_and(|it| !it.returns.failed.is_empty() || !it.lost.is_empty());
        let budget = self.spec.retries + self.part().map_or(0, |part| part.spent);
        match record.map(|record| &record.ending) {
            Some(Ending::Unsupplied { .. }) if !has_failures && self.tries_spent() <= budget => {
                Stage::Out
            }
            _ if self.spec.needs.is_service() && self.state() == JobState::Cancelled => {
                Stage::Succeeded
            }
            Some(Ending::Exited(0)) if self.state() == JobState::Succeeded => Stage::Succeeded,
            _ => Stage::Failed,
        }
    }

    /// The retries that its task has used. To start from zero what had only moved would use one more.
    fn tries_spent(&self) -> u32 {
        let is_unsupplied =
            self.outcome().is_some_and(|it| matches!(it.ending, Ending::Unsupplied { .. }));
        let wasted =
            u32::from(is_unsupplied && self.recovery.moves > 0 && self.recovery.latest().is_some());
        self.part().map_or(0, |part| part.spent) + self.setbacks.len() as u32 + wasted
    }
}
