//! Which attempts a peer may ask about.

use std::io;

use sord_protocol::{AttemptId, Digest, Node, Outcome, User};
use sord_trust::NodeId;

use crate::agent::Agent;

/// What this node has of an attempt.
pub(super) struct Holding {
    pub(super) user: User,
    pub(super) has_ended: bool,
    pub(super) outputs: Option<Digest>,
    pub(super) is_array: bool,
    /// Their lengths and its journal's, once it has ended.
    pub(super) logs: [u64; 3],
    /// Whether it is among the results that this node keeps, and not in the attempt's own folder.
    pub(super) is_collected: bool,
    /// Whether it runs on this machine.
    pub(super) is_here: bool,
}

impl Holding {
    /// It is shown to the job's keeper, and to the node that handed the job to that one.
    fn of(node: &Node, peer: NodeId, attempt: AttemptId) -> Option<Self> {
        let holding = |user: &User, outcome: Option<&Outcome>, is_collected| Self {
            user: user.clone(),
            has_ended: outcome.is_some(),
            outputs: outcome.and_then(|outcome| outcome.outputs),
            is_array: is_collected && outcome.is_some_and(|outcome| outcome.returns.is_some()),
            logs: outcome.map_or([0; 3], Outcome::lengths),
            is_collected,
            is_here: node.contract(attempt).is_none_or(|it| it.route().is_here()),
        };
        if let Some(job) = node.job(attempt.job).filter(|job| job.origin() == Some(peer))
            && job.attempts() == attempt.number
            && let outcome @ Some(_) = job.outcome()
        {
            return Some(holding(&job.spec.user, outcome, true));
        }
        let contract = node.contract(attempt)?;
        let agreement = &contract.agreement;
        (agreement.keeper() == peer || agreement.order.spec.needs.origin == Some(peer))
            .then(|| holding(&contract.user, contract.outcome(), false))
    }
}

pub(super) async fn holding_for(
    agent: &Agent,
    peer: NodeId,
    attempt: AttemptId,
) -> io::Result<Holding> {
    agent.node.inspect(move |node| Holding::of(node, peer, attempt)).await.ok_or_else(not_yours)
}

pub(super) fn not_yours() -> io::Error {
    io::Error::new(io::ErrorKind::PermissionDenied, "no such attempt is agreed with this node")
}
