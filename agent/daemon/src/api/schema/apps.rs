use serde::{Deserialize, Serialize};
use sord_profiles::{AppProfile, Band};
use utoipa::ToSchema;

use crate::clock::Clock;

#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct Apps {
    /// The latest to have run comes first.
    pub apps: Vec<App>,
    /// What this node stated for the deadlines of the jobs that it kept, against what happened.
    pub calibration: Vec<Stated>,
}

/// What one user's runs of one application show. Times are on idle reference cores.
#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct App {
    /// The hash of its latest version.
    pub id: Option<String>,
    /// Its program, and its script.
    pub name: String,
    pub user: String,
    pub runs: u32,
    /// Runs that were killed or cancelled, and so count as at least that long.
    pub stopped: u32,
    /// For its latest command, were that run again.
    pub runtime_p50: f64,
    pub runtime_p90: f64,
    /// The part of that time that a faster processor shortens. The rest is waiting.
    pub cpu_share: f64,
    /// The power of the input size to which run time is proportional, once runs have shown it.
    pub input_power: Option<f64>,
    /// The most of any run.
    pub peak_memory: u64,
    /// Bytes read from and written to disks, the most of any run.
    pub io: u64,
    pub threads: u32,
    /// Runs that had a 90% bound, and those of them that kept to it.
    pub bounded: u32,
    pub within_bound: u32,
    pub last_run_at: f64,
}

/// The jobs whose stated confidence was about the same.
#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct Stated {
    /// Their mean confidence.
    pub stated: f64,
    /// The share that met their deadlines.
    pub met: f64,
    pub jobs: u64,
}

impl App {
    pub(crate) fn new(profile: AppProfile, clock: Clock) -> Self {
        let last_ended = std::time::Duration::from_secs_f64(profile.last_ended);
        Self {
            id: profile.application.map(|id| id.to_string()),
            name: profile.name.to_string(),
            user: profile.user,
            runs: profile.runs,
            stopped: profile.stopped,
            runtime_p50: thousandths(profile.estimate.runtime.quantile(0.5)),
            runtime_p90: thousandths(profile.estimate.runtime.quantile(0.9)),
            cpu_share: thousandths(profile.estimate.cpu_share.into()),
            input_power: profile.input_power.map(|power| thousandths(power.into())),
            peak_memory: profile.peak_memory.0,
            io: profile.io.0,
            threads: profile.threads,
            bounded: profile.bounded,
            within_bound: profile.within_bound,
            last_run_at: clock.to_unix(sord_protocol::Time::ZERO + last_ended),
        }
    }
}

impl From<Band> for Stated {
    fn from(Band { jobs, met, expected }: Band) -> Self {
        let share = |count: f64| thousandths(count / jobs as f64);
        Self { stated: share(expected), met: share(met as f64), jobs }
    }
}

fn thousandths(value: f64) -> f64 {
    (value * 1000.0).round() / 1000.0
}
