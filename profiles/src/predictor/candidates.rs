//! From evidence to candidates: run times that the job might have.
//!
//! Each has a first score for every kernel, set by hand so that a new pool predicts sensibly, and
//! the table cells that learn what those scores miss. A score is the log of a weight, and 0 is that
//! of the latest run of the same application with other numbers or inputs.

use super::{
    cells::{Cells, NONE, age, cell, count, magnitude, offset, step},
    density::PerKernel,
    evidence::{Evidence, Precedent},
    likeness::{Arguments, Likeness, Relation},
    tilt::Landmark,
};
use crate::{End, Hint, Traits};

const NEVER: f32 = -30.0;
/// The kernels of a run that the job should repeat, and of one that it only resembles.
const TIGHT: PerKernel = [-1.0, -0.7, -2.3, -4.5];
const LOOSE: PerKernel = [-2.5, -1.2, -0.7, -3.0];
const AT_LEAST: PerKernel = [NEVER, NEVER, NEVER, 0.0];
/// Runs whose log times are this close agree.
const AGREEMENT: f32 = 0.25;

#[derive(Debug, Clone, Copy)]
pub(super) struct Candidate {
    pub(super) log_seconds: f32,
    pub(super) scores: PerKernel,
    pub(super) cells: Cells,
}

/// Where a candidate comes from, unless that is a finished run of the user's. It picks the row of
/// each table, as the degree of kin does for those.
#[derive(Debug, Clone, Copy)]
enum Source {
    Stopped = Likeness::KINS as isize,
    Failed,
    Running,
    /// A run that declared another time, stretched in proportion.
    Scaled,
    Shared,
    Prior,
    Limit,
    Expected,
}

/// What tells a candidate from others of its source.
#[derive(Debug, Clone, Copy)]
struct Place {
    row: u8,
    /// Its cell in the one table that is not divided by row.
    detail: u8,
    order: u8,
    rank: u8,
    age: u8,
    doubt: u8,
}

/// A job and its evidence, with what is worked out once for all candidates.
pub(super) struct Scene<'a> {
    now: f64,
    job: &'a Traits,
    evidence: &'a Evidence<'a>,
    hint: Option<f32>,
    /// The latest of the closest runs, and how many in a row agree with it.
    latest: Option<f32>,
    streak: usize,
    /// Whether those follow several that agreed on another time.
    has_changed: bool,
    /// How many close runs there are, and how far apart the last few lie.
    steadiness: u8,
    closest_kin: u8,
    /// How long the middle one of the running jobs has run.
    running: Option<f32>,
}

impl<'a> Scene<'a> {
    pub(super) fn new(now: f64, job: &'a Traits, evidence: &'a Evidence<'a>) -> Self {
        let closest = evidence.closest();
        let times = closest.clone().map(|precedent| precedent.restated.log_seconds);
        let latest = times.clone().next();
        let streak = agreeing(times.clone());
        let last_few = times.clone().take(4);
        let range = last_few.clone().fold(f32::MIN, f32::max) - last_few.fold(f32::MAX, f32::min);
        let steadiness = match times.clone().take(8).count() as u8 {
            few @ ..2 => few,
            more => 2 + step(more.into(), [4.0, 8.0]) * 4 + step(range, [0.1, 0.5, 2.0]),
        };
        Self {
            now,
            job,
            evidence,
            hint: job.hint.map(Hint::log_seconds),
            latest,
            streak,
            has_changed: agreeing(times.skip(streak)) >= 4,
            steadiness,
            closest_kin: closest.clone().next().map_or(NONE, |run| run.likeness.kin()),
            running: evidence.running.get(evidence.running.len() / 2).map(|seconds| seconds.ln()),
        }
    }

    pub(super) fn candidates(&self) -> Vec<Candidate> {
        let Evidence { own, shared, .. } = self.evidence;
        let mut all = Vec::with_capacity(96);
        all.extend(own.iter().map(|precedent| self.own(precedent)));
        all.extend(own.iter().filter_map(|precedent| self.scaled(precedent)).take(8));
        all.extend(shared.iter().map(|precedent| self.shared(precedent)));
        all.extend(self.running());
        all.extend(self.prior());
        match self.job.hint {
            Some(Hint::Limit(seconds)) => all.extend(self.under_the_limit(seconds.ln())),
            Some(Hint::Expected(seconds)) => all.push(self.expected(seconds.ln())),
            None => {}
        }
        all
    }

