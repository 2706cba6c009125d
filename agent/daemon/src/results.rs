//! The results that a keeper holds for its users, and the clearing of old files.
//!
//! A job that left anything has a folder with its logs and a note of its output files. Until its
//! user has collected them, neither is ever cleared. After that they are as any cached file: they go
//! when they are old, or when the cache is too large, least recently wanted first.

use std::{
    collections::HashSet,
    fs::{self, File},
    io::{self, Read, Seek, SeekFrom, Write},
    path::{Path, PathBuf},
    time::{Duration, SystemTime},
};

use sord_host::Disk;
use sord_profiles::Bytes;
use sord_protocol::{Digest, JobId, User};
use sord_runner::{Stream, frame};

use crate::state::PoolFolder;

/// A file may have been sent for a job that is about to be submitted or staged.
const GRACE: Duration = Duration::from_secs(3600);

#[derive(Debug, Clone, Copy)]
pub struct Retention {
    pub age: Duration,
    /// By default a tenth of the disk.
    pub size: Option<Bytes>,
}

#[derive(Debug, Clone)]
pub(crate) struct Results(pub(crate) PoolFolder);

/// Something that may be cleared.
struct Spare {
    wanted: SystemTime,
    size: Bytes,
    path: PathBuf,
}

impl Results {
    const OUTPUTS: &str = "outputs";
    const COLLECTED: &str = "collected";

    pub(crate) fn log(&self, job: JobId, stream: Stream) -> PathBuf {
        self.folder(job).join(stream.name())
    }

    pub(crate) fn is_kept(&self, job: JobId) -> bool {
        self.folder(job).exists()
    }

    /// Starts afresh, since an earlier attempt may have left something.
    pub(crate) fn create(&self, job: JobId) -> io::Result<()> {
        self.discard(job)?;
        fs::create_dir(self.folder(job))
    }

    pub(crate) fn discard(&self, job: JobId) -> io::Result<()> {
        if self.is_kept(job) { fs::remove_dir_all(self.folder(job)) } else { Ok(()) }
    }

    /// Keeps these manifests and their files for as long as the job's result.
    pub(crate) fn hold(&self, job: JobId, outputs: &[(User, Digest)]) -> io::Result<()> {
        if outputs.is_empty() {
            return Ok(());
        }
        fs::create_dir_all(self.folder(job))?;
        let mut note =
            File::options().create(true).append(true).open(self.folder(job).join(Self::OUTPUTS))?;
        let length = note.metadata()?.len();
        let written = note.write_all(&outputs.iter().flat_map(frame::encode).collect::<Vec<_>>());
        written.inspect_err(|_| _ = note.set_len(length))?;
        note.sync_data()
    }

    /// The arrays and workflows that have results here.
    pub(crate) fn with_tasks(&self) -> io::Result<impl Iterator<Item = JobId>> {
        let jobs = entries(&self.0.results())?
            .into_iter()
            .filter_map(|folder| folder.file_name()?.to_str()?.parse().ok());
        Ok(jobs.filter(|job| self.log(*job, Stream::Journal).exists()))
    }

    /// Appends batches' results to their array's, whose logs and journal are good up to `from`.
    pub(crate) fn merge(
        &self,
        array: JobId,
        from: [u64; 3],
        batches: &[(JobId, [u64; 3])],
    ) -> io::Result<()> {
        if batches.is_empty() {
            return Ok(());
        }
        fs::create_dir_all(self.folder(array))?;
        let mut is_new = false;
        for stream in Stream::ALL {
            let parts = batches.iter().map(|(batch, lengths)| (batch, lengths[stream as usize]));
            let parts: Vec<_> = parts.filter(|(_, length)| *length > 0).collect();
            if parts.is_empty() {
                continue;
            }
            let mut end = from[stream as usize];
            is_new |= end == 0;
            let mut whole = File::options()
                .create(true)
                .truncate(false)
                .write(true)
                .open(self.log(array, stream))?;
            for (batch, length) in parts {
                whole.seek(SeekFrom::Start(end))?;
                io::copy(&mut File::open(self.log(*batch, stream))?.take(length), &mut whole)?;
                end += length;
            }
            whole.set_len(end)?;
            whole.sync_data()?;
        }
        let held = batches.iter().map(|(batch, _)| Self::held(&self.folder(*batch)));
        let held = held.collect::<io::Result<Vec<_>>>()?.concat();
        self.hold(array, &held)?;
        if is_new || !held.is_empty() { self.sync(array) } else { Ok(()) }
    }

