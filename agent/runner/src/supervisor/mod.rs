//! The small process that holds one attempt, so that the attempt outlives its agent.
//!
//! It starts in the attempt's folder, with its listening socket as standard input.

mod activity;
mod disk_guard;
mod reporting;
mod streams;
mod throttle;
mod watchdog;

use std::{
    fs::{self, File},
    io::{self, Write},
    os::unix::{fs::FileExt, net::UnixStream},
    sync::mpsc,
    thread,
};

use sord_host::{Disk, own_io};
use sord_profiles::{Bytes, Pattern};
use sord_protocol::{Ending, Pace};

use self::watchdog::Watchdog;
use crate::{
    Folder, LOG_CAP, Stream,
    confine::{self, Pipes},
    control::{Launch, Record},
    frame,
    lookout::Lookout,
};

/// The argument with which the `sord` binary calls [`supervise`].
pub const SUBCOMMAND: &str = "supervise";

enum Signal {
    Watch(UnixStream),
    Pace(Pace),
    Halt(bool),
    Patterns(Vec<Pattern>),
    Stop(Ending),
    /// What the job's first process reported, unless it was killed.
    Ended(Option<Ending>),
}

/// Runs the attempt in the current folder. The process must not have started any thread.
pub fn supervise() -> io::Result<()> {
    let folder = Folder(std::env::current_dir()?);
    let launch: Launch = frame::read(File::open(folder.launch())?)?;
    // The file's being there says that the attempt may have run. Its space is taken now, so that a
    // full disk cannot keep the ending from being told.
    let mut record = File::create_new(folder.record())?;
    record.write_all(&[0; 8192])?;
    fs::remove_file(folder.launch())?;
    rustix::process::setsid()?;
    rustix::thread::set_name(c"sord-job")?;

    let ended = run(&launch, &folder);
    let ended = ended.unwrap_or_else(|error| Ending::CannotStart(error.to_string()).into());
    record.write_all_at(&frame::encode(&ended), 0)
}

fn run(launch: &Launch, folder: &Folder) -> io::Result<Record> {
    let name = folder.0.file_name().unwrap_or_default().to_string_lossy();
    let groups = launch.cgroups.create(&name, launch.memory)?;
    let listener = rustix::stdio::stdin().try_clone_to_owned()?.into();
    let logs =
        [File::create(folder.log(Stream::Stdout))?, File::create(folder.log(Stream::Stderr))?];

    let ((stdin, feed), (reported, report)) = (io::pipe()?, io::pipe()?);
    let ((out, stdout), (err, stderr)) = (io::pipe()?, io::pipe()?);
    let init = confine::spawn(launch, folder, &groups, Pipes { stdin, stdout, stderr, report })?;

    let (sender, signals) = mpsc::sync_channel(16);
    let fed = streams::listen(listener, launch.stdin.then_some(feed), sender.clone());
    let keepers = [out, err]
        .into_iter()
        .zip(logs)
        .map(|(pipe, log)| thread::spawn(|| streams::keep(pipe, log, LOG_CAP.0)));
    let keepers: Vec<_> = keepers.collect();
    thread::spawn(move || sender.send(Signal::Ended(frame::read(reported).ok())));

    let lookout = Lookout::new(launch.brief.clone(), launch.pins.clone(), fed);
    let mut watchdog = Watchdog::new(launch, folder, &groups, init, lookout);
    let mut ending = watchdog.watch(&signals);
    // A child's reading and writing are added to its parent's when it is waited for.
    let own = own_io();
    let counted = confine::reap(init)?;
    let (usage, lookout) = watchdog.finish(counted);
    let (behaviour, findings) = lookout.conclude(counted.peak_memory, own_io() - own);
    if matches!(ending, Ending::DiskFull { .. }) {
        disk_guard::make_room(folder);
    }
    let failure = keepers.into_iter().find_map(|keeper| keeper.join().ok()?.err());
    if let (Ending::Exited(0), Some(error)) = (&ending, failure) {
        let full = Disk::of(&folder.0).usable() == Bytes::ZERO;
        let cause = if full { "its node's disk is full".into() } else { error.to_string() };
        ending = Ending::BadOutput(format!("its output could not be kept: {cause}"));
    }
    Ok(Record { usage, behaviour: Some(behaviour), findings, ..ending.into() })
}
