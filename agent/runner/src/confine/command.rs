//! Running a job's command from inside its confinement, and leaving no survivor.

use std::{
    ffi::OsStr,
    fs::{self, File},
    io::{self, BufReader},
    os::unix::{net::UnixStream, process::CommandExt},
    path::{Path, PathBuf},
    process::Command,
};

use rustix::{
    fs::{Access, access},
    process::{self, Pid, Signal, WaitOptions},
};
use serde::{Deserialize, Serialize};
use sord_host::{OwnIo, Tree};
use sord_profiles::{Bytes, Text, Usage};
use sord_protocol::Ending;

use super::{Step, sys};
use crate::frame;

/// A name in an ending is cut to this many bytes, since a batch has thousands of endings.
const LONGEST_NAME: usize = 200;

#[derive(Debug, Default, Serialize, Deserialize)]
pub(crate) struct Program {
    pub(crate) command: Vec<Text>,
    pub(crate) env: Vec<(Text, Text)>,
    /// A shared folder to run in, in place of the job's own.
    pub(crate) chdir: Option<Text>,
}

/// A command has ended, and so have all its descendants. The figures are for all commands so far.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Ran {
    /// Absent if the first process was killed.
    pub(crate) ending: Option<Ending>,
    pub(crate) usage: Usage,
    /// Read and written, whether from a disk, the cache or a pipe. It is not counted for tasks.
    pub(crate) moved: Bytes,
}

/// Takes a program, and runs it once for each task that follows, until the supervisor hangs up.
pub(super) fn serve(supervisor: &UnixStream, mut io: OwnIo) -> io::Result<()> {
    let mut orders = BufReader::new(supervisor);
    let program: Program = frame::read(&mut orders)?;
    let (mut command, before) = (program.command(), io.read());
    loop {
        let task: Option<u32> = frame::read(&mut orders)?;
        let ending = command.as_mut().map_err(|error| io::Error::other(error.to_string()));
        let ending = ending.and_then(|command| program.run(command, task));
        let ending = ending.unwrap_or_else(|error| Ending::CannotStart(error.to_string()));
        if task.is_some() && sys::is_in_own_namespace() {
            free_shared_memory();
        }
        // A child's reading and writing are added to its parent's when it is waited for.
        let moved = if task.is_none() { io.read() - before } else { Bytes::ZERO };
        frame::write(
            supervisor,
            &Ran { ending: Some(ending), usage: sys::childrens_usage(), moved },
        )?;
    }
}

impl Program {
    /// The program is sought here, since `Command` would otherwise copy this process to do so.
    fn command(&self) -> io::Result<Command> {
        if let Some(shared) = &self.chdir {
            let entered = std::env::set_current_dir(shared.as_path());
            entered.step(format_args!("enter {:.LONGEST_NAME$}", shared.to_string()))?;
        }
        let mut words = self.command.iter().map(Text::as_os_str);
        let name = words.next().unwrap_or_default();
        let mut command = Command::new(self.find(name).unwrap_or_else(|| name.into()));
        let env = self.env.iter().map(|(name, value)| (name.as_os_str(), value.as_os_str()));
        command.arg0(name).args(words).env_clear().envs(env);
        Ok(command)
    }

    fn find(&self, name: &OsStr) -> Option<PathBuf> {
        let is_bare = !name.as_encoded_bytes().contains(&b'/');
        let (_, path) = self.env.iter().find(|(key, _)| is_bare && key.0 == b"PATH")?;
        let folders = std::env::split_paths(path.as_os_str());
        let mut places = folders.map(|folder| Path::new(".").join(folder).join(name));
        places.find(|place| access(place, Access::EXEC_OK).is_ok() && place.is_file())
    }

    fn run(&self, command: &mut Command, task: Option<u32>) -> io::Result<Ending> {
        command.envs(task.map(|task| ("SORD_TASK", task.to_string())));
        let spawned = command.spawn();
        if task.is_none() {
            // Otherwise a job that closes its input would never be seen to have done so.
            rustix::stdio::dup2_stdin(File::open("/dev/null")?)?;
        }
        let name = || Text(self.command[0].0.iter().copied().take(LONGEST_NAME).collect());
        let child = match spawned {
            Ok(child) => Pid::from_child(&child),
            Err(error) if error.kind() == io::ErrorKind::NotFound => {
                return Ok(Ending::NoSuchProgram(name()));
            }
            Err(error) => return Err(error).step(format_args!("run `{}`", name())),
        };
        let status = loop {
            match process::wait(WaitOptions::empty())? {
                Some((pid, status)) if pid == child => break status,
                _ => {}
            }
        };
        end_survivors();
        Ok(match (status.exit_status(), status.terminating_signal()) {
            (Some(code), _) => Ending::Exited(code as u8),
            (None, signal) => Ending::Signalled(signal.unwrap_or_default() as u8),
        })
    }
}

/// What a task left there would count against the next one's memory.
fn free_shared_memory() {
    for left in fs::read_dir("/dev/shm").into_iter().flatten().flatten() {
        let _ = fs::remove_file(left.path()).or_else(|_| fs::remove_dir_all(left.path()));
    }
}

/// Orphans come to this process, so when it has no child left, nothing of the job is.
fn end_survivors() {
    while process::wait(WaitOptions::NOHANG).is_ok() {
        sys::kill_namespace();
        for pid in Tree::beneath(process::getpid()).pids() {
            let _ = process::kill_process(pid, Signal::KILL);
        }
        let _ = process::wait(WaitOptions::empty());
    }
}
