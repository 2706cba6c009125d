//! Following a placed job to its end, through its node's reports or its silence.

use std::{collections::BTreeSet, mem, time::Duration};

use sord_profiles::Human;
use sord_trust::NodeId;

use super::{
    Conclusion, Departure, Entry, Job, Keeper, Phase, Placement, Search, Setback, Verdict,
    care::Errand, moving::Move,
};
use crate::{
    AttemptId, Ending, Event, JobId, Outcome, Output, Progress, Tally, Ticket, Time, Write,
    message::ToContractor, outbox::Context,
};

const POLL: Duration = Duration::from_secs(1);
/// So many of a node's jobs are named in every poll. The others take turns, if they are only running.
const ALWAYS_POLLED: usize = 8;
const TURNS: usize = 8;
/// It is checked at each poll, so a node is missed when three in a row have gone unanswered.
pub(super) const UNREACHABLE_AFTER: Duration = Duration::from_millis(3500);

/// A node that holds some of this keeper's jobs.
#[derive(Debug)]
pub(super) struct Watch {
    pub(super) jobs: BTreeSet<JobId>,
    heard: Time,
    /// Since when its silence counts towards losing a job: not while this keeper is cut off.
    accused: Time,
    pub(super) next_poll: Time,
    polls: usize,
}

impl Keeper {
    pub(super) fn watch(&mut self, now: Time, node: NodeId, id: JobId) {
        let next_poll = now + self.tuning.stretched(POLL);
        let new = || Watch { jobs: BTreeSet::new(), heard: now, accused: now, next_poll, polls: 0 };
        self.watches.entry(node).or_insert_with(new).jobs.insert(id);
    }

    pub(super) fn progress(
        &mut self,
        cx: &mut Context<'_>,
        node: NodeId,
        epoch: u64,
        ticket: Ticket,
        progress: Progress,
    ) {
        if let Some(watch) = self.watches.get_mut(&node) {
            (watch.heard, watch.accused) = (cx.now, cx.now);
        }
        let id = ticket.attempt.job;
        let (Some(placement), Some(entry)) = (self.placement_of(node, ticket), self.jobs.get(&id))
        else {
            let parting = self.job(id).and_then(|job| job.recovery.parting.as_ref());
            if progress != Progress::Unknown && parting.is_none_or(|it| it.ticket != ticket) {
                self.disown(cx, node, ticket);
            }
            return;
        };
        let same_store = placement.agreement.acceptance.epoch == epoch;
        let unstarted = same_store && placement.started.is_none();
        let cancelling = placement.cancelling;
        match (progress, entry.job.conclusion()) {
            _ if entry.rally.has_ended() => {}
            (Progress::Ended { outcome, .. }, None)
                if outcome.ending.is_departure() && !cancelling && self.lead_of(id).is_some() =>
            {
                self.crew_departed(cx, id, outcome.ending)
            }
            (Progress::Ended { outcome, .. }, None)
                if outcome.ending.is_departure() && !cancelling =>
            {
                self.depart(cx, id, *outcome)
            }
            (Progress::Ended { outcome, .. }, Some(_)) if outcome.ending.is_departure() => {
                self.give_up_hope(cx, id)
            }
            (Progress::Ended { outcome, ago }, _) => self.collect(cx, id, outcome, ago),
            (Progress::Unknown | Progress::Staging | Progress::Waiting, Some(_))
                if entry.collecting.is_none() =>
            {
                self.give_up_hope(cx, id)
            }
            (_, Some(_)) => {}
            (Progress::Unknown, None) if cancelling => {
                self.conclude(cx, id, Verdict::Cancelled, None)
            }
            (Progress::Unknown, None) if unstarted && self.lead_of(id).is_none() => {
                self.requeue(cx, id, None, None)
            }
            (Progress::Unknown, None) => {
                self.set_back(cx, id, "lost its record of the job".into(), None)
            }
            (progress, None) => {
                self.learner.follow(cx, &entry.job);
                self.update(cx, id, progress);
                self.check_on_batch(cx, id);
                self.check_on_move(cx, id);
            }
        }
    }

