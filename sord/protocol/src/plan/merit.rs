//! How good a place a node is for one more job, counting what the jobs already there would lose.
//!
//! Odds count by their logarithm, so that they multiply. Added up, they would put every long shot in
//! line at the fastest node, where it has little to lose, while slower nodes idled.

use serde::{Deserialize, Serialize};

/// Odds below this are mostly the error of an estimate, and count for little.
const LONG_ODDS: f64 = 0.01;
/// Twice as many jobs as cores weigh like odds of five in six. It stands for all that no forecast
/// sees: wrong estimates, jobs yet to come, and the wait of those that have no deadline left to
/// miss. Replays of real logs do about as well with anything from 0.2 to 0.6.
const CROWDING: f64 = 0.25;

/// More is better, and zero is a sure job that is in nobody's way. In thousandths of a logarithm.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Merit(i32);

impl Merit {
    /// Nine chances in ten, on a free core.
    pub(crate) const GOOD: Self = Self(-105);

    /// `gain` is the job's own [`worth`], less what the others would lose of theirs.
    pub(crate) fn new(gain: f64, cores_wanted: f64, cores: f64) -> Self {
        let crowding = (cores_wanted / cores).max(1.0).ln();
        Self(((gain - CROWDING * crowding) * 1000.0).round() as i32)
    }
}

/// By the odds as planned, since a keeper's correction can flatten the very differences by which
/// nodes are chosen.
pub(crate) fn worth(odds: f64) -> f64 {
    ((odds + LONG_ODDS) / (1.0 + LONG_ODDS)).ln()
}
