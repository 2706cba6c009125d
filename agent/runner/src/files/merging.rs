//! Making one list of the files that several tasks, or several crews, have left.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::Path,
};

use sord_profiles::Text;
use sord_protocol::{Digest, Product, Task};

use super::{Cache, Entry, FileError, Kind, Manifest};
use crate::files::{missing, without_dots};

impl Entry {
    /// One of an array's, as its task left it, with that task's number.
    pub fn by_task(&self) -> Option<(u32, Self)> {
        let slash = self.path.0.iter().position(|byte| *byte == b'/')?;
        let task = str::from_utf8(&self.path.0[..slash]).ok()?.parse().ok()?;
        Some((task, Self { path: Text(self.path.0[slash + 1..].into()), kind: self.kind.clone() }))
    }

    #[must_use]
    pub fn beneath(self, folder: &str) -> Self {
        Self { path: Path::new(folder).join(self.path.as_path()).as_path().into(), ..self }
    }
}

impl Kind {
    /// A crew lists a file that it has not changed with no time, so that it gives way to another crew's.
    pub(crate) fn mark_as_sent(&mut self) {
        if let Self::File { modified, .. } = self {
            *modified = None;
        }
    }

    fn is_as_sent(&self) -> bool {
        matches!(self, Self::File { modified: None, .. })
    }
}

impl Manifest {
    /// The files of a product, as a task that follows sees them.
    pub fn of_product(cache: &Cache, product: Product) -> Result<Self, FileError> {
        let manifest = cache.manifest(product.list)?;
        if !product.is_by_task {
            return Ok(manifest);
        }
        let entries = manifest.entries().iter().filter_map(Entry::by_task);
        Self::side_by_side(entries.map(|(task, entry)| (format!("task-{task}"), entry)).collect())
    }

    /// Each under its own name, or if any two have one name, all in the folders that they come with.
    ///
    /// What the files hold makes no difference, so a command can count on where they are.
    fn side_by_side(entries: Vec<(impl AsRef<str>, Entry)>) -> Result<Self, FileError> {
        let together = Self::together(entries.iter().map(|(_, entry)| entry));
        together.or_else(|_| {
            entries
                .into_iter()
                .map(|(folder, entry)| entry.beneath(folder.as_ref()))
                .collect::<Vec<_>>()
                .try_into()
        })
    }

    /// The same for the tasks of a workflow, where only those that share a name with another go in their folders.
    pub fn of_tasks(entries: Vec<(impl AsRef<str>, Entry)>) -> Result<Self, FileError> {
        let (mut owners, mut clashing) = (BTreeMap::new(), BTreeSet::new());
        for (task, entry) in entries.iter().filter(|(_, entry)| !entry.kind.is_folder()) {
            clashing.extend(
                owners
                    .insert(&entry.path, task.as_ref())
                    .into_iter()
                    .flat_map(|other| [other, task.as_ref()]),
            );
        }
        let place = |(task, entry): (&str, &Entry)| {
            if clashing.contains(task) { entry.clone().beneath(task) } else { entry.clone() }
        };
        let placed: Vec<Entry> =
            entries.iter().map(|(task, entry)| place((task.as_ref(), entry))).collect();
        Self::together(placed.iter()).or_else(|_| Self::side_by_side(entries))
    }

