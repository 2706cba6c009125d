//! A job's command, and starting it.

use std::{
    ffi::OsStr,
    fs::{self, File},
    io::{self},
    os::unix::process::CommandExt,
    path::{Path, PathBuf},
    process::Command,
    sync::Arc,
};

use rustix::{
    fs::{Access, access},
    process::{Pid, WaitStatus},
};
use serde::{Deserialize, Serialize};
use sord_profiles::Text;
use sord_protocol::{Crew, Ending, Part, Sbatch, Sequel};

use super::{Step, sys};

/// A name in an ending is cut to this many bytes, since a batch has thousands of endings.
pub(super) const LONGEST_NAME: usize = 200;

#[derive(Debug, Default, Serialize, Deserialize)]
pub(crate) struct Program {
    pub(crate) command: Vec<Text>,
    pub(crate) env: Vec<(Text, Text)>,
    /// A shared folder to run in, in place of the job's own.
    pub(crate) chdir: Option<Text>,
    /// What it must have made there.
    #[serde(default)]
    pub(crate) outputs: Vec<Text>,
    #[serde(default)]
    pub(crate) crew: Option<Arc<Crew>>,
    #[serde(default)]
    pub(crate) sbatch: Option<Arc<Sbatch>>,
}

impl Program {
    pub(super) fn turn_into(&mut self, Sequel { name, command, outputs, .. }: Sequel) {
        self.env.retain(|(variable, _)| variable.0 != Part::VARIABLE.as_bytes());
        self.env.push((Part::VARIABLE.into(), (*name).into()));
        (self.command, self.outputs) = (command, outputs);
    }

    /// The program is sought here, since `Command` would otherwise copy this process to do so.
    pub(super) fn command(&self, is_for_criu: bool) -> io::Result<Command> {
        if let Some(shared) = &self.chdir {
            let entered = std::env::set_current_dir(shared.as_path());
            entered.step(format_args!("enter {:.LONGEST_NAME$}", shared.to_string()))?;
        }
        let mut words = self.command.iter().map(Text::as_os_str);
        let name = words.next().unwrap_or_default();
        let mut command = Command::new(self.find(name).unwrap_or_else(|| name.into()));
        command.arg0(name).args(words).env_clear().envs(self.variables());
        if is_for_criu {
            sys::make_root_of_all(command.stdin(File::open("/dev/null")?));
        }
        Ok(command)
    }

    pub(super) fn variables(&self) -> impl Iterator<Item = (&OsStr, &OsStr)> {
        self.env.iter().map(|(name, value)| (name.as_os_str(), value.as_os_str()))
    }

    fn find(&self, name: &OsStr) -> Option<PathBuf> {
        let is_bare = !name.as_encoded_bytes().contains(&b'/');
        let (_, path) = self.env.iter().find(|(key, _)| is_bare && key.0 == b"PATH")?;
        let folders = std::env::split_paths(path.as_os_str());
        let mut places = folders.map(|folder| Path::new(".").join(folder).join(name));
        places.find(|place| access(place, Access::EXEC_OK).is_ok() && place.is_file())
    }

    pub(super) fn spawn(
        &self,
        command: &mut Command,
        task: Option<u32>,
    ) -> io::Result<Result<Pid, Ending>> {
        command.envs(task.map(|task| ("SORD_TASK", task.to_string())));
        if let Some(sbatch) = &self.sbatch {
            fs::write(self.command[sbatch.word].as_path(), &sbatch.script.0)
                .step("copy its script")?;
            super::sbatch::prepare(command, sbatch, task)?;
        }
        let spawned = command.spawn();
        if task.is_none() {
            // Otherwise a job that closes its input would never be seen to have done so.
            rustix::stdio::dup2_stdin(File::open("/dev/null")?)?;
        }
        let name = || Text(self.command[0].0.iter().copied().take(LONGEST_NAME).collect());
        match spawned {
            Ok(child) => Ok(Ok(Pid::from_child(&child))),
            Err(error) if error.kind() == io::ErrorKind::NotFound => {
                Ok(Err(Ending::NoSuchProgram(name())))
            }
            Err(error) => Err(error).step(format_args!("run `{}`", name())),
        }
    }
}

pub(super) fn ending_of(status: WaitStatus) -> Ending {
    match (status.exit_status(), status.terminating_signal()) {
        (Some(code), _) => Ending::Exited(code as u8),
        (None, signal) => Ending::Signalled(signal.unwrap_or_default() as u8),
    }
}

/// The end of what a program has complained of, on one line.
pub(super) fn last_words(log: &[u8]) -> String {
    let log = String::from_utf8_lossy(log);
    let lines: Vec<&str> = log.lines().map(str::trim).filter(|line| !line.is_empty()).collect();
    format!("{:.600}", lines[lines.len().saturating_sub(4)..].join("; "))
}
