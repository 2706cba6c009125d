//! Running a job's command from inside its confinement, and leaving no survivor.

use std::{
    io::{self, BufReader},
    os::{fd::OwnedFd, unix::net::UnixStream},
    process::Command,
};

use rustix::{
    event::{PollFd, PollFlags, Timespec, poll},
    process::{self, Pid, PidfdFlags, Signal, WaitOptions},
};
use sord_host::{OwnIo, Tree};
use sord_profiles::Bytes;
use sord_protocol::Ending;

use super::{
    IMAGE, Program, Ran, Saving, Word, dialogue::Order, program::ending_of, ranks::Ranks,
    saving::empty, sys,
};
use crate::frame;

struct Servant<'a> {
    orders: BufReader<&'a UnixStream>,
    program: Program,
    saving: Option<&'a Saving>,
    io: OwnIo,
    /// The reading and writing that is not the job's own.
    overhead: Bytes,
}

/// Takes a program, and runs it once for each task that follows, until the supervisor hangs up.
pub(super) fn serve(
    supervisor: &UnixStream,
    mut io: OwnIo,
    saving: Option<&Saving>,
) -> io::Result<()> {
    let mut orders = BufReader::new(supervisor);
    let mut program: Program = frame::read(&mut orders)?;
    saving.inspect(|saving| saving.wrap(&mut program));
    let is_for_criu = saving.is_some_and(Saving::is_by_criu);
    let mut command = program.command(is_for_criu);
    let mut servant = Servant { orders, program, saving, overhead: io.read(), io };
    loop {
        let task = match frame::read(&mut servant.orders)? {
            Order::Run(task) => task,
            Order::FollowWith(sequel) => {
                empty_shared_memory();
                servant.program.turn_into(sequel);
                command = servant.program.command(is_for_criu);
                continue;
            }
            Order::Save | Order::Pass { .. } => continue,
        };
        let ending = command.as_mut().map_err(|error| io::Error::other(error.to_string()));
        let ending = ending.and_then(|command| servant.run(command, task));
        let ending = ending.unwrap_or_else(|error| Ending::CannotStart(error.to_string()));
        if task.is_some() {
            empty_shared_memory();
        }
        // A child's reading and writing are added to its parent's when it is waited for.
        let moved = if task.is_none() { servant.io.read() - servant.overhead } else { Bytes::ZERO };
        servant.say(&Word::Ran(Ran {
            ending: Some(ending),
            usage: sys::childrens_usage(),
            moved,
        }))?;
    }
}

impl Servant<'_> {
    fn run(&mut self, command: &mut Command, task: Option<u32>) -> io::Result<Ending> {
        let ending = match self.program.crew.clone() {
            Some(crew) => Ranks::start(&self.program, command, &crew)
                .and_then(|ranks| ranks.map_or_else(Ok, |ranks| ranks.attend(&mut self.orders))),
            None => self.run_alone(command, task),
        };
        end_survivors();
        let missing =
            self.program.outputs.iter().find(|output| output.as_path().symlink_metadata().is_err());
        Ok(match (ending?, missing) {
            (Ending::Exited(0), Some(output)) => Ending::BadOutput(crate::files::missing(output)),
            (ending, _) => ending,
        })
    }

    fn run_alone(&mut self, command: &mut Command, task: Option<u32>) -> io::Result<Ending> {
        let started = match self.aside(|saving, _| saving.restore()).flatten() {
            Some(Ok(root)) => {
                self.say(&Word::Restored)?;
                empty(IMAGE);
                Ok(root)
            }
            Some(Err(error)) => {
                Err(Ending::NotRestored { why: error.to_string(), is_damaged: false })
            }
            None => self.program.spawn(command, task)?,
        };
        started.map_or_else(Ok, |root| self.attend(root))
    }

    /// Waits for the command's end, and saves it whenever it is told to meanwhile.
    fn attend(&mut self, root: Pid) -> io::Result<Ending> {
        let end =
            self.saving.map(|_| process::pidfd_open(root, PidfdFlags::empty())).transpose()?;
        let status = loop {
            let patience = if end.is_some() { WaitOptions::NOHANG } else { WaitOptions::empty() };
            match (process::wait(patience)?, &end) {
                (Some((pid, status)), _) if pid == root => break status,
                (None, Some(end)) if self.is_ordered_before(end) => {
                    frame::read::<Order>(&mut self.orders)?;
                    let saved = self.aside(|saving, program| saving.save(program, root));
                    self.say(&Word::Saved(
                        saved.unwrap_or(Ok(())).map_err(|error| error.to_string()),
                    ))?;
                }
                _ => {}
            }
        };
        Ok(ending_of(status))
    }

    fn is_ordered_before(&self, end: &OwnedFd) -> bool {
        /// Orphans that have ended are waited for this often.
        const ORPHANS: Timespec = Timespec { tv_sec: 0, tv_nsec: 500_000_000 };
        let mut sources =
            [PollFd::new(end, PollFlags::IN), PollFd::new(self.orders.get_ref(), PollFlags::IN)];
        let is_read = !self.orders.buffer().is_empty();
        is_read
            || (poll(&mut sources, Some(&ORPHANS)).is_ok()
                && sources[0].revents().is_empty()
                && !sources[1].revents().is_empty())
    }

    /// Has a checkpointer work, if there is one, and counts none of that as the job's.
    fn aside<T>(&mut self, work: impl FnOnce(&Saving, &Program) -> T) -> Option<T> {
        let (saving, before) = (self.saving?, self.io.read());
        let done = work(saving, &self.program);
        self.overhead = self.overhead + (self.io.read() - before);
        Some(done)
    }

    fn say(&self, word: &Word) -> io::Result<()> {
        frame::write(*self.orders.get_ref(), word)
    }
}

/// What a task left there would count against the next one's memory.
fn empty_shared_memory() {
    if sys::is_in_own_namespace() {
        empty("/dev/shm");
    }
}

/// Orphans come to this process, so when it has no child left, nothing of the job is.
fn end_survivors() {
    while process::wait(WaitOptions::NOHANG).is_ok() {
        sys::kill_namespace();
        for pid in Tree::beneath(process::getpid()).pids() {
            let _ = process::kill_process(pid, Signal::KILL);
        }
        let _ = process::wait(WaitOptions::empty());
        // Looking for survivors after each one would take time in the square of their number.
        while let Ok(Some(_)) = process::wait(WaitOptions::NOHANG) {}
    }
}
