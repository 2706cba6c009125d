//! Stopping the job that fills the disk, while there is still room to say so.

use sord_host::Disk;
use sord_profiles::Bytes;

use crate::{Folder, files::walk};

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
        use std::os::unix::fs::MetadataExt;
        const SLIGHT: Bytes = Bytes::mib(1);

        let disk = Disk::of(&self.folder.0);
        if disk.usable() > Bytes::ZERO {
            self.written = None;
            return None;
        }
        let staged = self.folder.staged().metadata().ok()?;
        let changed = |file: &std::fs::Metadata| (file.ctime(), file.ctime_nsec());
        let files = walk(&self.folder.0)
            .ok()?
            .into_iter()
            .filter(|(_, file)| changed(file) >= changed(&staged));
        let written: Bytes = files.map(|(_, file)| Bytes(file.blocks() * 512)).sum();
        let took_most = written > (self.free_at_start - disk.free).scaled(0.5).max(SLIGHT);
        let takes_more = written > *self.written.get_or_insert(written) + SLIGHT;
        (took_most || takes_more).then_some(written)
    }
}
