//! Finding the pace of arrivals that gives a load.
//!
//! Run times are heavy-tailed and drift through a log, so the pace that their mean suggests leaves
//! the pool idler than was asked. It is corrected until the measured utilisation matches. The
//! measure is taken under `spot-edf` whatever the policy, so that all get the same arrivals.

use super::{
    spot::{self, Sharing},
    workload::Workload,
};

/// Utilisation levels off near 1. For more load than this, the pace is raised in proportion.
const MOST_MEASURABLE: f64 = 0.95;
/// The search stays within this factor of the pace that the mean run time suggests.
const WIDEST_CORRECTION: f64 = 32.0;
const HALVINGS: usize = 14;

pub(super) fn paced(workload: Workload, load: f64) -> Workload {
    let wanted = load.min(MOST_MEASURABLE);
    let suggested = workload.mean_runtime() / (workload.capacity() * wanted);
    let (mut short, mut long) = (suggested / WIDEST_CORRECTION, suggested * WIDEST_CORRECTION);
    for _ in 0..HALVINGS {
        let gap = (short * long).sqrt();
        match spot::replay(&spaced(workload.clone(), gap), Sharing::EarliestFirst).load < wanted {
            true => long = gap,
            false => short = gap,
        }
    }
    spaced(workload, short * wanted / load)
}

/// With a mean of `gap` seconds between arrivals.
fn spaced(mut workload: Workload, gap: f64) -> Workload {
    workload.jobs.iter_mut().for_each(|job| job.arrival *= gap);
    workload
}
