//! The latest few runs of each application, whoever ran them.

use std::collections::{BTreeMap, VecDeque};

use crate::{AppId, Run, SharedRun};

const MOST_APPLICATIONS: usize = 512;

#[derive(Debug, Default)]
pub(super) struct Shared {
    /// Each application's runs, oldest first, with the number of its latest among all.
    applications: BTreeMap<AppId, (u64, VecDeque<Run>)>,
    by_latest: BTreeMap<u64, AppId>,
    added: u64,
}

impl Shared {
    /// Oldest first.
    pub(super) fn of(&self, application: AppId) -> impl DoubleEndedIterator<Item = &Run> {
        self.applications.get(&application).into_iter().flat_map(|(_, runs)| runs)
    }

    /// Gives the runs that made way.
    pub(super) fn add(&mut self, application: AppId, run: Run) -> VecDeque<Run> {
        self.added += 1;
        let (latest, runs) = self.applications.entry(application).or_default();
        self.by_latest.remove(&std::mem::replace(latest, self.added));
        self.by_latest.insert(self.added, application);
        runs.push_back(run);
        if runs.len() > SharedRun::MOST_KEPT {
            return runs.drain(..1).collect();
        }
        let is_full = self.applications.len() > MOST_APPLICATIONS;
        let stalest = is_full.then(|| self.applications.remove(&self.by_latest.pop_first()?.1));
        stalest.flatten().map(|(_, runs)| runs).unwrap_or_default()
    }
}
