//! Records reach the aggregators, once each, and the policy reaches the nodes.

#[path = "../monitor/accounting/tests/books/server.rs"]
mod server;

use std::{fs, path::PathBuf, thread, time::Duration};

use rand::{RngExt, SeedableRng, rngs::Xoshiro256PlusPlus};
use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;

use crate::harness::{Lab, Node, eventually, number};

fn usage(node: &Node, flags: &str) -> Vec<Value> {
    serde_json::from_value(node.sord(&format!("usage --json {flags}")).json()).unwrap()
}

/// Waits until the accounts hold exactly so many jobs.
#[track_caller]
fn await_jobs(node: &Node, jobs: u64) {
    eventually(&format!("{jobs} jobs are accounted for"), || {
        let rows = serde_json::from_slice::<Vec<Value>>(&node.sord("usage --json").output().stdout);
        rows.is_ok_and(|rows| {
            rows.iter().map(|row| number(row, "jobs")).sum::<f64>() == jobs as f64
        })
    });
}

fn file_of(node: &Node, name: &str) -> PathBuf {
    fs::read_dir(node.state.join("pools")).unwrap().next().unwrap().unwrap().path().join(name)
}

fn client_of(lab: &Lab, founder: &Node, user: &str) -> Node {
    let token = founder.sord("invite --role client --user").arg(user).text();
    lab.node("laptop").joined(&token).started("")
}

#[test]
fn usage_is_reported_by_user_node_application_and_day_in_each_format() {
    let lab = Lab::new();
    let (a, b) = lab.pair("");
    lab.write("burn.sh", "i=0; while [ $i -lt 100000 ]; do i=$((i + 1)); done");
    let burnt = a.sord("run --json --runtime 1s --deadline 1h -- sh burn.sh").json();
    a.sord("run --runtime 1ms --deadline 0.5s --confidence 0 -- sleep 1")
        .says(0, "missed its deadline");
    b.sord("run -- false").exits(1);
    await_jobs(&a, 3);

    let [row] = &usage(&b, "--since 1h")[..] else { panic!("there is one user") };
    assert_eq!(
        ["jobs", "failed", "deadlines_met", "deadlines_missed"].map(|sum| number(row, sum)),
        [3.0, 1.0, 1.0, 1.0]
    );
    let keys = |flags| {
        usage(&a, flags)
            .iter()
            .map(|row| row["key"].as_str().unwrap().to_owned())
            .collect::<Vec<_>>()
    };
    assert_eq!(keys("--by app"), ["false", "sh burn.sh", "sleep"]);
    assert_eq!((keys("--by node"), keys("--until 1h").len()), (vec!["b".to_owned()], 0));
    assert!(keys("--by day")[0].starts_with("20"));
    let billed = number(&usage(&a, "--by app")[1], "cpu_seconds");
    assert!(
        billed > 0.02 && (billed - number(&burnt, "cpu_seconds")).abs() < 0.002,
        "{billed} for {burnt}"
    );

    assert!(a.sord("usage").text().contains("1 of 2 (50%)"));
    assert!(
        a.sord("usage --by node --format csv")
            .text()
            .lines()
            .nth(1)
            .unwrap()
            .starts_with("b,3,1,0,")
    );
    lab.write("jobs.swf", a.sord("usage --format swf").text());
    assert_eq!(a.sord("sim predict jobs.swf").text().lines().count(), 4);
}

#[test]
fn a_client_sees_only_its_own_usage_and_its_name_stays_text() {
    let lab = Lab::new();
    let a = lab.found("a", "");
    let laptop = client_of(&lab, &a, "=cmd,x");
    a.sord("run -- true").exits(0);
    laptop.sord("run -- true").exits(0);
    await_jobs(&a, 2);

    assert_eq!(usage(&laptop, "").iter().map(|row| &row["key"]).collect::<Vec<_>>(), ["=cmd,x"]);
    assert_eq!(
        laptop
            .sord("usage --format swf")
            .text()
            .lines()
            .filter(|line| !line.starts_with(';'))
            .count(),
        1
    );
    laptop.sord("usage --user root").says(1, "only an admin on a member");
    laptop.sord("policy limit --cores none").says(1, "this node is a client");
    assert!(a.sord("usage --format csv").text().contains("\n\"'=cmd,x\",1,"));
}

