//! The side of an agreement that owns the job, from submission to a final state.
//!
//! Nothing leaves the keeper before the disk has it: the submitter is answered, the node is told to
//! proceed, and the node is told to delete its copy of the result, each only once the write that
//! justifies it is durable. A crash at any point therefore loses no acknowledged job and starts
//! none twice.

mod alerts;
mod allowance;
mod amending;
mod array;
mod awarded;
mod care;
mod following;
mod handover;
mod hoping;
mod job;
mod learning;
mod mirror;
mod moving;
mod pieces;
mod placing;
mod queue;
mod quota;
mod ranks;
mod reading;
mod recovery;
mod ruling;
mod saving;
mod securing;
mod stopping;
mod wards;
mod workflow;
mod write_offs;

use std::{
    collections::{BTreeMap, BTreeSet, VecDeque},
    sync::Arc,
    time::Duration,
};

use sord_profiles::Memo;
use sord_trust::NodeId;

pub(crate) use self::handover::Candidate;
use self::{
    allowance::Allowance,
    array::Dealer,
    awarded::Awarded,
    care::Cares,
    following::Watch,
    handover::Handover,
    learning::Learner,
    placing::{Placing, Search},
    queue::Queue,
    quota::Quota,
    ranks::Rally,
    saving::Afterwards,
    wards::Wards,
    workflow::{Conductor, Surveys},
};
pub use self::{
    array::Array,
    job::{Away, Conclusion, Custody, Job, JobState, Phase, Placement, Setback, Verdict},
    ranks::{Gang, Hand},
    recovery::{Departure, Leg, Recovery, Saved},
    ruling::{AgreementState, Blame, Ruling, Term},
    workflow::Chronicle,
    write_offs::WriteOffs,
};
use crate::{
    Ask, AttemptId, Card, Contact, Graph, JobId, JobSpec, Limits, Outcome, Refusal, Reply,
    RequestId, Seq, SpecError, Ticket, Time, Tuning, User,
    message::ToKeeper,
    outbox::Context,
    query::{Asker, Reach},
};

/// After a restart, links have this long to form before the pool is asked for the waiting jobs.
const SETTLING: Duration = Duration::from_secs(1);

#[derive(Debug, Default)]
pub(crate) struct Keeper {
    tuning: Tuning,
    /// The open jobs. The others are only in the store.
    jobs: BTreeMap<JobId, Entry>,
    /// Those of them that are arrays.
    arrays: BTreeSet<JobId>,
    /// Those that have ranks.
    gangs: BTreeSet<JobId>,
    /// The workflows, and jobs with ranks, in which something has changed.
    stirred: BTreeSet<JobId>,
    surveys: Surveys,
    quota: Quota,
    placing: BTreeMap<JobId, Placing>,
    awarded: Awarded,
    queue: Queue,
    allowance: Allowance,
    learner: Learner,
    watches: BTreeMap<NodeId, Watch>,
    next_recall: Option<Time>,
    handover: Handover,
    wards: Wards,
    cares: Cares,
    write_offs: WriteOffs,
    /// The last write that is on the disk.
    durable: Seq,
    /// Writes that are on their way there, oldest first.
    unsaved: VecDeque<(Seq, JobId)>,
    /// Answers that are true only once a write is there.
    replies: Vec<(Seq, RequestId, Reply)>,
    /// And what may be done only then.
    afterwards: Vec<(Seq, Afterwards)>,
    asks: VecDeque<(Asker, Ask, Reach)>,
    store_failure: Option<String>,
}

#[derive(Debug)]
struct Entry {
    job: Job,
    /// Who has yet to hear that it is taken.
    submitter: Option<Submitter>,
    written: Seq,
    /// Whether the disk has it, or is about to.
    is_stored: bool,
    /// The booking that the disk is known to have.
    confirmed: Option<Ticket>,
    /// A result that is being fetched, with when its attempt ended.
    collecting: Option<(AttemptId, Box<Outcome>, Time)>,
    /// Why the last try at fetching it failed, or what holds it up at its steward.
    trouble: Option<String>,
    /// Whether it is not to be offered to a steward.
    stays: bool,
    /// How it ended at its steward, until its result is here.
    arriving: Option<Box<Conclusion>>,
    /// Of its last change, if it is kept for another node.
    revision: Option<u64>,
    /// Whether it is a piece of another job that has gone straight to a node, and is not stored yet.
    is_fresh: bool,
    /// For an array that is dealt from here.
    dealer: Option<Box<Dealer>>,
    /// For a workflow that is conducted from here.
    conductor: Option<Box<Conductor>>,
    rally: Rally,
    /// On which it listens, if it is a service.
    port: Option<u16>,
    search: Search,
    /// The seconds of its estimate that are behind it, as last heard of a job that can move.
    done: f32,
}

