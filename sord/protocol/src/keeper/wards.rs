//! Keeping jobs for the nodes that [hand them over](super::handover), and telling those nodes.
//!
//! Such a job is kept like any other. Each change to it gets a revision, and its origin asks for
//! those after the last that it has. While it keeps asking, it is also told unasked. The job stays
//! open until its origin has the result.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use rand::RngExt;
use sord_profiles::Bytes;
use sord_trust::{NodeId, Standing};

use super::{Custody, Entry, Job, Keeper, Submitter, quota};
use crate::{
    JobId, Output, Time, User,
    message::{Cursor, Deed, Offer, Tidings, ToOrigin, ToSteward},
    outbox::Context,
};

/// An offer that is not repeated for this long is forgotten.
const OFFER_LASTS: Duration = Duration::from_secs(10);
const MOST_OFFERS_OF_A_NODE: usize = 1024;
/// An origin that has not asked for this long is taken to be asleep.
const LISTENING: Duration = Duration::from_secs(3);
/// By their [`quota::weight`].
const JOBS_IN_TIDINGS: usize = 32;
/// An origin that has missed some tidings is told afresh at most this often, and then of this many
/// jobs. So asking, however fast, costs the steward little.
const CATCHING_UP: (Duration, usize) = (Duration::from_millis(500), 1024);
/// Any other inquiry earns it news of this many more.
const JOBS_FOR_ASKING: usize = 4;

#[derive(Debug, Default)]
pub(super) struct Wards {
    pub(super) epoch: u64,
    run: Option<u64>,
    revision: u64,
    origins: BTreeMap<NodeId, Origin>,
}

#[derive(Debug, Default)]
struct Origin {
    offers: BTreeMap<JobId, Pending>,
    /// Each job, under its latest revision.
    changes: BTreeMap<u64, JobId>,
    told: u64,
    /// How many more jobs it may be told of, before it asks again.
    credit: usize,
    rewound: Time,
    heard: Time,
}

#[derive(Debug)]
struct Pending {
    offer: Offer,
    /// Present once the inputs are here.
    serial: Option<u64>,
    heard: Time,
}

impl Wards {
    pub(super) fn note_change(&mut self, entry: &mut Entry) {
        self.forget(entry);
        if let (Custody::Held { .. }, Some(origin)) = (&entry.job.custody, entry.job.origin()) {
            self.revision += 1;
            entry.revision = Some(self.revision);
            self.origins.entry(origin).or_default().changes.insert(self.revision, entry.job.id);
        }
    }

    pub(super) fn wake(&mut self, now: Time) {
        self.origins.retain(|_, origin| {
            origin.offers.retain(|_, pending| now < pending.heard + OFFER_LASTS);
            !origin.offers.is_empty() || !origin.changes.is_empty() || origin.is_listening(now)
        });
    }

    pub(super) fn forget(&mut self, entry: &mut Entry) {
        let origin = entry.job.origin().and_then(|origin| self.origins.get_mut(&origin));
        if let Some((origin, revision)) = origin.zip(entry.revision.take()) {
            origin.changes.remove(&revision);
        }
    }
}

impl Origin {
    fn asks(&mut self, now: Time, known: u64) {
        let (pause, jobs) = CATCHING_UP;
        (self.heard, self.credit) = (now, self.credit + JOBS_FOR_ASKING);
        if now >= self.rewound + pause {
            (self.told, self.credit, self.rewound) = (known, jobs, now);
        }
    }

    fn has_news(&self) -> bool {
        self.credit > 0 && self.changes.last_key_value().is_some_and(|(last, _)| *last > self.told)
    }

    fn is_listening(&self, now: Time) -> bool {
        now < self.heard + LISTENING
    }
}

