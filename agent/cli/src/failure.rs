//! The one place where an error is reported.

use sord_daemon::schema::Problem;
use sord_profiles::Text;

use crate::{
    client::CallError,
    console::Console,
    exit::{Exit, Misuse, Refusal, Unheard},
    job::{agreement, bids},
};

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
