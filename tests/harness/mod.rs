//! Pools of real agents in a temporary folder.

mod api;
mod call;
mod clusters;
mod hosts;
mod lan;
mod node;
mod turn;

use std::{
    env, fs,
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
    process::Command,
    thread,
    time::{Duration, Instant},
};

use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};
use serde_json::Value;
use tempfile::TempDir;

use self::turn::Turn;
pub(crate) use self::{
    api::{Api, parse},
    call::{Call, Running},
    clusters::{Campus, Scheduler, give},
    hosts::{Hosts, criu},
    lan::{Lan, run_on},
    node::Node,
};

/// Two users who need not have accounts.
pub(crate) const ALICE: u32 = 61_001;
pub(crate) const BOB: u32 = 61_002;

/// Where one test's nodes and files are. Declare it first, so that it is dropped last.
pub(crate) struct Lab {
    folder: TempDir,
    program: PathBuf,
    _turn: Turn,
}

impl Lab {
    pub(crate) fn new() -> Self {
        Self::during(Turn::among_others())
    }

    /// Waits until no other test is running, for one that needs the processors to itself.
    pub(crate) fn alone() -> Self {
        Self::during(Turn::alone())
    }

    /// Other users may not be able to reach the build folder, so they get a copy of the binary.
    pub(crate) fn open_to_other_users(mut self) -> Self {
        assert!(rustix::process::geteuid().is_root(), "this test needs root");
        // Were it written here, another test's fork could hold it open, and it could not be run.
        assert!(
            Command::new("cp")
                .arg(&self.program)
                .arg(self.path("sord"))
                .status()
                .unwrap()
                .success()
        );
        self.program = self.path("sord");
        self
    }

    /// A node that has yet to be started.
    pub(crate) fn node(&self, name: &str) -> Node {
        Node::new(name, self.path(name), self.path("work"), self.program.clone())
    }

    pub(crate) fn found(&self, name: &str, flags: &str) -> Node {
        self.node(name).started(flags)
    }

    pub(crate) fn join(&self, inviter: &Node, name: &str, flags: &str) -> Node {
        self.node(name).joined(&inviter.sord("invite").text()).started(flags)
    }

    /// Founds a pool whose gateway, under this `policy`, is called `domain` in the pool of `parent`.
    pub(crate) fn gateway(
        &self,
        node: Node,
        (parent, domain): (&Node, &str),
        policy: &str,
        flags: &str,
    ) -> Node {
        fs::write(self.policy(domain), policy).unwrap();
        node.sord("join --parent -").stdin(parent.sord("invite").text()).says(0, "");
        let node = node.started(&format!("{} {flags}", self.gateway_flags(domain)));
        eventually("the gateway is in its parent", || node.finding("parent").starts_with("ok"));
        node
    }

    pub(crate) fn gateway_flags(&self, domain: &str) -> String {
        format!("--gateway {} --domain {domain}", self.policy(domain).display())
    }

    pub(crate) fn policy(&self, domain: &str) -> PathBuf {
        self.path(&format!("{domain}.toml"))
    }

    /// Its jobs belong to the user `guest`.
    pub(crate) fn client(&self, inviter: &Node, name: &str) -> Node {
        self.node(name)
            .joined(&inviter.sord("invite --role client --user guest").text())
            .started("")
    }

    /// A node `a` that only submits, and a node `b` that runs its jobs.
    pub(crate) fn pair(&self, flags_of_b: &str) -> (Node, Node) {
        let a = self.found("a", "--cores 0");
        let b = self.join(&a, "b", flags_of_b);
        a.await_neighbours(1);
        (a, b)
    }

    pub(crate) fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    /// A path in the folder in which commands are run.
    pub(crate) fn work(&self, name: &str) -> PathBuf {
        self.path("work").join(name)
    }

    pub(crate) fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        fs::create_dir_all(self.work(name).parent().unwrap()).unwrap();
        fs::write(self.work(name), content).unwrap();
    }

    pub(crate) fn write_program(&self, name: &str, content: &str) {
        self.write(name, content);
        set_mode(&self.work(name), 0o755);
    }

    /// Copies the files of one of `docs/examples`.
    pub(crate) fn take_example(&self, name: &str) {
        let files = project().join("docs/examples").join(name).join(".");
        let copy = Command::new("cp").arg("--recursive").args([files, self.work("")]).status();
        assert!(copy.unwrap().success());
    }

    pub(crate) fn read(&self, name: &str) -> String {
        fs::read_to_string(self.work(name)).unwrap_or_else(|error| panic!("{name}: {error}"))
    }

    fn during(turn: Turn) -> Self {
        let folder = tempfile::Builder::new().prefix("sord-test-").tempdir().unwrap();
        let program = env::var_os("SORD_UNDER_TEST").unwrap_or(env!("CARGO_BIN_EXE_sord").into());
        let lab = Self { folder, program: program.into(), _turn: turn };
        fs::create_dir(lab.path("work")).unwrap();
        set_mode(&lab.path("work"), 0o777);
        set_mode(lab.folder.path(), 0o755);
        lab
    }
}

pub(crate) fn project() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../..")
}

pub(crate) fn shared_marks() -> PathBuf {
    Path::new(env!("CARGO_TARGET_TMPDIR")).join("marks.json")
}

pub(crate) fn set_mode(path: &Path, mode: u32) {
    fs::set_permissions(path, fs::Permissions::from_mode(mode)).unwrap();
}

#[track_caller]
pub(crate) fn eventually(what: &str, holds: impl FnMut() -> bool) {
    eventually_within(Duration::from_secs(60), what, holds);
}

#[track_caller]
pub(crate) fn eventually_within(patience: Duration, what: &str, mut holds: impl FnMut() -> bool) {
    let began = Instant::now();
    while !holds() {
        assert!(began.elapsed() < patience, "it never came about that {what}");
        // Each look starts a process, which takes time from what is awaited.
        thread::sleep(
            (began.elapsed() / 10).clamp(Duration::from_millis(25), Duration::from_millis(200)),
        );
    }
}

/// How many processes on this machine have `word` as an argument.
pub(crate) fn processes_with(word: &str) -> usize {
    let lines =
        fs::read_dir("/proc").unwrap().flatten().flat_map(|p| fs::read(p.path().join("cmdline")));
    lines.filter(|line| line.split(|byte| *byte == 0).any(|arg| arg == word.as_bytes())).count()
}

/// The same bytes each time, which nothing can compress.
pub(crate) fn noise(length: usize) -> Vec<u8> {
    let mut bytes = vec![0; length];
    blake3::Hasher::new().finalize_xof().fill(&mut bytes);
    bytes
}

#[track_caller]
pub(crate) fn number(document: &Value, field: &str) -> f64 {
    document[field].as_f64().unwrap_or_else(|| panic!("no number `{field}` in {document}"))
}

/// What is started meanwhile may use only one of this process's processors, counted from 0.
pub(crate) fn on_core<T: Send>(core: usize, start: impl FnOnce() -> T + Send) -> T {
    let confined = || {
        let (allowed, mut one) = (sched_getaffinity(None).unwrap(), CpuSet::new());
        one.set((0..CpuSet::MAX_CPU).filter(|cpu| allowed.is_set(*cpu)).nth(core).unwrap());
        sched_setaffinity(None, &one).unwrap();
        start()
    };
    thread::scope(|scope| scope.spawn(confined).join().unwrap())
}
