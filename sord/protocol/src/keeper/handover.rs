//! Handing jobs to a member, so that closing a laptop's lid stalls nothing.
//!
//! A client, or a node on battery, offers each job that has no node to a member, its steward, which
//! fetches the inputs and names the offer by a serial. That binds nobody, and another member can be
//! tried. The origin then saves that the job is away, and only after that sends the deed.
//!
//! From that write on the origin is fenced: it only [mirrors](super::mirror) the job, however long
//! the steward is silent. It keeps the job again only on the steward's word that it has not taken
//! the deed. A steward honours a serial once, and forgets them all when it restarts, so that word
//! stays true whatever copies of the deed are still on their way.

use std::{collections::BTreeMap, mem, time::Duration};

use sord_profiles::{Bytes, NodeName};
use sord_trust::NodeId;

use super::{Away, Conductor, Custody, Keeper, Phase, array::Dealer, mirror::Steward};
use crate::{
    Contact, JobId, Time, Write,
    message::{Deed, Offer, ToOrigin, ToSteward},
    outbox::Context,
};

/// Between rounds of offers and inquiries.
const ROUND: Duration = Duration::from_secs(1);
/// A member that says nothing of an offer for this long is passed over.
const PATIENCE: Duration = Duration::from_secs(3);
/// And is then left alone for this long, as is one that declines.
const SHUNNED: Duration = Duration::from_secs(30);
/// For jobs that were waiting here already.
const MOST_OFFERS: usize = 256;

/// A neighbour that is fit to keep jobs.
#[derive(Debug, Clone)]
pub(crate) struct Candidate {
    pub(crate) contact: Contact,
    pub(crate) name: NodeName,
    pub(crate) free_disk: Bytes,
}

#[derive(Debug, Default)]
pub(super) struct Handover {
    /// Nearest first. There are none for a node that is to keep its jobs itself.
    candidates: Vec<Candidate>,
    shunned: BTreeMap<NodeId, Time>,
    /// With when the candidate was last heard.
    offers: BTreeMap<JobId, (Candidate, Time)>,
    pub(super) stewards: BTreeMap<NodeId, Steward>,
    next_round: Time,
}

impl Handover {
    pub(super) fn next_wake(&self) -> Option<Time> {
        (!self.offers.is_empty() || !self.stewards.is_empty()).then_some(self.next_round)
    }

    pub(super) fn withdraw(&mut self, id: JobId) {
        self.offers.remove(&id);
    }

    pub(super) fn offered_to(&self, id: JobId) -> Option<&Candidate> {
        self.offers.get(&id).map(|(candidate, _)| candidate)
    }

    /// One steward holds all of a user's jobs to their limit, so the present one is preferred.
    fn choose(&self, inputs: Bytes) -> Option<Candidate> {
        let fit = self.candidates.iter().filter(|candidate| {
            !self.shunned.contains_key(&candidate.contact.id)
                && candidate.free_disk.scaled(0.5) > inputs
        });
        fit.min_by_key(|candidate| !self.stewards.contains_key(&candidate.contact.id)).cloned()
    }
}

impl Keeper {
    pub(crate) fn set_candidates(&mut self, candidates: Vec<Candidate>) {
        self.handover.candidates = candidates;
    }

    /// The member that may fetch a job's inputs in order to keep it.
    pub(crate) fn offered_to(&self, id: JobId) -> Option<NodeId> {
        self.handover.offered_to(id).map(|candidate| candidate.contact.id)
    }

    /// Offers a job that has no node to a member, and says whether there was one.
    pub(super) fn offer(&mut self, cx: &mut Context<'_>, id: JobId) -> bool {
        let chosen = self.job(id).and_then(|job| self.handover.choose(job.spec.needs.disk));
        let Some(candidate) = chosen else { return false };
        self.withdraw(id);
        self.handover.offers.insert(id, (candidate, cx.now));
        self.repeat_offer(cx, id);
        true
    }

    pub(crate) fn hear_steward(&mut self, cx: &mut Context<'_>, from: NodeId, message: ToOrigin) {
        let is_offered = |id| self.offered_to(id) == Some(from);
        match message {
            ToOrigin::Fetching(id) if is_offered(id) => {
                self.handover.offers.entry(id).and_modify(|(_, heard)| *heard = cx.now);
            }
            ToOrigin::Ready { job, serial, epoch } if is_offered(job) => {
                self.fence(cx, job, serial, epoch)
            }
            ToOrigin::Unable(id) if is_offered(id) => self.pass_over(cx, id),
            ToOrigin::Fetching(_) | ToOrigin::Ready { .. } | ToOrigin::Unable(_) => {}
            ToOrigin::Returned { job, serial, epoch, refused } => {
                let is_meant = |away: &Away| {
                    (away.steward.id, away.serial, away.epoch) == (from, serial, epoch)
                };
                let job = self.job(job).filter(|job| job.conclusion().is_none());
                if let Some(job) = job.filter(|job| job.away().is_some_and(is_meant)) {
                    self.take_back(cx, job.id, refused);
                }
            }
            ToOrigin::Granted { request, result } => self.cares.granted(cx, from, request, result),
            ToOrigin::Tidings(tidings) => self.mirror(cx, from, tidings),
            ToOrigin::Released(ids) => self.released(cx, from, &ids),
        }
    }

