use std::{
    collections::{BTreeMap, BTreeSet},
    fs::{self, Metadata},
    os::unix::fs::MetadataExt,
    path::{Component, Path},
};

use serde::{Deserialize, Serialize};
use sord_profiles::{Bytes, Text};
use sord_protocol::Digest;

use super::{At, FileError};

/// A list of files that is safe to lay out: none of its paths can lead outside the folder.
///
/// Folders come before what they hold.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "Vec<Entry>")]
pub struct Manifest(Vec<Entry>);

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Entry {
    pub path: Text,
    #[serde(flatten)]
    pub kind: Kind,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "lowercase")]
pub enum Kind {
    File {
        digest: Digest,
        size: u64,
        #[serde(default = "Kind::plain_mode")]
        mode: u32,
        /// Seconds and nanoseconds since 1970.
        #[serde(default)]
        modified: Option<(i64, u32)>,
    },
    Folder {
        #[serde(default = "Kind::folder_mode")]
        mode: u32,
        #[serde(default)]
        modified: Option<(i64, u32)>,
    },
    Link {
        target: Text,
    },
}

impl Kind {
    /// What is at `path`, unless that is a socket, a pipe or a device. Only a file is `hash`ed.
    pub fn of(
        path: &Path,
        metadata: &Metadata,
        hash: impl FnOnce() -> Result<Digest, FileError>,
    ) -> Result<Option<Self>, FileError> {
        Ok(if metadata.is_file() {
            Some(Self::file(hash()?, metadata))
        } else if metadata.is_symlink() {
            Some(Self::Link { target: fs::read_link(path).at(path)?.as_path().into() })
        } else {
            metadata.is_dir().then(|| Self::folder(metadata))
        })
    }

    pub fn size(&self) -> Bytes {
        match self {
            Self::File { size, .. } => Bytes(*size),
            _ => Bytes::ZERO,
        }
    }

    pub(crate) fn folder(metadata: &Metadata) -> Self {
        Self::Folder { mode: metadata.mode() & 0o777, modified: modified(metadata) }
    }

    pub(crate) fn file(digest: Digest, metadata: &Metadata) -> Self {
        Self::File {
            digest,
            size: metadata.len(),
            mode: metadata.mode() & 0o777,
            modified: modified(metadata),
        }
    }

    pub fn digest(&self) -> Option<Digest> {
        match self {
            Self::File { digest, .. } => Some(*digest),
            _ => None,
        }
    }

    /// Whether the two are the same, but perhaps for a file's mode and time.
    pub fn has_content_of(&self, other: &Self) -> bool {
        self == other || (self.digest().is_some() && self.digest() == other.digest())
    }

    /// The same, where all folders count as one.
    pub fn is_like(&self, other: &Self) -> bool {
        (self.is_folder() && other.is_folder()) || self.has_content_of(other)
    }

    pub fn is_folder(&self) -> bool {
        matches!(self, Self::Folder { .. })
    }

    fn plain_mode() -> u32 {
        0o644
    }

    pub(crate) fn folder_mode() -> u32 {
        0o755
    }
}

fn modified(metadata: &Metadata) -> Option<(i64, u32)> {
    Some((metadata.mtime(), metadata.mtime_nsec() as u32))
}

impl Entry {
    /// Whether it is a link that could lead out of the folder.
    ///
    /// A `..` after a name could step back out of another link, so only leading ones are trusted.
    pub fn escapes(&self) -> bool {
        let Kind::Link { target } = &self.kind else { return false };
        let mut parts =
            target.as_path().components().filter(|part| *part != Component::CurDir).peekable();
        let ups = std::iter::from_fn(|| parts.next_if_eq(&Component::ParentDir)).count();
        ups >= self.path.as_path().components().count()
            || !parts.all(|part| matches!(part, Component::Normal(_)))
    }
}

impl Manifest {
    pub const MOST_ENTRIES: usize = 200_000;

