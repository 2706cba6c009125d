//! Taking an array's batches back: their results, and the tasks that they did not begin.

use std::{mem, sync::Arc, time::Duration};

use sord_trust::NodeId;

use crate::{
    Alert, Closure, Ending, Job, JobId, JobState, Output, Repeat, Reply, RequestId, TaskSet,
    Ticket, Time, Write,
    keeper::saving::Afterwards,
    keeper::{Entry, Keeper, Phase},
    message::ToContractor,
    outbox::Context,
};

/// A node that could not begin a batch gets no other for this long, unless no other node has any.
const SHUNNED: Duration = Duration::from_secs(30);
/// After so many batches in a row that could not begin, the fault is taken to be the array's.
const MOST_FALSE_STARTS: u32 = 5;
const RETRY: Duration = Duration::from_secs(2);

impl Keeper {
    /// Finds each array's batches among the jobs that have been restored.
    pub(in crate::keeper) fn reunite_arrays(&mut self, ask_at: Time) {
        let batches = self.jobs.values().map(|entry| &entry.job).filter_map(|job| {
            let (batch, has_ended) = (job.spec.task.batch()?, job.conclusion().is_some());
            let mut held = batch.tasks.clone();
            held -= &job.left_over();
            Some((batch.array, job.id, held, has_ended))
        });
        for (array, id, held, has_ended) in batches.collect::<Vec<_>>() {
            let Some((_, dealer)) = self.array_mut(array) else { continue };
            dealer.pending -= &held;
            if has_ended {
                dealer.back.insert(id)
            } else {
                dealer.out.insert(id)
            };
        }
        for id in self.arrays.clone() {
            self.array_mut(id).into_iter().for_each(|(_, dealer)| dealer.retry = Some(ask_at));
        }
    }

    pub(in crate::keeper) fn wake_arrays(&mut self, cx: &mut Context<'_>) {
        for id in self.arrays.clone() {
            let now = cx.now;
            if self.array_mut(id).is_some_and(|(_, it)| it.retry.take_if(|at| *at <= now).is_some())
            {
                self.tend(cx, id);
            }
        }
    }

    /// Does whatever an array, or a batch's array, was waiting for this job's write to do.
    pub(in crate::keeper) fn array_saved(&mut self, cx: &mut Context<'_>, id: JobId) {
        let Some(entry) = self.jobs.get(&id) else { return };
        if entry.dealer.is_some() {
            self.open_lanes(cx, id);
        } else if let Some(array) = entry.job.batch_of() {
            self.merge(cx, array);
        }
    }

    /// Deals `node` none of an array's batches for a moment.
    pub(in crate::keeper) fn shun(&mut self, now: Time, array: JobId, node: NodeId) {
        if let Some((_, dealer)) = self.array_mut(array) {
            dealer.shunned.insert(node, now + RETRY);
        }
    }

    /// Forgets a batch that was never placed, and so was never stored.
    pub(in crate::keeper) fn dissolve(&mut self, cx: &mut Context<'_>, id: JobId) {
        let Some(Entry { job, .. }) = self.remove(id) else { return };
        self.allowance.give_back(&job);
        let Some(batch) = job.spec.task.batch() else { return };
        if let Some((_, dealer)) = self.array_mut(batch.array) {
            dealer.out.remove(&id);
            dealer.pending |= &batch.tasks;
            self.tend(cx, batch.array);
        }
    }

    /// The batch is saved without the tasks that it gives up, and so before any other has them.
    pub(in crate::keeper) fn close(
        &mut self,
        cx: &mut Context<'_>,
        node: NodeId,
        ticket: Ticket,
        closure: Closure,
    ) {
        let id = ticket.attempt.job;
        let is_news = self.placement_of(node, ticket).is_some_and(|it| it.closure.is_none());
        let Some(placement) = self.placed_mut(id).filter(|_| is_news) else { return };
        placement.closure = Some(closure);
        let Some(spec) = self.jobs.get_mut(&id).map(|entry| &mut entry.job.spec) else { return };
        let Repeat::Batch(batch) = &mut Arc::make_mut(spec).task.repeat else { return };
        if !batch.tasks.contains(closure.running) {
            return;
        }
        let (array, unbegun) = (batch.array, batch.tasks.take_after(closure.running));
        self.save(cx, id);
        if let Some((_, dealer)) = self.array_mut(array) {
            dealer.pending |= &unbegun;
            self.tend(cx, array);
        }
    }

