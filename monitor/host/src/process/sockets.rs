//! The TCP ports on which a process listens.

use std::{
    collections::HashMap,
    ffi::CStr,
    fs::File,
    io::{BufRead, BufReader},
    mem::MaybeUninit,
    os::fd::AsFd,
};

use rustix::{
    fs::{FileType, RawDir, readlinkat_raw},
    process::Pid,
};

/// A server may have a great many connections, and opens its listeners before them.
const MOST_DESCRIPTORS: usize = 256;

#[derive(Debug, Default)]
pub(super) struct Sockets {
    /// Whether the process has run since they were listed.
    pub(super) is_stale: bool,
    /// The number of the survey that last did so.
    pub(super) listed: u64,
    inodes: Vec<u64>,
    /// A socket is made before it listens, so a new one is looked up twice.
    are_new: bool,
    ports: Vec<u16>,
}

/// A network's listening sockets by their inodes. They are dear, so they are read only if need be.
#[derive(Debug, Default)]
pub(super) struct Listeners(Option<HashMap<u64, u16>>);

impl Sockets {
    pub(super) fn ports(&self) -> &[u16] {
        &self.ports
    }

    pub(super) fn are_settled(&self) -> bool {
        !self.are_new
    }

    pub(super) fn list(&mut self, pid: Pid, survey: u64, listeners: &mut Listeners) {
        let inodes = socket_inodes(pid);
        let are_new = inodes != self.inodes;
        if are_new || self.are_new {
            self.ports = inodes.iter().filter_map(|inode| listeners.port(pid, *inode)).collect();
        }
        (self.inodes, self.are_new, self.is_stale, self.listed) = (inodes, are_new, false, survey);
    }
}

impl Listeners {
    fn port(&mut self, pid: Pid, inode: u64) -> Option<u16> {
        let table = |name| File::open(format!("/proc/{pid}/net/{name}")).ok();
        let all = || ["tcp", "tcp6"].into_iter().filter_map(table).flat_map(listening).collect();
        self.0.get_or_insert_with(all).get(&inode).copied()
    }
}

/// The kernel lists listeners first, so the connections after them are never read.
fn listening(table: File) -> impl Iterator<Item = (u64, u16)> {
    BufReader::new(table).lines().skip(1).map_while(|row| listener(&row.ok()?))
}

fn listener(row: &str) -> Option<(u64, u16)> {
    const LISTEN: &str = "0A";
    let cells: Vec<&str> = row.split_ascii_whitespace().collect();
    let [_, local, _, LISTEN, _, _, _, _, _, inode, ..] = cells[..] else { return None };
    Some((inode.parse().ok()?, u16::from_str_radix(local.rsplit_once(':')?.1, 16).ok()?))
}

fn socket_inodes(pid: Pid) -> Vec<u64> {
    let Ok(folder) = File::open(format!("/proc/{pid}/fd")) else { return Vec::new() };
    let mut buffer = [MaybeUninit::uninit(); 4096];
    let (mut entries, mut inodes) = (RawDir::new(&folder, &mut buffer), Vec::new());
    for _ in 0..MOST_DESCRIPTORS {
        let Some(Ok(entry)) = entries.next() else { break };
        if entry.file_type() == FileType::Symlink {
            inodes.extend(socket_inode(&folder, entry.file_name()));
        }
    }
    inodes
}

fn socket_inode(folder: impl AsFd, descriptor: &CStr) -> Option<u64> {
    let mut target = [0; 32];
    let length = readlinkat_raw(folder, descriptor, &mut target).ok()?;
    let inode = target[..length].strip_prefix(b"socket:[")?.strip_suffix(b"]")?;
    str::from_utf8(inode).ok()?.parse().ok()
}
