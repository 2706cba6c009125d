//! One process of a tree.

use std::{fs, mem, time::Duration};

use nix::time::ClockId;
use rustix::process::Pid;
use sord_profiles::Bytes;

use super::{file::ProcFile, sockets::Sockets, stat::Stat};
use crate::root::{field, read};

#[derive(Debug)]
pub(super) struct Member {
    pub(super) pid: Pid,
    pub(super) stat: Stat,
    /// Without file cache.
    pub(super) memory: Bytes,
    pub(super) runnable: u32,
    pub(super) waits_for_disk: bool,
    pub(super) moved: Bytes,
    pub(super) program: Option<String>,
    pub(super) sockets: Sockets,
    clock: ClockId,
    own_cpu: Duration,
    /// The looks in a row at which its clock had stood still.
    still_for: u32,
    is_surveyed: bool,
    stat_file: ProcFile,
    children_file: ProcFile,
    io_file: ProcFile,
    /// From Linux 6.2 its length is the number of descriptors, and before that it is zero.
    descriptor_folder: ProcFile,
    /// That number when they were last counted, unless it has touched new memory since.
    descriptors: Option<u64>,
}

/// What has become of a member since the last look.
#[derive(Debug, Default)]
pub(super) struct News {
    pub(super) has_run: bool,
    pub(super) touched: Bytes,
    /// Empty if there can be no new one.
    pub(super) children: Vec<Pid>,
}

impl Member {
    /// Also gives its children.
    pub(super) fn meet(pid: Pid) -> Option<(Self, Vec<Pid>)> {
        let clock = ClockId::pid_cpu_clock_id(nix::unistd::Pid::from_raw(pid.as_raw_pid())).ok()?;
        let mut member = Self {
            pid,
            stat: Stat::default(),
            memory: Bytes::ZERO,
            runnable: 0,
            waits_for_disk: false,
            moved: Bytes::ZERO,
            program: None,
            sockets: Sockets::default(),
            clock,
            own_cpu: clock.now().ok()?.into(),
            still_for: 0,
            is_surveyed: false,
            stat_file: ProcFile::new(pid, "stat"),
            children_file: ProcFile::new(pid, &format!("task/{pid}/children")),
            io_file: ProcFile::new(pid, "io"),
            descriptor_folder: ProcFile::new(pid, "fd"),
            descriptors: None,
        };
        let stat = Stat::parse(&member.stat_file.read())?;
        let children = member.update(stat);
        Some((member, children))
    }

    /// Gives `None` once it is gone, even if another process has its id.
    pub(super) fn refresh(&mut self) -> Option<News> {
        let cpu = self.clock.now().ok()?.into();
        let has_run = mem::replace(&mut self.own_cpu, cpu) != cpu;
        self.still_for = if has_run { 0 } else { self.still_for.saturating_add(1) };
        // It may have woken and been denied a processor ever since, which only its state shows.
        let may_be_starved = self.runnable > 0 || self.still_for.is_power_of_two();
        if !has_run && !may_be_starved {
            return Some(News::default());
        }
        let stat =
            Stat::parse(&self.stat_file.read()).filter(|it| it.started == self.stat.started)?;
        let touched = stat.touched - self.stat.touched;
        Some(News { has_run, touched, children: self.update(stat) })
    }

    /// Those of its first thread.
    pub(super) fn children(&mut self) -> Vec<Pid> {
        pids(&self.children_file.read())
    }

    pub(super) fn survey(&mut self) {
        if mem::replace(&mut self.is_surveyed, true) {
            return;
        }
        self.moved = moved(&self.io_file.read()).unwrap_or(self.moved);
        if self.program.is_none() {
            let path = fs::read_link(format!("/proc/{}/exe", self.pid)).unwrap_or_default();
            let name = path.file_name().map(|name| name.to_string_lossy());
            self.program = name.map(|name| name.trim_end_matches(" (deleted)").into());
        }
    }

    /// Takes its sockets to be as they were, if nothing says that it has opened one.
    pub(super) fn presume_sockets(&mut self) {
        if self.sockets.is_stale && self.sockets.are_settled() {
            let count = self.descriptor_folder.length();
            self.sockets.is_stale = self.descriptors.replace(count) != Some(count) || count == 0;
        }
    }

    pub(super) fn cpu(&self) -> Duration {
        self.own_cpu + self.stat.children_cpu
    }

    pub(super) fn has_ended(&self) -> bool {
        self.stat.state == b'Z' && self.stat.threads <= 1
    }

    pub(super) fn own_share_of_memory(&self) -> Bytes {
        self.kibibytes("smaps_rollup", ["Pss_Anon:", "Pss_Shmem:"]).unwrap_or(self.memory)
    }

    pub(super) fn waits_for_stdin(&self) -> bool {
        let call = ProcFile::new(self.pid, "syscall").read();
        call.starts_with(&format!("{} 0x0 ", nix::libc::SYS_read))
    }

    /// Gives its children.
    fn update(&mut self, stat: Stat) -> Vec<Pid> {
        let before = mem::replace(&mut self.stat, stat);
        if (stat.resident, stat.touched) != (before.resident, before.touched) {
            self.memory = self.kibibytes("status", ["RssAnon:", "RssShmem:"]).unwrap_or_default();
            self.descriptors = None;
        }
        self.program.take_if(|_| stat.layout != before.layout);
        (self.is_surveyed, self.sockets.is_stale) = (false, true);
        (self.runnable, self.waits_for_disk) = (0, false);
        if stat.threads <= 1 {
            self.count_thread(stat);
            return self.children();
        }
        let mut children = Vec::new();
        for thread in
            fs::read_dir(format!("/proc/{}/task", self.pid)).into_iter().flatten().flatten()
        {
            self.count_thread(Stat::parse(&read(&thread.path().join("stat"))).unwrap_or_default());
            children.extend(pids(&read(&thread.path().join("children"))));
        }
        children
    }

    fn count_thread(&mut self, thread: Stat) {
        self.runnable += u32::from(thread.state == b'R');
        self.waits_for_disk |= thread.state == b'D';
    }

    fn kibibytes(&self, name: &str, fields: [&str; 2]) -> Option<Bytes> {
        let text = ProcFile::new(self.pid, name).read();
        fields.iter().map(|name| Some(Bytes(field(&text, name)? * 1024))).sum()
    }
}

/// What this process has read and written, with the children that it has waited for. It can still be
/// read after the process has given up the right to open it.
#[derive(Debug)]
pub struct OwnIo(ProcFile);

impl OwnIo {
    pub fn open() -> Self {
        let mut own = Self(ProcFile::new("self", "io"));
        own.read();
        own
    }

    pub fn read(&mut self) -> Bytes {
        moved(&self.0.read()).unwrap_or_default()
    }
}

fn moved(io: &str) -> Option<Bytes> {
    Some(Bytes(field(io, "rchar:")?) + Bytes(field(io, "wchar:")?))
}

fn pids(list: &str) -> Vec<Pid> {
    list.split_ascii_whitespace().filter_map(|pid| Pid::from_raw(pid.parse().ok()?)).collect()
}
