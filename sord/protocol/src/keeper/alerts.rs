//! The keeper's copy of the alerts that its jobs raise.

use sord_trust::NodeId;

use super::Keeper;
use crate::{Alert, Suspect, Write, alert::Flag, outbox::Context};

impl Keeper {
    /// A node repeats an attempt's flags with each report of it, so none is lost.
    pub(super) fn flagged(&mut self, cx: &mut Context<'_>, from: NodeId, flag: Flag) {
        let Flag { ticket, finding, action, ago } = flag;
        let id = ticket.attempt.job;
        let Some(node) = self.placement_of(from, ticket).map(|it| it.name.clone()) else { return };
        let Some(job) = self.jobs.get_mut(&id).map(|entry| &mut entry.job) else { return };
        let (suspect, user) = (Suspect::Job(ticket.attempt), Some(job.spec.user.clone()));
        let array = job.spec.task.owner();
        let alert = Alert { suspect, array, user, node, finding, action, at: cx.now.before(ago) };
        if alert.is_among(&job.alerts) {
            return;
        }
        job.alerts.push(alert.clone());
        // A job that was given up for lost is saved when its late result is.
        if job.conclusion().is_none() {
            self.save(cx, id);
        }
        array.into_iter().for_each(|array| self.flag_array(cx, array, &alert));
        if from != cx.me {
            cx.store(Write::Alert(Box::new(alert)));
        }
    }
}
