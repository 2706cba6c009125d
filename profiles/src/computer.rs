//! The computer profile. Facts change rarely and decide matching; volatile state changes all the
//! time and only shapes bids.

use std::{
    collections::BTreeMap,
    fmt,
    path::{Component, Path, PathBuf},
    str::FromStr,
};

use serde::{Deserialize, Serialize};

use crate::{Bytes, Cores, CpuModel, Front, Inventory, Window, benchmark::Scores, requirement};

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

/// A name or label that cannot be used.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum LabelError {
    #[error("`{0}` must be 1 to 64 letters, digits, dots, dashes or underscores")]
    Name(String),
    #[error("`{0}` is not a label: write KEY=VALUE, as in site=paris")]
    NoValue(String),
    #[error("the value of label `{0}` must be 1 to 256 bytes, with no control characters")]
    Value(String),
    #[error("`{0}` is a fact that every node has, so it cannot be a label")]
    Reserved(String),
}

/// What people call a node. Unlike its id, it need not be unique.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub struct NodeName(String);

impl NodeName {
    /// Stands where there was no node.
    pub fn none() -> Self {
        Self("-".into())
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl TryFrom<String> for NodeName {
    type Error = LabelError;

    fn try_from(name: String) -> Result<Self, LabelError> {
        if is_name(&name) { Ok(Self(name)) } else { Err(LabelError::Name(name)) }
    }
}

impl FromStr for NodeName {
    type Err = LabelError;

    fn from_str(name: &str) -> Result<Self, LabelError> {
        name.to_owned().try_into()
    }
}

impl fmt::Display for NodeName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// Something that an admin says of a node, such as `site=paris`.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Label {
    pub key: String,
    pub value: String,
}

impl FromStr for Label {
    type Err = LabelError;

    fn from_str(text: &str) -> Result<Self, LabelError> {
        let (key, value) = text.split_once('=').ok_or_else(|| LabelError::NoValue(text.into()))?;
        let (key, value) = (key.trim().to_owned(), value.trim().to_owned());
        if !is_name(&key) {
            Err(LabelError::Name(key))
        } else if requirement::is_fact(&key) {
            Err(LabelError::Reserved(key))
        } else if !(1..=256).contains(&value.len()) || value.contains(char::is_control) {
            Err(LabelError::Value(key))
        } else {
            Ok(Self { key, value })
        }
    }
}

/// Whether it is 1 to 64 letters, digits, dots, dashes or underscores.
pub fn is_name(text: &str) -> bool {
    (1..=64).contains(&text.len())
        && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"._-".contains(&byte))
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
        self.front.as_ref().is_some_and(|front| front.kind == crate::FrontKind::Domain)
    }

    /// Whether `text` is this node's name, or at least eight characters of its id.
    pub fn is_called(&self, text: &str) -> bool {
        self.node.0 == text || (text.len() >= 8 && self.node_id.starts_with(text))
    }
}
