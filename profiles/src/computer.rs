//! The computer profile. Facts change rarely and decide matching; volatile state changes all the
//! time and only shapes bids.

use std::{
    collections::BTreeMap,
    path::{Component, Path, PathBuf},
};

use serde::{Deserialize, Serialize};

use crate::{
    Amount, Bytes, Cores, CpuModel, Front, FrontKind, Inventory, NodeName, Window,
    benchmark::Scores,
};

/// Everything non-volatile that is known of a node.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct ComputerProfile {
    pub facts: Facts,
    pub inventory: Inventory,
}

/// What a node is, as its agent can really use it.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Facts {
    pub node: NodeName,
    pub node_id: String,
    /// The distribution's id, such as `debian`.
    pub os: String,
    pub kernel: String,
    pub arch: String,
    pub cpu_model: String,
    /// The processors that the agent may run on, whether or not all are offered.
    pub cpus: u32,
    pub cores: Limited<Cores>,
    pub memory: Limited<Bytes>,
    pub gpus: Vec<Gpu>,
    pub labels: BTreeMap<String, String>,
    pub shares: Vec<Share>,
    pub benchmark: Scores,
    pub enforcement: Enforcement,
    /// The names of the ways in which it can checkpoint a job.
    #[serde(default)]
    pub checkpointers: Vec<String>,
    /// The most that it sends, and the most that it receives, of jobs' files in a second.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub bandwidth: Option<Bytes>,
    /// When it is on offer, if not always.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub windows: Vec<Window>,
    /// Present if it stands for a cluster or a domain.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub front: Option<Box<Front>>,
}

/// An offered amount, with the tightest of the limits that bind it.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Limited<T> {
    pub offered: T,
    pub limited_by: String,
}

impl<T: Ord> Limited<T> {
    pub fn new(offered: T, limited_by: &str) -> Self {
        Self { offered, limited_by: limited_by.to_owned() }
    }

    /// Applies another limit, if there is one and it is tighter.
    #[must_use]
    pub fn at_most(self, limit: Option<T>, name: &str) -> Self {
        match limit {
            Some(limit) if limit < self.offered => Self::new(limit, name),
            _ => self,
        }
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Gpu {
    /// The `N` of `/dev/nvidiaN`.
    pub minor: u32,
    pub uuid: String,
    pub model: String,
    pub memory: Bytes,
}

/// How a node holds jobs to their limits.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Enforcement {
    /// Why jobs cannot be given namespaces of their own here, if they cannot.
    pub unconfined: Option<String>,
    pub landlock: bool,
    /// Whether cgroup weights favour the urgent job. Otherwise the slackest is paused.
    pub cpu_weights: bool,
    /// Whether a cgroup holds each job to its memory. Otherwise a watchdog does.
    pub memory_cgroup: bool,
}

/// A folder that a node's jobs see at its own path, such as a network file system.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Share {
    pub path: PathBuf,
    pub writable: bool,
}

impl Share {
    pub fn covers(&self, path: &Path) -> bool {
        path.starts_with(&self.path) && !path.components().any(|part| part == Component::ParentDir)
    }
}

/// A node's state at this moment.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub struct Volatile {
    /// Processor time going to anything but this node's jobs.
    pub outside_load: Cores,
    pub free_memory: Bytes,
    pub free_disk: Bytes,
    pub on_battery: bool,
}

impl Facts {
    /// A machine of reference cores with 4 GiB each, for tests and simulations to adjust.
    pub fn reference(node: NodeName, node_id: String, cpus: u32) -> Self {
        Self {
            node,
            node_id,
            os: "debian".into(),
            kernel: "6.1.0".into(),
            arch: "x86_64".into(),
            cpu_model: "reference".into(),
            cpus,
            cores: Limited::new(Cores::whole(cpus), "hardware"),
            memory: Limited::new(Bytes::gib(4 * u64::from(cpus)), "hardware"),
            gpus: Vec::new(),
            labels: BTreeMap::new(),
            shares: Vec::new(),
            benchmark: Scores::reference(cpus),
            enforcement: Enforcement::default(),
            checkpointers: vec!["signal".into()],
            bandwidth: None,
            windows: Vec::new(),
            front: None,
        }
    }

    pub fn model(&self) -> CpuModel {
        CpuModel::named(&self.cpu_model)
    }

    /// Whether it is a gateway, as the parent pool sees it.
    pub fn is_domain(&self) -> bool {
        self.front.as_ref().is_some_and(|front| front.kind == FrontKind::Domain)
    }

    /// Whether `text` is this node's name, or at least eight characters of its id.
    pub fn is_called(&self, text: &str) -> bool {
        self.node.as_str() == text || (text.len() >= 8 && self.node_id.starts_with(text))
    }
}

impl Front {
    /// The profile that a node shows in place of its `own`. A cluster's machines are taken to be like
    /// their login node in all but size. Of a domain's, nothing is said.
    pub fn dress(&self, own: &ComputerProfile) -> ComputerProfile {
        let (mut facts, by) = (own.facts.clone(), self.kind.to_string());
        let is_domain = self.kind == FrontKind::Domain;
        let one = if is_domain { Amount { gpus: 0, ..self.total } } else { self.largest };
        let unknown = |minor| Gpu {
            minor,
            uuid: String::new(),
            model: "unknown".into(),
            memory: Bytes::ZERO,
        };
        facts.cpus = self.total.cores.ceil();
        facts.cores = Limited::new(self.total.cores, &by);
        facts.memory = Limited::new(one.memory, &by);
        facts.gpus = (0..one.gpus.min(64)).map(unknown).collect();
        facts.checkpointers.clear();
        facts.enforcement.unconfined = facts.enforcement.unconfined.or(self.unconfined.clone());
        facts.front = Some(Box::new(self.clone()));
        if is_domain {
            (facts.os, facts.kernel, facts.cpu_model) = ("linux".into(), String::new(), by);
            (facts.shares, facts.enforcement) = (Vec::new(), Enforcement::default());
        }
        ComputerProfile {
            facts,
            inventory: if is_domain { Inventory::default() } else { own.inventory.clone() },
        }
    }
}
