//! Accounting between nodes: policy flows down as bulletins, and records flow up to the aggregators.

mod aggregator;
mod audit;
mod bulletins;
mod courier;
mod line;

use std::sync::Arc;

pub(crate) use self::{
    audit::{audit_pool, serve_audit},
    bulletins::{amend, greet, serve_bulletins},
    line::{Trouble, consult, serve_desk},
};
use crate::agent::Agent;

/// Starts the tasks that last as long as the agent.
pub(crate) fn start(agent: &Arc<Agent>) {
    tokio::spawn(bulletins::uphold(agent.clone()));
    tokio::spawn(aggregator::run(agent.clone()));
    tokio::spawn(courier::run(agent.clone()));
}
