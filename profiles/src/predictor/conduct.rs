//! How one user's runs of one application have behaved, and what follows for the next.

use std::collections::VecDeque;

use serde::{Deserialize, Serialize};

use crate::{AlertKind, Baseline, Behaviour, Extent, Gauge, Judgement, Key, Levels, Traits};

const MOST_RUNS: usize = 20;
/// This many normal runs make a baseline, and this many flagged ones in a row a lasting change.
const ENOUGH: usize = 5;
/// The runs that are most like a job speak for it: this many, and any that are nearly as alike.
const NEAREST: usize = 3;
/// How much more a job may do than a run that had other flags.
const OTHER_FLAGS: f32 = 4.0;
/// A run says nothing of a job that may do this many times more.
const FURTHEST: f32 = 32.0;
/// The most room that an application gets for differing from run to run.
const MOST_SPREAD: f32 = 3.0;

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Conduct {
    /// Oldest first.
    normal: VecDeque<Instance>,
    /// Of all normal runs so far.
    extent: Extent,
    streak: Option<Streak>,
    /// Seconds on the keeper's clock.
    pub(super) last_ended: f64,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
struct Instance {
    shape: Key,
    numbers: [f32; Traits::NUMBERS],
    log_input: f32,
    cores: f32,
    peaks: Levels,
}

/// The latest runs, if they were all flagged for the same thing.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
struct Streak {
    kinds: Vec<AlertKind>,
    runs: Vec<Instance>,
    extent: Extent,
}

impl Conduct {
    /// Takes in a run that finished, and says whether it counts as normal.
    pub(super) fn learn(&mut self, job: &Traits, behaviour: &Behaviour) -> bool {
        let run = Instance::new(job, behaviour.extent.peaks);
        match &behaviour.judgement {
            Judgement::Normal => {
                self.streak.take_if(|streak| streak.runs.iter().any(|it| it.shape == run.shape));
                self.accept(vec![run], &behaviour.extent);
                true
            }
            Judgement::Flagged(kinds) => self.suspect(run, kinds, &behaviour.extent),
            Judgement::Condemned => false,
        }
    }

    pub(super) fn baseline(&self, job: &Traits) -> Option<Baseline> {
        let precedents = self.precedents(&Instance::new(job, Levels::default()));
        let reach = precedents.first().map(|(reach, _)| *reach).filter(|it| *it <= FURTHEST)?;
        let restated = |gauge: Gauge| {
            highest_to_expect(precedents.iter().map(|(reach, run)| reach * run.peaks[gauge]))
        };
        let extent = Extent { peaks: Levels::from_fn(restated), ..self.extent.clone() };
        Some(Baseline { runs: self.normal.len() as u32, extent, reach })
    }

    /// The runs that speak for a job, each with its reach, the most alike first.
    fn precedents(&self, job: &Instance) -> Vec<(f32, &Instance)> {
        let mut runs: Vec<_> = self.normal.iter().map(|run| (run.reach(job), run)).collect();
        runs.sort_by(|a, b| a.0.total_cmp(&b.0));
        let has_same_flags = |(_, run): &(f32, &Instance)| run.shape == job.shape;
        if runs.iter().copied().filter(has_same_flags).count() >= ENOUGH {
            runs.retain(has_same_flags);
            let furthest = 1.25 * runs[NEAREST - 1].0;
            runs.retain(|(reach, _)| *reach <= furthest);
        } else if runs.len() < 2 * ENOUGH {
            runs.clear();
        }
        runs
    }

    fn suspect(&mut self, run: Instance, kinds: &[AlertKind], extent: &Extent) -> bool {
        let mut streak = self.streak.take().unwrap_or_default();
        streak.kinds.retain(|kind| kinds.contains(kind));
        if streak.kinds.is_empty() {
            let kinds = AlertKind::ALL.into_iter().filter(|kind| kinds.contains(kind)).collect();
            streak = Streak { kinds, ..Streak::default() };
        }
        streak.runs.push(run);
        streak.extent.cover(extent);
        let is_lasting = streak.runs.len() >= ENOUGH;
        match is_lasting {
            true => self.accept(streak.runs, &streak.extent),
            false => self.streak = Some(streak),
        }
        is_lasting
    }

    fn accept(&mut self, runs: Vec<Instance>, extent: &Extent) {
        self.extent.cover(extent);
        for run in runs {
            if self.normal.len() >= MOST_RUNS {
                self.normal.pop_front();
            }
            self.normal.push_back(run);
        }
    }
}

impl Instance {
    fn new(job: &Traits, peaks: Levels) -> Self {
        let (log_input, cores) = (job.log_input(), job.cores.get() as f32);
        Self { shape: job.shape, numbers: job.numbers, log_input, cores, peaks }
    }

    /// How many times more than this run `job` may do, and still be normal.
    ///
    /// Work may grow a little faster than the input, as in sorting. A number among the arguments may
    /// be the side of a square, or a tolerance, so it counts twice and in both directions.
    fn reach(&self, job: &Self) -> f32 {
        let input = (1.25 * (job.log_input - self.log_input)).exp().max(1.0);
        let cores = (job.cores / self.cores).max(1.0);
        let distance: f32 = self.numbers.iter().zip(job.numbers).map(|(a, b)| (a - b).abs()).sum();
        let arguments = if self.shape == job.shape { (2.0 * distance).exp() } else { OTHER_FLAGS };
        (input * cores * arguments).min(1e6)
    }
}

/// The highest peak, and as much more again as it stands above the third highest.
fn highest_to_expect(peaks: impl Iterator<Item = f32>) -> f32 {
    let mut peaks: Vec<f32> = peaks.collect();
    peaks.sort_by(|a, b| b.total_cmp(a));
    match peaks[..] {
        [first, _, third, ..] if first > 0.0 => first * (first / third).min(MOST_SPREAD),
        _ => 0.0,
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{AppId, Bytes, Cores, Signature};

    fn job(input_mib: u64) -> Traits {
        Signature::anonymous(AppId(Key(1)), Bytes::mib(input_mib), Cores::ONE).traits
    }

    fn teach(conduct: &mut Conduct, times: usize, peak: f32, judgement: Judgement) -> Vec<bool> {
        let extent = Extent { peaks: Levels::from_fn(|_| peak), ..Extent::default() };
        let behaviour = Behaviour { extent, judgement };
        (0..times).map(|_| conduct.learn(&job(10), &behaviour)).collect()
    }

    fn taught(times: usize) -> Conduct {
        let mut conduct = Conduct::default();
        teach(&mut conduct, times, 100.0, Judgement::Normal);
        conduct
    }

    fn expected(conduct: &Conduct, job: Traits) -> Option<f32> {
        conduct.baseline(&job).map(|baseline| baseline.extent.peaks[Gauge::Memory].round())
    }

    fn flagged(kind: AlertKind) -> Judgement {
        Judgement::Flagged(vec![kind])
    }

    #[test]
    fn a_baseline_needs_five_runs_and_allows_for_input_and_arguments() {
        assert_eq!(expected(&taught(4), job(10)), None);
        let conduct = taught(5);
        assert_eq!(expected(&conduct, job(1)), Some(100.0));
        assert_eq!(expected(&conduct, job(20)), Some(238.0));
        assert_eq!(expected(&conduct, job(1000)), None);
        let doubled = Traits { numbers: [2_f32.ln(), 0.0, 0.0, 0.0], ..job(10) };
        assert_eq!(expected(&conduct, doubled), Some(400.0));
        let other_flags = Traits { shape: Key(9), ..job(10) };
        assert_eq!(expected(&conduct, other_flags), None);
        assert_eq!(expected(&taught(10), other_flags), Some(400.0));
    }

    #[test]
    fn only_the_same_fault_five_times_in_a_row_becomes_normal() {
        let mut conduct = taught(10);
        teach(&mut conduct, 4, 900.0, flagged(AlertKind::MemoryLeak));
        teach(&mut conduct, 1, 100.0, Judgement::Normal);
        teach(&mut conduct, 4, 900.0, flagged(AlertKind::MemoryLeak));
        teach(&mut conduct, 4, 900.0, flagged(AlertKind::Spin));
        teach(&mut conduct, 9, 900.0, Judgement::Condemned);
        assert_eq!(expected(&conduct, job(10)), Some(100.0));
        let learned = teach(&mut conduct, 5, 500.0, flagged(AlertKind::MemoryLeak));
        assert_eq!(learned, [false, false, false, false, true]);
        assert_eq!(expected(&conduct, job(10)), Some(500.0));
    }

    #[test]
    fn a_user_at_the_limits_takes_under_200_kibibytes() {
        let runs = size_of::<Instance>() * (MOST_RUNS.next_power_of_two() + 2 * ENOUGH);
        let programs = 2 * size_of::<Key>() * Extent::MOST_PROGRAMS;
        let application = 2 * size_of::<Conduct>() + runs + programs;
        assert!(application * super::super::vetting::MOST_APPLICATIONS < 200 << 10);
    }
}
