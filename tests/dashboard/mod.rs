//! The dashboard in a real browser, and the routes that it rests on.

use std::process::Command;

use serde_json::{Value, json};

use crate::harness::{Api, Lab, eventually, number, parse, project};

const HTTP: &str = "--cores 0 --http 127.0.0.1:0";

#[test]
#[ignore = "needs Node.js, Chromium and `npm ci`"]
fn it_works_in_chromium() {
    let lab = Lab::new();
    let keeper = lab.found("lab-1", HTTP);
    let _workers = [("lab-2", "paris"), ("lab-3", "oslo")]
        .map(|(name, site)| lab.join(&keeper, name, &format!("--cores 1 --label site={site}")));
    keeper.await_neighbours(2);
    let script = project().join("tests/dashboard/browser.js");
    let mut node = Command::new("node");
    node.arg(script).current_dir(lab.work(""));
    node.env("SORD", &keeper.program).env("SORD_STATE", &keeper.state);
    let output = node.output().expect("this test needs Node.js");
    let [stdout, stderr] = [&output.stdout, &output.stderr].map(|it| String::from_utf8_lossy(it));
    assert!(output.status.success(), "{stdout}\n{stderr}");
}

#[test]
fn its_token_sees_what_its_maker_does_administers_nothing_and_expires() {
    let lab = Lab::new();
    let node = lab.found("a", "--http 127.0.0.1:0");
    let api_of = |line| {
        let url = node.sord(line).text();
        let (address, token) = url.trim_start_matches("http://").split_once("/#token=").unwrap();
        Api { address: address.into(), token: token.into() }
    };
    let (brief, admins) = (api_of("ui --expires 1s"), api_of("ui"));
    let token = node.sord("token create --user ada").text();
    let adas = Api { token, address: admins.address.clone() };
    node.sord("run -- true").exits(0);
    let flow = adas.post("/v1/jobs", &json!({ "tasks": [{ "name": "a", "command": ["true"] }] }));
    let tasks = format!("/v1/jobs/{}/tasks", flow["id"].as_str().unwrap());

    let seen = |api: &Api| parse(&api.get("/v1/jobs")).as_array().unwrap().len();
    assert_eq!((seen(&admins), seen(&adas)), (2, 1));
    assert_eq!(admins.call("PUT", "/v1/drain", br#"{"draining": true}"#).0, 403);
    assert_eq!(admins.call("POST", "/v1/tokens", b"{}").0, 403);
    assert_eq!(admins.call("POST", &tasks, b"[]").0, 403);
    assert!(!admins.get("/v1/tokens").contains("ada"));
    eventually("the brief one expires", || brief.call("GET", "/v1/jobs", b"").0 == 401);
    assert_eq!(node.sord("token list --json").json().as_array().unwrap().len(), 2);
    lab.found("b", "").sord("ui").says(1, "--http off");
}

#[test]
fn a_plan_and_partial_results_show_a_job_only_to_those_who_may_see_it() {
    let lab = Lab::new();
    let a = lab.found("a", HTTP);
    let b = lab.join(&a, "b", "--cores 1 --http 127.0.0.1:0");
    a.await_neighbours(1);
    let (own, at_b) = (Api::of(&a), Api::of(&b));
    let token = a.sord("token create --user ada").text();
    let adas = Api { token, address: own.address.clone() };
    lab.write("input", "sent");
    let submit = a.sord("submit --name fit --input input --runtime 10m --deadline 2h");
    let id = submit.script("sleep 0.1; ln -s /etc/passwd link; echo half > out; sleep 600").text();

    let partials = format!("/v1/jobs/{id}/partials");
    eventually("it has written", || own.call("GET", &partials, b"").1.contains("\"size\":5"));
    assert_eq!(parse(&own.get(&partials)).as_array().unwrap().len(), 1);
    let read = |api: &Api, query| api.call("GET", &format!("/v1/jobs/{id}/partial?{query}"), b"");
    assert_eq!(read(&own, "path=out&offset=2"), (200, "lf\n".into()));
    assert_eq!([read(&own, "path=link").0, read(&own, "path=../record").0], [404; 2]);
    assert_eq!(read(&adas, "path=out").0, 404);

    let overlay = parse(&own.get("/v1/overlay"));
    assert_eq!(overlay["links"], json!([{ "from": 0, "to": 1, "near": true }]));
    let plan = |api: &Api| parse(&api.get(&format!("/v1/nodes/{}/plan", b.status("node_id"))));
    let span = &plan(&own)["spans"][0];
    assert_eq!([&span["job"], &span["name"], &span["kind"]], [&*id, "fit", "promise"]);
    assert!((7000.0..=7200.0).contains(&number(span, "due")), "{span}");
    for stranger in [&adas, &at_b] {
        let span = &plan(stranger)["spans"][0];
        assert_eq!(
            [&span["job"], &span["name"], &span["cores"]],
            [&Value::Null, &Value::Null, &json!(1.0)]
        );
    }
    eventually("it has a spot load", || plan(&own)["load"][0]["outside"].is_number());
}
