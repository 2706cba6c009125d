//! Putting an attempt under a new deadline or confidence, if the plan would promise that now.

use sord_trust::Signed;

use super::{Contractor, Entry};
use crate::{
    Acceptance, Agreement, Ask, AttemptId, Decline, Order, Provider, Reason, message::ToKeeper,
    outbox::Context,
};

impl Contractor {
    /// An order that is repeated gets the answer that it had.
    pub(super) fn amend(
        &mut self,
        cx: &mut Context<'_>,
        provider: &mut impl Provider,
        attempt: AttemptId,
        order: Signed<Order>,
    ) {
        let Some(entry) = self.entries.get_mut(&attempt) else { return };
        let (agreement, revision) = (&entry.contract.agreement, order.revision);
        if order == agreement.order {
            return entry.confirm_amendment(cx);
        }
        let (keeper, ticket) = (agreement.keeper(), agreement.ticket());
        let is_the_same_job = Order {
            deadline: order.deadline,
            confidence: order.confidence,
            revision,
            ..Order::clone(&agreement.order)
        } == *order;
        let is_new = revision > agreement.order.revision.max(entry.declined_revision);
        let deadline =
            order.deadline.map(|deadline| (entry.contract.booked + deadline).since(cx.now));
        let bid = match is_new && is_the_same_job && order.is_signed_by(keeper.0) {
            true => provider.amend(
                cx.now,
                attempt,
                &Ask { deadline, confidence: order.confidence, ..entry.contract.ask() },
            ),
            false => Err(Decline::new(Reason::Other, "has turned these terms down")),
        };
        match bid {
            Ok(bid) => {
                let acceptance =
                    Acceptance { order: order.digest(), ticket, bid, epoch: self.epoch };
                entry.contract.agreement =
                    Agreement { order, acceptance: Signed::new(acceptance, cx.key) };
                entry.amending = Some(entry.save(cx));
            }
            Err(decline) => {
                entry.declined_revision = entry.declined_revision.max(revision);
                cx.send(keeper, ToKeeper::Amended { ticket, revision, answer: Err(decline) });
            }
        }
    }
}

impl Entry {
    /// Only once the new terms are on disk.
    pub(super) fn confirm_amendment(&self, cx: &mut Context<'_>) {
        let Agreement { order, acceptance } = &self.contract.agreement;
        if self.amending.is_none() {
            let (ticket, revision, answer) =
                (acceptance.ticket, order.revision, Ok(Box::new(acceptance.clone())));
            cx.send(self.contract.keeper(), ToKeeper::Amended { ticket, revision, answer });
        }
    }
}
