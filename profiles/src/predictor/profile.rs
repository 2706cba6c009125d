//! An application's profile, in brief.

use std::{collections::BTreeMap, sync::Arc};

use super::{Predictor, evidence::Evidence};
use crate::{AppId, Bytes, End, Estimate, Key, Run, Traits};

/// What one user's runs of one application show.
#[derive(Debug, Clone, PartialEq)]
pub struct AppProfile {
    pub user: String,
    pub name: Arc<str>,
    /// Its latest version.
    pub application: Option<AppId>,
    pub runs: u32,
    /// Those that were killed or cancelled.
    pub stopped: u32,
    /// Those that had a 90% bound, and those of them that kept to it.
    pub bounded: u32,
    pub within_bound: u32,
    /// For its latest command, were that submitted again with nothing declared.
    pub estimate: Estimate,
    /// The power of the input size to which run time is proportional, if the runs show it.
    pub input_power: Option<f32>,
    /// The most of any run.
    pub peak_memory: Bytes,
    pub io: Bytes,
    pub threads: u32,
    pub last_ended: f64,
}

impl Predictor {
    /// Those of one user or of all, the latest to have run first.
    pub fn profiles(&self, now: f64, only: Option<&str>) -> Vec<AppProfile> {
        let mut profiles = Vec::new();
        for (user, own) in
            self.users.iter().filter(|(user, _)| only.is_none_or(|only| only == *user))
        {
            let mut lineages: BTreeMap<Key, Vec<&Run>> = BTreeMap::new();
            for run in own.history.newest_first() {
                lineages.entry(run.traits().lineage).or_default().push(run);
            }
            for runs in lineages.values() {
                let latest = runs[0];
                let job = Traits { hint: None, ..*latest.traits() };
                let count =
                    |holds: fn(&Run) -> bool| runs.iter().filter(|run| holds(run)).count() as u32;
                let measures = || runs.iter().map(|run| run.measure);
                profiles.push(AppProfile {
                    user: user.clone(),
                    name: latest.signature.name.clone(),
                    application: job.application,
                    runs: runs.len() as u32,
                    stopped: count(|run| run.measure.end == End::Stopped),
                    bounded: count(|run| run.within_bound.is_some()),
                    within_bound: count(|run| run.within_bound == Some(true)),
                    estimate: self.estimate(now, user, &job),
                    input_power: Evidence::gather(now, &job, &own.history, &self.shared)
                        .trend
                        .input_power(),
                    peak_memory: measures().map(|run| run.memory).max().unwrap_or_default(),
                    io: measures().map(|run| run.io).max().unwrap_or_default(),
                    threads: measures().map(|run| run.threads).max().unwrap_or_default(),
                    last_ended: latest.ended,
                });
            }
        }
        profiles.sort_by(|a, b| b.last_ended.total_cmp(&a.last_ended));
        profiles
    }
}
