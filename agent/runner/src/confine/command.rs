//! Running a job's command from inside its confinement, and leaving no survivor.

use std::{
    ffi::OsStr,
    fs::{self, File},
    io::{self, BufReader},
    os::{
        fd::OwnedFd,
        unix::{net::UnixStream, process::CommandExt},
    },
    path::{Path, PathBuf},
    process::Command,
    sync::Arc,
};

use rustix::{
    event::{PollFd, PollFlags, Timespec, poll},
    fs::{Access, access},
    process::{self, Pid, PidfdFlags, Signal, WaitOptions, WaitStatus},
};
use serde::{Deserialize, Serialize};
use sord_host::{OwnIo, Tree};
use sord_profiles::{Bytes, Text, Usage};
use sord_protocol::{Arrival, Crew, Ending, Part, Sbatch, Sequel};

use super::{IMAGE, Saving, Step, ranks::Ranks, sys};
use crate::frame;

/// A name in an ending is cut to this many bytes, since a batch has thousands of endings.
const LONGEST_NAME: usize = 200;

#[derive(Debug, Default, Serialize, Deserialize)]
pub(crate) struct Program {
    pub(crate) command: Vec<Text>,
    pub(crate) env: Vec<(Text, Text)>,
    /// A shared folder to run in, in place of the job's own.
    pub(crate) chdir: Option<Text>,
    /// What it must have made there.
    #[serde(default)]
    pub(crate) outputs: Vec<Text>,
    #[serde(default)]
    pub(crate) crew: Option<Arc<Crew>>,
    #[serde(default)]
    pub(crate) sbatch: Option<Arc<Sbatch>>,
}

/// A command has ended, and so have all its descendants. The figures are for all commands so far.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Ran {
    /// Absent if the first process was killed.
    pub(crate) ending: Option<Ending>,
    pub(crate) usage: Usage,
    /// Read and written, whether from a disk, the cache or a pipe. It is not counted for tasks.
    pub(crate) moved: Bytes,
}

/// What a supervisor tells the first process.
#[derive(Debug, Serialize, Deserialize)]
pub(super) enum Order {
    /// The command, for this task if it has several.
    Run(Option<u32>),
    /// Makes this the command.
    FollowWith(Sequel),
    Save,
    Pass {
        barrier: u32,
        entries: Arc<str>,
    },
}

/// What it hears back.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) enum Word {
    Restored,
    Arrived(Arrival),
    Saved(Result<(), String>),
    Ran(Ran),
}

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
    let mut command = program.command(saving);
    let mut servant = Servant { orders, program, saving, overhead: io.read(), io };
    loop {
        let task = match frame::read(&mut servant.orders)? {
            Order::Run(task) => task,
            Order::FollowWith(sequel) => {
                empty_shared_memory();
                servant.program.turn_into(sequel);
                command = servant.program.command(saving);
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

impl Program {
    fn turn_into(&mut self, Sequel { name, command, outputs, .. }: Sequel) {
        self.env.retain(|(variable, _)| variable.0 != Part::VARIABLE.as_bytes());
        self.env.push((Part::VARIABLE.into(), (*name).into()));
        (self.command, self.outputs) = (command, outputs);
    }

    /// The program is sought here, since `Command` would otherwise copy this process to do so.
    fn command(&self, saving: Option<&Saving>) -> io::Result<Command> {
        if let Some(shared) = &self.chdir {
            let entered = std::env::set_current_dir(shared.as_path());
            entered.step(format_args!("enter {:.LONGEST_NAME$}", shared.to_string()))?;
        }
        let mut words = self.command.iter().map(Text::as_os_str);
        let name = words.next().unwrap_or_default();
        let mut command = Command::new(self.find(name).unwrap_or_else(|| name.into()));
        command.arg0(name).args(words).env_clear().envs(self.variables());
        if saving.is_some_and(Saving::is_by_criu) {
            sys::make_root_of_all(command.stdin(File::open("/dev/null")?));
        }
        Ok(command)
    }

    pub(super) fn variables(&self) -> impl Iterator<Item = (&OsStr, &OsStr)> {
        self.env.iter().map(|(name, value)| (name.as_os_str(), value.as_os_str()))
    }

    fn find(&self, name: &OsStr) -> Option<PathBuf> {
        let is_bare = !name.as_encoded_bytes().contains(&b'/');
        let (_, path) = self.env.iter().find(|(key, _)| is_bare && key.0 == b"PATH")?;
        let folders = std::env::split_paths(path.as_os_str());
        let mut places = folders.map(|folder| Path::new(".").join(folder).join(name));
        places.find(|place| access(place, Access::EXEC_OK).is_ok() && place.is_file())
    }

    pub(super) fn spawn(
        &self,
        command: &mut Command,
        task: Option<u32>,
    ) -> io::Result<Result<Pid, Ending>> {
        command.envs(task.map(|task| ("SORD_TASK", task.to_string())));
        if let Some(sbatch) = &self.sbatch {
            fs::write(self.command[sbatch.word].as_path(), &sbatch.script.0)
                .step("copy its script")?;
            super::sbatch::prepare(command, sbatch, task)?;
        }
        let spawned = command.spawn();
        if task.is_none() {
            // Otherwise a job that closes its input would never be seen to have done so.
            rustix::stdio::dup2_stdin(File::open("/dev/null")?)?;
        }
        let name = || Text(self.command[0].0.iter().copied().take(LONGEST_NAME).collect());
        match spawned {
            Ok(child) => Ok(Ok(Pid::from_child(&child))),
            Err(error) if error.kind() == io::ErrorKind::NotFound => {
                Ok(Err(Ending::NoSuchProgram(name())))
            }
            Err(error) => Err(error).step(format_args!("run `{}`", name())),
        }
    }
}

pub(super) fn ending_of(status: WaitStatus) -> Ending {
    match (status.exit_status(), status.terminating_signal()) {
        (Some(code), _) => Ending::Exited(code as u8),
        (None, signal) => Ending::Signalled(signal.unwrap_or_default() as u8),
    }
}

/// What a task left there would count against the next one's memory.
fn empty_shared_memory() {
    if sys::is_in_own_namespace() {
        empty("/dev/shm");
    }
}

pub(super) fn empty(folder: &str) {
    for left in fs::read_dir(folder).into_iter().flatten().flatten() {
        let _ = fs::remove_file(left.path()).or_else(|_| fs::remove_dir_all(left.path()));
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