impl Keeper {
    /// `room` is the size of the inputs that this node could take, if it is fit to keep any.
    pub(crate) fn hear_origin(
        &mut self,
        cx: &mut Context<'_>,
        from: &Standing,
        message: ToSteward,
        room: Option<Bytes>,
    ) {
        match message {
            ToSteward::Offer(mut offer) => {
                offer.user = from.user.clone().map_or(offer.user, User);
                let answer = self.consider(cx, from.node, offer, room);
                cx.send(from.node, answer);
            }
            ToSteward::Wish { request, job, wish } => {
                self.hear_wish(cx, (from.node, request), job, wish)
            }
            ToSteward::Deed(deed) => self.take_deed(cx, from.node, *deed),
            ToSteward::Inquire { cursor, cancel, release } => {
                let is_theirs =
                    |keeper: &Self, id| keeper.job(id)?.origin().map(|it| it == from.node);
                for id in cancel {
                    if is_theirs(self, id) == Some(true) {
                        self.stop(cx, id);
                    }
                }
                let (held, gone): (Vec<_>, Vec<_>) =
                    release.into_iter().partition(|id| is_theirs(self, *id) == Some(true));
                held.into_iter().for_each(|id| self.release(cx, id));
                if !gone.is_empty() {
                    cx.send(from.node, ToOrigin::Released(gone));
                }
                let known = if self.wards.run == Some(cursor.run) { cursor.revision } else { 0 };
                self.wards.origins.entry(from.node).or_default().asks(cx.now, known);
                self.tell(cx, from.node);
            }
        }
    }

    /// How an [`Output::Fetch`] went.
    pub(crate) fn fetched(&mut self, cx: &mut Context<'_>, from: NodeId, job: JobId, whole: bool) {
        let Some(offers) = self.wards.origins.get_mut(&from).map(|it| &mut it.offers) else {
            return;
        };
        match offers.get_mut(&job) {
            Some(pending) if whole => {
                let serial = *pending.serial.get_or_insert_with(|| cx.rng.random());
                cx.send(from, ToOrigin::Ready { job, serial, epoch: self.wards.epoch });
            }
            Some(Pending { serial: None, .. }) => {
                offers.remove(&job);
                cx.send(from, ToOrigin::Unable(job));
            }
            _ => {}
        }
    }

    pub(crate) fn tell_origins(&mut self, cx: &mut Context<'_>) {
        let origins = self.wards.origins.iter();
        let due = origins.filter(|(_, origin)| origin.is_listening(cx.now) && origin.has_news());
        for node in due.map(|(node, _)| *node).collect::<Vec<_>>() {
            self.tell(cx, node);
        }
    }

    /// Says that a job was not taken after all.
    pub(super) fn hand_back(&self, cx: &mut Context<'_>, job: &Job) {
        if let (&Custody::Held { serial }, Some(origin)) = (&job.custody, job.origin()) {
            let epoch = self.wards.epoch;
            cx.send(origin, ToOrigin::Returned { job: job.id, serial, epoch, refused: true });
        }
    }

    /// Cancels all that is kept for a revoked node.
    pub(super) fn expel_origin(&mut self, cx: &mut Context<'_>, node: NodeId) {
        self.wards.origins.remove(&node);
        let theirs = self.jobs.values().filter(|entry| entry.job.origin() == Some(node));
        for id in theirs.map(|entry| entry.job.id).collect::<Vec<_>>() {
            self.stop(cx, id);
            self.set_custody(id, Custody::Own);
            self.save(cx, id);
        }
    }

