//! Holding a job to a number of cores by pausing it whenever it has had more.

use std::time::Duration;

use sord_profiles::Cores;

#[derive(Debug, Default)]
pub(super) struct Throttle {
    limit: Option<Cores>,
    /// Core-seconds that it may still use.
    credit: f64,
}

impl Throttle {
    /// Processor time is counted in ticks of 10 ms, so a smaller debt may be only rounding.
    const TOLERANCE: f64 = 0.025;
    /// The most that a job can save up by waiting, in seconds at its limit.
    const BURST: f64 = 0.2;

    pub(super) fn set_limit(&mut self, limit: Option<Cores>) {
        // What it owed while it had no turn at all is not held against its turn.
        if self.limit.is_none_or(|limit| limit == Cores::ZERO) {
            self.credit = 0.0;
        }
        self.limit = limit;
    }

    pub(super) fn is_limited(&self) -> bool {
        self.limit.is_some()
    }

    /// Whether the job should be paused, after using `cpu` in the last `elapsed`.
    pub(super) fn should_pause(&mut self, elapsed: Duration, cpu: Duration, paused: bool) -> bool {
        let Some(limit) = self.limit.map(Cores::get) else { return false };
        self.credit += limit * elapsed.as_secs_f64() - cpu.as_secs_f64();
        self.credit = self.credit.min(limit * Self::BURST);
        self.credit < -Self::TOLERANCE || (paused && limit == 0.0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The cores that a job which wants `demand` gets over ten seconds.
    fn cores_had(limit: f64, demand: f64) -> f64 {
        let mut throttle = Throttle::default();
        throttle.set_limit(Some(Cores::about(limit)));
        let (tick, mut paused, mut total) = (Duration::from_millis(100), false, 0.0);
        for _ in 0..100 {
            let used = tick.mul_f64(if paused { 0.0 } else { demand });
            total += used.as_secs_f64();
            paused = throttle.should_pause(tick, used, paused);
        }
        total / 10.0
    }

    #[test]
    fn a_job_gets_the_lesser_of_its_limit_and_its_demand() {
        for (limit, demand) in [(0.5, 1.0), (1.0, 1.0), (1.0, 4.0), (2.0, 0.3), (0.0, 1.0)] {
            assert!(
                (cores_had(limit, demand) - f64::min(limit, demand)).abs() < 0.04,
                "{limit} {demand}"
            );
        }
    }
}
