//! Gathering the files that an attempt made.

use std::{
    fs::Metadata,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
};

use sord_profiles::{Bytes, Text};
use sord_protocol::{Digest, Task};

use crate::{
    Cache, Entry, FileError, Folder, Kind, Manifest,
    files::{At, LONGEST_PATH, is_too_long, make_readable, missing, walk, without_dots},
    hash_file,
};

pub(crate) struct Harvest {
    /// With their size.
    pub(crate) outputs: Option<(Digest, Bytes)>,
    /// What is wrong with them, to follow "The job exited with code 0, but".
    pub(crate) flaw: Option<String>,
}

/// Which of the files that a command left are to be kept: the named outputs, or else all.
///
/// If a named output is missing, everything is kept, since it may only have been misnamed.
pub(crate) struct Wanted<'a> {
    named: Vec<PathBuf>,
    missing: Option<&'a Text>,
}

impl<'a> Wanted<'a> {
    pub(crate) fn among(outputs: &'a [Text], found: &[(PathBuf, Metadata)]) -> Self {
        let named: Vec<PathBuf> =
            outputs.iter().map(|output| without_dots(output.as_path())).collect();
        let exists =
            |name: &Path| name.as_os_str().is_empty() || found.iter().any(|(path, _)| path == name);
        Self {
            missing: named.iter().position(|name| !exists(name)).map(|index| &outputs[index]),
            named,
        }
    }

    pub(crate) fn includes(&self, path: &Path) -> bool {
        !self.is_selective() || self.named.iter().any(|name| path.starts_with(name))
    }

    pub(crate) fn flaw(&self) -> Option<String> {
        self.missing.map(missing)
    }

    fn is_selective(&self) -> bool {
        !self.named.is_empty() && self.missing.is_none()
    }
}

/// Puts the [`Wanted`] files of a job in the cache, or those that a batch's tasks have set aside.
pub(crate) fn harvest(folder: &Folder, task: &Task, cache: &Cache) -> Result<Harvest, FileError> {
    let (work, task) = match task.batch() {
        None => (folder.work(), task),
        Some(_) if folder.done().exists() => (folder.done(), &Task::default()),
        Some(_) => return Ok(Harvest { outputs: None, flaw: None }),
    };
    let (too_long, found): (Vec<_>, Vec<_>) =
        walk(&work)?.into_iter().partition(|(path, _)| is_too_long(path));
    let wanted = Wanted::among(&task.outputs, &found);
    let only_named = wanted.is_selective();
    let is_cut = too_long.iter().any(|(path, _)| wanted.includes(path));
    // Another crew may have made what is missing.
    let flaw =
        wanted.flaw().filter(|_| task.crew.is_none()).or(is_cut
            .then(|| format!("files whose paths are over {LONGEST_PATH} bytes were left out")));
    if found.is_empty() {
        return Ok(Harvest { outputs: None, flaw });
    }

    let inputs = task.inputs.map(|digest| cache.manifest(digest)).transpose()?.unwrap_or_default();
    let (parents, inputs) = (inputs.parents(), inputs.by_path());
    let staged = folder.staged().metadata().at(&folder.staged())?;
    let (mut entries, mut files) = (Vec::new(), Vec::new());
    for (path, metadata) in &found {
        let sent = inputs.get(path.as_path()).copied();
        let unwanted = match only_named {
            true => !wanted.includes(path),
            false if metadata.is_dir() => {
                parents.contains(path.as_path()) || sent.is_some_and(Kind::is_folder)
            }
            false => sent.is_some_and(|sent| is_untouched(sent, metadata, &staged)),
        };
        if unwanted {
            continue;
        }
        let Some(mut kind) = describe(&work.join(path), metadata)? else { continue };
        if task.crew.is_some() && sent.is_some_and(|sent| !differs(sent, &kind)) {
            kind.mark_as_sent();
        }
        // The next task has no other way to get a file that was made anew just as it was.
        let is_remade = task.is_of_a_workflow() && metadata.is_file();
        if only_named || is_remade || sent.is_none_or(|sent| differs(sent, &kind)) {
            files.extend(kind.digest().map(|digest| (digest, work.join(path))));
            entries.push(Entry { path: path.as_path().into(), kind });
        }
    }
    if entries.is_empty() {
        return Ok(Harvest { outputs: None, flaw });
    }
    let manifest = Manifest::try_from(entries)?;
    cache.adopt(&files)?;
    Ok(Harvest { outputs: Some((cache.save(&manifest)?, manifest.size())), flaw })
}

fn describe(path: &Path, metadata: &Metadata) -> Result<Option<Kind>, FileError> {
    Kind::of(path, metadata, || {
        make_readable(path, metadata.mode(), 0o400).at(path)?;
        hash_file(path)
    })
}

/// Spares reading a large input again. No job can set a file's change time.
pub(crate) fn is_untouched(sent: &Kind, now: &Metadata, staged: &Metadata) -> bool {
    let changed = |metadata: &Metadata| (metadata.ctime(), metadata.ctime_nsec());
    now.is_file()
        && changed(now) <= changed(staged)
        && sent.digest().is_some_and(|d| Kind::file(d, now) == *sent)
}

fn differs(sent: &Kind, now: &Kind) -> bool {
    match (sent, now) {
        (Kind::File { digest: a, mode: m, .. }, Kind::File { digest: b, mode: n, .. }) => {
            (a, m) != (b, n)
        }
        _ => sent != now,
    }
}
