//! `sord run`: a job that behaves as if it ran here.

use std::{path::Path, process, thread};

use anyhow::Result;
use signal_hook::{
    consts::{SIGINT, SIGTERM},
    iterator::Signals,
};
use sord_daemon::schema::Job;

use super::{ending, flags::JobFlags, logs, outputs, stdin, submission};
use crate::{client::Client, console::Console, exit::Exit};

/// In seconds. It is too short for anyone to see that output was held back.
const MOMENT: f64 = 0.02;

pub(crate) fn run(client: &Client, flags: JobFlags, console: Console) -> Result<Exit> {
    let (sends_folder, may_retry) =
        (flags.input.iter().any(|path| path.is_dir()), flags.retries > Some(0));
    let mut draft = submission::prepare(client, flags)?;
    let has_stdin = draft.request.array.is_none()
        && draft.request.tasks.is_empty()
        && draft.request.checkpoint.is_none()
        && stdin::is_worth_forwarding();
    if draft.request.checkpoint.is_some() && stdin::has_content() {
        console.warn("a job that is checkpointed has no standard input; put that in a file");
    }
    let could_send_more =
        !sends_folder && draft.request.tasks.is_empty() && draft.request.chdir.is_none();
    draft.request.stdin = has_stdin;

    // From here on there may be a job to cancel.
    let signals = Signals::new([SIGINT, SIGTERM])?;
    let job = submission::hand_over(client, draft, console)?;
    if has_stdin {
        stdin::forward(client.clone(), job.id.clone(), may_retry, console);
    }
    // A job that is over in a moment needs none of the threads that follow.
    let job = client.get(&format!("jobs/{}?wait={MOMENT}", job.id)).unwrap_or(job);
    let bar = ending::bar_of(&job);
    if job.log_sizes != Some([0, 0]) || job.has_files {
        cancel_on(signals, client.clone(), job.id.clone(), console);
    }
    let job = if job.has_ended() {
        logs::follow_or_cancel(client, &job, &bar, console).map(|()| job)?
    } else {
        thread::scope(|scope| {
            let copied = scope.spawn(|| logs::follow_or_cancel(client, &job, &bar, console));
            let ended = ending::watch(client, job.clone(), &bar, console);
            copied.join().expect("copying does not panic").and(ended)
        })?
    };
    drop(bar);

    let brought = outputs::bring_back(client, (&job, None), Path::new("."), console);
    ending::explain(&job, console);
    if could_send_more && job.state == "failed" && may_have_missed_a_file(&job) {
        console
            .warn("only the files that the command names by relative path were sent; `--input .` sends the folder");
    }
    // The job's own code is the result, unless it would hide that the job's files are not here.
    let all_here = brought?.kept_back.is_empty();
    console.print(&job, String::new)?;
    Ok(if job.exit_code == Some(0) && !all_here { Exit::FAILED } else { Exit::of(&job) })
}

/// The first signal cancels the job, and the second stops waiting for its end.
fn cancel_on(mut signals: Signals, client: Client, id: String, console: Console) {
    thread::spawn(move || {
        let mut signals = signals.forever();
        signals.next();
        console.note(format_args!("cancelling job {id}"));
        if let Err(error) = ending::request_cancel(&client, &id) {
            console.warn(format_args!("job {id} could not be cancelled, and goes on: {error}"));
            process::exit(Exit::FAILED.0.into());
        }
        signals.next();
        process::exit(Exit::NO_RESULT.0.into());
    });
}

/// It ended by itself, complained, and there is more in this folder than it was given.
fn may_have_missed_a_file(job: &Job) -> bool {
    let complained = job.log_sizes.is_some_and(|[_, stderr]| stderr > 0);
    let has_files = std::fs::read_dir(".").is_ok_and(|mut entries| entries.next().is_some());
    job.exit_code.is_some_and(|code| code < 128) && complained && has_files
}
