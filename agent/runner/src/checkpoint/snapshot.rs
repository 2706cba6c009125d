//! A checkpoint on the node that made it: its index, and a whole copy of each file.

use std::{
    collections::BTreeMap,
    fs::{self, File},
    io::{self, Write},
    os::unix::fs::FileExt,
    path::PathBuf,
    time::Duration,
};

use sord_host::clock;
use sord_profiles::{Bytes, ComputerProfile};
use sord_protocol::{Checkpoint, Checkpointer, Digest};

use super::{Capture, Index, Unchanged, pieces, profile};
use crate::{Cache, FileError, Folder, bundle, files::At, frame};

#[derive(Debug)]
pub struct Snapshot {
    folder: PathBuf,
    index: Digest,
}

impl Capture {
    /// Hashes the files, which the job need not wait for. It began to be made at `began`, since the boot.
    pub fn seal(
        self,
        folder: &Folder,
        (by, node): (&Checkpointer, &ComputerProfile),
        began: Duration,
    ) -> Result<(Checkpoint, Unchanged), FileError> {
        let Self { draft, entries, mut copies, frozen, is_last } = self;

        let mut pieces = BTreeMap::new();
        for (name, copy) in &mut copies {
            let path = draft.path().join(name.to_string());
            // Only a job that stands still leaves processors free for this.
            let cut = || pieces::cut_file(&path, copy.size, is_last).at(&path);
            let known = copy.pieces.take().map_or_else(cut, Ok)?;
            pieces.insert(*name, copy.pieces.insert(known).clone());
        }
        let mapped = profile::mapped(by, &frozen);
        let require = profile::requirements(by, node, &mapped);
        let bytes = frame::to_cbor(&Index { files: entries.try_into()?, pieces, mapped });
        let index = Digest::from(blake3::hash(&bytes));
        fs::write(draft.path().join(index.to_string()), bytes).at(draft.path())?;

        let place = Snapshot::place(folder, index);
        if !place.exists() {
            fs::rename(draft.path(), &place).at(&place)?;
        }
        let (size, now) = (copies.values().map(|copy| Bytes(copy.size)).sum(), clock::since_boot());
        let checkpoint = Checkpoint {
            index,
            size,
            require,
            usage: frozen.usage,
            cost: now.saturating_sub(began),
            serial: now.as_micros() as u64,
        };
        fs::write(folder.checkpoint(), frame::to_cbor(&checkpoint)).at(&folder.checkpoint())?;
        Ok((checkpoint, Unchanged { folder: place, copies }))
    }
}

impl Snapshot {
    pub fn find(folder: &Folder, index: Digest) -> Option<Self> {
        Some(Self { folder: Self::place(folder, index), index }).filter(|it| it.folder.exists())
    }

    /// Deletes all but the latest, which its keeper may yet be copying.
    pub fn clear_older(folder: &Folder) {
        let latest = folder.latest_checkpoint().map(|it| Self::place(folder, it.index));
        let all =
            fs::read_dir(folder.snapshots()).into_iter().flatten().flatten().map(|it| it.path());
        // What cannot be deleted now goes with the attempt's folder.
        all.filter(|path| Some(path) != latest.as_ref())
            .for_each(|path| _ = fs::remove_dir_all(path));
    }

    /// Writes its index, or some of its pieces, as a [`bundle`]. A piece that is gone is sent empty.
    pub fn send(&self, digests: &[Digest], sink: &mut impl Write) -> io::Result<()> {
        let files = Cache::at(self.folder.clone());
        if digests == [self.index] {
            return files.send(digests, sink);
        }
        let places =
            Index::read(&files, self.index).map(|index| index.places()).unwrap_or_default();
        let mut buffer = vec![0; pieces::LARGEST as usize];
        for digest in digests {
            let length = places.get(digest).and_then(|(length, places)| {
                let (file, offset) = places[0];
                File::open(files.path(file))
                    .ok()?
                    .read_exact_at(&mut buffer[..*length as usize], offset)
                    .ok()?;
                Some(*length as usize)
            });
            let bytes = &buffer[..length.unwrap_or(0)];
            sink.write_all(&bundle::header(*digest, bytes.len() as u64))?;
            sink.write_all(bytes)?;
        }
        Ok(())
    }

    fn place(folder: &Folder, index: Digest) -> PathBuf {
        folder.snapshots().join(index.to_string())
    }
}
