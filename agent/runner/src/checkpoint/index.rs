//! The list of all that is in a checkpoint. Its hash names the checkpoint.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::{Path, PathBuf},
};

use serde::{Deserialize, Serialize};
use sord_profiles::{Bytes, Edition, Text};
use sord_protocol::Digest;

use super::pieces::{LARGEST, Piece};
use crate::{Cache, Entry, FileError, Folder, Kind, Manifest, Stream};

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Index {
    /// By their paths in the attempt's folder.
    pub(crate) files: Manifest,
    /// Of each file, under the digest that stands for it. A file that has none is an input.
    pub(super) pieces: BTreeMap<Digest, Vec<Piece>>,
    /// The system's files that the job's processes have in their memory.
    pub(super) mapped: Vec<(Text, Edition)>,
}

impl Index {
    /// It comes from another node, so it may name nothing but what is the job's own.
    pub fn read(cache: &Cache, digest: Digest) -> Result<Self, FileError> {
        let index: Self = cache.document(digest)?;
        let is_sound = |Piece(_, length): &Piece| *length <= LARGEST;
        match index.files.entries().iter().find(|entry| !is_the_jobs_own(entry)) {
            Some(entry) => Err(FileError::Path(entry.path.clone())),
            None if index.pieces.values().flatten().all(is_sound) => Ok(index),
            None => Err(FileError::Mismatch(digest)),
        }
    }

    /// Its pieces, each once, in the order of the files.
    pub fn digests(&self) -> Vec<Digest> {
        let mut seen = BTreeSet::new();
        self.pieces
            .values()
            .flatten()
            .map(|Piece(digest, _)| *digest)
            .filter(|it| seen.insert(*it))
            .collect()
    }

    pub fn size_of(&self, pieces: &[Digest]) -> Bytes {
        let mut wanted = BTreeSet::from_iter(pieces);
        let found = self.pieces.values().flatten().filter(|Piece(digest, _)| wanted.remove(digest));
        found.map(|Piece(_, length)| Bytes((*length).into())).sum()
    }

    /// The files of a cache that make up one of the job's logs, with their lengths.
    pub fn log(&self, cache: &Cache, stream: Stream) -> Vec<(PathBuf, u64)> {
        let file =
            self.files.by_path().get(Path::new(stream.name())).and_then(|kind| kind.digest());
        let pieces = file.and_then(|file| self.pieces.get(&file)).into_iter().flatten();
        pieces.map(|Piece(digest, length)| (cache.path(*digest), (*length).into())).collect()
    }

    /// Why this node cannot restore it, though the node's profile matches.
    pub fn unmet(&self) -> Option<String> {
        let differs = |(path, edition): &&(Text, Edition)| {
            sord_host::edition(path.as_path()).as_ref() != Some(edition)
        };
        self.mapped
            .iter()
            .find(differs)
            .map(|(path, _)| format!("{path} is missing here, or is another build"))
    }

    /// Each piece's length, and every file and offset at which it lies.
    pub(super) fn places(&self) -> BTreeMap<Digest, (u32, Vec<(Digest, u64)>)> {
        let mut places = BTreeMap::<_, (_, Vec<_>)>::new();
        for (file, pieces) in &self.pieces {
            let mut offset = 0;
            for Piece(digest, length) in pieces {
                places.entry(*digest).or_insert((*length, Vec::new())).1.push((*file, offset));
                offset += u64::from(*length);
            }
        }
        places
    }
}

fn is_the_jobs_own(Entry { path, kind }: &Entry) -> bool {
    let path = path.as_path();
    let is_log =
        Stream::BOTH.iter().any(|log| path == log.name()) && matches!(kind, Kind::File { .. });
    let is_in = |folder: &&str| path.starts_with(folder) && (path != *folder || kind.is_folder());
    is_log || Folder::JOBS_OWN.iter().any(is_in)
}

#[cfg(test)]
mod tests {
    use sord_protocol::User;

    use super::*;
    use crate::frame;

    #[test]
    fn an_index_may_name_only_what_is_the_jobs_own() {
        let caches = tempfile::tempdir().unwrap();
        let cache = Cache::of(caches.path(), &User("ada".into()));
        let is_taken = |path: &str, kind: &Kind| {
            let files = vec![Entry { path: path.into(), kind: kind.clone() }].try_into().unwrap();
            let bytes =
                frame::to_cbor(&Index { files, pieces: BTreeMap::new(), mapped: Vec::new() });
            let digest = blake3::hash(&bytes).into();
            cache.receive_one(&mut &bytes[..], digest, bytes.len() as u64).unwrap();
            Index::read(&cache, digest).is_ok()
        };
        let link = Kind::Link { target: "/etc".into() };
        let file = Kind::File { digest: Digest([0; 32]), size: 0, mode: 0o600, modified: None };

        assert!(is_taken("work/link", &link) && is_taken("stdout", &file));
        assert!(!is_taken("work", &link) && !is_taken("stdout", &link));
        assert!(!is_taken("record", &file) && !is_taken("root/usr", &link));
    }
}
