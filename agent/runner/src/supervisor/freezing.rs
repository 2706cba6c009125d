//! A supervisor's part in a checkpoint: it has the job's state saved, and then holds the job still.

use std::{
    collections::BTreeSet,
    fs,
    time::{Duration, Instant},
};

use rustix::process::{Pid, Signal, kill_process};
use sord_host::Disk;
use sord_profiles::{Text, Usage};
use sord_protocol::Checkpointer;

use super::watchdog::{Care, Watchdog};
use crate::{
    Folder, Frozen,
    confine::{Init, Method, Saving},
    folder::DONE,
};

/// Between looks for the file by which a job says that it has saved its state.
const LOOK: Duration = Duration::from_millis(5);

pub(super) struct Freezer<'a> {
    saving: Option<&'a Saving>,
    folder: &'a Folder,
    step: Step,
    /// Whether it has ever said that it has saved its state. Its silence then means that it has not.
    speaks_up: bool,
}

#[derive(Debug, Clone, Copy, PartialEq)]
enum Step {
    Idle,
    /// A checkpointer is at work, and the first process will say when it has done.
    Delegated,
    Signalled {
        until: Instant,
    },
    Frozen,
}

impl<'a> Freezer<'a> {
    pub(super) fn new(
        saving: Option<&'a Saving>,
        folder: &'a Folder,
        watchdog: &mut Watchdog<'_>,
    ) -> Self {
        let is_restored = saving.is_some_and(Saving::is_restored);
        if is_restored {
            watchdog.set_care(Care::Suspended);
        }
        if saving.is_some() {
            let _ = fs::remove_file(folder.image().join(DONE));
        }
        Self {
            saving,
            folder,
            speaks_up: false,
            step: if is_restored { Step::Delegated } else { Step::Idle },
        }
    }

    /// One that is under way will do.
    pub(super) fn begin(
        &mut self,
        grace: Duration,
        init: &mut Init,
        watchdog: &mut Watchdog<'_>,
    ) -> Result<(), String> {
        match &self.saving.ok_or("it was started without a checkpointer")?.method {
            _ if self.step != Step::Idle => {}
            Method::Signal(signal) => {
                let _ = fs::remove_file(self.folder.image().join(DONE));
                watchdog.set_care(Care::Saving);
                self.step = Step::Signalled { until: Instant::now() + grace };
                send(*signal, &watchdog.processes())?;
            }
            _ if Disk::of(&self.folder.0).usable() < watchdog.peak_memory() => {
                return Err("its node's disk has no room for its memory".into());
            }
            Method::Criu(_) | Method::Custom(_) => {
                watchdog.set_care(Care::Suspended);
                self.step = Step::Delegated;
                init.save();
            }
        }
        Ok(())
    }

    pub(super) fn until_next_look(&self) -> Option<Duration> {
        matches!(self.step, Step::Signalled { .. }).then_some(LOOK)
    }

    /// Whether a job that was signalled has saved its state, once it says so or has had its time.
    pub(super) fn has_saved_itself(&mut self) -> Option<Result<(), String>> {
        let Step::Signalled { until } = self.step else { return None };
        let is_done = self.folder.image().join(DONE).symlink_metadata().is_ok();
        self.speaks_up |= is_done;
        let is_late = self.speaks_up && !is_done;
        (is_done || Instant::now() >= until).then(|| {
            if is_late {
                Err("it took longer to save its state than --checkpoint-grace allows".into())
            } else {
                Ok(())
            }
        })
    }

    /// A job that says so only after its grace must not be left waiting for an answer.
    pub(super) fn release_latecomer(&mut self) {
        if self.step == Step::Idle && self.saving.is_some() {
            self.speaks_up |= fs::remove_file(self.folder.image().join(DONE)).is_ok();
        }
    }

    pub(super) fn freeze(&mut self, watchdog: &mut Watchdog<'_>) -> Result<Frozen, String> {
        self.step = Step::Frozen;
        let (processes, usage) = watchdog.suspend().ok_or("it is being stopped")?;
        Ok(describe(&processes, usage))
    }

    pub(super) fn is_frozen(&self) -> bool {
        self.step == Step::Frozen
    }

    /// A job that waits for its file to go then knows that its folder has been copied.
    pub(super) fn thaw(&mut self, watchdog: &mut Watchdog<'_>) {
        self.step = Step::Idle;
        let _ = fs::remove_file(self.folder.image().join(DONE));
        watchdog.set_care(Care::Usual);
    }
}

/// It goes to the uppermost processes that catch it. It would kill a shell that only wraps them.
fn send(number: u8, processes: &[Pid]) -> Result<(), String> {
    let mut catchers = uppermost_catchers(number, processes, false);
    if catchers.is_empty() {
        catchers = uppermost_catchers(number, processes, true);
    }
    let signal = Signal::from_named_raw(number.into()).filter(|_| !catchers.is_empty());
    let signal = signal.ok_or_else(|| {
        format!("none of its processes has a handler for {}", Checkpointer::Signal(number))
    })?;
    catchers.into_iter().for_each(|pid| _ = kill_process(pid, signal));
    Ok(())
}

/// A bash that has an `EXIT` trap catches every fatal signal, and may well die of this one. It counts only
/// as a `last_resort`.
fn uppermost_catchers(number: u8, processes: &[Pid], last_resort: bool) -> Vec<Pid> {
    let (mut catchers, mut covered) = (Vec::new(), BTreeSet::new());
    for pid in processes {
        let status = fs::read_to_string(format!("/proc/{pid}/status")).unwrap_or_default();
        let field = |name: &str| {
            status.lines().find_map(|line| line.strip_prefix(name)).unwrap_or_default().trim()
        };
        let catches = |number: i32| {
            u64::from_str_radix(field("SigCgt:"), 16)
                .is_ok_and(|caught| caught >> (number - 1) & 1 == 1)
        };
        let is_bash = || {
            fs::read_link(format!("/proc/{pid}/exe")).is_ok_and(|program| program.ends_with("bash"))
        };
        let is_catcher = catches(number.into())
            && (last_resort || !(catches(Signal::ILL.as_raw()) && is_bash()));
        let is_covered = covered.contains(field("PPid:"));
        catchers.extend((is_catcher && !is_covered).then_some(*pid));
        covered.extend((is_catcher || is_covered).then(|| pid.to_string()));
    }
    catchers
}

fn describe(processes: &[Pid], usage: Usage) -> Frozen {
    let mut frozen =
        Frozen { usage, mapped: BTreeSet::new(), written_through_memory: BTreeSet::new() };
    for maps in processes.iter().filter_map(|pid| fs::read(format!("/proc/{pid}/maps")).ok()) {
        for line in maps.split(|byte| *byte == b'\n') {
            let fields: Vec<&[u8]> = line.splitn(6, |byte| *byte == b' ').collect();
            let [_, access, _, _, inode, path] = fields[..] else { continue };
            let inode = str::from_utf8(inode).ok().and_then(|inode| inode.parse::<u64>().ok());
            frozen.written_through_memory.extend(inode.filter(|_| access.ends_with(b"s")));
            frozen.mapped.extend(
                Some(path.trim_ascii_start())
                    .filter(|path| path.starts_with(b"/"))
                    .map(|path| Text(path.into())),
            );
        }
    }
    frozen
}