    /// Asks for a batch back if it has yet to begin, long after another node ran out of tasks.
    pub(in crate::keeper) fn check_on_batch(&mut self, cx: &mut Context<'_>, id: JobId) {
        let Some(job) = self.job(id) else { return };
        let Some((batch, placement)) = job.spec.task.batch().zip(job.placement()) else { return };
        let (node, ticket) = (placement.contact.id, placement.agreement.ticket());
        let is_slow = placement.started.is_none() && cx.now >= job.submitted + batch.slice;
        if let Some((_, dealer)) = self.array_mut(batch.array).filter(|_| is_slow)
            && dealer.pending.is_empty()
            && dealer.idle.is_some_and(|idle| idle != node)
        {
            cx.send(node, ToContractor::Recall(ticket));
        }
    }

    /// The batch's lane goes on with another if it has a deadline, or if its user may have no other.
    pub(in crate::keeper) fn batch_ended(&mut self, cx: &mut Context<'_>, id: JobId) {
        let Some(parent) = self.job(id).and_then(Job::batch_of) else { return };
        let Some(job) = self.job(id).cloned() else { return };
        let is_last_allowed = self.allowance.room_for(&job.spec.user, job.spec.needs.cores) == 1;
        let Some((array, dealer)) = self.array_mut(parent) else { return };
        dealer.out.remove(&id);
        dealer.back.insert(id);
        dealer.pending |= &job.left_over();
        match (job.placement(), job.returns(), job.outcome()) {
            (Some(placement), Some(_), _) => {
                dealer.false_starts = 0;
                dealer.idle = dealer.pending.is_empty().then_some(placement.contact.id);
                if job.due.is_some() || is_last_allowed {
                    let node = (placement.contact.clone(), placement.name.clone());
                    self.deal(cx, parent, node, Some(placement.attempt()));
                }
            }
            (Some(placement), None, Some(outcome)) => {
                let is_alone = dealer.out.is_empty() && dealer.idle.take().is_none();
                let pause = if is_alone { Duration::ZERO } else { SHUNNED };
                dealer.shunned.insert(placement.contact.id, cx.now + pause);
                dealer.false_starts += u32::from(is_alone && outcome.ending != Ending::Cancelled);
                if dealer.false_starts >= MOST_FALSE_STARTS
                    || matches!(outcome.ending, Ending::Unsupplied { .. })
                {
                    array.halt.get_or_insert(outcome.ending.clone());
                }
            }
            _ => {}
        }
        self.tend(cx, parent);
    }

    /// How an [`Output::Merge`] went.
    pub(crate) fn merged(&mut self, cx: &mut Context<'_>, id: JobId, result: Result<(), String>) {
        let Some(Entry { dealer: Some(dealer), trouble, .. }) = self.jobs.get_mut(&id) else {
            return;
        };
        let batches = mem::take(&mut dealer.merging);
        *trouble = result.err().map(|why| format!("its results cannot be saved: {why}"));
        if trouble.is_some() {
            dealer.retry = Some(cx.now + RETRY);
            return cx.emit(Output::Changed(id));
        }
        for batch in batches {
            let Some(Entry { job: batch, .. }) = self.remove(batch) else { continue };
            let erased = cx.store(Write::Job(batch.id, None));
            let Some((array, dealer)) = self.array_mut(id) else { return };
            array.absorb(&batch);
            dealer.back.remove(&batch.id);
            self.afterwards.push((erased, Afterwards::ClearResults(batch.id)));
        }
        self.save(cx, id);
        self.tend(cx, id);
    }

    pub(in crate::keeper) fn cancel_array(&mut self, cx: &mut Context<'_>, id: JobId) {
        self.withdraw(id);
        let Some((array, dealer)) = self.array_mut(id) else { return };
        array.halt = Some(Ending::Cancelled);
        let out = dealer.out.clone();
        self.save(cx, id);
        out.into_iter().for_each(|batch| self.stop(cx, batch));
        self.tend(cx, id);
    }

