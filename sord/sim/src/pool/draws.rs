//! Random amounts.

use std::ops::Range;

use rand::{RngExt, rngs::Xoshiro256PlusPlus};

/// With a mean of one.
pub(super) fn exponential(rng: &mut Xoshiro256PlusPlus) -> f64 {
    -(-rng.random::<f64>()).ln_1p()
}

pub(super) fn log_uniform(rng: &mut Xoshiro256PlusPlus, range: Range<f64>) -> f64 {
    rng.random_range(range.start.ln()..range.end.ln()).exp()
}
