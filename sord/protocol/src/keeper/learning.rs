//! The keeper's dealings with the predictor: an estimate for each job, a lesson from each ending,
//! and what other nodes know of an application that is new here.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use sord_profiles::{AppId, Basis, Estimate, Memo, Predictor, Run, SharedRun, Signature};

use super::{Job, Keeper, Placement, ranks::seating};
use crate::{
    Ask, JobId, JobSpec, Needs, Outcome, Output, Reply, RequestId, Tally, Time, User, Write,
    outbox::Context,
    query::{Asker, Reach, application_key},
};

/// An application is listed in the pool's index once it has run this often, so a one-off never is.
const WORTH_LISTING: usize = 3;
const MOST_LISTED: usize = 256;

#[derive(Debug, Default)]
pub(super) struct Learner {
    pub(super) predictor: Predictor,
    /// Requests for bids. One with a signature is asked again if the answers tell of earlier runs.
    inquiries: BTreeMap<RequestId, (Ask, Option<Signature>)>,
    listed: BTreeSet<AppId>,
    /// The jobs that have been appraised, and have yet to end.
    open: BTreeSet<JobId>,
    /// Each user's open jobs whose deadlines are still to come.
    untested: BTreeMap<User, BTreeSet<JobId>>,
    /// Open jobs that are already in the record as late.
    late: BTreeSet<JobId>,
}

impl Learner {
    pub(super) fn restore(memos: Vec<Memo>) -> Self {
        Self { predictor: Predictor::restore(memos), ..Self::default() }
    }

    /// Gives a job its estimate. A guest, and one with no signature, keeps what it came with.
    pub(super) fn appraise(&mut self, now: Time, job: &mut Job) {
        if job.spec.needs.is_guest() {
            return;
        }
        self.settle(job);
        self.open.insert(job.id);
        let JobSpec { user, needs, signature, .. } = Arc::make_mut(&mut job.spec);
        let predict = |Signature { traits, .. }: &Signature| {
            self.predictor.submit(now.seconds(), &user.0, job.id.into(), traits).into()
        };
        let estimate = signature.as_ref().map(predict).or(needs.estimate.take());
        needs.estimate = estimate.map(|estimate| self.calibrated(user, estimate));
        if job.due.is_some() {
            self.untested.entry(user.clone()).or_default().insert(job.id);
        }
    }

    /// For a job that is not being submitted.
    pub(super) fn estimate(&self, now: Time, user: &User, job: &Signature) -> Arc<Estimate> {
        self.calibrated(user, self.predictor.estimate(now.seconds(), &user.0, &job.traits).into())
    }

    /// A job with its baseline. That is taken as late as can be, so that a sweep that was submitted
    /// all at once is judged by those of its jobs that have ended.
    pub(super) fn with_baseline(&self, spec: &Arc<JobSpec>) -> Arc<JobSpec> {
        let job = spec.signature.as_ref();
        match job.and_then(|job| self.predictor.baseline(&spec.user.0, &job.traits)) {
            Some(learned) => {
                JobSpec { baseline: Some(learned.into()), ..JobSpec::clone(spec) }.into()
            }
            None => spec.clone(),
        }
    }

    pub(super) fn started(&mut self, at: Time, job: &Job) {
        let is_whole = job.spec.task.repeat.is_once()
            && job.recovery.latest().is_none()
            && !job.is_fragment()
            && !job.spec.needs.is_service()
            && !job.spec.needs.is_guest();
        let signature = job.spec.signature.as_ref().filter(|_| is_whole);
        if let Some(Signature { traits, .. }) = signature {
            self.predictor.start(at.seconds(), &job.spec.user.0, job.id.into(), traits);
        }
    }

    /// Notes that a job has yet to end. A miss is recorded at once, since a late job may end long
    /// afterwards, and until then the record would hold only good news.
    pub(super) fn follow(&mut self, cx: &mut Context<'_>, job: &Job) {
        let is_late = job.due.is_some_and(|due| due < cx.now)
            && !job.is_fragment()
            && !job.spec.needs.is_guest();
        if is_late && self.late.insert(job.id) {
            self.settle(job);
            self.audit(job, false);
            self.save(cx);
        }
    }

    /// Learns what it can from a job that has ended, or that was refused.
    pub(super) fn ended(&mut self, cx: &mut Context<'_>, job: &Job) {
        if job.is_fragment() || job.spec.needs.is_guest() {
            return;
        }
        if let (false, Some(met)) = (self.late.remove(&job.id), job.deadline_met()) {
            self.audit(job, met);
        }
        self.open.remove(&job.id);
        self.settle(job);
        let Some(estimate) = &job.spec.needs.estimate else { return };
        let run = || match &job.array {
            Some(array) => {
                let signature = job.spec.signature.clone()?;
                Some(Run::new(job.id.into(), signature, array.lesson()?, cx.now.seconds()))
            }
            None => job.placement()?.agreement.run(cx.now, job.outcome()?),
        };
        // What the monitor saw of a run's last part says little of the whole.
        let behaviour = job.outcome().and_then(|outcome| outcome.behaviour.as_ref()).filter(|_| {
            job.outcome().is_some_and(Outcome::is_flagged)
                || job.legs().all(|leg| leg.resumed.is_none())
        });
        let is_normal = |run: &Run| {
            behaviour.is_none_or(|seen| self.predictor.vet(&job.spec.user.0, run, seen))
        };
        // A job that was handed over teaches the node where it was submitted, which never sees a workflow's tasks.
        match run().filter(|_| job.origin().is_none() || job.part().is_some()).filter(is_normal) {
            Some(run) => {
                let application = run.signature.traits.application;
                self.predictor.learn(&job.spec.user.0, run, estimate);
                application.inspect(|application| self.list(cx, *application));
            }
            None => self.predictor.forget(&job.spec.user.0, job.id.into()),
        }
        self.save(cx);
    }

