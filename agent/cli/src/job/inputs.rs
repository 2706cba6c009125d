//! The files that go with a job: choosing them, and uploading those that the agent lacks.

use std::{
    collections::{BTreeMap, HashMap, btree_map},
    ffi::OsStr,
    fs::Metadata,
    io::{self, Read},
    os::unix::ffi::OsStrExt,
    path::{Component, Path, PathBuf},
    sync::{Arc, Mutex, PoisonError},
};

use anyhow::{Context, Result, anyhow, bail, ensure};
use ignore::WalkBuilder;
use sord_daemon::{StateFolder, schema::SharedFile};
use sord_profiles::{Bytes, Identity, PROGRAM_FOLDERS, Text};
use sord_protocol::Digest;
use sord_runner::{Entry, FileError, Kind, Manifest, bundle, hash_file};
use ureq::{SendBody, http::Method};

use crate::{
    client::Client,
    console::progress,
    exit::{Misuse, Refusal},
};

/// Each by its path in the job's folder.
#[derive(Debug, Default)]
pub(super) struct Inputs(BTreeMap<PathBuf, Source>);

#[derive(Debug)]
struct Source {
    path: PathBuf,
    metadata: Metadata,
}

/// The digests of the files that have been read so far, many of which several tasks may need.
/// Its clones share them.
#[derive(Debug, Clone, Default)]
pub(super) struct Hashes(Arc<Mutex<HashMap<PathBuf, Digest>>>);

impl Hashes {
    fn of(&self, path: &Path) -> Result<Digest, FileError> {
        let mut known = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(digest) = known.get(path) {
            return Ok(*digest);
        }
        hash_file(path).inspect(|digest| _ = known.insert(path.into(), *digest))
    }
}

impl Inputs {
    /// The files that `command` names by relative path, and all that is `named` with `--input`.
    pub(super) fn find(
        here: &Path,
        command: &[Text],
        named: &[PathBuf],
        is_made: &dyn Fn(&Path) -> bool,
    ) -> Result<Self> {
        let mut inputs = Self::default();
        for path in named {
            let misuse = |error| Misuse(format!("--input {}: {error:#}", path.display()));
            inputs.add_named(here, path).map_err(misuse)?;
        }
        let insisted: Vec<_> =
            named.iter().filter(|path| is_made(path)).filter_map(|path| inside(path)).collect();
        inputs.0.retain(|path, _| !is_made(path) || insisted.iter().any(|it| path.starts_with(it)));
        for path in mentions(command).filter(|path| !is_made(path)) {
            inputs.add_mentioned(here, path)?;
        }
        inputs.drop_links_above_files();
        Ok(inputs)
    }

    /// Sends, empty, each folder here that an output is to be written in.
    pub(super) fn make_way_for(&mut self, here: &Path, outputs: &[Text]) {
        for parent in outputs.iter().filter_map(|output| inside(output.as_path().parent()?)) {
            let is_new = parent
                .ancestors()
                .all(|above| self.0.get(above).is_none_or(|held| held.metadata.is_dir()));
            let path = here.join(&parent);
            if let Some(metadata) = path
                .metadata()
                .ok()
                .filter(|found| found.is_dir() && is_new && parent != Path::new(""))
            {
                self.0.entry(parent).or_insert(Source { path, metadata });
            }
        }
    }

    pub(super) fn has_file_called(&self, name: &str) -> bool {
        self.0.keys().any(|path| path.file_name() == Some(name.as_ref()))
    }

    /// The manifest with only the application's own files hashed, which is enough to ask for bids.
    pub(super) fn outline(&self, command: &[Text], hashes: &Hashes) -> Result<Manifest> {
        let own = application(command).filter_map(|word| self.0.get(&inside(word.as_path())?));
        let own: Vec<&PathBuf> = own.map(|source| &source.path).collect();
        self.manifest(|source| match own.contains(&&source.path) {
            true => hashes.of(&source.path),
            false => Ok(Digest([0; 32])),
        })
    }

    /// The files that a command names, and that are not among these. Outside a shared folder, any that it
    /// names by a relative path is.
    pub(super) fn others_named(
        &self,
        shared: Option<&Path>,
        command: &[Text],
        (hashes, is_made): (&Hashes, &dyn Fn(&Path) -> bool),
    ) -> Vec<SharedFile> {
        let is_sent = |path: &Path| inside(path).is_some_and(|name| self.0.contains_key(&name));
        let is_systems = |path: &Path| PROGRAM_FOLDERS.iter().any(|known| path.starts_with(known));
        let describe = |path: &Path| {
            let file = shared.or(path.is_absolute().then_some(path))?.join(path);
            let size = Bytes(file.metadata().ok().filter(Metadata::is_file)?.len());
            let is_code = application(command).any(|word| word.as_path() == path);
            let digest = is_code.then(|| hashes.of(&file).ok()).flatten();
            Some(SharedFile { path: path.into(), size, digest })
        };
        mentions(command)
            .filter(|path| !is_sent(path) && !is_systems(path) && !is_made(path))
            .filter_map(describe)
            .collect()
    }

