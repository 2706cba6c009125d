use std::fs;

use rustix::process::Signal;

use super::{OPEN, assert_unseen, billed, me, running_job, runs_jobs_as_any_node_does};
use crate::harness::{Lab, Node, eventually};

/// A pool of one node that only submits, over a domain `site` whose gateway has one worker.
fn nested(lab: &Lab, policy: &str, flags_of_worker: &str) -> (Node, Node, Node) {
    let top = lab.found("top", "--cores 0");
    let gate = lab.gateway(lab.node("secret-gate"), (&top, "site"), policy, "--cores 0");
    let worker = lab.join(&gate, "secret-worker", flags_of_worker);
    gate.await_neighbours(1);
    (top, gate, worker)
}

fn refusal(top: &Node, flags: &str) -> String {
    let bids: serde_json::Value =
        serde_json::from_slice(&top.sord(&format!("bid --json {flags}")).output().stdout).unwrap();
    let declined = bids["declined"].as_array().unwrap().iter().find(|it| it["node"] == "site");
    declined.map_or(String::new(), |it| it["detail"].as_str().unwrap().into())
}

#[test]
fn a_domain_runs_jobs_as_one_node_and_its_accounts_agree_with_the_parents() {
    let lab = Lab::new();
    lab.write("../private/file", "");
    let private = lab.path("private").display().to_string();
    let (top, gate, worker) = nested(&lab, OPEN, &format!("--share {private}"));
    runs_jobs_as_any_node_does(&lab, &top);
    if worker.finding("confinement").starts_with("ok") {
        top.sord("run").script(&format!("! ls {private}")).says(0, "");
    }
    let promised = top
        .sord("run --json --runtime 1s --deadline 5m")
        .script("seq 3000000 | cksum > sum; echo $SORD_NODE > node")
        .json();
    assert_eq!(
        (&promised["node"], &promised["deadline_met"], &*lab.read("node")),
        (&"site".into(), &true.into(), "site\n")
    );
    assert!(promised["promise"]["confidence"].as_f64() >= Some(0.9));

    lab.write("flow.toml", "[tasks.a]\ncommand = ['sh', '-c', 'echo $SORD_TASK_NAME > a']\noutputs = ['a']\n[tasks.b]\ncommand = ['cp', 'a', 'b']\nafter = ['a']\noutputs = ['b']");
    top.sord("run flow.toml").says(0, "");
    assert_eq!(lab.read("b"), "a\n");

    let user = me(&top);
    eventually("the accounts agree", || {
        billed(&top, &user) > 0.0 && billed(&top, &user) == billed(&gate, &format!("{user}@parent"))
    });
    assert_unseen(&top, "site", "secret");
}

#[test]
fn the_policy_says_who_may_use_what_and_reloads_unless_it_is_faulty() {
    let lab = Lab::new();
    let classes = "publish = 'resources'\n[resources.quick]\nlabels = { kind = 'secret' }\n[resources.idle]\nnodes = ['absent']\n";
    let (top, gate, _worker) = nested(
        &lab,
        &format!("{classes}[[lend]]\nusers = ['somebody']"),
        "--cores 2 --label kind=secret",
    );
    assert!(refusal(&top, "").starts_with("does not lend anything to"));

    fs::write(lab.policy("site"), format!("{classes}[[lend]]\nusers = ['*']\ncores = 1")).unwrap();
    eventually("it lends", || refusal(&top, "--require resource=quick").is_empty());
    eventually("it publishes", || top.sord("profile site").text().contains("quick: 2 cores"));
    assert_eq!(refusal(&top, "--cores 2"), "lends at most 1 core at once");
    assert_eq!(
        refusal(&top, "--require resource=idle"),
        "has no machine that meets the job's requirements"
    );
    // A name that is hidden gets the answer that one which does not exist would.
    assert_eq!(refusal(&top, "--require node=secret-worker"), "node is site, needs secret-worker");
    assert!(refusal(&top, "--require kind=secret").starts_with("has no label kind"));

    let [first, second] = [(); 2].map(|()| top.sord("submit -- sleep 600").text());
    top.await_state(&first, "running");
    assert!(
        refusal(&top, "").contains("too little of that left") && top.job(&second)["node"].is_null()
    );
    top.sord(&format!("cancel {first}")).says(0, "");
    top.await_state(&second, "running");

    fs::write(lab.policy("site"), format!("{classes}[[lend]]\nusers = ['*']\ncoers = 4")).unwrap();
    eventually("it says why", || {
        gate.finding("policy")
            .contains("line 8: `coers`: there is no such key here; the nearest is `cores`")
    });
    assert_eq!(refusal(&top, "--cores 2"), "lends at most 1 core at once");

    let later =
        (jiff::Timestamp::now() + jiff::SignedDuration::from_hours(72)).strftime("%a").to_string();
    fs::write(
        lab.policy("site"),
        format!("publish = 'everything'\n[[lend]]\nusers = ['*']\nhours = '{later}'"),
    )
    .unwrap();
    eventually("it is closed", || refusal(&top, "").starts_with("lends nothing to"));
    eventually("it names its nodes", || {
        top.sord("profile site").text().contains("secret-worker: 2 cores")
    });
}

