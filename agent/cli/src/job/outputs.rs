//! Bringing a job's files back, without ever destroying one of the user's.

use std::{
    collections::{BTreeMap, BTreeSet},
    ffi::OsStr,
    fs::{self, File},
    io::{self, BufRead, BufReader, Write},
    os::unix::{ffi::OsStrExt, fs::MetadataExt},
    path::Path,
};

use anyhow::{Context, Result, ensure};
use serde::Serialize;
use sord_daemon::schema::Job;
use sord_profiles::Text;
use sord_protocol::Digest;
use sord_runner::{Entry, FileError, Kind, Manifest, bundle, finish_folder, hash_file, lay_out};
use ureq::http::Method;

use super::{inputs::inside, look_up, tasks};
use crate::{
    client::{self, CallError, Client},
    console::{Console, progress},
    exit::Exit,
};

/// The two reasons that hold in any folder.
const ESCAPES: &str = "it is a link that leads out of the job's folder";
const DAMAGED: &str = "a disk has damaged it since the job ended";

#[derive(Debug, Default, Serialize)]
pub(super) struct Brought {
    files: Vec<Text>,
    pub(super) kept_back: Vec<KeptBack>,
}

#[derive(Debug, Serialize)]
pub(super) struct KeptBack {
    path: Text,
    reason: &'static str,
}

/// A local folder, and what is known of how it stood when the job was submitted.
struct Destination<'a> {
    folder: &'a Path,
    job: &'a Job,
    sent: BTreeMap<&'a Path, &'a Kind>,
    /// What an array's tasks left before they were run again.
    superseded: BTreeSet<Digest>,
}

enum Verdict {
    Write,
    Same,
    KeepBack(&'static str),
}

pub(crate) fn fetch(
    client: &Client,
    (id, tasks): (&str, Option<String>),
    folder: &Path,
    console: Console,
) -> Result<Exit> {
    let job = look_up(client, id)?;
    ensure!(job.has_ended(), "the job is {}; `sord wait {}` waits for its end", job.state, job.id);
    let brought = bring_back(client, (&job, tasks.as_deref()), folder, console)?;
    if brought.files.is_empty()
        && brought.kept_back.is_empty()
        && (!job.has_files || job.workflow.is_some())
    {
        console.warn(format_args!("job {0} left no files; `sord logs {0}` has its output", job.id));
    }
    console.print(&brought, || brought.files.iter().map(|path| format!("{path}\n")).collect())?;
    Ok(if brought.kept_back.is_empty() { Exit::DONE } else { Exit::FAILED })
}

pub(super) fn bring_back(
    client: &Client,
    (job, tasks): (&Job, Option<&str>),
    folder: &Path,
    console: Console,
) -> Result<Brought> {
    let elsewhere = format!("`sord fetch {} DIR` puts the job's files elsewhere", job.id);
    let brought = match job.has_files || tasks.is_some() {
        true => {
            download(client, (job, tasks), folder).map_err(|error| match error.downcast_ref() {
                Some(CallError::Refused { .. }) => error,
                _ if error.is::<crate::exit::Misuse>() => error,
                _ => error.context(format!("{elsewhere}; here it failed")),
            })?
        }
        false => Brought::default(),
    };
    for KeptBack { path, reason } in &brought.kept_back {
        console.warn(format_args!("did not write `{path}`: {reason}"));
    }
    match brought.kept_back.iter().all(|kept| [ESCAPES, DAMAGED].contains(&kept.reason)) {
        true if tasks.is_some() => {}
        true => mark_collected(client, job)?,
        false => console.warn(elsewhere),
    }
    Ok(brought)
}

/// From now on the agent may clear the job's logs and files.
pub(super) fn mark_collected(client: &Client, job: &Job) -> client::Result<()> {
    if !job.has_files
        && job.progress().is_none()
        && job.log_sizes.is_none_or(|sizes| sizes == [0, 0])
    {
        return Ok(());
    }
    client.open(Method::POST, &format!("jobs/{}/collected", job.id), &[0; 0]).map(drop)
}

fn download(client: &Client, (job, tasks): (&Job, Option<&str>), folder: &Path) -> Result<Brought> {
    let chosen = tasks::query(job, tasks)?;
    let left: Manifest = client.get(&format!("jobs/{}/files?{chosen}", job.id))?;
    let sent = match client.get(&format!("jobs/{}/inputs", job.id)) {
        Err(CallError::Refused { status: 410, .. }) => Manifest::default(),
        sent => sent?,
    };
    fs::create_dir_all(folder).with_context(|| folder.display().to_string())?;
    let superseded = match job.progress().is_some() && job.attempts > 1 {
        true => client.get(&format!("jobs/{}/superseded", job.id))?,
        false => BTreeSet::new(),
    };
    let destination = Destination { folder, job, sent: sent.by_path(), superseded };

    let (mut brought, mut wanted) = (Brought::default(), Vec::new());
    for entry in left.entries() {
        match destination.judge(entry)? {
            Verdict::KeepBack(reason) => {
                brought.kept_back.push(KeptBack { path: entry.path.clone(), reason });
                continue;
            }
            Verdict::Write => wanted.push(entry),
            Verdict::Same => {}
        }
        brought.files.extend((!entry.kind.is_folder()).then(|| entry.path.clone()));
    }

    let digests: Vec<Digest> = wanted.iter().filter_map(|entry| entry.kind.digest()).collect();
    let path = format!("jobs/{}/bundle?{chosen}", job.id);
    let body = client.for_bulk().open(Method::POST, &path, serde_json::to_vec(&digests)?)?;
    let bar = progress("fetching", wanted.iter().map(|entry| entry.kind.size().0).sum());
    let mut body = BufReader::with_capacity(bundle::BUFFER, bar.wrap_read(body));
    let mut damaged = BTreeSet::new();
    for entry in &wanted {
        match destination.write(entry, &mut body) {
            Err(error) if is_damage(&error) => {
                damaged.insert(entry.path.as_path());
                brought.kept_back.push(KeptBack { path: entry.path.clone(), reason: DAMAGED });
            }
            written => written.with_context(|| entry.path.to_string())?,
        }
    }
    brought.files.retain(|path| !damaged.contains(path.as_path()));
    for entry in wanted.iter().rev() {
        finish_folder(&entry.kind, &folder.join(entry.path.as_path()))?;
    }
    Ok(brought)
}

impl Destination<'_> {
    fn judge(&self, entry: &Entry) -> Result<Verdict> {
        let path = entry.path.as_path();
        let is_obstacle = |above: &Path| {
            self.folder.join(above).symlink_metadata().is_ok_and(|found| !found.is_dir())
        };
        if entry.escapes() {
            return Ok(Verdict::KeepBack(ESCAPES));
        } else if path.ancestors().skip(1).filter(|above| !above.is_empty()).any(is_obstacle) {
            return Ok(Verdict::KeepBack("a file or link stands where its folder would be"));
        }
        let local = self.folder.join(path);
        let Ok(metadata) = local.symlink_metadata() else { return Ok(Verdict::Write) };
        let present = Kind::of(&local, &metadata, || hash_file(&local))?;
        let Some(present) = present.filter(|_| metadata.is_dir() == entry.kind.is_folder()) else {
            return Ok(Verdict::KeepBack("something of another kind has its name"));
        };
        let changed_at = metadata.ctime() as f64 + metadata.ctime_nsec() as f64 / 1e9;
        Ok(match self.sent.get(path) {
            _ if present.is_folder() => Verdict::Same,
            Some(sent) if present.has_content_of(sent) => Verdict::Write,
            _ if present.has_content_of(&entry.kind) => Verdict::Same,
            _ if present.digest().is_some_and(|it| self.superseded.contains(&it))
                && changed_at > self.job.submitted_at =>
            {
                Verdict::Write
            }
            Some(_) if metadata.is_symlink() => Verdict::KeepBack("a link has its name"),
            Some(_) => Verdict::KeepBack("the local file is no longer the one that was sent"),
            None if !self.is_named(path) => Verdict::KeepBack(
                "a local file has its name, and was neither sent nor named with --output",
            ),
            None if changed_at > self.job.submitted_at + 0.002 => {
                Verdict::KeepBack("the local file was changed after the job was submitted")
            }
            None => Verdict::Write,
        })
    }