#[test]
fn records_wait_for_an_absent_aggregator_and_a_new_one_gets_them_all() {
    let lab = Lab::new();
    let (mut a, b) = lab.pair("");
    let c = lab.join(&a, "c", "--aggregator");
    eventually("c asks for leave", || c.log().contains("sord policy aggregator"));
    b.sord("run -- true").exits(0);
    await_jobs(&b, 1);

    a.stop(Signal::TERM);
    b.sord("run -- true").exits(0);
    b.sord("usage").says(1, "the aggregator cannot be reached");
    fs::remove_file(file_of(&a, "accounts.sqlite")).unwrap();
    a.start("--cores 0");
    await_jobs(&a, 2);

    c.sord("policy aggregator c").says(1, "this node is a member");
    a.sord("policy aggregator c").exits(0);
    eventually("c is at work", || {
        b.sord("policy --json").text().matches(r#""working":true"#).count() == 2
    });
    a.stop(Signal::TERM);
    await_jobs(&c, 2);
    await_jobs(&b, 2);
}

#[test]
fn an_audit_names_the_store_and_the_record_that_was_tampered_with() {
    let lab = Lab::new();
    let (a, b) = lab.pair("");
    (0..3).for_each(|_| _ = a.sord("run -- true").exits(0));
    eventually("all are in", || {
        a.sord("audit").text().starts_with("Checked 18 records in 3 stores")
    });

    let edit = |file, statement| {
        rusqlite::Connection::open(file).unwrap().execute_batch(statement).unwrap()
    };
    edit(file_of(&a, "accounts.sqlite"), "UPDATE records SET cpu_millis = 999999 WHERE number = 4");
    edit(file_of(&b, "store.sqlite"), "DELETE FROM records WHERE number = 2");
    let report: Value = serde_json::from_str(&b.sord("audit --json").says(1, "")).unwrap();
    let faults = report["faults"].as_array().unwrap().iter();
    let faults: Vec<_> = faults
        .map(|fault| format!("{} {} {}", fault["store"], fault["first"], fault["flaw"]))
        .collect();
    assert_eq!(faults, [r#""a's books" 4 "altered""#, r#""b's ledger" 2 "dropped""#]);
}

#[test]
fn an_audit_names_what_new_books_lack_of_a_damaged_ledger() {
    let lab = Lab::new();
    let mut a = lab.found("a", "");
    (0..3).for_each(|_| _ = a.sord("run -- true").exits(0));
    a.stop(Signal::TERM);
    for suffix in ["", "-wal", "-shm"] {
        let _ = fs::remove_file(file_of(&a, &format!("accounts.sqlite{suffix}")));
    }
    let ledger = rusqlite::Connection::open(file_of(&a, "store.sqlite")).unwrap();
    ledger.execute_batch("UPDATE records SET body = x'00' WHERE number = 7").unwrap();
    drop(ledger);

    a.start("");
    await_jobs(&a, 2);
    let report: Value = serde_json::from_str(&a.sord("audit --json").says(1, "")).unwrap();
    let lacking =
        ["store", "first", "last", "flaw"].map(|key| report["faults"][0][key].to_string());
    assert_eq!(lacking.join(" "), r#""a's books" 7 9 "dropped""#);
}

#[test]
fn the_keeper_holds_a_user_to_their_cores_at_once() {
    let lab = Lab::new();
    let a = lab.found("a", "");
    a.sord("policy limit --cores 0.5").exits(0);
    let laptop = client_of(&lab, &a, "ada");
    eventually("the policy has come", || laptop.sord("policy").output().status.success());

    laptop.sord("run -- true").says(125, "ada has a limit of 0.5 cores at once; this job needs 1");
    laptop.sord("bid").says(1, "ada has a limit of 0.5 cores at once; this job needs 1");
    let first = laptop.sord("submit --cores 0.4 -- sleep 600").text();
    laptop
        .sord("run --cores 0.4 --runtime 1s --deadline 1h -- true")
        .says(125, "beside the 0.4 in use");
    let second = laptop.sord("submit --cores 0.4 -- true").text();
    assert_eq!(laptop.job(&second)["detail"], "it waits under ada's limit of 0.5 cores at once");

    a.sord("policy limit --user ada --cores none").exits(0);
    laptop.sord("wait").arg(&second).exits(0);
    assert_eq!(laptop.job(&first)["state"], "running");
}

#[test]
fn nodes_refuse_a_user_whose_core_hours_are_used_up_also_while_the_aggregator_is_away() {
    let lab = Lab::new();
    let (mut a, mut b) = lab.pair("");
    let laptop = client_of(&lab, &a, "ada");
    a.sord("policy limit --user ada --core-hours 0.0001 --period month").exits(0);
    laptop.sord("run -- sleep 0.5").exits(0);
    eventually("the totals have come", || !laptop.sord("bid").output().status.success());

    a.stop(Signal::TERM);
    b.stop(Signal::KILL);
    b.start("");
    eventually("b refuses again", || {
        let refusal = String::from_utf8(laptop.sord("bid").output().stdout).unwrap();
        refusal.contains("ada has used up the limit of 0.0001 core-hours a month")
    });
    laptop.sord("run -- true").says(125, "core-hours a month");
    b.sord("run -- true").exits(0);

    a.start("--cores 0");
    a.sord("policy limit --user ada --reset").exits(0);
    eventually("the limit is lifted", || laptop.sord("bid").output().status.success());
}

#[test]
fn a_policy_outlasts_the_revocation_of_the_admin_who_signed_it() {
    let lab = Lab::new();
    let a = lab.found("a", "");
    let mut admin =
        lab.node("admin").joined(&a.sord("invite --role admin").text()).started("--aggregator");
    eventually("it has let itself aggregate", || a.sord("policy").text().contains("admin ("));
    admin.sord("policy limit --cores 7").exits(0);
    eventually("a has heard", || a.sord("policy").text().contains("7 cores"));
    a.sord("revoke admin").exits(0);
    admin.await_exit();

    let newcomer = lab.join(&a, "newcomer", "");
    eventually("the newcomer has it", || {
        let policy = String::from_utf8(newcomer.sord("policy").output().stdout).unwrap();
        policy.contains("7 cores") && !policy.contains("admin (")
    });
}

#[test]
#[ignore = "needs PostgreSQL's server"]
fn accounts_in_postgres_outlast_its_crash() {
    let (lab, server) = (Lab::new(), server::Server::new());
    let a = lab.found("a", &format!("--database {}", server.url()));
    a.sord("run -- true").exits(0);
    await_jobs(&a, 1);
    server.crash();
    a.sord("run -- true").exits(0);
    a.sord("usage").says(1, "PostgreSQL failed");
    server.start();
    await_jobs(&a, 2);
    assert!(
        a.sord("audit").text().contains("every chain") && !file_of(&a, "accounts.sqlite").exists()
    );
    lab.node("b").agent_command("--database postgres://sord:hunter@/x").says(2, "SORD_DATABASE");
}

#[test]
#[ignore = "needs PostgreSQL's server"]
fn a_report_does_not_wait_for_a_database_that_has_frozen() {
    let (lab, server) = (Lab::new(), server::Server::new());
    let url = server.url();
    let folder = PathBuf::from(url.rsplit('=').next().unwrap());
    let pid_file = fs::read_to_string(folder.join("data/postmaster.pid")).unwrap();
    let postmaster = Pid::from_raw(pid_file.lines().next().unwrap().parse().unwrap()).unwrap();

    kill_process(postmaster, Signal::STOP).unwrap();
    let a = lab.found("a", &format!("--database {url}"));
    a.sord("run -- true").exits(0);
    a.sord("usage").says(1, "the aggregator cannot be reached");
    kill_process(postmaster, Signal::CONT).unwrap();
    await_jobs(&a, 1);
}

#[test]
fn a_hundred_kills_lose_no_record_and_count_none_twice() {
    let lab = Lab::new();
    let (a, b) = lab.pair("");
    let c = lab.join(&a, "c", "");
    let (mut nodes, mut rng) = ([a, b, c], Xoshiro256PlusPlus::seed_from_u64(1));
    for _ in 0..100 {
        let submissions =
            [0, 1, 2].map(|keeper| nodes[keeper].sord("submit --cores 0.1 -- sleep 0.02").spawn());
        thread::sleep(Duration::from_millis(rng.random_range(0..120)));
        let victim = rng.random_range(0..3);
        nodes[victim].stop(Signal::KILL);
        nodes[victim].start(if victim == 0 { "--cores 0" } else { "" });
        submissions.into_iter().for_each(|submission| drop(submission.finish()));
    }

    let mut jobs: Vec<Value> = Vec::new();
    eventually("every job has ended", || {
        jobs = nodes
            .iter()
            .flat_map(|node| node.sord("jobs --all --json").json().as_array().unwrap().clone())
            .collect();
        jobs.iter().all(|job| job["ended_at"].is_number())
    });
    assert!(
        jobs.len() > 200 && jobs.iter().all(|job| job["state"] == "succeeded"),
        "{}",
        jobs.len()
    );
    await_jobs(&nodes[0], jobs.len() as u64);
    // An admission, a completion and a conclusion for each job, in a ledger and in the books.
    let whole = format!("Checked {} records in 4 stores: every chain", 6 * jobs.len());
    eventually(&whole, || nodes[0].sord("audit").text().starts_with(&whole));
}
