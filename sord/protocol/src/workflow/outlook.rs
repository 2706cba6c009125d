//! The odds of a whole workflow, from playing it forward.
//!
//! It is played once with each task at its median, by the same [`Mapping`] that places real tasks. That
//! schedule is then replayed with other run times. Half of a task's luck is its own, and half is shared by
//! all, so a wide workflow gains little from averaging.

use std::{cmp::Reverse, collections::BinaryHeap, sync::Arc, time::Duration};

use rand::{RngExt, SeedableRng, rngs::Xoshiro256PlusPlus};
use sord_profiles::{Basis, Bytes, Calibration, Confidence, Human, NodeName, logistic};
use sord_trust::NodeId;

use super::{Course, Mapping, Record, Stage};
use crate::{Bid, Digest, Ending, Finish, Product, Time};

/// The seconds from one task's end to the start of the next.
const OVERHEAD: f64 = 0.01;
/// What a task's named outputs are taken to weigh, until they have been made.
const UNKNOWN_SIZE: Bytes = Bytes::mib(1);
/// A larger workflow is replayed less often, so that about this many tasks are played in all.
const TASKS_REPLAYED: usize = 400_000;
const REPLAYS: (usize, usize) = (8, 400);

#[derive(Debug)]
pub(crate) struct Outlook {
    /// In the order in which they start.
    runs: Vec<Run>,
    copies: Vec<Copying>,
    /// The seconds after which each task ends, as planned.
    ends: Vec<f64>,
    /// The median of the logs of the replays' lengths, and the scale of a logistic curve through their ninth decile.
    spread: (f64, f64),
    /// The weakest of any task's.
    pub(crate) basis: Basis,
    calibration: Calibration,
}

#[derive(Debug)]
struct Run {
    task: u32,
    hosts: Vec<usize>,
    /// The task whose end made room for it.
    behind: Option<u32>,
    earliest: f64,
    /// The seconds that do not depend on its luck, and those that do.
    fixed: f64,
    own: f64,
}

/// Where and when a workflow's tasks are expected to run. Times are counted from now.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Schedule {
    pub tasks: Vec<Assignment>,
    pub copies: Vec<Copying>,
}

#[derive(Debug, Clone, PartialEq)]
pub struct Assignment {
    pub task: Arc<str>,
    pub nodes: Vec<NodeName>,
    /// Absent where a run time is only a guess.
    pub span: Option<(Duration, Duration)>,
    pub due: Option<Duration>,
}

#[derive(Debug, Clone, PartialEq)]
pub struct Copying {
    /// Whose files they are.
    pub task: Arc<str>,
    /// The node that makes them. With none, they are the task's inputs, and come from the keeper.
    pub from: Option<NodeName>,
    pub to: NodeName,
    pub size: Option<Bytes>,
}

/// A workflow in mid-play.
struct Play {
    course: Course,
    mapping: Mapping,
    keeper: NodeId,
    /// How far off the deadline was for which the hosts have bid.
    horizon: Duration,
    pending: BinaryHeap<Reverse<(Time, u32, usize)>>,
    makers: Vec<Option<usize>>,
    runs: Vec<Run>,
    copies: Vec<Copying>,
}

impl Outlook {
    /// For all that has yet to succeed. The bids were for a deadline this far off, and the workflow is this old.
    pub(crate) fn new(
        (course, mapping): (&Course, &Mapping),
        keeper: NodeId,
        (horizon, age): (Duration, Duration),
    ) -> Self {
        let graph = course.graph().clone();
        let (pending, runs, copies) = Default::default();
        let makers = vec![None; graph.steps().len()];
        let mut play = Play {
            course: course.clone(),
            mapping: mapping.clone(),
            keeper,
            horizon,
            pending,
            makers,
            runs,
            copies,
        };
        play.run(age);
        let estimates = || {
            play.runs
                .iter()
                .filter(|run| !graph.needs(run.task).is_service())
                .map(|run| course.appraisal.estimate(run.task))
        };
        let has = |basis| estimates().any(|estimate| estimate.basis == basis);
        let basis = [Basis::Guess, Basis::Declared]
            .into_iter()
            .find(|basis| has(*basis))
            .unwrap_or(Basis::History);
        let calibration =
            estimates().next().map(|estimate| estimate.calibration).unwrap_or_default();
        let Play { runs, copies, .. } = play;
        let mut outlook =
            Self { runs, copies, ends: Vec::new(), spread: (0.0, 0.0), basis, calibration };
        outlook.ends = outlook.replay(course, |_| 1.0);
        outlook.spread = outlook.sample(course);
        outlook
    }

