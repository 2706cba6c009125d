//! What a replay can be asked for.

use std::{fmt, ops::RangeInclusive, str::FromStr};

use sord_profiles::Confidence;

use super::Faults;

#[derive(Debug, Clone, PartialEq)]
pub struct Options {
    pub nodes: usize,
    /// Each node has from one to this many cores.
    pub max_cores: u32,
    /// How many of the log's jobs are replayed, if it has as many.
    pub jobs: usize,
    /// The part of the pool's capacity that is in use after warm-up. Above 1 is overload.
    pub load: f64,
    pub seed: u64,
    pub policy: Policy,
    /// The least that a job asks for. The baselines take every job.
    pub confidence: Confidence,
    /// The baselines suffer none.
    pub faults: Faults,
    pub recovery: Recovery,
    /// See [`Tuning::stretch`](sord_protocol::Tuning::stretch). By default it suits the log.
    pub stretch: Option<u32>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Policy {
    /// The product.
    Sord,
    /// The best of eight nodes by speed times free share, which shares its cores equally.
    Spot,
    /// The same choice of node, which runs the earliest deadline first.
    SpotEdf,
    /// The product, with every query going to every node.
    Central,
}

/// What becomes of a job whose machine fails.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Recovery {
    /// It is lost.
    None,
    /// It is retried from zero.
    Restart,
    /// It is checkpointed at the default interval, and retried.
    Checkpoint,
}

#[derive(Debug, Clone, PartialEq, thiserror::Error)]
pub enum OptionsError {
    #[error("{option} must be from {} to {}", allowed.start(), allowed.end())]
    OutOfRange { option: &'static str, allowed: RangeInclusive<f64> },
    #[error("`{0}` is not a policy: choose sord, spot, spot-edf or central")]
    Policy(String),
    #[error("`{0}` is not a way to recover: choose none, restart or checkpoint")]
    Recovery(String),
    #[error("the log holds no job that ran")]
    NothingRan,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            nodes: 32,
            max_cores: 8,
            jobs: 25_000,
            load: 0.9,
            seed: 1,
            policy: Policy::Sord,
            confidence: Confidence::ANY,
            faults: Faults::default(),
            recovery: Recovery::None,
            stretch: None,
        }
    }
}

impl Options {
    pub(super) fn check(&self) -> Result<(), OptionsError> {
        let Faults { latency, loss, uptime, partitions, outage } = self.faults;
        let times = [uptime, partitions, Some(outage)].into_iter().flatten();
        within("nodes", self.nodes as f64, 1.0..=100_000.0)?;
        within("max-cores", self.max_cores.into(), 1.0..=1024.0)?;
        within("jobs", self.jobs as f64, 1.0..=20_000_000.0)?;
        within("load", self.load, 0.01..=100.0)?;
        within("stretch", self.stretch.unwrap_or(1).into(), 1.0..=1e6)?;
        within("the latency, in seconds,", latency.as_secs_f64(), 1e-6..=1.0)?;
        within("loss", loss, 0.0..=0.5)?;
        times.into_iter().try_for_each(|time| {
            within("each time of a fault, in seconds,", time.as_secs_f64(), 1.0..=1e10)
        })
    }
}

fn within(
    option: &'static str,
    value: f64,
    allowed: RangeInclusive<f64>,
) -> Result<(), OptionsError> {
    match allowed.contains(&value) {
        true => Ok(()),
        false => Err(OptionsError::OutOfRange { option, allowed }),
    }
}

impl Policy {
    pub const ALL: [Self; 4] = [Self::Sord, Self::Spot, Self::SpotEdf, Self::Central];
}

impl fmt::Display for Policy {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Sord => "sord",
            Self::Spot => "spot",
            Self::SpotEdf => "spot-edf",
            Self::Central => "central",
        })
    }
}

impl FromStr for Policy {
    type Err = OptionsError;

    fn from_str(text: &str) -> Result<Self, OptionsError> {
        let named = Self::ALL.into_iter().find(|policy| policy.to_string() == text);
        named.ok_or_else(|| OptionsError::Policy(text.into()))
    }
}

impl fmt::Display for Recovery {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&format!("{self:?}").to_lowercase())
    }
}

impl FromStr for Recovery {
    type Err = OptionsError;

    fn from_str(text: &str) -> Result<Self, OptionsError> {
        let named = [Self::None, Self::Restart, Self::Checkpoint]
            .into_iter()
            .find(|way| way.to_string() == text);
        named.ok_or_else(|| OptionsError::Recovery(text.into()))
    }
}
