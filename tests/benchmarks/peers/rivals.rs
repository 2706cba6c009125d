//! Starting the real peers. Each one ends when it is dropped.

use std::{
    fs,
    io::{BufRead, BufReader},
    net::TcpStream,
    path::{Path, PathBuf},
    process::{Child, Command, Stdio},
    thread,
    time::{Duration, Instant, SystemTime},
};

use crate::{
    bids::SETTLING,
    harness::{Lab, eventually},
};

pub(crate) struct Server(Child);

pub(crate) struct Serf(pub(crate) Vec<Server>);

pub(crate) struct Ssh {
    key: PathBuf,
    _server: Server,
}

/// Slurm looks its own name up, and the C library does that only with an address beyond 127.0.0.1.
pub(crate) fn prepare_host() {
    let lines = ["ip link set lo up", "ip address add 127.0.0.2/8 dev lo", "hostname localhost"];
    lines.into_iter().for_each(|line| run(&mut command(line)));
    let resolver = tempfile::NamedTempFile::new().unwrap();
    fs::write(&resolver, "nameserver 127.0.0.1\n").unwrap();
    run(command("mount --bind").arg(resolver.path()).arg("/etc/resolv.conf"));
}

/// A command, split at its spaces, with the bare environment that sord's commands get too.
pub(crate) fn command(line: &str) -> Command {
    let mut words = line.split_whitespace();
    let program = words.next().unwrap();
    let places = ["/usr/bin", "/usr/sbin"].map(|folder| Path::new(folder).join(program));
    let found = places.iter().find(|place| place.exists());
    let mut command = Command::new(found.unwrap_or_else(|| panic!("{program} is not installed")));
    command.args(words).env_clear().env("PATH", "/usr/bin:/bin");
    command
}

#[track_caller]
pub(crate) fn run(command: &mut Command) {
    assert!(command.status().unwrap().success(), "{command:?}");
}

impl Server {
    pub(crate) fn start(command: &mut Command) -> Self {
        Self(
            command
                .stdin(Stdio::null())
                .stdout(Stdio::null())
                .stderr(Stdio::null())
                .spawn()
                .unwrap(),
        )
    }

    pub(crate) fn pid(&self) -> u32 {
        self.0.id()
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        let pid = rustix::process::Pid::from_child(&self.0);
        rustix::process::kill_process(pid, rustix::process::Signal::TERM).unwrap();
        self.0.wait().unwrap();
    }
}

impl Serf {
    /// The last agent has a copy of the binary, so it shares no memory with the others.
    pub(crate) fn start(lab: &Lab, agents: u16) -> Self {
        run(command("cp /usr/bin/serf").arg(lab.path("serf")));
        let agent = |number: u16| {
            let mut serf =
                if number == agents { Command::new(lab.path("serf")) } else { command("serf") };
            let (gossip, rpc) = (18_000 + number, 17_000 + number);
            let flags = format!(
                "agent -node=n{number} -bind=127.0.0.1:{gossip} -rpc-addr=127.0.0.1:{rpc} \
                 -retry-join=127.0.0.1:18001 -retry-interval=1s"
            );
            Server::start(serf.args(flags.split(' ')).arg("-event-handler=query:ping=echo ok"))
        };
        let serf = Self((1..=agents).map(agent).collect());
        eventually("Serf's agents have met", || {
            let members = command("serf members -rpc-addr=127.0.0.1:17001 -status=alive").output();
            members.unwrap().stdout.lines().count() == usize::from(agents)
        });
        thread::sleep(SETTLING);
        serf
    }

    /// Seconds from a query's start to the first answer of another agent.
    pub(crate) fn first_remote_answer(&self) -> f64 {
        let start = Instant::now();
        let mut query = command("serf query -rpc-addr=127.0.0.1:17001 ping");
        let mut query = query.stdout(Stdio::piped()).spawn().unwrap();
        let mut lines = BufReader::new(query.stdout.take().unwrap()).lines().map(Result::unwrap);
        lines.find(|line| line.starts_with("Response from") && !line.contains("'n1'")).unwrap();
        let seconds = start.elapsed().as_secs_f64();
        query.kill().and_then(|()| query.wait()).unwrap();
        // The query is still going round. An even pause would keep step with Serf's rounds of gossip.
        let scatter = SystemTime::UNIX_EPOCH.elapsed().unwrap().as_micros() % 400;
        thread::sleep(Duration::from_millis(600 + scatter as u64));
        seconds
    }
}

impl Drop for Serf {
    /// Told to stop, each would take seconds to say farewell.
    fn drop(&mut self) {
        self.0.iter_mut().for_each(|agent| agent.0.kill().unwrap());
    }
}

impl Ssh {
    pub(crate) fn start(lab: &Lab) -> Self {
        let key = lab.path("ssh-key");
        run(command("ssh-keygen -q -t ed25519 -f").arg(&key).args(["-N", ""]));
        fs::create_dir_all("/run/sshd").unwrap();
        let mut sshd = command(&format!(
            "sshd -D -f /dev/null -h {0} -o AuthorizedKeysFile={0}.pub -o StrictModes=no \
             -o ListenAddress=127.0.0.1:2222 -o PidFile=none",
            key.display()
        ));
        let server = Server::start(sshd.args(["-o", "Subsystem sftp internal-sftp"]));
        eventually("sshd listens", || TcpStream::connect("127.0.0.1:2222").is_ok());
        Self { key, _server: server }
    }

    pub(crate) fn copy(&self, from: &Path, to: &Path) -> Command {
        let mut scp = command(
            "scp -q -r -F /dev/null -P 2222 -o StrictHostKeyChecking=no -o UserKnownHostsFile=/dev/null -i",
        );
        scp.arg(&self.key).arg(from).arg(format!("root@127.0.0.1:{}", to.display()));
        scp
    }
}
