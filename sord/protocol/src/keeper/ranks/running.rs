//! What a job's crews do together while they run: pass barriers, and be checkpointed.

use std::sync::Arc;

use super::{Phase, node_of};
use crate::{
    Checkpointing, Digest, Ending, Job, JobId, Progress,
    keeper::{Entry, Keeper, care::Errand, moving::serial},
    message::{Condition, ToContractor},
    outbox::Context,
};

impl Keeper {
    /// What a node says of one crew. Messages may overtake each other.
    pub(in crate::keeper) fn note_crew(&mut self, id: JobId, condition: &mut Condition) {
        let (Some(lead), Some(Entry { rally, .. })) = (self.lead_of(id), self.jobs.get_mut(&id))
        else {
            return;
        };
        let known = rally.arrival.as_ref().map(|arrival| arrival.barrier);
        rally.arrival = condition
            .arrival
            .take()
            .filter(|it| Some(it.barrier) >= known)
            .or(rally.arrival.take());
        if condition.checkpoint.is_none() {
            rally.served = rally.served.max(condition.served);
        }
        self.stirred.insert(lead);
    }

    /// A crew's part of its job's last whole checkpoint, which no later one of its own may push out.
    pub(in crate::keeper) fn part_of_whole_checkpoint(&self, crew: JobId) -> Option<Digest> {
        let hands = &self.job(self.lead_of(crew)?)?.gang.as_ref()?.crews;
        Some(hands.iter().find(|hand| hand.job == crew)?.saved.as_ref()?.checkpoint.index)
    }

    /// Lets the crews through the latest barrier at which all have arrived. One that has ended holds none up.
    pub(super) fn open_barrier(&mut self, cx: &mut Context<'_>, id: JobId) {
        let present = self.crews(id).filter(|crew| !has_succeeded(&crew.job));
        let Some(barrier) =
            present.map(|crew| Some(crew.rally.arrival.as_ref()?.barrier)).min().flatten()
        else {
            return;
        };
        // Nothing starts before the disk has it that something may have.
        if self.gang_mut(id).is_some_and(|gang| !std::mem::replace(&mut gang.has_begun, true)) {
            return self.save(cx, id);
        } else if barrier == 0 && self.jobs.get(&id).is_none_or(|lead| lead.written > self.durable)
        {
            return;
        }
        let is_held = |crew: &&Entry| {
            crew.rally.arrival.as_ref().is_some_and(|it| it.is_waiting && it.barrier == barrier)
        };
        let held: Vec<JobId> = self.crews(id).filter(is_held).map(|crew| crew.job.id).collect();
        let arrivals = self
            .crews(id)
            .filter(|_| !held.is_empty())
            .filter_map(|crew| crew.rally.arrival.as_ref());
        let entries: Arc<str> =
            arrivals.map(|arrival| &*arrival.entries).collect::<String>().into();
        for crew in held {
            let Some(Entry { job, rally, .. }) = self.jobs.get_mut(&crew) else { continue };
            rally.arrival.iter_mut().for_each(|arrival| arrival.is_waiting = false);
            if let Some(placement) = job.placement() {
                let (ticket, entries) = (placement.agreement.ticket(), entries.clone());
                cx.send(placement.contact.id, ToContractor::Pass { ticket, barrier, entries });
            }
        }
    }

    /// A checkpoint is one request to every crew, and counts only if they all make theirs.
    pub(super) fn checkpoint_together(&mut self, cx: &mut Context<'_>, id: JobId) {
        let Some(Entry { job, rally, written, .. }) = self.jobs.get(&id) else { return };
        let Some(terms) =
            job.spec.needs.checkpointing.as_deref().filter(|_| *written <= self.durable)
        else {
            return;
        };
        let is_running = |crew: &Entry| matches!(&crew.job.phase, Phase::Placed(it) if matches!(it.progress, Progress::Running | Progress::Paused));
        match self.cares.errand(id) {
            Some(Errand::Save(_)) if !self.crews(id).all(is_running) => {
                self.cares.finish(cx, id, Err("not all of its ranks are running".into()));
            }
            Some(&Errand::Save(request)) if rally.asked != request => {
                self.ask_every_crew(cx, id, request)
            }
            Some(&Errand::Save(request))
                if self.crews(id).all(|crew| crew.rally.served >= request) =>
            {
                self.count_checkpoint(cx, id)
            }
            None if self.crews(id).all(is_running) => {
                let cost = job.recovery.latest().map(|saved| saved.checkpoint.cost);
                let age = cx.now.since(job.started().unwrap_or(cx.now));
                let interval = Checkpointing { cost, ..terms.clone() }
                    .interval(age, job.due.map(|due| due.since(cx.now)));
                let due = rally.next_checkpoint.unwrap_or(cx.now + interval);
                self.jobs.entry(id).and_modify(|lead| lead.rally.next_checkpoint = Some(due));
                match cx.now >= due {
                    true => self.ask_every_crew(cx, id, serial(cx.now)),
                    false => self.cares.set_alarm(id, due),
                }
            }
            _ => {}
        }
    }

    fn ask_every_crew(&mut self, cx: &mut Context<'_>, id: JobId, request: u64) {
        self.cares.of(id).errand = Some(Errand::Save(request));
        self.jobs
            .entry(id)
            .and_modify(|lead| (lead.rally.asked, lead.rally.next_checkpoint) = (request, None));
        for (node, placement) in
            self.crews(id).filter_map(|crew| node_of(&crew.job).zip(crew.job.placement()))
        {
            cx.send(
                node,
                ToContractor::Checkpoint {
                    ticket: placement.agreement.ticket(),
                    request,
                    last: false,
                },
            );
        }
    }

    fn count_checkpoint(&mut self, cx: &mut Context<'_>, id: JobId) {
        let failure = self.crews(id).find_map(|crew| crew.job.recovery.failure.clone());
        let parts: Vec<_> =
            self.crews(id).map(|crew| crew.job.recovery.kept.as_deref().cloned()).collect();
        let Some(job) = self.jobs.get_mut(&id).map(|entry| &mut entry.job) else { return };
        if let Some(why) = failure {
            job.recovery.failure = Some(why.clone());
            self.cares.finish(cx, id, Err(why));
            return self.announce(cx, id);
        }
        job.gang
            .iter_mut()
            .flat_map(|gang| &mut gang.crews)
            .zip(parts)
            .for_each(|(hand, part)| hand.saved = part);
        self.cares.of(id).errand = Some(Errand::Write);
        self.save(cx, id);
    }
}

fn has_succeeded(crew: &Job) -> bool {
    crew.placement().is_some_and(|it| matches!(&it.progress, Progress::Ended { outcome, .. } if outcome.ending == Ending::Exited(0)))
}
