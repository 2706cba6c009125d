use std::{collections::BTreeMap, time::Duration};

use serde::{Deserialize, Serialize};
use sord_accounting::{Allowance, Cap, Fault, Listed, Period, Sums};
use sord_profiles::{Action, AlertKind, Cores};
use sord_protocol::Event;
use utoipa::ToSchema;

use super::seconds;

/// The sums for one user, node, application or period.
#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct UsageRow {
    pub key: String,
    /// Those that were placed and have ended, each once, however many attempts it had.
    pub jobs: u64,
    pub failed: u64,
    pub lost: u64,
    /// Of every attempt that has ended.
    pub cpu_seconds: f64,
    /// Each attempt's cores times its time running, or its processor time if that is more.
    pub core_seconds: f64,
    pub deadlines_met: u64,
    pub deadlines_missed: u64,
    /// The deadlines among those that had been promised.
    pub promises_kept: u64,
    pub promises_broken: u64,
    /// What users owe under their agreements, and what they are owed for the pool's breaches.
    pub price: f64,
    pub penalty: f64,
}

#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct Records {
    /// Oldest first.
    pub records: Vec<Record>,
    /// Give it as `after` for the next page. Null on the last.
    pub next: Option<String>,
}

/// One entry in the accounts. The fields that do not apply to its kind are left out.
#[derive(Debug, Clone, Default, Serialize, Deserialize, ToSchema)]
#[serde(default)]
pub struct Record {
    /// The start of its writer's id, and when that agent started.
    pub chain: String,
    pub number: u64,
    pub at: f64,
    /// `admitted`, `completed`, `concluded`, `missed`, `lost`, `alert` or `policy`.
    pub kind: String,
    /// Where the job ran, or else who wrote the record.
    pub node: String,
    #[serde(flatten)]
    pub job: Option<JobRecord>,
    #[serde(flatten)]
    pub used: Option<Used>,
    #[serde(flatten)]
    pub end: Option<JobEnd>,
    /// An alert's kind.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub alert: Option<String>,
    /// What an alert saw, or who changed what in the policy.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub detail: Option<String>,
}

#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct JobRecord {
    pub job: String,
    pub attempt: u32,
    pub user: String,
    pub app: String,
    pub cores: f64,
    /// The confidence that was promised.
    pub promised: Option<f64>,
}

#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct Used {
    pub cpu_seconds: f64,
    pub peak_memory: u64,
    /// Only in `completed`, which is what is billed.
    pub active_seconds: Option<f64>,
    pub exit_code: Option<u8>,
}

#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct JobEnd {
    pub state: String,
    pub deadline_met: Option<bool>,
    pub submitted_at: f64,
    pub started_at: Option<f64>,
    pub ended_at: f64,
    /// Its time limit, or else its declared run time.
    pub declared_seconds: Option<f64>,
    pub declared_memory: Option<u64>,
    /// Whichever of the agreed amounts fell due.
    pub price: f64,
    pub penalty: f64,
}

#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct AuditReport {
    /// Whether no fault was found, in all that could be checked.
    pub ok: bool,
    pub checked: Vec<Checked>,
    pub unchecked: Vec<Unchecked>,
    pub faults: Vec<AuditFault>,
}

#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct Checked {
    /// A node's ledger, or an aggregator's books.
    pub store: String,
    pub records: u64,
}

#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct Unchecked {
    pub store: String,
    pub why: String,
}

#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct AuditFault {
    pub store: String,
    /// Null for records that belong to no chain.
    pub chain: Option<String>,
    pub first: u64,
    pub last: u64,
    /// `altered`, `dropped`, `reordered` or `forged`.
    pub flaw: String,
}

#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct Policy {
    pub version: u64,
    pub aggregators: Vec<Aggregator>,
    pub everyone: Limit,
    /// What applies to each user who has limits of their own. Only an admin sees other users'.
    pub users: BTreeMap<String, Limit>,
    /// For each kind of alert, `report`, `pause` or `kill`.
    #[schema(value_type = BTreeMap<String, String>)]
    pub alerts: BTreeMap<AlertKind, Action>,
}

#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct Aggregator {
    pub node_id: String,
    /// Null until it has first aggregated.
    pub node: Option<String>,
    /// Whether it has taken up the work, and is not only allowed to.
    pub working: bool,
}

/// Null is no limit.
#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct Limit {
    pub cores: Option<f64>,
    pub core_hours: Option<f64>,
    /// `day`, `week` or `month`.
    pub period: Option<String>,
}

/// What is left out stays as it is.
#[derive(Debug, Clone, Default, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct LimitChange {
    /// The default is everyone.
    pub user: Option<String>,
    /// First drops the limits that were set for that user, or for everyone.
    pub reset: bool,
    #[schema(value_type = Option<f64>)]
    pub cores: Option<Cores>,
    pub unlimited_cores: bool,
    pub core_hours: Option<f64>,
    /// For `core_hours`: `day`, `week` or, by default, `month`.
    #[schema(value_type = Option<String>)]
    pub period: Option<Period>,
    pub unlimited_core_hours: bool,
}