    pub fn entries(&self) -> &[Entry] {
        &self.0
    }

    pub fn by_path(&self) -> BTreeMap<&Path, &Kind> {
        self.0.iter().map(|entry| (entry.path.as_path(), &entry.kind)).collect()
    }

    /// The folders that hold its entries, whether or not they are listed.
    pub(crate) fn parents(&self) -> BTreeSet<&Path> {
        let above = self.0.iter().flat_map(|entry| entry.path.as_path().ancestors().skip(1));
        above.filter(|folder| !folder.is_empty()).collect()
    }

    pub fn digests(&self) -> BTreeSet<Digest> {
        self.0.iter().filter_map(|entry| entry.kind.digest()).collect()
    }

    /// Each file counts once, under however many names.
    pub fn size_of(&self, files: &[Digest]) -> Bytes {
        let mut wanted = BTreeSet::from_iter(files);
        let kinds = self.0.iter().map(|entry| &entry.kind);
        kinds
            .filter(|kind| kind.digest().is_some_and(|it| wanted.remove(&it)))
            .map(Kind::size)
            .sum()
    }

    pub fn size(&self) -> Bytes {
        self.0.iter().map(|entry| entry.kind.size()).sum()
    }
}

impl TryFrom<Vec<Entry>> for Manifest {
    type Error = FileError;

    fn try_from(mut entries: Vec<Entry>) -> Result<Self, FileError> {
        if entries.len() > Self::MOST_ENTRIES {
            return Err(FileError::TooMany);
        }
        if let Some(entry) = entries.iter().find(|entry| !is_plain(&entry.path.0)) {
            return Err(FileError::Path(entry.path.clone()));
        }
        // In this order, all that lies beneath a path comes straight after it.
        entries.sort_by(|a, b| a.path.as_path().cmp(b.path.as_path()));
        for [first, second] in entries.array_windows() {
            let beneath = second.path.as_path().starts_with(first.path.as_path());
            if first.path == second.path || (beneath && !first.kind.is_folder()) {
                return Err(FileError::Clash(second.path.clone()));
            }
        }
        Ok(Self(entries))
    }
}

fn is_plain(path: &[u8]) -> bool {
    let mut names = path.split(|byte| *byte == b'/');
    path.len() < 4096 && !path.contains(&0) && names.all(|name| !matches!(name, b"" | b"." | b".."))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::frame;

    fn link(path: &str, target: &str) -> Entry {
        Entry { path: path.into(), kind: Kind::Link { target: target.into() } }
    }

    #[test]
    fn no_path_leads_outside() {
        for path in ["../x", "/etc/x", "a/../../x", "", "a//b", "./a", "a/"] {
            assert!(
                matches!(Manifest::try_from(vec![link(path, "b")]), Err(FileError::Path(_))),
                "{path}"
            );
        }
        let through_a_link =
            vec![link("out/passwd", "b"), link("out.txt", "b"), link("out", "/etc")];
        assert!(frame::from_cbor::<Manifest>(&frame::to_cbor(&through_a_link)).is_err());
    }

    #[test]
    fn links_that_could_escape_are_known() {
        for (path, target) in [("a", "/etc"), ("a", "../b"), ("d/a", "../../b"), ("a", "self/..")] {
            assert!(link(path, target).escapes(), "{path} -> {target}");
        }
        assert!(!link("d/a", "./../b/c").escapes());
    }

    #[test]
    fn a_manifest_survives_encoding() {
        let kind = Kind::File {
            digest: Digest([b'a'; 32]),
            size: 1,
            mode: 0o755,
            modified: Some((-1, 2)),
        };
        let manifest = Manifest::try_from(vec![Entry { path: Text(vec![0xff]), kind }]).unwrap();
        assert_eq!(frame::from_cbor::<Manifest>(&frame::to_cbor(&manifest)).unwrap(), manifest);
    }
}
