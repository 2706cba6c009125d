//! Judging one gauge by nothing but its own past.
//!
//! The detector says when the gauge leaves its range. What it had reached until then is held as the
//! usual level for as long as it goes on climbing, so a slow leak does not become normal by degrees.

use sord_profiles::Gauge;

use crate::{Detector, tolerance};

/// A gauge that has set no new high for this many seconds has found its new level.
const SETTLED: u32 = 30;

#[derive(Debug)]
pub(crate) struct OwnPast {
    pub(crate) gauge: Gauge,
    processors: u16,
    detector: Detector,
    climb: Option<Climb>,
}

#[derive(Debug)]
struct Climb {
    usual: f32,
    highest: f32,
    since_highest: u32,
    /// The seconds that it has spent too high.
    excessive: u32,
}

impl OwnPast {
    pub(crate) fn new(gauge: Gauge, processors: u16) -> Option<Self> {
        tolerance::beyond_own_past(gauge, 0.0, processors)?;
        Some(Self { gauge, processors, detector: Detector::default(), climb: None })
    }

    /// Takes one level each second. Gives the usual level if this one is too far above it.
    pub(crate) fn observe(&mut self, level: f32) -> Option<f32> {
        let change = self.detector.observe(level.into());
        if let Some(rise) = change.filter(|change| change.span == 1 && change.seen > change.highest)
        {
            let usual = rise.highest as f32;
            self.climb.get_or_insert(Climb {
                usual,
                highest: usual,
                since_highest: 0,
                excessive: 0,
            });
        }
        self.climb.take_if(|climb| level <= climb.usual || climb.since_highest >= SETTLED);
        let climb = self.climb.as_mut()?;
        let is_highest = level > climb.highest;
        climb.highest = climb.highest.max(level);
        climb.since_highest = if is_highest { 0 } else { climb.since_highest + 1 };

        let (limit, patience) =
            tolerance::beyond_own_past(self.gauge, climb.usual, self.processors)?;
        // Memory that is taken once and kept is no leak.
        let counts = level > limit && (is_highest || self.gauge != Gauge::Memory);
        climb.excessive += u32::from(counts);
        (climb.excessive >= patience).then_some(climb.usual)
    }
}
