//! The protocol, the plan and the predictor in virtual time.
//!
//! The agent and this crate are two drivers of the same code, so a result here is a result about the
//! product. The same seed gives the same trace.

pub mod chaos;
pub mod overlay;
pub mod pool;
pub mod predict;
pub mod swf;
pub mod watch;
pub mod world;
