//! When each job in a plan will end, as a distribution.
//!
//! The plan is played forward once, with every job taking its mean. That gives each job the time
//! that it loses to others. A job that takes over cores from one that ends also inherits the
//! variance of that ending. One that needs what several jobs hold waits for the last of them, which
//! is on average later than any one's mean. Its finish is then its own run time plus that uncertain
//! delay.
//!
//! A job that is late gives way to all that are not. So it holds others up only until it is due,
//! unless they also wait for its memory or its GPUs.

use std::{collections::VecDeque, f64::consts::PI};

use sord_profiles::{Calibration, Fit, Human, Moments, Remaining, logistic};

use super::{
    Supply,
    allot::{Capacity, Claim, Held, allot},
    booking::{Booking, Stage},
};
use crate::{Finish, Time};

/// The most seconds that pass before a node notices that a job is late.
const GIVING_WAY: f64 = 1.0;
/// A job that resumes from checkpoints is taken to be late only if its node fails in its last so many seconds.
const BEYOND_RECOVERY: f64 = 1800.0;

/// The distribution of the seconds until a job ends.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) struct Forecast<'a> {
    own: Remaining,
    /// Seconds of its estimate that it gets through in a second, with nothing ahead of it.
    rate: f64,
    delay: Delay,
    /// The seconds that its inputs take, beyond those that it would wait anyway.
    staging: f64,
    /// The chance that its node stays up for it.
    survival: f64,
    calibration: Calibration,
    supply: &'a Supply,
    /// The cores that it and those ahead of it would keep busy.
    wanted: f64,
}

/// A log-logistic time spent behind other jobs.
#[derive(Debug, Clone, Copy, PartialEq)]
struct Delay {
    median: f64,
    spread: f64,
    variance: f64,
}

struct Runner {
    index: usize,
    claim: Claim,
    /// Of the seconds of its estimate that it gets through ahead of others.
    turn: Option<Moments>,
    fit: Fit,
    left: f64,
    /// The part of its cores that it had, and the step in which it last had any.
    share: (f64, usize),
    inherited: Slip,
}

/// How a moment in the play differs from the real one.
#[derive(Debug, Clone, Copy, Default)]
struct Slip {
    /// The seconds by which the real one is later, on average.
    lag: f64,
    variance: f64,
}

/// A forecast for each of `bookings`, which come most urgent first. There is none for a job with
/// no estimate, or for one that would wait for such a job, nor always for one that is overdue.
pub(super) fn forecast<'a>(
    now: Time,
    capacity: &'a Capacity,
    bookings: &[&Booking],
) -> Vec<Option<Forecast<'a>>> {
    let mut queue = line_up(now, capacity, bookings);
    let mut held = Held::by(queue.iter().map(|runner| &runner.claim));
    let mut forecasts = vec![None; bookings.len()];
    let ahead = ahead_of(capacity, bookings);
    let (mut clock, mut last_ending) = (0.0, Slip::default());
    // The last of the endings since any job started, all of which the next to start has waited for.
    let mut awaited: Option<Slip> = None;

    let mut wanted = bookings.iter().filter(|booking| !booking.overdue).count();

    for step in 1.. {
        if wanted == 0 {
            break;
        }
        let grants = allot(capacity, held, queue.iter().map(|runner| &runner.claim));
        for grant in &grants {
            let runner = &mut queue[grant.index];
            let mut slip = last_ending;
            if let Some(gpus) = grant.starts {
                slip = awaited.unwrap_or_default();
                runner.claim.holds = Some(gpus);
                held.take(&runner.claim, gpus);
            }
            runner.take_share(grant.cores / runner.claim.cores, step, slip);
        }
        awaited.take_if(|_| grants.iter().any(|grant| grant.starts.is_some()));

        let seconds_left = |index: usize| queue[index].left / queue[index].rate(capacity);
        let ends = grants.iter().map(|grant| (grant.index, seconds_left(grant.index)));
        let Some((first, seconds)) = ends.min_by(|a, b| a.1.total_cmp(&b.1)) else { break };
        for grant in &grants {
            let runner = &mut queue[grant.index];
            runner.left -= seconds * runner.rate(capacity);
        }
        clock += seconds;

        let Some(ended @ Runner { turn: Some(turn), .. }) = queue.remove(first) else { break };
        held.give_back(&ended.claim);
        let rate = ended.fit.rate((capacity.cores / ended.claim.cores).min(1.0) * capacity.speed);
        let Slip { lag, variance } = ended.inherited;
        let delay = Delay::new(clock + lag - turn.mean / rate, variance);
        let Booking { remaining, calibration, overdue, saving, .. } = bookings[ended.index];
        wanted -= usize::from(!overdue);
        let (cores, staging) = ahead[ended.index];
        let exposed =
            if saving.is_some_and(|it| it.is_retried) { clock.min(BEYOND_RECOVERY) } else { clock };
        forecasts[ended.index] = remaining.map(|own| Forecast {
            own,
            rate,
            delay,
            staging: (staging - delay.median).max(0.0),
            survival: capacity.uptime.lasts(exposed),
            calibration: *calibration,
            supply: &capacity.supply,
            wanted: cores.min(capacity.cores),
        });
        last_ending = Slip { lag, variance: variance + turn.variance / rate.powi(2) };
        awaited =
            Some(awaited.map_or(last_ending, |earlier| last_ending.or_later(earlier, seconds)));
    }
    forecasts
}

