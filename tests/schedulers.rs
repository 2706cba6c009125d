//! Other programs that drive a pool.

use rustix::process::Signal;
use serde_json::json;

use crate::harness::{ALICE, Api, Call, Lab, Lan, Node};

/// Where `install-python.sh` puts them.
const PYTHON: &str = "/opt/sord-python/bin";

/// A program that is run in the lab's folder, with this node's `sord` on its path.
fn beside(node: &Node, line: &str) -> Call {
    let path = format!("{}:{PYTHON}:/usr/bin:/bin", node.program.parent().unwrap().display());
    node.other_program(line).env("PATH", path)
}

#[test]
#[ignore = "needs python3"]
fn the_example_meta_scheduler_chooses_among_pools_and_follows_its_jobs() {
    let lab = Lab::new();
    lab.take_example("meta-scheduler");
    let nodes = [("slow", "0.1"), ("quick", "1")]
        .map(|(name, cores)| lab.found(name, &format!("--http 127.0.0.1:0 --cores {cores}")));
    let pool =
        |Api { address, token }| json!({ "url": format!("http://{address}"), "token": token });
    let revoked = Api { token: "sordapi1none".into(), ..Api::of(&nodes[0]) };
    let pools = [revoked, Api::of(&nodes[0]), Api::of(&nodes[1])].map(pool);
    lab.write("pools.json", json!(pools).to_string());

    let schedule = || beside(&nodes[0], "/usr/bin/python3 schedule.py pools.json jobs.json");
    assert_eq!(schedule().says(0, "gave no bids: this token is unknown"), "quick\n42\n");
    let jobs = json!([{ "command": ["false"], "cores": 0.1 }, { "command": ["true"], "gpus": 9 }]);
    lab.write("jobs.json", jobs.to_string());
    schedule().says(1, "no node bids");
}

#[test]
#[ignore = "needs root, and Snakemake from tests/install-python.sh"]
fn snakemake_drives_a_pool_through_its_generic_cluster_executor() {
    let lab = Lab::new().open_to_other_users();
    lab.take_example("snakemake");
    let [keeper, worker] = ["a", "b"].map(|name| lab.node(name).owned_by(Some(ALICE)));
    let keeper = keeper.started("--cores 0");
    let share = format!("--share {}:rw", lab.work("").display());
    let _worker = worker.joined(&keeper.sord("invite").text()).started(&share);
    keeper.await_neighbours(1);
    let snakemake = beside(&keeper, "snakemake --profile profile");
    snakemake.env("HOME", lab.work("")).env("USER", "alice").says(0, "3 of 3 steps");
    assert_eq!(lab.read("total.txt"), "10 on b\n1000 on b\n");
    let jobs = keeper.sord("jobs --json").json();
    let asked = jobs.as_array().unwrap().iter().map(|job| json!([job["name"], job["memory"]]));
    let (count, total) = (json!(["count", 512 << 20]), json!(["total", 1 << 30]));
    assert_eq!(asked.collect::<Vec<_>>(), [count.clone(), count, total]);
}

/// It has a network of its own, and by then offers no cores, so that nothing which is made up can run.
#[test]
#[ignore = "needs root, iproute2, and schemathesis from tests/install-python.sh"]
fn the_api_keeps_to_its_description() {
    let (lab, mut lan) = (Lab::new(), Lan::new());
    let mut node = lab.node("a").on_host(lan.host()).started("");
    lab.write(
        "flow.toml",
        "[tasks.a]\ncommand = ['sh', '-c', 'date | tee out']\noutputs = ['out']",
    );
    let job = node.sord("submit --deadline 1h flow.toml").text();
    node.sord("wait").arg(&job).exits(0);
    node.stop(Signal::TERM);
    node.start("--cores 0");

    lab.write("schemathesis.toml", include_str!("schemathesis.toml"));
    let mut check = beside(&node, "schemathesis run http://127.0.0.1:7674/openapi.json");
    for name in ["TOKEN", "SPARE_TOKEN"] {
        check = check.env(name, node.sord("token create").text());
    }
    let output = check.env("JOB", job).env("NODE", node.status("node_id")).output();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stdout));
    node.sord("status").exits(0);
}
