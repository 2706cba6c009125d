use std::time::Duration;

use data_encoding::{BASE64, HEXLOWER};
use serde::{Deserialize, Serialize};
use sord_profiles::Confidence;
use sord_protocol::{Departure, Job, Leg};
use sord_trust::{NodeId, Signed, Statement};
use utoipa::ToSchema;

use super::{Declined, JobRequest, seconds};
use crate::clock::Clock;

/// What can be asked of the pool.
#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct Template {
    /// An offer with every term at its default. It lacks only a command, or a reservation's length.
    pub offer: JobRequest,
    /// The most that any one node offers.
    pub most_cores: f64,
    pub most_memory: u64,
    pub most_gpus: u32,
    pub most_confidence: f64,
    pub most_retries: u32,
    /// Those that this node or a neighbour has.
    pub checkpointers: Vec<String>,
}

/// What the pool makes of an offer.
#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct Offers {
    /// `pending` if a node would take it as it is, and otherwise `rejected`.
    pub state: String,
    pub counter_offers: Vec<CounterOffer>,
    /// Each node's reason, unless the document has those under `answers`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub declined: Vec<Declined>,
}

/// An offer with one term changed, for which a node has just bid. Like a bid, it reserves nothing.
#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct CounterOffer {
    /// `deadline`, `confidence`, `cores` or `start`.
    pub term: String,
    pub node: String,
    /// It can be sent as it is.
    pub offer: JobRequest,
}

/// What is left out stays as it is.
#[derive(Debug, Clone, Default, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Renegotiation {
    /// Seconds from now.
    pub deadline: Option<f64>,
    #[schema(value_type = Option<f64>, minimum = 0, maximum = 1)]
    pub confidence: Option<Confidence>,
}

#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct Agreement {
    /// Its job's.
    pub id: String,
    /// `pending` until a node has signed, then `observed`, and in the end `complete` or `terminated`.
    pub state: String,
    pub terms: Terms,
    /// Of its present or last attempt. An array has none, since each of its batches is signed for.
    pub signatures: Vec<Party>,
    /// Oldest first.
    pub phases: Vec<Phase>,
    /// Empty until it has ended.
    pub verdicts: Vec<Verdict>,
    /// Whichever of the agreed amounts fell due.
    pub price_due: f64,
    pub penalty_due: f64,
}

#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct Terms {
    pub user: String,
    pub cores: f64,
    pub memory: Option<u64>,
    pub gpus: u32,
    pub require: Vec<String>,
    pub start_at: Option<f64>,
    pub length: Option<f64>,
    pub deadline_at: Option<f64>,
    /// What was asked for, and what was promised.
    pub confidence: Option<f64>,
    pub promised: Option<f64>,
    pub retries: u32,
    pub lost_after: f64,
    pub checkpoint: Option<String>,
    pub checkpoint_every: Option<f64>,
    pub price: f64,
    pub penalty: f64,
    /// The number of the proposal that these came from. Those that were declined count too.
    pub revision: u32,
}

#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct Party {
    /// `consumer` for the job's keeper, and `provider` for its node.
    pub party: String,
    pub node_id: String,
    /// The ed25519 key and signature in hexadecimal, and in Base64 the bytes that were signed.
    pub key: String,
    pub signature: String,
    pub message: String,
    /// Whether this node finds the signature good.
    pub verified: bool,
}

#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct Phase {
    pub at: f64,
    /// `offered`, `agreed`, `started`, `resumed`, `checkpointed`, `moved`, `not_restored`, `lost` or `ended`.
    pub phase: String,
    pub attempt: Option<u32>,
    pub node: Option<String>,
}

#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct Verdict {
    /// `resources`, `start`, `deadline`, `confidence`, `fault_tolerance` or `completion`.
    pub term: String,
    /// `kept`, `provider_breach`, `application_failure`, or `void` if it bound nobody.
    pub verdict: String,
    pub why: String,
}

