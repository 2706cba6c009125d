//! What a node's own jobs have used.

use std::{
    collections::HashMap,
    time::{Duration, Instant},
};

use sord_profiles::Cores;
use sord_protocol::{AttemptId, Sample};

/// The processor time that this node's jobs have used, so that it is not taken for outside load.
#[derive(Debug, Default)]
pub(crate) struct JobMeter {
    ended: Duration,
    running: HashMap<AttemptId, Meter>,
}

#[derive(Debug)]
struct Meter {
    cpu: Duration,
    at: Instant,
    cores: f64,
}

impl JobMeter {
    pub(crate) fn started(&mut self, attempt: AttemptId, cores: Cores) {
        self.running
            .insert(attempt, Meter { cpu: Duration::ZERO, at: Instant::now(), cores: cores.get() });
    }

    pub(crate) fn sampled(&mut self, attempt: AttemptId, cpu: Duration) {
        if let Some(meter) = self.running.get_mut(&attempt) {
            let cores = cpu.saturating_sub(meter.cpu).as_secs_f64()
                / meter.at.elapsed().as_secs_f64().max(0.1);
            *meter = Meter { cpu, at: Instant::now(), cores };
        }
    }

    pub(crate) fn ended(&mut self, attempt: AttemptId, cpu: Duration) {
        self.ended += self.running.remove(&attempt).map_or(cpu, |meter| meter.cpu.max(cpu));
    }

    pub(crate) fn is_idle(&self) -> bool {
        self.running.is_empty()
    }

    /// Each job is taken to have kept its pace since its last sample.
    pub(crate) fn total(&self) -> Duration {
        let so_far = |meter: &Meter| {
            meter.cpu + meter.at.elapsed().min(Sample::LONGEST_GAP).mul_f64(meter.cores)
        };
        self.ended + self.running.values().map(so_far).sum::<Duration>()
    }
}