    fn manifest<'a>(
        &'a self,
        mut digest: impl FnMut(&'a Source) -> Result<Digest, FileError>,
    ) -> Result<Manifest> {
        let mut entries = Vec::new();
        for (name, source) in &self.0 {
            let kind = Kind::of(&source.path, &source.metadata, || digest(source))?;
            entries.extend(kind.map(|kind| Entry { path: name.as_path().into(), kind }));
        }
        Ok(Manifest::try_from(entries)?)
    }

    fn add_mentioned(&mut self, here: &Path, path: &Path) -> Result<()> {
        let metadata = path.is_relative().then(|| here.join(path).metadata().ok()).flatten();
        let Some(metadata) = metadata.filter(Metadata::is_file) else { return Ok(()) };
        let Some(name) = inside(path) else {
            let (name, path) = (Path::new(path.file_name().unwrap_or_default()), Text::from(path));
            bail!(Refusal(format!(
                "the job would not find `{path}`, which is outside this folder; start it from a \
                 folder that holds the file, or add `--input {path}` and call it `{}`",
                Text::from(name)
            )));
        };
        keep_keys_home(&here.join(path).canonicalize()?).with_context(|| Text::from(path))?;
        self.add(name, Source { path: here.join(path), metadata })
    }

    /// What is outside the current folder arrives under its own name.
    fn add_named(&mut self, here: &Path, path: &Path) -> Result<()> {
        let real = here.join(path).canonicalize()?;
        let own_name = || Some(path.file_name().or(real.file_name())?.into());
        let name = inside(path.strip_prefix(here).unwrap_or(path)).or_else(own_name);
        let name = name.context("the whole machine cannot be sent")?;
        if !real.is_dir() && !real.is_file() {
            bail!("it is neither a file nor a folder");
        }
        keep_keys_home(&real)?;
        for found in walk(&real) {
            let found = found?;
            let metadata = found.metadata()?;
            let name: PathBuf = name.iter().chain(found.path().strip_prefix(&real)?).collect();
            if !name.as_os_str().is_empty() {
                self.add(name, Source { path: found.into_path(), metadata })?;
            }
        }
        Ok(())
    }

    /// A file that is named wins over the link by which a folder's listing knows it.
    fn add(&mut self, name: PathBuf, source: Source) -> Result<()> {
        if self.0.len() >= Manifest::MOST_ENTRIES {
            bail!(FileError::TooMany);
        }
        let mut held = match self.0.entry(name) {
            btree_map::Entry::Vacant(place) => return Ok(_ = place.insert(source)),
            btree_map::Entry::Occupied(held) => held,
        };
        let real = |source: &Source| source.path.canonicalize().ok();
        let both_folders = held.get().metadata.is_dir() && source.metadata.is_dir();
        if !both_folders && real(held.get()) != real(&source) {
            return Err(anyhow!(Misuse(format!(
                "two inputs would be called `{}`",
                held.key().display()
            ))));
        }
        if held.get().metadata.is_symlink() {
            held.insert(source);
        }
        Ok(())
    }

    fn drop_links_above_files(&mut self) {
        let pairs = self.0.iter().zip(self.0.keys().skip(1));
        let above = pairs.filter(|((name, source), next)| {
            source.metadata.is_symlink() && next.starts_with(name)
        });
        for link in above.map(|((name, _), _)| name.clone()).collect::<Vec<_>>() {
            self.0.remove(&link);
        }
    }
}

/// Of all their files, each counted once.
pub(super) fn size<'a>(all: impl Iterator<Item = &'a Inputs>) -> Bytes {
    let sizes: HashMap<&Path, u64> =
        all.flat_map(|inputs| inputs.0.values()).map(|it| (&*it.path, it.size())).collect();
    Bytes(sizes.values().sum())
}

/// Sends the agent the files that it lacks, and gives the manifest of each set.
pub(super) fn upload(client: &Client, all: &[&Inputs], hashes: &Hashes) -> Result<Vec<Manifest>> {
    let reading = progress("reading", size(all.iter().copied()).0);
    let (mut by_digest, mut manifests) = (BTreeMap::new(), Vec::new());
    for inputs in all {
        manifests.push(inputs.manifest(|source| {
            let digest = hashes.of(&source.path)?;
            reading.inc(by_digest.insert(digest, source).map_or(source.size(), |_| 0));
            Ok(digest)
        })?);
    }
    drop(reading);
    if by_digest.is_empty() {
        return Ok(manifests);
    }
    let missing: Vec<Digest> = client.post("files/missing", &Vec::from_iter(by_digest.keys()))?;
    let missing: Vec<_> = missing.iter().filter_map(|d| by_digest.get_key_value(d)).collect();
    if !missing.is_empty() {
        let sending = progress("sending", missing.iter().map(|(_, source)| source.size()).sum());
        let parts = missing.iter().map(|(digest, source)| bundle::part(**digest, &source.path));
        let mut body = sending.wrap_read(Joined { parts, current: None });
        client.for_bulk().open(Method::POST, "files", SendBody::from_reader(&mut body))?;
    }
    Ok(manifests)
}

