//! The predictor: from a user's past runs, a distribution for the next.
//!
//! Each past run that bears on a job is restated for the job's input and arguments, and becomes a
//! candidate for its run time, beside the declared time and a broad prior. Small tables, learned
//! online, weigh the candidates and choose how far to spread each. Their sum is a density in log
//! time, whose quantiles are then corrected by how often earlier ones were exceeded.
//!
//! Moments are seconds on any clock that does not go back.

mod candidates;
mod cells;
mod conduct;
mod density;
mod evidence;
mod history;
mod levels;
mod likeness;
mod memo;
mod model;
mod profile;
mod shared;
mod tilt;
mod trend;
mod vetting;
mod weights;

use std::{
    collections::{BTreeMap, VecDeque},
    sync::LazyLock,
    time::Duration,
};

use self::{
    candidates::Scene,
    conduct::Conduct,
    evidence::Evidence,
    history::{History, Running},
    model::{Habits, Lesson, Model},
    shared::Shared,
};
pub use self::{
    memo::{Change, Memo, MemoKey},
    profile::AppProfile,
};
use crate::{
    AppId, Basis, Calibration, Confidence, End, Estimate, Hint, Record, Run, SharedRun, Traits,
};

const MOST_USERS: usize = 1024;

/// For each user. Jobs beyond these still join the history, but do not train the tables.
const MOST_LESSONS: usize = 64;
/// The tables are stored after each of the first few lessons, and then this seldom.
const STORE_EVERY: u64 = 64;

/// What a node that has learned nothing predicts with. Most nodes keep no jobs, and never need more.
static UNTAUGHT: LazyLock<(Model, User)> = LazyLock::new(Default::default);

/// Call [`submit`](Self::submit) for a job, then perhaps [`start`](Self::start), and in the end
/// [`learn`](Self::learn) or [`forget`](Self::forget). Store what
/// [`poll_change`](Self::poll_change) then gives.
#[derive(Debug, Default)]
pub struct Predictor {
    users: BTreeMap<String, User>,
    shared: Shared,
    model: Option<Box<Model>>,
    record: Record,
    changes: VecDeque<Change>,
}

#[derive(Debug, Default)]
struct User {
    history: History,
    habits: Habits,
    conduct: BTreeMap<AppId, Conduct>,
    lessons: BTreeMap<u64, Lesson>,
    /// How many have been learned since the node started.
    taught: u64,
}

impl Predictor {
    /// Runs must come in the order in which they were first stored.
    pub fn restore(memos: impl IntoIterator<Item = Memo>) -> Self {
        let mut predictor = Self::default();
        for memo in memos {
            match memo {
                Memo::Run(user, run) => {
                    predictor.users.entry(user).or_default().history.restore(run)
                }
                Memo::SharedRun(run) => predictor.overhear(run),
                Memo::Habits(user, habits) => {
                    predictor.users.entry(user).or_default().habits = habits
                }
                Memo::Conduct(user, application, conduct) => {
                    predictor.users.entry(user).or_default().conduct.insert(application, conduct);
                }
                Memo::Model(model) => predictor.model = Some(Box::new(model)),
                Memo::Record(record) => predictor.record = record,
            }
        }
        predictor.changes.clear();
        predictor
    }

    pub fn estimate(&self, now: f64, user: &str, job: &Traits) -> Estimate {
        self.predict(now, user, job).0
    }

    /// Estimates a job that is going to run, and keeps the workings to learn from.
    pub fn submit(&mut self, now: f64, user: &str, id: u64, job: &Traits) -> Estimate {
        let (estimate, lesson) = self.predict(now, user, job);
        let lessons = &mut self.user(user).lessons;
        lessons.remove(&id);
        if let Some(mut lesson) = lesson.filter(|_| lessons.len() < MOST_LESSONS) {
            lesson.weight = (1.0 + lessons.len() as f32 / 8.0).sqrt().recip();
            lessons.insert(id, lesson);
        }
        estimate
    }

    /// How long a job has been running bears on the next ones like it.
    pub fn start(&mut self, now: f64, user: &str, id: u64, job: &Traits) {
        self.user(user).history.start(Running { id, traits: *job, started: now });
    }

    /// Lets go of a job that will teach nothing.
    pub fn forget(&mut self, user: &str, id: u64) {
        if let Some(user) = self.users.get_mut(user) {
            user.history.stop(id);
            user.lessons.remove(&id);
        }
    }

