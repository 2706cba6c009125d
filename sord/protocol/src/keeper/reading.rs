//! What others may read of the keeper's jobs.

use sord_trust::NodeId;

use super::{Job, JobState, Keeper, Phase};
use crate::{Address, JobId};

impl Keeper {
    pub(crate) fn job(&self, id: JobId) -> Option<&Job> {
        self.jobs.get(&id).map(|entry| &entry.job)
    }

    /// Those that have been acknowledged to a user, which no piece of another has.
    pub(crate) fn jobs(&self) -> impl Iterator<Item = &Job> {
        let taken = self.jobs.values().filter(|entry| entry.submitter.is_none());
        taken.map(|entry| &entry.job).filter(|job| job.parent().is_none())
    }

    /// What holds a job up, beyond what [`Job::detail`] knows.
    pub(crate) fn holdup(&self, id: JobId) -> Option<String> {
        let entry = self.jobs.get(&id)?;
        match entry.job.phase {
            _ if entry.conductor.is_some() => {
                entry.trouble.clone().or_else(|| self.holdup_of_workflow(id))
            }
            Phase::Placed(_)
                if let Some(silent) =
                    self.pieces(id).find(|crew| crew.state() == JobState::Unreachable) =>
            {
                Some(format!("{} has some of its ranks, and is silent", silent.placement()?.name))
            }
            Phase::Placed(_)
                if entry.job.spec.needs.is_service()
                    && entry.port.is_none()
                    && entry.job.started().is_some() =>
            {
                Some("it has yet to listen on the port that SORD_PORT names".into())
            }
            Phase::Queued
                if entry.job.away().is_none()
                    && entry.job.array.as_ref().is_none_or(|it| it.started.is_none()) =>
            {
                self.allowance
                    .why(&entry.job)
                    .or_else(|| self.queue.why(&entry.ask_to_wait()).map(Into::into))
                    .or_else(|| entry.trouble.clone())
            }
            _ => entry.trouble.clone(),
        }
    }

    pub(crate) fn addresses_of(&self, node: NodeId) -> Option<&[Address]> {
        let awarded = self.placing.values().find_map(|placing| placing.contact(node));
        let placed =
            || Some(&self.job(*self.watches.get(&node)?.jobs.first()?)?.placement()?.contact);
        let away = || self.job(*self.handover.stewards.get(&node)?.jobs.first()?)?.away();
        let steward = || Some(&away()?.steward);
        let mut partings =
            self.cares.jobs.keys().filter_map(|id| self.job(*id)?.recovery.parting.as_ref());
        let holder = || partings.find_map(|it| (it.holder.id == node).then_some(&it.holder));
        let contact = awarded
            .or_else(placed)
            .or_else(steward)
            .or_else(|| self.queue.contact(node))
            .or_else(holder)?;
        Some(&contact.addresses)
    }
}
