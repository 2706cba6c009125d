//! A count of the store's commits, kept outside it.
//!
//! SQLite takes a damaged write-ahead log for one that was cut off by a crash, and silently opens as it
//! was earlier. A job that has run since would run again. The count is written after each commit and
//! never synced, so it costs next to nothing, and may be behind a sound store but never ahead.

use std::{fs::File, io, os::unix::fs::FileExt, path::Path};

#[derive(Debug)]
pub(super) struct Witness(File);

impl Witness {
    pub(super) fn beside(store: &Path) -> io::Result<Self> {
        let mut options = File::options();
        options.read(true).write(true).create(true).open(store.with_extension("commits")).map(Self)
    }

    /// It is written twice, so that damage to it reads as nothing.
    pub(super) fn commits(&self) -> u64 {
        let mut copies = [[0; 8]; 2];
        let read = self.0.read_exact_at(copies.as_flattened_mut(), 0);
        let [plain, inverted] = copies.map(u64::from_be_bytes);
        if read.is_ok() && plain == !inverted { plain } else { 0 }
    }

    pub(super) fn note(&self, commits: u64) {
        let copies = [commits, !commits].map(u64::to_be_bytes);
        let _ = self.0.write_all_at(copies.as_flattened(), 0);
    }
}
