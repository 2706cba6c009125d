//! Past a limit comes a quick refusal, and one noisy user holds up no other.

use std::{
    io::{Read, Write},
    net::TcpStream,
    sync::atomic::{AtomicBool, Ordering},
    thread,
};

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use serde_json::json;

use crate::harness::{Api, Lab};

/// Sends the head of a request, and none of its body.
fn begin(api: &Api, request: &str, length: usize) -> TcpStream {
    let mut stream = TcpStream::connect(&api.address).unwrap();
    let head = format!("authorization: Bearer {}\r\ncontent-length: {length}", api.token);
    write!(stream, "{request} HTTP/1.1\r\nhost: sord\r\n{head}\r\n\r\n").unwrap();
    stream
}

fn status_of(stream: &mut TcpStream) -> String {
    let mut line = [0; 12];
    stream.read_exact(&mut line).unwrap();
    String::from_utf8_lossy(&line[9..]).into()
}

#[test]
fn what_is_too_large_is_refused_by_name() {
    let lab = Lab::new();
    let a = lab.found("a", "--http 127.0.0.1:0");
    let api = Api::of(&a);
    let before = a.peak_memory();
    assert_eq!(status_of(&mut begin(&api, "POST /v1/jobs", 1 << 40)), "413");
    for (job, words) in [
        (json!({ "command": ["x".repeat(2 << 20)] }), "over the limit of 1048576"),
        (json!({ "command": ["true"], "name": "x".repeat(257) }), "over the limit of 256"),
        (json!({ "command": ["true"], "retries": 101 }), "over the limit of 100"),
        (
            json!({ "command": ["true"], "require": (0..600).map(|n| format!("k{n}=v")).collect::<Vec<_>>() }),
            "over the limit of 512",
        ),
    ] {
        let error = api.post("/v1/jobs", &job)["error"].to_string();
        assert!(error.contains(words), "{error:.300}");
    }
    assert_eq!(api.call("POST", "/v1/bids", &[b'['; 100_000]).0, 400);
    assert!(a.peak_memory() < before + 40);

    lab.write("large.toml", "# padding\n".repeat(300_000));
    a.sord("submit large.toml").says(2, "over the limit of 2 MiB");
    lab.write("deep.toml", format!("env = {}", "[".repeat(100_000)));
    a.sord("submit deep.toml").says(2, "deep.toml");
    let labels: String = (0..65).map(|label| format!(" --label k{label}=v")).collect();
    lab.node("b").agent_command(&labels).says(2, "64 labels");
}

#[test]
fn a_user_who_hogs_connections_uploads_and_turns_holds_up_nobody_else() {
    let Rlimit { maximum, .. } = getrlimit(Resource::Nofile);
    setrlimit(
        Resource::Nofile,
        Rlimit { current: maximum.min(Some(65_536)).or(Some(65_536)), maximum },
    )
    .unwrap();
    let lab = Lab::new();
    let a = lab.found("a", "--cores 0 --http 127.0.0.1:0");
    let _b = lab.join(&a, "b", "");
    let noisy = Api { token: a.sord("token create --user noisy").text(), ..Api::of(&a) };

    let mut held: Vec<_> = (0..1500).map(|_| TcpStream::connect(&noisy.address).unwrap()).collect();
    for number in 0..4096 {
        let mut stream = begin(&noisy, "GET /v1/status", 0);
        assert_eq!(status_of(&mut stream), "200");
        let stalled = ["POST /v1/files", "POST /v1/jobs"][number % 2];
        let head = format!("authorization: Bearer {}\r\ncontent-length: 60000000", noisy.token);
        write!(stream, "{stalled} HTTP/1.1\r\nhost: sord\r\n{head}\r\n\r\n").unwrap();
        held.push(stream);
    }
    let (status, said) = noisy.call("GET", "/v1/status", b"");
    assert!(
        status == 429 && said.contains("noisy is over the limit of 4096 connections"),
        "{said}"
    );

    lab.write("data", "from the quiet user");
    assert_eq!(a.sord("run -- cat data").text(), "from the quiet user");
    assert!(Api::of(&a).get("/metrics").contains("sord_neighbours"));
    assert!(a.peak_memory() < 400, "{} MiB", a.peak_memory());
}

#[test]
fn a_client_that_floods_the_pool_with_questions_starves_no_job_and_no_heartbeat() {
    let lab = Lab::alone();
    let (a, _b) = lab.pair("");
    let client = lab.node("noisy").joined(&a.sord("invite --role client --user noisy").text());
    let client = client.started("--http 127.0.0.1:0");
    let (api, is_over) = (Api::of(&client), AtomicBool::new(false));
    let mut run = a.sord("run").script("echo ready; read word").spawn();
    assert_eq!(run.read_line(), "ready");

    thread::scope(|scope| {
        for _ in 0..32 {
            scope.spawn(|| {
                while !is_over.load(Ordering::Relaxed) {
                    api.post("/v1/bids", &json!({ "require": ["site=nowhere"] }));
                }
            });
        }
        let outcomes: Vec<_> =
            (0..50).map(|_| a.sord("run -- sleep 0.1").output().status).collect();
        is_over.store(true, Ordering::Relaxed);
        assert!(outcomes.iter().all(|status| status.success()));
    });
    run.write_line("end");
    let output = run.finish();
    assert!(output.status.success() && output.stderr.is_empty(), "{output:?}");
}
