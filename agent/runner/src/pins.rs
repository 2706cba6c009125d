//! The files that an application is made of, as they were when it was admitted.

use std::{
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
};

use serde::{Deserialize, Serialize};
use sord_profiles::{Identity, JOB_FOLDER, PROGRAM_FOLDERS, SYSTEM_FOLDERS, Share, Text};
use sord_protocol::Task;

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub(crate) struct Pins(Vec<Pin>);

#[derive(Debug, Clone, Serialize, Deserialize)]
struct Pin {
    /// As the command has it.
    name: Text,
    path: Text,
    version: Version,
}

/// A file's inode, its length, and when it was written. A change of its mode is no new version.
type Version = (u64, u64, i64, i64);

impl Pins {
    /// A job's program and script. `work` is where its own folder really is.
    pub(crate) fn of_job(task: &Task, work: &Path, shares: &[Share]) -> Self {
        let start = task.chdir.as_ref().map_or(Path::new(JOB_FOLDER), Text::as_path);
        let shown = SYSTEM_FOLDERS.iter().map(Path::new).chain(shares.iter().map(|it| &*it.path));
        let outside = |path: PathBuf| match path.strip_prefix(JOB_FOLDER) {
            Ok(inside) => Some(work.join(inside)),
            Err(_) => shown.clone().any(|folder| path.starts_with(folder)).then_some(path),
        };
        let words = Identity::of(&task.command).into_iter().flat_map(|it| it.files(&task.command));
        let pins = words.enumerate().filter_map(|(place, word)| {
            let is_sought = place == 0 && !word.0.contains(&b'/');
            let folders = if is_sought { search_path(task) } else { vec![PathBuf::new()] };
            let paths = folders.iter().map(|folder| start.join(folder).join(word.as_path()));
            paths.filter_map(outside).find_map(|path| Pin::new(word.clone(), &path))
        });
        Self(pins.collect())
    }

    pub(crate) fn of_file(path: &Path) -> Self {
        Self(Pin::new(path.into(), path).into_iter().collect())
    }

    /// The names that they have once links are followed, which running processes go by.
    pub(crate) fn programs(&self) -> Vec<String> {
        let real = self.0.iter().filter_map(|pin| pin.path.as_path().canonicalize().ok());
        real.filter_map(|path| Some(path.file_name()?.to_string_lossy().into())).collect()
    }

    /// One that is now another file. One that is merely gone can do no harm.
    pub(crate) fn swapped(&self) -> Option<String> {
        let differs =
            |pin: &&Pin| version(pin.path.as_path()).is_some_and(|now| now != pin.version);
        self.0.iter().find(differs).map(|pin| format!("{:.200}", pin.name.to_string()))
    }
}

impl Pin {
    fn new(name: Text, path: &Path) -> Option<Self> {
        Some(Self { name, path: path.into(), version: version(path)? })
    }
}

fn search_path(task: &Task) -> Vec<PathBuf> {
    match task.env.iter().rfind(|(name, _)| name.0 == b"PATH") {
        Some((_, path)) => std::env::split_paths(path.as_os_str()).collect(),
        None => PROGRAM_FOLDERS.map(PathBuf::from).into(),
    }
}

fn version(path: &Path) -> Option<Version> {
    let file = path.metadata().ok().filter(|file| file.is_file())?;
    Some((file.ino(), file.len(), file.mtime(), file.mtime_nsec()))
}

#[cfg(test)]
mod tests {
    use std::{fs, os::unix::fs::PermissionsExt};

    use super::*;

    #[test]
    fn a_rewritten_script_is_a_swap_and_a_change_of_mode_or_data_is_not() {
        let work = tempfile::tempdir().unwrap();
        let (script, data) = (work.path().join("fit.sh"), work.path().join("data"));
        [&script, &data].iter().for_each(|file| fs::write(file, "1").unwrap());
        let task =
            Task { command: ["sh", "fit.sh", "data"].map(Text::from).into(), ..Task::default() };
        let pins = Pins::of_job(&task, work.path(), &[]);
        assert_eq!(pins.programs().len(), 2);

        fs::set_permissions(&script, fs::Permissions::from_mode(0o700)).unwrap();
        fs::write(data, "22").unwrap();
        assert_eq!(pins.swapped(), None);
        fs::write(script, "22").unwrap();
        assert_eq!(pins.swapped().as_deref(), Some("fit.sh"));
    }
}