    pub(super) fn go_round(&mut self, cx: &mut Context<'_>) {
        if cx.now < self.handover.next_round {
            return;
        }
        self.handover.next_round = cx.now + ROUND;
        self.handover.shunned.retain(|_, until| cx.now < *until);
        let offers = self.handover.offers.iter().map(|(id, (_, heard))| (*id, *heard));
        for (id, heard) in offers.collect::<Vec<_>>() {
            match cx.now.since(heard) < PATIENCE {
                true => self.repeat_offer(cx, id),
                false => self.pass_over(cx, id),
            }
        }
        self.offer_the_waiting(cx);
        self.follow_stewards(cx);
    }

    /// Only once the disk has it that the job is away.
    pub(super) fn send_deed(&self, cx: &mut Context<'_>, id: JobId) {
        let entry = self.jobs.get(&id).filter(|entry| entry.written <= self.durable);
        let Some((entry, away)) = entry.and_then(|it| Some((it, it.job.away()?))) else { return };
        let job = &entry.job;
        let deed = Deed {
            job: id,
            serial: away.serial,
            spec: self.learner.with_baseline(&job.spec),
            age: cx.now.since(job.submitted),
            deadline: job.due.map(|due| due.since(job.submitted)),
            setbacks: job.setbacks.clone(),
            acknowledged: entry.submitter.is_none(),
        };
        cx.send(away.steward.id, ToSteward::Deed(Box::new(deed)));
    }

    pub(super) fn set_custody(&mut self, id: JobId, custody: Custody) {
        let Some(entry) = self.jobs.get_mut(&id) else { return };
        if let Some(away) = entry.job.away() {
            let stewards = &mut self.handover.stewards;
            stewards.entry(away.steward.id).and_modify(|steward| _ = steward.jobs.remove(&id));
            stewards.retain(|_, steward| !steward.jobs.is_empty());
        }
        let was_away = matches!(mem::replace(&mut entry.job.custody, custody), Custody::Away(_));
        if was_away {
            entry.dealer = Dealer::new(&entry.job).map(Box::new);
            entry.conductor = Conductor::new(&entry.job).map(Box::new);
        }
    }

    fn offer_the_waiting(&mut self, cx: &mut Context<'_>) {
        if self.handover.candidates.is_empty() {
            return;
        }
        let waiting = self.jobs.values().filter(|entry| {
            let id = entry.job.id;
            (&entry.job.phase, &entry.job.custody) == (&Phase::Queued, &Custody::Own)
                && entry.job.spec.task.repeat.is_once()
                && entry.job.parent().is_none()
                && entry.job.recovery.is_blank()
                && !(entry.stays || self.placing.contains_key(&id))
                && self.handover.offered_to(id).is_none()
        });
        let mut waiting: Vec<_> = waiting.map(|it| (it.job.submitted, it.job.id)).collect();
        waiting.sort();
        waiting.truncate(MOST_OFFERS.saturating_sub(self.handover.offers.len()));
        waiting.into_iter().for_each(|(_, id)| _ = self.offer(cx, id));
    }

    fn repeat_offer(&self, cx: &mut Context<'_>, id: JobId) {
        if let Some((job, to)) = self.job(id).zip(self.offered_to(id)) {
            let (user, inputs) = (job.spec.user.clone(), job.spec.task.inputs);
            cx.send(
                to,
                ToSteward::Offer(Offer { job: id, user, inputs, size: job.spec.needs.disk }),
            );
        }
    }

    fn pass_over(&mut self, cx: &mut Context<'_>, id: JobId) {
        if let Some((candidate, _)) = self.handover.offers.remove(&id) {
            self.handover.shunned.insert(candidate.contact.id, cx.now + SHUNNED);
        }
        self.dispatch(cx, id);
    }

    fn fence(&mut self, cx: &mut Context<'_>, id: JobId, serial: u64, epoch: u64) {
        let (Some((Candidate { contact, name, .. }, _)), Some(entry)) =
            (self.handover.offers.remove(&id), self.jobs.get_mut(&id))
        else {
            return;
        };
        let node = contact.id;
        self.allowance.give_back(&entry.job);
        entry.job.custody = Custody::Away(Box::new(Away {
            steward: contact,
            name,
            serial,
            epoch,
            confirmed: false,
            cancelling: false,
            silent: None,
        }));
        (entry.dealer, entry.conductor) = (None, None);
        self.allowance.take(&entry.job);
        self.follow_steward(cx.now, node, id);
        self.save(cx, id);
    }

    /// A job that a steward `refused` is not offered again: this node may be the one to run it, and
    /// otherwise finds out each node's reason.
    fn take_back(&mut self, cx: &mut Context<'_>, id: JobId, refused: bool) {
        let cancelling = self.job(id).and_then(|job| job.away()).is_some_and(|it| it.cancelling);
        self.set_custody(id, Custody::Own);
        let Some(entry) = self.jobs.get_mut(&id) else { return };
        entry.stays = refused;
        self.allowance.give_back(&entry.job);
        self.allowance.take(&entry.job);
        if cancelling {
            return self.stop(cx, id);
        }
        if entry.submitter.is_some() {
            // It may yet be refused, and must then not be found on the disk.
            (entry.written, entry.is_stored) = (cx.store(Write::Job(id, None)), false);
        } else {
            self.save(cx, id);
        }
        self.dispatch(cx, id);
    }
}
