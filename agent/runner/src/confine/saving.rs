//! The three checkpointers, as the first process of a job works them.

use std::{
    ffi::OsString,
    fs, io,
    path::{Path, PathBuf},
    process::{Command, Stdio},
};

use rustix::process::Pid;
use serde::{Deserialize, Serialize};
use sord_profiles::Text;

use super::{
    IMAGE, Program, Step,
    criu::{self, Criu},
    program::last_words,
};

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Saving {
    pub(crate) method: Method,
    /// Whether its folders were laid out from a checkpoint.
    pub(crate) resumes: bool,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) enum Method {
    Criu(Criu),
    /// The supervisor sends it, and the command is simply started again.
    Signal(u8),
    /// It is run as `run DIR COMMAND...`, `save DIR PID` and `restore DIR COMMAND...`.
    Custom(PathBuf),
}

impl Saving {
    pub(crate) fn is_by_criu(&self) -> bool {
        matches!(self.method, Method::Criu(_))
    }

    /// Whether the job's processes are brought back, and its command is not run.
    pub(crate) fn is_restored(&self) -> bool {
        self.resumes && self.is_by_criu()
    }

    /// Puts an admin's checkpointer before the command.
    pub(super) fn wrap(&self, program: &mut Program) {
        if let Method::Custom(checkpointer) = &self.method {
            let verb = if self.resumes { "restore" } else { "run" };
            program
                .command
                .splice(..0, [Text::from(checkpointer.as_path()), verb.into(), IMAGE.into()]);
        }
    }

    pub(super) fn restore(&self) -> Option<io::Result<Pid>> {
        match &self.method {
            Method::Criu(criu) if self.resumes => Some(criu::restore(criu)),
            _ => None,
        }
    }

    /// Has the state of the processes beneath `root` written to the image's folder.
    pub(super) fn save(&self, program: &Program, root: Pid) -> io::Result<()> {
        empty(IMAGE);
        match &self.method {
            Method::Criu(criu) => criu::dump(criu, root),
            Method::Custom(checkpointer) => save_with(checkpointer, program, root),
            Method::Signal(_) => Ok(()),
        }
    }
}

fn save_with(checkpointer: &Path, program: &Program, root: Pid) -> io::Result<()> {
    let log = Path::new(super::SCRATCH).join("log");
    let words: [OsString; 3] = ["save".into(), IMAGE.into(), root.to_string().into()];
    let mut command = Command::new(checkpointer);
    command
        .args(words)
        .env_clear()
        .envs(program.variables())
        .stdin(Stdio::null())
        .stdout(Stdio::null());
    match command.stderr(fs::File::create(&log)?).status().step("run its checkpointer")? {
        status if status.success() => Ok(()),
        status => Err(io::Error::other(format!(
            "its checkpointer ended with {status}: {}",
            last_words(&fs::read(log)?)
        ))),
    }
}

pub(super) fn empty(folder: &str) {
    for left in fs::read_dir(folder).into_iter().flatten().flatten() {
        let _ = fs::remove_file(left.path()).or_else(|_| fs::remove_dir_all(left.path()));
    }
}