    /// There is none if any task's run time is only a guess.
    pub(crate) fn finish(&self) -> Option<Finish> {
        Some(Finish { p50: self.within(0.5)?, p90: self.within(0.9)? })
    }

    /// The time within which it ends with these odds.
    pub(crate) fn within(&self, odds: f64) -> Option<Duration> {
        let planned =
            self.calibration.invert(odds.clamp(0.01, Bid::SUREST)).clamp(1e-6, 1.0 - 1e-6);
        let log = self.spread.0 + self.spread.1 * (planned / (1.0 - planned)).ln();
        (self.basis != Basis::Guess).then(|| Human::seconds(log.exp()).0)
    }

    pub(crate) fn confidence(&self, deadline: Duration) -> Option<Confidence> {
        let planned = logistic((deadline.as_secs_f64().ln() - self.spread.0) / self.spread.1);
        let odds = self.calibration.apply(planned).min(Bid::SUREST);
        (self.basis != Basis::Guess).then(|| Confidence::of((odds * 1000.0).floor() / 1000.0))
    }

    /// For each task, the part of the time up to the deadline within which it is to end. So every path gets
    /// its share of the slack.
    pub(crate) fn shares(&self) -> Vec<f32> {
        let length = self.ends.iter().copied().fold(OVERHEAD, f64::max);
        self.ends.iter().map(|end| if *end > 0.0 { (end / length) as f32 } else { 1.0 }).collect()
    }

    /// The host of each task, by its place.
    pub(crate) fn hosts(&self) -> impl Iterator<Item = usize> {
        self.runs.iter().flat_map(|run| run.hosts.iter().copied())
    }

    pub(crate) fn schedule(
        self,
        course: &Course,
        mapping: &Mapping,
        deadline: Option<Duration>,
    ) -> Schedule {
        let shares = self.shares();
        let assign = |run: &Run| {
            let end = self.ends[run.task as usize];
            let span = (Human::seconds(end - run.own).0, Human::seconds(end).0);
            Assignment {
                task: course.graph().step(run.task).name.clone(),
                nodes: run.hosts.iter().map(|host| mapping.host(*host).name.clone()).collect(),
                span: (self.basis != Basis::Guess).then_some(span),
                due: deadline.map(|deadline| deadline.mul_f32(shares[run.task as usize])),
            }
        };
        Schedule { tasks: self.runs.iter().map(assign).collect(), copies: self.copies }
    }

    /// When each task ends, if it takes so many times its median.
    fn replay(&self, course: &Course, mut factor: impl FnMut(u32) -> f64) -> Vec<f64> {
        let mut ends = vec![0.0; course.graph().steps().len()];
        for run in &self.runs {
            let before = course.graph().step(run.task).after.iter().chain(&run.behind);
            let start = before.map(|earlier| ends[*earlier as usize]).fold(run.earliest, f64::max);
            ends[run.task as usize] = start + run.fixed + run.own * factor(run.task);
        }
        ends
    }

    /// The same workflow always has the same luck, so that a quote holds when it is taken up.
    fn sample(&self, course: &Course) -> (f64, f64) {
        let replays = (TASKS_REPLAYED / self.runs.len().max(1)).clamp(REPLAYS.0, REPLAYS.1);
        let mut rng = Xoshiro256PlusPlus::seed_from_u64(0);
        let log_odds = |odds: f64| (odds / (1.0 - odds)).ln();
        let level = |replay: usize| log_odds((replay as f64 + 0.5) / replays as f64);
        let log_length = |replay| {
            let factor = |task| {
                let luck =
                    (level(replay) + log_odds(rng.random_range(1e-4..1.0 - 1e-4))) / 2_f64.sqrt();
                course.appraisal.estimate(task).runtime.at_log_odds(luck)
                    / course.appraisal.median(task).max(1e-6)
            };
            self.replay(course, factor).into_iter().fold(OVERHEAD, f64::max).ln()
        };
        let mut lengths: Vec<f64> = (0..replays).map(log_length).collect();
        lengths.sort_by(f64::total_cmp);
        let (median, high) =
            (lengths[(replays - 1) / 2].midpoint(lengths[replays / 2]), replays * 9 / 10);
        (median, ((lengths[high] - median) / level(high)).max(0.01))
    }
}

