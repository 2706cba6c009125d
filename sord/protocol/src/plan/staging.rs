//! How long a job takes from its booking until it can start, as this node has found it.

use std::time::Duration;

use sord_profiles::Bytes;

/// Smaller inputs say more of the round trips than of the network's speed.
const LARGE: Bytes = Bytes::mib(4);

#[derive(Debug, Clone, Copy)]
pub(crate) struct Staging {
    /// For a job with next to no inputs.
    pub(crate) overhead: f64,
    /// For the last few large ones.
    seconds_per_byte: [f64; 8],
    /// The most that this node takes in a second.
    cap: Option<Bytes>,
}

impl Default for Staging {
    /// As on a gigabit network that is half in use.
    fn default() -> Self {
        Self { overhead: 0.02, seconds_per_byte: [1.0 / 50e6; 8], cap: None }
    }
}

impl Staging {
    /// By the slowest recent transfer, since a bid does not know which files the node has already.
    pub(crate) fn seconds(&self, size: Bytes, cap: Option<Bytes>) -> f64 {
        let capped = cap.into_iter().chain(self.cap).map(|rate| 1.0 / rate.0.max(1) as f64);
        size.0 as f64 * capped.chain(self.seconds_per_byte).fold(0.0, f64::max)
    }

    pub(crate) fn capped(self, cap: Option<Bytes>) -> Self {
        Self { cap, ..self }
    }

    pub(crate) fn note(&mut self, size: Bytes, took: Duration) {
        /// Nothing crosses a network this fast: the files were in the cache.
        const CACHED: f64 = 1.0 / 1e9;
        let seconds = took.as_secs_f64();
        if size < LARGE {
            // Starting the processes takes about as long again. One slow keeper is no trend.
            self.overhead +=
                ((2.0 * seconds).min(4.0 * self.overhead + 0.01) - self.overhead) * 0.2;
        } else if seconds / size.0 as f64 > CACHED {
            self.seconds_per_byte.rotate_left(1);
            self.seconds_per_byte[7] = seconds / size.0 as f64;
        }
    }
}
