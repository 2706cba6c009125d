//! sord against Slurm, Serf, node_exporter, CRIU, Snakemake, `xargs` and `scp`: `cargo bench --bench peers [-- PART...]`.
//!
//! It needs root, and the Debian packages that `docs/performance.md` names. Everything runs in
//! namespaces of its own, and ends with it.

#![cfg(test)]

#[path = "../../harness/mod.rs"]
#[expect(dead_code, unused_imports, reason = "the tests use the rest of it")]
mod harness;

mod bids;
mod federation;
mod idle;
mod jobs;
mod measure;
mod moving;
mod replay;
mod rivals;
mod staging;
mod wide;
mod workflows;

use std::{env, fs, os::unix::process::CommandExt, process::Command, thread, time::Duration};

const PARTS: [(&str, fn()); 16] = [
    ("bids", bids::whole_commands),
    ("api", bids::through_the_api),
    ("run", jobs::latency),
    ("array", jobs::throughput),
    ("staging", staging::run_both),
    ("idle", idle::run),
    ("restart", bids::after_a_restart),
    ("cpu", jobs::overhead),
    ("wide", wide::run),
    ("moving", moving::run),
    ("checkpoints", moving::cost),
    ("chain", workflows::chain),
    ("graph", workflows::large_graph),
    ("replay", replay::run),
    ("nesting", federation::nesting),
    ("coupler", federation::coupler),
];

fn main() {
    if std::process::id() != 1 {
        let mut unshare = Command::new("unshare");
        unshare.args([
            "--net",
            "--mount",
            "--uts",
            "--pid",
            "--fork",
            "--mount-proc",
            "--kill-child",
        ]);
        let error = unshare.arg(env::current_exe().unwrap()).args(env::args().skip(1)).exec();
        panic!("cannot run unshare: {error}");
    }
    rivals::prepare_host();
    // Marks that the tests took on a busy machine would be taken again by every node, in mid-measure.
    let _ = fs::remove_file(harness::shared_marks());
    let chosen: Vec<String> = env::args().skip(1).filter(|word| !word.starts_with('-')).collect();
    assert!(chosen.iter().all(|word| PARTS.iter().any(|(name, _)| name == word)), "{chosen:?}");
    measure::print_header();
    for (_, part) in
        PARTS.iter().filter(|(name, _)| chosen.is_empty() || chosen.iter().any(|it| it == name))
    {
        part();
    }
    // The last supervisors remove their cgroups as they go.
    thread::sleep(Duration::from_millis(200));
}
