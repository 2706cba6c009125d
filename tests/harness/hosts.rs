//! A keeper and its workers, each on a host with network, mount and PID namespaces of its own.
//!
//! Killing such a host's agent takes all its processes with it, as a power cut would.

use std::{env, path::PathBuf};

use rustix::process::Signal;

use super::{Lab, Lan, Node, give};

/// With no cgroups, a host that is killed leaves none behind.
pub(super) const BOOT: [&str; 10] = [
    "unshare",
    "--mount",
    "--pid",
    "--fork",
    "--mount-proc",
    "--kill-child",
    "sh",
    "-c",
    r#"mount -t tmpfs none /sys/fs/cgroup && exec "$@""#,
    "sh",
];

pub(crate) struct Hosts<const WORKERS: usize = 2> {
    pub(crate) keeper: Node,
    /// They are called `w0`, `w1` and so on.
    pub(crate) workers: [Node; WORKERS],
    _lan: Lan,
}

/// Where `tests/install-criu.sh` puts it, unless `CRIU` names another.
pub(crate) fn criu() -> PathBuf {
    let program = env::var_os("CRIU").map_or("/opt/sord-criu/criu".into(), PathBuf::from);
    assert!(program.exists(), "this test needs CRIU 4, which tests/install-criu.sh installs");
    program
}

impl Hosts {
    pub(crate) fn with_criu(lab: &Lab, owners: [Option<u32>; 2]) -> Self {
        let hosts = Self::new(lab, owners, &format!("--checkpointer criu={}", criu().display()));
        hosts.workers.iter().for_each(|worker| {
            assert!(worker.finding("checkpoints").starts_with("ok: by criu"), "{}", worker.log())
        });
        hosts
    }

    pub(crate) fn new(lab: &Lab, owners: [Option<u32>; 2], flags: &str) -> Self {
        Self::of(lab, owners.map(|owner| (owner, flags)))
    }

    /// Kills the host that a job is on, and gives its node's name.
    pub(crate) fn kill_host_of(&mut self, job: &str) -> String {
        let name = self.keeper.job(job)["node"].as_str().unwrap().to_owned();
        self.workers[usize::from(name == "w1")].stop(Signal::KILL);
        name
    }
}

impl<const WORKERS: usize> Hosts<WORKERS> {
    /// Each worker's agent runs as its owner, or else as root, and with its flags.
    pub(crate) fn of(lab: &Lab, workers: [(Option<u32>, &str); WORKERS]) -> Self {
        let mut lan = Lan::new();
        let keeper = lab.node("keeper").on_host(lan.host()).through(&BOOT).started("--cores 0");
        let workers = std::array::from_fn(|number| {
            let (owner, flags) = workers[number];
            let worker = lab
                .node(&format!("w{number}"))
                .on_host(lan.host())
                .joined(&keeper.sord("invite").text());
            give(&worker.state, owner.unwrap_or(0));
            let owner = owner.unwrap_or(0).to_string();
            let become_owner = [
                "setpriv",
                "--reuid",
                &owner,
                "--regid",
                &owner,
                "--clear-groups",
                "--pdeathsig",
                "KILL",
            ];
            worker.through(&[&BOOT[..], &become_owner].concat()).started(flags)
        });
        keeper.await_neighbours(WORKERS);
        Self { keeper, workers, _lan: lan }
    }
}
