//! Half an hour of steady jobs, and then each command's speed: `cargo bench --bench soak`.
//!
//! Two pools each have a node that keeps jobs and a node that runs them. One gets 100,000 jobs, and
//! the other 100. Commands are then timed on the two in turn. `-- N` gives the first pool N jobs.

#![cfg(test)]

#[path = "../harness/mod.rs"]
#[expect(dead_code, unused_imports, reason = "the tests use the rest of it")]
mod harness;

use std::{
    env, fs,
    sync::atomic::{AtomicU32, Ordering},
    thread,
    time::{Duration, Instant},
};

use harness::{Lab, Node};

const PERIOD: Duration = Duration::from_millis(18);
const USERS: usize = 6;
const READINGS: u32 = 10;
const TIMINGS: usize = 101;

fn main() {
    let jobs = env::args().find_map(|word| word.parse().ok()).unwrap_or(100_000);
    let labs = [Lab::new(), Lab::new()];
    let [(young, _worker), (old, worker)] = labs.each_ref().map(|lab| lab.pair("--cores 4"));
    labs.iter().for_each(|lab| lab.write("input", "1\n"));
    let firsts = [&young, &old].map(|node| node.sord("submit -- echo first").text());
    run_steadily(&young, 100);

    println!(
        "  jobs  minutes   keeper: MiB  descriptors  threads   worker: MiB  descriptors  threads"
    );
    let began = Instant::now();
    for reading in 1..=READINGS {
        run_steadily(&old, jobs / READINGS);
        let (done, minutes) = (jobs / READINGS * reading, began.elapsed().as_secs_f64() / 60.0);
        println!("{done:6} {minutes:8.1} {} {}", weight(&old), weight(&worker));
    }

    println!("\n{:16} {:>12} {:>12}  ratio", "median, ms", "100 jobs", format!("{jobs} jobs"));
    let lines = "status,nodes,bid,show ID,logs ID,jobs,jobs --json,apps,usage,usage --since 7d,\
                 alerts,doctor,submit -- true,run -- true";
    for line in lines.split(',') {
        let pools = [(&young, &firsts[0]), (&old, &firsts[1])];
        let [few, many] = in_turn(pools.map(|(node, id)| (node, line.replace("ID", id))));
        println!("{line:16} {few:12.2} {many:12.2} {:6.2}", many / few);
    }
}

/// One job in ten has an input and prints it. Each has a name and arguments of its own.
fn run_steadily(keeper: &Node, jobs: u32) {
    static NUMBER: AtomicU32 = AtomicU32::new(0);
    let (began, first) = (Instant::now(), NUMBER.load(Ordering::Relaxed));
    let next = || {
        let take = |number| (number < first + jobs).then_some(number + 1);
        NUMBER.try_update(Ordering::Relaxed, Ordering::Relaxed, take).ok()
    };
    let user = || {
        while let Some(number) = next() {
            thread::sleep((PERIOD * (number - first)).saturating_sub(began.elapsed()));
            let command = if number % 10 == 0 { "head input -n" } else { "true" };
            keeper.sord(&format!("run --name job-{number} -- {command} {number}")).exits(0);
        }
    };
    thread::scope(|scope| (0..USERS).for_each(|_| drop(scope.spawn(user))));
}

fn weight(node: &Node) -> String {
    let process = format!("/proc/{}", node.pid());
    let count = |what| fs::read_dir(format!("{process}/{what}")).unwrap().count();
    format!("{:13.1} {:12} {:8}", node.memory("VmRSS"), count("fd"), count("task"))
}

/// The median time of each command, in milliseconds.
fn in_turn(commands: [(&Node, String); 2]) -> [f64; 2] {
    let mut times = [Vec::new(), Vec::new()];
    for _ in 0..TIMINGS {
        for ((node, line), times) in commands.iter().zip(&mut times) {
            let began = Instant::now();
            node.sord(line).output();
            times.push(began.elapsed());
        }
    }
    times.map(|mut times| times.select_nth_unstable(TIMINGS / 2).1.as_secs_f64() * 1000.0)
}
