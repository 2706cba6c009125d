//! The plan, tested as the contractor uses it: through the machine that holds it.

mod admission;
mod calibration;
mod control;
mod properties;
mod rig;
mod timeline;
