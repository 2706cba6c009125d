//! What a node is and what a job needs, in terms that mean the same on every machine.
//!
//! This crate owns the units, the computer profile, the requirements that are matched against it,
//! the benchmark that gives a node its marks, and the predictor, which learns application profiles
//! and gives the estimates from which confidence is computed. It depends on no other crate of the
//! workspace.

mod application;
mod behaviour;
pub mod benchmark;
mod computer;
mod distribution;
mod estimate;
mod front;
mod inventory;
mod label;
mod name;
mod predictor;
mod record;
mod requirement;
mod text;
mod units;

pub use application::{
    AppId, CpuModel, End, Files, Hint, Identity, Key, Measure, Run, SharedRun, Signature, Traits,
    Usage,
};
pub use behaviour::{
    Action, AlertKind, Baseline, Behaviour, Extent, Finding, Gauge, Judgement, Levels, Pattern,
    Rules, RulesError, UnknownKind,
};
pub use computer::{ComputerProfile, Enforcement, Facts, Gpu, Limited, Share, Volatile};
pub use distribution::{Distribution, Moments, Remaining, bisect, logistic};
pub use estimate::{Basis, Estimate, Fit};
pub use front::{Amount, Front, FrontKind};
pub use inventory::{
    Edition, Installed, Inventory, Item, JOB_FOLDER, PROGRAM_FOLDERS, SYSTEM_FOLDERS, Sketch,
};
pub use label::Label;
pub use name::{LabelError, NodeName, is_name};
pub use predictor::{AppProfile, Change, Memo, MemoKey, Predictor};
pub use record::{Band, Calibration, Record};
pub use requirement::{Requirement, RequirementError};
pub use text::Text;
pub use units::{
    Bytes, Confidence, Cores, Human, Marks, Money, UnitError, Window, Work, parse_deadline,
    parse_duration, slurm_minutes,
};
