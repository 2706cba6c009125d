//! Jobs that are checkpointed: they outlive their hosts, and move with no work lost.

mod by_criu;
mod by_signal;

use std::fs;

use crate::harness::{Lab, Node, eventually, number};

const COUNTER: &str = include_str!("count.sh");

fn await_checkpoint(keeper: &Node, id: &str) {
    eventually("a checkpoint is copied", || number(&keeper.job(id)["checkpoints"], "copied") > 0.0);
}

/// Waits until the job's output has grown, which shows that it runs.
fn await_output(keeper: &Node, id: &str) {
    let length = || keeper.sord("logs").arg(id).exits(0).stdout.len();
    let before = length();
    eventually("it prints more", || length() > before + 20);
}

/// The job has ended, with every number once in its file and in both its logs.
#[track_caller]
fn assert_counted(lab: &Lab, keeper: &Node, id: &str, last: u32) {
    let numbers: String = (1..=last).map(|number| format!("{number}\n")).collect();
    keeper.sord("wait").arg(id).exits(0);
    let logs = keeper.sord("logs --json").arg(id).json();
    assert_eq!(
        (logs["stdout"].as_str(), logs["stderr"].as_str()),
        (Some(&*numbers), Some(&*numbers))
    );
    keeper.sord("fetch").arg(id).exits(0);
    assert_eq!(lab.read("counted"), numbers);
}

/// How many jobs it holds checkpoints of.
fn checkpointed_jobs(keeper: &Node) -> usize {
    let pool = fs::read_dir(keeper.state.join("pools")).unwrap().next().unwrap().unwrap().path();
    fs::read_dir(pool.join("checkpoints")).map_or(0, Iterator::count)
}
