//! What the keeper has under way for a job beyond following it, and the wishes of its user.
//!
//! None of it is stored. A wish is answered when it has been carried out, and one at a time. The
//! node that handed a job over passes wishes on to its steward.

use std::{collections::BTreeMap, time::Duration};

use sord_trust::NodeId;

use super::{Job, Keeper, Phase, moving::Move, securing::Copying};
use crate::{
    JobId, Refusal, Reply, RequestId, Time, Wish,
    message::{ToOrigin, ToSteward},
    outbox::Context,
};

#[derive(Debug, Default)]
pub(super) struct Cares {
    pub(super) jobs: BTreeMap<JobId, Care>,
    /// Wishes that have been passed on, each to this steward.
    relayed: BTreeMap<RequestId, NodeId>,
}

#[derive(Debug, Default)]
pub(super) struct Care {
    pub(super) errand: Option<Errand>,
    wisher: Option<Wisher>,
    pub(super) copying: Copying,
    /// When a better node may next be sought unasked, and how long the pause before that was.
    pub(super) next_look: (Time, Duration),
    alarm: Option<Time>,
}

#[derive(Debug)]
pub(super) enum Errand {
    /// A checkpoint has been asked for, in this request.
    Save(u64),
    Move(Move),
    Amend,
    /// It is done once the job's latest write is durable.
    Write,
}

#[derive(Debug, Clone, Copy)]
pub(super) enum Wisher {
    User(RequestId),
    Origin(NodeId, u64),
}

impl Cares {
    pub(super) fn of(&mut self, id: JobId) -> &mut Care {
        self.jobs.entry(id).or_default()
    }

    pub(super) fn errand(&self, id: JobId) -> Option<&Errand> {
        self.jobs.get(&id)?.errand.as_ref()
    }

    pub(super) fn set_alarm(&mut self, id: JobId, at: Time) {
        let alarm = &mut self.of(id).alarm;
        *alarm = Some(alarm.map_or(at, |earlier| earlier.min(at)));
    }

    pub(super) fn next_wake(&self) -> Option<Time> {
        self.jobs.values().filter_map(|care| care.alarm).min()
    }

    /// Ends a job's errand, and tells whoever wished for it.
    pub(super) fn finish(&mut self, cx: &mut Context<'_>, id: JobId, result: Result<(), String>) {
        if let Some(care) = self.jobs.get_mut(&id) {
            care.errand = None;
            care.wisher.take().into_iter().for_each(|wisher| wisher.tell(cx, result.clone()));
        }
    }

    pub(super) fn granted(
        &mut self,
        cx: &mut Context<'_>,
        from: NodeId,
        request: u64,
        result: Result<(), String>,
    ) {
        let request = RequestId(request);
        if self.relayed.get(&request) == Some(&from) {
            self.relayed.remove(&request);
            Wisher::User(request).tell(cx, result);
        }
    }

    pub(super) fn give_up_writes(&mut self, cx: &mut Context<'_>, failure: &str) {
        let waiting = self
            .jobs
            .iter()
            .filter(|(_, care)| matches!(care.errand, Some(Errand::Write | Errand::Amend)));
        for id in waiting.map(|(id, _)| *id).collect::<Vec<_>>() {
            self.finish(cx, id, Err(format!("this cannot be saved at present ({failure}); `sord show` will tell what came of it")));
        }
    }

    pub(super) fn give_up_on(&mut self, cx: &mut Context<'_>, steward: NodeId) {
        for (request, _) in self.relayed.extract_if(.., |_, node| *node == steward) {
            let why = "the member that keeps the job fell silent; `sord show` will tell what came of this";
            Wisher::User(request).tell(cx, Err(why.into()));
        }
    }
}

impl Wisher {
    fn tell(self, cx: &mut Context<'_>, result: Result<(), String>) {
        match self {
            Self::User(request) => cx.reply(
                request,
                result.map_or_else(|why| Reply::Refused(Refusal::Cannot(why)), |()| Reply::Done),
            ),
            Self::Origin(node, request) => cx.send(node, ToOrigin::Granted { request, result }),
        }
    }
}

