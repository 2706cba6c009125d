//! Copying a job's checkpoints to its keeper's disk.
//!
//! A checkpoint counts once all of it is there, and the job has been saved with it. Only then is its
//! node told, and only the copy after that may clear the one before. So a whole one is always there.
//!
//! The checkpoint with which an attempt makes way goes straight to the next node. Its own node holds
//! it, and the keeper copies it once that is in nobody's way.

use std::time::Duration;

use sord_profiles::Human;
use sord_trust::NodeId;

use super::{
    Keeper, Phase, Saved, Setback, care::Errand, following::UNREACHABLE_AFTER, recovery::Parting,
};
use crate::{
    AttemptId, JobId, Output, Ticket, Time, Unsecured,
    message::{Condition, ToContractor},
    outbox::Context,
};

/// Between tries at copying a parting checkpoint.
pub(super) const RETRY: Duration = Duration::from_secs(2);

#[derive(Debug, Default)]
pub(super) struct Copying {
    next: Option<Source>,
    under_way: Option<Source>,
    /// Whose node is to be told, once the job is saved.
    unthanked: Option<Source>,
    /// Since when every try has failed.
    failing: Option<Time>,
    /// Whether a lost job's checkpoint has come from its steward.
    is_home: bool,
}

#[derive(Debug, Clone)]
struct Source {
    node: NodeId,
    /// There is none at a steward.
    ticket: Option<Ticket>,
    saved: Saved,
}

impl From<&Parting> for Source {
    fn from(parting: &Parting) -> Self {
        Self { node: parting.holder.id, ticket: Some(parting.ticket), saved: parting.saved.clone() }
    }
}

impl Keeper {
    /// What a node says of an attempt, beside its progress.
    pub(super) fn note_condition(
        &mut self,
        cx: &mut Context<'_>,
        node: NodeId,
        ticket: Ticket,
        mut condition: Condition,
    ) {
        let id = ticket.attempt.job;
        let (Some(placement), Some(job)) = (self.placement_of(node, ticket), self.job(id)) else {
            return;
        };
        if job.conclusion().is_some() {
            return;
        }
        let (age, agreement) = (cx.now.since(job.submitted), placement.agreement.clone());
        let is_crew = self.lead_of(id).is_some();
        self.note_crew(id, &mut condition);
        if let Some(entry) = self.jobs.get_mut(&id).filter(|entry| entry.port < condition.port) {
            entry.port = condition.port;
            self.announce(cx, id);
        }
        let saved = condition.checkpoint.take().map(|it| Saved::new(&agreement, *it, age));
        let is_saved = saved.is_none()
            && matches!(self.cares.errand(id), Some(Errand::Save(request)) if *request <= condition.served);
        if let Some(saved) = saved {
            self.cares.of(id).copying.next = Some(Source { node, ticket: Some(ticket), saved });
            self.secure(cx, id);
        }
        let failure =
            condition.failure.as_ref().map(|why| format!("it could not be checkpointed: {why}"));
        let Some(recovery) = self.jobs.get_mut(&id).map(|entry| &mut entry.job.recovery) else {
            return;
        };
        if recovery.risk != condition.risk || (failure.is_some() && recovery.failure != failure) {
            (recovery.risk, recovery.failure) =
                (condition.risk, failure.clone().or(recovery.failure.take()));
            self.announce(cx, id);
        }
        match failure {
            _ if is_crew => {}
            Some(why)
                if self
                    .awaited_request(id)
                    .is_some_and(|(request, _)| request <= condition.served) =>
            {
                self.cares.finish(cx, id, Err(why))
            }
            None if is_saved => {
                self.tell_origins(cx);
                self.cares.finish(cx, id, Ok(()));
            }
            _ => {}
        }
        self.weigh_risk(cx, id, condition.done);
    }

