//! Everything that reads the machine.
//!
//! This crate finds out what a node is as its agent can really use it (cgroups, affinity, GPUs,
//! what is installed, its marks), what state it is in, and what a tree of processes is using. Files
//! under `/proc` and `/sys` are read through a [`Root`], so that tests can describe other machines.

mod account;
mod cgroup;
pub mod clock;
mod executable;
mod facts;
mod gpu;
mod heap;
mod installed;
mod marks;
mod metrics;
mod parallel;
mod process;
mod root;
mod sensor;

pub use account::{Account, login_name};
pub use cgroup::{Cgroup, Controller, Version};
pub use executable::Executable;
pub use facts::{Hardware, Offer, host_name, processors};
pub use heap::give_back_free_memory;
pub use installed::{Scanner, edition};
pub use marks::MarksCache;
pub use metrics::{Families, HostMetrics};
pub use parallel::in_parallel;
pub use process::{OwnIo, Survey, Tree};
pub use root::Root;
pub use sensor::{Disk, Sensor};
