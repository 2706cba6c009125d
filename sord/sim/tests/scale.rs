//! The scale experiment, at sizes that take a moment.
#![cfg(test)]

use sord_sim::overlay::{Options, OptionsError, run};

#[test]
fn costs_do_not_grow_with_the_pool_and_it_finds_the_one_node_and_mends() {
    let options = |nodes| Options { nodes, sweeps: 3, ..Options::default() };
    let [small, large] = [100, 400].map(|nodes| run(&options(nodes)).unwrap());
    for report in [small, large] {
        assert!(report.usual.messages_per_query <= 24.0, "{report:?}");
        assert!(report.by_label.messages_per_query <= 24.0, "{report:?}");
        for queries in [report.usual, report.by_label, report.by_sweep] {
            assert_eq!(queries.found, queries.asked, "{report:?}");
        }
        assert!(report.seconds_to_mend.is_some_and(|seconds| seconds <= 30), "{report:?}");
    }
    assert!(large.idle.bytes_per_second < small.idle.bytes_per_second * 1.1);
    assert!(large.idle.nodes_known < small.idle.nodes_known * 1.3);
}

#[test]
fn a_pool_of_two_is_the_smallest() {
    let of_size = |nodes| run(&Options { nodes, failing: 0.5, ..Options::default() });
    assert_eq!(of_size(1), Err(OptionsError::Nodes));
    assert!(of_size(2).unwrap().seconds_to_mend.is_some());
}
