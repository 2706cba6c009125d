//! The programs that are installed on this machine, by which applications are told apart.

use std::{
    collections::HashMap,
    fs::Metadata,
    os::unix::fs::MetadataExt,
    path::{Component, Path, PathBuf},
    sync::{Mutex, MutexGuard, PoisonError},
};

use sord_profiles::{PROGRAM_FOLDERS, SYSTEM_FOLDERS, Text};
use sord_protocol::Digest;

use crate::hash_file;

const MOST_PROGRAMS: usize = 1024;

/// The hashes of this machine's programs, each kept until its file changes.
#[derive(Debug, Default)]
pub struct Programs(Mutex<HashMap<PathBuf, (Version, Digest)>>);

type Version = (u64, u64, i64, i64);

impl Programs {
    /// Only a program that any user could read and run is ever opened. It blocks, to read one
    /// that it has not seen before.
    pub fn hash(&self, word: &Text) -> Option<Digest> {
        let (path, metadata) = installed(word.as_path())?;
        let version = (metadata.ino(), metadata.len(), metadata.ctime(), metadata.ctime_nsec());
        if let Some((_, digest)) = self.known().get(&path).filter(|(known, _)| *known == version) {
            return Some(*digest);
        }
        let digest = hash_file(&path).ok()?;
        let mut known = self.known();
        if known.len() >= MOST_PROGRAMS {
            known.clear();
        }
        known.insert(path, (version, digest));
        Some(digest)
    }

    fn known(&self) -> MutexGuard<'_, HashMap<PathBuf, (Version, Digest)>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

fn installed(program: &Path) -> Option<(PathBuf, Metadata)> {
    let is_bare = program.components().count() == 1;
    let is_systems = SYSTEM_FOLDERS.iter().any(|folder| program.starts_with(folder))
        && !program.components().any(|part| part == Component::ParentDir);
    let folders: &[&str] = if is_bare {
        &PROGRAM_FOLDERS
    } else if is_systems {
        &["/"]
    } else {
        &[]
    };
    folders.iter().find_map(|folder| {
        let path = Path::new(folder).join(program);
        let metadata = path.metadata().ok()?;
        (metadata.is_file() && metadata.mode() & 0o005 == 0o005).then_some((path, metadata))
    })
}
