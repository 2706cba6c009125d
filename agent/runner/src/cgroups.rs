//! Cgroups for jobs, made only beneath the agent's own.
//!
//! All of a node's jobs share one parent with a low weight, so the machine's owner comes first.

use std::{
    fs, io,
    path::{Path, PathBuf},
};

use rustix::{
    io::Errno,
    process::{Pid, test_kill_process},
};
use serde::{Deserialize, Serialize};
use sord_host::{Cgroup, Controller, Root, Version};
use sord_profiles::Bytes;

/// Against a default of 100. It is what a niceness of 10 comes to.
const WEIGHT_OF_ALL_JOBS: u32 = 10;
/// Version 2 lets a cgroup have processes or controlled children, not both, so the agent moves here.
const AGENT_LEAF: &str = "sord-agent";

/// For each controller that may be used, the parent of this node's jobs.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Delegation {
    pub(crate) cpu: Option<Group>,
    pub(crate) memory: Option<Group>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Group {
    version: Version,
    folder: PathBuf,
}

/// One job's cgroups. They are removed when this is dropped.
#[derive(Debug, Default)]
pub(crate) struct JobGroups {
    cpu: Option<Group>,
    memory: Option<Group>,
}

impl Delegation {
    pub(crate) fn probe(name: &str, wants_weights: bool) -> Self {
        let parent = |controller: Controller| {
            let parent = delegated(controller)?.child(name);
            let trial = parent.child("trial");
            let usable = trial.create(controller).is_ok();
            trial.remove();
            usable.then_some(parent)
        };
        Self {
            cpu: wants_weights.then(|| parent(Controller::Cpu)).flatten(),
            memory: parent(Controller::Memory),
        }
    }

    /// They are named after the calling process.
    pub(crate) fn create(&self, memory: Option<Bytes>) -> io::Result<JobGroups> {
        let name = &std::process::id().to_string();
        let mut groups = JobGroups::default();
        if let Some(parent) = &self.cpu {
            groups.cpu.insert(parent.child(name)).create(Controller::Cpu)?;
            parent.set_weight(WEIGHT_OF_ALL_JOBS)?;
        }
        if let (Some(parent), Some(limit)) = (&self.memory, memory) {
            let group = groups.memory.insert(parent.child(name));
            group.create(Controller::Memory)?;
            let (file, swap, no_swap) = match group.version {
                Version::V1 => ("memory.limit_in_bytes", "memory.memsw.limit_in_bytes", limit.0),
                Version::V2 => ("memory.max", "memory.swap.max", 0),
            };
            group.write(file, limit.0)?;
            // The file is there only where swap is accounted.
            let _ = group.write(swap, no_swap);
        }
        Ok(groups)
    }

    /// Removes what any supervisor that was killed left behind.
    pub(crate) fn clear(&self) {
        for parent in self.cpu.iter().chain(&self.memory) {
            let names = fs::read_dir(&parent.folder).into_iter().flatten().flatten();
            let owners =
                names.filter_map(|it| Pid::from_raw(it.file_name().to_str()?.parse().ok()?));
            for gone in owners.filter(|owner| test_kill_process(*owner) == Err(Errno::SRCH)) {
                parent.child(&gone.to_string()).remove();
            }
        }
    }
}

impl JobGroups {
    /// Moves the calling process, which must have one thread, into them.
    pub(crate) fn enter(&self) -> io::Result<()> {
        self.cpu.iter().chain(&self.memory).try_for_each(|group| match group.version {
            // Moving a thread skips a system-wide lock that moving a process takes.
            Version::V1 => group.write("tasks", 0),
            Version::V2 => group.write("cgroup.procs", 0),
        })
    }

    pub(crate) fn set_weight(&self, weight: u32) -> io::Result<()> {
        self.cpu.as_ref().map_or(Ok(()), |group| group.set_weight(weight))
    }

    pub(crate) fn limit_memory(&self) -> bool {
        self.memory.is_some()
    }

    /// How many of the job's processes the kernel has killed for want of memory.
    pub(crate) fn memory_kills(&self) -> u64 {
        let Some(group) = &self.memory else { return 0 };
        let file =
            if group.version == Version::V1 { "memory.oom_control" } else { "memory.events" };
        let events = fs::read_to_string(group.folder.join(file)).unwrap_or_default();
        events.lines().find_map(|line| line.strip_prefix("oom_kill ")?.parse().ok()).unwrap_or(0)
    }
}

impl Drop for JobGroups {
    fn drop(&mut self) {
        self.cpu.iter().chain(&self.memory).for_each(Group::remove);
    }
}

impl Group {
    fn child(&self, name: &str) -> Self {
        Self { version: self.version, folder: self.folder.join(name) }
    }

    fn create(&self, controller: Controller) -> io::Result<()> {
        // The last job to leave removes the parent, perhaps just as this one makes use of it.
        fs::create_dir_all(&self.folder).or_else(|_| fs::create_dir_all(&self.folder))?;
        match (self.version, self.folder.parent()) {
            (Version::V2, Some(parent)) => enable(parent, controller),
            _ => Ok(()),
        }
    }

    /// Also its parent, which the kernel refuses while another job is there.
    fn remove(&self) {
        self.folder.ancestors().take(2).for_each(|folder| _ = fs::remove_dir(folder));
    }

    fn set_weight(&self, weight: u32) -> io::Result<()> {
        match self.version {
            Version::V1 => self.write("cpu.shares", u64::from(weight) * 1024 / 100),
            Version::V2 => self.write("cpu.weight", weight.into()),
        }
    }

    fn write(&self, file: &str, value: u64) -> io::Result<()> {
        fs::write(self.folder.join(file), value.to_string())
    }
}

/// The agent's own cgroup, if it can have children with this controller.
fn delegated(controller: Controller) -> Option<Group> {
    let Cgroup { version, mut folder, .. } = Cgroup::own(&Root::default(), controller)?;
    if version == Version::V2 {
        if folder.ends_with(AGENT_LEAF) {
            folder.pop();
        } else {
            step_into_leaf(&folder, controller)?;
        }
        enable(&folder, controller).ok()?;
    }
    Some(Group { version, folder })
}

/// A cgroup that holds other processes is somebody else's, such as a login session's.
fn step_into_leaf(own: &Path, controller: Controller) -> Option<()> {
    let read = |file| fs::read_to_string(own.join(file)).ok();
    let offered =
        read("cgroup.controllers")?.split_whitespace().any(|name| name == controller.name());
    if !offered || read("cgroup.procs")?.trim() != std::process::id().to_string() {
        return None;
    }
    fs::create_dir_all(own.join(AGENT_LEAF)).ok()?;
    fs::write(own.join(AGENT_LEAF).join("cgroup.procs"), "0").ok()
}

fn enable(parent: &Path, controller: Controller) -> io::Result<()> {
    fs::write(parent.join("cgroup.subtree_control"), format!("+{}", controller.name()))
}
