//! The cores that a plan will have, as bookings and windows come and go.
//!
//! A forecast is made as if they were always there, in seconds of undisturbed work. This turns those
//! into seconds on the clock, so that a window which closes just after a job's likely end counts for
//! all of the chance that the job is still running.

/// So many seconds from now, so many cores. With no steps there are always all of them.
#[derive(Debug, Clone, Default, PartialEq)]
pub(crate) struct Supply(Vec<(f64, f64)>);

impl Supply {
    /// The steps must ascend from zero.
    pub(super) fn new(steps: impl IntoIterator<Item = (f64, f64)>) -> Self {
        Self(steps.into_iter().collect())
    }

    /// The cores that there are now, if they are known to be fewer than `all`.
    pub(super) fn cut_to(&self, all: f64) -> Option<f64> {
        self.0.first().map(|(_, cores)| *cores).filter(|cores| *cores < all)
    }

    /// How much of the next `seconds` counts as undisturbed, for jobs that want so many cores.
    pub(super) fn worked(&self, wanted: f64, seconds: f64) -> f64 {
        if self.0.is_empty() {
            return seconds;
        }
        let spells = self.spells(wanted).take_while(|(from, ..)| *from < seconds);
        spells.map(|(from, until, rate)| (until.min(seconds) - from) * rate).sum()
    }

    /// When they will have had that much. It is infinite if they never will.
    pub(super) fn elapsed(&self, wanted: f64, mut worked: f64) -> f64 {
        if self.0.is_empty() {
            return worked;
        }
        for (from, until, rate) in self.spells(wanted).filter(|(.., rate)| *rate > 0.0) {
            if worked <= (until - from) * rate {
                return from + worked / rate;
            }
            worked -= (until - from) * rate;
        }
        f64::INFINITY
    }

    fn spells(&self, wanted: f64) -> impl Iterator<Item = (f64, f64, f64)> {
        let ends = self.0.iter().skip(1).map(|(from, _)| *from).chain([f64::INFINITY]);
        self.0
            .iter()
            .zip(ends)
            .map(move |((from, cores), until)| (*from, until, (cores / wanted).min(1.0)))
    }
}
