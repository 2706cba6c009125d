//! The API's documents. Times are seconds, moments are seconds since 1970, and sizes are bytes.

mod accounts;
mod agreements;
mod alerts;
mod apps;
mod bids;

mod jobs;
mod overlay;
mod pool;
mod tasks;

use serde::{Deserialize, Serialize};
pub use sord_accounting::Period;
use utoipa::ToSchema;

pub use self::{
    accounts::{
        Aggregator, AggregatorChange, AuditFault, AuditReport, Checked, JobEnd, JobRecord, Limit,
        LimitChange, Policy, Record, Records, Unchecked, UsageRow, Used,
    },
    agreements::{
        Agreement, CounterOffer, Offers, Party, Phase, Renegotiation, Template, Terms, Verdict,
    },
    alerts::{ActionChange, Alert, Pattern, Watch, WatchRequest},
    apps::{App, Apps, Stated},
    bids::{Assignment, Bid, Bids, Copying, Declined},
    jobs::{
        Checkpoint, Checkpoints, Fed, Job, JobRequest, Migration, Partial, Promise, Ranks,
        Resumption, SharedFile, Tasks, Transfer,
    },
    overlay::{Link, Overlay, Plan, Span, Spot},
    pool::{
        ApiToken, Drain, InvitationRequest, Invited, Neighbour, NodeSummary, Profile,
        RevocationRequest, Revoked, Status, TokenRequest,
    },
    tasks::{ArrayProgress, Task},
};

pub use crate::doctor::{Diagnosis, Health};

/// The body of every response that is not a success.
#[derive(Debug, Clone, Default, Serialize, Deserialize, ToSchema)]
pub struct Problem {
    pub error: String,
    /// Each node's reason, when a job is refused.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub answers: Option<Bids>,
    /// When an offer is rejected.
    #[serde(flatten)]
    pub offers: Option<Offers>,
}

/// Bytes that are usually UTF-8: a string where that is exact, and otherwise an array of bytes.
#[derive(ToSchema, Serialize)]
#[serde(untagged)]
#[schema(as = Text)]
pub enum TextSchema {
    Utf8(String),
    Bytes(Vec<u16>),
}

/// A file, folder or symbolic link, at a relative path.
#[derive(ToSchema, Serialize)]
#[serde(tag = "type", rename_all = "lowercase")]
#[schema(as = Entry)]
pub enum EntrySchema {
    File {
        path: TextSchema,
        /// The BLAKE3 hash of its content, in hexadecimal.
        digest: String,
        size: u64,
        /// Its permission bits. The default is 420, which is 0644.
        mode: Option<u32>,
        /// Seconds and nanoseconds since 1970.
        modified: Option<Vec<i64>>,
    },
    Folder {
        path: TextSchema,
        /// The default is 493, which is 0755.
        mode: Option<u32>,
        modified: Option<Vec<i64>>,
    },
    Link {
        path: TextSchema,
        target: TextSchema,
    },
}

fn seconds(duration: std::time::Duration) -> f64 {
    duration.as_millis() as f64 / 1000.0
}
