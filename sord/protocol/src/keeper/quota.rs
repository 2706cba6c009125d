//! A bound on the jobs that a keeper holds in memory, which no one user can use up.

use std::collections::BTreeMap;

use crate::{JobSpec, Refusal, User};

const MOST_JOBS: usize = 100_000;
/// A job counts once more for each so many bytes of its command and variables.
const UNIT: usize = 4096;

#[derive(Debug, Default)]
pub(super) struct Quota {
    users: BTreeMap<User, usize>,
    total: usize,
}

impl Quota {
    /// A user may have nine tenths of what the others leave.
    pub(super) fn check(&self, spec: &JobSpec) -> Result<(), Refusal> {
        let own = self.users.get(&spec.user).copied().unwrap_or_default();
        let most = MOST_JOBS.saturating_sub(self.total - own) * 9 / 10;
        if own + weight(spec) > most { Err(Refusal::TooManyJobs(most)) } else { Ok(()) }
    }

    pub(super) fn add(&mut self, spec: &JobSpec) {
        *self.users.entry(spec.user.clone()).or_default() += weight(spec);
        self.total += weight(spec);
    }

    pub(super) fn remove(&mut self, spec: &JobSpec) {
        let Some(own) = self.users.get_mut(&spec.user) else { return };
        *own -= weight(spec);
        self.total -= weight(spec);
        if *own == 0 {
            self.users.remove(&spec.user);
        }
    }
}

pub(super) fn weight(spec: &JobSpec) -> usize {
    1 + spec.task.size() / UNIT
}
