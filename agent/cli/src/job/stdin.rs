//! Forwarding this process's standard input to a job.

use std::{
    fs::File,
    io::{self, IsTerminal, Write},
    os::unix::fs::FileExt,
    thread,
};

use anyhow::Result;
use rustix::{
    event::{PollFd, PollFlags, Timespec, poll},
    io::retry_on_intr,
};
use sord_daemon::schema::{Fed, Job};
use ureq::http::Method;

use super::ending;
use crate::{
    client::{Client, document, persist},
    console::Console,
};

/// The most that one request may carry.
const CHUNK: usize = 1 << 20;

/// Reading the terminal from the background would stop this process.
pub(super) fn is_worth_forwarding() -> bool {
    let stdin = io::stdin();
    if stdin.is_terminal() {
        return rustix::termios::tcgetpgrp(&stdin)
            .is_ok_and(|group| group == rustix::process::getpgrp());
    }
    let device = |stat: rustix::fs::Stat| (stat.st_dev, stat.st_ino);
    rustix::fs::fstat(&stdin).map(device) != rustix::fs::stat("/dev/null").map(device)
}

/// Whether it is a file that has content, or a pipe that has.
pub(super) fn has_content() -> bool {
    !io::stdin().is_terminal()
        && rustix::io::ioctl_fionread(io::stdin()).is_ok_and(|bytes| bytes > 0)
}

/// Feeds the job from a thread that is never waited for, since the input may never end.
///
/// A job whose input breaks off is cancelled, or it would give a result from a part of it.
pub(super) fn forward(client: Client, id: String, may_retry: bool, console: Console) {
    thread::spawn(move || {
        if let Err(error) = feed_every_attempt(&client, &id, may_retry) {
            console.warn(format_args!("cannot forward standard input: {error:#}"));
            let _ = ending::request_cancel(&client, &id);
        }
    });
}

fn feed_every_attempt(client: &Client, id: &str, may_retry: bool) -> Result<()> {
    let mut input =
        Input { spool: may_retry.then(tempfile::tempfile).transpose()?, read: 0, ended: false };
    let mut attempt = 1;
    loop {
        feed(client, id, attempt, &mut input)?;
        if !may_retry {
            return Ok(());
        }
        attempt = loop {
            let job: Job = persist(Client::RESTART, || client.get(&format!("jobs/{id}?wait=1")))?;
            if job.has_ended() {
                return Ok(());
            } else if job.attempts > attempt {
                break job.attempts;
            }
        };
    }
}

/// Returns when the attempt has had all of the input, or wants no more.
fn feed(client: &Client, id: &str, attempt: u32, input: &mut Input) -> Result<()> {
    let (mut buffer, mut offset) = (vec![0; CHUNK], 0);
    loop {
        let read = input.read_at(offset, &mut buffer)?;
        let (length, last) = (read.unwrap_or(0), read == Some(0));
        let path = format!("jobs/{id}/stdin?attempt={attempt}&offset={offset}&last={last}");
        let send = || document(client.open(Method::POST, &path, &buffer[..length])?);
        let Fed { open } = persist(Client::RESTART, send)?;
        if !open {
            return Ok(());
        }
        offset += length as u64;
    }
}

struct Input {
    /// All that has been read, for an attempt that has to start again.
    spool: Option<File>,
    read: u64,
    ended: bool,
}

impl Input {
    /// Gives `None` now and then while the input is quiet, if the attempt may have been replaced.
    fn read_at(&mut self, offset: u64, buffer: &mut [u8]) -> io::Result<Option<usize>> {
        const QUIET: Timespec = Timespec { tv_sec: 1, tv_nsec: 0 };
        match &mut self.spool {
            Some(spool) if offset < self.read => spool.read_at(buffer, offset).map(Some),
            _ if self.ended => Ok(Some(0)),
            spool => {
                let (stdin, patience) = (rustix::stdio::stdin(), spool.is_some().then_some(&QUIET));
                if retry_on_intr(|| poll(&mut [PollFd::new(&stdin, PollFlags::IN)], patience))? == 0
                {
                    return Ok(None);
                }
                let length = rustix::io::read(stdin, &mut *buffer)?;
                spool.as_mut().map_or(Ok(()), |spool| spool.write_all(&buffer[..length]))?;
                (self.read, self.ended) = (self.read + length as u64, length == 0);
                Ok(Some(length))
            }
        }
    }
}
