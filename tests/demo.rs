//! The first thing that a newcomer runs.

use std::{
    fs,
    time::{Duration, Instant},
};

use rustix::process::Signal;

use crate::harness::{Lab, processes_with};

#[test]
fn the_demo_shows_a_pool_its_bids_and_deadlines_met_within_half_a_minute() {
    let lab = Lab::alone();
    let started = Instant::now();
    let shown = lab.node("unused").sord("demo").env("TMPDIR", lab.work("")).text();
    assert!(started.elapsed() < Duration::from_secs(30));
    for words in
        ["site=oslo", "CONFIDENCE", "with 200000 lines", "The earliest finish", "3 of 3 jobs met"]
    {
        assert!(shown.contains(words), "{shown}");
    }
    assert_eq!(fs::read_dir(lab.work("")).unwrap().count(), 0);
}

#[test]
fn an_interrupted_demo_leaves_nothing_behind() {
    let lab = Lab::alone();
    let mut demo = lab.node("unused").sord("demo --nodes 2").env("TMPDIR", lab.work("")).spawn();
    while !demo.read_line().contains("--name urgent") {
        assert!(demo.child.try_wait().unwrap().is_none());
    }
    demo.signal(Signal::INT);
    assert_eq!(demo.finish().status.code(), Some(1));
    assert_eq!(processes_with("burn.sh") + processes_with("../token"), 0);
    assert_eq!(fs::read_dir(lab.work("")).unwrap().count(), 0);
}
