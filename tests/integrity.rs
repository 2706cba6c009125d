//! The integrity monitor, on real processes.

mod faults;

use std::{
    fs,
    io::Write,
    process::{Command, Stdio},
};

use rustix::process::Signal;
use serde_json::Value;
use sord_profiles::AlertKind;

use crate::harness::{Lab, Node, eventually, number};

/// Does what a file says, so that its command line is the same whether it misbehaves or not.
const OBEY: &str = "-- sh obey.sh orders";

fn alerts(node: &Node) -> Vec<Value> {
    serde_json::from_value(node.sord("alerts --json").json()).unwrap()
}

#[track_caller]
fn await_alert(node: &Node, field: &str, value: impl Into<Value>) -> Value {
    let value = value.into();
    let find = || alerts(node).into_iter().find(|alert| alert[field] == value);
    eventually(&format!("there is an alert whose {field} is {value}"), || find().is_some());
    find().unwrap()
}

fn await_action(node: &Node, kind: &str, action: &str) {
    eventually("it has heard of the policy", || {
        let policy = serde_json::from_slice(&node.sord("policy --json").output().stdout);
        policy.is_ok_and(|policy: Value| policy["alerts"][kind] == action)
    });
}

fn text(document: &Value, field: &str) -> String {
    document[field].as_str().unwrap().to_owned()
}

fn submit(lab: &Lab, keeper: &Node, orders: &str) -> String {
    lab.write("obey.sh", ". \"./$1\"");
    lab.write("orders", orders);
    keeper.sord(&format!("submit {OBEY}")).text()
}

fn run(lab: &Lab, keeper: &Node, times: usize, orders: &str) -> Vec<Value> {
    let once = |_| keeper.sord("wait --json").arg(submit(lab, keeper, orders)).json();
    (0..times).map(once).collect()
}

#[test]
#[ignore = "needs python3"]
fn each_fault_is_flagged_before_its_five_seconds_are_over() {
    let lab = Lab::alone();
    let (a, _b) = lab.pair("");
    faults::run_normally(&lab, &a);
    assert_eq!(alerts(&a), [Value::Null; 0]);
    for fault in AlertKind::ALL {
        let job = faults::inject(&lab, &a, fault);
        assert!(faults::alert_of(&job, fault).is_some(), "no {fault} in {job}");
        assert_eq!(job["state"], "cancelled", "{fault} was flagged only at the end: {job}");
    }
    assert_eq!(alerts(&a).len(), AlertKind::ALL.len(), "{:#?}", alerts(&a));
}

#[test]
fn an_alert_shows_on_both_nodes_and_outlives_their_agents() {
    let lab = Lab::new();
    let (mut a, mut b) = lab.pair("");
    run(&lab, &a, 5, "echo fine");
    let id = submit(&lab, &a, "sleep 600");
    a.await_state(&id, "running");
    b.stop(Signal::KILL);
    b.start("");

    let alert = await_alert(&a, "kind", "stall");
    assert_eq!([text(&alert, "job"), text(&alert, "node")], [&id, "b"]);
    let shown = a.sord("show").arg(&id).text();
    assert!(
        shown.contains("it ran `sleep`; expected only its usual programs, going by 5"),
        "{shown}"
    );
    assert_eq!(a.job(&id)["state"], "running");

    let ids = |node: &Node| alerts(node).iter().map(|alert| text(alert, "id")).collect::<Vec<_>>();
    let before = ids(&a);
    for (node, flags) in [(&mut a, "--cores 0"), (&mut b, "")] {
        node.stop(Signal::KILL);
        node.start(flags);
        assert_eq!((ids(node), before.len()), (before.clone(), 2));
    }
}

#[test]
fn a_flagged_run_teaches_nothing_and_a_lasting_change_is_learned() {
    let lab = Lab::new();
    let a = lab.found("a", "");
    run(&lab, &a, 5, "echo fine");
    let flood = "dd if=/dev/zero of=/dev/null bs=1M count=200";
    run(&lab, &a, 4, flood);
    let learned_runs = || a.sord("apps --json").json()["apps"][0]["runs"].clone();
    assert_eq!((alerts(&a).len(), learned_runs()), (4, 5.into()));
    run(&lab, &a, 3, flood);
    assert_eq!((alerts(&a).len(), learned_runs()), (5, 8.into()));
}

#[test]
fn a_job_that_waited_in_line_is_judged_by_the_runs_ahead_of_it() {
    let lab = Lab::new();
    let a = lab.found("a", "--cores 1");
    let gate = a.sord("submit -- sleep 600").text();
    (0..10).for_each(|_| _ = submit(&lab, &a, "echo fine"));
    let last = submit(&lab, &a, "sleep 600");
    a.sord("cancel").arg(&gate).exits(0);
    assert_eq!(await_alert(&a, "kind", "stall")["job"], last);
}

#[test]
fn a_program_that_is_replaced_in_a_shared_folder_is_flagged_in_its_first_run() {
    let lab = Lab::new();
    let a = lab.found("a", &format!("--share {}", lab.work("").display()));
    lab.write_program("solve", "#!/bin/sh\nsleep 600\n");
    let id = a.sord("submit -- ./solve").text();
    a.await_state(&id, "running");
    lab.write_program("rebuilt", "#!/bin/sh\nsleep 600\n");
    fs::rename(lab.work("rebuilt"), lab.work("solve")).unwrap();

    let alert = await_alert(&a, "kind", "swapped_binary");
    assert!(text(&alert, "detail").contains("`./solve` replaced"), "{alert}");
    a.sord("alerts confirm").arg(text(&alert, "id")).says(1, "no pattern to confirm");
}

