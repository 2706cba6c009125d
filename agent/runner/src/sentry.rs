//! The agent's watch over jobs that have gone quiet.
//!
//! To wake a supervisor costs several times what its look at a small job does. So one whose job goes on
//! as it was dozes, and a single thread glances at all such jobs, and rouses the supervisor of any that
//! changes. Supervisors still do all the judging.

use std::{
    collections::BTreeMap,
    path::PathBuf,
    sync::{OnceLock, mpsc},
    thread,
    time::Duration,
};

use rustix::process::Pid;
use serde::{Deserialize, Serialize};
use sord_host::{Survey, Tree, clock};
use sord_profiles::Bytes;

use crate::{Folder, Instruction, frame, pins::Pins};

/// Between looks at a quiet job, whoever takes them. A fault is still flagged within five seconds.
pub(crate) const QUIET: Duration = Duration::from_millis(2200);
/// A job is quiet while it uses less than one part in so many of a core.
pub(crate) const QUIET_SHARE: u32 = 200;
/// More reading and writing than this is news, as is such a change in a small job's memory.
const SLIGHT: Bytes = Bytes::mib(1);

/// What a job did between two looks.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub struct Pulse {
    pub(crate) has_run: bool,
    pub(crate) has_moved_bytes: bool,
}

/// A job as its supervisor last saw it.
#[derive(Debug, Serialize, Deserialize)]
pub struct Doze {
    pub(crate) root: i32,
    pub(crate) pins: Pins,
    pub(crate) pulse: Pulse,
    pub(crate) processes: u32,
    pub(crate) company: (Vec<String>, Vec<u16>),
}

/// Its thread starts with the first doze.
#[derive(Debug, Default)]
pub struct Sentry(OnceLock<mpsc::Sender<(Folder, Doze)>>);

struct Post {
    doze: Doze,
    tree: Tree,
    /// When the doze began.
    memory: Bytes,
    moved_at_first: Bytes,
    /// At the last glance.
    cpu: Duration,
    moved: Bytes,
}

impl Sentry {
    /// It takes the place of any earlier doze in that folder.
    pub fn guard(&self, folder: Folder, doze: Doze) {
        let start = || {
            let (sender, dozes) = mpsc::channel();
            thread::spawn(move || keep_watch(&dozes));
            sender
        };
        let _ = self.0.get_or_init(start).send((folder, doze));
    }
}

/// Supervisors look on the same beat, so a whole one passes before the first glance.
fn keep_watch(dozes: &mpsc::Receiver<(Folder, Doze)>) {
    let mut posts = BTreeMap::<PathBuf, Post>::new();
    let beat = || clock::since_boot().as_micros() / QUIET.as_micros();
    let mut last_beat = beat();
    loop {
        let next_beat = Duration::from_micros(((last_beat + 1) * QUIET.as_micros()) as u64);
        let patience = if posts.is_empty() {
            Duration::MAX
        } else {
            next_beat.saturating_sub(clock::since_boot())
        };
        let news = dozes.recv_timeout(patience);
        if std::mem::replace(&mut last_beat, beat()) != last_beat {
            posts.retain(|folder, post| post.glance().map(|pulse| rouse(folder, pulse)).is_none());
        }
        match news {
            Ok((Folder(folder), doze)) => posts.extend(Post::new(doze).map(|post| (folder, post))),
            Err(mpsc::RecvTimeoutError::Timeout) => {}
            Err(mpsc::RecvTimeoutError::Disconnected) => return,
        }
    }
}

/// One that cannot be reached has ended.
fn rouse(folder: &std::path::Path, pulse: Pulse) {
    let supervisor = Folder(folder.into()).connect();
    let _ = supervisor.and_then(|it| frame::write(it, &Instruction::Rouse(pulse)));
}

impl Post {
    fn new(doze: Doze) -> Option<Self> {
        let mut tree = Tree::beneath(Pid::from_raw(doze.root)?);
        // A survey lists the sockets of only some processes.
        tree.survey();
        let (memory, cpu, moved) = (tree.quick_memory(), tree.cpu(), tree.survey().moved);
        Some(Self { doze, tree, memory, moved_at_first: moved, cpu, moved })
    }

    /// Gives the job's pulse if anything about it has changed.
    fn glance(&mut self) -> Option<Pulse> {
        let Self { doze, tree, .. } = self;
        tree.refresh();
        let (Survey { moved, programs, ports }, memory) = (tree.survey(), tree.quick_memory());
        let cpu = tree.cpu().saturating_sub(std::mem::replace(&mut self.cpu, tree.cpu()));
        let has_moved_bytes = moved > std::mem::replace(&mut self.moved, moved);
        let pulse = Pulse { has_run: !cpu.is_zero(), has_moved_bytes };
        let is_as_it_was = pulse == doze.pulse
            && cpu <= QUIET / QUIET_SHARE
            && tree.runnable() == 0
            && tree.processes() == doze.processes
            && (programs, ports) == doze.company
            && moved - self.moved_at_first <= SLIGHT
            && memory.0.abs_diff(self.memory.0) <= SLIGHT.0.max(self.memory.0 / 32)
            && doze.pins.swapped().is_none();
        (!is_as_it_was).then_some(pulse)
    }
}
