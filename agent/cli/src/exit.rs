//! Exit codes, and the one place where an error is reported.

use std::{io, process::ExitCode};

use sord_daemon::schema::{Job, Problem};
use sord_profiles::Text;

use crate::{
    client::CallError,
    console::Console,
    job::{agreement, bids},
};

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
    const MISUSE: Self = Self(2);
    /// The job was refused, lost or cancelled, so it has no code of its own.
    pub(crate) const NO_RESULT: Self = Self(125);
    /// What a shell reports of a process that SIGPIPE ended.
    const UNHEARD: Self = Self(141);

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

/// A command that `stands_for_a_job` tells a refusal from the job's own failure.
pub(crate) fn report(error: &anyhow::Error, console: Console, stands_for_a_job: bool) -> Exit {
    if error.is::<Unheard>() {
        return Exit::UNHEARD;
    }
    let (status, theirs) = match error.downcast_ref() {
        Some(CallError::Refused { status, problem }) => (*status, Problem::clone(problem)),
        _ => (0, Problem::default()),
    };
    let problem = Problem { error: format!("{error:#}"), ..theirs };
    let reasons = problem.answers.as_ref().map(bids::reasons).unwrap_or_default();
    let offers = problem.offers.as_ref().map(agreement::counter_offers).unwrap_or_default();
    console.warn(format!("{}\n{reasons}{offers}", Text::from(problem.error.as_str())).trim_end());
    let _ = console.print(&problem, String::new);

    let refused = error.is::<Refusal>() || matches!(status, 409 | 429 | 507);
    if error.is::<Misuse>() || status == 400 {
        Exit::MISUSE
    } else if refused && stands_for_a_job {
        Exit::NO_RESULT
    } else {
        Exit::FAILED
    }
}
