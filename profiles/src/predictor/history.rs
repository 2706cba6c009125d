//! One user's runs and running jobs, within bounds.

use std::collections::VecDeque;

use crate::{Run, Traits};

const MOST_RUNS: usize = 2048;
/// So that a sweep of one application does not push out the profiles of the others.
const MOST_OF_A_LINEAGE: usize = 256;
const MOST_RUNNING: usize = 512;

#[derive(Debug, Default)]
pub(super) struct History {
    /// In the order in which they ended.
    runs: VecDeque<Run>,
    /// In the order in which they started.
    running: VecDeque<Running>,
}

#[derive(Debug, Clone, Copy)]
pub(super) struct Running {
    pub(super) id: u64,
    pub(super) traits: Traits,
    pub(super) started: f64,
}

impl History {
    pub(super) fn newest_first(&self) -> impl Iterator<Item = &Run> + Clone {
        self.runs.iter().rev()
    }

    pub(super) fn running(&self) -> impl Iterator<Item = &Running> {
        self.running.iter()
    }

    pub(super) fn restore(&mut self, run: Run) {
        self.runs.push_back(run);
    }

    /// Gives the run that made way.
    pub(super) fn add(&mut self, run: Run) -> Option<Run> {
        let is_kin = |other: &Run| other.traits().lineage == run.traits().lineage;
        let oldest = match self.runs.iter().filter(|other| is_kin(other)).count() {
            MOST_OF_A_LINEAGE.. => self.runs.iter().position(is_kin),
            _ => (self.runs.len() >= MOST_RUNS).then_some(0),
        };
        let dropped = oldest.and_then(|index| self.runs.remove(index));
        self.runs.push_back(run);
        dropped
    }

    pub(super) fn start(&mut self, job: Running) {
        self.stop(job.id);
        if self.running.len() < MOST_RUNNING {
            self.running.push_back(job);
        }
    }

    pub(super) fn stop(&mut self, id: u64) {
        if let Some(index) = self.running.iter().position(|job| job.id == id) {
            self.running.remove(index);
        }
    }
}
