//! How soon a pool says who could run a job.

use std::{
    thread,
    time::{Duration, Instant},
};

use rustix::process::Signal;
use serde_json::json;

use crate::{
    harness::{Api, Campus, Lab, Node, parse},
    measure::{Target, bytes_sent, in_turn, quantile, row, time},
    rivals::Serf,
};

const BID: &str = "bid --runtime 10s --deadline 10m";
/// For the overlay to be whole, and its round trips known.
pub(crate) const SETTLING: Duration = Duration::from_secs(8);

/// The first node serves HTTP.
pub(crate) fn pool(lab: &Lab, size: u16) -> Vec<Node> {
    let founder = lab.found("n1", "--http 127.0.0.1:0");
    let others: Vec<Node> =
        (2..=size).map(|number| lab.join(&founder, &format!("n{number}"), "")).collect();
    [founder].into_iter().chain(others).collect()
}

pub(crate) fn whole_commands() {
    for size in [16, 64] {
        let lab = Lab::alone();
        let nodes = pool(&lab, size);
        let mut bid = nodes[usize::from(size / 2)].sord(BID).command;
        thread::sleep(SETTLING);
        let before = bytes_sent();
        (0..200).for_each(|_| _ = time(&mut bid));
        let bytes = (bytes_sent() - before) / 200.0;

        let slurm = Campus::here().slurm(&lab, "");
        lab.write("job.sh", "#!/bin/sh\ntrue\n");
        let mut sbatch = slurm.command("sbatch --test-only");
        sbatch.arg(lab.work("job.sh"));
        let [ours, theirs] = in_turn((20, 15), [&mut || time(&mut bid), &mut || time(&mut sbatch)]);
        let work = format!("sord bid, {size} agents");
        row(&work, "ms", ours * 1e3, ("sbatch --test-only", theirs * 1e3), Target::AtMost(0.5));
        drop(slurm);

        let serf = Serf::start(&lab, size);
        let mut several = || quantile((0..15).map(|_| time(&mut bid)).collect(), 0.5);
        let [ours, theirs] = in_turn((21, 1), [&mut several, &mut || serf.first_remote_answer()]);
        row(
            &work,
            "ms",
            ours * 1e3,
            ("Serf's first remote answer", theirs * 1e3),
            Target::AtMost(1.0 / 30.0),
        );
        row("  bytes on the wire", "B", bytes, ("the limit", 8000.0), Target::AtMost(1.0));
    }
}

pub(crate) fn through_the_api() {
    const PROMISES: usize = 1000;
    let lab = Lab::alone();
    let nodes = pool(&lab, 16);
    let (api, bid) = (Api::of(&nodes[0]), json!({ "runtime": 10, "deadline": 600 }));
    thread::sleep(SETTLING);
    time_bids("API bid, 16 agents", &api, &bid);

    let job =
        json!({ "command": ["sleep", "1000"], "node": "n2", "memory": 8 << 20, "runtime": 1000 });
    for place in 1..=PROMISES {
        let mut job = job.clone();
        job["deadline"] = (2000 * (place + 2)).into();
        let taken = api.post("/v1/jobs", &job);
        assert!(taken["promise"].is_object(), "{taken}");
    }
    thread::sleep(Duration::from_secs(3));
    time_bids(
        "API bid, at a node with 1,000 promises",
        &api,
        &json!({ "runtime": 10, "deadline": 600, "node": "n2" }),
    );
}

fn time_bids(work: &str, api: &Api, request: &serde_json::Value) {
    let client = ureq::Agent::config_builder().proxy(None).build().new_agent();
    let (url, token) = (format!("http://{}/v1/bids", api.address), format!("Bearer {}", api.token));
    let ask = || {
        let start = Instant::now();
        let answer = client.post(&url).header("authorization", &token).send(request.to_string());
        let answer = answer.unwrap().body_mut().read_to_string().unwrap();
        (start.elapsed().as_secs_f64() * 1e3, answer)
    };
    assert!(parse(&ask().1)["bids"][0].is_object());
    let times: Vec<f64> = (0..3000).map(|_| ask().0).collect();
    let rate = 1e3 * times.len() as f64 / times.iter().sum::<f64>();
    let [median, slow] = [0.5, 0.99].map(|level| quantile(times.clone(), level));
    row(
        &format!("{work}: p99"),
        "ms",
        slow,
        (&format!("its median, {rate:.0} a second"), median),
        Target::AtMost(2.0),
    );
}

/// From the start of its process until another node has its bid.
pub(crate) fn after_a_restart() {
    let lab = Lab::alone();
    let mut nodes = pool(&lab, 16);
    let mut bid =
        nodes[0].sord(&format!("{BID} --require node={}", nodes[5].status("node_id"))).command;
    for (signal, name) in [(Signal::TERM, "stopped"), (Signal::KILL, "killed")] {
        let mut restart = || {
            thread::sleep(Duration::from_secs(1));
            nodes[5].stop(signal);
            let start = Instant::now();
            nodes[5].launch("");
            nodes[5].sord("status --wait 30s").exits(0);
            while !bid.output().unwrap().status.success() {}
            start.elapsed().as_secs_f64() * 1e3
        };
        let [millis] = in_turn((7, 1), [&mut restart]);
        row(
            &format!("bidding again, after being {name}"),
            "ms",
            millis,
            ("the limit", 200.0),
            Target::AtMost(1.0),
        );
    }
}
