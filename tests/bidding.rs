//! Bids, promises and the queue.

use serde_json::Value;

use crate::harness::{ALICE, Lab, Node, number, on_core};

#[test]
fn bids_come_best_first_with_the_reasons_of_those_that_decline() {
    let lab = Lab::alone();
    let small = lab.found("small", "--memory 1GiB");
    let _slow = lab.join(&small, "slow", "--cores 0.5");
    let fast = lab.join(&small, "fast", "--cores 1");
    small.await_pool(&["fast", "slow", "small"]);
    let ask = "bid --json --runtime 1m --deadline 10h --memory 1100MiB";

    let answers = small.sord(ask).json();
    let [best, next] = &answers["bids"].as_array().unwrap()[..] else { panic!("{answers}") };
    assert_eq!(
        (&best["node"], &next["node"], &best["basis"]),
        (&"fast".into(), &"slow".into(), &"declared".into())
    );
    assert!(number(best, "finish_p50") < number(best, "finish_p90"));
    assert!((0.9..1.0).contains(&number(best, "confidence")));
    assert_eq!(answers["declined"][0]["detail"], "memory is 1 GiB, needs 1 GiB");

    fast.sord("drain").exits(0);
    assert!(small.sord(ask).text().contains(r#""reason":"draining""#));
    fast.sord("undrain").exits(0);
    assert_eq!(small.sord(ask).json()["bids"][0]["node"], "fast");
}

#[test]
fn a_deadline_with_no_run_time_is_promised_nothing() {
    let lab = Lab::new();
    let a = lab.found("a", "");
    let bid = &a.sord("bid --json --deadline 1h").json()["bids"][0];
    assert_eq!((&bid["confidence"], &bid["basis"]), (&Value::Null, &"none".into()));
    a.sord("run --deadline 1h -- true").says(0, "nothing was promised");
}

#[test]
fn an_idle_node_whose_plan_is_full_declines() {
    let lab = Lab::alone();
    let (a, b) = lab.pair("--cores 1");
    let job = format!("--runtime {}s --deadline 1000s", 600.0 * speed(&b));
    let id = a.sord(&format!("submit {job} -- sleep 600")).text();
    a.await_state(&id, "running");

    let answers: Value =
        serde_json::from_str(&a.sord(&format!("bid --json {job}")).says(1, "")).unwrap();
    assert_eq!(
        (&answers["declined"][0]["node"], &answers["declined"][0]["reason"]),
        (&"b".into(), &"deadline".into())
    );
    assert!(number(&answers, "earliest_finish") > 1200.0);
}

#[test]
#[ignore = "needs root"]
fn a_busy_node_wins_an_urgent_job_as_root() {
    figure_two(None);
}

#[test]
#[ignore = "needs root, to become another user"]
fn a_busy_node_wins_an_urgent_job_as_an_ordinary_user() {
    figure_two(Some(ALICE));
}

/// Under equal shares of the one core, the urgent job would take ten seconds.
///
/// It is tried on a machine that has one core, and on one that offers only one.
fn figure_two(owner: Option<u32>) {
    for (affinity, flags) in [(true, ""), (false, "--cores 1")] {
        let lab = Lab::alone().open_to_other_users();
        let a = lab.found("a", "--cores 0");
        let b = lab.node("b").owned_by(owner).joined(&a.sord("invite").text());
        let b = if affinity { on_core(0, || b.started(flags)) } else { b.started(flags) };
        lab.write("burn.sh", include_str!("../agent/cli/src/demo/burn.sh"));
        let submit = |seconds: f64, deadline: &str| {
            let runtime = seconds * speed(&b);
            a.sord(&format!(
                "submit --runtime {runtime}s --deadline {deadline} -- sh burn.sh {seconds}"
            ))
            .text()
        };

        let slack = submit(8.0, "10m");
        a.await_state(&slack, "running");
        let urgent = submit(5.0, "8500ms");
        a.sord(&format!("wait {urgent} {slack}")).exits(0);

        let [slack, urgent] = [slack, urgent].map(|id| a.job(&id));
        assert!(slack["deadline_met"] == true && urgent["deadline_met"] == true, "{urgent}");
        assert!(number(&urgent, "ended_at") < number(&slack, "ended_at"));
        let whole = number(&slack, "ended_at") - number(&slack, "started_at");
        assert!(whole > 12.0, "the two had more than one core between them: {whole}");
    }
}

#[test]
fn in_a_pool_of_32_the_one_match_is_found_and_the_impossible_is_explained() {
    let lab = Lab::alone();
    let mut nodes = vec![lab.found("n0", "")];
    let token = nodes[0].sord("invite").text();
    for number in 1..32 {
        let flags = if number == 17 { "--label scope=electron" } else { "" };
        nodes.push(lab.node(&format!("n{number}")).joined(&token).started(flags));
    }

    for node in &nodes {
        let answers = node.sord("bid --json --require scope=electron").json();
        assert_eq!(answers["bids"].as_array().unwrap().len(), 1);
        assert_eq!(answers["bids"][0]["node"], "n17");
        assert!(number(&node.sord("status --json").json(), "neighbours") <= 16.0);
        assert!(number(&node.sord("bid --json").json(), "asked") <= 8.0);
    }

    let impossible = "run --json --require scope=electron --runtime 10h --deadline 1m -- true";
    let refusal =
        nodes[3].sord(impossible).says(125, "The earliest finish that a node would promise");
    let answers = &serde_json::from_str::<Value>(&refusal).unwrap()["answers"];
    let reasons: Vec<&Value> =
        answers["declined"].as_array().unwrap().iter().map(|d| &d["reason"]).collect();
    assert_eq!(reasons, [["deadline"].as_slice(), &["requirement"; 31]].concat());
    assert!(number(answers, "earliest_finish") > 3600.0);
}

#[test]
fn two_hundred_jobs_wait_for_busy_nodes_and_then_all_run() {
    let lab = Lab::new();
    let a = lab.found("a", "--cores 1");
    let _others = ["b", "c"].map(|name| lab.join(&a, name, "--cores 1"));
    a.await_pool(&["a", "b", "c"]);
    let blockers = [(); 3].map(|()| a.sord("submit -- sleep 600").text());
    blockers.iter().for_each(|id| a.await_state(id, "running"));

    let ids: Vec<String> = (0..200).map(|_| a.sord("submit -- true").text()).collect();
    let count = |state: &str| {
        let jobs = a.sord("jobs --json").json();
        jobs.as_array().unwrap().iter().filter(|job| job["state"] == state).count()
    };
    assert_eq!(count("queued"), 200);
    assert!(a.sord("show").arg(&ids[199]).text().contains("it waits for room on"));

    a.sord(&format!("cancel {}", blockers.join(" "))).exits(0);
    a.sord(&format!("wait {}", ids.join(" "))).exits(0);
    assert_eq!(count("succeeded"), 200);
}

fn speed(node: &Node) -> f64 {
    number(&node.sord("profile --json").json(), "marks") / 1000.0
}