    fn is_named(&self, path: &Path) -> bool {
        let mut named = self.job.outputs.iter().filter_map(|output| inside(output.as_path()));
        let mut parts = path.iter();
        let is_tasks = |first: &OsStr| {
            self.job.workflow.is_some()
                || (self.job.array.is_some() && first.as_bytes().starts_with(b"task-"))
        };
        let own = if parts.next().is_some_and(is_tasks) { parts.as_path() } else { path };
        named.any(|name| path.starts_with(&name) || own.starts_with(&name))
    }

    /// A file gets its name only when it is whole.
    fn write(&self, entry: &Entry, bundle: &mut impl BufRead) -> io::Result<()> {
        let path = self.folder.join(entry.path.as_path());
        let parent = path.parent().unwrap_or(self.folder);
        if entry.kind.is_folder() {
            return fs::create_dir_all(&path);
        }
        fs::create_dir_all(parent)?;
        let make = |draft: &Path| {
            let made = lay_out(&entry.kind, draft, |file| receive(bundle, entry, file));
            made.map_err(io::Error::other).inspect_err(|_| _ = fs::remove_file(draft))
        };
        let draft =
            tempfile::Builder::new().prefix(".sord-").rand_bytes(12).make_in(parent, make)?;
        Ok(draft.persist(&path)?)
    }
}

fn is_damage(error: &io::Error) -> bool {
    matches!(error.get_ref().and_then(|cause| cause.downcast_ref()), Some(FileError::Mismatch(_)))
}

fn receive(stream: &mut impl BufRead, entry: &Entry, mut file: &File) -> Result<(), FileError> {
    match bundle::next(stream)? {
        Some(header) if Some(header.0) == entry.kind.digest() => {
            let failed = |error| FileError::Disk { path: entry.path.clone(), error };
            bundle::copy(stream, header, |piece| file.write_all(piece).map_err(failed))
        }
        _ => Err(FileError::Transfer(io::ErrorKind::UnexpectedEof.into())),
    }
}
