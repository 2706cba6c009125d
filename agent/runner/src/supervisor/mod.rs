//! The small process that holds one attempt, so that the attempt outlives its agent.
//!
//! It starts in the attempt's folder, with its listening socket as standard input. Its first
//! connection tells it how to confine the job, which it does at once, and later what to run. So it
//! can be started before there is any job. It has one thread.

mod activity;
mod batch;
mod connections;
mod disk_guard;
mod freezing;
mod leavings;
mod reporting;
mod shift;
mod streams;
mod throttle;
mod watchdog;

use std::{
    fs::File,
    io::{self, Write},
    os::unix::{fs::FileExt, net::UnixListener},
};

use sord_protocol::Ending;

use self::{connections::Connections, shift::Shift};
use crate::{
    Folder,
    control::{Launch, Record, Setup},
    frame,
};

/// The argument with which the `sord` binary calls [`supervise`].
pub const SUBCOMMAND: &str = "supervise";

/// Runs the attempt in the current folder, which may be renamed meanwhile. The process must not
/// have started any thread.
pub fn supervise() -> io::Result<()> {
    let folder = Folder(".".into());
    let listener = UnixListener::from(rustix::stdio::stdin().try_clone_to_owned()?);
    // The socket's being open says that the attempt has yet to end, so nothing else may hold it.
    rustix::stdio::dup2_stdin(rustix::stdio::stdout())?;
    rustix::process::setsid()?;
    rustix::thread::set_name(c"sord-job")?;
    let (agent, _) = listener.accept()?;
    let setup: Setup = frame::read(&agent)?;
    if setup.is_tied {
        rustix::process::set_parent_process_death_signal(Some(rustix::process::Signal::KILL))?;
    }
    // Its space is taken now, so that a full disk cannot keep the ending from being told.
    let mut record = File::create(folder.record())?;
    record.write_all(&[0; 8192])?;
    let mut shift = Shift::prepare(&setup, &folder);

    let launch: Launch = frame::read(&agent)?;
    record.write_all_at(&Record::BEGUN, 0)?;
    let mut connections = Connections::new(listener, agent)?;
    let ended = match &mut shift {
        Ok(shift) => shift.work(&launch, &mut connections),
        Err(error) if setup.confinement.saving.as_ref().is_some_and(|saving| saving.resumes) => {
            Ending::NotRestored { why: error.to_string(), is_damaged: false }.into()
        }
        Err(error) => Ending::CannotStart(error.to_string()).into(),
    };
    record.write_all_at(&frame::encode(&ended), 0)?;
    // The agent does not have to wait for the namespaces to be taken down.
    drop(connections);
    Ok(())
}
