use serde::{Deserialize, Serialize};

use sord_profiles::Basis;
use sord_protocol::{Answer, Schedule, Tally};
use utoipa::ToSchema;

use super::seconds;

#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct Bids {
    /// How many nodes were asked, this one included.
    pub asked: usize,
    /// Best first.
    pub bids: Vec<Bid>,
    pub declined: Vec<Declined>,
    /// The nearest deadline that a node which declined could promise.
    pub earliest_finish: Option<f64>,
    /// The most memory that any node offers, if every one offers too little.
    pub most_memory: Option<u64>,
    /// For a workflow: where its tasks are expected to run, in the order in which they start.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub mapping: Vec<Assignment>,
    /// And the files that would then have to travel.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub copies: Vec<Copying>,
}

/// Its times are counted from now.
#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct Assignment {
    pub task: String,
    pub nodes: Vec<String>,
    /// Null unless every task's run time is known.
    pub start: Option<f64>,
    pub end: Option<f64>,
    /// Null with no deadline.
    pub due: Option<f64>,
}

#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct Copying {
    /// Whose files they are.
    pub task: String,
    /// The node that makes them. If null, they are the task's inputs, and come from the keeper.
    pub from: Option<String>,
    pub to: String,
    /// Null for files that have yet to be made.
    pub size: Option<u64>,
}

/// An offer. It reserves nothing: to take it, submit the job with `node` set to its `node_id`.
#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct Bid {
    pub node: String,
    pub node_id: String,
    pub marks: u32,
    /// Reference core-seconds free before the deadline, or in the next hour if there is none.
    pub unsubscribed: f64,
    pub finish_p50: Option<f64>,
    pub finish_p90: Option<f64>,
    /// The chance of ending by the deadline. Null with no deadline, or when `basis` is `none`.
    pub confidence: Option<f64>,
    /// The chance that the node's existing promises would all still hold.
    pub promises_confidence: f64,
    /// Where the run time comes from: `history`, `declared` or `none`.
    pub basis: String,
    /// How many earlier runs the estimate rests on.
    pub runs: u32,
    /// How many of the job's tasks or ranks it would run. The finish and the confidence are then the whole
    /// job's, and the same in every bid.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub tasks: Option<u32>,
}

#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct Declined {
    pub node: String,
    pub node_id: String,
    /// `requirement`, `deadline`, `promises`, `busy`, `booked`, `closed`, `draining`, `battery`,
    /// `disk`, `unconfined`, `limit`, `absent`, `loop` or `other`.
    pub reason: String,
    pub detail: String,
    pub earliest_finish: Option<f64>,
    /// The nearest start for which it could set the resources aside.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub earliest_start: Option<f64>,
}

impl From<Tally> for Bids {
    fn from(tally: Tally) -> Self {
        let earliest_finish = tally.earliest().map(seconds);
        let most_memory = tally.most_memory().map(|memory| memory.0);
        let Schedule { tasks, copies } = *tally.schedule.unwrap_or_default();
        let assignment = |it: sord_protocol::Assignment| Assignment {
            task: it.task.to_string(),
            nodes: it.nodes.iter().map(ToString::to_string).collect(),
            start: it.span.map(|(start, _)| seconds(start)),
            end: it.span.map(|(_, end)| seconds(end)),
            due: it.due.map(seconds),
        };
        let copying = |it: sord_protocol::Copying| Copying {
            task: it.task.to_string(),
            from: it.from.map(|node| node.to_string()),
            to: it.to.to_string(),
            size: it.size.map(|size| size.0),
        };
        let mut all = Self {
            mapping: tasks.into_iter().map(assignment).collect(),
            copies: copies.into_iter().map(copying).collect(),
            asked: tally.asked,
            bids: Vec::new(),
            declined: Vec::new(),
            earliest_finish,
            most_memory,
        };
        for Answer { contact, name, verdict, .. } in tally.answers {
            let (node, node_id) = (name.to_string(), contact.id.to_string());
            match verdict {
                Ok(bid) => all.bids.push(Bid::new(node, node_id, &bid)),
                Err(decline) => all.declined.push(Declined {
                    node,
                    node_id,
                    reason: decline.reason.to_string(),
                    detail: decline.detail,
                    earliest_finish: decline.earliest.map(seconds),
                    earliest_start: decline.free_from.map(seconds),
                }),
            }
        }
        all
    }
}

impl Bid {
    fn new(node: String, node_id: String, bid: &sord_protocol::Bid) -> Self {
        let finish = bid.finish.filter(|_| bid.is_founded());
        Self {
            node,
            node_id,
            marks: bid.marks.0,
            unsubscribed: bid.unsubscribed.0,
            finish_p50: finish.map(|finish| seconds(finish.p50)),
            finish_p90: finish.map(|finish| seconds(finish.p90)),
            confidence: bid.confidence.filter(|_| bid.is_founded()).map(Into::into),
            promises_confidence: bid.promises_confidence.get(),
            basis: bid.basis.unwrap_or(Basis::Guess).to_string(),
            runs: bid.runs,
            tasks: (bid.lanes > 0).then_some(bid.tasks),
        }
    }
}
