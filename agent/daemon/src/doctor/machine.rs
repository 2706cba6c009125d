//! The checks of this machine alone.

use std::path::PathBuf;

use sord_host::Disk;
use sord_profiles::{Bytes, Cores, Facts};
use sord_protocol::State;
use sord_runner::Checkpointers;

use super::Diagnosis;

pub(super) fn offer(facts: &Facts, state: State) -> Diagnosis {
    let Facts { cores, memory, gpus, benchmark, .. } = facts;
    if !runs_jobs(facts) {
        Diagnosis::ok("offer", "nothing: it only submits")
    } else if state.load.draining {
        Diagnosis::warning("offer", "it is draining, and takes no jobs", "`sord undrain` ends that")
    } else if state.volatile.on_battery {
        Diagnosis::warning("offer", "it is on battery, and takes only its own jobs", "plug it in")
    } else {
        let provisional =
            if benchmark.provisional { ", until it is quiet enough to measure" } else { "" };
        let detail = format!(
            "{} cores (by {}), {} (by {}) and {} GPUs, at {} marks{provisional}",
            cores.offered,
            cores.limited_by,
            memory.offered,
            memory.limited_by,
            gpus.len(),
            benchmark.one_core,
        );
        Diagnosis::ok("offer", detail)
    }
}

pub(super) fn confinement(facts: &Facts) -> Diagnosis {
    const CHECK: &str = "confinement";
    match (&facts.enforcement.unconfined, facts.enforcement.landlock) {
        _ if !runs_jobs(facts) => Diagnosis::ok(CHECK, "no job runs here"),
        (Some(why), _) => Diagnosis::warning(
            CHECK,
            format!("jobs are not confined, since {why}"),
            "run the agent as root, or allow it user namespaces, on Linux 5.12 or later; until \
             then it runs only its owner's jobs, unless it has --unconfined",
        ),
        (None, true) => Diagnosis::ok(CHECK, "by namespaces and Landlock"),
        (None, false) => Diagnosis::ok(CHECK, "by namespaces, without Landlock"),
    }
}

/// A node that offers only some of its cores has to pause jobs, even with cgroups.
pub(super) fn limits(facts: &Facts) -> Diagnosis {
    let has = &facts.enforcement;
    let memory = if has.memory_cgroup { "a cgroup" } else { "a watchdog" };
    let cores = if has.cpu_weights { "cgroup weights" } else { "pausing" };
    let detail = format!("memory is limited by {memory}, and cores are shared out by {cores}");
    let could_weigh = facts.cores.offered >= Cores::whole(facts.cpus);
    if !runs_jobs(facts) || facts.front.is_some() {
        Diagnosis::ok("limits", "no job runs here")
    } else if has.memory_cgroup && (has.cpu_weights || !could_weigh) {
        Diagnosis::ok("limits", detail)
    } else {
        let remedy = "give the agent a cgroup of its own, as with `systemd-run --user --scope \
                      --property Delegate=yes sord agent`, so that the kernel holds jobs at once";
        Diagnosis::warning("limits", detail, remedy)
    }
}

pub(super) fn checkpoints(facts: &Facts, found: &Checkpointers) -> Diagnosis {
    const CHECK: &str = "checkpoints";
    let broken: Vec<String> =
        found.broken.iter().map(|(name, why)| format!("{name} does not work: {why}")).collect();
    if !runs_jobs(facts) {
        Diagnosis::ok(CHECK, "no job runs here")
    } else if broken.is_empty() {
        Diagnosis::ok(CHECK, format!("by {}", facts.checkpointers.join(", ")))
    } else {
        Diagnosis::warning(
            CHECK,
            broken.join("; "),
            "mend that and restart the agent. CRIU must be version 4 or later, and needs user namespaces",
        )
    }
}

pub(super) fn disk(disk: Option<Disk>) -> Diagnosis {
    const REMEDY: &str = "free some space, lower --cache-size, or move --state to a larger disk";
    let Some(disk) = disk else {
        let remedy = "if it is mounted over a network, move --state to a local disk";
        return Diagnosis::problem("disk", "the state folder's does not answer", remedy);
    };
    let detail = format!("{} of {} is free", disk.free, disk.total);
    if disk.usable() == Bytes::ZERO {
        Diagnosis::problem("disk", format!("only {detail}, so no job is taken"), REMEDY)
    } else if disk.usable() < disk.total.scaled(0.1).min(Bytes::gib(2)) {
        Diagnosis::warning("disk", format!("only {detail}"), REMEDY)
    } else {
        Diagnosis::ok("disk", detail)
    }
}

pub(super) fn store(failure: Option<String>, set_aside: Option<PathBuf>) -> Diagnosis {
    match (failure, set_aside) {
        (Some(why), _) => Diagnosis::problem(
            "store",
            format!("it cannot be written, so no job is taken: {why}"),
            "free some of its disk, or repair that; the agent then goes on by itself",
        ),
        (None, Some(path)) => Diagnosis::warning(
            "store",
            format!("a damaged store was set aside as {}, and its jobs forgotten", path.display()),
            "check the disk, submit those jobs again, and delete that file and any beside it",
        ),
        (None, None) => Diagnosis::ok("store", "it is being written"),
    }
}

fn runs_jobs(facts: &Facts) -> bool {
    facts.cores.offered > Cores::ZERO || facts.front.is_some()
}
