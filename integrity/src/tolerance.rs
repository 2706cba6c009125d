//! How far beyond what is usual each gauge may go.
//!
//! A factor covers what differs from run to run and from node to node. A constant on top of it keeps
//! quiet about amounts that harm nobody.

use sord_profiles::{Baseline, Gauge, Marks};

const MIB: f32 = 1024.0 * 1024.0;

/// A short stretch may fall between two looks, and so be learned as none.
pub(crate) fn resolution(gauge: Gauge) -> f32 {
    match gauge {
        Gauge::Busy | Gauge::Silent | Gauge::Idle | Gauge::Asleep => 0.25,
        Gauge::Memory | Gauge::Processes | Gauge::Moved | Gauge::Flow => 0.0,
    }
}

/// The highest level that is normal for a job with this baseline.
pub(crate) fn beyond_baseline(
    gauge: Gauge,
    baseline: &Baseline,
    processors: u16,
    marks: Marks,
) -> f32 {
    let usual = baseline.extent.peaks[gauge].max(resolution(gauge) * baseline.reach);
    let workers = more_workers(baseline, processors);
    match gauge {
        Gauge::Memory => 1.5 * usual * workers + 24.0 * MIB,
        Gauge::Processes => 2.0 * usual * workers + 8.0 * baseline.reach,
        // To compute for longer than usual while reading and writing is progress, not a spin.
        Gauge::Busy if baseline.extent.computes => f32::INFINITY,
        // These count reference seconds, and a slow node must not take longer to tell.
        Gauge::Busy | Gauge::Silent => 2.0 * usual + 2.0 * marks.speed().min(1.0) as f32,
        Gauge::Idle | Gauge::Asleep => 2.0 * usual + 2.0,
        Gauge::Moved => 3.0 * usual * workers + 32.0 * MIB,
        // A warm cache is many times quicker than a disk.
        Gauge::Flow => 16.0 * usual * workers + 64.0 * MIB,
    }
}

/// How many times more workers a pool may have here than where the baseline was learned.
pub(crate) fn more_workers(baseline: &Baseline, processors: u16) -> f32 {
    (f32::from(processors) / f32::from(baseline.extent.processors.max(1))).max(1.0)
}

/// What a tree must pass, and for how many seconds, to be flagged by its own past alone.
///
/// That is much more than with a baseline, because a program's next phase may be unlike its last.
pub(crate) fn beyond_own_past(gauge: Gauge, usual: f32, processors: u16) -> Option<(f32, u32)> {
    match gauge {
        Gauge::Memory => Some((2.0 * usual + 64.0 * MIB, 10)),
        Gauge::Processes => Some((4.0 * usual + 32.0 + 4.0 * f32::from(processors), 2)),
        Gauge::Silent | Gauge::Idle => Some((10.0 * usual + 300.0, 1)),
        Gauge::Flow => Some((10.0 * usual + 64.0 * MIB, 10)),
        Gauge::Busy | Gauge::Asleep | Gauge::Moved => None,
    }
}