    /// It fails if any two have one name, unless both are folders.
    pub fn together<'a>(entries: impl Iterator<Item = &'a Entry>) -> Result<Self, FileError> {
        let mut entries: Vec<Entry> = entries.cloned().collect();
        entries.sort_by(|a, b| a.path.cmp(&b.path));
        entries.dedup_by(|a, b| a.path == b.path && a.kind.is_folder() && b.kind.is_folder());
        entries.try_into()
    }

    /// The files of all crews, and whether one of the `named` outputs is not among them. Failing all else, each
    /// crew's are in a folder of its own.
    pub fn of_crews(
        cache: &Cache,
        lists: &[(u32, Product)],
        named: &[Text],
    ) -> Result<(Self, Option<String>), FileError> {
        let read = |(rank, product): &(u32, Product)| {
            Ok((format!("rank-{rank}"), cache.manifest(product.list)?))
        };
        let mut crews =
            lists.iter().map(read).collect::<Result<Vec<(String, Self)>, FileError>>()?;
        let is_of = |entry: &Entry, output: &Text| {
            entry.path.as_path().starts_with(without_dots(output.as_path()))
        };
        let is_there = |output: &Text| {
            without_dots(output.as_path()).is_empty()
                || crews
                    .iter()
                    .flat_map(|(_, files)| files.entries())
                    .any(|entry| is_of(entry, output))
        };
        let flaw = named.iter().find(|output| !is_there(output)).map(missing);
        // A crew that lacks any of them has sent all that it made.
        for (_, files) in crews.iter_mut().filter(|_| flaw.is_none() && !named.is_empty()) {
            let wanted = files
                .entries()
                .iter()
                .filter(|entry| named.iter().any(|output| is_of(entry, output)));
            *files = wanted.cloned().collect::<Vec<_>>().try_into()?;
        }
        let entries = || {
            crews.iter().flat_map(|(folder, files)| {
                files.entries().iter().map(move |entry| (folder, entry))
            })
        };
        let apart = |_| {
            entries()
                .map(|(folder, entry)| entry.clone().beneath(folder))
                .collect::<Vec<_>>()
                .try_into()
        };
        let all = crews
            .iter()
            .try_fold(Self::default(), |all, (folder, files)| all.overlaid(files, folder));
        Ok((all.or_else(apart)?, flaw))
    }

    /// With another crew's files where they differ. Those whose names are taken go in a folder.
    fn overlaid(self, theirs: &Self, folder: &str) -> Result<Self, FileError> {
        let changed = theirs.by_path();
        let is_current = |entry: &&Entry| {
            !entry.kind.is_as_sent() || !changed.contains_key(entry.path.as_path())
        };
        let ours =
            Self::try_from(self.entries().iter().filter(is_current).cloned().collect::<Vec<_>>())?;
        let (known, is_in_the_way) = (ours.by_path(), ours.is_in_the_way());
        let is_new = |entry: &&Entry| {
            known
                .get(entry.path.as_path())
                .is_none_or(|kind| !kind.is_like(&entry.kind) && !entry.kind.is_as_sent())
        };
        let place = |entry: &Entry| {
            if is_in_the_way(entry) { entry.clone().beneath(folder) } else { entry.clone() }
        };
        let more = theirs.entries().iter().filter(is_new).map(place);
        ours.entries().iter().cloned().chain(more).collect::<Vec<_>>().try_into()
    }

    /// A test of whether an entry could not be laid out together with these.
    fn is_in_the_way(&self) -> impl Fn(&Entry) -> bool {
        let (known, parents): (BTreeMap<_, _>, _) = (self.by_path(), self.parents());
        move |entry| {
            let path = entry.path.as_path();
            let is_beneath_a_file = path
                .ancestors()
                .skip(1)
                .any(|above| known.get(above).is_some_and(|kind| !kind.is_folder()));
            is_beneath_a_file
                || known.contains_key(path)
                || (!entry.kind.is_folder() && parents.contains(path))
        }
    }
}

impl Cache {
    /// The list of all that a workflow's task starts with: what the tasks that it follows have left, and of
    /// its own inputs those that have other names. All those lists must be here.
    pub fn compose(&self, task: &Task) -> Result<Option<Digest>, FileError> {
        let supplies = match task.part.as_ref().map_or(&[][..], |part| &part.supplies) {
            [] => return Ok(task.inputs),
            [only] if task.inputs.is_none() && !only.product.is_by_task => {
                return Ok(Some(only.product.list));
            }
            supplies => supplies,
        };
        let mut entries = Vec::new();
        for supply in supplies {
            let theirs = Manifest::of_product(self, supply.product)?;
            entries.extend(theirs.entries().iter().map(|entry| (&*supply.name, entry.clone())));
            if entries.len() > Manifest::MOST_ENTRIES {
                return Err(FileError::TooMany);
            }
        }
        let (made, own) = (
            Manifest::of_tasks(entries)?,
            task.inputs.map(|list| self.manifest(list)).transpose()?.unwrap_or_default(),
        );
        let is_in_the_way = made.is_in_the_way();
        let all =
            made.entries().iter().chain(own.entries().iter().filter(|entry| !is_in_the_way(entry)));
        self.note(&all.cloned().collect::<Vec<_>>().try_into()?).map(Some)
    }
}
