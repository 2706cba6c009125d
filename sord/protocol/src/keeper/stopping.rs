//! Stopping a job, wherever it has come to.

use super::{Custody, Entry, Keeper, Phase, Verdict};
use crate::{Ending, JobId, outbox::Context};

impl Keeper {
    /// Cancels a job, with all its pieces.
    pub(super) fn stop(&mut self, cx: &mut Context<'_>, id: JobId) {
        if let Some(gang) = self
            .jobs
            .get_mut(&id)
            .filter(|it| it.job.conclusion().is_none())
            .and_then(|it| it.job.gang.as_mut())
            && !std::mem::replace(&mut gang.is_cancelled, true)
            && self.placed_mut(id).is_some()
        {
            self.save(cx, id);
        }
        self.halt(cx, id);
    }

    /// The same, unless that is under way.
    pub(super) fn stop_once(&mut self, cx: &mut Context<'_>, id: JobId) {
        if self.job(id).is_some_and(|job| !job.is_stopping()) {
            self.stop(cx, id);
        }
    }

    /// Ends one crew's attempt, unless that is under way.
    pub(super) fn halt_once(&mut self, cx: &mut Context<'_>, id: JobId) {
        if self.placed_mut(id).is_some_and(|placement| !placement.cancelling) {
            self.halt(cx, id);
        }
    }

    fn halt(&mut self, cx: &mut Context<'_>, id: JobId) {
        let Some(Entry { job, .. }) = self.jobs.get_mut(&id) else { return };
        let (is_array, is_workflow) = (job.array.is_some(), job.is_workflow());
        match (&mut job.phase, &mut job.custody) {
            (Phase::Ended(_), _) => {}
            (_, Custody::Away(away)) => {
                away.cancelling = true;
                let steward = away.steward.id;
                self.save(cx, id);
                self.inquire_of(cx, steward, [id].into_iter());
            }
            _ if is_workflow => self.halt_workflow(cx, id, Ending::Cancelled),
            _ if is_array => self.cancel_array(cx, id),
            (Phase::Placed(placement), _) if placement.silent.is_none() => {
                let node = placement.contact.id;
                if !std::mem::replace(&mut placement.cancelling, true) {
                    self.save(cx, id);
                }
                self.instruct(cx, node, [id].into_iter());
            }
            (Phase::Placed(_) | Phase::Queued, _) => {
                self.withdraw(id);
                self.conclude(cx, id, Verdict::Cancelled, None);
            }
        }
    }
}
