//! A state folder, and the agent that may be running on it.

use std::{
    ffi::{OsStr, OsString},
    fs::{self, File},
    os::unix::fs::chown,
    path::{Path, PathBuf},
    process::{Child, Command, Stdio},
    thread,
};

use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;

use super::{Call, eventually, set_mode, shared_marks};

pub(crate) struct Node {
    name: String,
    pub(crate) state: PathBuf,
    work: PathBuf,
    pub(crate) program: PathBuf,
    owner: Option<u32>,
    /// A process whose network namespace the agent is to be in.
    host: Option<u32>,
    /// A command that starts the agent in its own place.
    wrapper: Vec<String>,
    is_wary: bool,
    agent: Option<Child>,
}

impl Node {
    pub(super) fn new(name: &str, state: PathBuf, work: PathBuf, program: PathBuf) -> Self {
        fs::create_dir(&state).unwrap();
        // One benchmark serves all the tests.
        if fs::copy(shared_marks(), state.join("marks.json")).is_ok() {
            set_mode(&state.join("marks.json"), 0o644);
        }
        Self {
            name: name.into(),
            state,
            work,
            program,
            owner: None,
            host: None,
            wrapper: Vec::new(),
            is_wary: false,
            agent: None,
        }
    }

    pub(crate) fn owned_by(mut self, owner: Option<u32>) -> Self {
        chown(&self.state, owner, owner).unwrap();
        self.owner = owner;
        self
    }

    /// There its agent has default addresses, and so uses multicast.
    pub(crate) fn on_host(mut self, host: u32) -> Self {
        self.host = Some(host);
        self
    }

    pub(crate) fn host(&self) -> u32 {
        self.host.unwrap()
    }

    pub(crate) fn through(mut self, wrapper: &[impl ToString]) -> Self {
        self.wrapper = wrapper.iter().map(ToString::to_string).collect();
        self
    }

    /// Its agent is not started `--unconfined`.
    pub(crate) fn wary(mut self) -> Self {
        self.is_wary = true;
        self
    }

    pub(crate) fn joined(self, token: &str) -> Self {
        self.sord("join -").stdin(token).says(0, "");
        self
    }

    pub(crate) fn started(mut self, flags: &str) -> Self {
        self.start(flags);
        self
    }

    pub(crate) fn start(&mut self, flags: &str) {
        self.launch(flags);
        self.sord("status --wait 30s").says(0, "");
        let draft = tempfile::NamedTempFile::new_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
        fs::copy(self.state.join("marks.json"), &draft).unwrap();
        draft.persist(shared_marks()).unwrap();
    }

    /// Starts the agent, and does not wait for it to be ready.
    pub(crate) fn launch(&mut self, flags: &str) {
        let log = File::options().create(true).append(true).open(self.log_file()).unwrap();
        let mut command = self.agent_command(flags).command;
        self.agent = Some(command.stdin(Stdio::null()).stderr(log).spawn().unwrap());
    }

    /// `--unconfined` changes nothing where jobs can be confined, and lets the tests run elsewhere.
    pub(crate) fn agent_command(&self, flags: &str) -> Call {
        let addresses = if self.host.is_some() { "" } else { "--listen 127.0.0.1:0 --http off" };
        let trust = if self.is_wary { "" } else { "--unconfined" };
        let line = format!("agent --name {} {trust} {addresses} {flags}", self.name);
        let wrapper = self.wrapper.iter().map(OsStr::new);
        self.call(wrapper.chain([self.program.as_os_str()]), &line).env("AGENTS_SECRET", "hunter2")
    }

    /// A command, split at its spaces.
    pub(crate) fn sord(&self, line: &str) -> Call {
        self.call([self.program.as_os_str()], line)
    }

    /// Likewise one that is not `sord`, on the same host and as the same user.
    pub(crate) fn other_program(&self, line: &str) -> Call {
        self.call([], line)
    }

