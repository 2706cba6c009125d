//! Following the jobs that a steward keeps, and bringing their results home.

use std::{collections::BTreeSet, mem, sync::Arc, time::Duration};

use sord_trust::NodeId;

use super::{
    Array, Conclusion, Custody, Job, Keeper, Phase, Placement, Setback, Verdict,
    following::UNREACHABLE_AFTER,
};
use crate::{
    Alert, JobId, Output, Progress, Time, Write,
    message::{Cursor, Tidings, ToSteward},
    outbox::Context,
};

#[derive(Debug, Default)]
pub(super) struct Steward {
    pub(super) jobs: BTreeSet<JobId>,
    pub(super) heard: Time,
    cursor: Cursor,
}

impl Keeper {
    pub(super) fn follow_steward(&mut self, now: Time, node: NodeId, id: JobId) {
        let new = || Steward { heard: now, ..Steward::default() };
        self.handover.stewards.entry(node).or_insert_with(new).jobs.insert(id);
    }

    pub(super) fn follow_stewards(&mut self, cx: &mut Context<'_>) {
        let stewards = self.handover.stewards.iter();
        let stewards = stewards.map(|(node, it)| (*node, it.heard, it.jobs.clone()));
        for (node, heard, jobs) in stewards.collect::<Vec<_>>() {
            let silent = (cx.now >= heard + UNREACHABLE_AFTER).then_some(heard);
            jobs.iter().for_each(|id| self.note_silence(cx, *id, silent));
            if silent.is_some() {
                self.cares.give_up_on(cx, node);
            }
            self.inquire_of(cx, node, jobs.into_iter());
        }
    }

    /// Asks a steward for news, and does whatever is still to be done about these jobs.
    pub(super) fn inquire_of(
        &mut self,
        cx: &mut Context<'_>,
        node: NodeId,
        jobs: impl Iterator<Item = JobId>,
    ) {
        let Some(cursor) = self.handover.stewards.get(&node).map(|it| it.cursor) else { return };
        let (mut cancel, mut release) = (Vec::new(), Vec::new());
        for id in jobs {
            let Some(entry) = self.jobs.get(&id) else { continue };
            let Some(away) = entry.job.away() else { continue };
            if entry.job.is_settled() {
                let is_saved = entry.written <= self.durable;
                release.extend((is_saved && self.has_checkpoint_home(cx, id, node)).then_some(id));
            } else if !away.confirmed {
                self.send_deed(cx, id);
            } else if entry.arriving.is_some() {
                self.bring_home(cx, id);
            } else if away.cancelling {
                cancel.push(id);
            }
        }
        cx.send(node, ToSteward::Inquire { cursor, cancel, release });
    }

    pub(super) fn mirror(&mut self, cx: &mut Context<'_>, from: NodeId, tidings: Tidings) {
        let Tidings { epoch, after, cursor, jobs } = tidings;
        let Some(steward) = self.handover.stewards.get_mut(&from) else { return };
        let has_restarted = cursor.run != steward.cursor.run;
        let known = if has_restarted { 0 } else { steward.cursor.revision };
        let is_next = after <= known && known < cursor.revision;
        if is_next || (has_restarted && after == 0) {
            steward.cursor = cursor;
        }
        let was_silent = mem::replace(&mut steward.heard, cx.now) + UNREACHABLE_AFTER <= cx.now;
        let all = (was_silent || has_restarted).then(|| steward.jobs.clone());
        for id in all.unwrap_or_default() {
            // A store's epoch only grows, so these may also be stale tidings of an earlier store.
            match self.job(id).and_then(Job::away).is_some_and(|away| away.epoch < epoch) {
                true => self.lose(cx, id, "lost its record of the job"),
                false => self.note_silence(cx, id, None),
            }
        }
        for (theirs, holdup) in jobs.into_iter().filter(|_| is_next) {
            self.reflect(cx, from, theirs, holdup);
        }
    }

    pub(super) fn released(&mut self, cx: &mut Context<'_>, from: NodeId, ids: &[JobId]) {
        for &id in ids {
            if self.job(id).is_some_and(|job| job.is_kept_by(from) && job.is_settled()) {
                self.set_custody(id, Custody::Own);
                self.save(cx, id);
            }
        }
    }

    /// Its steward will never speak of it again. It may have run, so it is not run here.
    pub(super) fn lose(&mut self, cx: &mut Context<'_>, id: JobId, what: &str) {
        let Some(entry) = self.jobs.get_mut(&id) else { return };
        (entry.arriving, entry.collecting) = (None, None);
        let job = &mut entry.job;
        let Some((node, name)) = job.away().map(|away| (away.steward.id, away.name.clone())) else {
            return;
        };
        (job.recovery.kept, job.recovery.parting) = (None, None);
        let placement = job.placement().map(|last| Placement { silent: None, ..last.clone() });
        let conclusion = match job.conclusion() {
            Some(settled) if job.is_settled() => settled.clone(),
            Some(lost) => Conclusion { placement, ..lost.clone() },
            None => {
                job.setbacks.push(Setback {
                    attempt: job.attempts().max(1),
                    node,
                    name,
                    what: format!("kept it, and {what}"),
                });
                // The results of its tasks were there too.
                job.array.iter_mut().for_each(|array| **array = Array::default());
                Conclusion { verdict: Verdict::Lost, at: cx.now, placement, outcome: None }
            }
        };
        self.set_custody(id, Custody::Own);
        self.reflect_ending(cx, id, conclusion);
    }