    pub(crate) fn collected(
        &mut self,
        cx: &mut Context<'_>,
        attempt: AttemptId,
        result: Result<(), String>,
    ) {
        let id = attempt.job;
        let Some(entry) = self.jobs.get_mut(&id) else { return };
        let Some((_, outcome, at)) = entry.collecting.take_if(|(awaited, ..)| *awaited == attempt)
        else {
            return;
        };
        // The next report of the ending, or the next round of the stewards, starts another try.
        entry.trouble = result.err();
        match (&mut entry.job.phase, &outcome.ending) {
            _ if entry.trouble.is_some() => cx.emit(Output::Changed(id)),
            _ if entry.arriving.is_some() => self.arrived(cx, id),
            (Phase::Ended(conclusion), _) => {
                conclusion.outcome = Some(*outcome);
                self.save(cx, id);
            }
            (Phase::Placed(placement), Ending::Vanished(why)) if !placement.cancelling => {
                self.set_back(cx, id, format!("lost the job: {why}"), Some((*outcome, at)));
            }
            (_, ending)
                if matches!(ending, Ending::Cancelled | Ending::Vanished(_))
                    || ending.is_departure() =>
            {
                self.conclude(cx, id, Verdict::Cancelled, Some((*outcome, at)));
            }
            _ => self.conclude(cx, id, Verdict::Finished, Some((*outcome, at))),
        }
    }

    /// Time for which this node itself was stalled or asleep is not held against anyone.
    pub(crate) fn forgive(&mut self, now: Time, stall: Duration) {
        for watch in self.watches.values_mut() {
            (watch.heard, watch.accused) =
                (now.min(watch.heard + stall), now.min(watch.accused + stall));
        }
        for steward in self.handover.stewards.values_mut() {
            steward.heard = now.min(steward.heard + stall);
        }
    }

    pub(super) fn poll(&mut self, cx: &mut Context<'_>, alone: bool) {
        let due = self.watches.iter().filter(|(_, watch)| watch.next_poll <= cx.now);
        for node in due.map(|(node, _)| *node).collect::<Vec<_>>() {
            let Some(watch) = self.watches.get_mut(&node) else { continue };
            watch.next_poll = cx.now + self.tuning.stretched(POLL);
            if alone {
                watch.accused = cx.now;
            }
            watch.polls += 1;
            let (heard, accused, turn, jobs) =
                (watch.heard, watch.accused, watch.polls % TURNS, watch.jobs.clone());
            let named = jobs.iter().enumerate().filter(|(place, id)| {
                *place < ALWAYS_POLLED || place % TURNS == turn || !self.is_only_running(**id)
            });
            self.instruct(cx, node, named.map(|(_, id)| *id));
            if cx.now >= heard + self.tuning.stretched(UNREACHABLE_AFTER) {
                jobs.into_iter().for_each(|id| self.silence(cx, id, heard, accused));
            }
        }
    }

    /// Whether nothing waits on its node's answer. The node speaks of any change unasked.
    fn is_only_running(&self, id: JobId) -> bool {
        let is_calm = |job: &Job| {
            job.recovery.risk.is_none()
                && job.spec.needs.checkpointing.is_none()
                && job.spec.needs.ranks == 0
                && job.parent().is_none()
                && job.placement().is_some_and(|it| {
                    it.progress == Progress::Running
                        && it.silent.is_none()
                        && it.amendment.is_none()
                        && !it.cancelling
                })
        };
        self.job(id).is_some_and(is_calm)
    }

    /// Tells a node to go on with these jobs, or to stop them. Only what is on disk is confirmed.
    pub(super) fn instruct(
        &self,
        cx: &mut Context<'_>,
        node: NodeId,
        jobs: impl Iterator<Item = JobId>,
    ) {
        let mut proceed = Vec::new();
        for entry in jobs.filter_map(|id| self.jobs.get(&id)) {
            let Phase::Placed(placement) = &entry.job.phase else { continue };
            let ticket = placement.agreement.ticket();
            if placement.cancelling {
                cx.send(node, ToContractor::Stop(ticket));
            } else if entry.confirmed == Some(ticket) {
                proceed.push(ticket);
                if let Some((request, last)) = self.awaited_request(entry.job.id) {
                    cx.send(node, ToContractor::Checkpoint { ticket, request, last });
                }
                if let Some(order) =
                    placement.amendment.clone().filter(|_| entry.written <= self.durable)
                {
                    cx.send(node, ToContractor::Amend { ticket, order });
                }
            }
        }
        if !proceed.is_empty() {
            cx.send(node, ToContractor::Proceed(proceed));
        }
    }

    pub(super) fn set_back(
        &mut self,
        cx: &mut Context<'_>,
        id: JobId,
        what: String,
        last: Option<(Outcome, Time)>,
    ) {
        let Some(Phase::Placed(placement)) = self.job(id).map(|job| &job.phase) else { return };
        let (node, name) = (placement.contact.id, placement.name.clone());
        self.suffer(
            cx,
            id,
            Setback { attempt: placement.attempt().number, node, name, what },
            last,
        );
    }

