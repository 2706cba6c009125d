//! The past runs and running jobs that bear on a job, from the most specific to the least.

use super::{
    history::History,
    likeness::{Arguments, Likeness},
    shared::Shared,
    trend::{Restated, Trend},
};
use crate::{Bytes, End, Run, Traits};

/// This many of the user's latest runs are taken, whatever they are.
const RECENT: usize = 10;
/// Further back, this many of each degree of kin.
const QUOTAS: [usize; Likeness::KINS as usize] = [0, 0, 4, 8, 4, 4, 12, 32];
/// And this many of the very same command.
const REPEATS: usize = 4;
/// With fewer runs of an application than this, a user borrows others'.
const ENOUGH_OF_ONES_OWN: usize = 4;

/// One past run that bears on the job.
#[derive(Debug, Clone, Copy)]
pub(super) struct Precedent<'a> {
    pub(super) run: &'a Run,
    pub(super) likeness: Likeness,
    pub(super) restated: Restated,
    /// How many runs have ended since, and how many of them are of its degree of kin.
    pub(super) rank: usize,
    pub(super) rank_among_kin: usize,
}

pub(super) struct Evidence<'a> {
    /// Newest first.
    pub(super) own: Vec<Precedent<'a>>,
    pub(super) shared: Vec<Precedent<'a>>,
    /// The seconds so far of the running jobs that are most like it, longest first.
    pub(super) running: Vec<f32>,
    pub(super) running_kin: u8,
    pub(super) trend: Trend,
    /// How many runs of the application are known.
    pub(super) runs: u32,
}

impl<'a> Evidence<'a> {
    pub(super) fn gather(now: f64, job: &Traits, history: &'a History, others: &'a Shared) -> Self {
        let (mut own, runs) = select(job, history);
        let related = own.iter().filter(|precedent| precedent.likeness.is_related());
        let mut lineage: Vec<&Run> = related.map(|precedent| precedent.run).collect();
        let mut shared = borrow(job, &lineage, others);
        lineage.extend(shared.iter().map(|precedent| precedent.run));
        let trend = Trend::of(&lineage);
        for precedent in own.iter_mut().chain(&mut shared).filter(|p| p.likeness.is_related()) {
            precedent.restated = trend.restate(precedent.run, job);
        }

        let kin_of = |traits| Likeness::of(job, traits).kin();
        let running_kin = history.running().map(|other| kin_of(&other.traits)).max().unwrap_or(0);
        let running = history.running().filter(|other| kin_of(&other.traits) == running_kin);
        let running = running.map(|other| (now - other.started).max(0.001) as f32).collect();
        Self { runs: (runs + shared.len()) as u32, own, shared, running, running_kin, trend }
    }

    /// The user's finished runs that are most like the job, newest first.
    pub(super) fn closest(&self) -> impl Iterator<Item = &Precedent<'a>> + Clone {
        let finished = self.own.iter().filter(|precedent| precedent.end() == End::Finished);
        let kin = finished.clone().map(|precedent| precedent.likeness.kin()).max();
        finished.filter(move |precedent| Some(precedent.likeness.kin()) == kin)
    }

    pub(super) fn cpu_share(&self) -> f32 {
        let alike = self.alike();
        let total: f32 = alike.clone().map(|run| run.measure.cpu_share).sum();
        match alike.count() {
            0 => 1.0,
            count => total / count as f32,
        }
    }

    /// The highest recent peak, with a margin. An input that is larger than any so far is taken to
    /// need more. The figure is rounded up, so that the jobs of one sweep plan alike.
    pub(super) fn memory(&self, job: &Traits) -> Option<Bytes> {
        let peak = self.alike().map(|run| run.measure.memory).max().filter(|m| *m > Bytes::ZERO)?;
        let largest = self.alike().map(|run| run.traits().log_input()).fold(0.0, f32::max);
        let growth = (job.log_input() - largest).exp().clamp(1.0, 4.0);
        let planned = peak.scaled(1.1 * f64::from(growth)).clamp(Bytes::mib(16), Bytes(1 << 60)).0;
        Some(Bytes(planned.next_multiple_of(1 << (planned.ilog2() - 2))))
    }

    /// The few latest runs of the application whose arguments are most like the job's.
    fn alike(&self) -> impl Iterator<Item = &Run> + Clone {
        let related = self.own.iter().chain(&self.shared).filter(|p| p.likeness.is_related());
        let degree = |p: &Precedent<'_>| (p.end() != End::Failed, p.likeness.arguments);
        let best = related.clone().map(degree).max();
        related.filter(move |p| Some(degree(p)) == best).take(8).map(|precedent| precedent.run)
    }
}

impl<'a> Precedent<'a> {
    fn new(run: &'a Run, likeness: Likeness, rank: usize, rank_among_kin: usize) -> Self {
        let restated = Restated { log_seconds: run.measure.log_seconds, doubt: 0.0 };
        Self { run, likeness, restated, rank, rank_among_kin }
    }

    pub(super) fn end(&self) -> End {
        self.run.measure.end
    }
}

/// Also counts the runs of the application.
fn select<'a>(job: &Traits, history: &'a History) -> (Vec<Precedent<'a>>, usize) {
    let (mut seen, mut repeats, mut related) = ([0; QUOTAS.len()], 0, 0);
    let mut chosen = Vec::with_capacity(64);
    for (rank, run) in history.newest_first().enumerate() {
        let likeness = Likeness::of(job, run.traits());
        let kin = usize::from(likeness.kin());
        let is_repeat =
            likeness.kin() == Likeness::CLOSEST_KIN && likeness.arguments == Arguments::Same;
        if rank < RECENT || seen[kin] < QUOTAS[kin] || (is_repeat && repeats < REPEATS) {
            chosen.push(Precedent::new(run, likeness, rank, seen[kin]));
        }
        seen[kin] += 1;
        repeats += usize::from(is_repeat);
        related += usize::from(likeness.is_related());
    }
    (chosen, related)
}

fn borrow<'a>(job: &Traits, own: &[&Run], others: &'a Shared) -> Vec<Precedent<'a>> {
    let application = job.application.filter(|_| own.len() < ENOUGH_OF_ONES_OWN);
    let theirs = application.into_iter().flat_map(|application| others.of(application).rev());
    let theirs = theirs.filter(|run| own.iter().all(|mine| mine.id != run.id));
    let precedent = |(rank, run): (usize, &'a Run)| {
        Precedent::new(run, Likeness::of(job, run.traits()), rank, rank)
    };
    theirs.enumerate().map(precedent).collect()
}
