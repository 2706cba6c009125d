//! What a node's processors have been doing of late.

use std::{
    collections::VecDeque,
    sync::{Mutex, MutexGuard, PoisonError},
    time::{Duration, Instant},
};

use serde::{Deserialize, Serialize};
use sord_profiles::Cores;

const REMEMBERED: Duration = Duration::from_secs(300);

/// The cores that were busy, so many seconds ago.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Spot {
    pub(crate) ago: f32,
    pub(crate) jobs: f32,
    pub(crate) outside: f32,
}

/// The latest readings: when, the processor time of all jobs so far, and the outside load.
#[derive(Debug, Default)]
pub(crate) struct SpotLoad(Mutex<VecDeque<(Instant, Duration, Cores)>>);

impl SpotLoad {
    pub(crate) fn note(&self, jobs: Duration, outside: Cores) {
        let mut readings = self.readings();
        while readings.pop_front_if(|(at, ..)| at.elapsed() > REMEMBERED).is_some() {}
        readings.push_back((Instant::now(), jobs, outside));
    }

    pub(crate) fn spots(&self) -> Vec<Spot> {
        let mut readings = self.readings();
        let pairs = readings.make_contiguous().array_windows();
        let spots = pairs.map(|[(before, earlier, _), (at, jobs, outside)]| Spot {
            ago: at.elapsed().as_secs_f32(),
            jobs: jobs.saturating_sub(*earlier).div_duration_f32(*at - *before),
            outside: outside.get() as f32,
        });
        spots.collect()
    }

    fn readings(&self) -> MutexGuard<'_, VecDeque<(Instant, Duration, Cores)>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
