//! What a node costs while nothing happens, in a pool of sixteen.

use std::{fs, thread, time::Duration};

use nix::{time::ClockId, unistd::Pid};

use crate::{
    bids::pool,
    harness::{Lab, eventually},
    measure::{Target, bytes_sent, row},
    rivals::{self, Serf, Server, command},
};

const SIZE: u16 = 16;
/// Until joining has died down.
const SETTLING: Duration = Duration::from_secs(40);
const MEASURING: Duration = Duration::from_secs(60);
/// The fields of `smaps_rollup`, with what each means.
const MEMORY: [(&str, &str); 3] = [
    ("Rss:", "resident"),
    ("Pss:", "shared pages counted once"),
    ("Anonymous:", "not backed by a file"),
];

/// For each node.
struct Cost {
    percent: f64,
    bytes_a_second: f64,
    /// In MiB, of a node whose binary no other uses.
    memory: [f64; 3],
}

pub(crate) fn run() {
    let (ours, theirs) = (of_sord(), of_serf());
    for (measure, (_, meaning)) in MEMORY.iter().enumerate() {
        let peer = ("Serf and node_exporter", theirs.memory[measure]);
        row(
            &format!("idle memory, {meaning}"),
            "MiB",
            ours.memory[measure],
            peer,
            Target::AtMost(0.5),
        );
    }
    row(
        "idle processor time",
        "ms/s",
        ours.percent * 10.0,
        ("Serf", theirs.percent * 10.0),
        Target::AtMost(0.5),
    );
    row(
        "idle traffic",
        "B/s",
        ours.bytes_a_second,
        ("Serf", theirs.bytes_a_second),
        Target::AtMost(1.0),
    );
}

/// The last node has run a job and been scraped, as node_exporter is.
fn of_sord() -> Cost {
    let lab = Lab::alone();
    let mut nodes = pool(&lab, SIZE - 1);
    let mut last = lab.node("last").joined(&nodes[0].sord("invite").text());
    rivals::run(command("cp").arg(&last.program).arg(lab.path("copy")));
    last.program = lab.path("copy");
    let last = last.started("--http 127.0.0.1:0");
    nodes[0].sord("run --require node=last -- true").exits(0);
    assert!(scrape(&last.status("http")));
    let one = last.pid();
    nodes.push(last);
    thread::sleep(SETTLING);
    cost(&nodes.iter().flat_map(|node| family(node.pid())).collect::<Vec<_>>(), &family(one))
}

fn of_serf() -> Cost {
    let lab = Lab::alone();
    let serf = Serf::start(&lab, SIZE);
    let exporter =
        Server::start(&mut command("prometheus-node-exporter --web.listen-address=127.0.0.1:9100"));
    eventually("node_exporter answers", || scrape("127.0.0.1:9100"));
    thread::sleep(SETTLING / 4);
    let agents: Vec<u32> = serf.0.iter().map(Server::pid).collect();
    cost(&agents, &[agents[agents.len() - 1], exporter.pid()])
}

fn cost(all: &[u32], one: &[u32]) -> Cost {
    let before = (cpu(all), bytes_sent());
    thread::sleep(MEASURING);
    let node_seconds = MEASURING.as_secs_f64() * f64::from(SIZE);
    Cost {
        percent: 100.0 * (cpu(all) - before.0) / node_seconds,
        bytes_a_second: (bytes_sent() - before.1) / node_seconds,
        memory: MEMORY.map(|(field, _)| one.iter().map(|pid| mebibytes(*pid, field)).sum()),
    }
}

fn scrape(address: &str) -> bool {
    let client = ureq::Agent::config_builder().proxy(None).build().new_agent();
    let answer = client.get(format!("http://{address}/metrics")).call();
    answer.and_then(|mut answer| answer.body_mut().read_to_string()).is_ok()
}

/// A process and all its descendants.
fn family(pid: u32) -> Vec<u32> {
    let threads = fs::read_dir(format!("/proc/{pid}/task")).into_iter().flatten().flatten();
    let lists: String =
        threads.flat_map(|it| fs::read_to_string(it.path().join("children"))).collect();
    [pid]
        .into_iter()
        .chain(lists.split_whitespace().flat_map(|child| family(child.parse().unwrap())))
        .collect()
}

fn cpu(pids: &[u32]) -> f64 {
    let clock = |pid: &u32| ClockId::pid_cpu_clock_id(Pid::from_raw(*pid as i32)).unwrap();
    pids.iter().map(|pid| Duration::from(clock(pid).now().unwrap()).as_secs_f64()).sum()
}

fn mebibytes(pid: u32, field: &str) -> f64 {
    let rollup = fs::read_to_string(format!("/proc/{pid}/smaps_rollup")).unwrap();
    let line = rollup.lines().find_map(|line| line.strip_prefix(field)).unwrap();
    line.split_whitespace().next().unwrap().parse::<f64>().unwrap() / 1024.0
}