#[test]
fn a_pattern_that_is_confirmed_on_one_node_kills_a_first_run_on_another_until_retracted() {
    let lab = Lab::new();
    let (a, b) = lab.pair("");
    run(&lab, &a, 5, "echo fine");
    let id = submit(&lab, &a, "tail -f /dev/null");
    let alert = text(&await_alert(&a, "kind", "unexpected_program"), "id");
    a.sord("cancel").arg(&id).exits(0);
    b.sord("alerts confirm").arg(&alert).says(1, "only the founder and admins");
    let pattern = a.sord("alerts confirm --json").arg(&alert).json();
    a.sord("policy alerts kill unexpected-program").exits(0);
    await_action(&b, "unexpected_program", "kill");

    let first_run = || b.sord("run").script("timeout 2 tail -f /dev/null; true");
    first_run().says(137, "killed under the pool's policy: it ran `tail`");
    a.sord("alerts retract").arg(text(&pattern, "id")).exits(0);
    eventually("b has heard", || b.sord("alerts patterns --json").text() == "[]");
    first_run().exits(0);
}

#[test]
fn a_paused_job_stays_so_through_a_restart_until_an_admin_lets_it_go_on() {
    let lab = Lab::new();
    let (a, mut b) = lab.pair("");
    a.sord("policy alerts pause swapped_binary").exits(0);
    await_action(&b, "swapped_binary", "pause");
    run(&lab, &a, 5, "echo fine");
    let id = submit(&lab, &a, "echo >>obey.sh; for i in $(seq 10); do sleep 0.2; done");
    a.await_state(&id, "paused");
    assert!(text(&a.job(&id), "detail").contains("sord alerts resume"));

    b.stop(Signal::KILL);
    b.start("");
    // Another job's stall shows that there has been time enough for it to end, or to be flagged.
    submit(&lab, &a, "mkfifo /tmp/pipe; read x </tmp/pipe");
    await_alert(&a, "kind", "stall");
    assert_eq!(a.job(&id)["state"], "paused");
    a.sord("alerts resume").arg(&id).exits(0);
    let job = a.sord("wait --json").arg(&id).json();
    assert!(!job.to_string().contains("stall"), "{job}");
    a.sord("alerts resume").arg(&id).says(1, "is paused for an alert");
}

#[test]
fn a_job_whose_supervisor_dozes_is_still_flagged_and_its_waiting_is_learned() {
    let lab = Lab::new();
    let a = lab.found("a", "");
    run(&lab, &a, 5, "echo fine");
    submit(&lab, &a, "tail -f /dev/null");
    let alert = await_alert(&a, "kind", "unexpected_program");
    a.sord("alerts confirm").arg(text(&alert, "id")).exits(0);

    // Unless it is roused, the supervisor would mostly miss `tail`.
    let script = "sleep 15; timeout 4 tail -f /dev/null; true";
    let flagged = a.sord("submit --cores 0.1").script(script).text();
    a.sord("run --cores 0.1 -- sleep 19").exits(0);
    await_alert(&a, "job", flagged);
    let apps = a.sord("apps --json").json();
    let sleep = apps["apps"].as_array().unwrap().iter().find(|app| app["name"] == "sleep").unwrap();
    assert!(number(sleep, "cpu_share") < 0.02, "{sleep}");
}

#[test]
fn a_job_that_waits_for_its_users_input_has_not_stalled() {
    let lab = Lab::new();
    let a = lab.found("a", "");
    for _ in 0..5 {
        a.sord("run -- cat").stdin("quick").exits(0);
    }
    let mut waiting = a.sord("run -- cat").spawn();
    waiting.write_line("started");
    assert_eq!(waiting.read_line(), "started");
    // Another job's stall shows that there has been time enough.
    run(&lab, &a, 5, "echo fine");
    let stalled = submit(&lab, &a, "sleep 600");
    await_alert(&a, "kind", "stall");
    assert!(waiting.finish().status.success());
    assert!(alerts(&a).iter().all(|alert| alert["job"] == stalled), "{:#?}", alerts(&a));
}

#[test]
fn an_admin_watches_another_process_through_a_restart_until_told_to_stop() {
    let lab = Lab::new();
    let mut a = lab.found("a", "");
    run(&lab, &a, 5, "echo fine");
    submit(&lab, &a, "tail -f /dev/null");
    let alert = await_alert(&a, "kind", "unexpected_program");
    a.sord("alerts confirm").arg(text(&alert, "id")).exits(0);

    let mut service = Command::new("sh");
    service.args(["-c", "read x; tail"]).stdin(Stdio::piped());
    let mut service = service.spawn().unwrap();
    let watch = format!("watch {}", service.id());
    assert!(a.sord(&watch).text().contains("(sh) and 0 descendants"));
    writeln!(service.stdin.as_mut().unwrap()).unwrap();
    let alert = await_alert(&a, "pid", service.id());
    assert!(alert["job"].is_null() && text(&alert, "detail").contains("ran `tail`"), "{alert}");

    a.stop(Signal::KILL);
    a.start("");
    eventually("it is watched again", || a.sord("watch --json").json()[0]["processes"] == 2);
    a.sord(&watch).arg("--stop").exits(0);
    a.sord(&watch).arg("--stop").says(1, "is not being watched");
    service.wait().unwrap();
    a.sord(&watch).says(1, "there is no process");
}