impl Play {
    fn run(&mut self, age: Duration) {
        let graph = self.course.graph().clone();
        self.mapping.vacate_all();
        for task in graph
            .tasks()
            .filter(|task| matches!(self.course.stage(*task), Stage::Out | Stage::Serving(..)))
            .collect::<Vec<_>>()
        {
            self.course.set_stage(task, Stage::Waiting);
        }
        let (mut now, mut behind) = (Time::ZERO, None);
        loop {
            while let Some((task, host)) = self.mapping.next(now, &self.course) {
                self.note_copies(task, &[host]);
                let (copying, run) = self.mapping.seat(now, &self.course, task, host);
                self.start(
                    now,
                    Run {
                        task,
                        hosts: vec![host],
                        behind,
                        earliest: 0.0,
                        fixed: copying,
                        own: run,
                    },
                );
            }
            while let Some(task) = self.next_wide() {
                let (seats, wait, run) = self.mapping.spread(now, &self.course, task);
                let hosts: Vec<usize> = seats.iter().map(|(host, _)| *host).collect();
                self.note_copies(task, &hosts);
                self.mapping.occupy(&self.course, task, seats, now + Human::seconds(wait + run).0);
                let earliest =
                    graph.needs(task).start.unwrap_or_default().saturating_sub(age).as_secs_f64();
                self.start(now, Run { task, hosts, behind: None, earliest, fixed: wait, own: run });
            }
            let Some(Reverse((at, task, run))) = self.pending.pop() else { return };
            (now, behind) = (at, Some(task));
            self.end(task, self.runs[run].hosts.first().copied());
        }
    }

    /// A ready task that the mapping does not place: one that is not plain, or for which no node has bid.
    fn next_wide(&self) -> Option<u32> {
        let classes = self.course.appraisal.classes.iter().enumerate();
        let mut wide =
            classes.filter(|(index, class)| !class.is_plain || self.mapping.fit(*index).is_empty());
        wide.find_map(|(index, _)| self.course.ready(index).next())
    }

    fn start(&mut self, now: Time, mut run: Run) {
        let hosts = run.hosts.iter().map(|host| self.mapping.host(*host));
        let free = hosts
            .map(|host| host.bid.free_part(self.horizon, host.cores()))
            .fold(1.0, f64::min)
            .max(0.01);
        // Nothing is known to be in its way beyond the horizon.
        let at_most = run.own + self.horizon.as_secs_f64() * (1.0 - free);
        (run.fixed, run.own) = (run.fixed + OVERHEAD, (run.own / free).min(at_most));
        let end = now.max(Time::ZERO + Human::seconds(run.earliest).0)
            + Human::seconds(run.fixed + run.own).0;
        self.course.set_stage(run.task, Stage::Out);
        self.pending.push(Reverse((end, run.task, self.runs.len())));
        self.runs.push(run);
    }

    fn end(&mut self, task: u32, host: Option<usize>) {
        let graph = self.course.graph().clone();
        let (spec, is_last) = (&graph.terms(task).spec, graph.followers(task).is_empty());
        self.mapping.vacate(task);
        self.course.set_stage(task, Stage::Succeeded);
        if graph.step(task).outputs.is_empty()
            || spec.task.chdir.is_some()
            || spec.needs.is_service()
            || is_last
        {
            return;
        }
        let is_kept = spec.needs.tasks > 0 || spec.needs.ranks > 0;
        self.makers[task as usize] = host;
        let record = Record {
            task,
            ending: Ending::Exited(0),
            product: Some(Product { list: Digest([0; 32]), size: UNKNOWN_SIZE, is_by_task: false }),
            is_kept,
            is_last,
            left: None,
            node: host.filter(|_| !is_kept).map(|host| self.mapping.host(host).contact.clone()),
            took: Duration::ZERO,
            spent: 0,
            round: 0,
        };
        self.course.remember(record, self.keeper, 0);
    }

    fn note_copies(&mut self, task: u32, hosts: &[usize]) {
        let (graph, mapping) = (self.course.graph(), &self.mapping);
        let step = graph.step(task);
        for &host in hosts {
            let to = || mapping.host(host).name.clone();
            let is_keeper = mapping.host(host).contact.id == self.keeper;
            let inputs =
                step.inputs.filter(|(list, _)| !mapping.has_inputs(*list, host) && !is_keeper);
            self.copies.extend(inputs.map(|(_, size)| Copying {
                task: step.name.clone(),
                from: None,
                to: to(),
                size: Some(size),
            }));
            let lacking = step
                .after
                .iter()
                .filter(|earlier| !mapping.has_product(&self.course, **earlier, host));
            self.copies.extend(lacking.filter_map(|earlier| {
                let from = Some(mapping.host(self.makers[*earlier as usize]?).name.clone());
                Some(Copying {
                    task: graph.step(*earlier).name.clone(),
                    from,
                    to: to(),
                    size: None,
                })
            }));
        }
    }
}