    /// Takes the next step in copying, unless the job's latest write has yet to reach the disk.
    pub(super) fn secure(&mut self, cx: &mut Context<'_>, id: JobId) {
        let pinned = self.part_of_whole_checkpoint(id);
        let Some(job) =
            self.jobs.get(&id).filter(|it| it.written <= self.durable).map(|it| &it.job)
        else {
            return;
        };
        let copying = &mut self.cares.of(id).copying;
        let kept = job.recovery.kept.as_deref().filter(|_| job.away().is_none());
        let is_here =
            |source: &mut Source| kept.is_some_and(|kept| kept.rank() >= source.saved.rank());
        for Source { node, ticket, saved } in
            [copying.unthanked.take(), copying.next.take_if(is_here)].into_iter().flatten()
        {
            let Some(ticket) = ticket else { continue };
            let is_running = job.placement().is_some_and(|it| it.agreement.ticket() == ticket);
            let serial = saved.checkpoint.serial;
            cx.send(
                node,
                if is_running {
                    ToContractor::Secured { ticket, serial }
                } else {
                    ToContractor::Release(ticket)
                },
            );
        }
        let is_wanted =
            job.conclusion().is_none() || job.away().is_some() || job.recovery.parting.is_some();
        if let Some(source) =
            copying.next.take_if(|_| copying.under_way.is_none()).filter(|_| is_wanted)
        {
            let attempt = AttemptId { job: id, number: source.saved.attempt };
            let (checkpoint, kept) = (
                Box::new(source.saved.checkpoint.clone()),
                pinned.or(kept.map(|it| it.checkpoint.index)),
            );
            cx.emit(Output::Secure { attempt, node: source.node, checkpoint, kept });
            copying.under_way = Some(source);
        }
    }

    /// How an [`Output::Secure`] went.
    pub(crate) fn secured(
        &mut self,
        cx: &mut Context<'_>,
        id: JobId,
        result: Result<(), Unsecured>,
    ) {
        let source = self.cares.jobs.get_mut(&id).and_then(|care| care.copying.under_way.take());
        let Some((source, job)) = source.zip(self.jobs.get_mut(&id).map(|entry| &mut entry.job))
        else {
            return;
        };
        let (copying, recovery) = (&mut self.cares.of(id).copying, &mut job.recovery);
        let is_parting =
            recovery.parting.as_ref().is_some_and(|it| it.saved.rank() == source.saved.rank());
        let is_present =
            matches!(&job.phase, Phase::Placed(it) if Some(it.agreement.ticket()) == source.ticket);
        match result {
            _ if source.ticket.is_none() => {
                copying.is_home =
                    result.as_ref().map_or_else(|failure| failure.is_damaged, |()| true);
            }
            Ok(()) if is_parting || is_present => {
                (recovery.parting, recovery.failure, copying.failing) = (None, None, None);
                recovery.unfit.retain(|_| is_parting);
                (recovery.kept, recovery.copied) =
                    (Some(Box::new(source.saved.clone())), recovery.copied + 1);
                copying.unthanked = Some(source);
                self.save(cx, id);
            }
            Err(Unsecured { is_damaged: true, .. }) if is_parting => {
                self.drop_parting(cx, id, "damaged its checkpoint".into())
            }
            Err(_) if is_parting => {
                copying.failing.get_or_insert(cx.now);
                self.cares.set_alarm(id, cx.now + RETRY);
            }
            Err(Unsecured { why, is_damaged }) if is_present => {
                let why = format!("its checkpoint could not be copied: {why}");
                recovery.failure = Some(why.clone());
                // Its node then makes another.
                copying.unthanked = is_damaged.then_some(source);
                copying.next = None;
                if matches!(self.cares.errand(id), Some(Errand::Save(_))) {
                    self.cares.finish(cx, id, Err(why));
                }
                self.announce(cx, id);
            }
            _ => {}
        }
        self.secure(cx, id);
        self.clear_away(cx, id);
    }

