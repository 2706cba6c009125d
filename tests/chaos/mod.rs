//! Sixteen hosts under fire. What ran is judged by the traces that the jobs themselves left.

mod traces;

use std::{
    env, fs,
    process::{Command, Stdio},
    sync::{
        Mutex,
        atomic::{AtomicUsize, Ordering},
    },
    thread,
    time::{Duration, Instant},
};

use rand::{RngExt, SeedableRng, rngs::Xoshiro256PlusPlus, seq::IteratorRandom};
use rustix::process::Signal;
use serde_json::Value;

use self::traces::{Answer, Traces};
use crate::harness::{Lab, Lan, Node, eventually, eventually_within, set_mode};

const HOSTS: usize = 16;
/// The last hosts are clients, which hand their jobs over.
const CLIENTS: usize = 2;
/// Unless `SORD_CHAOS_JOBS` says otherwise.
const JOBS: usize = 256;
const LOSS: &str = "iifname != lo numgen random mod 10 0 drop";

struct Pool {
    nodes: Vec<Mutex<Node>>,
    hosts: Vec<u32>,
    flags: String,
}

impl Pool {
    fn form(lab: &Lab, lan: &mut Lan, flags: String) -> Self {
        let hosts: Vec<u32> = (0..HOSTS).map(|_| lan.host()).collect();
        let founder = lab.node("n00").on_host(hosts[0]).started(&flags);
        let [member, client] = ["member", "client --user guest"]
            .map(|role| founder.sord(&format!("invite --role {role}")).text());
        let others = (1..HOSTS).map(|number| {
            let token = if number < HOSTS - CLIENTS { &member } else { &client };
            lab.node(&format!("n{number:02}")).on_host(hosts[number]).joined(token).started(&flags)
        });
        let nodes =
            [founder].into_iter().chain(others.collect::<Vec<_>>()).map(Mutex::new).collect();
        let pool = Self { nodes, hosts, flags };
        eventually("all are there", || pool.json(0, "nodes").as_array().unwrap().len() == HOSTS);
        pool
    }

    fn json(&self, node: usize, line: &str) -> Value {
        let call = self.nodes[node].lock().unwrap().sord(&format!("{line} --json"));
        call.json()
    }

    /// Two jobs fit a node's memory, and four its cores. Half may be retried, and some of the rest
    /// are soon given up.
    fn submit(&self, traces: &Traces, tag: usize) -> Answer {
        let terms =
            ["", "--lost-after 2s", "--retries 2 --lost-after 2s", "--retries 2 --deadline 1h"];
        let flags = format!("submit --cores 0.25 --memory 100MiB --input data {}", terms[tag % 4]);
        let keeper = tag / 4 % HOSTS;
        let call = self.nodes[keeper].lock().unwrap().sord(&flags);
        let output = call.script(&traces.script(tag)).output();
        let [id, said] = [output.stdout, output.stderr].map(|it| String::from_utf8(it).unwrap());
        match output.status.success() {
            true => Answer::Taken {
                keeper,
                id: id.trim().into(),
                retries: if tag % 4 < 2 { 0 } else { 2 },
            },
            false if said.contains("may have been taken") => Answer::Unknown,
            false => Answer::Refused,
        }
    }

    /// Kills an agent, for a moment or for longer than a job waits, or draws a new partition.
    fn strike(&self, rng: &mut Xoshiro256PlusPlus) {
        if rng.random_ratio(1, 4) {
            let size = rng.random_range(0..=HOSTS / 2);
            return self.partition(&(0..HOSTS).sample(rng, size), &[LOSS]);
        }
        let node = &self.nodes[rng.random_range(0..HOSTS)];
        node.lock().unwrap().stop(Signal::KILL);
        thread::sleep(Duration::from_millis([0, 0, 300, 5000][rng.random_range(0..4)]));
        node.lock().unwrap().launch(&self.flags);
    }

    fn partition(&self, island: &[usize], rules: &[&str]) {
        for (number, host) in self.hosts.iter().enumerate() {
            let apart =
                (0..HOSTS).filter(|other| island.contains(other) != island.contains(&number));
            let walls: Vec<_> =
                apart.map(|it| format!("ip saddr 10.76.73.{} drop", it + 1)).collect();
            let all: Vec<&str> =
                walls.iter().map(|it| &**it).chain(rules.iter().copied()).collect();
            Lan::filter(*host, &all);
        }
    }

    /// Of the aggregator's records, all of one kind.
    fn records(&self, kind: &str) -> Vec<Value> {
        let socket = self.nodes[0].lock().unwrap().state.join("agent.sock");
        let (mut records, mut after) = (Vec::new(), String::new());
        loop {
            let mut curl = Command::new("curl");
            curl.arg("--silent").arg("--unix-socket").arg(&socket);
            let output = curl.arg(format!("http://sord/v1/records?kind={kind}{after}")).output();
            let page: Value = serde_json::from_slice(&output.unwrap().stdout).unwrap();
            records.extend(page["records"].as_array().unwrap_or_else(|| panic!("{page}")).clone());
            let Some(next) = page["next"].as_str() else { return records };
            after = format!("&after={next}");
        }
    }
}