    /// Joins the pieces of a job's logs that its last checkpoint has. They are cleared as if collected.
    pub(crate) fn salvage(
        &self,
        job: JobId,
        pieces: impl Fn(Stream) -> Vec<(PathBuf, u64)>,
    ) -> io::Result<()> {
        self.create(job)?;
        for stream in Stream::BOTH {
            let mut log = File::create(self.log(job, stream))?;
            pieces(stream)
                .iter()
                .try_for_each(|(piece, _)| io::copy(&mut File::open(piece)?, &mut log).map(drop))?;
        }
        self.mark_collected(job)
    }

    pub(crate) fn sync(&self, job: JobId) -> io::Result<()> {
        [self.folder(job), self.0.results()]
            .iter()
            .try_for_each(|folder| File::open(folder)?.sync_all())
    }

    pub(crate) fn mark_collected(&self, job: JobId) -> io::Result<()> {
        if self.is_kept(job) {
            fs::write(self.folder(job).join(Self::COLLECTED), "")
        } else {
            Ok(())
        }
    }

    /// Undoes [`mark_collected`](Self::mark_collected), for an array that is to get more results.
    pub(crate) fn mark_wanted(&self, job: JobId) -> io::Result<()> {
        let mark = self.folder(job).join(Self::COLLECTED);
        if mark.exists() { fs::remove_file(mark) } else { Ok(()) }
    }

    /// Clears what `retention` allows, but none of the manifests in `in_use`, nor their files.
    pub(crate) fn clear(
        &self,
        retention: Retention,
        mut in_use: Vec<(User, Digest)>,
        now: SystemTime,
    ) -> io::Result<()> {
        let mut spare = Vec::new();
        let mut collected_outputs = Vec::new();
        for folder in entries(&self.0.results())? {
            let outputs = Self::held(&folder)?;
            let Ok(collected) = folder.join(Self::COLLECTED).metadata() else {
                in_use.extend(outputs);
                continue;
            };
            let logs: Bytes = entries(&folder)?
                .iter()
                .filter_map(|log| log.metadata().ok())
                .map(|log| Bytes(log.len()))
                .sum();
            let lists =
                outputs.iter().flat_map(|(user, digest)| self.0.cache(user).manifest(*digest));
            let size = lists.fold(logs, |size, manifest| size + manifest.size());
            collected_outputs.extend(outputs);
            spare.push(Spare { wanted: collected.modified()?, size, path: folder });
        }

        let held = self.files_of(in_use.iter().chain(&collected_outputs));
        for cache in entries(&self.0.caches())? {
            let files = entries(&cache)?.into_iter().filter(|path| !held.contains(path));
            spare.extend(files.filter_map(|path| {
                let file = path.metadata().ok()?;
                Some(Spare { wanted: file.modified().ok()?, size: Bytes(file.len()), path })
            }));
        }
        self.remove(spare, retention, now)
    }

    /// The files of a result that goes now are spare at the next clearing.
    fn remove(
        &self,
        mut spare: Vec<Spare>,
        retention: Retention,
        now: SystemTime,
    ) -> io::Result<()> {
        let disk = Disk::of(&self.0.caches());
        let mut total: Bytes = spare.iter().map(|item| item.size).sum();
        // On a disk that is filling up, a cache may have half of what it and the free space make.
        let most = retention
            .size
            .unwrap_or(disk.total.scaled(0.1))
            .min((disk.usable() + total).scaled(0.5));
        spare.sort_by_key(|item| item.wanted);
        for Spare { wanted, size, path } in spare {
            let age = now.duration_since(wanted).unwrap_or_default();
            if age > GRACE && (age > retention.age || total > most) {
                if path.is_dir() {
                    fs::remove_dir_all(&path)?
                } else {
                    fs::remove_file(&path)?
                }
                total = total - size;
            }
        }
        Ok(())
    }

