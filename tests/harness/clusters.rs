//! A real Slurm and a real HTCondor, each of one machine, in a network of their own.

use std::{
    fs,
    io::{BufRead, BufReader},
    path::Path,
    process::{Child, Command, Stdio},
};

use super::{Lab, Node, eventually};

const HTCONDOR: &str = "/opt/sord-htcondor";
/// Whatever is started in this way ends, with all that it has started, when it is killed.
const MORTAL: [&str; 5] = ["unshare", "--pid", "--fork", "--mount-proc", "--kill-child"];

/// Namespaces with only loopback, and a host called `localhost`.
pub(crate) struct Campus(Option<Process>);

pub(crate) struct Scheduler {
    /// What goes before a command for it to reach the scheduler.
    way_in: Vec<String>,
    variable: (&'static str, String),
    owner: u32,
    _daemons: Process,
}

struct Process(Child);

impl Campus {
    /// Slurm looks its own name up, and the C library does that only with an address beyond 127.0.0.1.
    pub(crate) fn new(lab: &Lab) -> Self {
        const PREPARE: &str = r#"ip link set lo up && ip address add 127.0.0.2/8 dev lo && hostname localhost &&
            mount --bind "$0" /etc/resolv.conf && echo ready && exec sleep 3600"#;
        fs::write(lab.path("resolv.conf"), "nameserver 127.0.0.1\n").unwrap();
        let mut holder = Command::new("unshare");
        holder
            .args(["--net", "--mount", "--uts", "sh", "-c", PREPARE])
            .arg(lab.path("resolv.conf"));
        let mut holder = holder.stdout(Stdio::piped()).spawn().unwrap();
        assert!(
            BufReader::new(holder.stdout.take().unwrap()).lines().next().is_some(),
            "this test needs root"
        );
        Self(Some(Process(holder)))
    }

    /// For a benchmark, which has such namespaces already, and must not time the way into them.
    #[allow(dead_code, reason = "only benchmarks use it")]
    pub(crate) fn here() -> Self {
        Self(None)
    }

    /// Its agent takes all its jobs with it when it is killed.
    pub(crate) fn node(&self, lab: &Lab, name: &str) -> Node {
        lab.node(name).through(&self.way_in(&super::hosts::BOOT))
    }

    /// With `settings` beyond the usual ones.
    pub(crate) fn slurm(&self, lab: &Lab, settings: &str) -> Scheduler {
        const DAEMONS: &str = r#"cd "$0" && mungekey --create --keyfile=munge.key &&
            munged --socket="$0/munge.sock" --key-file="$0/munge.key" --pid-file="$0/munge.pid" \
                --log-file="$0/munge.log" --seed-file="$0/munge.seed" &&
            { slurmctld -D & slurmd -D; }"#;
        let folder = lab.path("slurm");
        fs::create_dir(&folder).unwrap();
        let (at, cpus) = (folder.display(), std::thread::available_parallelism().unwrap());
        let settings = format!(
            "ClusterName=test SlurmctldHost=localhost(127.0.0.1) SlurmUser=root \
             AuthInfo=socket={at}/munge.sock StateSaveLocation={at} SlurmdSpoolDir={at} \
             SlurmctldPidFile={at}/controller.pid SlurmdPidFile={at}/node.pid \
             ProctrackType=proctrack/linuxproc TaskPlugin=task/none MpiDefault=none MailProg=/bin/true \
             SelectType=select/cons_tres SelectTypeParameters=CR_CPU ReturnToService=2 {settings}"
        );
        let layout = format!(
            "NodeName=localhost NodeAddr=127.0.0.1 CPUs={cpus} RealMemory=1024\nPartitionName=all Nodes=ALL Default=YES"
        );
        fs::write(
            folder.join("slurm.conf"),
            format!("{}\n{layout}\n", settings.replace(' ', "\n")),
        )
        .unwrap();
        let variable = ("SLURM_CONF", format!("{at}/slurm.conf"));
        let daemons = Process::start(
            command(&self.way_in(&MORTAL))
                .env(variable.0, &variable.1)
                .args(["sh", "-c", DAEMONS])
                .arg(&folder),
        );
        let slurm = Scheduler { way_in: self.way_in(&[]), variable, owner: 0, _daemons: daemons };
        eventually("Slurm's machine is idle", || {
            folder.join("controller.pid").exists() && slurm.ask("sinfo -ho %t") == "idle"
        });
        slurm
    }

