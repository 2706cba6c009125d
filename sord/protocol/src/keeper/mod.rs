//! The side of an agreement that owns the job, from submission to a final state.
//!
//! Nothing leaves the keeper before the disk has it: the submitter is answered, the node is told to
//! proceed, and the node is told to delete its copy of the result, each only once the write that
//! justifies it is durable. A crash at any point therefore loses no acknowledged job and starts
//! none twice.

mod alerts;
mod allowance;
mod awarded;
mod following;
mod job;
mod learning;
mod placing;
mod queue;

use std::{
    collections::{BTreeMap, VecDeque},
    sync::Arc,
    time::Duration,
};

use rand::RngExt;
use sord_profiles::Memo;
use sord_trust::NodeId;

pub use self::job::{Conclusion, Job, JobState, Phase, Placement, Setback, Verdict};
use self::{
    allowance::Allowance, awarded::Awarded, following::Watch, learning::Learner, placing::Placing,
    queue::Queue,
};
use crate::{
    Address, Ask, AttemptId, Card, Contact, JobId, JobSpec, Limits, Outcome, Output, Refusal,
    Reply, RequestId, Seq, Ticket, Time, Tuning, User, Write,
    message::{ToContractor, ToKeeper},
    outbox::Context,
    query::{Asker, Reach},
};

const MOST_JOBS: usize = 100_000;
/// After a restart, links have this long to form before the pool is asked for the waiting jobs.
const SETTLING: Duration = Duration::from_secs(1);

#[derive(Debug, Default)]
pub(crate) struct Keeper {
    tuning: Tuning,
    /// The open jobs. The others are only in the store.
    jobs: BTreeMap<JobId, Entry>,
    placing: BTreeMap<JobId, Placing>,
    awarded: Awarded,
    queue: Queue,
    allowance: Allowance,
    learner: Learner,
    watches: BTreeMap<NodeId, Watch>,
    /// Writes that are on their way to the disk, oldest first.
    unsaved: VecDeque<(Seq, JobId)>,
    cancels: VecDeque<(Seq, RequestId)>,
    asks: VecDeque<(Asker, Ask, Reach)>,
    store_failure: Option<String>,
}

#[derive(Debug)]
struct Entry {
    job: Job,
    /// The submission, until it is acknowledged.
    request: Option<RequestId>,
    written: Seq,
    /// The booking that the disk is known to have.
    confirmed: Option<Ticket>,
    /// A result that is being fetched, with when its attempt ended.
    collecting: Option<(AttemptId, Box<Outcome>, Time)>,
    /// Why the last try at fetching it failed.
    trouble: Option<String>,
}

impl Keeper {
    pub(crate) fn new(tuning: Tuning, memos: Vec<Memo>) -> Self {
        Self { tuning, learner: Learner::restore(memos), ..Self::default() }
    }

    pub(crate) fn restore(&mut self, now: Time, job: Job) {
        let id = job.id;
        let mut entry = Entry::new(job, None);
        let counts = entry.job.conclusion().is_none() && self.allowance.take(&entry.job);
        match &entry.job.phase {
            Phase::Queued if !counts => {}
            Phase::Queued => {
                self.queue.push(id, entry.ask_to_wait(), now + SETTLING, entry.job.due.is_some())
            }
            Phase::Placed(placement) => {
                entry.confirmed = Some(placement.agreement.ticket());
                self.watch(now, placement.contact.id, id);
            }
            Phase::Ended(_) => {}
        }
        self.jobs.insert(id, entry);
    }

    pub(crate) fn submit(
        &mut self,
        cx: &mut Context<'_>,
        request: RequestId,
        spec: Arc<JobSpec>,
        deadline: Option<Duration>,
    ) {
        if let Err(refusal) = self.may_take(&spec, deadline.is_some()) {
            return cx.reply(request, Reply::Refused(refusal));
        }
        let id = JobId::from(cx.rng.random::<u64>());
        let due = deadline.map(|deadline| cx.now + deadline);
        let mut job = Job {
            id,
            spec,
            submitted: cx.now,
            due,
            setbacks: Vec::new(),
            alerts: Vec::new(),
            phase: Phase::Queued,
        };
        self.learner.appraise(cx.now, &mut job);
        let counts = self.allowance.take(&job);
        self.jobs.insert(id, Entry::new(job, Some(request)));
        if !counts || !self.seek(cx.now, id) {
            self.save(cx, id);
        }
    }