#[derive(Debug, Clone, Copy, PartialEq)]
enum Submitter {
    User(RequestId),
    /// The node that hands it over, which may have `acknowledged` it to its user long ago.
    Origin {
        acknowledged: bool,
    },
}

impl Keeper {
    pub(crate) fn new(tuning: Tuning, epoch: u64, memos: Vec<Memo>, write_offs: WriteOffs) -> Self {
        let learner = Learner::restore(memos);
        let mut keeper = Self { tuning, learner, write_offs, ..Self::default() };
        keeper.wards.epoch = epoch;
        keeper
    }

    pub(crate) fn restore(&mut self, now: Time, jobs: impl Iterator<Item = Job>) {
        jobs.for_each(|job| self.restore_one(now, job));
        self.reunite_arrays(now + SETTLING);
        self.reunite_workflows(now + SETTLING);
    }

    fn restore_one(&mut self, now: Time, job: Job) {
        let id = job.id;
        let mut entry = Entry::new(job, None);
        let counts = entry.job.conclusion().is_none() && self.allowance.take(&entry.job);
        match &entry.job.phase {
            _ if let Some(away) = entry.job.away() => self.follow_steward(now, away.steward.id, id),
            Phase::Queued if !counts || entry.job.array.is_some() => {}
            Phase::Queued
                if entry.job.is_timed(now)
                    || entry.job.gang.is_some()
                    || entry.job.spec.needs.is_guest() =>
            {
                self.cares.set_alarm(id, now + SETTLING)
            }
            Phase::Queued => {
                self.queue.push(id, entry.ask_to_wait(), now + SETTLING, entry.job.due.is_some())
            }
            Phase::Placed(placement) => {
                entry.confirmed = Some(placement.agreement.ticket());
                self.watch(now, placement.contact.id, id);
            }
            Phase::Ended(_) => self.hope(now),
        }
        if entry.job.recovery.parting.is_some() {
            self.cares.set_alarm(id, now + SETTLING);
        }
        self.wards.note_change(&mut entry);
        self.insert(entry);
    }

    pub(crate) fn submit(
        &mut self,
        cx: &mut Context<'_>,
        request: RequestId,
        (id, spec, graph): (JobId, Arc<JobSpec>, Option<Arc<Graph>>),
        deadline: Option<Duration>,
    ) {
        if let Err(refusal) = self.may_take(&spec, deadline.is_some()) {
            return cx.reply(request, Reply::Refused(refusal));
        }
        let due = deadline.map(|deadline| cx.now + deadline);
        let mut job = Job::new(id, spec, cx.now, due);
        self.learner.appraise(cx.now, &mut job);
        self.hold(job, Some(Submitter::User(request)));
        graph.into_iter().for_each(|graph| self.set_graph(cx.now, id, graph));
        self.dispatch(cx, id);
    }

    /// Sees to one workflow or job with ranks in which something has changed, and says whether there was one.
    pub(crate) fn conduct(&mut self, cx: &mut Context<'_>) -> bool {
        let Some(id) = self.stirred.pop_first() else { return false };
        self.tend_workflow(cx, id);
        self.tend_gang(cx, id);
        true
    }

    fn take(&mut self, cx: &mut Context<'_>, job: Job, submitter: Submitter) {
        let id = job.id;
        self.hold(job, Some(submitter));
        self.dispatch(cx, id);
    }

    fn hold(&mut self, job: Job, submitter: Option<Submitter>) {
        self.allowance.take(&job);
        self.insert(Entry::new(job, submitter));
    }

    fn insert(&mut self, entry: Entry) {
        self.quota.add(&entry.job.spec);
        self.arrays.extend(entry.job.spec.task.array().map(|_| entry.job.id));
        self.gangs.extend(entry.job.gang.as_ref().map(|_| entry.job.id));
        self.jobs.insert(entry.job.id, entry);
    }

    fn remove(&mut self, id: JobId) -> Option<Entry> {
        self.arrays.remove(&id);
        self.gangs.remove(&id);
        self.cares.jobs.remove(&id);
        self.jobs.remove(&id).inspect(|entry| self.quota.remove(&entry.job.spec))
    }

