//! From each node's bid on one task to the odds of a whole array.
//!
//! Tasks run in waves, one to a lane. What is not known of a task's length is taken to hold for all
//! of them alike, so a long array gains nothing from averaging. The last wave also waits for the
//! slowest of its tasks.

use sord_profiles::{Confidence, Cores, Estimate, Human, bisect};

use crate::{Answer, Ask, Bid, Decline, Finish, Reason, Tally};

/// The seconds that it takes to start a task, and the part of a lane's time between its batches.
const OVERHEAD: (f64, f64) = (0.001, 0.03);
/// So many batches are open at once, at most.
const MOST_LANES: u32 = 4096;

#[derive(Debug)]
pub(in crate::keeper) struct Outlook<'a> {
    ask: &'a Ask,
    nodes: Vec<Lanes>,
}

/// One node's lanes.
#[derive(Debug)]
struct Lanes {
    /// Its place in the tally.
    answer: usize,
    count: u32,
    /// Seconds of the estimate that each gets through in a second.
    rate: f64,
    /// The seconds before the first task can begin.
    delay: f64,
    /// The part of the time that other promises leave.
    free: f64,
}

impl<'a> Outlook<'a> {
    /// The best bids come first, and get lanes until there are `most`.
    pub(in crate::keeper) fn new(ask: &'a Ask, tally: &Tally, most: u32) -> Self {
        let mut left = most.min(ask.needs.tasks).min(MOST_LANES);
        let lanes = |(answer, Answer { verdict, .. }): (usize, &Answer)| {
            let lanes = Lanes::of(answer, verdict.as_ref().ok()?, ask)?;
            let count = lanes.count.min(left);
            left -= count;
            (count > 0).then_some(Lanes { count, ..lanes })
        };
        Self { ask, nodes: tally.answers.iter().enumerate().filter_map(lanes).collect() }
    }

    /// Puts the whole array's figures in every bid, with each node's part of the tasks. If the odds
    /// are too poor, every node declines.
    pub(in crate::keeper) fn apply(&self, tally: &mut Tally) {
        let (finish, confidence) = (self.finish(), self.confidence());
        let wanted = self.ask.confidence;
        let refusal = confidence.filter(|odds| *odds < wanted).map(|odds| {
let tasks = self.ask.needs.tasks;
let detail = match finish.map(|finish| Human(finish.p50)) {
  Some(median) => format!("the pool would finish {tasks} tasks in about {median}: {odds} sure, needs {wanted}"),
  None => "no node has any time free before the deadline".into(),
};
            let earliest = self.seconds(wanted.get()).map(|it| Human::seconds(it * 1.02).0);
            Decline { earliest, ..Decline::new(Reason::Deadline, detail) }
        });
        for answer in &mut tally.answers {
            match (&mut answer.verdict, &refusal) {
                (Ok(_), Some(refusal)) => answer.verdict = Err(refusal.clone()),
                (Ok(bid), None) => *bid = Bid { finish, confidence, lanes: 0, ..*bid },
                (Err(_), _) => {}
            }
        }
        let total: f64 = self.nodes.iter().map(Lanes::throughput).sum();
        let (mut so_far, mut dealt) = (0.0, 0);
        for lanes in &self.nodes {
            so_far += lanes.throughput() / total;
            let tasks = (so_far * f64::from(self.ask.needs.tasks)).round() as u32 - dealt;
            dealt += tasks;
            if let Ok(bid) = &mut tally.answers[lanes.answer].verdict {
                (bid.lanes, bid.tasks) = (lanes.count, tasks);
            }
        }
    }

    fn finish(&self) -> Option<Finish> {
        let [p50, p90] = [self.seconds(0.5)?, self.seconds(0.9)?].map(|it| Human::seconds(it).0);
        Some(Finish { p50, p90 })
    }

    fn confidence(&self) -> Option<Confidence> {
        let (estimate, seconds) = (self.ask.needs.founded()?, self.ask.deadline?.as_secs_f64());
        let planned = bisect(0.0, 1.0, |odds| !self.is_done(estimate, odds, seconds));
        let odds = estimate.calibration.apply(planned).min(Bid::SUREST);
        Some(Confidence::of((odds * 1000.0).floor() / 1000.0))
    }

    /// The time within which all tasks end, with these odds.
    fn seconds(&self, odds: f64) -> Option<f64> {
        let estimate = self.ask.needs.founded().filter(|_| !self.nodes.is_empty())?;
        let planned = estimate.calibration.invert(odds.min(Bid::SUREST));
        Some(bisect(-7.0, 21.0, |log| self.is_done(estimate, planned, log.exp())).exp())
    }

    /// Whether all tasks end within `seconds`, if they take what they stay within at these odds.
    fn is_done(&self, estimate: &Estimate, odds: f64, seconds: f64) -> bool {
        let width: u32 = self.nodes.iter().map(|lanes| lanes.count).sum();
        let length = |odds| estimate.runtime.quantile(odds) + OVERHEAD.0;
        let (usual, slowest) = (length(odds), length(odds.powf(f64::from(width).recip())));
        let tasks = |lanes: &Lanes| {
            let time = (seconds - lanes.delay).min(seconds * lanes.free) * lanes.rate;
            (((time - slowest) / usual).floor() + 1.0).max(0.0) * f64::from(lanes.count)
        };
        self.nodes.iter().map(tasks).sum::<f64>() >= f64::from(self.ask.needs.tasks)
    }
}

impl Lanes {
    /// There are none on a node that cannot tell when a task of known length would end.
    fn of(answer: usize, bid: &Bid, ask: &Ask) -> Option<Self> {
        let (speed, count) = (bid.marks.speed(), bid.lanes);
        let (rate, delay) = match ask.needs.founded() {
            Some(estimate) => {
                let rate = estimate.fit(bid.model).rate(speed);
                let alone = estimate.runtime.quantile(estimate.calibration.invert(0.5)) / rate;
                (rate, (bid.finish?.p50.as_secs_f64() - alone).max(0.0))
            }
            None => (speed, 0.0),
        };
        let cores = Cores::about(f64::from(count) * ask.needs.cores.get());
        let free = ask.deadline.map_or(1.0, |deadline| bid.free_part(deadline, cores));
        (free > 0.0).then_some(Self { answer, count, rate: rate * (1.0 - OVERHEAD.1), delay, free })
    }

    fn throughput(&self) -> f64 {
        f64::from(self.count) * self.rate * self.free
    }
}
