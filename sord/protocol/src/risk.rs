//! Why a job had better leave its node.

use std::fmt;

use serde::{Deserialize, Serialize};
use sord_profiles::Confidence;

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum Risk {
    Draining,
    /// The node's disk is about to be full.
    Disk,
    /// The chance of meeting its deadline has fallen to this, below what was agreed.
    Odds(Confidence, Cause),
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum Cause {
    OutsideLoad,
    Overrun,
    Delay,
}

impl fmt::Display for Risk {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Draining => f.write_str("its node is draining"),
            Self::Disk => f.write_str("its node's disk is filling up"),
            Self::Odds(odds, cause) => {
                let cause = match cause {
                    Cause::OutsideLoad => "its node's owner is using the machine",
                    Cause::Overrun => "it is taking longer than expected",
                    Cause::Delay => "it has fallen behind its plan",
                };
                write!(f, "its deadline is now only {odds} sure, since {cause}")
            }
        }
    }
}
