//! Jobs that were lost to their node's silence, for which a result may still come.

use std::time::Duration;

use sord_trust::NodeId;

use super::{Job, Keeper, Phase, Placement};
use crate::{JobId, Time, message::ToContractor, outbox::Context};

/// Longer than a booking waits to be confirmed, so that asking starts nothing.
const RECALL: Duration = Duration::from_secs(60);
/// As long as an absent node is remembered.
const HOPE: Duration = Duration::from_secs(30 * 24 * 3600);

impl Keeper {
    pub(super) fn hope(&mut self, now: Time) {
        self.next_recall.get_or_insert(now + self.tuning.stretched(RECALL));
    }

    /// A node that has the attempt speaks up unasked, but one that never had it must be asked.
    pub(super) fn recall(&mut self, cx: &mut Context<'_>) {
        if self.next_recall.take_if(|at| *at <= cx.now).is_none() {
            return;
        }
        let hoped = self.jobs.values().filter_map(|entry| {
            let (last, since) = hoped_for(&entry.job)?;
            Some((last.contact.id, last.agreement.ticket(), since))
        });
        for (node, ticket, since) in hoped.collect::<Vec<_>>() {
            if cx.now < since + HOPE {
                cx.send(node, ToContractor::Proceed(vec![ticket]));
                self.hope(cx.now);
            } else {
                self.give_up_hope(cx, ticket.attempt.job);
            }
        }
    }

    pub(super) fn give_up_hope_in(&mut self, cx: &mut Context<'_>, node: NodeId) {
        let jobs = self.jobs.values().map(|entry| &entry.job);
        let there = jobs.filter(|job| hoped_for(job).is_some_and(|(it, _)| it.contact.id == node));
        for id in there.map(|job| job.id).collect::<Vec<_>>() {
            self.give_up_hope(cx, id);
        }
    }

    /// Its attempt is then released, so one that has yet to start never does.
    pub(super) fn give_up_hope(&mut self, cx: &mut Context<'_>, id: JobId) {
        if let Some(Phase::Ended(conclusion)) = self.jobs.get_mut(&id).map(|it| &mut it.job.phase) {
            conclusion.placement.iter_mut().for_each(|last| last.silent = None);
            self.save(cx, id);
        }
    }
}

/// The last attempt of such a job, and when the job was lost.
fn hoped_for(job: &Job) -> Option<(&Placement, Time)> {
    let conclusion = job.conclusion().filter(|_| !job.is_settled() && job.away().is_none())?;
    Some((conclusion.placement.as_ref()?, conclusion.at))
}
