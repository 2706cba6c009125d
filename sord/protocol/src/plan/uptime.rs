//! A node's chance of staying up, from the attempts that it has lost.

use std::time::Duration;

use serde::{Deserialize, Serialize};

/// A node starts with the credit of a week's work in which it lost nothing.
const CREDIT: f64 = 7.0 * 86_400.0;
/// A loss counts for a third as much after this much more work.
const MEMORY: f64 = 90.0 * 86_400.0;

/// Attempts are counted one by one, so a restart that takes eight counts against eight cores' work.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub struct Uptime {
    /// The seconds for which attempts were booked here.
    exposed: f64,
    lost: f64,
}

impl Uptime {
    pub(crate) fn note(&mut self, booked_for: Duration, was_lost: bool) {
        let fade = (-booked_for.as_secs_f64() / MEMORY).exp();
        self.exposed = self.exposed * fade + booked_for.as_secs_f64();
        self.lost = self.lost * fade + f64::from(was_lost);
    }

    /// The chance that an attempt which is booked for so many seconds is not lost.
    pub(crate) fn lasts(&self, seconds: f64) -> f64 {
        (-seconds * self.lost / (self.exposed + CREDIT)).exp()
    }
}
