//! Jobs outlive their agents.

use std::fs;

use rustix::process::Signal;

use crate::harness::{Lab, eventually, number, processes_with, set_mode};

#[test]
fn a_killed_agent_finds_what_became_of_its_jobs() {
    let lab = Lab::new();
    let signals = lab.path("signals");
    fs::create_dir(&signals).unwrap();
    set_mode(&signals, 0o755);
    let flags = format!("--share {}", signals.display());
    let (a, mut b) = lab.pair(&flags);
    let script = format!("until [ -e {}/go ]; do sleep 0.05; done; exit 3", signals.display());
    let ends = a.sord("submit --cores 0.1").script(&script).text();
    let runs_on = a.sord("submit --cores 0.1 -- sleep 600.75").text();
    eventually("both run", || processes_with(&script) > 0 && processes_with("600.75") == 1);

    b.stop(Signal::KILL);
    fs::write(signals.join("go"), "").unwrap();
    a.await_state(&ends, "unreachable");
    b.start(&flags);

    a.sord("wait").arg(&ends).exits(3);
    a.await_state(&runs_on, "running");
    a.sord("cancel").arg(&runs_on).exits(0);
    assert_eq!(processes_with("600.75"), 0);
}

#[test]
fn run_goes_on_through_a_restart_of_its_keeper() {
    let lab = Lab::new();
    let (mut a, _b) = lab.pair("");
    let mut run = a.sord("run").script("echo one; read word; echo $word | tee result").spawn();
    assert_eq!(run.read_line(), "one");

    a.stop(Signal::KILL);
    run.write_line("two");
    a.start("--cores 0");
    let output = run.finish();
    assert_eq!((output.status.code(), &output.stdout[..]), (Some(0), &b"two\n"[..]));
    assert_eq!(lab.read("result"), "two\n");
}

#[test]
fn a_job_waits_for_a_node_that_is_away() {
    let lab = Lab::new();
    let (mut a, mut b) = lab.pair("--label site=b");
    b.stop(Signal::TERM);
    let id = a.sord("submit --require site=b -- true").text();
    assert!(a.job(&id)["detail"].as_str().unwrap().contains("b (absent)"));

    a.stop(Signal::KILL);
    a.start("--cores 0");
    b.start("--label site=b");
    a.sord("wait").arg(&id).exits(0);
}

#[test]
fn only_a_job_with_retries_runs_again_when_its_node_falls_silent() {
    let lab = Lab::new();
    let (a, mut b) = lab.pair("");
    let script = "read word; echo $word $SORD_ATTEMPT; [ $SORD_NODE = c ] || sleep 600";
    let [mut once, mut again] = ["", "--retries 1"].map(|retries| {
        let mut run =
            a.sord(&format!("run --cores 0.1 --lost-after 1s {retries}")).script(script).spawn();
        run.write_line("attempt");
        run
    });
    assert_eq!([once.read_line(), again.read_line()], ["attempt 1", "attempt 1"]);
    let _c = lab.join(&a, "c", "");
    b.stop(Signal::KILL);

    assert_eq!(again.read_line(), "attempt 2");
    assert_eq!(again.finish().status.code(), Some(0));
    let lost = once.finish();
    assert_eq!(lost.status.code(), Some(125));
    let said = String::from_utf8_lossy(&lost.stderr);
    assert!(said.contains("was lost: in attempt 1, b was silent for"), "{said}");
}

#[test]
fn a_job_keeps_its_start_time_through_its_keepers_restart() {
    let lab = Lab::new();
    let (mut a, _b) = lab.pair("--cores 2");
    let id = a.sord("submit -- sleep 600").text();
    a.await_state(&id, "running");
    let started = number(&a.job(&id), "started_at");
    a.sord("run -- sleep 1").exits(0);
    a.stop(Signal::KILL);
    a.start("--cores 0");
    a.await_state(&id, "running");
    assert!((number(&a.job(&id), "started_at") - started).abs() < 0.5);
}
