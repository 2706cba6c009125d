//! Stopping the job that fills the disk, while there is still room to say so.

use std::{
    cmp::Reverse,
    fs::{self, Metadata},
    os::unix::fs::MetadataExt,
    path::PathBuf,
};

use sord_host::Disk;
use sord_profiles::Bytes;

use crate::{Folder, files::walk};

const SLIGHT: Bytes = Bytes::mib(1);

#[derive(Debug)]
pub(super) struct DiskGuard {
    folder: Folder,
    free_at_start: Bytes,
    /// What the job had written when the disk was last found low.
    written: Option<Bytes>,
}

impl DiskGuard {
    pub(super) fn new(folder: Folder) -> Self {
        Self { free_at_start: Disk::of(&folder.0).free, folder, written: None }
    }

    /// What the job has written, if the disk is low and the job is to blame: it took most of the
    /// space that has gone since it started, or it goes on taking more.
    pub(super) fn check(&mut self) -> Option<Bytes> {
        let disk = Disk::of(&self.folder.0);
        if disk.usable() > Bytes::ZERO {
            self.written = None;
            return None;
        }
        let written: Bytes = written_in(&self.folder)?.iter().map(|(_, size)| *size).sum();
        let took_most = written > (self.free_at_start - disk.free).scaled(0.5).max(SLIGHT);
        let takes_more = written > *self.written.get_or_insert(written) + SLIGHT;
        (took_most || takes_more).then_some(written)
    }
}

/// Deletes the largest files that a job wrote, until half of what it wrote is gone. Its logs stay.
pub(super) fn make_room(folder: &Folder) {
    let mut files = written_in(folder).unwrap_or_default();
    let mut owed = files.iter().map(|(_, size)| *size).sum::<Bytes>().scaled(0.5);
    files.retain(|(path, _)| path.parent() != Some(&folder.0));
    files.sort_by_key(|(_, size)| Reverse(*size));
    for (path, size) in files.into_iter().take_while(|(_, size)| *size >= SLIGHT) {
        if owed > Bytes::ZERO && fs::remove_file(path).is_ok() {
            owed = owed - size;
        }
    }
}

/// The files that have changed since staging, with the space that each takes.
fn written_in(folder: &Folder) -> Option<Vec<(PathBuf, Bytes)>> {
    let changed = |file: &Metadata| (file.ctime(), file.ctime_nsec());
    let staged = changed(&folder.staged().metadata().ok()?);
    let files = walk(&folder.0).ok()?.into_iter().filter(|(_, file)| changed(file) >= staged);
    Some(files.map(|(path, file)| (folder.0.join(path), Bytes(file.blocks() * 512))).collect())
}
