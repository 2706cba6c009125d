//! Replaying a log's jobs on a pool, to count how many end late and to audit stated confidence.
//!
//! The log gives each job's user, request and run time, in order. The seed gives the machines, the
//! arrivals and the deadlines, which are the same under every policy.

mod bidding;
mod draws;
mod faults;
mod load;
mod options;
mod report;
mod spot;
mod workload;

use self::{bidding::Deadlines, spot::Sharing, workload::Workload};
pub use self::{
    faults::Faults,
    options::{Options, OptionsError, Policy, Recovery},
    report::{Band, Report},
};
use crate::swf::Entry;

pub fn run(log: &[Entry], options: &Options) -> Result<Report, OptionsError> {
    options.check()?;
    let workload = load::paced(Workload::draw(log, options)?, options.load);
    let bid = |deadlines| bidding::replay(&workload, options, deadlines);
    Ok(match options.policy {
        Policy::Spot => Report::new(&spot::replay(&workload, Sharing::Equally), &[]),
        Policy::SpotEdf => Report::new(&spot::replay(&workload, Sharing::EarliestFirst), &[]),
        Policy::Sord | Policy::Central => {
            Report::new(&bid(Deadlines::FromTruth), &bid(Deadlines::FromEstimate).fates)
        }
    })
}
