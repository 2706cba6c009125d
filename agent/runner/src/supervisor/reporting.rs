//! Which samples are worth waking the agent for.

use std::time::{Duration, Instant};

use sord_protocol::Sample;

/// The most often that a sample is sent.
pub(super) const SAMPLE: Duration = Duration::from_millis(500);
/// With a look that comes late, this is still within [`Sample::LONGEST_GAP`].
const SELDOM: Duration = Duration::from_secs(3);
/// For a job that uses less than [`LIGHT`] of a core, and so is in nobody's way.
const HARDLY_EVER: Duration = Duration::from_secs(30);
const LIGHT: f64 = 0.005;
/// Until then, the plan's idea of a job's progress is behind by at most this part of its age.
const LAG: f64 = 0.02;

#[derive(Debug)]
pub(super) struct Reported {
    sample: Sample,
    at: Instant,
    /// The cores that the job was using.
    cores: f64,
}

impl Reported {
    pub(super) fn new(earlier: Option<&Self>, sample: Sample, at: Instant) -> Self {
        Self { sample, at, cores: earlier.map_or(0.0, |earlier| earlier.cores_until(sample, at)) }
    }

    pub(super) fn age(&self, now: Instant) -> Duration {
        now - self.at
    }

    /// Whether a job of this `age` no longer goes on as it did, or has not been heard of for long.
    pub(super) fn is_outdated_by(&self, sample: Sample, now: Instant, age: Duration) -> bool {
        let (before, after) = (self.sample.memory.0, sample.memory.0);
        let is_light = self.cores_until(sample, now) < LIGHT && age > SELDOM;
        let period =
            if is_light { (age / 2).min(HARDLY_EVER) } else { age.mul_f64(LAG).min(SELDOM) };
        self.age(now) >= period
            || sample.held != self.sample.held
            || before.abs_diff(after) > before / 32
            || (self.cores_until(sample, now) - self.cores).abs() > 0.1
    }

    fn cores_until(&self, sample: Sample, at: Instant) -> f64 {
        let elapsed = (at - self.at).max(SAMPLE / 10);
        sample.cpu.saturating_sub(self.sample.cpu).div_duration_f64(elapsed)
    }
}

#[cfg(test)]
mod tests {
    use sord_profiles::Bytes;

    use super::*;

    #[test]
    fn a_steady_job_is_reported_seldom_and_a_change_at_once() {
        let (start, hour) = (Instant::now(), Duration::from_secs(3600));
        let at = |seconds| start + Duration::from_secs(seconds);
        let sample = |cpu, mib| Sample {
            cpu: Duration::from_millis(cpu),
            memory: Bytes::mib(mib),
            ..Sample::default()
        };
        let first = Reported::new(None, sample(0, 100), at(0));
        let steady = Reported::new(Some(&first), sample(1000, 100), at(1));

        assert!(!steady.is_outdated_by(sample(2000, 101), at(2), hour));
        assert!(steady.is_outdated_by(sample(4000, 100), at(4), hour));
        assert!(steady.is_outdated_by(sample(2000, 100), at(2), Duration::from_secs(10)));
        assert!(steady.is_outdated_by(sample(1500, 100), at(2), hour));
        assert!(steady.is_outdated_by(sample(2000, 110), at(2), hour));
    }
}
