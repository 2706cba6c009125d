//! `sord doctor`, and the faults of a node's identity and clock that it names.

use std::{fs, process::Command};

use rustix::process::Signal;

use crate::harness::{Lab, eventually, number, processes_with};

#[test]
fn a_healthy_node_passes_every_check_and_each_fault_gets_its_remedy() {
    let lab = Lab::new();
    let (mut a, mut b) = lab.pair("");
    let findings = b.sord("doctor --json").json();
    let checks: Vec<_> =
        findings.as_array().unwrap().iter().map(|it| it["check"].as_str().unwrap()).collect();
    assert_eq!(
        checks.join(" "),
        "identity neighbours reachability clock offer confinement limits checkpoints disk store ledger"
    );
    assert!(b.finding("reachability").starts_with("ok: a can dial this node by UDP and TCP"));

    a.stop(Signal::TERM);
    b.sord("run -- true").exits(0);
    b.sord("drain").exits(0);
    let said = b.sord("doctor").says(1, "");
    for words in ["none of the nodes that it knows answers", "3 records wait", "`sord undrain`"] {
        assert!(said.contains(words), "{said}");
    }
    a.start("--cores 0");
    eventually("the records are delivered", || b.finding("ledger").starts_with("ok"));
    b.stop(Signal::TERM);
    assert!(b.sord("doctor").says(1, "").contains("start one with `sord agent`"));
}

#[test]
fn the_later_of_two_machines_with_one_key_stops_bidding_until_it_gets_its_own() {
    let lab = Lab::new();
    let (a, mut b) = lab.pair("");
    b.stop(Signal::TERM);
    let mut copy = lab.node("copy");
    assert!(
        Command::new("cp").arg("-aT").args([&b.state, &copy.state]).status().unwrap().success()
    );
    fs::remove_file(copy.state.join("port")).unwrap();
    b.start("");
    copy.start("");

    eventually("the copy is told", || copy.log().contains("another machine has this node's key"));
    assert!(copy.finding("identity").contains("sord join --new-identity"));
    assert!(a.finding("identity").contains("a second machine has used the key of"));
    copy.sord("submit -- true").says(1, "has the key of another machine");
    a.await_pool(&["a", "b"]);
    assert_eq!(a.sord("run").script("echo $SORD_NODE").text(), "b");

    copy.stop(Signal::TERM);
    copy.sord("join --new-identity -").stdin(a.sord("invite").text()).says(0, "the old key");
    copy.start("");
    a.await_pool(&["a", "b", "copy"]);
    assert_eq!(a.sord("run --require node=copy").script("echo $SORD_NODE").text(), "copy");
}

#[test]
#[ignore = "needs faketime"]
fn a_clock_that_is_ahead_or_steps_moves_no_deadline_or_limit_and_the_doctor_reports_it() {
    let lab = Lab::new();
    let clock = lab.work("clock");
    let set = |offset: &str| fs::write(&clock, offset).unwrap();
    set("+10m");
    let file = format!("FAKETIME_TIMESTAMP_FILE={}", clock.display());
    let faked = [
        "env",
        "LD_PRELOAD=/usr/$LIB/faketime/libfaketimeMT.so.1",
        &file,
        "FAKETIME_NO_CACHE=1",
        "DONT_FAKE_MONOTONIC=1",
    ];
    let a = lab.found("a", "");
    let odd = lab.node("odd").through(&faked).joined(&a.sord("invite").text()).started("");
    assert!(odd.finding("clock").starts_with("problem: this node's clock is 10m ahead of a's"));
    assert!(a.finding("clock").contains("10m behind odd's"));

    for step in ["+70m", "-50m"] {
        let mut jobs = [(&a, "odd"), (&odd, "a")].map(|(keeper, node)| {
            let flags = "--runtime 1s --deadline 5m --time-limit 5m --lost-after 5m";
            keeper
                .sord(&format!("run --json --require node={node} {flags}"))
                .script("read word # to step")
                .spawn()
        });
        eventually("both run", || processes_with("read word # to step") == 4);
        set(step);
        jobs.iter_mut().for_each(|job| job.write_line("end"));
        for output in jobs.map(|job| job.finish()) {
            let job: serde_json::Value = serde_json::from_slice(&output.stdout).unwrap();
            assert!(job["state"] == "succeeded" && job["deadline_met"] == true, "{job}");
            let took = number(&job, "ended_at") - number(&job, "submitted_at");
            assert!((0.0..60.0).contains(&took) && number(&job, "active_seconds") < 60.0, "{job}");
        }
    }
    eventually("all four are counted", || a.sord("usage --json").json()[0]["deadlines_met"] == 4);
    assert!((0.0..5.0).contains(&number(&a.sord("usage --json").json()[0], "cpu_seconds")));
    a.sord("audit").exits(0);
}