/// For each job, the cores of all up to it, and the seconds until its inputs are here. The more urgent
/// transfers go first.
fn ahead_of(capacity: &Capacity, bookings: &[&Booking]) -> Vec<(f64, f64)> {
    let (mut cores, mut transfers) = (0.0, 0.0);
    let ahead = |booking: &&Booking| {
        cores += booking.cores.get();
        let Stage::Staging(size) = booking.stage else { return (cores, 0.0) };
        let own = capacity.staging.seconds(size, booking.bandwidth);
        transfers += own;
        // A small transfer is over before it is made to wait.
        (cores, capacity.staging.overhead + transfers.min(own * 10.0))
    };
    bookings.iter().map(ahead).collect()
}

fn line_up(now: Time, capacity: &Capacity, bookings: &[&Booking]) -> VecDeque<Runner> {
    let claims: Vec<Claim> =
        bookings.iter().map(|it| Claim::of(it, capacity).once_ready()).collect();
    let mut held = Held::by(&claims);
    let mut unstarted = claims.iter().filter(|claim| claim.holds.is_none());
    let all_can_start = unstarted.all(|claim| held.reserve(claim, capacity).is_some());
    let runner = |(index, (booking, claim)): (usize, (&&Booking, Claim))| {
        let due = booking.due().filter(|_| all_can_start && !booking.overdue);
        let seconds = due.map_or(f64::INFINITY, |due| due.since(now).as_secs_f64() + GIVING_WAY);
        let most = seconds * booking.fit.rate(capacity.speed);
        let turn = booking.remaining.map(|remaining| remaining.moments_up_to(most));
        let left = turn.map_or(f64::INFINITY, |turn| turn.mean);
        let (fit, share, inherited) = (booking.fit, (0.0, 0), Slip::default());
        Runner { index, claim, turn, fit, left, share, inherited }
    };
    bookings.iter().zip(claims).enumerate().map(runner).collect()
}

impl Claim {
    fn once_ready(mut self) -> Self {
        self.ready = true;
        self
    }
}

impl Runner {
    fn rate(&self, capacity: &Capacity) -> f64 {
        self.fit.rate(self.share.0 * capacity.speed)
    }

    fn take_share(&mut self, share: f64, step: usize, slip: Slip) {
        let before = if self.share.1 + 1 == step { self.share.0 } else { 0.0 };
        let gain = (share - before).max(0.0);
        self.inherited.lag += gain * slip.lag;
        self.inherited.variance += gain * slip.variance;
        self.share = (share, step);
    }
}

