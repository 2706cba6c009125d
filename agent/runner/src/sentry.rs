//! The agent's watch over jobs that have gone quiet.
//!
//! To tell that a job has not changed costs far less than to wake its supervisor for a look. So one whose
//! job goes on as it was dozes, and a single thread glances at all such jobs, and rouses the supervisor of
//! any that changes. Supervisors still do all the judging.

use std::{
    collections::BTreeMap,
    mem,
    path::{Path, PathBuf},
    sync::{OnceLock, mpsc},
    thread,
    time::Duration,
};

use rustix::process::Pid;

use sord_host::{Disk, Survey, Tree, clock};
use sord_profiles::Bytes;

use crate::{Doze, Folder, Instruction, Pulse, frame};

/// Between looks at a quiet job, whoever takes them. A fault is still flagged within five seconds.
pub(crate) const QUIET: Duration = Duration::from_millis(2200);
/// A job is quiet while it uses less than one part in so many of a core.
pub(crate) const QUIET_SHARE: u32 = 200;
/// More reading and writing than this is news, as is such a change in a small job's memory.
pub(crate) const SLIGHT: Bytes = Bytes::mib(1);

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
    /// Its files are looked at in every other one.
    glances: u64,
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
        if mem::replace(&mut last_beat, beat()) != last_beat {
            glance_at_all(&mut posts);
        }
        match news {
            Ok((Folder(folder), doze)) => posts.extend(Post::new(doze).map(|post| (folder, post))),
            Err(mpsc::RecvTimeoutError::Timeout) => {}
            Err(mpsc::RecvTimeoutError::Disconnected) => return,
        }
    }
}

/// A supervisor that is roused says so if it dozes again.
fn glance_at_all(posts: &mut BTreeMap<PathBuf, Post>) {
    let disk = posts.keys().next().and_then(|folder| folder.parent()).map(Disk::of);
    let has_room = disk.is_none_or(|disk| disk.usable() > Bytes::ZERO);
    posts.retain(|folder, post| {
        let (pulse, is_as_it_was) = post.glance();
        let may_doze_on = is_as_it_was && has_room;
        if !may_doze_on {
            rouse(folder, pulse);
        }
        may_doze_on
    });
}

/// One that cannot be reached has ended.
fn rouse(folder: &Path, pulse: Pulse) {
    let supervisor = Folder(folder.into()).connect();
    let _ = supervisor.and_then(|it| frame::write(it, &Instruction::Rouse(pulse)));
}

impl Post {
    fn new(doze: Doze) -> Option<Self> {
        let mut tree = Tree::beneath(Pid::from_raw(doze.root)?);
        // A survey lists the sockets of only some processes.
        tree.survey();
        let (memory, cpu, moved) = (tree.quick_memory(), tree.cpu(), tree.survey().moved);
        Some(Self { doze, tree, memory, moved_at_first: moved, cpu, moved, glances: 0 })
    }

    /// Gives the job's pulse, and whether nothing about it has changed.
    fn glance(&mut self) -> (Pulse, bool) {
        self.glances += 1;
        let Self { doze, tree, .. } = self;
        tree.refresh();
        let (Survey { moved, programs, ports }, memory) = (tree.skim(), tree.quick_memory());
        let cpu = tree.cpu().saturating_sub(mem::replace(&mut self.cpu, tree.cpu()));
        let has_moved_bytes = moved > mem::replace(&mut self.moved, moved);
        let pulse = Pulse { has_run: !cpu.is_zero(), has_moved_bytes };
        let is_as_it_was = pulse == doze.pulse
            && cpu <= QUIET / QUIET_SHARE
            && tree.runnable() == 0
            && tree.processes() == doze.processes
            && (programs, ports) == doze.company
            && moved - self.moved_at_first <= SLIGHT
            && memory.0.abs_diff(self.memory.0) <= SLIGHT.0.max(self.memory.0 / 32)
            && (self.glances % 2 == 1 || doze.pins.swapped().is_none());
        (pulse, is_as_it_was)
    }
}
