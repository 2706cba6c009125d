//! The programs and libraries that a job would find here.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs::{self, DirEntry, Metadata},
    os::unix::fs::{MetadataExt, PermissionsExt},
    path::{Path, PathBuf},
    time::SystemTime,
};

use sord_profiles::{Edition, Inventory, PROGRAM_FOLDERS, SYSTEM_FOLDERS};

use crate::{Root, executable::versions_defined};

const LIBRARY_FOLDERS: [&str; 5] = ["/lib", "/lib64", "/usr/lib", "/usr/lib64", "/usr/local/lib"];
/// The run-time libraries of compilers, whose versions are what keeps a binary from an older node.
const VERSIONED: [&str; 6] =
    ["libc.so", "libm.so", "libstdc++.so", "libgcc_s.so", "libgomp.so", "libgfortran.so"];

#[derive(Debug)]
pub struct Scanner {
    root: Root,
    library_folders: Vec<PathBuf>,
    /// When each folder had last changed, at the last scan.
    stamps: Vec<Option<SystemTime>>,
}

impl Scanner {
    pub fn new(root: Root) -> Self {
        Self { root, library_folders: Vec::new(), stamps: Vec::new() }
    }

    /// The inventory, unless nothing has been installed or removed since the last call.
    pub fn scan(&mut self) -> Option<Inventory> {
        if self.stamps == self.stamps() {
            return None;
        }
        self.library_folders = self.find_library_folders();
        self.stamps = self.stamps();

        let mut inventory = Inventory { cpu_features: self.cpu_features(), ..Inventory::default() };
        // On most systems /bin is /usr/bin, and is read only once.
        let mut places: BTreeMap<PathBuf, u8> = BTreeMap::new();
        for (index, folder) in PROGRAM_FOLDERS.iter().enumerate() {
            if let Ok(real) = self.root.join(folder).canonicalize() {
                *places.entry(real).or_default() |= 1 << index;
            }
        }
        for (folder, indices) in places {
            for (name, entry) in entries(&folder) {
                let Some(file) = entry.metadata().ok().filter(|it| self.is_runnable(&entry, it))
                else {
                    continue;
                };
                inventory.editions.extend(edition_of(&name, &file).map(|it| it.mark()));
                *inventory.programs.entry(name).or_default() |= indices;
            }
        }
        let libraries = self.library_folders.iter().flat_map(|folder| entries(folder));
        for (name, entry) in libraries.filter(|(name, _)| name.contains(".so")) {
            let is_link = entry.file_type().is_ok_and(|kind| kind.is_symlink());
            let file = (!is_link).then(|| entry.metadata().ok()).flatten();
            inventory
                .editions
                .extend(file.and_then(|it| edition_of(&name, &it)).map(|it| it.mark()));
            let versioned = VERSIONED.iter().any(|start| name.starts_with(start));
            let versions = inventory.libraries.entry(name).or_default();
            if versioned && versions.is_empty() {
                *versions = versions_defined(&entry.path()).unwrap_or_default();
            }
        }
        inventory.editions.sort_unstable();
        inventory.editions.dedup();
        inventory.editions.shrink_to_fit();
        Some(inventory)
    }

    fn stamps(&self) -> Vec<Option<SystemTime>> {
        let fixed =
            PROGRAM_FOLDERS.iter().chain(&["/etc/ld.so.cache"]).map(|path| self.root.join(path));
        let watched = fixed.chain(self.library_folders.iter().cloned());
        watched.map(|path| path.metadata().and_then(|meta| meta.modified()).ok()).collect()
    }

    fn find_library_folders(&self) -> Vec<PathBuf> {
        let included = entries(&self.root.join("/etc/ld.so.conf.d")).map(|(_, entry)| entry.path());
        let files = included.chain([self.root.join("/etc/ld.so.conf")]);
        let lists: Vec<String> = files.map(|path| crate::root::read(&path)).collect();
        let named =
            lists.iter().flat_map(|list| list.lines()).map(str::trim).chain(LIBRARY_FOLDERS);
        let folders = named.filter_map(|folder| self.root.join(folder).canonicalize().ok());
        folders
            .filter(|folder| self.jobs_see(folder))
            .collect::<BTreeSet<_>>()
            .into_iter()
            .collect()
    }

    fn cpu_features(&self) -> BTreeSet<String> {
        let info = self.root.read("/proc/cpuinfo");
        let mut lines = info.lines().filter_map(|line| line.split_once(':'));
        let features = lines.find(|(name, _)| matches!(name.trim(), "flags" | "Features"));
        features.map_or("", |(_, list)| list).split_whitespace().map(str::to_owned).collect()
    }

    /// A link into a home folder leads nowhere for a job.
    fn is_runnable(&self, entry: &DirEntry, file: &Metadata) -> bool {
        let is_program = |file: &Metadata| file.is_file() && file.permissions().mode() & 0o111 != 0;
        let leads_to_one =
            |real: PathBuf| self.jobs_see(&real) && real.metadata().is_ok_and(|it| is_program(&it));
        is_program(file)
            || (file.is_symlink() && entry.path().canonicalize().is_ok_and(leads_to_one))
    }

    fn jobs_see(&self, path: &Path) -> bool {
        SYSTEM_FOLDERS.iter().any(|folder| path.starts_with(self.root.join(folder)))
    }
}

/// There is none for a link, or for anything else that is not a file.
pub fn edition(path: &Path) -> Option<Edition> {
    edition_of(path.file_name()?.to_str()?, &path.symlink_metadata().ok()?)
}

fn edition_of(name: &str, file: &Metadata) -> Option<Edition> {
    file.is_file().then(|| Edition { name: name.into(), size: file.len(), modified: file.mtime() })
}

fn entries(folder: &Path) -> impl Iterator<Item = (String, DirEntry)> + use<> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    entries.filter_map(|entry| Some((entry.file_name().into_string().ok()?, entry)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_is_installed_later_is_noticed() {
        let (root, _folder) = Root::with(&[
            ("/proc/cpuinfo", "processor\t: 0\nflags\t\t: fpu avx2\n"),
            ("/etc/ld.so.conf.d/fftw.conf", "# FFTW\n/opt/fftw/lib\n/home/me/lib\n"),
            ("/opt/fftw/lib/libfftw3.so.3", ""),
            ("/home/me/lib/libmine.so", ""),
            ("/usr/bin/notes", ""),
        ]);
        let mut scanner = Scanner::new(root.clone());
        let inventory = scanner.scan().unwrap();
        assert!(inventory.cpu_features.contains("avx2") && inventory.programs.is_empty());
        assert_eq!(inventory.libraries.keys().collect::<Vec<_>>(), ["libfftw3.so.3"]);
        assert_eq!(scanner.scan(), None);

        fs::create_dir_all(root.join("/usr/local/bin")).unwrap();
        fs::copy("/bin/sh", root.join("/usr/local/bin/tool")).unwrap();
        assert!(scanner.scan().unwrap().programs.contains_key("tool"));
    }
}
