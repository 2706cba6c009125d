//! What a job is expected to need, in terms that any node can apply to itself.

use std::{fmt, time::Duration};

use serde::{Deserialize, Serialize};

use crate::{AppId, Bytes, Calibration, CpuModel, Distribution, Measure};

/// The scale of the log-logistic prior around a declared run time. Nine runs in ten take at most
/// 1.39 times what was declared, and 99 in 100 at most twice.
const DECLARED_SPREAD: f64 = 0.15;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Estimate {
    /// Wall time on as many idle reference cores as the job asks for.
    pub runtime: Distribution,
    /// The one figure whose ratio to the real time is expected to be nearest to 1.
    pub typical: f32,
    pub basis: Basis,
    /// How many runs of the application it rests on.
    pub runs: u32,
    /// The part of the run time that a faster processor shortens. The rest is waiting.
    pub cpu_share: f32,
    /// The log of how much longer than their marks suggest the application computes on these.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub corrections: Vec<(CpuModel, f32)>,
    /// The peak to plan for. It is never a limit.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub memory: Option<Bytes>,
    /// How the keeper's record corrects the odds that a plan gives.
    #[serde(default, skip_serializing_if = "Calibration::is_neutral")]
    pub calibration: Calibration,
    /// Names the application while no run of it is known, so that nodes which know some can tell.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub seeking: Option<AppId>,
}

/// Where an estimate comes from.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Basis {
    /// Earlier runs of the application, weighed against anything that was declared.
    History,
    /// The user's `--runtime`, with the prior spread.
    Declared,
    /// The user's other applications. It is good enough to plan around, and not to promise on.
    Guess,
}

/// How fast one job runs on one node.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Fit {
    /// The seconds that a second of its estimate takes to compute on a core of 1000 marks.
    computing: f64,
    waiting: f64,
}

impl Estimate {
    /// The prior whose median is what the user declared.
    pub fn declared(runtime: Duration) -> Self {
        Self {
            runtime: Distribution::log_logistic(runtime.as_secs_f64(), DECLARED_SPREAD),
            typical: runtime.as_secs_f32(),
            basis: Basis::Declared,
            runs: 0,
            cpu_share: 1.0,
            corrections: Vec::new(),
            memory: None,
            calibration: Calibration::default(),
            seeking: None,
        }
    }

    /// For a run that is expected to go as this one did.
    pub fn measured(run: &Measure) -> Self {
        let declared = Self::declared(Duration::from_secs_f32(run.log_seconds.exp()));
        Self { basis: Basis::History, cpu_share: run.cpu_share, ..declared }
    }

    /// For so many runs in a row, which all go alike.
    #[must_use]
    pub fn times(mut self, runs: f64) -> Self {
        self.runtime.log_seconds.iter_mut().for_each(|log| *log += runs.ln() as f32);
        self.typical *= runs as f32;
        self
    }

    /// Whether it can be planned with. One that came from a peer may be anything.
    pub fn is_sound(&self) -> bool {
        self.runtime.is_sound()
            && (0.0..=1.0).contains(&self.cpu_share)
            && self.calibration.is_sound()
            && self.corrections.len() <= 16
            && self.corrections.iter().all(|(_, log)| log.abs() <= 3.0)
    }

    /// Whether a confidence may be stated on it.
    pub fn is_founded(&self) -> bool {
        self.basis != Basis::Guess
    }

    pub fn fit(&self, model: CpuModel) -> Fit {
        let correction = self.corrections.iter().find(|(known, _)| *known == model);
        let factor = correction.map_or(1.0, |(_, log)| log.exp());
        Fit { computing: (self.cpu_share * factor).into(), waiting: (1.0 - self.cpu_share).into() }
    }
}

impl Fit {
    /// For a job of which nothing is known.
    pub const CPU_BOUND: Self = Self { computing: 1.0, waiting: 0.0 };

    /// For a job that stands still for `part` as long again as it runs.
    #[must_use]
    pub fn slowed(self, part: f64) -> Self {
        Self { computing: self.computing * (1.0 + part), waiting: self.waiting * (1.0 + part) }
    }

    /// The seconds of its estimate that the job gets through in a second, if each of the cores that
    /// it asked for gives it `speed` reference cores.
    pub fn rate(self, speed: f64) -> f64 {
        1.0 / (self.computing / speed.max(1e-9) + self.waiting)
    }
}

impl fmt::Display for Basis {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::History => "history",
            Self::Declared => "declared",
            Self::Guess => "none",
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_prior_has_the_stated_spread() {
        let estimate = Estimate::declared(Duration::from_secs(100));
        let rounded = |probability| estimate.runtime.quantile(probability).round();
        assert_eq!([rounded(0.5), rounded(0.9), rounded(0.99)], [100.0, 139.0, 199.0]);
    }

    #[test]
    fn a_fast_node_shortens_computing_and_not_waiting() {
        let declared = Estimate::declared(Duration::from_secs(1));
        let rate = |cpu_share| {
            Estimate { cpu_share, ..declared.clone() }.fit(CpuModel::named("any")).rate(4.0)
        };
        assert_eq!([rate(1.0), rate(0.5), rate(0.0)], [4.0, 1.6, 1.0]);
    }
}