    /// Its result has been fetched from its steward.
    pub(super) fn arrived(&mut self, cx: &mut Context<'_>, id: JobId) {
        if let Some(conclusion) = self.jobs.get_mut(&id).and_then(|entry| entry.arriving.take()) {
            self.reflect_ending(cx, id, *conclusion);
        }
    }

    fn reflect(&mut self, cx: &mut Context<'_>, from: NodeId, theirs: Job, holdup: Option<String>) {
        let id = theirs.id;
        let entry = self.jobs.get_mut(&id);
        let Some(entry) = entry.filter(|it| it.job.is_kept_by(from) && !it.job.is_settled()) else {
            return;
        };
        entry.trouble = holdup;
        let job = &mut entry.job;
        let Job { spec, due, setbacks, alerts, phase, array, recovery, gang, .. } =
            theirs.submitted_at(job.submitted);
        if let Custody::Away(away) = &mut job.custody {
            away.confirmed = true;
        }
        if spec.needs.estimate != job.spec.needs.estimate && spec.needs.check().is_ok() {
            Arc::make_mut(&mut job.spec).needs.estimate = spec.needs.estimate.clone();
        }
        for alert in alerts {
            if !alert.is_among(&job.alerts) {
                job.alerts.push(Alert { user: Some(job.spec.user.clone()), ..alert });
                cx.store(Write::Alert(Box::new(job.alerts[job.alerts.len() - 1].clone())));
            }
        }
        if job.conclusion().is_some() && recovery.resumed > job.recovery.resumed {
            job.phase = Phase::Queued;
            self.allowance.take(job);
        }
        if spec.confidence != job.spec.confidence {
            Arc::make_mut(&mut job.spec).confidence = spec.confidence;
        }
        (job.due, job.setbacks, job.recovery) = (due, setbacks, recovery);
        if let Some((ours, theirs)) = job.gang.as_mut().zip(gang) {
            *ours = theirs;
        }
        if let Some((ours, theirs)) = job.array.as_mut().zip(array) {
            *ours = theirs;
        }
        match phase {
            Phase::Ended(conclusion) => self.await_result(cx, id, *conclusion),
            _ if job.conclusion().is_some() => {}
            phase => {
                let had_started = job.placement().is_some_and(|last| last.started.is_some());
                job.phase = phase;
                let started = job.placement().and_then(|now| now.started).filter(|_| !had_started);
                started.inspect(|at| self.learner.started(*at, job));
                self.save(cx, id);
            }
        }
        self.acknowledge(cx, id);
    }

    /// The job ends here only when its logs and files are here.
    fn await_result(&mut self, cx: &mut Context<'_>, id: JobId, conclusion: Conclusion) {
        let Some(entry) = self.jobs.get_mut(&id) else { return };
        let Some(outcome) = &conclusion.outcome else {
            return self.reflect_ending(cx, id, conclusion);
        };
        if let Some(last) =
            conclusion.placement.as_ref().filter(|_| entry.job.conclusion().is_none())
        {
            let progress = Progress::Ended { outcome: outcome.clone().into(), ago: Duration::ZERO };
            let placement = Placement { progress, silent: None, ..last.clone() };
            entry.job.phase = Phase::Placed(Box::new(placement));
            cx.emit(Output::Changed(id));
        }
        entry.arriving = Some(Box::new(conclusion));
        self.bring_home(cx, id);
    }

    fn bring_home(&mut self, cx: &mut Context<'_>, id: JobId) {
        let Some(entry) = self.jobs.get_mut(&id) else { return };
        if let Some(away) = entry.job.away()
            && let Some(Conclusion { placement, outcome: Some(outcome), at, .. }) =
                entry.arriving.as_deref()
        {
            let attempt = placement.as_ref().map_or(entry.job.attempt(), Placement::attempt);
            let outcome = Box::new(outcome.clone());
            entry.collect(cx, away.steward.id, attempt, outcome, *at);
        }
    }

    fn reflect_ending(&mut self, cx: &mut Context<'_>, id: JobId, conclusion: Conclusion) {
        let Some(entry) = self.jobs.get_mut(&id) else { return };
        // Only the steward has the other crews' parts of a checkpoint.
        entry.job.recovery.kept.take_if(|_| entry.job.gang.is_some());
        let before = mem::replace(&mut entry.job.phase, Phase::Ended(Box::new(conclusion)));
        if !matches!(before, Phase::Ended(_)) {
            self.learner.ended(cx, &entry.job);
            self.allowance.give_back(&entry.job);
        }
        self.save(cx, id);
    }

    /// A submitter is not kept waiting for a silent steward: the job is safe on this node's disk.
    fn note_silence(&mut self, cx: &mut Context<'_>, id: JobId, since: Option<Time>) {
        let Some(entry) = self.jobs.get_mut(&id) else { return };
        let Custody::Away(away) = &mut entry.job.custody else { return };
        if mem::replace(&mut away.silent, since).is_some() != since.is_some() {
            cx.emit(Output::Changed(id));
        }
        if since.is_some() && entry.written <= self.durable {
            self.acknowledge(cx, id);
        }
    }
}