    fn files_of<'a>(
        &self,
        manifests: impl Iterator<Item = &'a (User, Digest)>,
    ) -> HashSet<PathBuf> {
        let mut files = HashSet::new();
        for (user, digest) in manifests {
            let cache = self.0.cache(user);
            if files.insert(cache.path(*digest)) {
                let listed = cache.manifest(*digest).unwrap_or_default().digests();
                files.extend(listed.into_iter().map(|digest| cache.path(digest)));
            }
        }
        files
    }

    fn held(folder: &Path) -> io::Result<Vec<(User, Digest)>> {
        let note = match fs::read(folder.join(Self::OUTPUTS)) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Vec::new(),
            note => note?,
        };
        let mut rest = &note[..];
        std::iter::from_fn(|| (!rest.is_empty()).then(|| frame::read(&mut rest))).collect()
    }

    fn folder(&self, job: JobId) -> PathBuf {
        self.0.results().join(job.to_string())
    }
}

fn entries(folder: &Path) -> io::Result<Vec<PathBuf>> {
    fs::read_dir(folder)?.map(|entry| Ok(entry?.path())).collect()
}

#[cfg(test)]
mod tests {
    use sord_runner::{Entry, Kind, Manifest};

    use super::*;
    use crate::StateFolder;

    const WEEK: Duration = Duration::from_secs(7 * 24 * 3600);

    struct Keeper {
        results: Results,
        user: User,
        _folder: tempfile::TempDir,
    }

    impl Keeper {
        fn new() -> Self {
            let folder = tempfile::tempdir().unwrap();
            let (pool, _) = StateFolder::lock(folder.path()).unwrap().pool_or_found().unwrap();
            Self { results: Results(pool), user: User("ada".into()), _folder: folder }
        }

        /// Caches a file, and gives its manifest and where it is.
        fn cache(&self, text: &str) -> (Digest, PathBuf) {
            let (cache, digest) =
                (self.results.0.cache(&self.user), blake3::hash(text.as_bytes()).into());
            cache.receive_one(&mut text.as_bytes(), digest, text.len() as u64).unwrap();
            let kind = Kind::File { digest, size: text.len() as u64, mode: 0o644, modified: None };
            let manifest = Manifest::try_from(vec![Entry { path: "file".into(), kind }]).unwrap();
            (cache.save(&manifest).unwrap(), cache.path(digest))
        }

        fn clear(&self, size: Option<Bytes>, in_use: &[Digest], after: Duration) {
            for _ in 0..2 {
                let in_use = in_use.iter().map(|digest| (self.user.clone(), *digest)).collect();
                self.results
                    .clear(Retention { age: WEEK, size }, in_use, SystemTime::now() + after)
                    .unwrap();
            }
        }
    }

    #[test]
    fn a_result_outlasts_any_age_and_size_until_it_is_collected() {
        let (keeper, job) = (Keeper::new(), JobId::from(1));
        let (outputs, file) = keeper.cache("a week of computing");
        keeper.results.create(job).unwrap();
        keeper.results.hold(job, &[(keeper.user.clone(), outputs)]).unwrap();
        keeper.clear(Some(Bytes::ZERO), &[], 100 * WEEK);
        assert!(file.exists());

        keeper.results.mark_collected(job).unwrap();
        keeper.clear(None, &[], WEEK / 2);
        assert!(file.exists());
        keeper.clear(None, &[], 2 * WEEK);
        assert!(!file.exists() && !keeper.results.is_kept(job));
    }

    #[test]
    fn a_full_cache_gives_up_all_but_what_is_in_use_or_just_sent() {
        let keeper = Keeper::new();
        let ((needed, input), (_, spare)) =
            (keeper.cache("input of a queued job"), keeper.cache("spare"));
        keeper.clear(Some(Bytes::ZERO), &[needed], GRACE / 2);
        assert!(spare.exists());
        keeper.clear(Some(Bytes::ZERO), &[needed], 2 * GRACE);
        assert!(input.exists() && !spare.exists());
    }
}
