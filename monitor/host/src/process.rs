//! A tree of processes, and what it is using.

use std::{
    fs,
    path::{Path, PathBuf},
    time::Duration,
};

use rustix::process::Pid;
use sord_profiles::Bytes;

use crate::root::{field, read};

/// A process and all its descendants, as they were at one moment.
#[derive(Debug)]
pub struct Tree {
    members: Vec<Pid>,
    /// The `/proc` folder of each of the descendants' threads.
    threads: Vec<PathBuf>,
}

#[derive(Debug, Clone, Copy, Default)]
pub struct Footprint {
    /// Includes the descendants that have ended and been waited for.
    pub cpu: Duration,
    /// What cannot be dropped, so not file cache. Pages that are shared count once for each sharer.
    pub memory: Bytes,
}

impl Tree {
    pub fn of(root: Pid) -> Self {
        let (mut members, mut threads) = (vec![root], Vec::new());
        let mut next = 0;
        while let Some(parent) = members.get(next) {
            for thread in
                fs::read_dir(format!("/proc/{parent}/task")).into_iter().flatten().flatten()
            {
                let children = read(&thread.path().join("children"));
                members.extend(
                    children.split_whitespace().filter_map(|pid| Pid::from_raw(pid.parse().ok()?)),
                );
                threads.extend((next > 0).then(|| thread.path()));
            }
            next += 1;
        }
        Self { members, threads }
    }

    pub fn descendants(&self) -> &[Pid] {
        &self.members[1..]
    }

    /// How many threads the descendants have.
    pub fn threads(&self) -> u32 {
        self.threads.len() as u32
    }

    /// How many of those are running, or would be if they had a processor.
    pub fn runnable(&self) -> u32 {
        let is_runnable = |thread: &&PathBuf| {
            read(&thread.join("stat"))
                .rsplit_once(") ")
                .is_some_and(|(_, rest)| rest.starts_with('R'))
        };
        self.threads.iter().filter(is_runnable).count() as u32
    }

    pub fn footprint(&self) -> Footprint {
        /// Its own user and system time and its children's, counted from after the command's name.
        const TIMES: std::ops::Range<usize> = 11..15;
        let ticks = |pid: &Pid| {
            let stat = file(*pid, "stat");
            let words = stat.rsplit_once(") ")?.1.split(' ').take(TIMES.end).skip(TIMES.start);
            words.map(|ticks| ticks.parse::<u64>().ok()).sum::<Option<u64>>()
        };
        let ticks: u64 = self.members.iter().filter_map(ticks).sum();
        Footprint {
            cpu: Duration::from_millis(ticks * 1000 / rustix::param::clock_ticks_per_second()),
            memory: self.descendants().iter().map(|pid| resident(*pid)).sum(),
        }
    }

    /// The memory with each shared page counted once. It takes longer to read.
    pub fn exact_memory(&self) -> Bytes {
        let share = |pid| kibibytes(pid, "smaps_rollup", ["Pss_Anon:", "Pss_Shmem:"]);
        self.descendants().iter().map(|pid| share(*pid).unwrap_or_else(|| resident(*pid))).sum()
    }
}

fn resident(pid: Pid) -> Bytes {
    kibibytes(pid, "status", ["RssAnon:", "RssShmem:"]).unwrap_or_default()
}

fn kibibytes(pid: Pid, name: &str, fields: [&str; 2]) -> Option<Bytes> {
    let text = file(pid, name);
    fields.iter().map(|name| Some(Bytes(field(&text, name)? * 1024))).sum()
}

fn file(pid: Pid, name: &str) -> String {
    read(Path::new(&format!("/proc/{pid}/{name}")))
}