    /// Asks for bids and says so, unless jobs like this one are waiting already. Then it joins them.
    fn seek(&mut self, now: Time, id: JobId) -> bool {
        let Some(entry) = self.jobs.get(&id) else { return false };
        let has_line = entry.job.due.is_none() && self.queue.has_line_for(&entry.ask_to_wait());
        if has_line {
            self.wait_in_line(now, id, false)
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
        match self.jobs.get_mut(&id).map(|entry| &mut entry.job.phase) {
            Some(Phase::Placed(placement)) if placement.silent.is_none() => {
                placement.cancelling = true;
                let node = placement.contact.id;
                self.save(cx, id);
                self.instruct(cx, node, [id].into_iter());
            }
            Some(Phase::Placed(_) | Phase::Queued) => {
                self.withdraw(id);
                self.conclude(cx, id, Verdict::Cancelled, None);
            }
            Some(Phase::Ended(_)) | None => {}
        }
        match self.unsaved.back().filter(|_| self.store_failure.is_none()) {
            Some((seq, _)) => self.cancels.push_back((*seq, request)),
            None => cx.reply(request, Reply::Done),
        }
    }

    pub(crate) fn receive(&mut self, cx: &mut Context<'_>, from: NodeId, message: ToKeeper) {
        match message {
            ToKeeper::Accepted(acceptance) => self.accepted(cx, from, *acceptance),
            ToKeeper::Declined { attempt, decline } => self.declined(cx, from, attempt, decline),
            ToKeeper::Room(line) => self.room(cx, from, line),
            ToKeeper::Progress { epoch, attempts, flags } => {
                flags.into_iter().for_each(|flag| self.flagged(cx, from, flag));
                for (ticket, progress) in attempts {
                    self.progress(cx, from, epoch, ticket, progress);
                }
            }
        }
    }

    pub(crate) fn durable(&mut self, cx: &mut Context<'_>, durable: Seq) {
        self.store_failure = None;
        while let Some((seq, id)) = self.unsaved.pop_front_if(|(seq, _)| *seq <= durable) {
            self.saved(cx, id, seq);
        }
        while let Some((_, request)) = self.cancels.pop_front_if(|(seq, _)| *seq <= durable) {
            cx.reply(request, Reply::Done);
        }
    }

    /// Submissions that cannot be saved are refused and erased. Cancelling goes on working.
    pub(crate) fn store_failed(&mut self, cx: &mut Context<'_>, failure: String) {
        let unacknowledged = self.jobs.iter().filter_map(|(id, entry)| Some((*id, entry.request?)));
        for (id, request) in unacknowledged.collect::<Vec<_>>() {
            self.withdraw(id);
            self.unplace(id);
            self.disown(cx, id);
            cx.store(Write::Job(id, None));
            cx.reply(request, Reply::Refused(Refusal::Store(failure.clone())));
        }
        self.cancels.drain(..).for_each(|(_, request)| cx.reply(request, Reply::Done));
        self.store_failure = Some(failure);
    }

    pub(crate) fn notice_room(&mut self, cx: &mut Context<'_>, contact: &Contact, card: &Card) {
        self.queue.notice(cx, contact, card);
    }

    pub(crate) fn disconnected(&mut self, cx: &mut Context<'_>, node: NodeId) {
        self.give_up_awards(cx, |placing| placing.contact(node).is_some());
    }

    /// A revoked node will never be heard again, so there is no use in waiting for it.
    pub(crate) fn expel(&mut self, cx: &mut Context<'_>, node: NodeId) {
        self.disconnected(cx, node);
        for id in self.watches.get(&node).map(|watch| watch.jobs.clone()).unwrap_or_default() {
            self.set_back(cx, id, "was revoked".into(), None);
        }
    }

    /// A keeper that is `alone` cannot tell who failed, and gives up on no job.
    pub(crate) fn wake(&mut self, cx: &mut Context<'_>, alone: bool) {
        let now = cx.now;
        self.give_up_awards(cx, |placing| placing.next_wake().is_some_and(|until| until <= now));
        self.poll(cx, alone);
        for (line, ask) in self.queue.wake(now) {
            self.asks.push_back((Asker::Line(line), ask, Reach::Everyone));
        }
    }

    pub(crate) fn next_wake(&self) -> Option<Time> {
        let awards = self.placing.values().filter_map(Placing::next_wake);
        let polls = self.watches.values().map(|watch| watch.next_poll);
        awards.chain(polls).chain(self.queue.next_wake()).min()
    }

    pub(crate) fn poll_ask(&mut self, now: Time) -> Option<(Asker, Ask, Reach)> {
        while let Some(id) = self.allowance.release() {
            self.seek(now, id);
        }
        self.asks.pop_front()
    }

    pub(crate) fn job(&self, id: JobId) -> Option<&Job> {
        self.jobs.get(&id).map(|entry| &entry.job)
    }

    /// Those that have been acknowledged.
    pub(crate) fn jobs(&self) -> impl Iterator<Item = &Job> {
        self.jobs.values().filter(|entry| entry.request.is_none()).map(|entry| &entry.job)
    }

    /// What holds a job up, beyond what [`Job::detail`] knows.
    pub(crate) fn holdup(&self, id: JobId) -> Option<String> {
        let entry = self.jobs.get(&id)?;
        match entry.job.phase {
            Phase::Queued => self
                .allowance
                .why(&entry.job)
                .or_else(|| self.queue.why(&entry.ask_to_wait()).map(Into::into)),
            _ => entry.trouble.clone(),
        }
    }

    pub(crate) fn addresses_of(&self, node: NodeId) -> Option<&[Address]> {
        let awarded = self.placing.values().find_map(|placing| placing.contact(node));
        let placed =
            || Some(&self.job(*self.watches.get(&node)?.jobs.first()?)?.placement()?.contact);
        let contact = awarded.or_else(placed).or_else(|| self.queue.contact(node))?;
        Some(&contact.addresses)
    }

    /// A job that would be refused here gets no bids.
    pub(crate) fn may_ask(&self, ask: &Ask) -> Result<(), Refusal> {
        ask.needs.check()?;
        self.allowance.check(&ask.user, ask.needs.cores, ask.deadline.is_some())
    }

    fn may_take(&self, spec: &JobSpec, has_deadline: bool) -> Result<(), Refusal> {
        spec.check()?;
        self.allowance.check(&spec.user, spec.needs.cores, has_deadline)?;
        match &self.store_failure {
            Some(failure) => Err(Refusal::Store(failure.clone())),
            None if self.jobs.len() >= MOST_JOBS => Err(Refusal::TooManyJobs(MOST_JOBS)),
            None => Ok(()),
        }
    }

    fn withdraw(&mut self, id: JobId) {
        self.placing.remove(&id);
        if let Some(entry) = self.jobs.get(&id) {
            self.queue.remove(id, &entry.ask_to_wait());
        }
    }

    /// Drops a job that was never acknowledged.
    fn disown(&mut self, cx: &mut Context<'_>, id: JobId) {
        if let Some(entry) = self.jobs.remove(&id) {
            self.learner.ended(cx, &entry.job);
            self.allowance.give_back(&entry.job);
        }
    }

    fn save(&mut self, cx: &mut Context<'_>, id: JobId) {
        let Some(entry) = self.jobs.get_mut(&id) else { return };
        entry.written = cx.store(Write::Job(id, Some(Box::new(entry.job.clone()))));
        self.unsaved.push_back((entry.written, id));
        // An ending is announced once it is durable, unless the disk is keeping everyone waiting.
        if entry.job.conclusion().is_none() || self.store_failure.is_some() {
            cx.emit(Output::Changed(id));
        }
    }

    fn saved(&mut self, cx: &mut Context<'_>, id: JobId, seq: Seq) {
        let Some(entry) = self.jobs.get_mut(&id) else { return };
        if let Some(request) = entry.request.take() {
            cx.reply(request, Reply::Submitted(id));
        }
        if entry.written != seq {
            return;
        }
        let booking =
            entry.job.placement().map(|placed| (placed.contact.id, placed.agreement.ticket()));
        match (&entry.job.phase, booking) {
            (Phase::Placed(_), Some((node, ticket))) if entry.confirmed != Some(ticket) => {
                entry.confirmed = Some(ticket);
                self.instruct(cx, node, [id].into_iter());
            }
            (Phase::Ended(_), _) => {
                cx.emit(Output::Changed(id));
                if !entry.job.is_open() {
                    self.jobs.remove(&id);
                    booking
                        .inspect(|(node, ticket)| cx.send(*node, ToContractor::Release(*ticket)));
                }
            }
            _ => {}
        }
    }

    /// The placement of an open job, if it is this booking on this node.
    fn placement_of(&self, node: NodeId, ticket: Ticket) -> Option<&Placement> {
        let placement = self.job(ticket.attempt.job)?.placement()?;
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
    fn new(job: Job, request: Option<RequestId>) -> Self {
        Self {
            job,
            request,
            written: Seq::default(),
            confirmed: None,
            collecting: None,
            trouble: None,
        }
    }
}
