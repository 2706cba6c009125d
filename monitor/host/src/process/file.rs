//! A file of `/proc` that is read again and again.

use std::{
    fmt::Display,
    fs::File,
    os::{fd::AsRawFd, unix::fs::FileExt},
    sync::LazyLock,
};

use rustix::process::{Resource, getrlimit};

/// Descriptors above this are not kept, so that a fork storm leaves enough for everything else.
static HIGHEST_KEPT: LazyLock<u64> =
    LazyLock::new(|| getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX).min(8192) / 2);

#[derive(Debug)]
pub(super) struct ProcFile {
    path: String,
    kept: Option<File>,
}

impl ProcFile {
    pub(super) fn new(pid: impl Display, name: &str) -> Self {
        Self { path: format!("/proc/{pid}/{name}"), kept: None }
    }

    /// A file that cannot be read says nothing, like one that is empty.
    pub(super) fn read(&mut self) -> String {
        self.with(read_all)
    }

    pub(super) fn length(&mut self) -> u64 {
        self.with(|file| rustix::fs::fstat(file).map_or(0, |it| it.st_size as u64))
    }

    fn with<T: Default>(&mut self, look: impl FnOnce(&File) -> T) -> T {
        let Some(file) = self.kept.take().or_else(|| File::open(&self.path).ok()) else {
            return T::default();
        };
        let seen = look(&file);
        self.kept = Some(file).filter(|file| (file.as_raw_fd() as u64) < *HIGHEST_KEPT);
        seen
    }
}

/// The kernel gives nearly a page at a time, so a short piece is the last.
fn read_all(file: &File) -> String {
    let (mut piece, mut bytes) = ([0; 2048], Vec::new());
    loop {
        let length = file.read_at(&mut piece, bytes.len() as u64).unwrap_or(0);
        bytes.extend(&piece[..length]);
        if length < piece.len() / 2 {
            return String::from_utf8(bytes)
                .unwrap_or_else(|error| String::from_utf8_lossy(error.as_bytes()).into_owned());
        }
    }
}
