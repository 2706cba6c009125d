//! Looking into the folder of a job that is still running.
//!
//! The job can change the folder at any moment, and the agent may be root. So the kernel resolves
//! every path beneath the folder's own descriptor, and follows no link.

use std::{
    cmp::Reverse,
    collections::VecDeque,
    ffi::OsStr,
    fs::File,
    io,
    os::{
        fd::OwnedFd,
        unix::{ffi::OsStrExt, fs::MetadataExt},
    },
    path::{Path, PathBuf},
    time::Duration,
};

use rustix::fs::{AtFlags, Dir, FileType, Mode, OFlags, ResolveFlags, openat2, statat};
use serde::{Deserialize, Serialize};
use sord_profiles::{Bytes, Text};

use crate::{Folder, files::is_too_long};

const MOST_EXAMINED: usize = 50_000;
const MOST_LISTED: usize = 200;

/// A file that a running job has written to.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Partial {
    pub path: Text,
    pub size: Bytes,
    /// When it was last changed, since 1970.
    pub changed: Duration,
}

impl Folder {
    /// The latest to have changed come first.
    pub fn partials(&self) -> io::Result<Vec<Partial>> {
        let (staged, work) = (self.staged().metadata()?, self.open_work()?);
        let (staged, mut found) = ((staged.ctime(), staged.ctime_nsec() as u64), Vec::new());
        let (mut folders, mut budget) = (VecDeque::from([PathBuf::new()]), 0..MOST_EXAMINED);
        while let Some(path) = folders.pop_front().filter(|_| !budget.is_empty()) {
            let Ok(folder) = open_beneath(&work, &path, OFlags::DIRECTORY) else { continue };
            for (entry, _) in Dir::read_from(&folder)?.map_while(Result::ok).zip(&mut budget) {
                let name = OsStr::from_bytes(entry.file_name().to_bytes());
                let Ok(stat) = statat(&folder, name, AtFlags::SYMLINK_NOFOLLOW) else { continue };
                let (path, changed) = (path.join(name), (stat.st_ctime, stat.st_ctime_nsec));
                match FileType::from_raw_mode(stat.st_mode) {
                    _ if name == "." || name == ".." || is_too_long(&path) => {}
                    FileType::Directory => folders.push_back(path),
                    FileType::RegularFile if changed > staged => {
                        found.push((Reverse(changed), path, stat.st_size as u64))
                    }
                    _ => {}
                }
            }
        }
        found.sort_unstable();

        let latest = found.into_iter().take(MOST_LISTED);
        let partial = |(Reverse((seconds, nanoseconds)), path, size): (_, PathBuf, _)| Partial {
            path: path.as_path().into(),
            size: Bytes(size),
            changed: Duration::new(seconds as u64, nanoseconds as u32),
        };
        Ok(latest.map(partial).collect())
    }

    /// Opens a regular file among the job's own.
    pub fn open_partial(&self, path: &Path) -> io::Result<File> {
        // A pipe must not hold the caller up.
        let file = File::from(open_beneath(&self.open_work()?, path, OFlags::NONBLOCK)?);
        file.metadata()?.is_file().then_some(file).ok_or(io::ErrorKind::NotFound.into())
    }

    fn open_work(&self) -> io::Result<OwnedFd> {
        let flags = OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC;
        Ok(rustix::fs::open(self.work(), flags, Mode::empty())?)
    }
}

fn open_beneath(work: &OwnedFd, path: &Path, flags: OFlags) -> io::Result<OwnedFd> {
    let within = ResolveFlags::BENEATH | ResolveFlags::NO_SYMLINKS;
    Ok(openat2(work, Path::new(".").join(path), flags | OFlags::CLOEXEC, Mode::empty(), within)?)
}

#[cfg(test)]
mod tests {
    use std::{fs, os::unix::fs::symlink};

    use super::*;

    #[test]
    fn only_new_regular_files_beneath_the_folder_are_shown() {
        let root = tempfile::tempdir().unwrap();
        let folder = Folder(root.path().into());
        let work = |name| folder.work().join(name);
        fs::create_dir_all(work("frames")).unwrap();
        fs::write(work("input"), "sent").unwrap();
        fs::write(folder.staged(), "secret").unwrap();
        let changed = |path: PathBuf| path.metadata().map(|it| (it.ctime(), it.ctime_nsec())).ok();
        // The clock of a file system ticks only every few milliseconds.
        while changed(work("frames/1.png")) <= changed(folder.staged()) {
            fs::write(work("frames/1.png"), "half").unwrap();
        }
        symlink(folder.staged(), work("link")).unwrap();
        symlink(root.path(), work("up")).unwrap();
        rustix::fs::mkfifoat(rustix::fs::CWD, work("pipe"), Mode::RWXU).unwrap();

        let listed = folder.partials().unwrap();
        let listed: Vec<_> = listed.iter().map(|it| (it.path.to_string(), it.size.0)).collect();
        assert_eq!(listed, [("frames/1.png".to_owned(), 4)]);
        let read = |path| io::read_to_string(folder.open_partial(Path::new(path))?);
        assert_eq!(read("frames/1.png").unwrap(), "half");
        for path in ["link", "up/staged", "../staged", "/etc/passwd", "pipe", "frames", ""] {
            assert!(read(path).is_err(), "{path}");
        }
    }
}
