//! A crew's barriers. It starts only when every crew of its job is ready to, which is the first of them.

use std::sync::Arc;

use super::{Contractor, Entry, Stage};
use crate::{Arrival, AttemptId, Output, Process, Provider, Report, outbox::Context};

impl Contractor {
    /// Lets a crew through the barrier at which it waits, if that is this one.
    pub(super) fn pass(
        &mut self,
        cx: &mut Context<'_>,
        provider: &mut impl Provider,
        attempt: AttemptId,
        (barrier, entries): (u32, Arc<str>),
    ) {
        let Some(entry) = self.entries.get_mut(&attempt) else { return };
        let Some(arrival) =
            entry.arrival.as_mut().filter(|it| it.is_waiting && it.barrier == barrier)
        else {
            return;
        };
        arrival.is_waiting = false;
        match entry.contract.stage {
            Stage::Waiting => provider.observe(cx.now, attempt, &Report::Staged),
            Stage::Launched { .. } => {
                cx.emit(Output::Process(attempt, Process::Pass { barrier, entries }))
            }
            _ => {}
        }
    }
}

impl Entry {
    pub(super) fn is_crew(&self) -> bool {
        self.contract.agreement.order.spec.task.crew.is_some()
    }

    /// One that was started by an earlier agent is past the first, whatever its supervisor has yet to say.
    pub(super) fn arrival(&self) -> Option<Arrival> {
        self.arrival
            .clone()
            .or_else(|| (self.is_crew() && self.contract.is_launched()).then(Arrival::default))
    }
}