    /// Sets a job that has no node on its way: to a steward, to the bidders, or into a line.
    fn dispatch(&mut self, cx: &mut Context<'_>, id: JobId) {
        let Some(entry) = self.jobs.get(&id) else { return };
        if entry.job.custody == Custody::Own
            && !entry.stays
            && !entry.job.spec.needs.is_guest()
            && entry.job.recovery.is_blank()
            && self.offer(cx, id)
        {
            return;
        }
        if self.allowance.holds_back(id) || !self.seek(cx.now, id) {
            self.save(cx, id);
        }
    }

    /// Asks for bids and says so, unless jobs like this one are waiting already. Then it joins them.
    fn seek(&mut self, now: Time, id: JobId) -> bool {
        let Some(entry) = self.jobs.get(&id) else { return false };
        let has_line = entry.job.due.is_none()
            && !entry.job.spec.needs.is_guest()
            && entry.job.array.is_none()
            && entry.job.gang.is_none()
            && !entry.job.is_timed(now)
            && self.queue.has_line_for(&entry.ask_to_wait());
        if has_line {
            self.wait_in_line(now, id)
        } else {
            self.ask_for_bids(now, id, 1)
        }
        !has_line
    }

    pub(crate) fn set_limits(&mut self, limits: Arc<Limits>, bound: Option<User>) {
        (self.allowance.limits, self.allowance.bound) = (limits, bound);
    }

    /// Cancelling a job that has ended does nothing.
    pub(crate) fn cancel(&mut self, cx: &mut Context<'_>, request: RequestId, id: JobId) {
        self.stop(cx, id);
        let written = self.unsaved.back().map_or(self.durable, |(seq, _)| *seq);
        self.reply_after(cx, written, request, Reply::Done);
    }

    pub(crate) fn receive(&mut self, cx: &mut Context<'_>, from: NodeId, message: ToKeeper) {
        match message {
            ToKeeper::Accepted(acceptance) => self.accepted(cx, from, *acceptance),
            ToKeeper::Declined { attempt, decline } => self.declined(cx, from, attempt, decline),
            ToKeeper::Room(line) => self.room(cx, from, line),
            ToKeeper::Amended { ticket, revision, answer } => {
                self.amended(cx, (from, ticket), revision, answer)
            }
            ToKeeper::Progress { epoch, attempts, flags, closures, conditions } => {
                let mut conditions: BTreeMap<_, _> =
                    conditions.into_iter().map(|(ticket, it)| (ticket.attempt, it)).collect();
                closures.into_iter().for_each(|(ticket, it)| self.close(cx, from, ticket, it));
                flags.into_iter().for_each(|flag| self.flagged(cx, from, flag));
                for (ticket, progress) in attempts {
                    self.progress(cx, from, epoch, ticket, progress);
                    let was_at_risk =
                        self.job(ticket.attempt.job).is_some_and(|job| job.recovery.risk.is_some());
                    if let Some(condition) =
                        conditions.remove(&ticket.attempt).or(was_at_risk.then(Default::default))
                    {
                        self.note_condition(cx, from, ticket, condition);
                    }
                }
            }
        }
    }

    pub(crate) fn notice_room(&mut self, cx: &mut Context<'_>, contact: &Contact, card: &Card) {
        self.queue.notice(cx, contact, card);
        self.hurry_gangs(cx.now);
    }

    pub(crate) fn disconnected(&mut self, cx: &mut Context<'_>, node: NodeId) {
        self.give_up_awards(cx, |placing| placing.contact(node).is_some());
        self.cares.give_up_on(cx, node);
    }

    /// A revoked node will never be heard again, so there is no use in waiting for it.
    pub(crate) fn expel(&mut self, cx: &mut Context<'_>, node: NodeId) {
        self.disconnected(cx, node);
        for id in self.watches.get(&node).map(|watch| watch.jobs.clone()).unwrap_or_default() {
            self.set_back(cx, id, "was revoked".into(), None);
        }
        let steward = self.handover.stewards.get(&node);
        for id in steward.map(|steward| steward.jobs.clone()).unwrap_or_default() {
            self.lose(cx, id, "was revoked");
        }
        let holds = |id: &JobId| {
            self.job(*id)
                .and_then(|job| job.recovery.parting.as_ref())
                .is_some_and(|it| it.holder.id == node)
        };
        for id in self.cares.jobs.keys().copied().filter(holds).collect::<Vec<_>>() {
            self.drop_parting(cx, id, "had its checkpoint, and was revoked".into());
        }
        self.give_up_hope_in(cx, node);
        self.expel_origin(cx, node);
    }

