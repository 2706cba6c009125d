//! A made-up log, replayed on a pool under each policy.
#![cfg(test)]

use std::time::Duration;

use rand::{RngExt, SeedableRng, rngs::Xoshiro256PlusPlus};
use sord_profiles::Confidence;
use sord_sim::{
    pool::{self, Faults, Options, OptionsError, Policy, Recovery, Report},
    swf::{self, Entry},
};

const JOBS: usize = 600;

/// Six users, whose jobs take from about 20 seconds to about 10 minutes.
fn log() -> Vec<Entry> {
    let mut rng = Xoshiro256PlusPlus::seed_from_u64(1);
    let line = |number: usize| {
        let user = rng.random_range(0..6);
        let runtime = f64::from(20 << user) * rng.random_range(0.7..1.4);
        format!("{number} {number} 0 {runtime:.0} 1 -1 -1 1 -1 -1 1 {user} 1 -1 1 1 -1 -1\n")
    };
    swf::read((0..JOBS).map(line).collect::<String>().as_bytes()).unwrap()
}

fn options(policy: Policy) -> Options {
    Options { nodes: 10, max_cores: 1, policy, ..Options::default() }
}

fn run(options: &Options) -> Report {
    pool::run(&log(), options).unwrap()
}

#[test]
fn bids_leave_far_fewer_jobs_late_than_spot_load_does() {
    let [sord, spot, spot_edf, central] = Policy::ALL.map(|policy| run(&options(policy)));
    assert!(sord.late * 5 < spot.late && spot_edf.late < spot.late, "{sord:?} {spot:?}");
    assert!(central.messages_per_query > 2.0 * sord.messages_per_query);
    for report in [sord, spot, spot_edf, central] {
        assert_eq!(report.jobs, JOBS);
        assert!((0.85..0.95).contains(&report.load), "{report:?}");
    }
}

#[test]
fn the_measured_load_is_what_was_asked_for_up_to_overload() {
    let at = |load| run(&Options { load, ..options(Policy::SpotEdf) });
    for load in [0.3, 0.7, 0.9] {
        assert!((at(load).load - load).abs() < 0.01, "{load}: {:?}", at(load));
    }
    assert!(at(1.0).late < at(1.5).late && at(1.5).late < at(3.0).late);
}

#[test]
fn in_overload_the_refused_count_as_late_and_the_promises_hold() {
    let confidence = Confidence::DEFAULT;
    let report = run(&Options { load: 1.5, confidence, ..options(Policy::Sord) });
    assert!(report.refused > JOBS / 20 && report.late >= report.refused, "{report:?}");
    let surest = report.calibration.last().unwrap();
    assert!(surest.jobs > JOBS / 4 && surest.met >= 0.9, "{report:?}");
}

#[test]
fn the_same_seed_gives_the_same_report_even_amid_faults() {
    let hour = Some(Duration::from_secs(3600));
    let outage = Duration::from_secs(60);
    let faults = Faults { loss: 0.01, uptime: hour, partitions: hour, outage, ..Faults::default() };
    let seeded = |seed| run(&Options { seed, faults, jobs: 300, ..options(Policy::Sord) });
    let [first, again, other] = [1, 1, 2].map(seeded);
    assert!(first == again && first != other);
    assert!(first.lost > 0 && first.late >= first.lost, "{first:?}");
}

#[test]
fn jobs_that_may_recover_are_not_lost_with_their_nodes() {
    let faults = Faults {
        uptime: Some(Duration::from_secs(1200)),
        outage: Duration::from_secs(60),
        ..Faults::default()
    };
    let lost = [Recovery::None, Recovery::Restart, Recovery::Checkpoint]
        .map(|recovery| run(&Options { faults, recovery, jobs: 60, ..options(Policy::Sord) }).lost);
    assert!(lost[0] > 0 && lost[1..] == [0, 0], "{lost:?}");
}

#[test]
fn one_job_on_one_node_is_enough_and_less_is_refused() {
    let least = Options { nodes: 1, jobs: 1, ..Options::default() };
    assert_eq!(run(&least).jobs, 1);
    let error = pool::run(&log(), &Options { load: f64::NAN, ..least.clone() }).unwrap_err();
    assert_eq!(error.to_string(), "load must be from 0.01 to 100");
    assert_eq!(pool::run(&[], &least), Err(OptionsError::NothingRan));
}
