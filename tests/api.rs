//! The HTTP API and the metrics, as a meta-scheduler and Prometheus use them.

use std::{
    io::{Read, Write},
    net::{TcpStream, UdpSocket},
    process::{Command, Stdio},
};

use serde_json::json;

use crate::harness::{Api, Lab, noise, parse};

#[test]
fn a_meta_scheduler_takes_a_chosen_bid_and_follows_the_job() {
    let lab = Lab::new();
    let a = lab.found("a", "--http 127.0.0.1:0");
    let _b = lab.join(&a, "b", "");
    let api = Api::of(&a);
    let digest = blake3::hash(b"b\na\n").to_string();
    assert_eq!(api.call("PUT", &format!("/v1/files/{digest}"), b"b\na\n").0, 204);
    let mut job = json!({
        "command": ["sh", "-c", "sort list >sorted; echo $SORD_NODE"],
        "inputs": [{ "type": "file", "path": "list", "digest": digest, "size": 4 }],
        "runtime": 1, "deadline": 3600,
    });

    let worst = api.post("/v1/bids", &job)["bids"][1].clone();
    job["node"] = worst["node_id"].clone();
    let path = format!("/v1/jobs/{}", api.post("/v1/jobs", &job)["id"].as_str().unwrap());
    assert_eq!(api.get(&format!("{path}/logs/stdout?follow=true")).trim(), worst["node"]);
    assert_eq!(parse(&api.get(&format!("{path}?wait=60")))["deadline_met"], true);
    let sorted = parse(&api.get(&format!("{path}/files")))[0]["digest"].clone();
    assert_eq!(api.get(&format!("{path}/files/{}", sorted.as_str().unwrap())), "a\nb\n");

    let description = parse(&api.get("/openapi.json"));
    assert!(description["paths"]["/v1/jobs/{id}/logs/{stream}"]["get"].is_object());
    assert!(description["components"]["schemas"]["Bid"]["properties"]["confidence"].is_object());
}

#[test]
fn over_tcp_only_a_live_token_counts_and_it_is_no_admin() {
    let lab = Lab::new();
    let a = lab.found("a", "--http 127.0.0.1:0");
    let api = Api::of(&a);
    assert_eq!(api.call("POST", "/v1/invitations", br#"{"role":"admin","expires":60}"#).0, 403);

    let id = a.sord("token list --json").json()[0]["id"].clone();
    a.sord("token revoke").arg(id.as_str().unwrap()).exits(0);
    assert_eq!(api.call("GET", "/v1/jobs", b"").0, 401);
    assert_eq!(api.get("/healthz"), "ok\n");
}

#[test]
fn a_user_sees_only_their_own_alerts_and_can_act_on_none() {
    let lab = Lab::new();
    let a = lab.found("a", "--http 127.0.0.1:0");
    lab.write("edit.sh", "echo >>edit.sh");
    a.sord("run -- sh edit.sh").exits(0);
    let owner = Api::of(&a);
    let ada = Api { token: a.sord("token create --user ada").text(), ..Api::of(&a) };

    let alert = &parse(&owner.get("/v1/alerts"))[0];
    assert_eq!(alert["kind"], "swapped_binary");
    assert_eq!(ada.get("/v1/alerts"), "[]");
    let [id, job] = ["id", "job"].map(|field| alert[field].as_str().unwrap());
    for path in [format!("/v1/alerts/{id}/confirm"), format!("/v1/jobs/{job}/resume")] {
        assert_eq!(owner.call("POST", &path, b"").0, 403);
    }
    assert_eq!(owner.call("GET", "/v1/watches", b"").0, 403);
}

#[test]
fn bad_requests_and_frames_get_an_error_and_harm_nothing() {
    let lab = Lab::new();
    let a = lab.found("a", "--http 127.0.0.1:0");
    let api = Api::of(&a);
    let escaping = r#"{"command":["true"],"inputs":[{"type":"folder","path":"../x"}]}"#;
    let unsent = format!(
        r#"{{"command":["true"],"inputs":[{{"type":"file","path":"x","size":1,"digest":"{}"}}]}}"#,
        "0".repeat(64)
    );
    for (body, words) in [
        ("{", "EOF"),
        (r#"{"command":["true"],"dedline":5}"#, "unknown field `dedline`"),
        (r#"{"command":["true"],"deadline":-1}"#, "deadline must be more than 0"),
        (r#"{"command":["true"],"runtime":1e300}"#, "at most 10 years"),
        (r#"{"command":["a\u0000"]}"#, "NUL"),
        (r#"{"command":[]}"#, "no command"),
        (escaping, "not a plain relative path"),
        (&unsent, "has not been sent"),
        (&"[".repeat(100_000), ""),
    ] {
        let (status, problem) = api.call("POST", "/v1/jobs", body.as_bytes());
        assert!(
            status == 400 && parse(&problem)["error"].as_str().unwrap().contains(words),
            "{problem}"
        );
    }
    assert!(
        api.call("PUT", &format!("/v1/files/{}", "1".repeat(64)), b"x")
            .1
            .contains("does not match its hash")
    );

    let peers = a.status("listen");
    UdpSocket::bind("127.0.0.1:0").unwrap().send_to(&noise(1200), &peers).unwrap();
    let mut stranger = TcpStream::connect(&peers).unwrap();
    stranger.write_all(&noise(4096)).unwrap();
    assert!(stranger.read_to_end(&mut Vec::new()).map_or(true, |told| told < 64));
    assert_eq!(a.sord("run -- echo alive").text(), "alive");
}

#[test]
fn metrics_count_jobs_and_show_nothing_of_them() {
    let lab = Lab::new();
    let a = lab.found("a", "--http 127.0.0.1:0");
    let api = Api { token: String::new(), ..Api::of(&a) };
    let series = api.get("/metrics").lines().count();
    for name in ["secret-1", "secret-2", "secret-3"] {
        a.sord(&format!("run --name {name} --runtime 1s --deadline 1h -- echo {name}")).exits(0);
    }
    let metrics = api.get("/metrics");
    assert!(metrics.contains("sord_jobs_ended_total{state=\"succeeded\"} 3\n"), "{metrics}");
    assert!(metrics.contains("sord_deadlines_total{result=\"met\"} 3\n"));
    assert!(metrics.lines().count() == series && !metrics.contains("secret"));
}

#[test]
#[ignore = "needs Prometheus's promtool"]
fn promtool_finds_no_fault_in_the_metrics() {
    let lab = Lab::new();
    let a = lab.found("a", "--http 127.0.0.1:0");
    let mut promtool =
        Command::new("promtool").args(["check", "metrics"]).stdin(Stdio::piped()).spawn().unwrap();
    promtool.stdin.take().unwrap().write_all(Api::of(&a).get("/metrics").as_bytes()).unwrap();
    assert!(promtool.wait().unwrap().success());
}