    /// Adds a run to its user's history. `stated` is what was predicted for it.
    pub fn learn(&mut self, user: &str, mut run: Run, stated: &Estimate) {
        let (time, stopped) = (run.measure.log_seconds, run.measure.end == End::Stopped);
        let was_within = f64::from(time) <= stated.runtime.quantile(0.9).ln();
        run.within_bound = (stated.is_founded() && !(stopped && was_within)).then_some(was_within);
        if stated.basis != Basis::Declared {
            self.model.get_or_insert_default().levels.learn(&stated.runtime, time, stopped);
        }
        self.teach(user, &run);
        if let Some(shared) = run.shared() {
            self.overhear(shared);
        }
        self.changes.push_back(Memo::Run(user.into(), run.clone()).stored());
        let history = &mut self.user(user).history;
        history.stop(run.id);
        let dropped = history.add(run);
        self.changes.extend(dropped.map(|run| (MemoKey::Run(run.id), None)));
    }

    /// Takes in a run of somebody's.
    pub fn overhear(&mut self, shared: SharedRun) {
        let is_new = self.shared.of(shared.application).all(|known| known.id != shared.id);
        let Some(run) = is_new.then(|| shared.to_run()).flatten() else { return };
        self.changes.push_back(Memo::SharedRun(shared).stored());
        let dropped = self.shared.add(shared.application, run);
        self.changes.extend(dropped.iter().map(|run| (MemoKey::SharedRun(run.id), None)));
    }

    /// What this node can tell others of an application, oldest first.
    pub fn shared(&self, application: AppId) -> Vec<SharedRun> {
        self.shared.of(application).filter_map(Run::shared).collect()
    }

    /// Notes whether a deadline was met, for which `stated` was given on `estimate`, while so many
    /// other jobs are `open`.
    pub fn audit(&mut self, stated: Confidence, estimate: &Estimate, met: bool, open: usize) {
        self.record.add(stated, &estimate.calibration, met, open);
        self.changes.push_back(Memo::Record(self.record.clone()).stored());
    }

    pub fn record(&self) -> &Record {
        &self.record
    }

    pub fn poll_change(&mut self) -> Option<Change> {
        self.changes.pop_front()
    }

    fn predict(&self, now: f64, user: &str, job: &Traits) -> (Estimate, Option<Lesson>) {
        let user = self.users.get(user).unwrap_or_else(|| &UNTAUGHT.1);
        let evidence = Evidence::gather(now, job, &user.history, &self.shared);
        let runs = evidence.runs;
        let seeking = job.application.filter(|_| runs == 0);
        if let (0, Some(Hint::Expected(seconds))) = (runs, job.hint) {
            let declared = Estimate::declared(Duration::from_secs_f32(seconds));
            return (Estimate { seeking, ..declared }, None);
        }
        let model = self.model.as_deref().unwrap_or_else(|| &UNTAUGHT.0);
        let (scene, pivot) =
            (Scene::new(now, job, &evidence), job.hint.map_or(0.0, Hint::log_seconds));
        let (runtime, typical, lesson) = model.weigh(&user.habits, &scene, pivot);
        let estimate = Estimate {
            runtime,
            typical: typical.exp(),
            basis: if runs == 0 { Basis::Guess } else { Basis::History },
            runs,
            cpu_share: evidence.cpu_share(),
            corrections: evidence.trend.corrections(),
            memory: evidence.memory(job),
            calibration: Calibration::default(),
            seeking,
        };
        (estimate, Some(lesson))
    }

    fn teach(&mut self, name: &str, run: &Run) {
        let Some(user) = self.users.get_mut(name) else { return };
        let Some(lesson) = user.lessons.remove(&run.id) else { return };
        let model = self.model.get_or_insert_default();
        model.learn(&mut user.habits, &lesson, &run.measure);
        user.taught += 1;
        if user.taught.is_power_of_two() || user.taught.is_multiple_of(STORE_EVERY) {
            self.changes.push_back(Memo::Habits(name.into(), user.habits.clone()).stored());
            self.changes.push_back(Memo::Model(Model::clone(model)).stored());
        }
    }

    /// A new user takes the place of the one who has been away longest, if there are too many.
    fn user(&mut self, name: &str) -> &mut User {
        if self.users.len() >= MOST_USERS && !self.users.contains_key(name) {
            let last_seen =
                |user: &User| user.history.newest_first().next().map_or(0, |run| run.ended as u64);
            let stalest = self
                .users
                .iter()
                .min_by_key(|(_, user)| (!user.lessons.is_empty(), last_seen(user)));
            let stalest = stalest.map(|(name, _)| name.clone());
            if let Some((name, user)) = stalest.and_then(|name| self.users.remove_entry(&name)) {
                self.changes
                    .extend(user.history.newest_first().map(|run| (MemoKey::Run(run.id), None)));
                let conduct = user.conduct.into_keys().map(|id| MemoKey::Conduct(name.clone(), id));
                self.changes.extend(conduct.map(|key| (key, None)));
                self.changes.push_back((MemoKey::Habits(name), None));
            }
        }
        self.users.entry(name.into()).or_default()
    }
}