#[test]
#[ignore = "needs root, iproute2, nftables and curl"]
fn jobs_keep_every_guarantee_through_kills_partitions_and_loss() {
    let jobs = env::var("SORD_CHAOS_JOBS").map_or(JOBS, |jobs| jobs.parse().unwrap());
    let (lab, mut lan) = (Lab::alone(), Lan::new());
    let folder = lab.path("traces");
    fs::create_dir(&folder).unwrap();
    set_mode(&folder, 0o777);
    lab.write("data", "an input");
    let pool =
        Pool::form(&lab, &mut lan, format!("--memory 256MiB --share {}:rw", folder.display()));
    let traces = Traces::in_folder(&folder);

    pool.partition(&[], &[LOSS]);
    let (answers, taken) = (Mutex::new(Vec::new()), AtomicUsize::new(0));
    let (tags, mut faults) = (AtomicUsize::new(0), 0);
    thread::scope(|scope| {
        let submit = || {
            while taken.load(Ordering::Relaxed) < jobs {
                let tag = tags.fetch_add(1, Ordering::Relaxed);
                let answer = pool.submit(&traces, tag);
                taken.fetch_add(matches!(answer, Answer::Taken { .. }).into(), Ordering::Relaxed);
                answers.lock().unwrap().push((tag, answer));
            }
        };
        let users: Vec<_> = (0..24).map(|_| scope.spawn(submit)).collect();
        let mut rng = Xoshiro256PlusPlus::seed_from_u64(1);
        while !users.iter().all(|user| user.is_finished()) {
            pool.strike(&mut rng);
            faults += 1;
            thread::sleep(Duration::from_millis(300));
        }
    });
    pool.partition(&[], &[]);

    let mut jobs: Vec<Vec<Value>> = Vec::new();
    eventually_within(Duration::from_secs(400), "every job has ended, and none is held", || {
        let listed =
            (0..HOSTS).map(|node| pool.json(node, "jobs --all").as_array().unwrap().clone());
        jobs = listed.collect();
        thread::sleep(Duration::from_secs(1));
        jobs.iter().flatten().all(|job| job["ended_at"].is_number())
            && (0..HOSTS).all(|node| pool.json(node, "status")["jobs"] == 0)
    });
    let log_of =
        |keeper: usize, id: &str| pool.nodes[keeper].lock().unwrap().sord("logs").arg(id).text();
    let answers = answers.into_inner().unwrap();
    let summary = traces.check_jobs(&answers, &jobs, log_of);
    traces.check_memory(2);
    for node in &pool.nodes[..HOSTS - CLIENTS] {
        eventually("its records are delivered", || {
            node.lock().unwrap().finding("ledger").starts_with("ok")
        });
    }
    traces.check_accounts(&jobs, &pool.records("completed"), &pool.json(0, "usage"));
    pool.nodes[0].lock().unwrap().sord("audit").exits(0);
    println!("{faults} faults; {summary}");
}

#[test]
#[ignore = "needs root, iproute2 and nftables"]
fn with_every_core_busy_no_healthy_node_is_suspected_and_a_vanished_one_is_missed_in_five_seconds()
{
    let (lab, mut lan) = (Lab::alone(), Lan::new());
    let pool = Pool::form(&lab, &mut lan, String::new());
    let hogs = (0..4 * thread::available_parallelism().unwrap().get()).map(|_| {
        Command::new("timeout")
            .args(["60", "sha256sum", "/dev/zero"])
            .stdout(Stdio::null())
            .spawn()
            .unwrap()
    });
    let hogs: Vec<_> = hogs.collect();
    let submit = |number| {
        let line = format!("submit --require node=n{number:02} -- sha256sum /dev/zero");
        pool.nodes[0].lock().unwrap().sord(&line).text()
    };
    let ids: Vec<String> = (1..HOSTS - CLIENTS).map(submit).collect();
    let are_running =
        || pool.json(0, "jobs").as_array().unwrap().iter().all(|it| it["state"] == "running");
    eventually("all run", are_running);

    // For longer than it takes to bury a node.
    let since = Instant::now();
    while since.elapsed() < Duration::from_secs(25) {
        let nodes = pool.json(0, "nodes");
        assert!(nodes.as_array().unwrap().iter().all(|node| node["jobs"].is_number()), "{nodes}");
        assert!(are_running());
        thread::sleep(Duration::from_millis(250));
    }

    Lan::filter(pool.hosts[1], &["drop"]);
    let vanished = Instant::now();
    pool.nodes[0].lock().unwrap().await_state(&ids[0], "unreachable");
    let noticed = vanished.elapsed();
    for mut hog in hogs {
        rustix::process::kill_process(rustix::process::Pid::from_child(&hog), Signal::TERM)
            .unwrap();
        hog.wait().unwrap();
    }
    println!("noticed in {noticed:.1?}");
    assert!(noticed < Duration::from_secs(5));
}
