//! Finding where a series does what it has not done before.
//!
//! The series is smoothed over three spans, so that a spike, a burst and a shift of level each stand
//! out in one. For each span the detector remembers which levels have been visited, and when. A value
//! is a change if it is far from all of them: above, below, or in a gap between. Nothing is assumed of
//! the series' distribution, and "far" is a part of its own range, so there is nothing to set.

use std::collections::VecDeque;

/// In samples.
const SPANS: [u32; 3] = [1, 4, 16];
/// How far from every known level a change is, as a part of their range.
const TOLERANCE: f64 = 0.07;
/// Levels that are closer than this part of the range are remembered as one.
const GRAIN: f64 = TOLERANCE / 10.0;
/// A level that has not been visited for this many samples is forgotten.
const MEMORY: u64 = 4096;
/// Nothing is a change until this many samples have been seen.
const LEARNING: u64 = 20;
/// Changes within this many samples of an onset belong to it.
const EPISODE: u64 = 64;

/// Causal, and bounded in memory.
#[derive(Debug, Clone)]
pub struct Detector {
    views: [View; SPANS.len()],
    samples: u64,
    onset: Option<u64>,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Change {
    /// Whether it starts an episode, and is not more of the last one.
    pub is_onset: bool,
    /// The number of samples of which `seen` is the moving average.
    pub span: u32,
    pub seen: f64,
    /// The known level that is closest to it.
    pub nearest: f64,
    pub lowest: f64,
    pub highest: f64,
}

/// The series, smoothed over one span.
#[derive(Debug, Clone)]
struct View {
    span: u32,
    average: f64,
    /// Averages become known a span late, or a shift would cover its own tracks as it builds up.
    recent: VecDeque<f64>,
    /// In ascending order.
    known: Vec<Level>,
}

#[derive(Debug, Clone, Copy)]
struct Level {
    value: f64,
    visited: u64,
}

impl Default for Detector {
    fn default() -> Self {
        Self { views: SPANS.map(View::new), samples: 0, onset: None }
    }
}

impl Detector {
    /// Takes the next sample. One that is not finite is skipped.
    pub fn observe(&mut self, value: f64) -> Option<Change> {
        if !value.is_finite() {
            return None;
        }
        self.samples += 1;
        let now = self.samples;
        let changes = self.views.each_mut().map(|view| view.observe(now, value));
        let change = changes.into_iter().flatten().next().filter(|_| now > LEARNING)?;
        let is_onset = self.onset.is_none_or(|onset| now - onset > EPISODE);
        if is_onset {
            self.onset = Some(now);
        }
        Some(Change { is_onset, ..change })
    }
}

impl View {
    fn new(span: u32) -> Self {
        Self { span, average: 0.0, recent: VecDeque::new(), known: Vec::new() }
    }

    fn observe(&mut self, now: u64, value: f64) -> Option<Change> {
        let weight = (now.min(self.span.into()) as f64).recip();
        self.average = self.average * (1.0 - weight) + value * weight;
        let change = self.judge(self.average);
        self.recent.push_back(self.average);
        if self.recent.len() >= self.span as usize
            && let Some(settled) = self.recent.pop_front()
        {
            self.remember(now, settled);
        }
        if now.is_multiple_of(EPISODE) {
            self.known.retain(|level| now - level.visited < MEMORY);
        }
        change
    }

    fn judge(&self, seen: f64) -> Option<Change> {
        let nearest = self.known[self.nearest(seen)?].value;
        let (lowest, highest) = (self.known.first()?.value, self.known.last()?.value);
        let change = Change { is_onset: false, span: self.span, seen, nearest, lowest, highest };
        ((seen - nearest).abs() > TOLERANCE * self.range()).then_some(change)
    }

    fn remember(&mut self, now: u64, value: f64) {
        let grain = GRAIN * self.range();
        match self.nearest(value).filter(|at| (self.known[*at].value - value).abs() <= grain) {
            Some(at) => self.known[at].visited = now,
            None => self.known.insert(self.place(value), Level { value, visited: now }),
        }
    }

    fn nearest(&self, value: f64) -> Option<usize> {
        let place = self.place(value);
        let distance = |at: &usize| (self.known[*at].value - value).abs();
        let around = place.saturating_sub(1)..self.known.len().min(place + 1);
        around.min_by(|a, b| distance(a).total_cmp(&distance(b)))
    }

    fn place(&self, value: f64) -> usize {
        self.known.partition_point(|level| level.value < value)
    }

    /// That of a constant series is not quite zero, so that rounding is no change.
    fn range(&self) -> f64 {
        let Some((low, high)) = self.known.first().zip(self.known.last()) else { return 0.0 };
        (high.value - low.value).max(1e-9 * high.value.abs())
    }
}

#[cfg(test)]
mod tests {
    use proptest::{collection::vec, prelude::*, test_runner::RngSeed};

    use super::*;

    /// The rows at which episodes start, once the series has had time to show its range.
    fn onsets(series: impl Iterator<Item = f64>) -> Vec<usize> {
        let mut detector = Detector::default();
        let is_onset = |(_, value): &(usize, f64)| {
            detector.observe(*value).is_some_and(|change| change.is_onset)
        };
        series.enumerate().filter(is_onset).map(|(row, _)| row).filter(|row| *row > 300).collect()
    }

    /// Evenly spread from 0 to 1.
    fn noise(row: u32) -> f64 {
        (f64::from(row) * 0.618_033_988_7).fract()
    }

    #[test]
    fn what_recurs_is_normal() {
        let daily_spike = |row| noise(row) + if row % 288 == 100 { 20.0 } else { 0.0 };
        assert_eq!(onsets((0..20_000).map(daily_spike)), [0; 0]);
        assert_eq!(onsets((0..1000).map(|_| 0.1)), [0; 0]);
    }

    #[test]
    fn a_spike_a_shift_within_the_range_and_a_level_in_a_gap_are_each_one_alert() {
        let spike = |row| noise(row) + if row == 900 { 1.0 } else { 0.0 };
        assert_eq!(onsets((0..2000).map(spike)), [900]);
        let shift = |row| if row < 900 { noise(row) } else { noise(row) / 2.0 };
        let shifted = onsets((0..2000).map(shift));
        assert!(matches!(shifted[..], [900..916]), "{shifted:?}");
        let gap = |row| if row == 900 { 5.0 } else { f64::from(row / 50 % 2 * 10) };
        assert_eq!(onsets((0..2000).map(gap)), [900]);
    }

    #[test]
    fn memory_is_bounded_and_the_distant_past_is_forgotten() {
        let mut detector = Detector::default();
        (0..100_000).for_each(|row| _ = detector.observe(f64::from(row)));
        assert!(detector.views.iter().all(|view| view.known.len() < 200));
        assert!(detector.observe(5.0).is_some_and(|change| change.lowest > 95_000.0));
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: RngSeed::Fixed(1),
            failure_persistence: None,
            ..ProptestConfig::with_cases(50)
        })]

        #[test]
        fn the_unit_does_not_matter(series in vec(0.0..100.0, 400..600), spike in 301..400_usize) {
            let spiked = || series.iter().enumerate().map(|(row, value)| {
                if row == spike { 500.0 } else { *value }
            });
            prop_assert_eq!(onsets(spiked()), onsets(spiked().map(|value| value * -1024.0)));
        }
    }
}
