//! The integrity monitor: samples in, alerts out.
//!
//! A [`Monitor`] takes [`Observation`]s of one process tree, and judges them against confirmed
//! patterns, its application's baseline, or else its own past. For that last it uses the
//! [`Detector`], which finds changes in any series. Nothing here reads a clock or a file.

mod detector;
mod meter;
mod monitor;
mod own_past;
mod roster;
mod tolerance;

pub use detector::{Change, Detector};
pub use meter::Observation;
pub use monitor::{Brief, Monitor, Subject};
