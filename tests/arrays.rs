//! Arrays, on real agents.

use std::{collections::BTreeSet, fs};

use rustix::process::Signal;
use serde_json::json;

use crate::harness::{Lab, Node, eventually, parse, processes_with, set_mode};

fn numbers(output: &str) -> Vec<u32> {
    let mut numbers: Vec<u32> = output.lines().map(|line| line.parse().unwrap()).collect();
    numbers.sort();
    numbers
}

fn states(node: &Node, id: &str) -> Vec<String> {
    let tasks = node.sord("tasks --json").arg(id).json();
    tasks.as_array().unwrap().iter().map(|task| task["state"].as_str().unwrap().into()).collect()
}

#[test]
fn every_task_runs_once_somewhere_and_has_its_own_output_and_exit_code() {
    let lab = Lab::new();
    let (a, _b) = lab.pair("--cores 1");
    let _c = lab.join(&a, "c", "--cores 1");
    a.await_neighbours(2);
    let script = "echo $SORD_TASK; echo on $SORD_NODE >&2; exit $((SORD_TASK == 77 ? 3 : 0))";
    let id = a.sord("submit --array 1-600").script(script).text();
    a.sord("wait").arg(&id).says(3, "1 of 600 tasks failed, and task 77 exited with code 3");

    let logs = a.sord("logs").arg(&id).exits(0);
    assert_eq!(numbers(str::from_utf8(&logs.stdout).unwrap()), Vec::from_iter(1..=600));
    let nodes: BTreeSet<_> = str::from_utf8(&logs.stderr).unwrap().lines().collect();
    assert_eq!(nodes, ["on b", "on c"].into());
    assert_eq!(a.sord("logs --task 432").arg(&id).says(0, "on "), "432\n");
    a.sord("logs --task 601").arg(&id).says(1, "no such task; it has 1-600");
    let failed = a.sord("tasks --failed --json").arg(&id).json();
    assert_eq!(
        (&failed[0]["task"], &failed[0]["exit_code"], &failed[1]),
        (&json!(77), &json!(3), &json!(null))
    );
    assert_eq!(a.sord("jobs --json").json().as_array().unwrap().len(), 1);
    eventually("it is counted as one job", || a.sord("usage --json").json()[0]["jobs"] == 1);
}

#[test]
fn resuming_runs_only_the_tasks_that_failed() {
    let lab = Lab::new();
    let (a, _b) = lab.pair(&format!("--share {}:rw", lab.work("").display()));
    let script =
        "echo $SORD_TASK >> ran; echo try; test -e mended || test $((SORD_TASK % 10)) != 0";
    let id = a.sord("submit --array 1-50").script(script).text();
    a.sord("wait").arg(&id).says(1, &format!("`sord resume {id}`"));
    lab.write("mended", "");
    lab.write("ran", "");

    assert_eq!(a.sord("resume").arg(&id).text(), id);
    a.sord("wait").arg(&id).exits(0);
    assert_eq!(numbers(&lab.read("ran")), [10, 20, 30, 40, 50]);
    assert_eq!(a.sord("logs --task 20").arg(&id).text(), "try");
    assert_eq!(a.sord("logs").arg(&id).text().lines().count(), 50);
    a.sord("resume").arg(&id).says(0, "every task");
    let plain = a.sord("submit -- false").text();
    a.sord("resume").arg(plain).says(1, "only an array");
}

#[test]
fn a_resumed_tasks_file_replaces_the_one_that_it_left_when_it_failed() {
    let lab = Lab::new();
    fs::create_dir(lab.path("shared")).unwrap();
    let (a, _b) = lab.pair(&format!("--share {}", lab.path("shared").display()));
    let script = format!(
        "ls {0} > f$SORD_TASK; echo $SORD_TASK >> f$SORD_TASK; test -e {0}/mended",
        lab.path("shared").display()
    );
    let id = parse(&a.sord("run --json --array 1-2").script(&script).says(1, ""))["id"]
        .as_str()
        .unwrap()
        .to_owned();
    lab.write("f2", "the user's notes");
    fs::write(lab.path("shared/mended"), "").unwrap();
    a.sord("resume").arg(&id).exits(0);
    a.sord("wait").arg(&id).exits(0);
    a.sord("fetch").arg(&id).says(1, "did not write `f2`");
    assert_eq!([lab.read("f1"), lab.read("f2")], ["mended\n1\n", "the user's notes"]);
}

