//! The tries at guests that were given up.
//!
//! A gateway passes on only the usage that it has heard of. So a try that is given up, and whose node
//! may tell of it much later, is the pool's own loss, and the two pools' accounts agree without it.

use std::collections::VecDeque;

use serde::{Deserialize, Serialize};
use sord_trust::NodeId;

use super::{Keeper, Phase};
use crate::{JobId, Ticket, Write, message::ToContractor, outbox::Context};

const MOST_REMEMBERED: usize = 4096;

/// Oldest first. They outlast their jobs, since a node may be away for longer than those.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct WriteOffs(VecDeque<Ticket>);

impl WriteOffs {
    /// Ends an attempt that is wanted no more, and has its node forget it.
    pub(super) fn release(&self, cx: &mut Context<'_>, node: NodeId, ticket: Ticket) {
        match self.0.contains(&ticket) {
            true => cx.send(node, ToContractor::WriteOff(ticket)),
            false => cx.send(node, ToContractor::Release(ticket)),
        }
    }
}

impl Keeper {
    /// For a job whose present attempt is about to be left with no outcome.
    pub(super) fn write_off(&mut self, cx: &mut Context<'_>, id: JobId) {
        let guest = self.job(id).filter(|job| job.spec.needs.is_guest());
        let Some(Phase::Placed(placement)) = guest.map(|job| &job.phase) else { return };
        let ticket = placement.agreement.ticket();
        let WriteOffs(tickets) = &mut self.write_offs;
        tickets.push_back(ticket);
        tickets.drain(..tickets.len().saturating_sub(MOST_REMEMBERED));
        cx.store(Write::WriteOffs(self.write_offs.clone()));
    }
}
