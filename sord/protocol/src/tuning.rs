use std::time::Duration;

/// What a simulation may change about a node. The default is the product.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Tuning {
    /// Multiplies the timers that run while nothing happens: heartbeats, suspicion, burial,
    /// rotation, polls and reminders. No timer on a job's way from query to result is touched.
    pub stretch: u32,
    /// Whether every query goes to every node, which gives it a central scheduler's view.
    pub asks_everyone: bool,
}

impl Default for Tuning {
    fn default() -> Self {
        Self { stretch: 1, asks_everyone: false }
    }
}

impl Tuning {
    pub fn stretched(self, period: Duration) -> Duration {
        period * self.stretch.max(1)
    }
}
