//! Programs that save their own state, and an admin's own checkpointer.

use std::fs;

use rustix::process::Signal;

use super::{COUNTER, assert_counted, await_checkpoint, await_output, checkpointed_jobs};
use crate::harness::{ALICE, BOB, Hosts, Lab, Node, eventually};

const SUBMIT: &str = "submit --checkpoint signal:USR1";

fn keeper_and_two_workers(lab: &Lab, flags: &str) -> (Node, [Node; 2]) {
    let (a, b) = lab.pair(flags);
    let c = lab.join(&a, "c", flags);
    a.await_neighbours(2);
    lab.write("count.sh", COUNTER);
    (a, [b, c])
}

#[test]
#[ignore = "needs root to make the hosts, and iproute2"]
fn a_job_outlives_its_host_where_no_agent_is_root() {
    let lab = Lab::new().open_to_other_users();
    let mut hosts = Hosts::new(&lab, [Some(ALICE), Some(BOB)], "");
    lab.write("count.sh", COUNTER);
    let id = hosts
        .keeper
        .sord(&format!(
            "{SUBMIT} --retries 1 --runtime 15s --deadline 1m --lost-after 4s -- sh count.sh 400"
        ))
        .text();
    await_checkpoint(&hosts.keeper, &id);
    await_output(&hosts.keeper, &id);
    let first = hosts.kill_host_of(&id);

    assert_counted(&lab, &hosts.keeper, &id, 400);
    let job = hosts.keeper.job(&id);
    assert!(
        job["deadline_met"] == true && job["node"] != first && job["output_since"] == 1,
        "{job}"
    );
}

#[test]
fn a_job_moves_when_it_is_told_to_and_when_its_node_drains() {
    let lab = Lab::new();
    let (a, mut workers) = keeper_and_two_workers(&lab, "");
    let id = a.sord(&format!("{SUBMIT} -- sh count.sh 300")).text();
    await_output(&a, &id);
    let first = usize::from(a.job(&id)["node"] == "c");
    a.sord("migrate").arg(&id).arg("nowhere").says(1, "no node answers to");
    a.sord("migrate").arg(&id).arg("a").says(1, "no other node can take the job");

    workers[first].stop(Signal::KILL);
    workers[first].start("");
    eventually("it moves", || a.sord("migrate").arg(&id).output().status.success());
    await_output(&a, &id);
    workers[1 - first].sord("drain").exits(0);

    assert_counted(&lab, &a, &id, 300);
    assert_eq!(a.job(&id)["checkpoints"]["moves"], 2);
    eventually("its checkpoints are deleted", || checkpointed_jobs(&a) == 0);
}

#[test]
fn a_checkpoint_that_the_keepers_disk_has_damaged_is_never_used() {
    let lab = Lab::new();
    let (a, mut workers) = keeper_and_two_workers(&lab, "");
    let id = a
        .sord(&format!(
            "{SUBMIT} --checkpoint-every 1h --retries 2 --lost-after 4s -- sh count.sh 150"
        ))
        .text();
    await_output(&a, &id);
    a.sord("checkpoint").arg(&id).exits(0);
    workers[usize::from(a.job(&id)["node"] == "c")].stop(Signal::KILL);
    let pool = fs::read_dir(a.state.join("pools")).unwrap().next().unwrap().unwrap().path();
    for piece in
        fs::read_dir(pool.join("checkpoints").join(&id)).unwrap().map(|it| it.unwrap().path())
    {
        if fs::read(&piece).unwrap().starts_with(b"1\n2\n") {
            fs::write(piece, "rot").unwrap();
        }
    }

    assert_counted(&lab, &a, &id, 150);
    assert!(a.job(&id)["detail"].as_str().unwrap().contains("started from zero"));
    assert!(a.sord("agreement").arg(&id).text().contains("provider breach"));
}

#[test]
fn a_wrapping_shell_is_spared_and_a_job_that_saves_too_slowly_is_not_left_waiting() {
    let lab = Lab::new();
    let (a, _workers) = keeper_and_two_workers(&lab, "");
    lab.write("count.sh", COUNTER.replace("is_asked=\n", "is_asked=; sleep 1\n"));
    lab.write("wrap.sh", "trap : EXIT; sh count.sh 100000");
    let id = a.sord(&format!("{SUBMIT} --checkpoint-every 1h --checkpoint-grace 0.2s --input count.sh -- bash wrap.sh")).text();
    await_output(&a, &id);

    a.sord("checkpoint").arg(&id).exits(0);
    await_output(&a, &id);
    a.sord("checkpoint").arg(&id).says(1, "--checkpoint-grace");
    await_output(&a, &id);
}

#[test]
fn a_job_that_is_cancelled_between_two_attempts_keeps_its_output() {
    let lab = Lab::new();
    let (a, _b) = lab.pair("--cores 1");
    lab.write("count.sh", COUNTER);
    let id = a.sord(&format!("{SUBMIT} -- sh count.sh 100000")).text();
    await_output(&a, &id);
    a.sord("reserve --for 1h").exits(0);
    eventually("it has made way", || {
        a.job(&id)["state"] == "queued" && a.sord("logs").arg(&id).text().starts_with("1\n2\n")
    });

    a.sord("cancel").arg(&id).exits(0);
    eventually("its checkpoints are deleted", || checkpointed_jobs(&a) == 0);
    assert!(a.sord("logs").arg(&id).text().starts_with("1\n2\n"));
}

#[test]
fn a_job_that_cannot_be_checkpointed_is_not_harmed_by_the_try() {
    let lab = Lab::new();
    let (a, _workers) = keeper_and_two_workers(&lab, "");
    let [deaf, plain] = [SUBMIT, "submit"]
        .map(|submit| a.sord(submit).arg("--cores=0.1").arg("sleep").arg("600").text());
    [&deaf, &plain].iter().for_each(|id| a.await_state(id, "running"));

    a.sord("checkpoint").arg(&deaf).says(1, "has a handler for signal:USR1");
    a.sord("migrate").arg(&plain).says(1, "without --checkpoint");
    a.sord("resume").arg(&plain).says(1, "running");
    a.sord("submit --checkpoint dmtcp -- true").says(1, "cannot checkpoint by dmtcp");
    a.sord("submit --checkpoint signal:KILL -- true").says(2, "USR1");
    assert!([&deaf, &plain].iter().all(|id| a.job(id)["state"] == "running"));
}

#[test]
#[ignore = "needs user namespaces"]
fn an_admins_checkpointer_runs_saves_and_restores_a_job() {
    let lab = Lab::new();
    lab.write_program(
        "../tools/note",
        r#"#!/bin/sh
case $1 in
save) kill -0 "$3" && echo "saved on $SORD_NODE" >"$2/state" ;;
restore) cat "$2/state" ;;
run) shift 2 && exec "$@" ;;
esac
"#,
    );
    let tools = lab.path("tools").display().to_string();
    let (a, _workers) =
        keeper_and_two_workers(&lab, &format!("--share {tools} --checkpointer note={tools}/note"));
    let id = a.sord("submit --checkpoint note").script("echo ran; sleep 600").text();
    eventually("it runs", || a.sord("logs").arg(&id).text() == "ran");
    let first = a.job(&id)["node"].as_str().unwrap().to_owned();

    a.sord("migrate").arg(&id).output();
    assert_eq!(a.sord("logs -f").arg(&id).text(), format!("ran\nsaved on {first}"));
}