    /// Copies the checkpoint with which the job last made way, or gives up on it.
    pub(super) fn chase_parting(&mut self, cx: &mut Context<'_>, id: JobId, alone: bool) {
        let Some(job) =
            self.jobs.get(&id).map(|entry| &entry.job).filter(|job| job.away().is_none())
        else {
            return;
        };
        let Some(parting) = &job.recovery.parting else { return };
        let copying = &mut self.cares.of(id).copying;
        copying.failing.take_if(|_| alone);
        let is_hopeless = |since: &Time| {
            let is_pressing = job.may_retry() && job.is_pressing(cx.now, *since);
            cx.now.since(*since)
                >= if is_pressing { UNREACHABLE_AFTER } else { job.spec.lost_after }
        };
        match copying.failing.take_if(|since| is_hopeless(since)) {
            Some(since) => self.drop_parting(
                cx,
                id,
                format!(
                    "had its checkpoint, and was out of reach for {}",
                    Human(cx.now.since(since))
                ),
            ),
            None => {
                copying.next.take_if(|next| next.saved.rank() < parting.saved.rank());
                copying.next.get_or_insert_with(|| Source::from(&**parting));
                self.secure(cx, id);
            }
        }
    }

    /// Its node is told once the job's end is on disk.
    pub(super) fn release_parting(&mut self, id: JobId, parting: Option<Box<Parting>>) {
        if let Some(parting) = parting {
            self.cares.of(id).copying.unthanked = Some(Source::from(&*parting));
        }
    }

    /// Says whether a steward's copy of a lost job's checkpoint is needed no more, and else fetches it.
    pub(super) fn has_checkpoint_home(
        &mut self,
        cx: &mut Context<'_>,
        id: JobId,
        steward: NodeId,
    ) -> bool {
        let Some(saved) =
            self.job(id).filter(|job| job.is_resumable()).and_then(|job| job.recovery.kept.clone())
        else {
            return true;
        };
        let copying = &mut self.cares.of(id).copying;
        let is_home = copying.is_home;
        copying.next = (!is_home && copying.under_way.is_none()).then_some(Source {
            node: steward,
            ticket: None,
            saved: *saved,
        });
        self.secure(cx, id);
        is_home
    }

    /// Once a job's end is on disk and no copy is under way, its checkpoints go unless it can be resumed here,
    /// and it leaves memory unless it is open.
    pub(super) fn clear_away(&mut self, cx: &mut Context<'_>, id: JobId) {
        let Some(entry) = self.jobs.get(&id).filter(|it| it.written <= self.durable) else {
            return;
        };
        if self.cares.jobs.get(&id).is_some_and(|care| care.copying.under_way.is_some()) {
            return;
        }
        let job = &entry.job;
        let is_handed_back = job.origin().is_some() && !job.is_open();
        if job.spec.needs.checkpointing.is_some()
            && job.conclusion().is_some()
            && job.lead().is_none()
            && (is_handed_back || !job.is_resumable())
        {
            let crews =
                job.gang.iter().flat_map(|gang| gang.crews.iter().skip(1)).map(|hand| hand.job);
            crews.chain([id]).for_each(|id| cx.emit(Output::DropCheckpoints(id)));
        }
        if !job.is_open() {
            self.remove(id);
        }
    }

    /// Unless the next attempt has it already, that is as bad as a failure of the node that held it.
    pub(super) fn drop_parting(&mut self, cx: &mut Context<'_>, id: JobId, what: String) {
        let has_begun = self.job(id).is_some_and(|job| {
            job.conclusion().is_some() || job.placement().is_some_and(|it| it.started.is_some())
        });
        if !has_begun {
            self.withdraw(id);
        }
        let Some(recovery) = self.jobs.get_mut(&id).map(|entry| &mut entry.job.recovery) else {
            return;
        };
        let Some(parting) = recovery.parting.take() else { return };
        recovery.unfit.clear();
        recovery.has_wasted_one |= !has_begun;
        let setback = Setback {
            attempt: parting.saved.attempt,
            node: parting.holder.id,
            name: parting.name,
            what,
        };
        if has_begun { self.save(cx, id) } else { self.suffer(cx, id, setback, None) }
    }
}