#[test]
fn a_job_leaves_its_domain_only_if_it_must_and_both_it_and_the_policy_allow() {
    let lab = Lab::new();
    let (top, gate, worker) = nested(&lab, OPEN, "");
    let _far = lab.join(&top, "far", "--label room=attic");
    top.await_neighbours(2);
    let node_of = |flags: &str| worker.sord(&format!("run {flags} -- printenv SORD_NODE"));
    node_of("--require room=attic").says(125, "has no label room");
    assert_eq!(node_of("--may-leave").text(), "secret-worker");
    assert_eq!(node_of("--may-leave --require room=attic").text(), "far");
    worker.sord("drain").says(0, "");
    assert_eq!(node_of("--may-leave --runtime 1s --deadline 5m").text(), "far");

    let user = me(&worker);
    eventually("the parent bills the domain", || {
        billed(&top, &format!("{user}@site")) > 0.0 && billed(&gate, &user) > 0.0
    });
    let jobs_above = || {
        let rows = top.sord(&format!("usage --json --user {user}@site")).json();
        rows[0]["jobs"].as_u64()
    };
    eventually("both jobs are counted", || jobs_above() == Some(2));
    node_of("--may-leave --array 1-1").says(0, "");
    eventually("an array is counted too", || jobs_above() == Some(3));
    worker.sord("undrain").says(0, "");
    gate.sord("drain").says(0, "");
    assert_eq!(refusal(&top, ""), "is draining");
    gate.sord("undrain").says(0, "");
    fs::write(lab.policy("site"), "publish = 'totals'").unwrap();
    eventually("it sends no job up", || gate.finding("policy").contains("lends nothing"));
    node_of("--may-leave --require room=attic").says(125, "to the parent pool");
}

#[test]
fn a_gateway_that_restarts_finds_its_job_again() {
    let lab = Lab::new();
    let (top, mut gate, _worker) = nested(
        &lab,
        &format!("shares = ['{}']\n{OPEN}", lab.work("").display()),
        &format!("--share {}", lab.work("").display()),
    );
    let wait = format!(
        "echo before; until [ -e {} ]; do sleep 0.1; done; echo after",
        lab.work("go").display()
    );
    let job = top.sord("submit").script(&wait).text();
    eventually("its output shows", || top.sord(&format!("logs {job}")).text() == "before");
    let inner = running_job(&gate);
    gate.stop(Signal::KILL);
    lab.write("go", "");
    gate.start(&format!("--cores 0 {}", lab.gateway_flags("site")));

    top.sord(&format!("wait {job}")).says(0, "");
    assert_eq!(top.sord(&format!("logs {job}")).text(), "before\nafter");
    let jobs = gate.sord("jobs --json").json();
    assert_eq!(
        (jobs.as_array().unwrap().len(), &jobs[0]["id"], &jobs[0]["attempts"]),
        (1, &inner["id"], &1.into())
    );
}

#[test]
fn a_loop_is_refused() {
    let lab = Lab::new();
    let (top, gate, _worker) = nested(&lab, "publish = 'totals'", "");
    let inmost = lab.gateway(lab.node("inmost"), (&gate, "inner"), OPEN, "");
    let circle = lab.node("circle").joined(&top.sord("invite").text());
    circle.sord("join --parent -").stdin(top.sord("invite").text()).says(1, "would make a loop");
    circle.sord("join --parent -").stdin(inmost.sord("invite").text()).says(0, "");
    circle.agent_command(&lab.gateway_flags("inner")).says(1, "would make a loop");
}

#[test]
fn a_job_that_is_handed_back_needs_no_retry_and_keeps_its_input() {
    let lab = Lab::new();
    let top = lab.found("top", "--cores 0");
    let gate = lab.gateway(lab.node("gate"), (&top, "site"), OPEN, "--cores 0 --bandwidth 1MiB");
    let worker = lab.join(&gate, "worker", "");
    gate.await_neighbours(1);
    lab.write("slow", crate::harness::noise(4 << 20));
    let mut run = top.sord("run --input slow -- cat").spawn();
    run.write_line("typed");
    let job = || top.sord("jobs --json").json()[0].clone();
    eventually("the domain has taken it", || job()["node"] == "site");
    worker.sord("drain").says(0, "");
    eventually("it is handed back", || job()["node"].is_null());
    worker.sord("undrain").says(0, "");
    assert_eq!(run.read_line(), "typed");
    drop(run.child.stdin.take());
    assert!(run.finish().status.success() && job()["attempts"] == 2);
}

