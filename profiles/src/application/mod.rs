//! What is known of a job before it runs, and what its run then shows.

mod command;
mod run;
mod signature;

pub use self::{
    command::{Files, Identity},
    run::{CpuModel, End, Measure, Run, SharedRun, Usage},
    signature::{AppId, Hint, Key, Signature, Traits},
};