    /// Any attempt that the job has is given up.
    pub(super) fn suffer(
        &mut self,
        cx: &mut Context<'_>,
        id: JobId,
        setback: Setback,
        last: Option<(Outcome, Time)>,
    ) {
        if !self.crew_set_back(cx, id, &setback) {
            self.suffer_alone(cx, id, setback, last);
        }
    }

    pub(super) fn suffer_alone(
        &mut self,
        cx: &mut Context<'_>,
        id: JobId,
        setback: Setback,
        last: Option<(Outcome, Time)>,
    ) {
        let Some(job) = self.jobs.get_mut(&id).map(|entry| &mut entry.job) else { return };
        let (may_retry, why) = (job.may_retry(), format!("{} {}", setback.name, setback.what));
        job.setbacks.push(setback);
        if job.placement().is_some_and(|it| it.cancelling) {
            self.conclude(cx, id, Verdict::Cancelled, last);
        } else if may_retry {
            self.cares.finish(cx, id, Err(why));
            self.write_off(cx, id);
            self.requeue(cx, id, Some(Departure::Lost), None);
        } else {
            self.conclude(cx, id, Verdict::Lost, last);
        }
    }

    pub(super) fn conclude(
        &mut self,
        cx: &mut Context<'_>,
        id: JobId,
        verdict: Verdict,
        last: Option<(Outcome, Time)>,
    ) {
        if self.awaits_crews(id, &verdict, last.as_ref()) {
            return;
        }
        if last.is_none() {
            self.write_off(cx, id);
        }
        self.disband(cx, id);
        let placement = self.unplace(id);
        let Some(entry) = self.jobs.get_mut(&id) else { return };
        let (outcome, at) = last.map_or((None, cx.now), |(outcome, at)| (Some(outcome), at));
        // Its user may resume it, so its latest checkpoint is still to be copied.
        let is_resumable = verdict == Verdict::Lost
            && entry.job.origin().is_none()
            && entry.job.parent().is_none();
        entry.job.phase = Phase::Ended(Box::new(Conclusion { verdict, at, placement, outcome }));
        let parting = entry.job.recovery.parting.take_if(|_| !is_resumable);
        if entry.job.recovery.parting.is_some() {
            self.cares.set_alarm(id, cx.now);
        }
        self.learner.ended(cx, &entry.job);
        self.allowance.give_back(&entry.job);
        Event::concluded(cx.now, &entry.job).into_iter().for_each(|event| cx.record(event));
        if !entry.job.is_settled() {
            self.hope(cx.now);
        }
        self.save(cx, id);
        self.release_parting(id, parting);
        self.batch_ended(cx, id);
        self.task_ended(cx, id);
        self.hurry_gangs(cx.now);
        self.stirred.extend(self.lead_of(id));
    }

    /// Seeks another node, starting with any `bids` that it has. Its attempt counts as one if it is told
    /// `how` that ended, and is released when its node next speaks of it.
    pub(super) fn requeue(
        &mut self,
        cx: &mut Context<'_>,
        id: JobId,
        how: Option<Departure>,
        bids: Option<Tally>,
    ) {
        self.disband(cx, id);
        let Some(entry) = self.jobs.get_mut(&id) else { return };
        let job = &mut entry.job;
        let leg = job.placement().zip(how).map(|(last, how)| job.leg(last, Some((cx.now, how))));
        leg.into_iter().for_each(|leg| job.recovery.add(leg));
        job.recovery.promise = job.promise();
        entry.search = Search::after_leaving(job, bids.as_ref());
        if !matches!(self.cares.errand(id), None | Some(Errand::Move(Move::Arriving { .. }))) {
            self.cares.finish(cx, id, Err("the job left its node meanwhile; try again".into()));
        }
        let left = self.unplace(id);
        self.save(cx, id);
        self.release_first_crew(id, left.as_ref());
        match bids {
            Some(bids) => self.award_among(cx, id, bids),
            None => self.ask_for_bids(cx.now, id, 1),
        }
    }

