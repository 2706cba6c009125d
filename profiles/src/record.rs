//! What a keeper stated against what then happened, and the correction that follows from it.

use serde::{Deserialize, Serialize};

use crate::{
    Confidence,
    distribution::{interpolate, logistic, logit},
};

/// The log-odds at which a correction is learned.
const KNOTS: [f64; 7] = [-4.0, -2.0, 0.0, 1.5, 3.0, 4.5, 7.0];
const LARGEST_SHIFT: f32 = 4.0;
/// Better odds in the plan always give better stated odds.
const LEAST_RISE: f32 = 0.1;
/// The weight of the belief that no correction is needed: that of 55 outcomes at 90%.
const PRIOR_WEIGHT: f32 = 5.0;
/// No past weighs more than this, so the correction keeps following the pool.
const MOST_WEIGHT: f32 = 9.0;
/// For each unit of doubt, the log-odds that even odds lose, and the part of any others' distance
/// from even. Both were fitted on replays of real logs, in pools of 32 to 1,000 nodes.
const DOUBT_COSTS: (f64, f64) = (0.5, 0.2);
const MOST_DOUBT: f64 = 3.0;
/// The lower edges of the bands in which the record is kept.
const BANDS: [f64; 6] = [0.0, 0.5, 0.8, 0.9, 0.95, 0.99];

/// A rising curve from the odds that a plan gives to those that are stated, as shifts in log-odds.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Calibration([f32; KNOTS.len()]);

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Record {
    pub calibration: Calibration,
    weights: [f32; KNOTS.len()],
    bands: [Band; BANDS.len()],
}

/// The jobs whose stated confidence was about the same.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub struct Band {
    pub jobs: u64,
    pub met: u64,
    /// The sum of what was stated.
    pub expected: f64,
}

impl Calibration {
    /// The odds to state, for those that a plan gives.
    pub fn apply(&self, planned: f64) -> f64 {
        match self.is_neutral() || planned <= 0.0 {
            true => planned,
            false => logistic(along(&KNOTS, &self.curve(), log_odds(planned))),
        }
    }

    /// The odds that a plan must give, for these to be stated.
    pub fn invert(&self, stated: f64) -> f64 {
        logistic(along(&self.curve(), &KNOTS, log_odds(stated)))
    }

    /// For an estimate that rests on so many `runs`, while the user has `untested` jobs whose odds
    /// have yet to be borne out.
    ///
    /// The short jobs of a batch end first, so until the rest do, the history flatters.
    #[must_use]
    pub fn doubting(mut self, untested: usize, runs: u32) -> Self {
        let doubt = (untested as f64 / f64::from(runs + 1)).ln_1p().min(MOST_DOUBT);
        let (even, others) = DOUBT_COSTS;
        let wanted = self.0;
        for (knot, odds) in KNOTS.into_iter().enumerate() {
            self.set(knot, wanted[knot] - (doubt * (even + others * odds.clamp(-3.0, 3.0))) as f32);
        }
        self
    }

    pub(crate) fn is_neutral(&self) -> bool {
        *self == Self::default()
    }

    pub(crate) fn is_sound(&self) -> bool {
        self.0.iter().all(|shift| shift.abs() < 10.0) && self.curve().is_sorted_by(|a, b| a < b)
    }

    fn curve(&self) -> [f64; KNOTS.len()] {
        std::array::from_fn(|knot| KNOTS[knot] + f64::from(self.0[knot]))
    }

    /// Moves one knot, and pushes its neighbours along if it would pass them.
    fn set(&mut self, moved: usize, shift: f32) {
        self.0[moved] = shift.clamp(-LARGEST_SHIFT, LARGEST_SHIFT);
        let room = |upper: usize| (KNOTS[upper] - KNOTS[upper - 1]) as f32 - LEAST_RISE;
        for upper in moved + 1..KNOTS.len() {
            self.0[upper] = self.0[upper].max(self.0[upper - 1] - room(upper));
        }
        for upper in (1..=moved).rev() {
            self.0[upper - 1] = self.0[upper - 1].min(self.0[upper] + room(upper));
        }
    }
}

impl Record {
    /// Takes one step of a logistic regression. `stated` was made under the calibration `then`.
    ///
    /// Jobs that are `open` together share their luck. Were each a full step, one bad batch would
    /// make the keeper doubt all that follow, and refuse the very jobs that could reassure it.
    pub(crate) fn add(&mut self, stated: Confidence, then: &Calibration, met: bool, open: usize) {
        let band = &mut self.bands[BANDS.partition_point(|edge| *edge <= stated.get()) - 1];
        band.jobs += 1;
        band.met += u64::from(met);
        band.expected += stated.get();

        let planned = then.invert(stated.get().max(0.001));
        let expected = stated.get() as f32;
        let place = log_odds(planned).clamp(KNOTS[0], KNOTS[KNOTS.len() - 1]);
        let upper = KNOTS.partition_point(|knot| *knot < place).max(1);
        let part = ((place - KNOTS[upper - 1]) / (KNOTS[upper] - KNOTS[upper - 1])) as f32;
        let own = (1.0 + open as f32 / 4.0).sqrt().recip();
        for (knot, part) in [(upper - 1, (1.0 - part) * own), (upper, part * own)] {
            let weight = &mut self.weights[knot];
            *weight = (*weight + part * expected * (1.0 - expected)).min(MOST_WEIGHT);
            let step = part * (f32::from(met) - expected) / (PRIOR_WEIGHT + *weight);
            self.calibration.set(knot, self.calibration.0[knot] + step);
        }
    }

    /// Each with its lower edge, from the least sure.
    pub fn bands(&self) -> impl Iterator<Item = (f64, Band)> {
        BANDS.into_iter().zip(self.bands)
    }
}

/// Beyond its ends, a curve keeps the shift that it has there.
fn along(from: &[f64; KNOTS.len()], to: &[f64; KNOTS.len()], x: f64) -> f64 {
    let inside = x.clamp(from[0], from[KNOTS.len() - 1]);
    interpolate(from, to, inside) + (x - inside)
}

fn log_odds(probability: f64) -> f64 {
    logit(probability.clamp(1e-12, 1.0 - 1e-12))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// What is stated for a plan's 95%, after a thousand such jobs of which one in `every` was late.
    fn stated_after_missing(every: u32) -> f64 {
        let mut record = Record::default();
        for job in 1..=1000 {
            let then = record.calibration;
            record.add(Confidence::of(then.apply(0.95)), &then, job % every != 0, 0);
        }
        assert!(record.calibration.is_sound());
        let stated = record.calibration.apply(0.95);
        assert!((record.calibration.invert(stated) - 0.95).abs() < 1e-6);
        stated
    }

    #[test]
    fn stated_odds_follow_what_happens_in_both_directions() {
        for (every, share_met) in [(4, 0.75), (20, 0.95), (100, 0.99)] {
            let stated = stated_after_missing(every);
            assert!((stated - share_met).abs() < 0.015, "{stated} for {share_met}");
        }
    }

    #[test]
    fn odds_are_lower_the_more_jobs_are_untested_for_each_run() {
        let stated = |untested, runs| {
            let calibration = Calibration::default().doubting(untested, runs);
            assert!(calibration.is_sound());
            calibration.apply(0.95)
        };
        assert_eq!(stated(0, 3), 0.95);
        assert!(stated(10, 200) > 0.94 && stated(10, 3) < 0.9);
        assert!(stated(100_000, 3) < stated(10, 3));
    }
}
