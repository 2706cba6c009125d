//! What the machine is, and how much of it this process may use.

use std::{collections::BTreeMap, io};

use rustix::thread::{CpuSet, sched_getaffinity};
use sord_profiles::{
    Bytes, Cores, Enforcement, Facts, Gpu, Limited, NodeName, Share, Window, benchmark::Scores,
};
use sysinfo::{CpuRefreshKind, MemoryRefreshKind, RefreshKind, System};

use crate::{Cgroup, Controller, Root, gpu};

/// What an admin says of a node.
#[derive(Debug, Clone, Default)]
pub struct Offer {
    pub cores: Option<Cores>,
    pub memory: Option<Bytes>,
    pub labels: BTreeMap<String, String>,
    pub shares: Vec<Share>,
    pub bandwidth: Option<Bytes>,
    pub windows: Vec<Window>,
}

#[derive(Debug, Clone)]
pub struct Hardware {
    cpu_model: String,
    /// The processors that this process may run on.
    pub(crate) allowed: Vec<usize>,
    cores: Limited<Cores>,
    memory: Limited<Bytes>,
    physical_memory: Bytes,
    pub gpus: Vec<Gpu>,
}

impl Hardware {
    pub fn detect(root: &Root) -> io::Result<Self> {
        let wanted = RefreshKind::nothing()
            .with_cpu(CpuRefreshKind::nothing())
            .with_memory(MemoryRefreshKind::nothing().with_ram());
        let system = System::new_with_specifics(wanted).map_err(io::Error::other)?;
        let affinity = sched_getaffinity(None)?;
        let allowed: Vec<usize> =
            (0..CpuSet::MAX_CPU).filter(|cpu| affinity.is_set(*cpu)).collect();
        let quota = Cgroup::own(root, Controller::Cpu).and_then(|group| group.cpu_quota());
        let limit = Cgroup::own(root, Controller::Memory).and_then(|group| group.memory_limit());
        let physical_memory = Bytes(system.total_memory());
        Ok(Self {
            cpu_model: system.cpus().first().map_or("", |cpu| cpu.brand()).trim().to_owned(),
            cores: Limited::new(
                Cores::whole(system.cpus().len().max(allowed.len()) as u32),
                "hardware",
            )
            .at_most(Some(Cores::whole(allowed.len() as u32)), "affinity or cpuset")
            .at_most(quota, "cgroup quota"),
            memory: Limited::new(physical_memory, "hardware").at_most(limit, "cgroup limit"),
            allowed,
            physical_memory,
            gpus: gpu::visible(),
        })
    }

    pub fn cores(&self, offer: &Offer) -> Limited<Cores> {
        self.cores.clone().at_most(offer.cores, "--cores")
    }

    /// Whether the offer is every processor that jobs can run on.
    pub fn is_all_offered(&self, offer: &Offer) -> bool {
        self.cores(offer).offered >= Cores::whole(self.allowed.len() as u32)
    }

    pub fn facts(
        &self,
        (node, node_id): (NodeName, String),
        offer: &Offer,
        benchmark: Scores,
        enforcement: Enforcement,
    ) -> Facts {
        Facts {
            node,
            node_id,
            os: System::distribution_id(),
            kernel: System::kernel_version().unwrap_or_default(),
            arch: std::env::consts::ARCH.into(),
            cpu_model: self.cpu_model.clone(),
            cpus: self.allowed.len() as u32,
            cores: self.cores(offer),
            memory: self.memory.clone().at_most(offer.memory, "--memory"),
            gpus: self.gpus.clone(),
            labels: offer.labels.clone(),
            shares: offer.shares.clone(),
            benchmark,
            enforcement,
            checkpointers: Vec::new(),
            bandwidth: offer.bandwidth,
            windows: offer.windows.clone(),
            front: None,
        }
    }

    /// How many threads can run at once.
    pub(crate) fn threads(&self) -> u32 {
        self.cores.offered.ceil().max(1)
    }

    /// Changes when the marks might. Memory is rounded, since a new kernel moves it a little.
    pub(crate) fn fingerprint(&self) -> String {
        let memory = self.physical_memory.0.div_ceil(1 << 30);
        format!("{}; {} threads; {memory} GiB", self.cpu_model, self.threads())
    }
}

pub fn host_name() -> Option<String> {
    System::host_name().ok()
}

/// All that are online, whatever share of them this process may use.
pub fn processors() -> u16 {
    let online = nix::unistd::sysconf(nix::unistd::SysconfVar::_NPROCESSORS_ONLN);
    online.ok().flatten().and_then(|count| count.try_into().ok()).unwrap_or(1)
}