#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct AggregatorChange {
    /// A name, or at least eight characters of an id.
    pub node: String,
    pub allowed: bool,
}

impl UsageRow {
    pub(crate) fn new((key, sums): (String, Sums)) -> Self {
        let Sums {
            jobs,
            failed,
            lost,
            deadlines_met,
            deadlines_missed,
            promises_kept,
            promises_broken,
            ..
        } = sums;
        let [cpu_seconds, core_seconds] =
            [sums.cpu_millis, sums.core_millis].map(|millis| millis as f64 / 1000.0);
        let [price, penalty] = [sums.price, sums.penalty].map(|millionths| millionths as f64 / 1e6);
        Self {
            key,
            jobs,
            failed,
            lost,
            cpu_seconds,
            core_seconds,
            deadlines_met,
            deadlines_missed,
            promises_kept,
            promises_broken,
            price,
            penalty,
        }
    }
}

impl From<Listed> for Record {
    fn from(Listed { chain, kind, user, record }: Listed) -> Self {
        let before =
            |ago: Duration| (record.at - ago.as_millis().min(1 << 50) as i64) as f64 / 1000.0;
        let job = |promised: Option<sord_profiles::Confidence>| {
            record.event.subject().map(|subject| JobRecord {
                job: subject.attempt.job.to_string(),
                attempt: subject.attempt.number,
                user: user.clone(),
                app: subject.app.to_string(),
                cores: subject.cores.get(),
                promised: promised.map(Into::into),
            })
        };
        let plain = Self {
            chain: chain.to_string(),
            number: record.number,
            at: before(Duration::ZERO),
            kind: kind.to_string(),
            node: record.name.to_string(),
            job: job(None),
            ..Self::default()
        };
        match &record.event {
            Event::Admitted { promised, .. } => Self { job: job(*promised), ..plain },
            Event::Completed { exit_code, usage, .. } => {
                let used = Used {
                    cpu_seconds: seconds(usage.cpu),
                    peak_memory: usage.peak_memory.0,
                    active_seconds: Some(seconds(usage.active)),
                    exit_code: *exit_code,
                };
                Self { used: Some(used), ..plain }
            }
            Event::Concluded { summary, .. } => {
                let used = Used {
                    cpu_seconds: seconds(summary.cpu),
                    peak_memory: summary.peak_memory.0,
                    active_seconds: None,
                    exit_code: None,
                };
                let end = JobEnd {
                    state: summary.state.to_string(),
                    deadline_met: summary.deadline_met,
                    submitted_at: before(summary.submitted),
                    started_at: summary.started.map(before),
                    ended_at: before(summary.ended),
                    declared_seconds: summary.declared_time.map(seconds),
                    declared_memory: summary.declared_memory.map(|memory| memory.0),
                    price: summary.dues.price.into(),
                    penalty: summary.dues.penalty.into(),
                };
                Self {
                    node: summary.name.to_string(),
                    job: job(summary.promised),
                    used: Some(used),
                    end: Some(end),
                    ..plain
                }
            }
            Event::Alert { kind, detail, .. } => {
                Self { alert: Some(kind.clone()), detail: Some(detail.clone()), ..plain }
            }
            Event::Policy { by, version, change } => {
                Self { detail: Some(format!("{by} {change}, in version {version}")), ..plain }
            }
        }
    }
}

impl AuditFault {
    pub(crate) fn new((store, Fault { chain, records, flaw }): (String, Fault)) -> Self {
        let (first, last) = records.into_inner();
        Self {
            store,
            chain: chain.map(|chain| chain.to_string()),
            first,
            last,
            flaw: flaw.to_string(),
        }
    }
}

impl From<Allowance> for Limit {
    fn from(allowance: Allowance) -> Self {
        let hours = allowance.core_hours.and_then(Cap::limit);
        Self {
            cores: allowance.cores.and_then(Cap::limit).map(Cores::get),
            core_hours: hours.map(|(hours, _)| hours),
            period: hours.map(|(_, period)| period.to_string()),
        }
    }
}

impl std::fmt::Display for Limit {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let cores = self
            .cores
            .map(|cores| format!("{cores} core{} at once", if cores == 1.0 { "" } else { "s" }));
        let hours = self.core_hours.zip(self.period.as_ref());
        let hours = hours.map(|(hours, period)| format!("{hours} core-hours a {period}"));
        f.write_str(
            &cores
                .into_iter()
                .chain(hours)
                .reduce(|a, b| a + " and " + &b)
                .unwrap_or("no limit".into()),
        )
    }
}