    /// The declared time, and how long like jobs have been running.
    pub(super) fn landmarks(&self) -> Vec<Landmark> {
        let Evidence { running, running_kin, .. } = self.evidence;
        let is_limit = u8::from(matches!(self.job.hint, Some(Hint::Limit(_))));
        let close = u8::from(*running_kin >= Likeness::CLOSEST_KIN - 1);
        let many = step(running.len() as f32, [2.0, 4.0, 12.0]);
        let longest = running.first().map(|seconds| seconds.ln());
        let marks = [
            (self.hint, is_limit),
            (self.running, 8 + many * 2 + close),
            (longest, cell(1 + close, longest.map_or(0, magnitude))),
        ];
        let landmark =
            |(at, situation): (Option<f32>, u8)| Some(Landmark { log_seconds: at?, situation });
        marks.into_iter().filter_map(landmark).collect()
    }

    fn own(&self, precedent: &Precedent<'_>) -> Candidate {
        let (likeness, log_seconds) = (precedent.likeness, precedent.restated.log_seconds);
        let kernels = if likeness.kin() == Likeness::CLOSEST_KIN { TIGHT } else { LOOSE };
        let (row, kernels, score) = match precedent.end() {
            End::Finished => (likeness.kin(), kernels, -self.outdated(log_seconds)),
            End::Failed if self.expectation().is_some() => (Source::Failed as u8, kernels, -4.5),
            End::Failed => (Source::Failed as u8, kernels, -2.5),
            // One that was stopped before it was expected to end says nothing new.
            End::Stopped if self.would_outlast(log_seconds) => {
                (Source::Stopped as u8, AT_LEAST, -6.0)
            }
            End::Stopped => (Source::Stopped as u8, AT_LEAST, 0.0),
        };
        let score = score + closeness(likeness) + recency(precedent.rank_among_kin);
        let detail = likeness.index() + 36 * u8::from(self.job.application.is_some());
        let kernels = blurred(kernels, precedent.restated.doubt);
        self.candidate(log_seconds, kernels, score, self.place(precedent, row, detail))
    }

    fn scaled(&self, precedent: &Precedent<'_>) -> Option<Candidate> {
        let Precedent { run, likeness, rank, .. } = *precedent;
        let theirs =
            run.traits().hint.filter(|_| !likeness.hint && precedent.end() == End::Finished)?;
        let log_seconds = run.measure.log_seconds + self.hint? - theirs.log_seconds();
        let (kernels, score) = match (self.job.hint?, theirs) {
            (Hint::Expected(_), Hint::Expected(_)) if likeness.is_related() => (TIGHT, 0.0),
            (Hint::Expected(_), Hint::Expected(_)) => (LOOSE, -4.0),
            (Hint::Limit(_), Hint::Limit(_)) => (LOOSE, -2.5),
            _ => return None,
        };
        let place = self.place(precedent, Source::Scaled as u8, 80 + likeness.kin());
        Some(self.candidate(log_seconds, kernels, score + recency(rank), place))
    }

    /// Nothing is known of its arguments, so it counts as the user's own would with other ones, and
    /// for less where they have declared a time.
    fn shared(&self, precedent: &Precedent<'_>) -> Candidate {
        let Precedent { likeness, restated, rank, .. } = *precedent;
        let score = if self.expectation().is_some() { -3.5 } else { -1.0 };
        let kernels = if self.job.is_command() { LOOSE } else { [-2.0, -0.7, -1.3, -3.5] };
        let kernels = blurred(kernels, restated.doubt);
        let place = self.place(precedent, Source::Shared as u8, 88 + u8::from(likeness.cores));
        self.candidate(restated.log_seconds, kernels, score + recency(rank), place)
    }

    fn running(&self) -> impl Iterator<Item = Candidate> {
        let Evidence { running, running_kin, .. } = self.evidence;
        let picks = running.len().min(4);
        (0..picks).map(move |pick| {
            let log_seconds = running[pick * running.len() / picks].ln();
            let place = self.fixed(Source::Running, 96 + running_kin, pick as u8);
            let is_close = *running_kin == Likeness::CLOSEST_KIN;
            let score = if is_close && !self.would_outlast(log_seconds) { -1.5 } else { -6.0 };
            self.candidate(
                log_seconds,
                AT_LEAST,
                score,
                Place { rank: count(running.len()), ..place },
            )
        })
    }

    /// From a fiftieth of a second to three days.
    fn prior(&self) -> impl Iterator<Item = Candidate> {
        let score = if self.expectation().is_some() { -8.0 } else { -5.5 };
        (0..12).map(move |point| {
            let place = self.fixed(Source::Prior, 112 + point, NONE);
            self.candidate(1.5 * f32::from(point) - 4.0, [NEVER, NEVER, 0.0, NEVER], score, place)
        })
    }