    fn consider(
        &mut self,
        cx: &mut Context<'_>,
        from: NodeId,
        offer: Offer,
        room: Option<Bytes>,
    ) -> ToOrigin {
        let job = offer.job;
        let offers = &mut self.wards.origins.entry(from).or_default().offers;
        if !offers.contains_key(&job) {
            let fits = room.is_some_and(|room| offer.size <= room);
            if !fits || self.jobs.contains_key(&job) || offers.len() >= MOST_OFFERS_OF_A_NODE {
                return ToOrigin::Unable(job);
            }
            let user = offer.user.clone();
            offer.inputs.inspect(|&inputs| cx.emit(Output::Fetch { job, from, user, inputs }));
        }
        let serial = offer.inputs.is_none().then(|| cx.rng.random());
        let pending = offers.entry(job).or_insert(Pending { offer, serial, heard: cx.now });
        pending.heard = cx.now;
        let ready = |serial| ToOrigin::Ready { job, serial, epoch: self.wards.epoch };
        pending.serial.map_or(ToOrigin::Fetching(job), ready)
    }

    fn take_deed(&mut self, cx: &mut Context<'_>, from: NodeId, deed: Deed) {
        let Deed { job: id, serial, mut spec, age, deadline, setbacks, acknowledged } = deed;
        if self.jobs.contains_key(&id) {
            return;
        }
        let offers = &mut self.wards.origins.entry(from).or_default().offers;
        let is_meant = offers.get(&id).is_some_and(|pending| pending.serial == Some(serial));
        let Some(Pending { offer, .. }) = is_meant.then(|| offers.remove(&id)).flatten() else {
            let epoch = self.wards.epoch;
            return cx.send(from, ToOrigin::Returned { job: id, serial, epoch, refused: false });
        };
        let terms = Arc::make_mut(&mut spec);
        (terms.user, terms.task.inputs) = (offer.user, offer.inputs);
        terms.needs.origin = Some(from);
        let submitted = cx.now.before(age);
        let due = deadline.map(|deadline| submitted + deadline);
        let job = Job {
            setbacks,
            custody: Custody::Held { serial },
            ..Job::new(id, spec, submitted, due)
        };
        let is_sound = job.setbacks.len() <= job.spec.retries as usize;
        if !is_sound || self.may_take(&job.spec, job.due.is_some() && !acknowledged).is_err() {
            return self.hand_back(cx, &job);
        }
        self.take(cx, job, Submitter::Origin { acknowledged });
    }

    fn release(&mut self, cx: &mut Context<'_>, id: JobId) {
        let Some(entry) = self.jobs.get_mut(&id) else { return };
        if entry.job.is_settled() && entry.job.custody != Custody::Own {
            self.wards.forget(entry);
            entry.job.custody = Custody::Own;
            cx.emit(Output::Delivered(id));
            self.save(cx, id);
        }
    }

    fn tell(&mut self, cx: &mut Context<'_>, node: NodeId) {
        let run = *self.wards.run.get_or_insert_with(|| cx.rng.random());
        let Some(mut origin) = self.wards.origins.remove(&node) else { return };
        loop {
            let (after, jobs) = (origin.told, self.next_news(&mut origin));
            let (epoch, cursor) = (self.wards.epoch, Cursor { run, revision: origin.told });
            cx.send(node, ToOrigin::Tidings(Tidings { epoch, after, cursor, jobs }));
            if !origin.has_news() {
                break;
            }
        }
        self.wards.origins.insert(node, origin);
    }

    /// An ending is told only once it is durable, when it gets a revision of its own.
    fn next_news(&self, origin: &mut Origin) -> Vec<(Job, Option<String>)> {
        let is_firm = |it: &&Entry| it.job.conclusion().is_none() || it.written <= self.durable;
        let (mut jobs, mut weight) = (Vec::new(), 0);
        for (revision, id) in origin.changes.range(origin.told.saturating_add(1)..) {
            if weight >= JOBS_IN_TIDINGS.min(origin.credit) {
                break;
            }
            origin.told = *revision;
            if let Some(Entry { job, .. }) = self.jobs.get(id).filter(is_firm) {
                weight += quota::weight(&job.spec);
                jobs.push((job.clone().submitted_at(Time::ZERO), self.holdup(*id)));
            }
        }
        origin.credit = origin.credit.saturating_sub(weight);
        jobs
    }
}
