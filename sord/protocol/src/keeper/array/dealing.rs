//! Dealing an array's tasks out in batches.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use rand::RngExt;
use sord_profiles::{Bytes, Confidence, Estimate, NodeName};
use sord_trust::NodeId;

use super::{Array, Outlook};
use crate::{
    Ask, AttemptId, Batch, Contact, Job, JobId, JobSpec, Needs, Refusal, Repeat, Tally, TaskSet,
    Time,
    keeper::{Entry, Keeper},
    message::LineId,
    outbox::Context,
};

/// What a batch is meant to take, at least and at most.
const BATCH: [Duration; 2] = [Duration::from_secs(1), Duration::from_secs(30)];
/// It is longer for each lane, so that the keeper's load stays the same.
const FOR_EACH_LANE: Duration = Duration::from_millis(5);
/// And a second for each so many bytes of inputs, since each batch lays them out afresh.
const INPUTS_A_SECOND: Bytes = Bytes::mib(50);
/// Towards the end batches shrink, so that all lanes end together, but not to less than this.
const SHORTEST_BATCH: Duration = Duration::from_millis(50);
/// Between tries while its user's limit, or the want of a fit node, holds an array up.
const HELD_UP: Duration = Duration::from_secs(1);
/// While nothing is known of a task's length.
const FIRST_BATCH: u32 = 256;

/// What is kept in memory of an array that has yet to end.
#[derive(Debug, Default)]
pub(in crate::keeper) struct Dealer {
    pub(super) pending: TaskSet,
    /// The batches that have yet to end.
    pub(super) out: BTreeSet<JobId>,
    /// Those that have, until they are taken into the array.
    pub(super) back: BTreeSet<JobId>,
    pub(super) merging: Vec<JobId>,
    /// The nodes' bids, until the array is on disk and can be dealt to them.
    bids: Option<Tally>,
    /// The part of the tasks that one lane of each node is expected to run.
    shares: BTreeMap<NodeId, f64>,
    width: u32,
    pub(super) is_in_line: bool,
    /// Nodes that could not begin a batch, with until when they get no other.
    pub(super) shunned: BTreeMap<NodeId, Time>,
    /// A node that has ended a batch and found no more tasks.
    pub(super) idle: Option<NodeId>,
    /// The batches in a row that could not begin.
    pub(super) false_starts: u32,
    /// When to see again to whatever is held up.
    pub(in crate::keeper) retry: Option<Time>,
}

impl Dealer {
    pub(in crate::keeper) fn new(job: &Job) -> Option<Self> {
        let is_due = job.conclusion().is_none() && job.away().is_none();
        let pending = job.array.as_ref().filter(|_| is_due)?.unfinished(job.spec.task.array()?);
        Some(Self { pending, ..Self::default() })
    }

    pub(in crate::keeper) fn batches(&self) -> impl Iterator<Item = JobId> {
        self.out.iter().chain(&self.back).copied()
    }

    fn width(&self) -> u32 {
        self.width.max(self.out.len() as u32 + 1)
    }

    fn share(&self, node: NodeId) -> f64 {
        self.shares.get(&node).copied().unwrap_or(f64::from(self.width()).recip())
    }

    /// Half of what one of the node's lanes has yet to do, within what a batch is meant to take.
    fn take(&mut self, node: NodeId, pace: Option<Duration>, meant: Duration) -> TaskSet {
        let due = (f64::from(self.pending.len()) * self.share(node)).ceil() as u32;
        let within = |time: Duration| pace.map(|pace| time.div_duration_f64(pace) as u32);
        let least = within(SHORTEST_BATCH).unwrap_or(0).min(due);
        let count = due.div_ceil(2).max(least).min(within(meant).unwrap_or(FIRST_BATCH));
        self.pending.take_first(count.clamp(1, Batch::MOST_TASKS))
    }
}

impl Keeper {
    /// Turns the bids on one task into bids on the array that `ask` is for.
    pub(in crate::keeper) fn spread(&self, ask: &Ask, tally: &mut Tally) {
        let most = self.allowance.room_for(&ask.user, ask.needs.cores).max(1);
        Outlook::new(ask, tally, most).apply(tally);
    }

    pub(in crate::keeper) fn array_bids(
        &mut self,
        cx: &mut Context<'_>,
        id: JobId,
        mut tally: Tally,
    ) {
        self.placing.remove(&id);
        let Some(entry) = self.jobs.get(&id) else { return };
        self.spread(&entry.ask(cx.now), &mut tally);
        let best = tally.answers.iter().find_map(|answer| answer.verdict.as_ref().ok());
        if best.is_none() && entry.is_refused_by(&tally) {
            return self.refuse(cx, id, Refusal::NoBid(tally));
        }
        let promise = best.and_then(|bid| bid.confidence.zip(bid.finish));
        let is_new = !entry.is_acknowledged();
        let Some((array, dealer)) = self.array_mut(id) else { return };
        array.promise = if is_new { promise } else { array.promise };
        dealer.bids = Some(tally);
        self.save(cx, id);
    }

