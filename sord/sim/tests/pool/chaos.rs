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

#[test]
fn every_guarantee_outlasts_the_rarest_storms() {
    // A node offers room to an array, and declines its batch for a booking's sake.
    let declined_room = [376, 562];
    // A job finds no node while a slow disk is saving it, at its keeper and at a steward.
    let refused_once_saved = [1411, 9733];
    // A workflow's nodes fall silent while it is being saved. A job moves while an older checkpoint waits to be copied.
    for seed in declined_room.into_iter().chain(refused_once_saved).chain([667, 909]) {
        let breaches = chaos::run(seed..seed + 1).breaches;
        assert!(breaches.is_empty(), "{}", breaches[0]);
    }
}
