//! A PostgreSQL server of a test's own, on a Unix socket.

use std::{
    os::unix::{fs::chown, process::CommandExt},
    path::{Path, PathBuf},
    process::{Command, Stdio},
};

use tempfile::TempDir;

pub(crate) struct Server(TempDir);

impl Server {
    pub(crate) fn new() -> Self {
        let server = Self(tempfile::tempdir().unwrap());
        chown(server.0.path(), unprivileged(), unprivileged()).unwrap();
        let settings =
            ["--auth=trust", "--username=sord", "--no-sync", "--encoding=UTF8", "--no-locale"];
        assert!(server.run("initdb", &settings));
        server.start();
        server
    }

    pub(crate) fn url(&self) -> String {
        format!("postgres://sord@/postgres?host={}", self.0.path().display())
    }

    pub(crate) fn start(&self) {
        let options = format!("-c listen_addresses= -k {}", self.0.path().display());
        assert!(self.run("pg_ctl", &["start", "--log=log", "-o", &options]));
    }

    pub(crate) fn crash(&self) {
        self.run("pg_ctl", &["stop", "--mode=immediate"]);
    }

    fn run(&self, program: &str, arguments: &[&str]) -> bool {
        let mut command = Command::new(programs().join(program));
        command
            .args(arguments)
            .current_dir(self.0.path())
            .env("PGDATA", "data")
            .stdout(Stdio::null());
        if let Some(id) = unprivileged() {
            command.uid(id).gid(id);
        }
        command.status().is_ok_and(|status| status.success())
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.crash();
    }
}

/// PostgreSQL refuses to run as root, so then it runs as `nobody`.
fn unprivileged() -> Option<u32> {
    rustix::process::geteuid().is_root().then_some(65_534)
}

fn programs() -> PathBuf {
    let versions = Path::new("/usr/lib/postgresql").read_dir().expect("PostgreSQL is installed");
    versions
        .flatten()
        .map(|version| version.path().join("bin"))
        .find(|bin| bin.join("initdb").exists())
        .unwrap()
}
