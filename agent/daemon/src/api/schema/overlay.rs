use std::collections::{BTreeMap, HashMap};

use serde::{Deserialize, Serialize};
use sord_protocol::{Commitment, Sighting};
use utoipa::ToSchema;

use super::{NodeSummary, seconds};
use crate::outlook::Outlook;

#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct Overlay {
    /// In the order of their names.
    pub nodes: Vec<NodeSummary>,
    pub links: Vec<Link>,
}

/// Two neighbours, by their places in `nodes`.
#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct Link {
    pub from: usize,
    pub to: usize,
    /// Whether the other is among the nearest of either.
    pub near: bool,
}

/// What a node has taken on, and its spot load. Times are counted from now.
#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct Plan {
    /// The most urgent 200, and those that are booked ahead.
    pub spans: Vec<Span>,
    /// When it is not on offer, each as a start and an end.
    pub closures: Vec<[f64; 2]>,
    /// Of the last five minutes, oldest first.
    pub load: Vec<Spot>,
}

#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct Span {
    /// Null unless it is kept here, and the caller may see it.
    pub job: Option<String>,
    pub name: Option<String>,
    /// `promise`, `effort` for a deadline with no promise, `filler` for no deadline, or `reservation`.
    #[schema(value_type = String)]
    pub kind: Commitment,
    pub cores: f64,
    /// Null if it waits for a job of whose length nothing is known.
    pub start: Option<f64>,
    pub finish_p50: Option<f64>,
    pub finish_p90: Option<f64>,
    pub due: Option<f64>,
}

/// The cores that were busy at one time.
#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct Spot {
    /// It is negative.
    pub at: f32,
    pub jobs: f32,
    /// With anything but this node's jobs.
    pub outside: f32,
}

impl From<&[Sighting]> for Overlay {
    fn from(nodes: &[Sighting]) -> Self {
        let places: HashMap<u64, usize> =
            nodes.iter().map(|node| sord_protocol::Link::end(node.id)).zip(0..).collect();
        let mut links = BTreeMap::new();
        for (one, node) in nodes.iter().enumerate() {
            for sord_protocol::Link(end, near) in &node.links {
                if let Some(&other) = places.get(end) {
                    *links.entry((one.min(other), one.max(other))).or_default() |= near;
                }
            }
        }
        Self {
            nodes: nodes.iter().cloned().map(NodeSummary::from).collect(),
            links: links.into_iter().map(|((from, to), near)| Link { from, to, near }).collect(),
        }
    }
}

impl Plan {
    /// `shown` has the jobs that the caller may see, each with its name.
    pub(crate) fn new(
        outlook: Outlook,
        shown: &HashMap<sord_protocol::JobId, Option<String>>,
    ) -> Self {
        let span = |span: sord_protocol::Span| {
            let (job, name) = span.job.and_then(|job| shown.get_key_value(&job)).unzip();
            Span {
                job: job.map(ToString::to_string),
                name: name.cloned().flatten(),
                kind: span.commitment,
                cores: span.cores.get(),
                start: span.start.map(seconds),
                finish_p50: span.finish.map(|finish| seconds(finish.p50)),
                finish_p90: span.finish.map(|finish| seconds(finish.p90)),
                due: span.due.map(seconds),
            }
        };
        let Outlook { timeline, spots } = outlook;
        let spots = spots.into_iter();
        Self {
            spans: timeline.spans.into_iter().map(span).collect(),
            closures: timeline.closures.iter().map(|it| [it.start, it.end].map(seconds)).collect(),
            load: spots
                .map(|it| Spot { at: -it.ago, jobs: it.jobs, outside: it.outside })
                .collect(),
        }
    }
}
