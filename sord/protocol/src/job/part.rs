//! A job's place in its workflow, and what it needs of the tasks that it follows.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use sord_profiles::Bytes;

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
    /// So many fit in an order.
    pub const MOST_SUPPLIES: usize = 10_000;
}

impl Endpoint {
    /// The variable that tells a task where the service of this name is.
    pub fn variable(name: &str) -> String {
        format!("SORD_SERVICE_{}", name.to_uppercase().replace(['-', '.'], "_"))
    }
}
