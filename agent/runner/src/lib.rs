//! Stages, confines and supervises jobs.
//!
//! Files move by content hash, through a [`Cache`] for each user. The [`Runner`] lays out an
//! attempt's folder and starts a small supervisor process for it, which outlives the agent. The
//! supervisor puts the command in namespaces of its own, holds it to its pace and limits, keeps its
//! output, runs the integrity monitor on it, and leaves a record of how it ended. For a batch it does
//! so task by task, into a [`Journal`]. A job that is checkpointed leaves a [`Snapshot`], from which
//! another attempt can go on. A [`Coupler`] has the same done on a cluster. All of this is blocking
//! code with no runtime.

mod cgroups;
mod checkpoint;
mod conclusion;
mod confine;
mod control;
mod coupler;
mod files;
mod folder;
pub mod frame;
mod harvest;
mod journal;
mod leftovers;
mod lookout;
mod outgoing;
mod partial;
mod pins;
mod programs;
mod runner;
mod sentry;
mod staging;
mod standby;
mod supervisor;

pub use checkpoint::{Assembly, Capture, Index, Snapshot, Unchanged};
pub use control::{Doze, Event, Frozen, Instruction, Pulse};
pub use coupler::{Cluster, Coupler, DEPUTY, Errand, News, Standing, deputise};
pub use files::{
    Cache, Copies, Entry, FileError, Kind, Manifest, bundle, finish_folder, hash_file, lay_out,
};
pub use folder::{Folder, LOG_CAP, Stream, short_path};
pub use journal::{Chapter, Heading, Journal, TaskResult};
pub use leftovers::Leftovers;
pub use lookout::Watched;
pub use partial::Partial;
pub use programs::Programs;
pub use runner::{Checkpointers, Launched, Runner, Site, Staged};
pub use sentry::Sentry;
pub use supervisor::{SUBCOMMAND, supervise};