    fn under_the_limit(&self, limit: f32) -> impl Iterator<Item = Candidate> {
        (0..).zip([0.0, -0.3, -0.8, -1.6, -2.8, -4.5]).map(move |(point, offset)| {
            let kernels =
                if point == 0 { [1.0, 0.0, -1.0, NEVER] } else { [NEVER, 0.0, 0.5, NEVER] };
            self.candidate(
                limit + offset,
                kernels,
                -4.0,
                self.fixed(Source::Limit, 128 + point, point),
            )
        })
    }

    /// The user's word counts for less with each run that has put it to the test.
    fn expected(&self, log_seconds: f32) -> Candidate {
        let tests = self.evidence.own.iter().filter(|precedent| {
            let Likeness { hint, .. } = precedent.likeness;
            let is_telling = match precedent.end() {
                End::Finished => true,
                End::Failed => false,
                End::Stopped => precedent.restated.log_seconds > log_seconds,
            };
            precedent.likeness.is_related() && hint && is_telling
        });
        let tests = tests.take(5).count() as u8;
        let place = self.fixed(Source::Expected, 136, tests);
        self.candidate(log_seconds, [-3.0, 0.0, -3.0, NEVER], -f32::from(tests), place)
    }

    /// After a change in behaviour, each run that confirms it counts against those from before.
    fn outdated(&self, log_seconds: f32) -> f32 {
        let differs =
            self.latest.is_some_and(|latest| (log_seconds - latest).abs() > 2.0 * AGREEMENT);
        if differs && self.has_changed { 1.5 * (self.streak - 1).min(3) as f32 } else { 0.0 }
    }

    fn would_outlast(&self, log_seconds: f32) -> bool {
        let measured = self.latest.filter(|_| self.closest_kin == Likeness::CLOSEST_KIN);
        measured.or(self.expectation()).is_some_and(|expected| expected > log_seconds)
    }

    fn expectation(&self) -> Option<f32> {
        self.hint.filter(|_| matches!(self.job.hint, Some(Hint::Expected(_))))
    }

    fn place(&self, precedent: &Precedent<'_>, row: u8, detail: u8) -> Place {
        Place {
            row,
            detail,
            order: count(precedent.rank_among_kin),
            rank: count(precedent.rank),
            age: age(self.now - precedent.run.ended),
            doubt: step(precedent.restated.doubt, [0.001, 0.02, 0.05, 0.1, 0.2, 0.4, 0.8]),
        }
    }

    /// For a candidate that is no past run, rank and age say how near and fresh the history is.
    fn fixed(&self, source: Source, detail: u8, order: u8) -> Place {
        let age = self.evidence.own.first().map_or(NONE, |last| age(self.now - last.run.ended));
        Place { row: source as u8, detail, order, rank: self.closest_kin, age, doubt: NONE }
    }

    fn candidate(&self, log_seconds: f32, kernels: PerKernel, score: f32, at: Place) -> Candidate {
        let from_latest = offset(log_seconds, self.latest);
        let cells = Cells([
            cell(at.row, at.order),
            cell(at.row, offset(log_seconds, self.hint)),
            cell(at.row, magnitude(log_seconds)),
            at.detail,
            cell(at.row, at.rank),
            cell(at.row, at.age),
            cell(at.row, at.doubt),
            cell(at.row, from_latest),
            cell(at.row, self.steadiness),
            cell(at.row, offset(log_seconds, self.running)),
            cell(count(self.streak).min(7) + 8 * u8::from(self.has_changed), from_latest),
        ]);
        Candidate { log_seconds, scores: kernels.map(|kernel| kernel + score), cells }
    }
}

/// How many of these log times in a row agree with the first.
fn agreeing(times: impl Iterator<Item = f32> + Clone) -> usize {
    let first = times.clone().next().unwrap_or_default();
    times.take_while(|time| (time - first).abs() < AGREEMENT).count()
}

fn closeness(likeness: Likeness) -> f32 {
    let application = match likeness.application {
        Relation::Other => -3.5,
        Relation::Lineage => -1.0,
        Relation::Same => 0.0,
    };
    let arguments = match likeness.arguments {
        Arguments::Other => -1.0,
        Arguments::Shape => 0.0,
        Arguments::Same => 1.0,
    };
    application + arguments - 2.0 * f32::from(!likeness.hint) - f32::from(!likeness.cores)
}

fn recency(rank: usize) -> f32 {
    -(1.0 + rank as f32).ln()
}

/// A run that had to be restated a long way moves its weight to the wider kernels, and loses some.
fn blurred([narrow, middling, wide, above]: PerKernel, doubt: f32) -> PerKernel {
    let widening = (doubt / 0.25).powi(2).min(2.0);
    let kernels =
        [narrow - (doubt / 0.04).min(8.0), middling - widening, wide + widening, above + widening];
    kernels.map(|kernel| kernel - 2.0 * doubt.min(5.0))
}
