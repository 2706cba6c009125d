//! Real agents on loopback, which are gone with all their files when this is dropped.

use std::{
    env,
    fs::{self, File},
    os::unix::process::CommandExt,
    path::PathBuf,
    process::{Child, Command, Stdio},
    time::Duration,
};

use anyhow::{Context, Result};
use rustix::process::{Pid, Signal, kill_process};
use sord_daemon::schema::{Job, Status};
use sord_host::MarksCache;
use tempfile::TempDir;

use crate::client::{Client, persist};

pub(super) struct Pool {
    agents: Vec<Child>,
    folder: TempDir,
}

impl Pool {
    pub(super) const FOUNDER: &str = "laptop";

    pub(super) fn found() -> Result<Self> {
        let folder = tempfile::Builder::new().prefix("sord-demo-").tempdir()?;
        let mut pool = Self { agents: Vec::new(), folder };
        fs::create_dir(pool.path("work"))?;
        pool.start(Self::FOUNDER, &["--cores", "0"])?;
        Ok(pool)
    }

    pub(super) fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub(super) fn client(&self, node: &str) -> Client {
        Client::new(self.path(node))
    }

    /// `sord`, as a user of `node` would run it. Ctrl-C does not reach it, so that what it has
    /// started can be cleared up in order.
    pub(super) fn sord(&self, node: &str) -> Result<Command> {
        let mut command = Command::new(env::current_exe()?);
        command.env("SORD_STATE", self.path(node)).current_dir(self.path("work"));
        // A conda environment on the user's own PATH has nothing to do with these jobs.
        command.env("PATH", sord_profiles::PROGRAM_FOLDERS.join(":"));
        command.stdin(Stdio::null()).process_group(0);
        Ok(command)
    }

    /// They are all one machine, so the founder's benchmark stands for each.
    pub(super) fn join(&mut self, node: &str, flags: &[&str]) -> Result<()> {
        fs::create_dir(self.path(node))?;
        fs::copy(
            self.path(Self::FOUNDER).join(MarksCache::FILE),
            self.path(node).join(MarksCache::FILE),
        )?;
        self.start(node, &[flags, &["--join-file", "../token"]].concat())
    }

    fn start(&mut self, node: &str, flags: &[&str]) -> Result<()> {
        let log = self.path(&format!("{node}.log"));
        let mut agent = self.sord(node)?;
        agent.args([
            "agent",
            "--name",
            node,
            "--listen",
            "127.0.0.1:0",
            "--http",
            "off",
            "--unconfined",
        ]);
        self.agents.push(agent.args(flags).stderr(File::create(&log)?).spawn()?);
        let client = self.client(node);
        let ready = persist(Duration::from_secs(20), || client.get::<Status>("status"));
        ready.map(drop).with_context(|| {
            format!("{node} did not start: {}", fs::read_to_string(log).unwrap_or_default().trim())
        })
    }
}

impl Drop for Pool {
    fn drop(&mut self) {
        // Jobs would outlive their agents.
        let client = self.client(Self::FOUNDER);
        for job in client.get::<Vec<Job>>("jobs?finished=0").unwrap_or_default() {
            let _ = client.post::<Job>(&format!("jobs/{}/cancel", job.id), &());
            let _ = client.get::<Job>(&format!("jobs/{}?wait=10", job.id));
        }
        self.agents.iter().for_each(|agent| _ = kill_process(Pid::from_child(agent), Signal::TERM));
        self.agents.iter_mut().for_each(|agent| _ = agent.wait());
    }
}
