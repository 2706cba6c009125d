//! The long lists of a computer profile, and the small sketch of them that neighbours hold.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
    path::Path,
};

use serde::{Deserialize, Serialize};

use crate::Key;

/// The folders of a node that its jobs can read.
pub const SYSTEM_FOLDERS: [&str; 11] = [
    "/usr",
    "/bin",
    "/sbin",
    "/lib",
    "/lib32",
    "/lib64",
    "/libx32",
    "/etc",
    "/opt",
    "/nix/store",
    "/sys",
];

/// Where a job finds its own folder, on every node.
pub const JOB_FOLDER: &str = "/job";

/// A job's `PATH`.
pub const PROGRAM_FOLDERS: [&str; 6] =
    ["/usr/local/sbin", "/usr/local/bin", "/usr/sbin", "/usr/bin", "/sbin", "/bin"];

/// Something that a node has or lacks.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Item<'a> {
    CpuFeature(&'a str),
    /// A bare name, or an absolute path.
    Program(&'a str),
    /// A library's file name, optionally with `@` and a symbol version.
    Library(&'a str),
    /// An [`Edition`], as it is written.
    Edition(&'a str),
}

/// One build of a program or library. Packages keep a file's size and time, so those tell builds apart.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Edition {
    pub name: String,
    pub size: u64,
    /// In seconds since 1970.
    pub modified: i64,
}

impl Edition {
    /// What stands for it in an [`Inventory`].
    pub fn mark(&self) -> u32 {
        mark(&self.to_string())
    }
}

impl fmt::Display for Edition {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}@{}.{}", self.name, self.size, self.modified)
    }
}

fn mark(edition: &str) -> u32 {
    Key::of([edition]).0 as u32
}

/// Knowledge of what a node has installed.
pub trait Installed {
    /// `None` when this source cannot tell.
    fn has(&self, item: Item<'_>) -> Option<bool>;
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Inventory {
    pub cpu_features: BTreeSet<String>,
    /// For each program, one bit for each of the [`PROGRAM_FOLDERS`] that holds it.
    pub programs: BTreeMap<String, u8>,
    /// For each library, its symbol versions, if they were read.
    pub libraries: BTreeMap<String, Vec<String>>,
    /// The [marks](Edition::mark) of all those files, in ascending order.
    #[serde(default)]
    pub editions: Vec<u32>,
}

impl Installed for Inventory {
    fn has(&self, item: Item<'_>) -> Option<bool> {
        match item {
            Item::CpuFeature(name) => Some(self.cpu_features.contains(name)),
            Item::Edition(edition) => Some(self.editions.binary_search(&mark(edition)).is_ok()),
            Item::Program(program) => {
                let (folders, name) = locate(program)?;
                Some(self.programs.get(name).is_some_and(|found| found & folders != 0))
            }
            Item::Library(library) => {
                let (name, version) = split_version(library);
                match (self.libraries.get(name), version) {
                    (None, _) => Some(false),
                    (Some(_), None) => Some(true),
                    (Some(versions), Some(_)) if versions.is_empty() => None,
                    (Some(versions), Some(wanted)) => Some(versions.iter().any(|v| v == wanted)),
                }
            }
        }
    }
}

/// The folders in which a program may be, and its name. `None` if it is outside all of them.
fn locate(program: &str) -> Option<(u8, &str)> {
    let Some((folder, name)) = program.rsplit_once('/') else { return Some((u8::MAX, program)) };
    let index = PROGRAM_FOLDERS.iter().position(|known| Path::new(known) == Path::new(folder))?;
    Some((1 << index, name))
}

fn split_version(library: &str) -> (&str, Option<&str>) {
    library.split_once('@').map_or((library, None), |(name, version)| (name, Some(version)))
}

/// A Bloom filter of an [`Inventory`]. It can rule a node out, and never rules one in.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Sketch(#[serde(with = "serde_bytes")] Vec<u8>);

impl Sketch {
    /// With eight probes, this misses 0.3% of absences.
    const BITS_PER_ITEM: usize = 12;

    pub fn of(inventory: &Inventory) -> Self {
        let items: Vec<Item<'_>> = (inventory.cpu_features.iter().map(|n| Item::CpuFeature(n)))
            .chain(inventory.programs.keys().map(|name| Item::Program(name)))
            .chain(inventory.libraries.keys().map(|name| Item::Library(name)))
            .collect();
        let mut bits = vec![0; 8 + items.len() * Self::BITS_PER_ITEM / 8];
        for item in items {
            for (byte, mask) in probes(item, bits.len()).into_iter().flatten() {
                bits[byte] |= mask;
            }
        }
        Self(bits)
    }
}

impl Installed for Sketch {
    fn has(&self, item: Item<'_>) -> Option<bool> {
        let mut probes = probes(item, self.0.len())?;
        probes.any(|(byte, mask)| self.0[byte] & mask == 0).then_some(false)
    }
}

fn probes(item: Item<'_>, bytes: usize) -> Option<impl Iterator<Item = (usize, u8)> + use<>> {
    let (kind, name) = match item {
        _ if bytes == 0 => return None,
        Item::Edition(_) => return None,
        Item::CpuFeature(name) => (b"f", name),
        Item::Program(program) => (b"p", locate(program)?.1),
        Item::Library(library) => (b"l", split_version(library).0),
    };
    let hash = *blake3::Hasher::new().update(kind).update(name.as_bytes()).finalize().as_bytes();
    Some((0..8).map(move |probe| {
        let word = u32::from_le_bytes([0, 1, 2, 3].map(|byte| hash[probe * 4 + byte])) as usize;
        (word / 8 % bytes, 1 << (word % 8))
    }))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_sketch_never_denies_what_is_there_and_seldom_misses_an_absence() {
        let programs = (0..3000).map(|n| (format!("tool{n}"), 1)).collect();
        let sketch = Sketch::of(&Inventory { programs, ..Inventory::default() });
        let denied = |names: std::ops::Range<u32>| {
            names.filter(|n| sketch.has(Item::Program(&format!("tool{n}"))) == Some(false)).count()
        };
        assert_eq!(denied(0..3000), 0);
        assert!(denied(3000..13000) > 9900);
    }

    #[test]
    fn a_path_is_matched_against_its_own_folder() {
        let programs = [("gzip".to_owned(), 0b1000)].into();
        let inventory = Inventory { programs, ..Inventory::default() };
        let has = |program| inventory.has(Item::Program(program));
        assert_eq!(has("gzip"), Some(true));
        assert_eq!(has("/usr/bin/gzip"), Some(true));
        assert_eq!(has("/usr/local/bin/gzip"), Some(false));
        assert_eq!(has("/opt/tools/gzip"), None);
    }
}
