//! Keeping a job from all that is not its own.
//!
//! A job gets mount, PID and IPC namespaces. It sees the system's folders read-only, what the node
//! shares, and its own folder, home and temporary space. It sees no other process, so it can signal
//! none, and the agent's socket and keys are not in its file system at all.

mod command;
mod criu;
mod dialogue;
mod init;
mod mounts;
mod pmi;
mod program;
mod ranks;
mod relay;
mod saving;
mod sbatch;
mod second_layer;
mod sys;

use std::{fmt, io, path::PathBuf};

use serde::{Deserialize, Serialize};
use sord_host::Account;
use sord_profiles::{Bytes, Share};

pub(crate) use self::{
    criu::{Criu, KERNEL_FACTS},
    dialogue::{Ran, Word},
    init::{Init, Pipes},
    program::Program,
    saving::{Method, Saving},
    second_layer::is_available as landlock_is_available,
};

pub(crate) const HOME: &str = "/var/home";
/// Where a checkpointer puts what it saves.
pub(crate) const IMAGE: &str = "/var/checkpoint";
/// For what a checkpointer needs only on this node.
const SCRATCH: &str = "/var/checkpointer";

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Confinement {
    pub(crate) identity: Identity,
    /// Absent on a node that cannot make them.
    pub(crate) namespaces: Option<Namespaces>,
    #[serde(default)]
    pub(crate) saving: Option<Saving>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) enum Identity {
    /// The agent is an ordinary user, and a user namespace lets it make the others.
    Keep,
    /// The agent is root.
    Switch(Account),
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Namespaces {
    pub(crate) shares: Vec<Share>,
    /// The state folder.
    pub(crate) hidden: PathBuf,
    /// By minor number.
    pub(crate) gpus: Vec<u32>,
    pub(crate) shared_memory: Bytes,
    pub(crate) landlock: bool,
}

/// Says in an error which step of the confinement failed.
trait Step<T> {
    fn step(self, step: impl fmt::Display) -> io::Result<T>;
}

impl<T, E: Into<io::Error>> Step<T> for Result<T, E> {
    fn step(self, step: impl fmt::Display) -> io::Result<T> {
        self.map_err(|error| io::Error::other(format!("cannot {step}: {}", error.into())))
    }
}

impl Confinement {
    fn has_criu(&self) -> bool {
        self.saving.as_ref().is_some_and(Saving::is_by_criu)
    }
}