    fn call<'a>(&self, first: impl IntoIterator<Item = &'a OsStr>, line: &'a str) -> Call {
        let entering = self.host.map(|host| format!("nsenter --net --target {host}"));
        let entering = entering.iter().flat_map(|it| it.split(' ')).map(OsString::from);
        let own = first.into_iter().chain(line.split_whitespace().map(OsStr::new));
        let words: Vec<OsString> = entering.chain(own.map(OsString::from)).collect();
        let mut command = Command::new(&words[0]);
        command.args(&words[1..]);
        command.env_clear().env("PATH", "/usr/bin:/bin").env("SORD_STATE", &self.state);
        command.current_dir(&self.work);
        self.owner.into_iter().fold(Call::new(command), Call::by)
    }

    pub(crate) fn status(&self, field: &str) -> String {
        self.sord("status --json").json()[field].as_str().unwrap().to_owned()
    }

    pub(crate) fn job(&self, id: &str) -> Value {
        self.sord(&format!("show --json {id}")).json()
    }

    #[track_caller]
    pub(crate) fn await_state(&self, id: &str, state: &str) {
        eventually(&format!("job {id} is {state}"), || self.job(id)["state"] == state);
    }

    /// One of the doctor's, as `status: detail; remedy`.
    pub(crate) fn finding(&self, check: &str) -> String {
        let findings: Vec<Value> =
            serde_json::from_slice(&self.sord("doctor --json").output().stdout).unwrap();
        let finding = findings.iter().find(|finding| finding["check"] == check).unwrap();
        let [status, detail, remedy] =
            ["status", "detail", "remedy"].map(|key| finding[key].as_str().unwrap_or_default());
        format!("{status}: {detail}; {remedy}")
    }

    #[track_caller]
    pub(crate) fn await_neighbours(&self, count: usize) {
        let has_them = || self.sord("status --json").json()["neighbours"] == count;
        eventually(&format!("{} has {count} neighbours", self.name), has_them);
    }

    /// Waits until exactly these nodes answer.
    #[track_caller]
    pub(crate) fn await_pool(&self, names: &[&str]) {
        eventually(&format!("{} sees {names:?}", self.name), || {
            let nodes = self.sord("nodes --json").json();
            let present = nodes.as_array().unwrap().iter().filter(|node| !node["jobs"].is_null());
            present.map(|node| &node["node"]).eq(names)
        });
    }

    pub(crate) fn pid(&self) -> u32 {
        self.agent.as_ref().unwrap().id()
    }

    /// The most memory that the agent has had at once, in MiB.
    pub(crate) fn peak_memory(&self) -> u64 {
        self.memory("VmHWM") as u64
    }

    /// One of the kernel's measures of the agent's memory, in MiB.
    pub(crate) fn memory(&self, measure: &str) -> f64 {
        let status = fs::read_to_string(format!("/proc/{}/status", self.pid())).unwrap();
        let line = status.lines().find_map(|line| line.strip_prefix(measure)).unwrap();
        line.split_whitespace().nth(1).unwrap().parse::<f64>().unwrap() / 1024.0
    }

    pub(crate) fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(self.agent.as_ref().unwrap()), signal).unwrap();
    }

    pub(crate) fn stop(&mut self, signal: Signal) {
        if let Some(mut agent) = self.agent.take() {
            kill_process(Pid::from_child(&agent), signal).unwrap();
            agent.wait().unwrap();
        }
    }

    /// Waits for the agent to end by itself, and gives its exit code.
    pub(crate) fn await_exit(&mut self) -> Option<i32> {
        let agent = self.agent.as_mut().unwrap();
        eventually("the agent exits", || agent.try_wait().unwrap().is_some());
        self.agent.take()?.wait().unwrap().code()
    }

    pub(crate) fn log(&self) -> String {
        fs::read_to_string(self.log_file()).unwrap_or_default()
    }

    fn log_file(&self) -> PathBuf {
        self.state.with_extension("log")
    }

    /// Jobs outlive their agent, so their supervisors are asked to end them.
    fn stop_jobs(&self) {
        let beneath = |folder: PathBuf| fs::read_dir(folder).into_iter().flatten().flatten();
        let pools = beneath(self.state.join("pools"));
        for attempt in pools.flat_map(|pool| beneath(pool.path().join("attempts"))) {
            let socket = attempt.path().join("control.sock");
            let connect = |path: &Path| std::os::unix::net::UnixStream::connect(path);
            if let Ok(mut supervisor) = sord_runner::short_path(&socket, connect) {
                let stop = sord_runner::Instruction::Stop(sord_protocol::Ending::Cancelled);
                let _ = sord_runner::frame::write(&supervisor, &stop);
                let _ = std::io::copy(&mut supervisor, &mut std::io::sink());
            }
        }
    }
}

impl Drop for Node {
    fn drop(&mut self) {
        self.stop(Signal::KILL);
        self.stop_jobs();
        if thread::panicking() {
            eprintln!("--- the log of {}\n{}", self.name, self.log());
        }
    }
}
