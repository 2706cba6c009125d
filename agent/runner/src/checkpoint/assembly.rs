//! Putting a checkpoint's files together from its pieces, in whatever order those come.

use std::{collections::BTreeMap, fs::File, io::BufRead, os::unix::fs::FileExt};

use sord_protocol::Digest;

use super::{Index, pieces::LARGEST};
use crate::{Cache, Copies, FileError, bundle, files::At};

#[derive(Debug)]
pub struct Assembly {
    pub(crate) index: Index,
    pub(crate) files: Copies,
    /// The length of each piece that is still to come, and where it is to go.
    missing: BTreeMap<Digest, (u32, Vec<(Digest, u64)>)>,
}

impl Assembly {
    /// The files are made beside a `cache`, and are deleted unless they are laid out.
    pub fn new(index: Index, cache: &Cache) -> Result<Self, FileError> {
        let files = index.pieces.keys().map(|name| Ok((*name, cache.draft()?.into_temp_path())));
        Ok(Self {
            files: Copies(files.collect::<Result<_, FileError>>()?),
            missing: index.places(),
            index,
        })
    }

    pub fn index(&self) -> &Index {
        &self.index
    }

    pub fn missing(&self) -> Vec<Digest> {
        self.index.digests().into_iter().filter(|piece| self.missing.contains_key(piece)).collect()
    }

    /// Takes in a [`bundle`] of pieces. Those that came before an error are kept.
    pub fn receive(&mut self, reader: &mut impl BufRead) -> Result<(), FileError> {
        let mut buffer = vec![0; LARGEST as usize];
        while let Some((digest, size)) = bundle::next(reader)? {
            let expected =
                self.missing.get(&digest).filter(|(length, _)| u64::from(*length) == size);
            let (_, places) = expected.ok_or(FileError::Mismatch(digest))?;
            let piece = &mut buffer[..size as usize];
            reader.read_exact(piece).map_err(FileError::Transfer)?;
            if Digest::from(blake3::hash(piece)) != digest {
                return Err(FileError::Mismatch(digest));
            }
            for (file, offset) in places {
                let path = &self.files.0[file];
                File::options()
                    .write(true)
                    .open(path)
                    .and_then(|file| file.write_all_at(piece, *offset))
                    .at(path)?;
            }
            self.missing.remove(&digest);
        }
        Ok(())
    }
}
