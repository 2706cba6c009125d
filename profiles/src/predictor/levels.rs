//! Conformal calibration: each quantile is read from the density a little higher or lower than its
//! name says, until it is exceeded exactly as often as it should be.

use serde::{Deserialize, Serialize};

use crate::{
    Distribution,
    distribution::{LEVELS, logistic},
};

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Levels {
    /// What is added to the log-odds of each level.
    shifts: [f32; LEVELS.len()],
    outcomes: u64,
}

impl Levels {
    pub(super) fn corrected(&self) -> [f64; LEVELS.len()] {
        std::array::from_fn(|index| LEVELS[index] + f64::from(self.shifts[index]))
    }

    /// A job that was `stopped` short of a quantile exceeds it only in expectation.
    pub(super) fn learn(&mut self, stated: &Distribution, log_seconds: f32, stopped: bool) {
        // The steps are small, because a sweep of a thousand jobs is often a single surprise.
        self.outcomes += 1;
        let rate = (0.1 / (self.outcomes as f64 + 100.0).sqrt()).max(0.0003);
        let survival = stopped.then(|| stated.survival(f64::from(log_seconds).exp()));
        let levels = stated.log_seconds.into_iter().zip(LEVELS);
        for (shift, (quantile, level)) in self.shifts.iter_mut().zip(levels) {
            let due = logistic(-level);
            let exceeded = match survival {
                _ if log_seconds > quantile => 1.0,
                Some(survival) => (due / survival).min(1.0),
                None => 0.0,
            };
            let surprise = (exceeded - due) / (due * (1.0 - due)).sqrt();
            *shift = (*shift + (rate * surprise) as f32).clamp(-6.0, 6.0);
        }
    }
}