impl Agreement {
    pub(crate) fn new(job: &Job, clock: Clock) -> Self {
        let signatures = job.placement().into_iter().flat_map(|placed| {
            let signed = &placed.agreement;
            [
                Party::new("consumer", signed.keeper(), &signed.order),
                Party::new("provider", placed.contact.id, &signed.acceptance),
            ]
        });
        let verdict = |it: sord_protocol::Ruling| Verdict {
            term: it.term.to_string(),
            verdict: it.blame.to_string(),
            why: it.why,
        };
        Self {
            id: job.id.to_string(),
            state: job.agreement_state().to_string(),
            terms: Terms::of(job, clock),
            signatures: signatures.collect(),
            phases: Phase::all(job, clock),
            verdicts: job.rulings().into_iter().map(verdict).collect(),
            price_due: job.dues().price.into(),
            penalty_due: job.dues().penalty.into(),
        }
    }
}

impl Terms {
    fn of(job: &Job, clock: Clock) -> Self {
        let (spec, needs, saved) =
            (&job.spec, &job.spec.needs, job.spec.needs.checkpointing.as_deref());
        Self {
            user: spec.user.0.clone(),
            cores: needs.cores.get(),
            memory: needs.memory.map(|memory| memory.0),
            gpus: needs.gpus,
            require: needs.require.iter().map(ToString::to_string).collect(),
            start_at: job.start().map(|start| clock.to_unix(start)),
            length: needs.length.map(seconds),
            deadline_at: job.due.map(|due| clock.to_unix(due)),
            confidence: job.due.map(|_| spec.confidence.get()),
            promised: job.promise().map(|(confidence, _)| confidence.get()),
            retries: spec.retries,
            lost_after: seconds(spec.lost_after),
            checkpoint: saved.map(|terms| terms.by.to_string()),
            checkpoint_every: saved.and_then(|terms| terms.every).map(seconds),
            price: spec.stakes.price.into(),
            penalty: spec.stakes.penalty.into(),
            revision: job.placement().map_or(0, |placed| placed.agreement.order.revision),
        }
    }
}

impl Party {
    fn new(party: &str, node: NodeId, signed: &Signed<impl Statement>) -> Self {
        let (message, signature) = signed.proof();
        Self {
            party: party.into(),
            node_id: node.to_string(),
            key: HEXLOWER.encode(&node.0.0),
            signature: HEXLOWER.encode(&signature),
            message: BASE64.encode(&message),
            verified: signed.is_signed_by(node.0),
        }
    }
}

impl Phase {
    fn all(job: &Job, clock: Clock) -> Vec<Self> {
        let phase = |after: Duration, phase: &str, leg: Option<&Leg>| Self {
            at: clock.to_unix(job.submitted + after),
            phase: phase.into(),
            attempt: leg.map(|leg| leg.attempt),
            node: leg.map(|leg| leg.name.to_string()),
        };
        let mut phases = vec![phase(Duration::ZERO, "offered", None)];
        for leg in job.legs() {
            let began = leg.started.map(|at| {
                (at.max(leg.agreed), if leg.resumed.is_some() { "resumed" } else { "started" })
            });
            let saved = job
                .recovery
                .latest()
                .filter(|it| it.attempt == leg.attempt)
                .map(|it| (it.at, "checkpointed"));
            let ended = leg.end.as_ref().map(|(at, how)| (*at, name_of(how)));
            let steps = [Some((leg.agreed, "agreed")), began, saved, ended].into_iter().flatten();
            phases.extend(steps.map(|(at, name)| phase(at, name, Some(&leg))));
        }
        let end = job.conclusion().filter(|_| job.placement().is_none());
        phases.extend(end.map(|end| phase(end.at.since(job.submitted), "ended", None)));
        phases
    }
}

fn name_of(departure: &Departure) -> &'static str {
    match departure {
        Departure::Moved => "moved",
        Departure::NotRestored(_) => "not_restored",
        Departure::Lost => "lost",
        Departure::Ended => "ended",
    }
}