    /// It takes no jobs from root, so it belongs to nobody. Its programs bring a `/usr` of their own.
    pub(crate) fn htcondor(&self, lab: &Lab) -> Scheduler {
        const NOBODY: u32 = 65_534;
        assert!(
            Path::new(HTCONDOR).exists(),
            "this test needs HTCondor, which tests/install-htcondor.sh installs"
        );
        let folder = lab.path("htcondor");
        ["log", "spool", "execute"]
            .iter()
            .for_each(|name| fs::create_dir_all(folder.join(name)).unwrap());
        fs::write(
            folder.join("config"),
            format!("LOCAL_DIR = {}\n{}", folder.display(), include_str!("htcondor.conf")),
        )
        .unwrap();
        give(&folder, NOBODY);
        let enter = format!(
            "mount --bind {HTCONDOR}/usr /usr && exec setpriv --reuid {NOBODY} --regid {NOBODY} --clear-groups \
             --pdeathsig KILL \"$@\""
        );
        let inside = ["unshare", "--mount", "sh", "-c", &enter, "sh"];
        let variable = ("CONDOR_CONFIG", format!("{}/config", folder.display()));
        let daemons = Process::start(
            command(&self.way_in(&MORTAL))
                .env(variable.0, &variable.1)
                .args(inside)
                .args(["condor_master", "-f"]),
        );
        let pool =
            Scheduler { way_in: self.way_in(&inside), variable, owner: NOBODY, _daemons: daemons };
        eventually("HTCondor has its machine", || {
            !pool.ask("condor_status -af Name").is_empty()
                && !pool.ask("condor_q -totals").is_empty()
        });
        pool
    }

    fn way_in(&self, then: &[&str]) -> Vec<String> {
        let enter = |holder: &Process| {
            format!("nsenter --net --mount --uts --wd=/ --target {}", holder.0.id())
        };
        let enter = self.0.as_ref().map_or_default(enter);
        enter.split_whitespace().chain(then.iter().copied()).map(String::from).collect()
    }
}

impl Scheduler {
    /// A node on its login machine that has joined, and has yet to be started.
    pub(crate) fn login_node(&self, node: Node, inviter: &Node, before: &[&str]) -> Node {
        let node = node.joined(&inviter.sord("invite").text());
        give(&node.state, self.owner);
        let setting = format!("{}={}", self.variable.0, self.variable.1);
        let words: Vec<&str> = self
            .way_in
            .iter()
            .map(|it| &**it)
            .chain(["env", &setting])
            .chain(before.iter().copied())
            .collect();
        node.through(&words)
    }

    /// A command of its own, split at its spaces.
    pub(crate) fn command(&self, line: &str) -> Command {
        let mut command = command(
            &self
                .way_in
                .iter()
                .cloned()
                .chain(line.split_whitespace().map(String::from))
                .collect::<Vec<_>>(),
        );
        command.env(self.variable.0, &self.variable.1);
        command
    }

    /// What that prints.
    pub(crate) fn ask(&self, line: &str) -> String {
        String::from_utf8_lossy(&self.command(line).output().unwrap().stdout).trim().into()
    }
}

impl Process {
    fn start(command: &mut Command) -> Self {
        Self(
            command
                .stdin(Stdio::null())
                .stdout(Stdio::null())
                .stderr(Stdio::null())
                .spawn()
                .unwrap(),
        )
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.0.kill().and_then(|()| self.0.wait()).unwrap();
    }
}

pub(crate) fn give(folder: &Path, owner: u32) {
    assert!(
        Command::new("chown")
            .args(["-R", &format!("{owner}:{owner}")])
            .arg(folder)
            .status()
            .unwrap()
            .success()
    );
}

fn command(words: &[String]) -> Command {
    let mut command = Command::new(Path::new("/usr/bin").join(&words[0]));
    command.args(&words[1..]).env_clear().env("PATH", "/usr/sbin:/usr/bin:/sbin:/bin");
    command
}