#[test]
fn each_task_finds_the_inputs_as_they_were_sent_and_none_loses_a_file() {
    let lab = Lab::new();
    let (a, _b) = lab.pair("");
    lab.write("data/in", "x");
    let script = "test $(find . | wc -l) = 3 && mkdir -p out/a && cat data/in > out/a/$SORD_TASK && touch same && mkdir /dev/shm/mine && chmod 500 .";
    a.sord("run --array 1-20 --input data").script(script).exits(0);
    assert!(
        (1..=20).all(|task| lab.read(&format!("out/a/{task}")) == "x") && lab.work("same").exists()
    );

    let script = "echo $SORD_TASK >> data/in; echo $SORD_TASK > result; touch stray";
    let id = a
        .sord("submit --array 1-4 --input data --output data/in --output result")
        .script(script)
        .text();
    a.sord("wait").arg(&id).exits(0);
    assert_eq!(a.sord("fetch").arg(&id).text().lines().count(), 8);
    assert_eq!(
        [lab.read("task-3/data/in"), lab.read("task-4/result"), lab.read("data/in")],
        ["x3\n", "4\n", "x"]
    );
    a.sord("fetch --task 2").arg(&id).arg("second").exits(0);
    assert_eq!(lab.read("second/result"), "2\n");
    a.sord("run --array 1-4 --output result").script("echo new $SORD_TASK > result").exits(0);
    assert_eq!(lab.read("task-4/result"), "new 4\n");
    a.sord("run --array 1-2 --output absent -- true").says(1, "did not make its output `absent`");
}

#[test]
fn a_slow_task_holds_up_no_other_and_is_followed_and_limited_by_itself() {
    let lab = Lab::new();
    let (a, _b) = lab.pair("--cores 2");
    let script = "echo began $SORD_TASK; test $SORD_TASK != 1 || exec sleep 86401";
    let id = a.sord("submit --array 1-200").script(script).text();
    eventually("all others have succeeded", || a.job(&id)["array"]["succeeded"] == 199);
    assert_eq!(states(&a, &id)[..2], ["running", "succeeded"]);
    assert_eq!(a.sord("logs --task 1").arg(&id).text(), "began 1");
    a.sord("cancel").arg(&id).exits(0);
    assert_eq!((&*states(&a, &id)[0], processes_with("86401")), ("cancelled", 0));

    let script = "test $SORD_TASK != 2 || exec sleep 86402";
    let id = a.sord("submit --array 1-9 --time-limit 1s").script(script).text();
    a.sord("wait").arg(&id).says(143, "1 of 9 tasks failed, and task 2 reached its time limit");
}

#[test]
fn a_million_tasks_take_little_memory_and_keep_no_other_job_waiting() {
    let lab = Lab::new();
    let (a, _b) = lab.pair("--cores 1");
    let id = a.sord("submit --array 1-1000000 -- true").text();
    eventually("some have run", || a.job(&id)["array"]["succeeded"].as_u64() > Some(500));
    a.sord("run -- true").exits(0);
    assert_eq!(a.job(&id)["state"], "running");
    a.sord("cancel").arg(&id).exits(0);
    assert!(a.peak_memory() < 100, "{} MiB", a.peak_memory());
}

#[test]
fn no_task_is_lost_or_repeated_when_either_agent_is_killed() {
    let lab = Lab::new();
    let flags = format!("--share {}:rw", lab.work("").display());
    let (mut a, mut b) = lab.pair(&flags);
    lab.write("ran", "");
    set_mode(&lab.work("ran"), 0o666);
    let script = "echo $SORD_TASK | tee -a ran; sleep 0.02";
    let id = a.sord("submit --array 1-400").script(script).text();
    for round in 1..=4 {
        eventually("more have run", || lab.read("ran").lines().count() >= 70 * round);
        let (node, flags) = if round % 2 == 0 { (&mut a, "--cores 0") } else { (&mut b, &*flags) };
        node.stop(Signal::KILL);
        node.start(flags);
    }
    a.sord("wait").arg(&id).exits(0);
    assert_eq!(numbers(&lab.read("ran")), Vec::from_iter(1..=400));
    assert_eq!(numbers(&a.sord("logs").arg(&id).text()), Vec::from_iter(1..=400));
}

#[test]
fn one_deadline_is_quoted_and_promised_for_the_whole() {
    let lab = Lab::new();
    let (a, _b) = lab.pair("");
    let quote = a.sord("bid --json --array 1-40 --runtime 1s --deadline 10m").json();
    assert_eq!(quote["bids"][0]["tasks"], 40);
    assert!(quote["bids"][0]["finish_p50"].as_f64() > Some(5.0), "{quote}");
    a.sord("run --array 1-4000 --runtime 1s --deadline 1m -- true")
        .says(125, "the pool would finish 4000 tasks");

    let job = a.sord("run --json --array 1-40 --runtime 1s --deadline 10m -- true").json();
    assert!(
        job["promise"]["confidence"].as_f64() > Some(0.9) && job["deadline_met"] == true,
        "{job}"
    );
    assert_eq!(a.sord("bid --json --array 1-9 -- true").json()["bids"][0]["basis"], "history");
    a.sord("run --array 5-1 -- true").says(2, "counts down");
}

#[test]
fn a_client_gets_its_arrays_output_and_files_from_the_member_that_kept_it() {
    let lab = Lab::new();
    let member = lab.found("member", "");
    let laptop = lab.client(&member, "laptop");
    laptop.await_neighbours(1);
    let output =
        laptop.sord("run --array 0-20:10").script("echo $SORD_TASK | tee out.$SORD_TASK").text();
    assert_eq!((numbers(&output), lab.read("out.20")), (vec![0, 10, 20], "20\n".into()));
}