impl Source {
    fn size(&self) -> u64 {
        if self.metadata.is_file() { self.metadata.len() } else { 0 }
    }
}

fn keep_keys_home(path: &Path) -> Result<()> {
    ensure!(
        !StateFolder::guards(path),
        "it is an agent's state, which holds its keys and is never sent"
    );
    Ok(())
}

/// Leaves out hidden and git-ignored files, and any agent's keys.
fn walk(root: &Path) -> ignore::Walk {
    let in_repository = root.ancestors().any(|folder| folder.join(".git").exists());
    WalkBuilder::new(root)
        .ignore(false)
        .parents(in_repository)
        .require_git(in_repository)
        .filter_entry(|found| {
            !(found.file_type().is_some_and(|kind| kind.is_dir())
                && StateFolder::is_at(found.path()))
        })
        .build()
}

/// All that could be a path in a command. A bare program is sought on the PATH, not here.
fn mentions(command: &[Text]) -> impl Iterator<Item = &Path> {
    let is_bare = command.first().is_some_and(|program| !program.0.contains(&b'/'));
    let words = command.iter().skip(is_bare.into()).map(Text::as_os_str);
    words.flat_map(|word| [Some(word), value_of(word)]).flatten().map(Path::new)
}

/// The words that name the program and its script.
fn application(command: &[Text]) -> impl Iterator<Item = &Text> {
    Identity::of(command).into_iter().flat_map(|identity| identity.files(command))
}

/// The `data.csv` of `--table=data.csv`.
fn value_of(word: &OsStr) -> Option<&OsStr> {
    word.as_bytes().splitn(2, |byte| *byte == b'=').nth(1).map(OsStr::from_bytes)
}

/// The plain form of a relative path that stays in its folder.
pub(super) fn inside(path: &Path) -> Option<PathBuf> {
    let parts = path.components().filter(|part| *part != Component::CurDir);
    parts.map(|part| matches!(part, Component::Normal(_)).then_some(part)).collect()
}

/// Reads one part after another, opening each only when its turn comes.
struct Joined<I, R> {
    parts: I,
    current: Option<R>,
}

impl<I: Iterator<Item = Result<R, FileError>>, R: Read> Read for Joined<I, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let mut filled = 0;
        while filled < buffer.len() {
            match self.current.as_mut().map_or(Ok(0), |part| part.read(&mut buffer[filled..]))? {
                0 => self.current = self.parts.next().transpose().map_err(io::Error::other)?,
                length => filled += length,
            }
            if self.current.is_none() {
                break;
            }
        }
        Ok(filled)
    }
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    fn sent(command: &str, named: &[&str]) -> Result<Vec<String>> {
        let top = tempfile::tempdir().unwrap();
        let here = top.path().join("work");
        let files =
            "make fit.py data/a.csv data/big.log .env state/format state/pools/key ../up.txt";
        for file in files.split(' ').map(|file| here.join(file)) {
            fs::create_dir_all(file.parent().unwrap()).unwrap();
            fs::write(file, "").unwrap();
        }
        fs::write(here.join(".gitignore"), "*.log\n").unwrap();
        std::os::unix::fs::symlink("data", here.join("link")).unwrap();
        let command: Vec<Text> = command.split(' ').map(Into::into).collect();
        let inputs = Inputs::find(
            &here,
            &command,
            &named.iter().map(Into::into).collect::<Vec<_>>(),
            &|_| false,
        )?;
        Ok(inputs
            .outline(&[], &Hashes::default())?
            .entries()
            .iter()
            .map(|entry| entry.path.to_string())
            .collect())
    }

    #[test]
    fn only_the_files_that_a_command_names_are_sent() {
        let sent = sent("make ./fit.py --table=data/a.csv data . /etc/passwd absent", &[]);
        assert_eq!(sent.unwrap(), ["data/a.csv", "fit.py"]);
    }

    #[test]
    fn a_folder_goes_without_hidden_files_ignored_files_or_keys() {
        assert_eq!(sent("true", &["."]).unwrap(), ["data", "data/a.csv", "fit.py", "link", "make"]);
    }

    #[test]
    fn what_is_named_goes_wherever_it_is() {
        let sent = sent("cat .env link/big.log", &[".", "../up.txt"]).unwrap();
        for name in [".env", "link/big.log", "up.txt"] {
            assert!(sent.contains(&name.into()), "{sent:?}");
        }
    }

    #[test]
    fn a_file_that_the_job_could_not_find_is_refused_with_the_remedy() {
        let error = sent("cat ../up.txt", &[]).unwrap_err().to_string();
        assert!(error.contains("`--input ../up.txt` and call it `up.txt`"), "{error}");
        assert!(sent("true", &["absent"]).unwrap_err().is::<Misuse>());
    }
}