impl Keeper {
    pub(crate) fn wish(&mut self, cx: &mut Context<'_>, request: RequestId, job: Job, wish: Wish) {
        match self.job(job.id).and_then(Job::away).map(|away| away.steward.id) {
            Some(steward) => {
                self.cares.relayed.insert(request, steward);
                cx.send(steward, ToSteward::Wish { request: request.0, job: job.id, wish });
            }
            None => self.grant(cx, Wisher::User(request), job, wish),
        }
    }

    pub(super) fn hear_wish(
        &mut self,
        cx: &mut Context<'_>,
        (from, request): (NodeId, u64),
        id: JobId,
        wish: Wish,
    ) {
        let wisher = Wisher::Origin(from, request);
        // A job that has ended for good is on its way home, and only its origin may open it again.
        match self.job(id).filter(|job| job.origin() == Some(from) && !job.is_settled()).cloned() {
            Some(job) => self.grant(cx, wisher, job, wish),
            None => {
                wisher.tell(cx, Err("the job has ended, or is changing hands; try again".into()))
            }
        }
    }

    /// Sees to whatever waited for a job's latest write.
    pub(super) fn care_saved(&mut self, cx: &mut Context<'_>, id: JobId) {
        let Some(job) = self.job(id).filter(|_| self.cares.jobs.contains_key(&id)) else { return };
        if job.conclusion().is_some() {
            let why = format!("the job ended first, as {}", job.state());
            self.cares.finish(cx, id, Err(why));
        } else if matches!(self.cares.errand(id), Some(Errand::Write)) {
            self.tell_origins(cx);
            self.cares.finish(cx, id, Ok(()));
        }
        self.secure(cx, id);
    }

    pub(super) fn wake_cares(&mut self, cx: &mut Context<'_>, alone: bool) {
        let now = cx.now;
        let due = self
            .cares
            .jobs
            .iter_mut()
            .filter_map(|(id, it)| it.alarm.take_if(|at| *at <= now).map(|_| *id));
        for id in due.collect::<Vec<_>>() {
            self.chase_parting(cx, id, alone);
            self.check_on_move(cx, id);
            let is_unplaced = self.job(id).is_some_and(|job| {
                job.phase == Phase::Queued
                    && (job.spec.needs.cannot_wait() || job.gang.is_some())
                    && job.away().is_none()
            });
            self.stirred.insert(id);
            if is_unplaced
                && !self.placing.contains_key(&id)
                && !self.allowance.holds_back(id)
                && self.offered_to(id).is_none()
            {
                self.withdraw(id);
                self.ask_for_bids(now, id, 1);
            }
        }
    }

    fn grant(&mut self, cx: &mut Context<'_>, wisher: Wisher, job: Job, wish: Wish) {
        let job = self.job(job.id).cloned().unwrap_or(job);
        let id = job.id;
        let errand = match wish {
            _ if job.array.is_some() => {
                Err("an array or a workflow has no one node, so this does not apply to it".into())
            }
            _ if self.cares.errand(id).is_some() => {
                Err("the job is being checkpointed, moved or renegotiated already".into())
            }
            Wish::Resume { from_zero } => self.resume(cx, job, from_zero),
            _ if job.conclusion().is_some() => {
                Err(format!("the job has ended, as {}", job.state()))
            }
            _ if job.placement().is_some_and(|it| it.silent.is_some()) => {
                Err("the job's node is not answering".into())
            }
            Wish::Checkpoint => self.ask_for_checkpoint(cx, &job),
            Wish::Move(to) => self.look_for_a_move(cx.now, &job, to.as_deref(), true),
            Wish::Amend { deadline, confidence } => self.amend(cx, id, deadline, confidence),
        };
        match errand {
            Ok(errand) => {
                let care = self.cares.of(id);
                (care.errand, care.wisher) = (Some(errand), Some(wisher));
                self.stirred.insert(id);
            }
            Err(why) => wisher.tell(cx, Err(why)),
        }
    }
}
