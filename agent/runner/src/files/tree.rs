//! Between a manifest and a folder on disk.

use std::{
    fs::{self, File, Metadata},
    io,
    os::unix::fs::{MetadataExt, PermissionsExt, symlink},
    path::{Component, Path, PathBuf},
};

use rustix::fs::{Timespec, Timestamps};
use sord_profiles::Text;
use tempfile::TempPath;

use super::{At, FileError, Kind, Manifest, cache::make_readable};

pub(crate) const LONGEST_PATH: usize = 3072;

/// Creates one entry at `path`, where nothing may be yet. A file gets the bytes of `content`.
pub fn lay_out(
    kind: &Kind,
    path: &Path,
    content: impl FnOnce(&File) -> Result<(), FileError>,
) -> Result<(), FileError> {
    match kind {
        Kind::Folder { .. } => fs::create_dir_all(path).at(path),
        Kind::Link { target } => symlink(target.as_path(), path).at(path),
        Kind::File { mode, modified, .. } => {
            let file = File::create_new(path).at(path)?;
            content(&file)?;
            stamp(&file, *mode, *modified).at(path)
        }
    }
}

/// Makes a file that has the right content into the entry at `path`.
pub(crate) fn lay_out_copy(kind: &Kind, path: &Path, copy: TempPath) -> Result<(), FileError> {
    let Kind::File { mode, modified, .. } = *kind else { return Ok(()) };
    File::open(&copy).and_then(|file| stamp(&file, mode, modified)).at(path)?;
    copy.persist_noclobber(path).map_err(|failure| failure.error).at(path)
}

/// Gives a folder its mode and time. That must wait until all that it holds is laid out.
pub fn finish_folder(kind: &Kind, path: &Path) -> Result<(), FileError> {
    let Kind::Folder { mode, modified } = *kind else { return Ok(()) };
    File::open(path).and_then(|folder| stamp(&folder, mode, modified)).at(path)
}

fn stamp(file: &File, mode: u32, modified: Option<(i64, u32)>) -> io::Result<()> {
    file.set_permissions(fs::Permissions::from_mode(mode & 0o777))?;
    let Some((seconds, nanoseconds)) = modified else { return Ok(()) };
    let time = Timespec { tv_sec: seconds, tv_nsec: (nanoseconds % 1_000_000_000).into() };
    Ok(rustix::fs::futimens(file, &Timestamps { last_access: time, last_modification: time })?)
}

/// Whether a path is so long that, beneath another folder, the kernel might refuse it.
pub(crate) fn is_too_long(path: &Path) -> bool {
    path.as_os_str().len() > LONGEST_PATH
}

/// Everything beneath a job's folder, by relative path. No link is followed, and no folder whose path
/// is too long is entered.
pub(crate) fn walk(root: &Path) -> Result<Vec<(PathBuf, Metadata)>, FileError> {
    let mut found = Vec::new();
    let mut folders = vec![(PathBuf::new(), root.symlink_metadata().at(root)?.mode())];
    while let Some((folder, mode)) = folders.pop() {
        let listing = make_readable(&root.join(&folder), mode, 0o500)
            .and_then(|()| fs::read_dir(root.join(&folder)));
        for entry in listing.at(&folder)? {
            let entry = entry.at(&folder)?;
            let path = folder.join(entry.file_name());
            let metadata = match entry.metadata() {
                Err(error) if error.kind() == io::ErrorKind::NotFound => continue,
                metadata => metadata.at(&path)?,
            };
            if metadata.is_dir() && !is_too_long(&path) {
                folders.push((path.clone(), metadata.mode()));
            }
            found.push((path, metadata));
        }
        if found.len() > 10 * Manifest::MOST_ENTRIES {
            return Err(FileError::TooMany);
        }
    }
    Ok(found)
}

pub(crate) fn missing(output: &Text) -> String {
    format!("did not make its output `{:.200}`", output.to_string())
}

pub(crate) fn without_dots(path: &Path) -> PathBuf {
    path.components().filter(|part| *part != Component::CurDir).collect()
}
