//! Large inputs that jobs have left as they got them.
//!
//! The tasks of a sweep mostly read the same data. Each is given a file of its own, and to pass on the
//! last one's takes no time, whereas to copy it anew may take longer than the task does.

use std::{
    collections::BTreeSet,
    fs::File,
    os::unix::fs::MetadataExt,
    sync::{Mutex, MutexGuard, PoisonError},
    time::{Duration, Instant, SystemTime},
};

use sord_profiles::{Bytes, Text};
use sord_protocol::Digest;
use tempfile::TempPath;

use crate::{
    Cache, Copies, Folder, Manifest, files::without_dots, harvest::is_untouched, hash_file,
};

const WORTH_KEEPING: Bytes = Bytes::mib(1);

/// Its methods block.
#[derive(Debug, Default)]
pub struct Leftovers(Mutex<Vec<Leftover>>);

#[derive(Debug)]
struct Leftover {
    /// Only a job with this cache, and so of this user, may have it.
    cache: Cache,
    digest: Digest,
    file: TempPath,
    since: Instant,
}

impl Leftovers {
    /// The next task comes sooner than this, or not at all.
    pub const KEPT_FOR: Duration = Duration::from_secs(5);

    /// Takes them out of the folder of a job none of whose processes is left. Those among its `outputs`
    /// stay, since after a crash they are gathered again.
    pub(crate) fn keep(
        &self,
        folder: &Folder,
        (inputs, outputs): (&Manifest, &[Text]),
        cache: &Cache,
    ) {
        let is_output = |path: &Text| {
            outputs.iter().any(|it| path.as_path().starts_with(without_dots(it.as_path())))
        };
        let large = inputs
            .entries()
            .iter()
            .filter(|entry| entry.kind.size() >= WORTH_KEEPING && !is_output(&entry.path));
        let kept = large.filter_map(|entry| {
            let (path, digest) = (folder.work().join(entry.path.as_path()), entry.kind.digest()?);
            // The job may have put a link in the place of a folder.
            let is_direct = folder.work().canonicalize().ok()?.join(entry.path.as_path())
                == path.canonicalize().ok()?;
            let (now, staged) = (path.symlink_metadata().ok()?, folder.staged().metadata().ok()?);
            let is_spare = now.nlink() == 1 && now.mode() & 0o400 != 0;
            (is_direct && is_spare && is_untouched(&entry.kind, &now, &staged)).then_some(())?;
            let file = cache.draft_from(&path).ok()?;
            // An old file in a cache would be cleared.
            File::open(&file).and_then(|it| it.set_modified(SystemTime::now())).ok()?;
            Some(Leftover { cache: cache.clone(), digest, file, since: Instant::now() })
        });
        let kept: Vec<Leftover> = kept.collect();
        self.lock().extend(kept);
    }

    /// Adds those that a job could use to the `copies` that it has.
    pub(crate) fn hand_on(&self, inputs: &Manifest, cache: &Cache, copies: &mut Copies) {
        if self.is_empty() {
            return;
        }
        let mut wanted: BTreeSet<Digest> = inputs.digests();
        wanted.retain(|digest| !copies.0.contains_key(digest));
        let is_wanted = |it: &mut Leftover| it.cache == *cache && wanted.remove(&it.digest);
        let found: Vec<Leftover> = self.lock().extract_if(.., is_wanted).collect();
        for Leftover { digest, file, .. } in found {
            if hash_file(&file).is_ok_and(|hash| hash == digest) {
                copies.0.insert(digest, file);
            }
        }
    }

    pub fn is_empty(&self) -> bool {
        self.lock().is_empty()
    }

    /// Deletes those that no job has come for.
    pub fn clear_stale(&self) {
        let is_stale = |it: &mut Leftover| it.since.elapsed() >= Self::KEPT_FOR;
        // A large file takes a while to go, so the lock is given up first.
        let stale: Vec<Leftover> = self.lock().extract_if(.., is_stale).collect();
        drop(stale);
    }

    fn lock(&self) -> MutexGuard<'_, Vec<Leftover>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
