//! A job's place in its workflow, and what it needs of the tasks that it follows.

use std::{sync::Arc, time::Duration};

use serde::{Deserialize, Serialize};
use sord_profiles::{Bytes, Text};

use super::{Digest, JobId};
use crate::Contact;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Part {
    pub workflow: JobId,
    pub task: u32,
    pub name: Arc<str>,
    /// Whether no task follows it, so that its files go to the keeper.
    pub is_last: bool,
    /// The retries that earlier jobs have used for this task.
    pub(crate) spent: u32,
    pub supplies: Vec<Supply>,
    pub services: Vec<Endpoint>,
    /// The nodes that its supplies name.
    pub holders: Vec<Contact>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub sequels: Vec<Sequel>,
}

/// A short task that follows only the one before it, and may run in the same job. It does so if that one has
/// succeeded within the [slice](Sequel::SLICE), and has left no files to be kept.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Sequel {
    pub task: u32,
    pub name: Arc<str>,
    pub command: Vec<Text>,
    /// Only in a shared folder does it have any.
    pub outputs: Vec<Text>,
}

/// A task that succeeded, and that a sequel followed.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Lap {
    /// The lengths of its standard output and standard error.
    pub logs: [u64; 2],
    pub cpu: Duration,
    pub active: Duration,
}

/// The files that a task has left.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Product {
    pub list: Digest,
    pub size: Bytes,
    /// Whether they are an array's, each in a folder that is named by its task's number.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_by_task: bool,
}

/// The product of an earlier task, and where it can be had.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Supply {
    pub task: u32,
    pub name: Arc<str>,
    pub product: Product,
    /// Places among the [`Part::holders`], in the order in which to try them.
    pub from: Vec<u16>,
}

/// Where a service listens.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Endpoint {
    pub task: u32,
    pub name: Arc<str>,
    pub node: Contact,
    pub port: u16,
}

impl Part {
    /// The variable that tells a task its name.
    pub const VARIABLE: &str = "SORD_TASK_NAME";
    /// So many fit in an order.
    pub const MOST_SUPPLIES: usize = 10_000;

    /// Its own task and its sequels, in order, each with its name.
    pub fn tasks(&self) -> impl Iterator<Item = (u32, &Arc<str>)> {
        [(self.task, &self.name)]
            .into_iter()
            .chain(self.sequels.iter().map(|it| (it.task, &it.name)))
    }
}

impl Sequel {
    /// About ten times what a job costs to start and end.
    pub const SLICE: Duration = Duration::from_millis(100);
}

impl Endpoint {
    /// The variable that tells a task where the service of this name is.
    pub fn variable(name: &str) -> String {
        format!("SORD_SERVICE_{}", name.to_uppercase().replace(['-', '.'], "_"))
    }
}
