//! The processor time of an agent and its supervisors, with a hundred processes to watch.
//!
//! All of their time is counted, and not only the integrity monitor's part of it.

use std::{
    fs,
    process::{Command, Stdio},
    thread,
    time::{Duration, Instant},
};

use nix::{time::ClockId, unistd::Pid};

use crate::harness::{Lab, Node, eventually, processes_with};

/// A supervisor looks more often at a job that has just started, and dozes only after some looks.
const SETTLING: Duration = Duration::from_secs(15);
/// One that dozes wakes once in this time.
const MEASURING: Duration = Duration::from_secs(31);
/// So many processes, each of which writes a byte so often, until the first is ended.
const CROWD: &str = "\
import os, sys, time
first, sink = os.getpid(), os.open('/dev/null', os.O_WRONLY)
all(os.fork() for _ in range(int(sys.argv[1]) - 1))
while first in (os.getpid(), os.getppid()):
    os.write(sink, b'.')
    time.sleep(float(sys.argv[2]))
";
/// Seconds between writes. An active process has run between any two looks.
const ASLEEP: &str = "600";
const ACTIVE: &str = "0.2";

pub(crate) fn run() {
    let lab = Lab::alone();
    lab.write("crowd.py", CROWD);
    let node = lab.found("node", "");
    // A run teaches the plan how little memory they need, so that a hundred fit.
    let first = node.sord("submit -- python3 crowd.py 1 1").text();
    node.await_state(&first, "running");
    node.sord("cancel").arg(&first).exits(0);
    report("an idle agent", &node, 0);
    for (jobs, pause) in [1, 10, 100].into_iter().flat_map(|jobs| [(jobs, ASLEEP), (jobs, ACTIVE)])
    {
        let line = format!("submit --cores 0.01 -- python3 crowd.py {} {pause}", 100 / jobs);
        let ids: Vec<String> = (0..jobs).map(|_| node.sord(&line).text()).collect();
        let state = if pause == ASLEEP { "asleep" } else { "active" };
        report(&format!("{jobs} x {} processes, {state}", 100 / jobs), &node, 100);
        node.sord(&format!("cancel {}", ids.join(" "))).exits(0);
        eventually("they have ended", || processes_with("crowd.py") == 0);
    }

    let mut crowd = Command::new("/usr/bin/python3");
    crowd.args(["crowd.py", "100", ACTIVE]).current_dir(lab.work("")).stdin(Stdio::null());
    let mut crowd = crowd.spawn().unwrap();
    node.sord("watch").arg(crowd.id().to_string()).exits(0);
    report("sord watch, 100 active", &node, 100);
    crowd.kill().unwrap();
    crowd.wait().unwrap();
}

fn report(name: &str, node: &Node, processes: usize) {
    eventually("all have started", || processes_with("crowd.py") == processes);
    thread::sleep(SETTLING);
    let (agent, supervisors) = ([node.pid()], children(node.pid()));
    let (before, start) = ([cpu(&agent), cpu(&supervisors)], Instant::now());
    thread::sleep(MEASURING);
    let percent = |used: Duration| 100.0 * used.div_duration_f64(start.elapsed());
    let [agent, supervisors] =
        [cpu(&agent) - before[0], cpu(&supervisors) - before[1]].map(percent);
    let total = agent + supervisors;
    println!("{name:28} {total:.2}% of a core: agent {agent:.2}%, supervisors {supervisors:.2}%");
}

fn children(pid: u32) -> Vec<u32> {
    let threads = fs::read_dir(format!("/proc/{pid}/task")).unwrap().flatten();
    let lists: String =
        threads.flat_map(|it| fs::read_to_string(it.path().join("children"))).collect();
    lists.split_whitespace().map(|child| child.parse().unwrap()).collect()
}

fn cpu(pids: &[u32]) -> Duration {
    let clock = |pid: &u32| ClockId::pid_cpu_clock_id(Pid::from_raw(*pid as i32)).unwrap();
    pids.iter().map(|pid| Duration::from(clock(pid).now().unwrap())).sum()
}
