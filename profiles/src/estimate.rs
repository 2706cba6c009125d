//! How long a job takes, as a distribution.

use std::time::Duration;

use serde::{Deserialize, Serialize};

/// The log-odds at which an estimate keeps its quantiles: from 2% to 99.3%.
const LEVELS: [f64; 8] = [-4.0, -2.0, -1.0, 0.0, 1.0, 2.0, 3.0, 5.0];

/// The scale of the log-logistic prior around a declared run time. Nine runs in ten take at most
/// 1.39 times what was declared, and 99 in 100 at most twice.
const DECLARED_SPREAD: f64 = 0.15;

/// Where an estimate comes from.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Basis {
    /// The user's `--runtime`, with the prior spread.
    Declared,
}

/// A distribution of a job's wall time, in seconds, on as many idle reference cores as it asks for.
///
/// It is a table of quantiles, so it can take any shape. Between and beyond its entries the
/// logarithm of time is linear in log-odds, which gives tails that fall as a power of time.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Estimate {
    log_seconds: [f32; LEVELS.len()],
    pub basis: Basis,
}

impl Estimate {
    /// The prior whose median is what the user declared.
    pub fn declared(runtime: Duration) -> Self {
        let median = runtime.as_secs_f64().max(0.001).ln();
        let log_seconds = LEVELS.map(|level| (median + DECLARED_SPREAD * level) as f32);
        Self { log_seconds, basis: Basis::Declared }
    }

    /// Whether the table is a distribution. One that came from a peer may be anything.
    pub fn is_sound(&self) -> bool {
        self.log_seconds.iter().all(|log| log.abs() < 30.0)
            && self.log_seconds.is_sorted_by(|shorter, longer| shorter < longer)
    }

    /// The time within which the job ends with the given probability.
    pub fn quantile(&self, probability: f64) -> f64 {
        self.time_at_survival(1.0 - probability)
    }

    /// What is left of a job that has had `done` seconds and has not ended.
    pub fn after(&self, done: f64) -> Remaining {
        const POINTS: usize = 32;
        let mut remaining = Remaining {
            whole: *self,
            done,
            survival: self.survival(done),
            mean: 0.0,
            variance: 0.0,
        };
        let times: [f64; POINTS] =
            std::array::from_fn(|point| remaining.quantile((point as f64 + 0.5) / POINTS as f64));
        let mean = times.iter().sum::<f64>() / POINTS as f64;
        remaining.mean = mean;
        remaining.variance = times.iter().map(|t| (t - mean).powi(2)).sum::<f64>() / POINTS as f64;
        remaining
    }

    /// The probability of taking longer than `seconds`.
    fn survival(&self, seconds: f64) -> f64 {
        if seconds <= 0.0 {
            return 1.0;
        }
        let log_odds = interpolate(&self.log_seconds.map(f64::from), &LEVELS, seconds.ln());
        1.0 / (1.0 + log_odds.min(600.0).exp())
    }

    fn time_at_survival(&self, survival: f64) -> f64 {
        let log_odds = ((1.0 - survival) / survival).ln().clamp(-30.0, 700.0);
        interpolate(&LEVELS, &self.log_seconds.map(f64::from), log_odds).exp()
    }
}

/// The distribution of the time that a job still needs, given what it has had.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Remaining {
    whole: Estimate,
    done: f64,
    survival: f64,
    pub mean: f64,
    pub variance: f64,
}

impl Remaining {
    /// The probability that `seconds` more are enough.
    pub fn within(&self, seconds: f64) -> f64 {
        (1.0 - self.whole.survival(self.done + seconds.max(0.0)) / self.survival).max(0.0)
    }

    pub fn quantile(&self, probability: f64) -> f64 {
        (self.whole.time_at_survival(self.survival * (1.0 - probability)) - self.done).max(0.0)
    }
}

/// The line through the two points nearest to `x`, also beyond the table's ends.
fn interpolate(xs: &[f64], ys: &[f64], x: f64) -> f64 {
    let upper = xs.partition_point(|&known| known < x).clamp(1, xs.len() - 1);
    let lower = upper - 1;
    ys[lower] + (x - xs[lower]) * (ys[upper] - ys[lower]) / (xs[upper] - xs[lower])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_prior_has_the_stated_spread() {
        let estimate = Estimate::declared(Duration::from_secs(100));
        let rounded = |probability| estimate.quantile(probability).round();
        assert_eq!([rounded(0.5), rounded(0.9), rounded(0.99)], [100.0, 139.0, 199.0]);
    }

    #[test]
    fn progress_shortens_what_is_left_until_the_job_overruns() {
        let estimate = Estimate::declared(Duration::from_secs(100));
        let left = |done| estimate.after(done).mean;
        assert!(left(50.0) < left(0.0) - 45.0);
        assert!(left(1000.0) > left(150.0), "a long overrun says that the estimate was wrong");
    }
}
