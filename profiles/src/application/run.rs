//! What one run used, on its node and in portable terms.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{AppId, Key, Signature, Traits};
use crate::{Bytes, Cores, Marks};

/// What an attempt's whole process tree used.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Usage {
    pub cpu: Duration,
    /// Wall time, less time paused or suspended.
    pub active: Duration,
    /// The part of that in which no thread wanted a processor.
    pub waiting: Duration,
    /// How many threads wanted one, on average over the rest. Zero if that was never seen.
    pub parallelism: Cores,
    pub peak_memory: Bytes,
    pub peak_threads: u32,
    /// Read from and written to disks.
    pub read: Bytes,
    pub written: Bytes,
}

/// A kind of processor, by the hash of its name.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct CpuModel(u32);

/// A run as it would have gone on idle reference cores.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Measure {
    pub log_seconds: f32,
    pub end: End,
    /// The part of the time that it computed.
    pub cpu_share: f32,
    pub model: CpuModel,
    pub memory: Bytes,
    pub io: Bytes,
    pub threads: u32,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum End {
    Finished,
    /// It ended by itself with an error, perhaps long before its work was done.
    Failed,
    /// It was killed or cancelled, so it takes at least this long.
    Stopped,
}

/// One run in an application's profile.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Run {
    /// Its job's id.
    pub id: u64,
    pub signature: Signature,
    pub measure: Measure,
    /// Seconds on the keeper's clock.
    pub ended: f64,
    /// Whether it ended within its 90% bound, if it had one and ran to its end.
    pub within_bound: Option<bool>,
}

/// A run as other users and nodes may know it: with no user, name, arguments or time of day.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct SharedRun {
    pub id: u64,
    pub application: AppId,
    pub input: Bytes,
    pub cores: Cores,
    pub measure: Measure,
}

impl CpuModel {
    pub fn named(name: &str) -> Self {
        Self(Key::of([name]).0 as u32)
    }
}

impl Measure {
    /// Time spent ready to run while others had the processor is neither computing nor waiting, so
    /// a run on a crowded node teaches the same as one on an idle node.
    pub fn new(usage: &Usage, end: End, cores: Cores, (marks, model): (Marks, CpuModel)) -> Self {
        let width = usage.parallelism.max(Cores::ONE).min(cores).get().max(0.001);
        let computing = usage.cpu.as_secs_f64() * marks.speed() / width;
        let seconds = (computing + usage.waiting.as_secs_f64()).clamp(0.001, 1e10);
        Self {
            log_seconds: seconds.ln() as f32,
            end,
            cpu_share: (computing / seconds).min(1.0) as f32,
            model,
            memory: usage.peak_memory,
            io: usage.read + usage.written,
            threads: usage.peak_threads,
        }
    }

    pub fn seconds(&self) -> f32 {
        self.log_seconds.exp()
    }

    /// For a run that had got through `seconds` before this part of it.
    #[must_use]
    pub fn after(self, seconds: f32) -> Self {
        if seconds > 0.0 {
            Self { log_seconds: (self.seconds() + seconds).ln(), ..self }
        } else {
            self
        }
    }

    /// Takes this for the sum of so many `runs`, and gives their mean with the `earlier` ones.
    pub fn pooled(self, runs: u32, earlier: Option<(Self, u32)>) -> (Self, u32) {
        let (mean, before) = earlier.unwrap_or((self, 0));
        let (new, old) = (self.log_seconds.exp(), mean.log_seconds.exp() * before as f32);
        let count = before + runs;
        let pooled = Self {
            log_seconds: ((new + old) / count as f32).ln(),
            cpu_share: ((new * self.cpu_share + old * mean.cpu_share) / (new + old)).min(1.0),
            memory: self.memory.max(mean.memory),
            io: (self.io + mean.io.scaled(before.into())).scaled(f64::from(count).recip()),
            ..self
        };
        (pooled, count)
    }

    /// A finished run of which only the time is known.
    pub fn logged(seconds: f64) -> Self {
        let usage = Usage { cpu: Duration::from_secs_f64(seconds), ..Usage::default() };
        Self::new(&usage, End::Finished, Cores::ONE, (Marks::REFERENCE, CpuModel::default()))
    }
}

impl Run {
    pub fn new(id: u64, signature: Signature, measure: Measure, ended: f64) -> Self {
        Self { id, signature, measure, ended, within_bound: None }
    }

    pub(crate) fn traits(&self) -> &Traits {
        &self.signature.traits
    }

    /// A run that failed or was stopped says more of its user than of its application.
    pub fn shared(&self) -> Option<SharedRun> {
        let Traits { application, input, cores, .. } = *self.traits();
        let application = application.filter(|_| self.measure.end == End::Finished)?;
        Some(SharedRun { id: self.id, application, input, cores, measure: self.measure })
    }
}

impl SharedRun {
    /// Of each application, on each node.
    pub const MOST_KEPT: usize = 8;

    /// There is none for nonsense, which a peer may send.
    pub(crate) fn to_run(self) -> Option<Run> {
        let Self { id, application, input, cores, measure } = self;
        let is_sound = measure.log_seconds.abs() < 25.0
            && (0.0..=1.0).contains(&measure.cpu_share)
            && measure.end == End::Finished;
        is_sound
            .then(|| Run::new(id, Signature::anonymous(application, input, cores), measure, 0.0))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn seconds_at_twice_the_speed(cores: f64, usage: Usage) -> f32 {
        let node = (Marks(2000), CpuModel::default());
        Measure::new(&usage, End::Finished, Cores::about(cores), node).log_seconds.exp().round()
    }

    #[test]
    fn a_run_is_restated_for_idle_reference_cores() {
        let (ten, crowded) = (Duration::from_secs(10), Duration::from_secs(99));
        let serial = Usage { cpu: ten, active: crowded, ..Usage::default() };
        let parallel = Usage { parallelism: Cores::whole(4), ..serial };
        let asleep = Usage { waiting: ten, active: ten, ..Usage::default() };
        for (cores, usage, seconds) in [
            (1.0, serial, 20.0),
            (4.0, serial, 20.0),
            (0.5, serial, 40.0),
            (2.0, parallel, 10.0),
            (8.0, parallel, 5.0),
            (1.0, asleep, 10.0),
        ] {
            assert_eq!(seconds_at_twice_the_speed(cores, usage), seconds, "{cores}: {usage:?}");
        }
    }
}