    /// Opens an array or a workflow that has ended, for all of its tasks that did not succeed.
    pub(crate) fn rerun(&mut self, cx: &mut Context<'_>, request: RequestId, mut job: Job) {
        let id = job.id;
        let Some(array) = job.array.as_mut().filter(|_| !self.jobs.contains_key(&id)) else {
            return cx.reply(request, Reply::Done);
        };
        if let Err(refusal) = self.may_take(&job.spec, false) {
            return cx.reply(request, Reply::Refused(refusal));
        }
        (array.returns.failed, array.returns.first_failure) = Default::default();
        (array.lost, array.halt, array.promise, array.last, array.culprit) = Default::default();
        array.reruns += 1;
        (job.due, job.phase) = (None, Phase::Queued);
        Arc::make_mut(&mut job.spec).needs.origin = None;
        self.hold(job, None);
        self.save(cx, id);
        self.ask_for_bids(cx.now, id, 1);
        let written = self.jobs.get(&id).map_or(self.durable, |entry| entry.written);
        self.reply_after(cx, written, request, Reply::Submitted(id));
    }

    /// Shows on an array or a workflow what has just changed in one of its pieces.
    pub(in crate::keeper) fn recount(&mut self, cx: &mut Context<'_>, id: JobId) {
        let (mut running, mut unreachable) = (0, 0);
        for state in self.pieces(id).map(Job::state) {
            running += u32::from(state == JobState::Running);
            unreachable += u32::from(state == JobState::Unreachable);
        }
        let job = self
            .jobs
            .get_mut(&id)
            .map(|entry| &mut entry.job)
            .filter(|job| job.conclusion().is_none());
        let Some(array) = job.and_then(|job| job.array.as_mut()) else { return };
        if (array.running, array.unreachable) != (running, unreachable) {
            (array.running, array.unreachable) = (running, unreachable);
            array.started = array.started.or((running > 0).then_some(cx.now));
            self.announce(cx, id);
        }
    }

    /// An array shows the first alert of each kind that its batches raise.
    pub(in crate::keeper) fn flag_array(&mut self, cx: &mut Context<'_>, id: JobId, alert: &Alert) {
        let Some(alerts) = self.jobs.get_mut(&id).map(|entry| &mut entry.job.alerts) else {
            return;
        };
        if alerts.iter().all(|earlier| earlier.finding.kind != alert.finding.kind) {
            alerts.push(alert.clone());
            self.save(cx, id);
        }
    }

    /// Moves an array on, whatever has changed.
    fn tend(&mut self, cx: &mut Context<'_>, id: JobId) {
        self.recount(cx, id);
        let Some((array, dealer)) = self.array_mut(id) else { return };
        if dealer.batches().next().is_none() && (dealer.pending.is_empty() || array.halt.is_some())
        {
            let (verdict, outcome) = array.verdict();
            let at = array.last.as_ref().filter(|_| array.halt.is_none()).map(|(.., at)| *at);
            dealer.retry = None;
            self.withdraw(id);
            return self.conclude(cx, id, verdict, Some((outcome, at.unwrap_or(cx.now))));
        }
        if array.halt.is_none() {
            self.line_up(cx.now, id);
        }
        self.merge(cx, id);
    }

    /// Has the results of the batches whose ends are on disk appended to the array's own.
    fn merge(&mut self, cx: &mut Context<'_>, id: JobId) {
        let Some(Entry { job, dealer: Some(dealer), .. }) = self.jobs.get(&id) else { return };
        let back = dealer.back.iter().filter_map(|batch| self.jobs.get(batch));
        let ready: Vec<&Job> =
            back.filter(|it| it.written <= self.durable).map(|it| &it.job).collect();
        let Some(array) = job.array.as_ref().filter(|_| dealer.merging.is_empty()) else { return };
        if ready.is_empty() {
            return;
        }
        let results =
            ready.iter().filter_map(|batch| Some((batch.id, batch.returns()?.0.lengths())));
        cx.emit(Output::Merge { array: id, from: array.lengths(), batches: results.collect() });
        let merging = ready.iter().map(|batch| batch.id).collect();
        if let Some((_, dealer)) = self.array_mut(id) {
            dealer.merging = merging;
        }
    }
}

impl Job {
    /// The tasks of a batch that has ended which are known never to have begun.
    fn left_over(&self) -> TaskSet {
        let batch = self.spec.task.batch().filter(|_| self.conclusion().is_some());
        let mut left = batch.filter(|_| !self.is_in_doubt()).map(|it| it.tasks.clone());
        if let Some((left, (_, returns))) = left.as_mut().zip(self.returns()) {
            *left -= &returns.succeeded;
            *left -= &returns.failed;
        }
        left.unwrap_or_default()
    }
}
