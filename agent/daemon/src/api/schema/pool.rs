use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use sord_profiles::{ComputerProfile, Facts, Volatile};
use sord_protocol::{Load, NeighbourView, Presence, Sighting, State};
use sord_trust::Role;
use utoipa::ToSchema;

#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct Status {
    pub node: String,
    pub node_id: String,
    pub pool: String,
    #[schema(value_type = String)]
    pub role: Role,
    /// Who is calling, and whether they see every user's jobs.
    #[serde(default)]
    pub user: String,
    #[serde(default)]
    pub oversees: bool,
    pub version: String,
    pub listen: String,
    pub http: Option<String>,
    /// How many nodes it is linked to and hears from.
    pub neighbours: usize,
    pub links: Vec<Neighbour>,
    pub draining: bool,
    pub on_battery: bool,
    /// Whether it hands its jobs to a member, being a client or on battery.
    pub hands_over: bool,
    /// Jobs that are booked or running on it.
    pub jobs: u32,
    /// Why it cannot confine jobs, if it cannot.
    pub unconfined: Option<String>,
    /// The folders that it or a neighbour shares.
    pub shares: Vec<String>,
}

#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct Neighbour {
    pub node: String,
    pub node_id: String,
    /// `near`, `far` or `suspect`.
    pub kind: String,
    pub round_trip: Option<f64>,
}

#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct NodeSummary {
    pub node: String,
    pub node_id: String,
    /// `idle`, `busy`, `draining`, `battery`, `suspect` or `unreachable`.
    pub state: String,
    #[schema(value_type = String)]
    pub role: Role,
    pub cores: f64,
    pub memory: u64,
    pub gpus: u32,
    pub marks: u32,
    pub labels: BTreeMap<String, String>,
    /// Null for a node that did not answer.
    pub jobs: Option<u32>,
    /// The invitation with which it joined.
    pub invitation: String,
}

/// A node's computer profile.
#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct Profile {
    pub node: String,
    pub node_id: String,
    pub cores: f64,
    pub memory: u64,
    pub marks: u32,
    pub labels: BTreeMap<String, String>,
    /// The system, the processor, what limits the offer, GPUs, shares, the benchmark, and how limits
    /// are enforced.
    #[schema(value_type = Object)]
    pub facts: Facts,
    #[schema(value_type = Object)]
    pub volatile: Volatile,
    /// Its plan, in brief.
    #[schema(value_type = Object)]
    pub load: Load,
    pub cpu_features: Vec<String>,
    pub programs: Vec<String>,
    pub libraries: Vec<String>,
}

#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Drain {
    pub draining: bool,
}

#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct InvitationRequest {
    /// `member`, `client` or `admin`.
    #[schema(value_type = String, pattern = "^(member|client|admin)$")]
    pub role: Role,
    /// Seconds from now.
    pub expires: f64,
    /// Whom a client's jobs belong to.
    pub user: Option<String>,
    /// Leaves this node's addresses out, so that the joiner finds the pool by mDNS or `--peer`.
    #[serde(default)]
    pub no_addresses: bool,
}

#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct Invited {
    /// A secret.
    pub token: String,
    /// Names it, for revoking.
    pub invitation: String,
    pub expires_at: u64,
}

#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct RevocationRequest {
    /// A node's name or id, or an invitation's id.
    pub target: String,
    /// With an invitation, also revokes the nodes that joined with it.
    #[serde(default)]
    pub members: bool,
}

#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct Revoked {
    pub nodes: Vec<String>,
    /// Closed to new joins.
    pub invitations: Vec<String>,
}

#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct TokenRequest {
    /// Only an admin may name someone else.
    pub user: Option<String>,
    /// Seconds from now. By default it lasts until it is revoked.
    pub expires: Option<f64>,
    /// Lets it see and control every user's jobs. Only an admin may ask for that.
    #[serde(default)]
    pub oversees: bool,
}

#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct ApiToken {
    pub id: String,
    pub user: String,
    #[serde(default)]
    pub expires_at: Option<u64>,
    #[serde(default)]
    pub oversees: bool,
    /// Given only once, when it is made.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub token: Option<String>,
}

impl From<&NeighbourView> for Neighbour {
    fn from(view: &NeighbourView) -> Self {
        Self {
            node: view.card.facts.node.to_string(),
            node_id: view.id.to_string(),
            kind: view.kind().into(),
            round_trip: view.round_trip.map(|time| time.as_secs_f64()),
        }
    }
}

impl From<Sighting> for NodeSummary {
    fn from(sighting: Sighting) -> Self {
        let (state, jobs) = match sighting.presence {
            Presence::Present(State { load, .. }) if load.draining => ("draining", Some(load.jobs)),
            Presence::Present(State { load, volatile, .. }) if volatile.on_battery => {
                ("battery", Some(load.jobs))
            }
            Presence::Present(State { load, .. }) => {
                (if load.jobs == 0 { "idle" } else { "busy" }, Some(load.jobs))
            }
            Presence::Suspect => ("suspect", None),
            Presence::Absent => ("unreachable", None),
        };
        Self {
            node: sighting.name.to_string(),
            node_id: sighting.id.to_string(),
            state: state.into(),
            role: sighting.role,
            cores: sighting.cores.get(),
            memory: sighting.memory.0,
            gpus: sighting.gpus,
            marks: sighting.marks.0,
            labels: sighting.labels,
            jobs,
            invitation: sighting.lineage.invitation.to_string(),
        }
    }
}

impl Profile {
    pub(crate) fn new(profile: &ComputerProfile, state: State) -> Self {
        let ComputerProfile { facts, inventory } = profile.clone();
        Self {
            node: facts.node.to_string(),
            node_id: facts.node_id.clone(),
            cores: facts.cores.offered.get(),
            memory: facts.memory.offered.0,
            marks: facts.benchmark.one_core.0,
            labels: facts.labels.clone(),
            facts,
            volatile: state.volatile,
            load: state.load,
            cpu_features: inventory.cpu_features.into_iter().collect(),
            programs: inventory.programs.into_keys().collect(),
            libraries: inventory.libraries.into_keys().collect(),
        }
    }
}

impl ApiToken {
    pub(crate) fn has_expired(&self) -> bool {
        self.expires_at.is_some_and(|at| at <= crate::clock::unix_now().as_secs())
    }
}
