//! How an application's run time moves with its input size, its numeric arguments and the processor.
//!
//! It is a Bayesian linear fit in log time, to the differences between successive runs. A change in
//! behaviour then spoils one difference, which is discounted, and not the whole fit.

use crate::{CpuModel, End, Run, Traits};

const MODELS: usize = 4;
/// Input size and the numbers come first, then the models.
const SLOPES: usize = 1 + Traits::NUMBERS;
const TERMS: usize = SLOPES + MODELS;
/// Before any evidence, time grows nearly in proportion to the input.
const INPUT_SLOPE: f32 = 0.8;
const INPUT_DOUBT: f32 = 0.5;
/// A number is as likely to be a seed as a size.
const NUMBER_DOUBT: f32 = 0.7;
/// Numbers that cannot be compared, as under other flags or in another user's run, may lie far apart.
const UNLIKE_NUMBERS: f32 = 2.0 * NUMBER_DOUBT;
const MODEL_DOUBT: f32 = 0.25;
/// No application follows a power law exactly.
const CURVATURE: f32 = 0.08;
const LEAST_NOISE: f32 = 0.04;

type Terms = [f32; TERMS];

#[derive(Debug, Clone)]
pub(super) struct Trend {
    mean: Terms,
    covariance: [Terms; TERMS],
    models: Vec<CpuModel>,
}

/// A run's log time, had it been given another job's input and arguments.
#[derive(Debug, Clone, Copy)]
pub(super) struct Restated {
    pub(super) log_seconds: f32,
    /// The standard deviation of the restating.
    pub(super) doubt: f32,
}

impl Trend {
    /// `runs` are of one lineage, newest first.
    pub(super) fn of(runs: &[&Run]) -> Self {
        let mut prior = Self::prior(runs);
        let steps = prior.steps(runs);
        if steps.iter().all(|(terms, _)| *terms == [0.0; TERMS]) {
            return prior;
        }
        let mut rough = prior.clone();
        steps.iter().for_each(|(terms, change)| rough.observe(terms, *change, 0.15));
        let mut misses: Vec<f32> =
            steps.iter().map(|(terms, change)| (change - dot(&rough.mean, terms)).abs()).collect();
        let middle = misses.len() / 2;
        let noise = 1.5 * *misses.select_nth_unstable_by(middle, f32::total_cmp).1;
        let noise = noise.max(LEAST_NOISE).max(0.2 / steps.len() as f32);
        steps.iter().for_each(|(terms, change)| prior.observe(terms, *change, noise));
        prior
    }

    pub(super) fn restate(&self, run: &Run, job: &Traits) -> Restated {
        let mut terms = slopes(run.traits(), job);
        let doubt = match terms == [0.0; TERMS] {
            true => 0.0,
            false => (dot(&self.spread(&terms), &terms).max(0.0) + self.bend(&terms)).sqrt(),
        };
        let has_numbers = |traits: &Traits| traits.numbers != [0.0; Traits::NUMBERS];
        let are_unlike =
            run.traits().shape != job.shape && (has_numbers(run.traits()) || has_numbers(job));
        let doubt = if are_unlike { doubt.hypot(UNLIKE_NUMBERS) } else { doubt };
        self.add_model(&mut terms, run, -1.0);
        let shift = dot(&self.mean, &terms).clamp(-12.0, 12.0);
        Restated { log_seconds: run.measure.log_seconds + shift, doubt }
    }

    /// Those that are large enough to matter.
    pub(super) fn corrections(&self) -> Vec<(CpuModel, f32)> {
        let logs = self.mean[SLOPES..].iter().map(|log| log.clamp(-3.0, 3.0));
        self.models.iter().copied().zip(logs).filter(|(_, log)| log.abs() > 0.01).collect()
    }

    /// The power of the input size to which run time is proportional, once runs have shown it.
    pub(super) fn input_power(&self) -> Option<f32> {
        (self.covariance[0][0] < (INPUT_DOUBT / 2.0).powi(2)).then_some(self.mean[0])
    }

    fn prior(runs: &[&Run]) -> Self {
        let mut models = Vec::new();
        for run in runs {
            if models.len() < MODELS && !models.contains(&run.measure.model) {
                models.push(run.measure.model);
            }
        }
        let mut trend = Self { mean: [0.0; TERMS], covariance: [[0.0; TERMS]; TERMS], models };
        trend.mean[0] = INPUT_SLOPE;
        for (term, row) in trend.covariance.iter_mut().enumerate() {
            let doubt = match term {
                0 => INPUT_DOUBT,
                1..SLOPES => NUMBER_DOUBT,
                _ => MODEL_DOUBT,
            };
            row[term] = doubt * doubt;
        }
        trend
    }

    /// What differed between each run and the one of its shape before it, and how its time changed.
    fn steps(&self, runs: &[&Run]) -> Vec<(Terms, f32)> {
        let finished = runs.iter().filter(|run| run.measure.end == End::Finished);
        let step = |(index, later): (usize, &&Run)| {
            let kind = |run: &Run| (run.traits().shape, run.traits().cores);
            let earlier = finished.clone().skip(index + 1).find(|run| kind(run) == kind(later))?;
            let mut terms = slopes(earlier.traits(), later.traits());
            self.add_model(&mut terms, later, 1.0);
            self.add_model(&mut terms, earlier, -1.0);
            if earlier.measure.model == later.measure.model {
                terms[SLOPES..].fill(0.0);
            }
            Some((terms, later.measure.log_seconds - earlier.measure.log_seconds))
        };
        finished.clone().enumerate().filter_map(step).collect()
    }

    /// A Kalman update, in which a step that is far from what was expected counts as noisier.
    fn observe(&mut self, terms: &Terms, change: f32, noise: f32) {
        let spread = self.spread(terms);
        let miss = change - dot(&self.mean, terms);
        let expected = dot(&spread, terms).max(0.0) + noise * noise + self.bend(terms);
        let variance = expected.max(miss * miss / 4.0);
        for ((mean, row), gain) in self.mean.iter_mut().zip(&mut self.covariance).zip(spread) {
            *mean += gain * miss / variance;
            row.iter_mut().zip(spread).for_each(|(cell, other)| *cell -= gain * other / variance);
        }
    }

    fn spread(&self, terms: &Terms) -> Terms {
        self.covariance.map(|row| dot(&row, terms))
    }

    fn bend(&self, terms: &Terms) -> f32 {
        let effects = terms.iter().zip(self.mean).take(SLOPES);
        effects.map(|(term, slope)| (CURVATURE * term * slope).powi(2)).sum()
    }

    fn add_model(&self, terms: &mut Terms, run: &Run, sign: f32) {
        if let Some(index) = self.models.iter().position(|model| *model == run.measure.model) {
            terms[SLOPES + index] += sign * run.measure.cpu_share;
        }
    }
}

/// Numbers are comparable only between commands of one shape.
fn slopes(from: &Traits, to: &Traits) -> Terms {
    let mut terms = [0.0; TERMS];
    if from.input != to.input {
        terms[0] = to.log_input() - from.log_input();
    }
    if from.shape == to.shape {
        for (index, term) in terms[1..SLOPES].iter_mut().enumerate() {
            *term = to.numbers[index] - from.numbers[index];
        }
    }
    terms
}

fn dot(a: &Terms, b: &Terms) -> f32 {
    a.iter().zip(b).map(|(a, b)| a * b).sum()
}
