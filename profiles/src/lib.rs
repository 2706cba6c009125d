//! What a node is and what a job needs, in terms that mean the same on every machine.
//!
//! This crate owns the units, the computer profile, the requirements that are matched against it,
//! the benchmark that gives a node its marks, and the run-time estimate from which confidence is
//! computed. It depends on no other crate of the workspace.

pub mod benchmark;
mod computer;
mod estimate;
mod inventory;
mod requirement;
mod text;
mod units;

pub use computer::{
    ComputerProfile, Enforcement, Facts, Gpu, Label, LabelError, Limited, NodeName, Share, Volatile,
};
pub use estimate::{Basis, Estimate, Remaining};
pub use inventory::{
    Installed, Inventory, Item, JOB_FOLDER, PROGRAM_FOLDERS, SYSTEM_FOLDERS, Sketch,
};
pub use requirement::{Requirement, RequirementError};
pub use text::Text;
pub use units::{
    Bytes, Confidence, Cores, Human, Marks, UnitError, Work, parse_deadline, parse_duration,
};
