//! The processor time of one scrape, against node_exporter's: `cargo bench --bench scrape`.
//!
//! Each is scraped in turn over a kept connection, as Prometheus does. It needs Debian's
//! `prometheus-node-exporter`.

#![cfg(test)]

#[path = "../harness/mod.rs"]
#[expect(dead_code, unused_imports, reason = "the tests use the rest of it")]
mod harness;

use std::{
    fs,
    net::TcpListener,
    process::{Command, Stdio},
};

use harness::{Lab, eventually};

const ROUNDS: u32 = 5;
const SCRAPES: u32 = 200;

fn main() {
    let lab = Lab::alone();
    let a = lab.found("a", "--http 127.0.0.1:0");
    let b = lab.join(&a, "b", "");
    let address = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
    let mut exporter = Command::new("prometheus-node-exporter");
    let mut exporter = exporter
        .arg(format!("--web.listen-address={address}"))
        .stderr(Stdio::null())
        .spawn()
        .unwrap();

    let own = format!("http://{}/metrics", a.status("http"));
    let targets = [
        ("node_exporter", format!("http://{address}/metrics"), vec![exporter.id()]),
        ("sord, directly", own.clone(), vec![a.pid()]),
        (
            "sord, relayed, on both nodes",
            format!("{own}?node={}", b.status("node_id")),
            vec![a.pid(), b.pid()],
        ),
    ];
    let client = ureq::Agent::config_builder().proxy(None).build().new_agent();
    let scrape = |url: &str| {
        client.get(url).call().and_then(|mut answer| answer.body_mut().read_to_string())
    };
    eventually("all answer", || targets.iter().all(|(_, url, _)| scrape(url).is_ok()));

    let mut spent = [0.0; 3];
    for _ in 0..ROUNDS {
        for ((_, url, processes), spent) in targets.iter().zip(&mut spent) {
            *spent -= processes.iter().map(cpu_millis).sum::<f64>();
            (0..SCRAPES).for_each(|_| drop(scrape(url).unwrap()));
            *spent += processes.iter().map(cpu_millis).sum::<f64>();
        }
    }
    exporter.kill().and_then(|()| exporter.wait()).unwrap();
    for ((name, ..), millis) in targets.iter().zip(spent) {
        println!(
            "{name:30} {:6.2} ms a scrape, {:.3} of node_exporter's",
            millis / f64::from(ROUNDS * SCRAPES),
            millis / spent[0]
        );
    }
}

fn cpu_millis(process: &u32) -> f64 {
    let stat = fs::read_to_string(format!("/proc/{process}/stat")).unwrap();
    let times = stat.rsplit_once(") ").unwrap().1.split(' ').skip(11).take(2);
    times.map(|ticks| ticks.parse::<f64>().unwrap()).sum::<f64>() * 1000.0
        / rustix::param::clock_ticks_per_second() as f64
}