impl Slip {
    /// The later of this moment and one that the play had `seconds` before it, taking their
    /// difference as logistic. The variance is not let shrink, since run times have long tails.
    fn or_later(self, earlier: Self, seconds: f64) -> Self {
        let scale = ((self.variance + earlier.variance) * 3.0).sqrt().max(1e-9) / PI;
        let other = earlier.lag - seconds;
        let overlap = (-(self.lag - other).abs() / scale).exp();
        // An ending that is long past says nothing about the spread of this one.
        let weight = if other > self.lag { 1.0 } else { overlap };
        Self {
            lag: self.lag.max(other) + scale * overlap.ln_1p(),
            variance: self.variance + (earlier.variance - self.variance).max(0.0) * weight,
        }
    }
}

impl Forecast<'_> {
    /// The probability of ending within `seconds`, as its keeper's record corrects it.
    pub(super) fn within(&self, seconds: f64) -> f64 {
        self.calibration.apply(self.planned(seconds))
    }

    /// The probability of ending within `seconds`, by the plan alone.
    pub(super) fn planned(&self, seconds: f64) -> f64 {
        let worked = |seconds| self.supply.worked(self.wanted, seconds);
        self.survival * self.once_staged(worked(seconds) - worked(self.staging))
    }

    /// The seconds within which the job ends with the given probability.
    pub(super) fn quantile(&self, probability: f64) -> f64 {
        let planned = self.calibration.invert(probability) / self.survival;
        let staging = self.supply.worked(self.wanted, self.staging);
        self.supply.elapsed(self.wanted, staging + self.quantile_once_staged(planned.min(0.9999)))
    }

    /// Absent if it may never end.
    pub(super) fn finish(&self) -> Option<Finish> {
        let [p50, p90] = [0.5, 0.9].map(|odds| self.quantile(odds));
        p50.is_finite().then(|| Finish { p50: Human::seconds(p50).0, p90: Human::seconds(p90).0 })
    }

    /// The seconds that it is likely to spend on its inputs and behind other jobs.
    pub(super) fn wait(&self) -> f64 {
        let staging = self.supply.worked(self.wanted, self.staging);
        self.supply.elapsed(self.wanted, staging + self.delay.median)
    }

    /// It sums over quantiles of the narrower of the two parts, and takes the wider one exactly.
    fn once_staged(&self, seconds: f64) -> f64 {
        if self.delay.median == 0.0 {
            self.own.within(seconds * self.rate)
        } else if self.delay.variance > self.own.moments().variance / self.rate.powi(2) {
            expectation(|p| self.delay.within(seconds - self.own.quantile(p) / self.rate))
        } else {
            expectation(|p| self.own.within((seconds - self.delay.quantile(p)) * self.rate))
        }
    }

    fn quantile_once_staged(&self, probability: f64) -> f64 {
        let own = self.own.quantile(probability) / self.rate;
        if self.delay.median == 0.0 {
            return own;
        }
        let (mut low, mut high) = (0.0, 4.0 * (own + self.delay.quantile(probability)));
        for _ in 0..16 {
            let middle = f64::midpoint(low, high);
            if self.once_staged(middle) < probability { low = middle } else { high = middle }
        }
        high
    }
}

impl Delay {
    fn new(mean: f64, variance: f64) -> Self {
        if mean < 1e-6 {
            return Self { median: 0.0, spread: 0.0, variance: 0.0 };
        }
        let log_deviation = (variance / mean.powi(2)).ln_1p().sqrt();
        let spread = (log_deviation * 3f64.sqrt() / PI).clamp(1e-6, 0.8);
        Self { median: mean * (PI * spread).sin() / (PI * spread), spread, variance }
    }

    fn within(&self, seconds: f64) -> f64 {
        if seconds <= 0.0 { 0.0 } else { logistic((seconds / self.median).ln() / self.spread) }
    }

    fn quantile(&self, probability: f64) -> f64 {
        self.median * (probability / (1.0 - probability)).powf(self.spread)
    }
}

/// The mean of `value` over probabilities from 0 to 1, in equal steps of log-odds, which give the
/// upper tail the attention that a high confidence needs.
fn expectation(value: impl Fn(f64) -> f64) -> f64 {
    const LAST: i32 = 8;
    let mut below = 0.0;
    let mut sum = 0.0;
    for level in -3..=LAST {
        let above = if level == LAST { 1.0 } else { logistic(f64::from(level) + 0.5) };
        sum += (above - below) * value(logistic(level.into()));
        below = above;
    }
    sum
}
