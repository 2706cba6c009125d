//! A client, or a node on battery, can be closed as soon as `submit` returns.

use std::fs;

use rustix::process::Signal;

use crate::harness::{Lab, Node, eventually, noise};

/// Submits a job that has to wait for its node, and closes the laptop until the job has run.
fn assert_closing_stalls_nothing(lab: &Lab, member: &Node, mut laptop: Node) {
    let worker = lab.join(member, "worker", "--label site=lab");
    laptop.await_pool(&["laptop", "member", "worker"]);
    worker.sord("drain").exits(0);
    lab.write("data", noise(3 << 20));
    let submit = laptop.sord("submit --json --require site=lab --input data");
    let job = submit.script("cp data copy; echo ran on $SORD_NODE").json();
    laptop.stop(Signal::KILL);
    fs::remove_file(lab.work("data")).unwrap();

    let (id, steward) = (job["id"].as_str().unwrap(), job["steward"].as_str().unwrap());
    worker.sord("undrain").exits(0);
    let steward = if steward == "worker" { &worker } else { member };
    steward.await_state(id, "succeeded");

    laptop.start("");
    laptop.sord("wait").arg(id).exits(0);
    assert_eq!(laptop.sord("logs").arg(id).text(), "ran on worker");
    laptop.sord("fetch").arg(id).exits(0);
    assert!(fs::read(lab.work("copy")).unwrap() == noise(3 << 20));
    eventually("the steward is let off", || laptop.job(id)["steward"].is_null());
    let ran = laptop.sord("jobs --json").json().as_array().unwrap().len();
    eventually("it is counted once", || member.sord("usage --json").json()[0]["jobs"] == ran);
}

#[test]
fn a_clients_job_runs_while_it_is_closed_and_its_results_come_home() {
    let lab = Lab::new();
    let member = lab.found("member", "--cores 0");
    let laptop = lab.client(&member, "laptop");
    assert_closing_stalls_nothing(&lab, &member, laptop);
}

#[test]
#[ignore = "needs root, to give an agent a battery"]
fn a_node_on_battery_hands_its_jobs_over_unless_only_it_can_run_them() {
    let lab = Lab::new();
    let member = lab.found("member", "--cores 0");
    lab.write("power/BAT0/type", "Battery\n");
    lab.write("power/BAT0/status", "Discharging\n");
    let script = r#"mount --bind power /sys/class/power_supply && exec "$@""#;
    let laptop = lab.node("laptop").through(&["unshare", "--mount", "sh", "-c", script, "sh"]);
    let laptop = laptop.joined(&member.sord("invite").text()).started("");
    assert_eq!(laptop.sord("run").script("echo $SORD_NODE").text(), "laptop");
    assert_closing_stalls_nothing(&lab, &member, laptop);
}

#[test]
fn a_client_runs_cancels_and_is_refused_as_a_member_is() {
    let lab = Lab::new();
    let (a, _b) = lab.pair("");
    let laptop = lab.client(&a, "laptop");
    let mut run = laptop.sord("run").script("read word; echo $word | tee result; exit 3").spawn();
    run.write_line("live");
    assert_eq!(run.read_line(), "live");
    assert_eq!((run.finish().status.code(), lab.read("result")), (Some(3), "live\n".into()));

    let id = laptop.sord("submit -- sleep 600").text();
    laptop.await_state(&id, "running");
    assert!(laptop.sord("show").arg(&id).text().contains("kept by"));
    assert_eq!(laptop.sord("cancel").arg(&id).text(), format!("{id} cancelled"));
    laptop.sord("run --runtime 1h --deadline 1m -- true").says(125, "would finish in about");
    assert_eq!(laptop.sord("apps --json").json()["apps"].as_array().unwrap().len(), 2);
}

#[test]
fn a_job_waits_for_its_steward_and_is_lost_if_that_is_revoked() {
    let lab = Lab::new();
    let (a, mut b) = lab.pair("");
    a.sord("drain").exits(0);
    let laptop = lab.client(&a, "laptop");
    laptop.await_neighbours(2);
    let id = laptop.sord("submit --lost-after 1s --retries 1 -- sleep 600").text();
    assert_eq!(laptop.job(&id)["steward"], "b");
    b.stop(Signal::KILL);
    laptop.await_state(&id, "unreachable");
    assert!(laptop.sord("show").arg(&id).text().contains("`sord revoke b` gives the job up"));
    a.sord("revoke b").exits(0);
    laptop.sord("wait").arg(&id).says(125, "b kept it, and was revoked");
}

#[test]
fn a_laptop_that_reaches_no_member_says_that_it_must_stay_open() {
    let lab = Lab::new();
    let mut member = lab.found("member", "");
    let laptop = lab.client(&member, "laptop");
    assert!(laptop.sord("submit -- true").exits(0).stderr.is_empty());
    member.stop(Signal::TERM);
    laptop.await_neighbours(0);
    laptop.sord("submit -- true").says(0, "leave this machine on");
}
