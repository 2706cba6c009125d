//! One run of the `sord` binary.

use std::{
    ffi::OsStr,
    io::{BufRead, BufReader, Read, Write},
    os::unix::process::CommandExt,
    process::{Child, Command, Output, Stdio},
    sync::mpsc,
    thread,
    time::Duration,
};

use rustix::{
    event::{PollFd, PollFlags, poll},
    process::{Pid, Signal, kill_process},
};
use serde_json::Value;

const PATIENCE: Duration = Duration::from_secs(120);

#[must_use]
pub(crate) struct Call {
    pub(crate) command: Command,
    stdin: Option<Vec<u8>>,
}

/// A command that has been started, and may be talked to.
pub(crate) struct Running {
    pub(crate) child: Child,
    shown: String,
}

impl Call {
    pub(super) fn new(command: Command) -> Self {
        Self { command, stdin: None }
    }

    pub(crate) fn arg(mut self, arg: impl AsRef<OsStr>) -> Self {
        self.command.arg(arg);
        self
    }

    /// Makes a shell script the job's command.
    pub(crate) fn script(self, script: &str) -> Self {
        self.arg("--").arg("sh").arg("-c").arg(script)
    }

    pub(crate) fn env(mut self, name: &str, value: impl AsRef<OsStr>) -> Self {
        self.command.env(name, value);
        self
    }

    pub(crate) fn by(mut self, user: u32) -> Self {
        self.command.uid(user).gid(user);
        self
    }

    pub(crate) fn stdin(self, bytes: impl Into<Vec<u8>>) -> Self {
        Self { stdin: Some(bytes.into()), ..self }
    }

    /// Starts it with pipes for all three streams.
    pub(crate) fn spawn(self) -> Running {
        self.start(Stdio::piped())
    }

    pub(crate) fn output(mut self) -> Output {
        let Some(bytes) = self.stdin.take() else { return self.start(Stdio::null()).finish() };
        let mut running = self.spawn();
        let mut pipe = running.child.stdin.take().unwrap();
        thread::spawn(move || pipe.write_all(&bytes));
        running.finish()
    }

    /// The output of a command that must succeed, less the white space around it.
    #[track_caller]
    pub(crate) fn text(self) -> String {
        String::from_utf8(self.exits(0).stdout).unwrap().trim().to_owned()
    }

    /// The document that a command prints with `--json`.
    #[track_caller]
    pub(crate) fn json(self) -> Value {
        serde_json::from_str(&self.text()).unwrap()
    }

    /// Asserts the exit code, and that standard error says `words`. Gives standard output.
    #[track_caller]
    pub(crate) fn says(self, code: i32, words: &str) -> String {
        let Output { stdout, stderr, .. } = self.exits(code);
        let stderr = String::from_utf8_lossy(&stderr);
        assert!(stderr.contains(words), "`{words}` is not in: {stderr}");
        String::from_utf8_lossy(&stdout).into_owned()
    }

    #[track_caller]
    pub(crate) fn exits(self, code: i32) -> Output {
        let shown = format!("{:?}", self.command.get_args());
        let output = self.output();
        let [stdout, stderr] =
            [&output.stdout, &output.stderr].map(|bytes| String::from_utf8_lossy(bytes));
        assert_eq!(output.status.code(), Some(code), "{shown}\n{stdout:.2000}\n{stderr:.2000}");
        output
    }

    fn start(mut self, stdin: Stdio) -> Running {
        let child = self.command.stdin(stdin).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn();
        Running { child: child.unwrap(), shown: format!("{:?}", self.command.get_args()) }
    }
}

impl Running {
    /// Takes no more from the pipe than that line.
    pub(crate) fn read_line(&mut self) -> String {
        let mut line = String::new();
        let pipe = self.child.stdout.as_mut().unwrap().by_ref();
        if poll(&mut [PollFd::new(pipe, PollFlags::IN)], Some(&PATIENCE.try_into().unwrap()))
            == Ok(0)
        {
            self.signal(Signal::KILL);
            panic!("{} printed no line", self.shown);
        }
        BufReader::with_capacity(1, pipe).read_line(&mut line).unwrap();
        line.trim_end().to_owned()
    }

    pub(crate) fn write_line(&mut self, line: &str) {
        writeln!(self.child.stdin.as_mut().unwrap(), "{line}").unwrap();
    }

    pub(crate) fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.child), signal).unwrap();
    }

    pub(crate) fn finish(self) -> Output {
        let (pid, (sender, receiver)) = (Pid::from_child(&self.child), mpsc::sync_channel(1));
        thread::spawn(move || sender.send(self.child.wait_with_output().unwrap()));
        receiver.recv_timeout(PATIENCE).unwrap_or_else(|_| {
            kill_process(pid, Signal::KILL).unwrap();
            panic!("{} did not end", self.shown)
        })
    }
}
