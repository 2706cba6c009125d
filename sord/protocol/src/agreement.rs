//! A bid taken: terms signed by the keeper, and countersigned by the node.

use std::{sync::Arc, time::Duration};

use serde::{Deserialize, Serialize};
use sord_profiles::{Confidence, End, Measure, Run, Usage};
use sord_trust::{NodeId, Signed, Statement};

use crate::{Ask, AttemptId, Bid, JobSpec, Outcome, Time, job::is_zero};

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Agreement {
    pub order: Signed<Order>,
    pub acceptance: Signed<Acceptance>,
}

/// The keeper's side.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Order {
    pub attempt: AttemptId,
    pub node: NodeId,
    pub spec: Arc<JobSpec>,
    /// Counted from the award, also in an order that amends another.
    pub deadline: Option<Duration>,
    pub confidence: Confidence,
    /// How many orders for this attempt it follows.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub revision: u32,
    /// How many of the job's retries earlier attempts have used.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub spent: u32,
}

impl Order {
    pub(crate) fn ask(&self) -> Ask {
        Ask {
            user: self.spec.user.clone(),
            needs: self.spec.needs.clone(),
            deadline: self.deadline,
            confidence: self.confidence,
            time_limit: self.spec.task.time_limit,
        }
    }
}

impl Statement for Order {
    const KIND: &'static str = "order";
}

/// The node's side.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Acceptance {
    /// The digest of the order.
    #[serde(with = "serde_bytes")]
    pub order: [u8; 32],
    pub ticket: Ticket,
    /// The bid as it stood when the job was booked.
    pub bid: Bid,
    /// Names the node's store. While that lasts, an attempt that it does not know never started.
    pub epoch: u64,
}

impl Statement for Acceptance {
    const KIND: &'static str = "acceptance";
}

/// Names one booking, so that a late or repeated message about an earlier one does nothing.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Ticket {
    pub attempt: AttemptId,
    pub serial: u64,
}

impl Agreement {
    pub fn ticket(&self) -> Ticket {
        self.acceptance.ticket
    }

    /// The confidence that was stated, if the deadline was promised.
    pub fn promised(&self) -> Option<Confidence> {
        let bid = &self.acceptance.bid;
        bid.confidence.filter(|_| bid.promised)
    }

    pub fn keeper(&self) -> NodeId {
        NodeId(self.order.signer())
    }

    /// All of the job's run up to this `usage` of the attempt's, on reference cores.
    pub(crate) fn measure(&self, usage: &Usage, end: End) -> Measure {
        let (needs, bid) = (&self.order.spec.needs, &self.acceptance.bid);
        // What is learned of memory is for one rank.
        let usage = &Usage {
            peak_memory: usage.peak_memory.scaled(f64::from(needs.crew.max(1)).recip()),
            ..*usage
        };
        Measure::new(usage, end, needs.cores, (bid.marks, bid.model))
            .after(needs.done.unwrap_or(0.0))
    }

    /// What the attempt's outcome adds to its application's profile, if anything.
    pub(crate) fn run(&self, now: Time, outcome: &Outcome) -> Option<Run> {
        let spec = &self.order.spec;
        let is_whole =
            spec.task.crew.as_ref().is_none_or(|crew| crew.index == 0) && !spec.needs.is_service();
        let is_a_run = is_whole
            && !outcome.is_pieced
            && spec.task.repeat.is_once()
            && !outcome.usage.active.is_zero();
        let end = outcome.ending.lesson().filter(|_| is_a_run)?;
        let measure = self.measure(&outcome.usage, end);
        Some(Run::new(
            self.order.attempt.job.into(),
            spec.signature.clone()?,
            measure,
            now.seconds(),
        ))
    }
}
