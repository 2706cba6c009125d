//! Jobs with ranks. Debian's MPICH runs on hosts in network namespaces, since it listens on every address.

use std::{collections::BTreeSet, process::Command};

use rustix::process::Signal;
use serde_json::Value;

use crate::harness::{Hosts, Lab, Lan, eventually, processes_with};

const SITES: [&str; 3] =
    ["--cores 1 --label site=paris", "--cores 1 --label site=lyon", "--cores 1"];

fn compile(lab: &Lab, name: &str) {
    let mut mpicc = Command::new("mpicc.mpich");
    mpicc.current_dir(lab.work("")).args(["-O2", "-o", name, &format!("{name}.c")]);
    assert!(mpicc.status().expect("this test needs MPICH").success());
}

fn compile_sum(lab: &Lab) {
    lab.write("sum.c", include_str!("sum.c"));
    compile(lab, "sum");
}

/// What `sum.c` prints last.
fn total(ranks: u64, steps: u64) -> String {
    let total: u64 = (0..steps).flat_map(|step| (0..ranks).map(move |rank| rank + step)).sum();
    format!("total {total}")
}

fn nodes_of(job: &Value) -> BTreeSet<&str> {
    job["ranks"]["nodes"].as_array().unwrap().iter().filter_map(Value::as_str).collect()
}

#[test]
#[ignore = "needs root to make the hosts, iproute2 and MPICH"]
fn the_example_program_counts_primes_on_three_hosts() {
    let lab = Lab::new();
    let hosts = Hosts::of(&lab, SITES.map(|flags| (None, flags)));
    lab.take_example("mpi");
    compile(&lab, "primes");
    let output = hosts.keeper.sord("run --ranks 3 --runtime 5s --deadline 2m -- ./primes").exits(0);
    assert_eq!(output.stdout, b"78498 primes below 1000000\n");
    let notes = String::from_utf8(output.stderr).unwrap();
    assert!(["on w0", "on w1", "on w2"].iter().all(|host| notes.contains(host)), "{notes}");
    hosts.keeper.sord("run --ranks 4 -- ./primes").says(125, "can hold 3 ranks together, needs 4");
}

#[test]
#[ignore = "needs root to make the hosts, iproute2, curl, Python and MPICH"]
fn the_example_diamond_uses_a_service_and_ends_in_mpi() {
    let lab = Lab::new();
    let Hosts { keeper, .. } = &Hosts::of(&lab, SITES.map(|flags| (None, flags)));
    lab.take_example("diamond");
    let id = keeper.sord("submit diamond.toml").text();
    keeper.sord("wait").arg(&id).exits(0);
    keeper.sord("fetch").arg(&id).exits(0);
    let product: u64 = (1..=1000_u64).map(|n| (n.pow(2) % 97) * (n.pow(3) % 97)).sum();
    assert_eq!(lab.read("product.txt"), format!("{product}\n"));
    let tasks = keeper.sord("tasks --json").arg(&id).json();
    assert!(tasks[2]["node"] == "w0" && tasks[3]["node"] == "w1", "{tasks}");
}

#[test]
#[ignore = "needs root to make the hosts, iproute2 and MPICH"]
fn a_failed_rank_stops_all_and_is_named() {
    const STEPS: &str = "7654321";
    let lab = Lab::new();
    let hosts = Hosts::of(&lab, SITES.map(|flags| (None, flags)));
    compile_sum(&lab);
    let output = hosts.keeper.sord(&format!("run --ranks 3 -- ./sum {STEPS} 2")).exits(7);
    let failure = String::from_utf8(output.stderr).unwrap();
    assert!(failure.contains("rank 2") && failure.contains("the matrix is singular"), "{failure}");
    eventually("no rank is left", || processes_with(STEPS) == 0);
}

