//! Renegotiating a job's deadline and confidence with its node.
//!
//! The new order is saved before it is sent, and repeated until it is answered. So the two sides end
//! up under the same terms, whatever is lost on the way.

use std::{sync::Arc, time::Duration};

use sord_profiles::Confidence;
use sord_trust::{NodeId, Signed};

use super::{Keeper, Phase, Search, care::Errand};
use crate::{Acceptance, Agreement, Decline, JobId, Order, Ticket, outbox::Context};

impl Keeper {
    pub(super) fn amend(
        &mut self,
        cx: &mut Context<'_>,
        id: JobId,
        deadline: Option<Duration>,
        confidence: Option<Confidence>,
    ) -> Result<Errand, String> {
        let job = self.job(id).ok_or("the job is gone")?;
        if job.spec.needs.is_reservation() {
            return Err("a reservation has no deadline; make another, and cancel this one".into());
        }
        if job.gang.is_some() {
            return Err("the terms of a job with ranks cannot be changed".into());
        }
        let due = deadline
            .map(|left| cx.now + left)
            .or(job.due)
            .ok_or("the job has no deadline, so give it one")?;
        let (confidence, is_placed) =
            (confidence.unwrap_or(job.spec.confidence), job.placement().is_some());
        if !is_placed {
            self.withdraw(id);
        }
        let entry = self.jobs.get_mut(&id).ok_or("the job is gone")?;
        let job = &mut entry.job;
        let Phase::Placed(placement) = &mut job.phase else {
            (job.due, job.recovery.promise, entry.search) = (Some(due), None, Search::Promise);
            Arc::make_mut(&mut job.spec).confidence = confidence;
            self.save(cx, id);
            if !self.allowance.holds_back(id) {
                self.ask_for_bids(cx.now, id, 1);
            }
            return Ok(Errand::Write);
        };
        if placement.amendment.is_some() {
            return Err("the job's node has yet to answer the last proposal".into());
        }
        placement.proposals += 1;
        let deadline = Some(due.since(job.submitted + placement.agreed));
        let order = Order {
            deadline,
            confidence,
            revision: placement.proposals,
            ..Order::clone(&placement.agreement.order)
        };
        placement.amendment = Some(Signed::new(order, cx.key));
        self.save(cx, id);
        Ok(Errand::Amend)
    }

    pub(super) fn amended(
        &mut self,
        cx: &mut Context<'_>,
        (node, ticket): (NodeId, Ticket),
        revision: u32,
        answer: Result<Box<Signed<Acceptance>>, Decline>,
    ) {
        let id = ticket.attempt.job;
        let is_theirs = self.placement_of(node, ticket).is_some();
        let Some(job) = self.jobs.get_mut(&id).map(|entry| &mut entry.job).filter(|_| is_theirs)
        else {
            return;
        };
        let Phase::Placed(placement) = &mut job.phase else { return };
        let is_sound = |order: &Signed<Order>, it: &Signed<Acceptance>| {
            (it.order, it.ticket) == (order.digest(), ticket) && it.is_signed_by(node.0)
        };
        let answers = |order: &mut Signed<Order>| {
            order.revision == revision && answer.as_ref().map_or(true, |it| is_sound(order, it))
        };
        let Some(order) = placement.amendment.take_if(answers) else { return };
        match answer {
            Ok(acceptance) => {
                job.due =
                    order.deadline.map(|deadline| job.submitted + placement.agreed + deadline);
                Arc::make_mut(&mut job.spec).confidence = order.confidence;
                (job.recovery.promise, job.recovery.risk) = (None, None);
                placement.agreement = Agreement { order, acceptance: *acceptance };
                if let Some(errand @ Errand::Amend) = &mut self.cares.of(id).errand {
                    *errand = Errand::Write;
                }
            }
            Err(decline) => {
                let why = format!(
                    "the terms stay as they were, since {} declines: {}",
                    placement.name, decline.detail
                );
                self.cares.finish(cx, id, Err(why));
            }
        }
        self.save(cx, id);
    }
}
