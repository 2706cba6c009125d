//! Clusters as bidders, and domains within domains.

mod clusters;
mod domains;
mod figure_three;
mod sbatch;

use serde_json::Value;

use crate::harness::{Lab, Node, eventually};

/// Lends all that there is to anyone, and names nothing.
const OPEN: &str = "publish = 'totals'\nsend-up = ['*']\n[[lend]]\nusers = ['*']\n";

/// Input, files both ways, both streams, the exit code, live output, cancelling, and an array.
fn runs_jobs_as_any_node_does(lab: &Lab, keeper: &Node) {
    lab.write("words", "from a file\n");
    let script = r#"cat words - > both; echo "$1"; echo oops >&2; exit 3"#;
    let awkward = "$(id) `id`; \"queue 9\"\n%j $$(Cpus)";
    let run = keeper.sord("run --input words --name").arg(awkward).script(script);
    let printed = run.arg("sh").arg(awkward).stdin("from a pipe\n").says(3, "oops");
    assert_eq!((printed.trim(), &*lab.read("both")), (awkward, "from a file\nfrom a pipe\n"));

    let job = keeper.sord("submit").script("echo $SORD_JOB; sleep 600").text();
    eventually("its output shows", || keeper.sord(&format!("logs {job}")).text() == job);
    keeper.sord(&format!("cancel {job}")).says(0, "");
    keeper.await_state(&job, "cancelled");

    let printed =
        keeper.sord("run --array 1-6").script("echo $SORD_TASK | tee task-$SORD_TASK").text();
    assert_eq!((printed.lines().count(), &*lab.read("task-6")), (6, "6\n"));
}

/// The one job of this keeper's that has not ended, once it runs.
fn running_job(keeper: &Node) -> Value {
    let mut running = None;
    eventually("a job runs", || {
        let jobs = keeper.sord("jobs --json").json();
        running = jobs.as_array().unwrap().iter().find(|job| job["state"] == "running").cloned();
        running.is_some()
    });
    running.unwrap()
}

/// The CPU seconds in a pool's accounts for one user.
fn billed(aggregator: &Node, user: &str) -> f64 {
    let rows = aggregator.sord("usage --by user --json").json();
    let row = rows.as_array().unwrap().iter().find(|row| row["key"] == user);
    row.map_or(0.0, |row| crate::harness::number(row, "cpu_seconds"))
}

/// Nothing that a pool's admin can see has this in it.
#[track_caller]
fn assert_unseen(admin: &Node, domain: &str, hidden: &str) {
    let ids: Vec<String> = admin
        .sord("jobs --json")
        .json()
        .as_array()
        .unwrap()
        .iter()
        .map(|job| job["id"].as_str().unwrap().into())
        .collect();
    let of_jobs = ids.iter().flat_map(|id| {
        ["show", "agreement", "tasks", "logs"].map(|command| format!("{command} {id}"))
    });
    let general = [
        "nodes",
        "jobs",
        "apps",
        "alerts",
        "doctor",
        "usage --by node",
        "bid",
        "bid --cores 900",
        "bid --require program=absent",
        "bid --runtime 1h --deadline 1s",
    ];
    for line in
        general.into_iter().map(String::from).chain([format!("profile {domain}")]).chain(of_jobs)
    {
        let output = admin.sord(&format!("{line} --json")).output();
        let said = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
        assert!(!said.contains(hidden), "`{line}` says: {said}");
    }
    let pools = std::fs::read_dir(admin.state.join("pools")).unwrap().flatten();
    for file in pools.flat_map(|pool| std::fs::read_dir(pool.path()).unwrap().flatten()) {
        let bytes = std::fs::read(file.path()).unwrap_or_default();
        assert!(
            !String::from_utf8_lossy(&bytes).contains(hidden),
            "{} has it",
            file.path().display()
        );
    }
    assert!(!admin.log().contains(hidden));
}

fn me(node: &Node) -> String {
    node.sord("jobs --json").json()[0]["user"].as_str().unwrap().into()
}