#[test]
#[ignore = "needs root to make the hosts, iproute2, nftables and MPICH"]
fn rivals_take_turns_on_the_hosts_that_reach_each_other() {
    let lab = Lab::new();
    let hosts = Hosts::of(&lab, SITES.map(|flags| (None, flags)));
    compile_sum(&lab);
    // The keeper has the first address, so this shuts `w0` off from the other two.
    Lan::filter(
        hosts.workers[0].host(),
        &["ip saddr 10.76.73.3-10.76.73.4 meta l4proto tcp reject"],
    );
    let keepers = [&hosts.keeper, &hosts.workers[1], &hosts.workers[2]];
    let rivals =
        keepers.map(|keeper| (keeper, keeper.sord("submit --ranks 2 -- ./sum 10").spawn()));
    for (keeper, submission) in rivals {
        let id = String::from_utf8(submission.finish().stdout).unwrap();
        keeper.sord("wait").arg(id.trim()).exits(0);
        assert!(keeper.sord("logs").arg(id.trim()).text().ends_with(&total(2, 10)));
        assert_eq!(nodes_of(&keeper.job(id.trim())), ["w1", "w2"].into());
    }
}

#[test]
#[ignore = "needs root to make the hosts, iproute2 and MPICH"]
fn ranks_are_checkpointed_together_and_outlive_a_host() {
    let lab = Lab::new();
    let mut hosts = Hosts::of(&lab, SITES.map(|flags| (None, flags)));
    compile_sum(&lab);
    let flags = "--ranks 2 --checkpoint signal:USR1 --retries 1 --lost-after 2s";
    let id = hosts.keeper.sord(&format!("submit {flags} -- ./sum 200")).text();
    eventually("it has begun", || hosts.keeper.sord("logs").arg(&id).text() == "from step 0");
    hosts.keeper.sord("checkpoint").arg(&id).exits(0);
    let last = hosts.keeper.job(&id)["ranks"]["nodes"][1].clone();
    let dead = (0..3).find(|number| last == format!("w{number}")).unwrap();
    hosts.workers[dead].stop(Signal::KILL);

    hosts.keeper.sord("wait").arg(&id).exits(0);
    let (log, job) = (hosts.keeper.sord("logs").arg(&id).text(), hosts.keeper.job(&id));
    assert!(log.ends_with(&total(2, 200)) && !log.contains("from step 0\ntotal"), "{log}");
    assert!(job["attempts"] == 2 && !nodes_of(&job).contains(last.as_str().unwrap()), "{job}");
}

#[test]
fn the_files_of_all_ranks_come_back() {
    let lab = Lab::new();
    let (a, _b) = lab.pair("--cores 1");
    let _c = lab.join(&a, "c", "--cores 1");
    a.await_neighbours(2);
    lab.write("state", "old\n");
    let script = "echo $SORD_RANK > log; test $SORD_RANK = 0 || echo new > state";
    a.sord("run --ranks 2 --input state --output state --output log").script(script).exits(0);
    assert_eq!(["state", "log", "rank-1/log"].map(|file| lab.read(file)), ["new\n", "0\n", "1\n"]);

    let script = "touch scratch; echo > made$SORD_RANK";
    a.sord("run --ranks 2 --output made1").script(script).exits(0);
    assert!(lab.work("made1").exists() && !lab.work("scratch").exists());
    a.sord("run --ranks 2 --output mistyped").script(script).says(1, "did not make its output");
    assert!(lab.work("made0").exists());

    let id =
        a.sord("submit --ranks 2").script("echo $SORD_RANK | tee log > rank-$SORD_RANK").text();
    a.sord("wait").arg(&id).exits(0);
    a.sord("fetch").arg(&id).arg("clash").exits(0);
    assert_eq!(lab.read("clash/rank-1/rank-1"), "1\n");
}

#[test]
fn a_barrier_carries_more_than_a_socket_holds() {
    const RANKS: &str = r#"
        ask() { echo "cmd=$1" >&$PMI_FD; read -r answer <&$PMI_FD; }
        value=$(printf %01000d $SORD_RANK)
        for key in 1 2 3 4 5 6; do ask "put kvsname=sord key=$SORD_RANK.$key value=$value"; done
        ask barrier_in
        ask "get kvsname=sord key=$((99 - SORD_RANK)).6"
        test "${answer##*value=}" = $(printf %01000d $((99 - SORD_RANK)))"#;
    let lab = Lab::new();
    let (a, _b) = lab.pair("--cores 1");
    let _c = lab.join(&a, "c", "--cores 1");
    a.await_neighbours(2);
    a.sord("run --ranks 100 --cores 0.02 --memory 32MiB -- bash -c").arg(RANKS).exits(0);
}
