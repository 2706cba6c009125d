//! Setting each task's files aside, so that the next finds the folder as it was staged.
//!
//! No process of the job's is alive meanwhile, so nothing can be swapped for a link.

use std::{
    collections::BTreeMap,
    fs::{self, Metadata},
    os::unix::fs::{MetadataExt, PermissionsExt},
    path::{Path, PathBuf},
};

use sord_profiles::Text;

use crate::{
    FileError, Folder, Manifest,
    files::{At, walk},
    harvest::Wanted,
};

pub(super) struct Leavings<'a> {
    folder: &'a Folder,
    named: &'a [Text],
    staged: BTreeMap<PathBuf, Version>,
    kept: usize,
    /// Whether an input has been changed, so that no other task can use the folder.
    is_spoiled: bool,
}

/// A folder's times change with what it holds, so they are left out.
#[derive(PartialEq)]
struct Version {
    inode: u64,
    mode: u32,
    content: Option<(u64, [i64; 4])>,
}

impl<'a> Leavings<'a> {
    pub(super) fn new(folder: &'a Folder, named: &'a [Text]) -> Result<Self, FileError> {
        let found = walk(&folder.work())?.into_iter();
        let staged = found.map(|(path, metadata)| (path, Version::of(&metadata))).collect();
        Ok(Self { folder, named, staged, kept: 0, is_spoiled: false })
    }

    /// Gives what is wrong with a task's files, to follow "It exited with code 0, but".
    pub(super) fn set_aside(&mut self, task: u32) -> Option<String> {
        self.sweep(task).unwrap_or_else(|error| {
            self.is_spoiled = true;
            Some(format!("its files could not be kept: {error}"))
        })
    }

    /// One list has to hold all the files of a batch.
    pub(super) fn is_used_up(&self) -> bool {
        self.is_spoiled || self.kept > Manifest::MOST_ENTRIES / 8
    }

    fn sweep(&mut self, task: u32) -> Result<Option<String>, FileError> {
        let (work, aside) = (self.folder.work(), self.folder.done().join(task.to_string()));
        fs::set_permissions(&work, fs::Permissions::from_mode(0o700)).at(&work)?;
        let found = walk(&work)?;
        let wanted = Wanted::among(self.named, &found);
        let is_staged =
            |(path, now): &&(PathBuf, Metadata)| self.staged.get(path) == Some(&Version::of(now));
        let (untouched, left): (Vec<_>, Vec<_>) = found.iter().partition(is_staged);
        self.is_spoiled |= untouched.len() < self.staged.len();
        for (path, metadata) in &left {
            let (from, to) = (work.join(path), aside.join(path));
            if metadata.is_dir() {
                fs::set_permissions(&from, fs::Permissions::from_mode(0o700)).at(path)?;
            }
            match (wanted.includes(path), metadata.is_dir()) {
                (true, true) => fs::create_dir_all(&to),
                (true, false) => move_file(&from, &to),
                (false, true) => Ok(()),
                (false, false) => fs::remove_file(&from),
            }
            .at(path)?;
            self.kept += usize::from(wanted.includes(path));
        }
        if !self.is_spoiled {
            let mut folders = left.iter().rev().filter(|(_, metadata)| metadata.is_dir());
            folders.try_for_each(|(path, _)| fs::remove_dir(work.join(path)).at(path))?;
        }
        Ok(wanted.flaw())
    }
}

impl Version {
    fn of(file: &Metadata) -> Self {
        let times = [file.mtime(), file.mtime_nsec(), file.ctime(), file.ctime_nsec()];
        let content = (!file.is_dir()).then_some((file.len(), times));
        Self { inode: file.ino(), mode: file.mode(), content }
    }
}

fn move_file(from: &Path, to: &Path) -> std::io::Result<()> {
    to.parent().map_or(Ok(()), fs::create_dir_all)?;
    fs::rename(from, to)
}