    /// Says whether the estimate, for which these answers came, could now be bettered.
    pub(super) fn hears_of_runs(
        &mut self,
        cx: &mut Context<'_>,
        needs: &Needs,
        tally: &Tally,
    ) -> bool {
        let Some(sought) = needs.seeking() else { return false };
        let told = tally.answers.iter().flat_map(|answer| answer.runs.iter());
        let told = told.filter(|run| run.application == sought).take(SharedRun::MOST_KEPT);
        told.for_each(|run| self.predictor.overhear(*run));
        self.save(cx);
        !self.predictor.shared(sought).is_empty()
    }

    fn audit(&mut self, job: &Job, met: bool) {
        let promised = || Some(job.promise()?.0);
        let stated = job
            .placement()
            .map_or_else(promised, Placement::stated)
            .filter(|_| job.origin().is_none());
        if let Some((stated, estimate)) = stated.zip(job.spec.needs.estimate.as_ref()) {
            self.predictor.audit(stated, estimate, met, self.open.len());
        }
    }

    /// Takes a job off the untested.
    fn settle(&mut self, job: &Job) {
        let untested = self.untested.get_mut(&job.spec.user);
        if untested.is_some_and(|jobs| jobs.remove(&job.id) && jobs.is_empty()) {
            self.untested.remove(&job.spec.user);
        }
    }

    /// A declared time is the user's word, which no history has flattered.
    fn calibrated(&self, user: &User, mut estimate: Arc<Estimate>) -> Arc<Estimate> {
        let untested = self.untested.get(user).filter(|_| estimate.basis == Basis::History);
        let record = self.predictor.record().calibration;
        let calibration =
            untested.map_or(record, |jobs| record.doubting(jobs.len(), estimate.runs));
        Arc::make_mut(&mut estimate).calibration = calibration;
        estimate
    }

    fn list(&mut self, cx: &mut Context<'_>, application: AppId) {
        let is_due = self.listed.len() < MOST_LISTED
            && !self.listed.contains(&application)
            && self.predictor.shared(application).len() >= WORTH_LISTING;
        if is_due {
            self.listed.insert(application);
            cx.emit(Output::List(application_key(application)));
        }
    }

    fn save(&mut self, cx: &mut Context<'_>) {
        while let Some((key, memo)) = self.predictor.poll_change() {
            cx.store(Write::Memo(key, memo));
        }
    }
}

impl Keeper {
    /// Asks the pool for bids on a job that is not being submitted.
    pub(crate) fn inquire(
        &mut self,
        now: Time,
        id: RequestId,
        mut ask: Ask,
        job: Option<Signature>,
    ) {
        if ask.needs.is_guest() {
            let reach = if ask.needs.tasks > 0 { Reach::Everyone } else { Reach::AsNeeded };
            return self.asks.push_back((Asker::Request(id), ask, reach));
        }
        let learner = &mut self.learner;
        let declared =
            ask.needs.estimate.take().map(|estimate| learner.calibrated(&ask.user, estimate));
        ask.needs.estimate =
            job.as_ref().map(|job| learner.estimate(now, &ask.user, job)).or(declared);
        if ask.needs.ranks > 0 && ask.deadline.is_some() {
            ask.needs.start.get_or_insert_default();
        }
        learner.inquiries.insert(id, (ask.clone(), job));
        self.asks.push_back(match ask.needs.tasks {
            0 if ask.needs.ranks > 0 => (Asker::Request(id), ask, Reach::Everyone),
            0 => (Asker::Request(id), ask, Reach::AsNeeded),
            _ => (Asker::Request(id), ask.for_one_task(), Reach::Everyone),
        });
    }

    pub(crate) fn inquired(&mut self, cx: &mut Context<'_>, id: RequestId, mut tally: Tally) {
        match self.learner.inquiries.remove(&id) {
            Some((ask, job @ Some(_))) if self.learner.hears_of_runs(cx, &ask.needs, &tally) => {
                return self.inquire(cx.now, id, ask, job);
            }
            Some((mut ask, job)) if let ranks @ 1.. = ask.needs.ranks => {
                let later = seating::later_start(ranks, &tally).filter(|later| {
                    ask.needs.start == Some(Duration::ZERO) && Some(*later) < ask.deadline
                });
                match (seating::Wanted { ranks, sizes: None, apart: &[] }).seat(&tally) {
                    Some(seats) => seating::show(&seats, &mut tally),
                    None if later.is_some() => {
                        ask.needs.start = later;
                        return self.inquire(cx.now, id, ask, job);
                    }
                    None => seating::rule_out(ranks, &mut tally),
                }
            }
            Some((ask, _)) if ask.needs.tasks > 0 => self.spread(&ask, &mut tally),
            _ => {}
        }
        cx.reply(id, Reply::Bids(tally));
    }

    /// Notes a run that this node did for any keeper.
    pub(crate) fn witness(&mut self, cx: &mut Context<'_>, run: &Run) {
        run.shared().inspect(|run| self.learner.predictor.overhear(*run));
        self.learner.save(cx);
    }

    pub(crate) fn predictor(&self) -> &Predictor {
        &self.learner.predictor
    }
}
