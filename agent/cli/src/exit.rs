//! Exit codes, and the errors that have one of their own.

use std::{io, process::ExitCode};

use sord_daemon::schema::Job;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Exit(pub(crate) u8);

/// The command line asks for something that makes no sense.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub(crate) struct Misuse(pub(crate) String);

/// The job makes sense, and cannot be run.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub(crate) struct Refusal(pub(crate) String);

/// Whoever was reading this process's output has gone.
#[derive(Debug, thiserror::Error)]
#[error("the output was closed")]
pub(crate) struct Unheard;

impl Exit {
    pub(crate) const DONE: Self = Self(0);
    pub(crate) const FAILED: Self = Self(1);
    pub(crate) const MISUSE: Self = Self(2);
    /// The job was refused, lost or cancelled, so it has no code of its own.
    pub(crate) const NO_RESULT: Self = Self(125);
    /// What a shell reports of a process that SIGPIPE ended.
    pub(crate) const UNHEARD: Self = Self(141);

    pub(crate) fn of(job: &Job) -> Self {
        job.exit_code.map_or(Self::NO_RESULT, Self)
    }
}

impl From<Exit> for ExitCode {
    fn from(exit: Exit) -> Self {
        exit.0.into()
    }
}

pub(crate) fn output_error(error: io::Error) -> anyhow::Error {
    match error.kind() {
        io::ErrorKind::BrokenPipe => Unheard.into(),
        _ => anyhow::Error::new(error).context("cannot write the output"),
    }
}
