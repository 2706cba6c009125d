//! How long a job takes, as a table of quantiles.

use serde::{Deserialize, Serialize};

/// The log-odds at which quantiles are kept: from 2% to 99.6%, with the median and 90% exactly.
pub(crate) const LEVELS: [f64; 13] =
    [-4.0, -3.0, -2.0, -1.25, -0.6, 0.0, 0.6, 1.2, 1.7, 2.197_224_577_336_22, 3.0, 4.0, 5.5];

/// Means and variances are taken over this many equally likely times.
const POINTS: usize = 32;

/// A distribution of seconds, of any shape.
///
/// Between and beyond its entries the logarithm of time is linear in log-odds, which gives tails
/// that fall as a power of time.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Distribution {
    pub(crate) log_seconds: [f32; LEVELS.len()],
}

impl Distribution {
    pub(crate) fn log_logistic(median: f64, spread: f64) -> Self {
        let median = median.max(0.001).ln();
        Self { log_seconds: LEVELS.map(|level| (median + spread * level) as f32) }
    }

    /// Whether the table is a distribution. One that came from a peer may be anything.
    pub(crate) fn is_sound(&self) -> bool {
        self.log_seconds.iter().all(|log| log.abs() < 30.0)
            && self.log_seconds.is_sorted_by(|shorter, longer| shorter < longer)
    }

    /// The time within which the job ends with the given probability.
    pub fn quantile(&self, probability: f64) -> f64 {
        self.time_at_survival(1.0 - probability)
    }

    /// The same for the probability that has these log-odds.
    pub fn at_log_odds(&self, log_odds: f64) -> f64 {
        let log_odds = log_odds.clamp(-30.0, 700.0);
        interpolate(&LEVELS, &self.log_seconds.map(f64::from), log_odds).min(60.0).exp()
    }

    /// What is left of a job that has had `done` seconds and has not ended.
    pub fn after(&self, done: f64) -> Remaining {
        let survival = self.survival(done);
        let left = Remaining { whole: *self, done, survival, points: [0.0; POINTS] };
        let point = |index| left.quantile((index as f64 + 0.5) / POINTS as f64) as f32;
        Remaining { points: std::array::from_fn(point), ..left }
    }

    /// The probability of taking longer than `seconds`.
    pub(crate) fn survival(&self, seconds: f64) -> f64 {
        if seconds <= 0.0 {
            return 1.0;
        }
        let log_odds = interpolate(&self.log_seconds.map(f64::from), &LEVELS, seconds.ln());
        logistic(-log_odds.min(600.0))
    }

    fn time_at_survival(&self, survival: f64) -> f64 {
        self.at_log_odds(-logit(survival))
    }
}

/// The distribution of the time that a job still needs, given what it has had.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Remaining {
    whole: Distribution,
    done: f64,
    survival: f64,
    points: [f32; POINTS],
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Moments {
    pub mean: f64,
    pub variance: f64,
}

impl Remaining {
    pub fn moments(&self) -> Moments {
        let mean = self.mean_of(|time| time);
        Moments { mean, variance: self.mean_of(|time| (time - mean).powi(2)) }
    }

    /// Those of the lesser of this time and `most` seconds. The variance errs high, since a curve
    /// that is fitted to them has no heap at `most`.
    pub fn moments_up_to(&self, most: f64) -> Moments {
        let mean = self.mean_of(|time| time.min(most));
        Moments { mean, variance: self.moments().variance.min(mean * (most - mean).max(0.0)) }
    }

    /// The probability that `seconds` more are enough.
    pub fn within(&self, seconds: f64) -> f64 {
        (1.0 - self.whole.survival(self.done + seconds.max(0.0)) / self.survival).max(0.0)
    }

    pub fn quantile(&self, probability: f64) -> f64 {
        (self.whole.time_at_survival(self.survival * (1.0 - probability)) - self.done).max(0.0)
    }

    fn mean_of(&self, value: impl Fn(f64) -> f64) -> f64 {
        self.points.iter().map(|time| value((*time).into())).sum::<f64>() / POINTS as f64
    }
}

/// The probability that has these log-odds.
pub fn logistic(log_odds: f64) -> f64 {
    1.0 / (1.0 + (-log_odds).exp())
}

pub(crate) fn logit(probability: f64) -> f64 {
    (probability / (1.0 - probability)).ln()
}

/// The line through the two points nearest to `x`, also beyond the table's ends.
pub(crate) fn interpolate(xs: &[f64], ys: &[f64], x: f64) -> f64 {
    let upper = xs.partition_point(|&known| known < x).clamp(1, xs.len() - 1);
    let lower = upper - 1;
    ys[lower] + (x - xs[lower]) * (ys[upper] - ys[lower]) / (xs[upper] - xs[lower])
}

/// Where `is_beyond` starts to hold.
pub fn bisect(mut low: f64, mut high: f64, is_beyond: impl Fn(f64) -> bool) -> f64 {
    for _ in 0..20 {
        let middle = f64::midpoint(low, high);
        if is_beyond(middle) { high = middle } else { low = middle }
    }
    high
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn progress_shortens_what_is_left_until_the_job_overruns() {
        let runtime = Distribution::log_logistic(100.0, 0.15);
        let left = |done| runtime.after(done).moments().mean;
        assert!(left(50.0) < left(0.0) - 45.0);
        assert!(left(1000.0) > left(150.0), "a long overrun says that the estimate was wrong");
    }
}
