//! Weighing candidates into a distribution, and learning from how that turned out.

use serde::{Deserialize, Serialize};

use super::{
    candidates::{Candidate, Scene},
    cells::{CELLS, OWN_TABLES, TABLES},
    density::{Density, PerKernel, kernels_above, kernels_at},
    levels::Levels,
    tilt::{Tilted, Tilts},
    weights::Weights,
};
use crate::{Distribution, End, Measure};

const RATE: f32 = 0.08;
const OWN_RATE: f32 = 0.09;
/// A smaller gradient is not worth applying.
const NEGLIGIBLE: f32 = 0.004;

/// What is learned from all of a keeper's users.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Model {
    tables: Weights<{ TABLES * CELLS }, 4>,
    tilts: Tilts,
    pub(super) levels: Levels,
}

/// How one user differs from the rest.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Habits(Weights<{ OWN_TABLES * CELLS }, 4>);

/// A prediction's workings, kept until its job ends.
#[derive(Debug)]
pub(super) struct Lesson {
    /// With their weights in place of their scores.
    candidates: Vec<Candidate>,
    tilted: Vec<Tilted>,
    /// The log of the 90% bound.
    bound: f32,
    /// Jobs that were predicted together share their luck, so each teaches less.
    pub(super) weight: f32,
}

impl Model {
    /// Also gives the log of the typical time.
    pub(super) fn weigh(
        &self,
        habits: &Habits,
        scene: &Scene<'_>,
        pivot: f32,
    ) -> (Distribution, f32, Lesson) {
        let mut candidates = scene.candidates();
        for Candidate { scores, cells, .. } in &mut candidates {
            let own = habits.0.sum(cells.rows(OWN_TABLES), *scores);
            *scores = self.tables.sum(cells.rows(TABLES), own).map(weight_of);
        }
        let total: f32 = candidates.iter().flat_map(|candidate| candidate.scores).sum();
        candidates.iter_mut().for_each(|each| each.scores = each.scores.map(|w| w / total));
        candidates.shrink_to_fit();

        let mut density = Density::of(pivot, candidates.iter().map(|c| (c.log_seconds, c.scores)));
        let tilted = self.tilts.apply(&mut density, &scene.landmarks());
        let runtime = Distribution { log_seconds: density.quantiles(self.levels.corrected()) };
        let bound = runtime.quantile(0.9).ln() as f32;
        (runtime, density.typical(), Lesson { candidates, tilted, bound, weight: 1.0 })
    }

    /// Raises the likelihood of the run time, and of the side of the bound on which it fell, which
    /// is what promises rest on.
    pub(super) fn learn(&mut self, habits: &mut Habits, lesson: &Lesson, measure: &Measure) {
        let (time, stopped) = (measure.log_seconds, measure.end == End::Stopped);
        let for_the_time = lesson.credit(|centre| match stopped {
            true => kernels_above(time - centre),
            false => kernels_at(time - centre),
        });
        let for_the_side = lesson.credit(|centre| match time > lesson.bound {
            true => kernels_above(lesson.bound - centre),
            false if stopped => [1.0; 4],
            false => kernels_above(lesson.bound - centre).map(|above| 1.0 - above),
        });
        for ((candidate, time), side) in
            lesson.candidates.iter().zip(for_the_time).zip(for_the_side)
        {
            let gradient: PerKernel = std::array::from_fn(|k| {
                (time[k] + side[k] - 2.0 * candidate.scores[k]) * lesson.weight
            });
            if gradient.iter().map(|part| part.abs()).sum::<f32>() > NEGLIGIBLE {
                // What is true of one kernel is partly true of the candidate's others.
                let shared = gradient.iter().sum::<f32>() / 2.0;
                let gradient = gradient.map(|own| own + shared);
                self.tables.learn(candidate.cells.rows(TABLES), gradient, RATE);
                habits.0.learn(candidate.cells.rows(OWN_TABLES), gradient, OWN_RATE);
            }
        }
        for tilted in &lesson.tilted {
            self.tilts.learn(tilted, time, stopped, lesson.weight);
        }
    }
}

impl Lesson {
    /// Each kernel's part in what happened, given how likely that was from each centre.
    fn credit(&self, likelihood: impl Fn(f32) -> PerKernel) -> Vec<PerKernel> {
        let weighted = |candidate: &Candidate| {
            let likelihood = likelihood(candidate.log_seconds);
            std::array::from_fn(|k| likelihood[k] * candidate.scores[k])
        };
        let mut parts: Vec<PerKernel> = self.candidates.iter().map(weighted).collect();
        let total = parts.iter().flatten().sum::<f32>() + 1e-30;
        parts.iter_mut().flatten().for_each(|part| *part /= total);
        parts
    }
}

fn weight_of(score: f32) -> f32 {
    if score < -24.0 { 1e-12 } else { score.min(24.0).exp() }
}
