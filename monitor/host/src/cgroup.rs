//! The cgroups that this process is in, and the limits that they and their parents set.

use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use sord_profiles::{Bytes, Cores};

use crate::{
    Root,
    root::{field, read},
};

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Version {
    V1,
    V2,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Controller {
    Cpu,
    Memory,
}

impl Controller {
    pub fn name(self) -> &'static str {
        match self {
            Self::Cpu => "cpu",
            Self::Memory => "memory",
        }
    }
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Cgroup {
    pub version: Version,
    pub folder: PathBuf,
    mount: PathBuf,
}

impl Cgroup {
    /// This process's cgroup in the hierarchy that has the controller.
    pub fn own(root: &Root, controller: Controller) -> Option<Self> {
        let (memberships, mounts) =
            (root.read("/proc/self/cgroup"), root.read("/proc/self/mountinfo"));
        let lists = |names: &str| names.split(',').any(|name| name == controller.name());
        let member = |wanted: &dyn Fn(&str) -> bool| {
            let mut lines =
                memberships.lines().filter_map(|line| line.split_once(':')?.1.split_once(':'));
            lines.find(|(names, _)| wanted(names)).map(|(_, path)| Path::new(path))
        };
        let (version, path) = match member(&lists) {
            Some(path) => (Version::V1, path),
            None => (Version::V2, member(&str::is_empty)?),
        };
        mounts.lines().find_map(|line| {
            let (place, source) = line.split_once(" - ")?;
            let [kind, _, options] = source.split(' ').collect::<Vec<_>>()[..] else { return None };
            let [_, _, _, shown, mount, ..] = place.split(' ').collect::<Vec<_>>()[..] else {
                return None;
            };
            let serves = match version {
                Version::V1 => kind == "cgroup" && lists(options),
                Version::V2 => kind == "cgroup2",
            };
            // A container sees only its own part of the hierarchy.
            let (mount, below) = (root.join(mount), path.strip_prefix(shown).ok()?);
            serves.then(|| Self { version, folder: mount.join(below), mount })
        })
    }

    pub(crate) fn cpu_quota(&self) -> Option<Cores> {
        let quota = |folder: &Path| {
            let text = match self.version {
                Version::V1 => {
                    read(&folder.join("cpu.cfs_quota_us"))
                        + " "
                        + &read(&folder.join("cpu.cfs_period_us"))
                }
                Version::V2 => read(&folder.join("cpu.max")),
            };
            let mut numbers = text.split_whitespace().map(|word| word.parse::<u64>().ok());
            Some(Cores::about(numbers.next()?? as f64 / numbers.next()?? as f64))
        };
        self.lineage().filter_map(quota).min()
    }

    pub(crate) fn memory_limit(&self) -> Option<Bytes> {
        self.lineage().filter_map(|folder| self.limit_at(folder)).min()
    }

    /// What is left under the tightest limit. File cache can be dropped, so it counts as free.
    pub(crate) fn memory_headroom(&self) -> Option<Bytes> {
        let names = match self.version {
            Version::V1 => ["total_rss", "total_shmem"],
            Version::V2 => ["anon", "shmem"],
        };
        let headroom = |folder: &Path| {
            let limit = self.limit_at(folder)?;
            let stat = read(&folder.join("memory.stat"));
            Some(limit - Bytes(names.iter().filter_map(|name| field(&stat, name)).sum()))
        };
        self.lineage().filter_map(headroom).min()
    }

    fn limit_at(&self, folder: &Path) -> Option<Bytes> {
        /// Version 1 writes "unlimited" as a number just under 2⁶³.
        const UNLIMITED: u64 = 1 << 62;
        let name = match self.version {
            Version::V1 => "memory.limit_in_bytes",
            Version::V2 => "memory.max",
        };
        read(&folder.join(name)).trim().parse().ok().filter(|limit| *limit < UNLIMITED).map(Bytes)
    }

    fn lineage(&self) -> impl Iterator<Item = &Path> {
        self.folder.ancestors().take_while(|folder| folder.starts_with(&self.mount))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn limits(files: &[(&str, &str)]) -> (Option<Cores>, Option<Bytes>, Option<Bytes>) {
        let (root, _folder) = Root::with(files);
        let own = |controller| Cgroup::own(&root, controller).unwrap();
        let memory = own(Controller::Memory);
        (own(Controller::Cpu).cpu_quota(), memory.memory_limit(), memory.memory_headroom())
    }

    #[test]
    fn a_parents_limit_binds_under_version_2() {
        let found = limits(&[
            ("/proc/self/cgroup", "0::/lab/agent\n"),
            (
                "/proc/self/mountinfo",
                "30 1 0:2 / /sys/fs/cgroup rw shared:4 - cgroup2 cgroup2 rw\n",
            ),
            ("/sys/fs/cgroup/lab/cpu.max", "50000 100000\n"),
            ("/sys/fs/cgroup/lab/memory.max", "536870912\n"),
            ("/sys/fs/cgroup/lab/memory.stat", "anon 104857600\nfile 400000000\nshmem 0\n"),
            ("/sys/fs/cgroup/lab/agent/cpu.max", "max 100000\n"),
            ("/sys/fs/cgroup/lab/agent/memory.max", "max\n"),
        ]);
        assert_eq!(found, (Some(Cores::about(0.5)), Some(Bytes::mib(512)), Some(Bytes::mib(412))));
    }

    #[test]
    fn a_container_under_version_1_reads_its_own_part() {
        let found = limits(&[
            (
                "/proc/self/cgroup",
                "5:cpuset:/\n4:cpu,cpuacct:/docker/a\n3:memory:/docker/a\n0::/\n",
            ),
            (
                "/proc/self/mountinfo",
                "31 1 0:3 /docker/a /sys/fs/cgroup/cpu ro - cgroup cgroup rw,cpu,cpuacct\n\
                 32 1 0:4 /docker/a /sys/fs/cgroup/memory ro - cgroup cgroup rw,memory\n",
            ),
            ("/sys/fs/cgroup/cpu/cpu.cfs_quota_us", "200000\n"),
            ("/sys/fs/cgroup/cpu/cpu.cfs_period_us", "100000\n"),
            ("/sys/fs/cgroup/memory/memory.limit_in_bytes", "9223372036854771712\n"),
        ]);
        assert_eq!(found, (Some(Cores::whole(2)), None, None));
    }
}
