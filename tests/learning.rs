//! Profiles are learned from real runs, and bids rest on them.

use rustix::process::Signal;
use serde_json::Value;

use crate::harness::{Lab, Node, noise, number};

fn best_bid(node: &Node, job: &str) -> Value {
    node.sord(&format!("bid --json --deadline 1h {job}")).json()["bids"][0].take()
}

fn profile(node: &Node, name: &str) -> Value {
    let learned = node.sord("apps --json").json();
    let found = learned["apps"].as_array().unwrap().iter().find(|app| app["name"] == name);
    found.unwrap_or_else(|| panic!("no `{name}` in {learned}")).clone()
}

#[test]
fn runs_become_a_profile_that_promises_rest_on_and_that_survives_a_restart() {
    let lab = Lab::alone();
    let (mut a, _b) = lab.pair("");
    assert_eq!(best_bid(&a, "-- sleep 0.5")["confidence"], Value::Null);
    (0..3).for_each(|_| _ = a.sord("run --runtime 1m --deadline 1h -- sleep 0.5").exits(0));
    a.stop(Signal::KILL);
    a.start("--cores 0");

    let bid = best_bid(&a, "-- sleep 0.5");
    assert_eq!((&bid["basis"], &bid["runs"]), (&"history".into(), &3.into()));
    assert!((0.45..0.8).contains(&number(&bid, "finish_p50")), "{bid}");
    assert!(number(&profile(&a, "sleep"), "cpu_share") < 0.2, "a sleep does not compute");
    assert_eq!(best_bid(&a, "-- true")["basis"], "none");

    let record = &a.sord("apps --json").json()["calibration"][0];
    assert_eq!((number(record, "jobs"), number(record, "met")), (3.0, 1.0));
    assert!(a.sord("apps").text().contains("STATED"));
}

#[test]
fn a_whole_process_tree_is_measured_and_its_time_grows_with_its_input() {
    let lab = Lab::alone();
    let (a, _b) = lab.pair("");
    lab.write("pack.sh", "cat $1 | gzip -9 | wc -c");
    for megabytes in [4, 16, 8] {
        lab.write("data", noise(megabytes << 20));
        a.sord("run -- sh pack.sh data").exits(0);
    }
    let pack = profile(&a, "sh pack.sh");
    assert!(number(&pack, "cpu_share") > 0.7 && number(&pack, "threads") >= 3.0, "{pack}");

    lab.write("data", noise(64 << 20));
    let eightfold = number(&best_bid(&a, "-- sh pack.sh data"), "finish_p50");
    assert!(eightfold > 3.0 * number(&pack, "runtime_p50"), "{eightfold} after {pack}");

    lab.write("pack.sh", "cat $1 | gzip -9 | wc -c # edited");
    lab.write("other.sh", "true");
    assert_eq!(best_bid(&a, "-- sh pack.sh data")["basis"], "history");
    assert_eq!(best_bid(&a, "-- sh other.sh data")["basis"], "none");
}

#[test]
fn a_run_that_was_stopped_counts_as_at_least_that_long() {
    let lab = Lab::new();
    let a = lab.found("a", "");
    a.sord("run --runtime 0.1s --time-limit 1s -- sleep 600").exits(143);
    assert!(number(&best_bid(&a, "--runtime 0.1s -- sleep 600"), "finish_p50") > 0.5);
    assert_eq!(profile(&a, "sleep")["stopped"], 1);
}

#[test]
fn learned_memory_is_planned_for_and_kills_nothing() {
    let lab = Lab::new();
    let a = lab.found("a", "--memory 1GiB");
    lab.write("hog.sh", "x=$(yes | head -c $(cat $1)); sleep 0.7");
    lab.write("size", "10000000");
    a.sord("run -- sh hog.sh size").exits(0);
    let small = number(&profile(&a, "sh hog.sh"), "peak_memory");
    lab.write("size", "90000000");
    a.sord("run -- sh hog.sh size").exits(0);
    let large = number(&profile(&a, "sh hog.sh"), "peak_memory");
    assert!((9e6..60e6).contains(&small) && large > 85e6, "{small}, then {large}");

    // With no history a job would be planned at half of this node, which is no longer free.
    let holder = a.sord("submit --cores 0.1 --memory 600MiB -- sleep 600").text();
    a.await_state(&holder, "running");
    a.sord("bid --cores 0.9 -- sh hog.sh size").exits(0);
    a.sord("cancel").arg(&holder).exits(0);
    let holder = a.sord("submit --cores 0.1 --memory 1000MiB -- sleep 600").text();
    a.await_state(&holder, "running");
    assert!(a.sord("bid --cores 0.1 -- sh hog.sh size").says(1, "").contains("of memory is free"));
}

#[test]
fn a_profile_reaches_another_node_without_its_arguments() {
    let lab = Lab::new();
    let (a, b) = lab.pair("");
    let mut c = lab.join(&a, "c", "--cores 0");
    c.await_pool(&["a", "b", "c"]);
    lab.write("job.sh", "sleep 0.2");
    (0..2).for_each(|_| _ = a.sord("run -- sh job.sh swordfish").exits(0));
    drop(a);

    let bid = best_bid(&c, "-- sh job.sh trout");
    assert_eq!((&bid["basis"], &bid["runs"]), (&"history".into(), &2.into()));
    assert_eq!(c.sord("apps --json").json()["apps"], Value::Array(Vec::new()));
    drop(b);
    c.stop(Signal::TERM);
    let mut search = std::process::Command::new("grep");
    assert_eq!(search.args(["-rq", "swordfish"]).arg(&c.state).status().unwrap().code(), Some(1));
}
