//! `sord profile`: a node's computer profile, for people.

use anyhow::Result;
use sord_daemon::schema::Profile;
use sord_profiles::{Enforcement, Facts, Volatile, benchmark::Scores};

use super::pool::labels;
use crate::{
    client::{Client, escaped},
    console::{Console, count},
    exit::Exit,
    table::Table,
};

pub(crate) fn show(client: &Client, node: Option<String>, console: Console) -> Result<Exit> {
    let query = node.map(|node| format!("?node={}", escaped(&node))).unwrap_or_default();
    let profile: Profile = client.get(&format!("profile{query}"))?;
    console.print(&profile, || describe(&profile).to_string())
}

fn describe(profile: &Profile) -> Table {
    let Profile { facts, load, .. } = profile;
    let Facts { cores, memory, .. } = facts;
    let mut table = Table::default();
    table.field("node", format!("{} ({:.8})", facts.node, facts.node_id));
    if let Some(front) = &facts.front {
        table.field("stands for", format!("{}: {}", front.kind, front.total));
        front.parts.iter().for_each(|(name, amount)| table.field("", format!("{name}: {amount}")));
    }
    if facts.is_domain() {
        table.field("labels", labels(&facts.labels));
        table.field(
            "plan",
            format!("{}, {}", count(load.jobs, "job"), count(load.promises, "promise")),
        );
        return table;
    }
    table.field("system", format!("{}, Linux {}, {}", facts.os, facts.kernel, facts.arch));
    table.field("processor", facts.cpu_model.clone());
    table.field("cores", format!("{}, set by {}", cores.offered, cores.limited_by));
    table.field("memory", format!("{}, set by {}", memory.offered, memory.limited_by));
    for gpu in &facts.gpus {
        table.field("gpu", format!("{}, {}, {}", gpu.model, gpu.memory, gpu.uuid));
    }
    benchmark(&mut table, &facts.benchmark);
    table.field("labels", labels(&facts.labels));
    for share in &facts.shares {
        let access = if share.writable { "writable" } else { "read-only" };
        table.field("share", format!("{}, {access}", share.path.display()));
    }
    let (programs, libraries) = (profile.programs.len(), profile.libraries.len());
    table.field(
        "installed",
        format!("{programs} programs and {libraries} libraries; --json lists them"),
    );
    enforcement(&mut table, &facts.enforcement);
    table.field("checkpoints", format!("by {}", facts.checkpointers.join(", ")));
    table.field(
        "on offer",
        facts.windows.iter().map(ToString::to_string).collect::<Vec<_>>().join("; "),
    );
    table.field("bandwidth", facts.bandwidth.map(|cap| format!("at most {cap} a second")));
    table.field("now", present(profile.volatile));
    let (jobs, promises) = (count(load.jobs, "job"), count(load.promises, "promise"));
    let free = load.unsubscribed.0;
    table
        .field("plan", format!("{jobs}, {promises}, {free:.0} core-seconds free in the next hour"));
    table
}

fn benchmark(table: &mut Table, scores: &Scores) {
    let Scores { one_core, all_cores, threads, kernels, .. } = scores;
    let provisional =
        if scores.provisional { " (provisional: taken busy or on battery)" } else { "" };
    table.field(
        "marks",
        format!("{one_core} on one core, {all_cores} on all {threads}{provisional}"),
    );
    let by_kind = format!(
        "integer {}, floating point {}, memory {}, branches {}",
        kernels.integer, kernels.floating_point, kernels.memory, kernels.branches
    );
    table.field("", by_kind);
    table.field("disk", scores.disk_write.map(|speed| format!("writes {speed} a second")));
}

fn enforcement(table: &mut Table, enforcement: &Enforcement) {
    let confinement = match &enforcement.unconfined {
        Some(why) => format!("none, since {why}"),
        None if enforcement.landlock => "namespaces and Landlock".into(),
        None => "namespaces".into(),
    };
    table.field("confinement", confinement);
    let cpu = if enforcement.cpu_weights { "cgroup weights" } else { "pausing" };
    let memory = if enforcement.memory_cgroup { "cgroups" } else { "a watchdog" };
    table.field("limits", format!("cores by {cpu}, memory by {memory}"));
}

fn present(volatile: Volatile) -> String {
    let Volatile { outside_load, free_memory, free_disk, on_battery } = volatile;
    let battery = if on_battery { ", on battery" } else { "" };
    format!(
        "{:.1} cores of outside load, {free_memory} of memory and {free_disk} of disk free{battery}",
        outside_load.get()
    )
}
