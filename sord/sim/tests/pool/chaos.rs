//! What holds whatever goes wrong, and in whatever order. `sord sim chaos` runs many more.

use sord_sim::chaos::{self, Storm};

#[test]
fn the_same_seed_gives_the_same_storm() {
    let trace = |seed| {
        let world = Storm::blow(seed).world;
        (world.network.traffic, world.starts)
    };
    let [first, again, other] = [7, 7, 8].map(trace);
    assert!(first == again && first != other);
}

#[test]
fn every_guarantee_outlasts_a_hundred_storms() {
    let report = chaos::run(0..100);
    let breaches: Vec<String> = report.breaches.iter().map(ToString::to_string).collect();
    assert!(breaches.is_empty(), "{}", breaches.join("\n"));
    let cases = [report.handed_over, report.retried, report.lost, report.moved, report.resumed];
    assert!(
        cases.iter().chain([&report.workflows, &report.mpi_jobs]).all(|count| *count > 20),
        "the storms were mild: {report:?}"
    );
}

/// In these storms a node offers room to an array, and declines its batch for a booking's sake.
#[test]
fn room_that_is_offered_and_then_declined_is_not_taken_for_ever() {
    for seed in [376, 562] {
        let breaches = chaos::run(seed..seed + 1).breaches;
        assert!(breaches.is_empty(), "{}", breaches[0]);
    }
}