#[test]
fn an_array_is_promised_only_what_the_hours_leave() {
    let lab = Lab::new();
    let at = |minutes| {
        (jiff::Timestamp::now() + jiff::SignedDuration::from_mins(minutes))
            .to_zoned_datetime(jiff::tz::TimeZone::system())
            .strftime("%H:%M")
            .to_string()
    };
    let (top, _gate, _worker) = nested(&lab, &format!("{OPEN}hours = '{}-{}'", at(-60), at(5)), "");
    top.sord("submit --array 1-1000 --runtime 2s --deadline 10h -- true").says(1, "deadline");
    assert!(refusal(&top, "--runtime 1h").starts_with("stops lending in"));
    let short = top.sord("run --json --array 1-6 --runtime 1s --deadline 1h -- true").json();
    assert!(short["promise"].is_object() && short["deadline_met"] == true, "{short}");
}

#[test]
fn a_job_resumes_from_its_checkpoint_inside_its_domain_and_no_output_is_garbled() {
    const SCRIPT: &str = "trap 'touch saved $SORD_CHECKPOINT_DONE' USR1; [ -e saved ] && echo resumed && exit; echo first; until [ -e saved ]; do sleep 0.1; done; sleep 1; echo after the checkpoint; sleep 600";
    let lab = Lab::new();
    let (top, gate, mut worker) = nested(&lab, OPEN, "");
    let job = top
        .sord("submit --checkpoint signal:USR1 --checkpoint-every 1h --retries 1 --lost-after 1s")
        .script(SCRIPT)
        .text();
    let log = || top.sord(&format!("logs {job}")).text();
    eventually("it has begun", || log() == "first");
    gate.sord("checkpoint").arg(running_job(&gate)["id"].as_str().unwrap()).says(0, "");
    eventually("it has gone on", || log().ends_with("checkpoint"));
    let _other = lab.join(&gate, "other", "");
    worker.stop(Signal::KILL);

    assert_eq!(top.sord(&format!("wait --json {job}")).json()["attempts"], 1);
    assert_eq!(log(), "first\nafter the checkpoint\nresumed");
}

#[test]
fn the_accounts_agree_on_a_job_that_has_moved_inside_its_domain() {
    const SCRIPT: &str = "trap 'touch saved $SORD_CHECKPOINT_DONE' USR1; [ -e saved ] && exit; seq 3000000 | cksum; while :; do sleep 0.1; done";
    let lab = Lab::new();
    let (top, gate, _worker) = nested(&lab, OPEN, "");
    let job =
        top.sord("submit --checkpoint signal:USR1 --checkpoint-every 1h").script(SCRIPT).text();
    eventually("it has worked", || !top.sord(&format!("logs {job}")).text().is_empty());
    let _other = lab.join(&gate, "other", "");
    gate.await_neighbours(2);
    gate.sord("migrate").arg(running_job(&gate)["id"].as_str().unwrap()).says(0, "");
    top.sord(&format!("wait {job}")).says(0, "");

    let user = me(&top);
    eventually("the accounts agree", || {
        let (above, below) = (billed(&top, &user), billed(&gate, &format!("{user}@parent")));
        above > 0.02 && (above - below).abs() < 0.002
    });
}

#[test]
fn the_accounts_agree_though_a_machine_that_was_given_up_comes_back() {
    let lab = Lab::new();
    let (top, mut gate, mut worker) = nested(&lab, OPEN, "");
    let job = top
        .sord("submit --retries 1 --lost-after 1s")
        .script("seq 3000000 | cksum; [ $SORD_ATTEMPT = 2 ] || sleep 600")
        .text();
    eventually("it has worked", || !top.sord(&format!("logs {job}")).text().is_empty());
    let _other = lab.join(&gate, "other", "");
    worker.stop(Signal::KILL);
    top.sord(&format!("wait {job}")).says(0, "");
    gate.stop(Signal::TERM);
    gate.start(&format!("--cores 0 {}", lab.gateway_flags("site")));
    worker.start("");

    let user = me(&top);
    eventually("the domain bears the loss", || billed(&gate, "(given up)") > 0.0);
    eventually("the accounts agree", || {
        billed(&top, &user) > 0.0 && billed(&top, &user) == billed(&gate, &format!("{user}@parent"))
    });
}
