//! Copying a job's files while it stands still.
//!
//! A job can wake itself, and put a link in place of anything. So each file is opened with no link
//! followed, and from there on is reached only through that descriptor.

use std::{
    collections::BTreeMap,
    fs::{self, File, Metadata},
    io,
    os::{fd::AsRawFd, unix::fs::MetadataExt},
    path::{Path, PathBuf},
    time::{Duration, SystemTime},
};

use rustix::fs::{AtFlags, CWD, Mode, OFlags, ResolveFlags, linkat, openat2, readlinkat};
use sord_host::Disk;
use sord_profiles::Bytes;
use sord_protocol::Digest;

use super::pieces::Piece;
use crate::{
    Entry, FileError, Folder, Frozen, Kind, Manifest, Stream,
    files::{At, is_too_long},
    harvest::is_untouched,
};

/// A file's times are this coarse, so one that changed within it may change again unseen.
const SETTLED: Duration = Duration::from_millis(50);

/// A job's files as they were, before they are cut into pieces.
#[derive(Debug)]
pub struct Capture {
    pub(super) draft: tempfile::TempDir,
    pub(super) entries: Vec<Entry>,
    /// Those files that are in the draft, each under the digest of its path.
    pub(super) copies: BTreeMap<Digest, Copy>,
    pub(super) frozen: Frozen,
    pub(super) is_last: bool,
}

#[derive(Debug, Clone)]
pub(super) struct Copy {
    pub(super) size: u64,
    /// Absent if it could change and keep this.
    version: Option<Version>,
    pub(super) pieces: Option<Vec<Piece>>,
}

type Version = (u64, u64, i64, i64);

/// The latest snapshot's files, which the next need not copy or hash again unless they have changed.
#[derive(Debug, Default)]
pub struct Unchanged {
    pub(super) folder: PathBuf,
    pub(super) copies: BTreeMap<Digest, Copy>,
}

struct Scene<'a> {
    inputs: BTreeMap<&'a Path, &'a Kind>,
    staged: Metadata,
    earlier: &'a Unchanged,
}

impl Capture {
    /// After its `last`, a job writes nothing more, so its files are linked and not copied.
    pub fn take(
        folder: &Folder,
        frozen: Frozen,
        (inputs, earlier): (&Manifest, &Unchanged),
        is_last: bool,
    ) -> Result<Self, FileError> {
        fs::create_dir_all(folder.snapshots()).at(&folder.snapshots())?;
        let draft = tempfile::tempdir_in(folder.snapshots()).at(&folder.snapshots())?;
        let staged = folder.staged().metadata().at(&folder.staged())?;
        let scene = Scene { inputs: inputs.by_path(), staged, earlier };
        let mut capture =
            Self { draft, entries: Vec::new(), copies: BTreeMap::new(), frozen, is_last };

        let root = File::open(&folder.0).at(&folder.0)?;
        let tops = Folder::JOBS_OWN.into_iter().chain(Stream::BOTH.map(Stream::name));
        let mut paths: Vec<PathBuf> =
            tops.map(PathBuf::from).filter(|top| folder.0.join(top).exists()).collect();
        while let Some(path) = paths.pop() {
            if capture.entries.len() + paths.len() > Manifest::MOST_ENTRIES {
                return Err(FileError::TooMany);
            }
            let flags = OFlags::PATH | OFlags::NOFOLLOW | OFlags::CLOEXEC;
            let file = File::from(
                openat2(
                    &root,
                    &path,
                    flags,
                    Mode::empty(),
                    ResolveFlags::BENEATH | ResolveFlags::NO_SYMLINKS,
                )
                .at(&path)?,
            );
            let kind = capture.add(&scene, &path, &file, &mut paths).at(&path)?;
            capture.entries.extend(kind.map(|kind| Entry { path: path.as_path().into(), kind }));
        }
        Ok(capture)
    }

    /// Sockets, pipes and devices are left out. What a folder holds is added to `paths`.
    fn add(
        &mut self,
        scene: &Scene<'_>,
        path: &Path,
        file: &File,
        paths: &mut Vec<PathBuf>,
    ) -> io::Result<Option<Kind>> {
        let metadata = file.metadata()?;
        Ok(if is_too_long(path) {
            return Err(io::ErrorKind::InvalidFilename.into());
        } else if metadata.is_dir() {
            for entry in fs::read_dir(reopened(file))? {
                paths.push(path.join(entry?.file_name()));
            }
            Some(Kind::folder(&metadata))
        } else if metadata.is_symlink() {
            Some(Kind::Link {
                target: sord_profiles::Text(readlinkat(file, "", Vec::new())?.into_bytes()),
            })
        } else if metadata.is_file() {
            Some(self.add_file(scene, path, file, &metadata)?)
        } else {
            None
        })
    }

    fn add_file(
        &mut self,
        scene: &Scene<'_>,
        path: &Path,
        file: &File,
        metadata: &Metadata,
    ) -> io::Result<Kind> {
        let sent = path.strip_prefix("work").ok().and_then(|path| scene.inputs.get(path));
        if let Some(sent) = sent.filter(|sent| is_untouched(sent, metadata, &scene.staged)) {
            return Ok((*sent).clone());
        }
        let name = Digest::from(blake3::hash(path.as_os_str().as_encoded_bytes()));
        let target = self.draft.path().join(name.to_string());
        let mut copy = Copy { size: metadata.len(), version: self.version(metadata), pieces: None };
        let same = scene
            .earlier
            .copies
            .get(&name)
            .filter(|it| it.version.is_some() && it.version == copy.version);
        // Logs only grow, and images are never written again.
        let stays =
            self.is_last || path.starts_with("image") || path.parent() == Some(Path::new(""));
        if let Some(same) = same
            .filter(|_| fs::hard_link(scene.earlier.folder.join(name.to_string()), &target).is_ok())
        {
            copy.pieces.clone_from(&same.pieces);
        } else if stays {
            linkat(CWD, reopened(file), CWD, &target, AtFlags::SYMLINK_FOLLOW)?;
        } else if Bytes(copy.size) > Bytes::mib(1)
            && Bytes(copy.size) > Disk::of(self.draft.path()).usable()
        {
            return Err(io::ErrorKind::StorageFull.into());
        } else {
            io::copy(
                &mut io::Read::take(File::open(reopened(file))?, copy.size),
                &mut File::create(&target)?,
            )?;
        }
        self.copies.insert(name, copy);

        let mut kind = Kind::file(name, metadata);
        // An input that was changed, and kept its size and time, must not pass for untouched later.
        let is_disguised =
            sent.and_then(|sent| sent.digest()).map(|it| Kind::file(it, metadata)).as_ref()
                == sent.copied();
        if let (true, Kind::File { modified: Some((_, nanoseconds)), .. }) =
            (is_disguised && sent.is_some(), &mut kind)
        {
            *nanoseconds ^= 1;
        }
        Ok(kind)
    }

    fn version(&self, file: &Metadata) -> Option<Version> {
        let changed = SystemTime::UNIX_EPOCH
            + Duration::new(file.ctime().try_into().ok()?, file.ctime_nsec() as u32);
        let is_settled = changed.elapsed().is_ok_and(|age| age > SETTLED);
        let is_mapped = self.frozen.written_through_memory.contains(&file.ino());
        (is_settled && !is_mapped)
            .then(|| (file.ino(), file.len(), file.ctime(), file.ctime_nsec()))
    }
}

fn reopened(file: &File) -> PathBuf {
    format!("/proc/self/fd/{}", file.as_raw_fd()).into()
}