    /// A keeper that is `alone` cannot tell who failed, and gives up on no job.
    pub(crate) fn wake(&mut self, cx: &mut Context<'_>, alone: bool) {
        let now = cx.now;
        self.give_up_awards(cx, |placing| placing.next_wake().is_some_and(|until| until <= now));
        self.poll(cx, alone);
        self.recall(cx);
        self.wake_arrays(cx);
        self.wake_cares(cx, alone);
        self.go_round(cx);
        self.wards.wake(now);
        for (line, ask) in self.queue.wake(now) {
            self.asks.push_back((Asker::Line(line), ask, Reach::Everyone));
        }
    }

    pub(crate) fn next_wake(&self) -> Option<Time> {
        let awards = self.placing.values().filter_map(Placing::next_wake);
        let polls = self.watches.values().map(|watch| watch.next_poll);
        let others = [
            self.queue.next_wake(),
            self.handover.next_wake(),
            self.next_recall,
            self.cares.next_wake(),
        ];
        let arrays = self.arrays.iter().filter_map(|id| self.jobs.get(id)?.dealer.as_ref()?.retry);
        awards.chain(polls).chain(arrays).chain(others.into_iter().flatten()).min()
    }

    pub(crate) fn poll_ask(&mut self, now: Time) -> Option<(Asker, Ask, Reach)> {
        while let Some(id) = self.allowance.release() {
            if self.handover.offered_to(id).is_none() {
                self.seek(now, id);
            }
        }
        self.asks.pop_front()
    }

    /// A job that would be refused here gets no bids.
    pub(crate) fn may_ask(&self, ask: &Ask) -> Result<(), Refusal> {
        ask.needs.check()?;
        self.allowance.check(
            &ask.user,
            &ask.needs,
            ask.deadline.is_some() || ask.needs.cannot_wait(),
        )
    }

    fn may_take(&self, spec: &JobSpec, has_deadline: bool) -> Result<(), Refusal> {
        spec.check()?;
        let has_no_graph = spec.task.repeat == crate::Repeat::Graph && spec.task.inputs.is_none();
        let is_a_piece = spec.task.owner().is_some() && !spec.needs.is_guest();
        if is_a_piece || spec.task.crew.is_some() || has_no_graph {
            return Err(SpecError::Tasks.into());
        }
        self.allowance.check(&spec.user, &spec.needs, has_deadline || spec.needs.cannot_wait())?;
        match &self.store_failure {
            Some(failure) => Err(Refusal::Store(failure.clone())),
            None => self.quota.check(spec),
        }
    }

    fn withdraw(&mut self, id: JobId) {
        self.handover.withdraw(id);
        self.placing.remove(&id);
        if let Some(entry) = self.jobs.get(&id) {
            self.queue.remove(id, &entry.ask_to_wait());
        }
    }

    /// Drops a job whose submitter has yet to be answered, and tells them.
    fn refuse(&mut self, cx: &mut Context<'_>, id: JobId, refusal: Refusal) {
        let Some(Entry { job, submitter, written, .. }) = self.remove(id) else { return };
        self.learner.ended(cx, &job);
        self.allowance.give_back(&job);
        match submitter {
            Some(Submitter::User(request)) => {
                self.reply_after(cx, written, request, Reply::Refused(refusal))
            }
            Some(Submitter::Origin { .. }) | None => self.hand_back(cx, &job),
        }
    }

    /// The placement of a job that this node follows, if it is this booking on this node.
    fn placement_of(&self, node: NodeId, ticket: Ticket) -> Option<&Placement> {
        let job = self.job(ticket.attempt.job)?;
        let placement = job.placement().filter(|_| !job.is_settled() && job.away().is_none())?;
        (placement.contact.id == node && placement.agreement.ticket() == ticket)
            .then_some(placement)
    }

    fn placed_mut(&mut self, id: JobId) -> Option<&mut Placement> {
        match &mut self.jobs.get_mut(&id)?.job.phase {
            Phase::Placed(placement) => Some(placement),
            _ => None,
        }
    }
}

impl Entry {
    fn new(job: Job, submitter: Option<Submitter>) -> Self {
        Self {
            dealer: Dealer::new(&job).map(Box::new),
            conductor: Conductor::new(&job).map(Box::new),
            job,
            submitter,
            written: Seq::default(),
            is_stored: false,
            confirmed: None,
            collecting: None,
            trouble: None,
            stays: false,
            is_fresh: false,
            rally: Rally::default(),
            port: None,
            arriving: None,
            revision: None,
            search: Search::Usual,
            done: 0.0,
        }
    }

    /// Whether its user has been told that it is taken, or will be once a write is durable. After that it
    /// is never refused, since a restart would find it and run it all the same.
    fn is_acknowledged(&self) -> bool {
        self.is_stored
            || matches!(self.submitter, None | Some(Submitter::Origin { acknowledged: true }))
    }
}
