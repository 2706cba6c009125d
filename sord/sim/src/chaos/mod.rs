//! Small pools in storms of faults, and the guarantees that must outlast them.

mod applications;
mod guarantees;
mod shapes;
mod storm;

use std::ops::Range;

use serde::Serialize;
use sord_protocol::{JobState, Repeat};

pub use self::{
    guarantees::{Breach, Guarantee},
    storm::Storm,
};

#[derive(Debug, Clone, Default, PartialEq, Serialize)]
pub struct Report {
    pub runs: u64,
    pub faults: u64,
    /// Those that were acknowledged.
    pub jobs: u64,
    pub handed_over: u64,
    pub retried: u64,
    pub lost: u64,
    pub moved: u64,
    /// From a checkpoint, after a move or a failure.
    pub resumed: u64,
    /// These two count those that succeeded.
    pub workflows: u64,
    pub mpi_jobs: u64,
    pub breaches: Vec<Breach>,
}

/// One storm for each seed.
pub fn run(seeds: Range<u64>) -> Report {
    let mut report = Report::default();
    for seed in seeds {
        let storm = Storm::blow(seed);
        report.runs += 1;
        report.faults += storm.faults;
        for job in storm.acknowledged().filter_map(|(_, job)| job) {
            report.jobs += 1;
            report.handed_over += u64::from(storm.at_steward(job.id).is_some());
            report.retried += u64::from(job.attempts() > 1 + job.recovery.moves);
            report.moved += u64::from(job.recovery.moves > 0);
            report.resumed += u64::from(job.legs().any(|leg| leg.resumed.is_some()));
            report.lost += u64::from(job.state() == JobState::Lost);
            let has_succeeded = job.state() == JobState::Succeeded;
            report.workflows += u64::from(has_succeeded && job.spec.task.repeat == Repeat::Graph);
            report.mpi_jobs += u64::from(has_succeeded && job.gang.is_some());
        }
        report.breaches.extend(guarantees::check(&storm));
    }
    report
}
