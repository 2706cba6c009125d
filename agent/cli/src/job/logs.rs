//! A job's output, byte for byte.

use std::{
    fs::File,
    io::{self, BufRead, BufReader, IsTerminal, Write},
    os::fd::AsFd,
    thread,
    time::Duration,
};

use anyhow::{Result, bail};
use indicatif::ProgressBar;
use serde_json::json;
use sord_daemon::schema::Job;
use sord_profiles::Text;
use sord_runner::Stream;
use ureq::http::Method;

use super::{ending, look_up, outputs, tasks};
use crate::{
    client::{self, CallError, Client, persist},
    console::Console,
    exit::{Exit, Misuse, output_error},
};

pub(crate) fn print(
    client: &Client,
    (id, task): (&str, Option<String>),
    follow: bool,
    console: Console,
) -> Result<Exit> {
    let job = look_up(client, id)?;
    if let Some(steward) =
        job.steward.as_ref().filter(|_| job.progress().is_some() && !job.has_ended())
    {
        console
            .warn(format_args!("{steward} keeps this job, and its output comes when it has ended"));
    }
    let choice = match &task {
        Some(name) if job.workflow.is_some() => format!("&name={}", client::escaped(name)),
        Some(number) => format!(
            "&task={}",
            number.parse::<u32>().map_err(|_| Misuse(format!(
                "--task takes one task's number, not `{}`",
                Text::from(&**number)
            )))?
        ),
        None => String::new(),
    };
    let copy = |stream, sink: &mut dyn Write| {
        let mut log = Log { choice: &choice, ..Log::new(client, &job, stream, sink) };
        match (follow, task.as_deref()) {
            (true, task @ Some(_)) => log.follow_task(&tasks::query(&job, task)?),
            (true, None) => log.follow(console),
            (false, _) => log.read(false)?.map_err(output_error),
        }
    };
    if console.json {
        let [stdout, stderr] = both(|stream| {
            let mut text = Text::default();
            copy(stream, &mut text.0).map(|()| text)
        })?;
        console.print(&json!({ "stdout": stdout, "stderr": stderr }), String::new)?;
    } else if follow {
        both(|stream| copy(stream, &mut own(stream)?))?;
    } else {
        Stream::BOTH.into_iter().try_for_each(|stream| copy(stream, &mut own(stream)?))?;
    }
    let job = if follow { look_up(client, id)? } else { job };
    if job.has_ended() && !job.has_files && task.is_none() {
        outputs::mark_collected(client, &job)?;
    }
    Ok(Exit::DONE)
}

/// Copies both streams to this process's own until the job ends. If nobody reads them any more, the
/// job is cancelled, as a closed pipe would end it here.
pub(super) fn follow_or_cancel(
    client: &Client,
    job: &Job,
    bar: &ProgressBar,
    console: Console,
) -> Result<()> {
    let follow = |stream| {
        // With --json, standard output is kept for the document.
        let mut sink = Above(bar, own(if console.json { Stream::Stderr } else { stream })?);
        let followed = Log::new(client, job, stream, &mut sink).follow(console);
        if followed.as_ref().is_err_and(|error| error.is::<crate::exit::Unheard>()) {
            ending::request_cancel(client, &job.id)?;
        }
        followed
    };
    match job.log_sizes.filter(|_| job.has_ended()) {
        Some(sizes) => {
            Stream::BOTH.into_iter().filter(|it| sizes[*it as usize] > 0).try_for_each(follow)
        }
        None => both(follow).map(drop),
    }
}

/// Writes with a progress bar out of the way.
struct Above<'a>(&'a ProgressBar, File);

impl Write for Above<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let Self(bar, file) = self;
        if bar.is_hidden() || !file.is_terminal() {
            return file.write(bytes);
        }
        bar.suspend(|| {
            file.write_all(bytes)?;
            // The bar would be drawn over a line that is left open.
            if bytes.last().is_some_and(|last| *last != b'\n') {
                file.write_all(b"\n")?;
            }
            Ok(bytes.len())
        })
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

struct Log<'a> {
    client: Client,
    id: &'a str,
    stream: Stream,
    attempt: u32,
    /// The part of a query that names one task.
    choice: &'a str,
    offset: u64,
    sink: &'a mut dyn Write,
}

impl<'a> Log<'a> {
    fn new(client: &Client, job: &'a Job, stream: Stream, sink: &'a mut dyn Write) -> Self {
        let client = client.for_bulk();
        Self {
            client,
            id: &job.id,
            stream,
            attempt: job.attempts.max(1),
            choice: "",
            offset: 0,
            sink,
        }
    }

    fn follow(&mut self, console: Console) -> Result<()> {
        loop {
            let before = self.offset;
            persist(Client::RESTART, || self.read(true))?.map_err(output_error)?;
            let job = persist(Client::RESTART, || look_up(&self.client, self.id))?;
            let size = job.log_sizes.map_or(0, |sizes| sizes[self.stream as usize]);
            if job.attempts > self.attempt && job.progress().is_none() {
                let is_afresh = job.output_since > self.attempt;
                (self.attempt, self.offset) =
                    (job.attempts, if is_afresh { 0 } else { self.offset });
                if is_afresh && self.stream == Stream::Stderr {
                    console.warn(format_args!(
                        "job {} starts again, as attempt {}",
                        job.id, job.attempts
                    ));
                }
            } else if job.has_ended() && self.offset >= size {
                return Ok(());
            } else if job.has_ended() && self.offset == before {
                bail!("the agent holds less of the job's {} than there was", self.stream.name());
            }
        }
    }

    fn follow_task(&mut self, query: &str) -> Result<()> {
        const PAUSE: Duration = Duration::from_millis(250);
        loop {
            let path = format!("jobs/{}/tasks?{query}", self.id);
            let found = persist(Client::RESTART, || {
                self.client.get::<Vec<sord_daemon::schema::Task>>(&path)
            })?
            .pop();
            persist(Client::RESTART, || self.read(false))?.map_err(output_error)?;
            match found.as_ref().map(|task| &*task.state) {
                Some("queued" | "running" | "paused" | "unreachable") => thread::sleep(PAUSE),
                _ => return Ok(()),
            }
        }
    }

    /// The inner error is the sink's.
    fn read(&mut self, follow: bool) -> client::Result<io::Result<()>> {
        let Self { id, attempt, offset, choice, .. } = *self;
        let query = format!("follow={follow}&attempt={attempt}&offset={offset}{choice}");
        let path = format!("jobs/{id}/logs/{}?{query}", self.stream.name());
        let mut body =
            BufReader::with_capacity(64 << 10, self.client.open(Method::GET, &path, ())?);
        loop {
            let bytes = body.fill_buf().map_err(CallError::Broken)?;
            let length = bytes.len();
            match self.sink.write_all(bytes) {
                Ok(()) if length > 0 => body.consume(length),
                end => return Ok(end),
            }
            self.offset += length as u64;
        }
    }
}

fn both<T: Send>(copy: impl Fn(Stream) -> Result<T> + Sync) -> Result<[T; 2]> {
    thread::scope(|scope| {
        let stderr = scope.spawn(|| copy(Stream::Stderr));
        Ok([copy(Stream::Stdout)?, stderr.join().expect("copying does not panic")?])
    })
}

/// This process's own stream, with no buffer to hold a part of a line back.
fn own(stream: Stream) -> io::Result<File> {
    match stream {
        Stream::Stdout => io::stdout().as_fd().try_clone_to_owned().map(File::from),
        _ => io::stderr().as_fd().try_clone_to_owned().map(File::from),
    }
}