    /// Nothing is dealt before the array is on disk, since until then it may yet be refused.
    pub(super) fn open_lanes(&mut self, cx: &mut Context<'_>, id: JobId) {
        let Some(Entry { job, dealer: Some(dealer), .. }) = self.jobs.get_mut(&id) else { return };
        let Some(tally) = dealer.bids.take() else { return };
        let bids = tally.answers.iter().filter_map(|it| Some((it, it.verdict.as_ref().ok()?)));
        let mut lanes = Vec::new();
        for (answer, bid) in bids.filter(|(_, bid)| bid.lanes > 0) {
            let part = f64::from(bid.tasks) / f64::from(job.spec.needs.tasks);
            dealer.shares.insert(answer.contact.id, part / f64::from(bid.lanes));
            lanes.extend(std::iter::repeat_n(answer, bid.lanes as usize));
        }
        dealer.width =
            lanes.len().max(tally.answers.iter().filter(|it| it.is_match()).count()) as u32;
        if job.due.is_some() {
            for answer in lanes {
                self.deal(cx, id, (answer.contact.clone(), answer.name.clone()), None);
            }
        }
        self.line_up(cx.now, id);
        if let Some(entry) = self.jobs.get(&id) {
            self.queue.enlist(cx, LineId::of(&entry.ask_to_wait()), &tally);
        }
    }

    /// Puts an array in line, if it has tasks to deal and is not there.
    pub(super) fn line_up(&mut self, now: Time, id: JobId) {
        let Some(entry) = self.jobs.get_mut(&id) else { return };
        let ask = entry.ask_to_wait();
        let Some(dealer) = entry.dealer.as_mut().filter(|it| !it.pending.is_empty()) else {
            return;
        };
        if self.allowance.room_for(&ask.user, ask.needs.cores) == 0 {
            dealer.retry = Some(now + HELD_UP);
        } else if !std::mem::replace(&mut dealer.is_in_line, true) {
            self.queue.hurry(now, &ask);
            self.queue.push(id, ask, now, false);
        }
    }

    /// Takes up a node's offer of room to an array that has left its line, and says whether it did.
    pub(in crate::keeper) fn fill_room(
        &mut self,
        cx: &mut Context<'_>,
        id: JobId,
        node: (Contact, NodeName),
    ) -> bool {
        let is_dealt = self.deal(cx, id, node, None);
        let Some((_, dealer)) = self.array_mut(id) else { return is_dealt };
        dealer.is_in_line = false;
        match is_dealt {
            true => self.line_up(cx.now, id),
            false => dealer.retry = Some(cx.now + HELD_UP),
        }
        is_dealt
    }

    /// Awards the next batch to a node, and says whether there was one for it.
    pub(super) fn deal(
        &mut self,
        cx: &mut Context<'_>,
        id: JobId,
        (contact, name): (Contact, NodeName),
        follows: Option<AttemptId>,
    ) -> bool {
        let Some(Entry { job, dealer: Some(dealer), .. }) = self.jobs.get_mut(&id) else {
            return false;
        };
        let Some(array) = job.array.as_mut().filter(|array| array.halt.is_none()) else {
            return false;
        };
        let is_shunned = dealer.shunned.get(&contact.id).is_some_and(|until| cx.now < *until);
        let is_allowed = self.allowance.room_for(&job.spec.user, job.spec.needs.cores) > 0;
        if dealer.pending.is_empty() || is_shunned || !is_allowed {
            return false;
        }
        let staging = Duration::from_secs(job.spec.needs.disk.0 / INPUTS_A_SECOND.0);
        let meant = staging.max(FOR_EACH_LANE * dealer.width()).clamp(BATCH[0], BATCH[1]);
        let tasks = dealer.take(contact.id, array.pace(), meant);
        let mut spec = JobSpec::clone(&job.spec);
        spec.needs.tasks = tasks.len();
        if job.due.is_some() {
            let later = f64::from(dealer.pending.len()) * dealer.share(contact.id);
            let lane = f64::from(tasks.len()) + later.floor();
            spec.needs.estimate = lane_estimate(&spec.needs, array, dealer.width(), lane);
        }
        if array.promise.is_none() {
            spec.confidence = Confidence::ANY;
        }
        array.batches += 1;
        let batch = Batch { array: id, number: array.batches, tasks, slice: 2 * meant, follows };
        spec.task.repeat = Repeat::Batch(Box::new(batch));
        let batch = Job::new(JobId::from(cx.rng.random::<u64>()), Arc::new(spec), cx.now, job.due);
        let batch_id = batch.id;
        dealer.out.insert(batch_id);
        self.allowance.take(&batch);
        self.insert(Entry { is_fresh: true, ..Entry::new(batch, None) });
        self.award(cx, batch_id, contact, name, None);
        true
    }

    /// An array that is dealt from here, and has yet to end.
    pub(super) fn array_mut(&mut self, id: JobId) -> Option<(&mut Array, &mut Dealer)> {
        let entry = self.jobs.get_mut(&id).filter(|entry| entry.job.conclusion().is_none())?;
        Some((entry.job.array.as_mut()?, entry.dealer.as_mut()?))
    }
}

/// For so many `tasks` in a row. Once every lane has run a couple, they say more than any history.
fn lane_estimate(needs: &Needs, array: &Array, width: u32, tasks: f64) -> Option<Arc<Estimate>> {
    let one = match array.mean.filter(|(_, measured)| *measured >= 2 * width) {
        Some((mean, _)) => Estimate { memory: needs.learned_memory(), ..Estimate::measured(&mean) },
        None => Estimate::clone(needs.estimate.as_ref()?),
    };
    Some(one.times(tasks).into())
}