    pub(super) fn unplace(&mut self, id: JobId) -> Option<Placement> {
        let entry = self.jobs.get_mut(&id)?;
        (entry.confirmed, entry.collecting, entry.trouble) = (None, None, None);
        (entry.job.recovery.risk, entry.done, entry.port) = (None, 0.0, None);
        entry.rally.leave();
        let Phase::Placed(placement) = mem::replace(&mut entry.job.phase, Phase::Queued) else {
            return None;
        };
        self.watches.entry(placement.contact.id).and_modify(|watch| _ = watch.jobs.remove(&id));
        self.watches.retain(|_, watch| !watch.jobs.is_empty());
        Some(*placement)
    }

    fn update(&mut self, cx: &mut Context<'_>, id: JobId, progress: Progress) {
        let Some(placement) = self.placed_mut(id) else { return };
        if placement.silent.take().is_none() && placement.progress == progress {
            return;
        }
        let started = match &progress {
            Progress::Running | Progress::Paused | Progress::Halted => Some(cx.now),
            Progress::Ended { outcome, .. }
                if placement.cancelling
                    && outcome.behaviour.is_none()
                    && outcome.usage == Default::default() =>
            {
                None
            }
            Progress::Ended { outcome, ago } => {
                Some(cx.now.before(*ago).before(outcome.usage.active))
            }
            Progress::Staging | Progress::Waiting | Progress::Restoring | Progress::Unknown => None,
        };
        let first_start = started.filter(|_| placement.started.is_none());
        placement.started = placement.started.into_iter().chain(started).min();
        placement.progress = progress;
        if let Some((at, entry)) = first_start.zip(self.jobs.get(&id)) {
            self.learner.started(at, &entry.job);
            // Its node says only that it runs, so after a restart this is all that says since when.
            if entry.job.is_under_way() && entry.job.spec.task.owner().is_none() {
                cx.store(Write::Job(id, Some(Box::new(entry.job.clone()))));
            }
            if entry.job.recovery.parting.is_some() {
                self.cares.set_alarm(id, cx.now);
            }
        }
        self.announce(cx, id);
    }

    fn collect(&mut self, cx: &mut Context<'_>, id: JobId, outcome: Box<Outcome>, ago: Duration) {
        self.update(cx, id, Progress::Ended { outcome: outcome.clone(), ago });
        let Some(entry) = self.jobs.get_mut(&id) else { return };
        let Some(placement) = entry.job.placement() else { return };
        entry.collect(cx, placement.contact.id, placement.attempt(), outcome, cx.now.before(ago));
    }

    fn silence(&mut self, cx: &mut Context<'_>, id: JobId, heard: Time, accused: Time) {
        let is_unbegun = self
            .lead_of(id)
            .and_then(|lead| self.job(lead)?.gang.as_ref())
            .is_some_and(|gang| !gang.has_begun);
        let Some(entry) = self
            .jobs
            .get_mut(&id)
            .filter(|entry| entry.confirmed.is_some() && !entry.rally.has_ended())
        else {
            return;
        };
        let job = &mut entry.job;
        // A gateway that is cut off from its pool still owes the other one an answer.
        let accused = if job.spec.needs.is_guest() { heard } else { accused };
        // A node has until a booking's start to come back.
        let silence = cx.now.since(accused.max(job.start().unwrap_or_default()));
        let is_pressing = job.may_retry() && job.is_pressing(cx.now, heard);
        let Phase::Placed(placement) = &mut job.phase else { return };
        let is_news = placement.silent.replace(heard).is_none();
        if placement.cancelling {
            self.conclude(cx, id, Verdict::Cancelled, None);
        } else if silence >= job.spec.lost_after
            || is_unbegun
            || (is_pressing && silence >= UNREACHABLE_AFTER)
        {
            self.set_back(cx, id, format!("was silent for {}", Human(cx.now.since(heard))), None);
        } else if is_news {
            self.cares.finish(
                cx,
                id,
                Err("the job's node fell silent; `sord show` will tell what came of this".into()),
            );
            self.announce(cx, id);
        }
    }
}

impl Entry {
    /// Has the result of an attempt that ended `at` fetched from `node`, unless one is on its way.
    pub(super) fn collect(
        &mut self,
        cx: &mut Context<'_>,
        node: NodeId,
        attempt: AttemptId,
        outcome: Box<Outcome>,
        at: Time,
    ) {
        if self.collecting.is_none() {
            self.collecting = Some((attempt, outcome.clone(), at));
            let outputs = outcome.outputs.filter(|_| self.job.brings_files_home(&outcome));
            let outcome = Box::new(Outcome { outputs, ..*outcome });
            cx.emit(Output::Collect { attempt, node, user: self.job.spec.user.clone(), outcome });
        }
    }
}
