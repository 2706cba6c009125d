//! Running a scheduler's commands, none of which is trusted to end.

use std::{
    env,
    io::{self, Read, Seek},
    os::unix::fs::PermissionsExt,
    process::{Command, Stdio},
    sync::mpsc,
    thread,
    time::Duration,
};

use rustix::process::{Pid, Signal, WaitId, WaitIdOptions, kill_process, waitid};

/// Longer than Slurm's commands try a controller that is down.
const PATIENCE: Duration = Duration::from_secs(30);
/// Variables that would change what a command lists or how, and the agent's own.
const UNWANTED: [&str; 6] =
    ["SQUEUE_", "SINFO_", "SCANCEL_", "SBATCH_WAIT", "SBATCH_ARRAY", "SORD_"];

#[derive(Debug, Clone, PartialEq, thiserror::Error)]
pub(super) enum Failure {
    /// The scheduler has said that it would not take such a job.
    #[error("{0}")]
    Refused(String),
    /// Whatever was asked may or may not have been done.
    #[error("{0}")]
    Unknown(String),
}

#[derive(Debug)]
pub(super) struct Said {
    pub(super) stdout: String,
    pub(super) stderr: String,
}

pub(super) fn command(program: &str) -> Command {
    let mut command = Command::new(program);
    let unwanted = |name: &std::ffi::OsString| {
        UNWANTED.iter().any(|it| name.as_encoded_bytes().starts_with(it.as_bytes()))
    };
    env::vars_os()
        .map(|(name, _)| name)
        .filter(unwanted)
        .for_each(|name| _ = command.env_remove(name));
    command.env("LC_ALL", "C");
    command
}

pub(super) fn must_find(programs: &[&str]) -> io::Result<()> {
    let path = env::var_os("PATH").unwrap_or_default();
    let is_found = |name: &&&str| {
        env::split_paths(&path).any(|folder| {
            folder.join(name).metadata().is_ok_and(|it| it.permissions().mode() & 0o111 != 0)
        })
    };
    match programs.iter().find(|name| !is_found(name)) {
        Some(name) => Err(io::Error::other(format!(
            "there is no `{name}` on the PATH; start the agent on a login node"
        ))),
        None => Ok(()),
    }
}

/// A failure has the command's last words.
pub(super) fn run(command: &mut Command) -> Result<Said, Failure> {
    let name = command.get_program().display().to_string();
    match capture(command) {
        Ok((Some(true), said)) => Ok(said),
        Ok((Some(false), said)) => {
            let words: Vec<&str> =
                said.stderr.lines().map(str::trim).filter(|line| !line.is_empty()).collect();
            Err(Failure::Unknown(format!(
                "`{name}` failed: {:.300}",
                words[words.len().saturating_sub(3)..].join("; ")
            )))
        }
        Ok((None, _)) => Err(Failure::Unknown(format!("`{name}` did not end within {PATIENCE:?}"))),
        Err(error) => Err(Failure::Unknown(format!("`{name}` could not be run: {error}"))),
    }
}

/// Also says whether it succeeded, if it ended in time. Files never fill up, as pipes would.
fn capture(command: &mut Command) -> io::Result<(Option<bool>, Said)> {
    let (stdout, stderr) = (tempfile::tempfile()?, tempfile::tempfile()?);
    let mut child = command
        .stdin(Stdio::null())
        .stdout(stdout.try_clone()?)
        .stderr(stderr.try_clone()?)
        .spawn()?;
    let (pid, (sender, ended)) = (Pid::from_child(&child), mpsc::sync_channel(1));
    // It is left to be reaped below, so that its id cannot pass to another process before the kill.
    thread::spawn(move || {
        sender.send(waitid(WaitId::Pid(pid), WaitIdOptions::EXITED | WaitIdOptions::NOWAIT).is_ok())
    });
    let is_in_time = ended.recv_timeout(PATIENCE).is_ok();
    if !is_in_time {
        kill_process(pid, Signal::KILL)?;
    }
    let status = child.wait()?;
    let read = |mut file: std::fs::File| {
        let mut bytes = Vec::new();
        file.rewind().and_then(|()| file.read_to_end(&mut bytes))?;
        io::Result::Ok(String::from_utf8_lossy(&bytes).into_owned())
    };
    Ok((
        is_in_time.then_some(status.success()),
        Said { stdout: read(stdout)?, stderr: read(stderr)? },
    ))
}
