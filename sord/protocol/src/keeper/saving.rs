//! Writing jobs to the disk, and all that waits for that.

use sord_trust::NodeId;

use super::{Custody, Job, Keeper, Phase, Submitter};
use crate::{JobId, Output, Refusal, Reply, RequestId, Seq, Ticket, Write, outbox::Context};

/// What has to wait until a write is durable.
#[derive(Debug)]
pub(super) enum Afterwards {
    Release(NodeId, Ticket),
    /// For a piece of a job that has been erased.
    ClearResults(JobId),
}

impl Keeper {
    pub(crate) fn durable(&mut self, cx: &mut Context<'_>, durable: Seq) {
        (self.durable, self.store_failure) = (durable, None);
        while let Some((seq, id)) = self.unsaved.pop_front_if(|(seq, _)| *seq <= durable) {
            self.saved(cx, id, seq);
        }
        for (_, step) in self.afterwards.extract_if(.., |(seq, _)| *seq <= durable) {
            match step {
                Afterwards::Release(node, ticket) => self.write_offs.release(cx, node, ticket),
                Afterwards::ClearResults(piece) => cx.emit(Output::Merged(piece)),
            }
        }
        for (_, request, reply) in self.replies.extract_if(.., |(seq, ..)| *seq <= durable) {
            cx.reply(request, reply);
        }
    }

    /// Submissions that cannot be saved are refused and erased. Cancelling goes on working.
    ///
    /// A job that is between two keepers waits instead, since the other may act on what it hears.
    pub(crate) fn store_failed(&mut self, cx: &mut Context<'_>, failure: String) {
        let unanswered = self.jobs.values().filter(|entry| {
            let is_fenced = entry.job.away().is_some() && entry.written <= self.durable;
            matches!(entry.submitter, Some(Submitter::User(_))) && !is_fenced
        });
        for id in unanswered.map(|entry| entry.job.id).collect::<Vec<_>>() {
            self.withdraw(id);
            self.disband(cx, id);
            self.unplace(id);
            self.set_custody(id, Custody::Own);
            cx.store(Write::Job(id, None));
            self.refuse(cx, id, Refusal::Store(failure.clone()));
        }
        self.replies.drain(..).for_each(|(_, request, reply)| cx.reply(request, reply));
        self.cares.give_up_writes(cx, &failure);
        self.store_failure = Some(failure);
    }

    /// Nobody is kept waiting for a disk that has failed.
    pub(super) fn reply_after(
        &mut self,
        cx: &mut Context<'_>,
        written: Seq,
        request: RequestId,
        reply: Reply,
    ) {
        match written > self.durable && self.store_failure.is_none() {
            true => self.replies.push((written, request, reply)),
            false => cx.reply(request, reply),
        }
    }

    pub(super) fn save(&mut self, cx: &mut Context<'_>, id: JobId) {
        let Some(entry) = self.jobs.get_mut(&id) else { return };
        entry.written = cx.store(Write::Job(id, Some(Box::new(entry.job.clone()))));
        entry.is_stored = true;
        self.unsaved.push_back((entry.written, id));
        // An ending is announced once it is durable, unless the disk is keeping everyone waiting.
        if entry.job.conclusion().is_none() || self.store_failure.is_some() {
            self.announce(cx, id);
        }
    }

    /// Tells the driver that a job has changed, and the node that handed it over, if one did.
    pub(super) fn announce(&mut self, cx: &mut Context<'_>, id: JobId) {
        if let Some(array) = self.job(id).and_then(Job::batch_of) {
            return self.recount(cx, array);
        }
        cx.emit(Output::Changed(id));
        self.stirred.extend(self.job(id).and_then(Job::parent));
        self.stirred.extend(self.gangs.get(&id));
        if let Some(entry) = self.jobs.get_mut(&id).filter(|entry| entry.submitter.is_none()) {
            self.wards.note_change(entry);
        }
    }

    pub(super) fn acknowledge(&mut self, cx: &mut Context<'_>, id: JobId) {
        match self.jobs.get_mut(&id).and_then(|entry| entry.submitter.take()) {
            Some(Submitter::User(request)) => cx.reply(request, Reply::Submitted(id)),
            Some(Submitter::Origin { .. }) => self.announce(cx, id),
            None => {}
        }
    }

    /// Releases a booking that its job no longer has, once the disk agrees. Were that write lost in
    /// a crash, the job would point at it again, and take its being gone for never having started.
    pub(super) fn disown(&self, cx: &mut Context<'_>, node: NodeId, ticket: Ticket) {
        if self.jobs.get(&ticket.attempt.job).is_none_or(|entry| entry.written <= self.durable) {
            self.write_offs.release(cx, node, ticket);
        }
    }

    fn saved(&mut self, cx: &mut Context<'_>, id: JobId, seq: Seq) {
        // A job that is on its way to a steward is acknowledged when it is on that one's disk.
        if self.job(id).is_some_and(|job| job.away().is_none()) {
            self.acknowledge(cx, id);
        }
        let Some(entry) = self.jobs.get_mut(&id).filter(|it| it.written == seq) else { return };
        let job = &entry.job;
        let agreed = job.placement().filter(|placed| placed.agreement.keeper() == cx.me);
        let booking = agreed.map(|placed| (placed.contact.id, placed.agreement.ticket()));
        let has_ended = job.conclusion().is_some();
        match (job.away(), booking) {
            (Some(away), _) if !away.confirmed || has_ended => {
                let steward = away.steward.id;
                self.inquire_of(cx, steward, [id].into_iter());
            }
            (None, Some((node, ticket))) if job.is_settled() => {
                self.write_offs.release(cx, node, ticket)
            }
            (None, Some((node, ticket)))
                if matches!(job.phase, Phase::Placed(_)) && entry.confirmed != Some(ticket) =>
            {
                entry.confirmed = Some(ticket);
                self.instruct(cx, node, [id].into_iter());
            }
            (None, Some((node, _))) if job.placement().is_some_and(|it| it.amendment.is_some()) => {
                self.instruct(cx, node, [id].into_iter())
            }
            _ => {}
        }
        if has_ended {
            self.announce(cx, id);
        }
        self.array_saved(cx, id);
        self.stirred.extend(
            self.job(id).filter(|job| job.is_workflow() || job.gang.is_some()).map(|job| job.id),
        );
        self.care_saved(cx, id);
        self.clear_away(cx, id);
    }
}
