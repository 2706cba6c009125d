//! Checkpoints: a job's processes, folders and output at one instant.
//!
//! A checkpointer has the job's state written among its files, and the supervisor then holds the job
//! still. The agent takes a [`Snapshot`] of the files, lets the job go on, and cuts the snapshot into
//! pieces that an [`Index`] names by their hashes. So only pieces that are new have to travel. On the
//! next node an [`Assembly`] puts them together, and the files are laid out as inputs are.

mod assembly;
mod capture;
mod index;
mod pieces;
mod profile;
mod snapshot;

pub use self::{
    assembly::Assembly,
    capture::{Capture, Unchanged},
    index::Index,
    snapshot::Snapshot,
};
