//! Moving a job: at its user's wish, or because its node warns of a risk.
//!
//! The keeper first finds a node that would take the job, and only then has it checkpointed and ended.
//! From there it is placed like any job that has no node, starting with those bids. So a move never
//! has two copies running, and one that falls through leaves the job with its checkpoint, for any node.

use std::{mem, time::Duration};

use sord_profiles::{Confidence, Human, NodeName, Requirement};
use sord_trust::NodeId;

use super::{
    Departure, Job, Keeper, Phase, Saved, Search, Setback,
    care::Errand,
    recovery::{Parting, anywhere_but},
    securing::RETRY,
};
use crate::{
    Answer, Ask, Ending, JobId, Outcome, Progress, Risk, Tally, Time,
    message::ToContractor,
    outbox::Context,
    query::{Asker, Reach},
};

/// Between searches for a better node, at first and at most.
const LOOKS: [Duration; 2] = [Duration::from_secs(2), Duration::from_secs(60)];
/// Odds that are still below the agreed ones are worth a move if they are this much better.
const WORTH_A_MOVE: f64 = 0.2;
/// A job that has its files on its new node, and waits there for this long, has moved.
const SETTLED: Duration = Duration::from_secs(1);
const MOST_UNFIT: usize = 64;

#[derive(Debug)]
pub(super) enum Move {
    Looking {
        is_wished: bool,
    },
    /// Its last checkpoint has been asked for, in this request.
    Leaving {
        request: u64,
        bids: Tally,
    },
    Arriving {
        from: NodeId,
        /// Since when it has had its files on its new node, and not its turn.
        waiting: Option<Time>,
    },
}

impl Keeper {
    pub(super) fn ask_for_checkpoint(
        &mut self,
        cx: &mut Context<'_>,
        job: &Job,
    ) -> Result<Errand, String> {
        job.spec
            .needs
            .checkpointing
            .as_ref()
            .ok_or("the job was submitted without --checkpoint")?;
        let placement =
            job.placement().filter(|it| it.started.is_some()).ok_or("the job is not running")?;
        let (ticket, request) = (placement.agreement.ticket(), serial(cx.now));
        cx.send(placement.contact.id, ToContractor::Checkpoint { ticket, request, last: false });
        Ok(Errand::Save(request))
    }

    /// The request for a checkpoint that its node has yet to deal with, and whether that is its last.
    pub(super) fn awaited_request(&self, id: JobId) -> Option<(u64, bool)> {
        match self.cares.errand(self.lead_of(id).unwrap_or(id))? {
            Errand::Save(request) => Some((*request, false)),
            Errand::Move(Move::Leaving { request, .. }) => Some((*request, true)),
            _ => None,
        }
    }

    /// Looks for a better node now and then, for a job that could move and has a reason to.
    pub(super) fn weigh_risk(&mut self, cx: &mut Context<'_>, id: JobId, done: f32) {
        let Some(entry) =
            self.jobs.get_mut(&id).filter(|it| it.job.spec.needs.checkpointing.is_some())
        else {
            return;
        };
        entry.done = done;
        let (job, care) = (&entry.job, self.cares.of(id));
        let (at, pause) = care.next_look;
        if job.recovery.risk.is_some() && care.errand.is_none() && cx.now >= at {
            let pause = if cx.now > at + LOOKS[1] {
                LOOKS[0]
            } else {
                (pause * 2).clamp(LOOKS[0], LOOKS[1])
            };
            care.next_look = (cx.now + pause, pause);
            let job = job.clone();
            self.cares.of(id).errand = self.look_for_a_move(cx.now, &job, None, false).ok();
        }
    }

    pub(super) fn look_for_a_move(
        &mut self,
        now: Time,
        job: &Job,
        to: Option<&str>,
        is_wished: bool,
    ) -> Result<Errand, String> {
        let placement =
            job.placement().filter(|it| !it.cancelling).ok_or("the job is on no node")?;
        if job.spec.needs.is_reservation() {
            return Err("a reservation stays where it is; make another, and cancel this one".into());
        } else if job.spec.needs.ranks > 0 {
            return Err("a job with ranks cannot be moved".into());
        } else if job.spec.needs.checkpointing.is_none() {
            return Err(
                "the job was submitted without --checkpoint, so moving it would lose its work"
                    .into(),
            );
        } else if to == Some(placement.name.as_str()) {
            return Err(format!("the job is on {} already", placement.name));
        }
        let mut needs = job.needs_at(now, job.recovery.latest());
        needs.done = self
            .jobs
            .get(&job.id)
            .map(|entry| entry.done)
            .filter(|done| *done > 0.0)
            .or(needs.done);
        needs.require.push(anywhere_but(placement.contact.id));
        needs.require.extend(
            to.map(|to| Requirement::equals("node", to))
                .transpose()
                .map_err(|error| error.to_string())?,
        );
        let is_sure = job.promise().is_some() && !matches!(job.recovery.risk, Some(Risk::Odds(..)));
        let confidence = if is_sure { job.spec.confidence } else { Confidence::ANY };
        let ask = Ask {
            time_limit: job.spec.task.time_limit,
            user: job.spec.user.clone(),
            needs,
            deadline: job.due.map(|due| due.since(now)),
            confidence,
        };
        self.asks.push_back((Asker::Move(job.id), ask, Reach::AsNeeded));
        Ok(Errand::Move(Move::Looking { is_wished }))
    }

    pub(crate) fn move_bids(&mut self, cx: &mut Context<'_>, id: JobId, mut bids: Tally) {
        let Some(&Errand::Move(Move::Looking { is_wished })) = self.cares.errand(id) else {
            return;
        };
        let Some((job, placement)) = self.job(id).and_then(|job| Some((job, job.placement()?)))
        else {
            return;
        };
        let (node, ticket) = (placement.contact.id, placement.agreement.ticket());
        bids.answers.retain(|answer| answer.contact.id != node);
        let least = match job.recovery.risk {
            Some(Risk::Odds(odds, _)) if !is_wished => {
                Some(Confidence::of(job.spec.confidence.get().min(odds.get() + WORTH_A_MOVE)))
            }
            _ => None,
        };
        let is_better =
            |answer: &Answer| answer.verdict.as_ref().is_ok_and(|bid| bid.confidence >= least);
        if !bids.answers.iter().any(is_better) || !(is_wished || job.recovery.risk.is_some()) {
            let why = format!(
                "no other node can take the job, so it stays on {} ({})",
                placement.name,
                bids.reasons()
            );
            return self.cares.finish(cx, id, Err(why));
        }
        bids.answers.retain(is_better);
        let request = serial(cx.now);
        cx.send(node, ToContractor::Checkpoint { ticket, request, last: true });
        self.cares.of(id).errand = Some(Errand::Move(Move::Leaving { request, bids }));
    }

    /// Its attempt has made way, or could not be restored. No work is lost, so no retry is used.
    pub(super) fn depart(&mut self, cx: &mut Context<'_>, id: JobId, outcome: Outcome) {
        let Some(job) = self.jobs.get_mut(&id).map(|entry| &mut entry.job) else { return };
        let Phase::Placed(placement) = &job.phase else { return };
        let (holder, name, ticket) =
            (placement.contact.clone(), placement.name.clone(), placement.agreement.ticket());
        let (node, age) = (holder.id, cx.now.since(job.submitted));
        let how = match outcome.ending {
            Ending::NotRestored { why, is_damaged }
                if is_damaged || job.recovery.unfit.len() >= MOST_UNFIT =>
            {
                return self.drop_checkpoint(cx, id, (node, name), why);
            }
            Ending::NotRestored { why, .. } => {
                job.recovery.unfit.push(node);
                Departure::NotRestored(why)
            }
            _ => Departure::Moved,
        };
        if let Some(checkpoint) = outcome.checkpoint {
            let saved = Saved::new(&placement.agreement, *checkpoint, age);
            job.recovery.parting = Some(Box::new(Parting { saved, holder, name, ticket }));
            job.recovery.unfit.clear();
            self.cares.set_alarm(id, cx.now + RETRY);
        }
        job.recovery.moves += 1;
        if job.spec.needs.is_guest() {
            let (cpu, active) = job.recovery.departed.get_or_insert_default();
            (*cpu, *active) = (
                cpu.saturating_add(outcome.usage.cpu),
                active.saturating_add(outcome.usage.active),
            );
        }
        let arriving = Errand::Move(Move::Arriving { from: node, waiting: None });
        let bids = match &mut self.cares.of(id).errand {
            Some(errand @ Errand::Move(Move::Leaving { .. })) => {
                match mem::replace(errand, arriving) {
                    Errand::Move(Move::Leaving { bids, .. }) => Some(bids),
                    _ => None,
                }
            }
            _ => None,
        };
        self.requeue(cx, id, Some(how), bids);
    }

    /// Ends a move once the job runs again, or is found to be waiting.
    pub(super) fn check_on_move(&mut self, cx: &mut Context<'_>, id: JobId) {
        let Some(job) = self.jobs.get(&id).map(|entry| &entry.job) else { return };
        let has_begun = job.placement().is_some_and(|it| it.started.is_some());
        let errand = self.cares.jobs.get_mut(&id).and_then(|care| care.errand.as_mut());
        if let Some(Errand::Move(Move::Arriving { from, waiting })) = errand {
            let is_waiting = job.placement().is_some_and(|it| it.progress == Progress::Waiting);
            *waiting = is_waiting.then(|| waiting.unwrap_or(cx.now));
            let has_settled = has_begun || waiting.is_some_and(|since| cx.now >= since + SETTLED);
            let verdict = match job.placement() {
                Some(_) if !has_settled => None,
                Some(there) if there.contact.id != *from => Some(Ok(())),
                Some(there) => Some(Err(format!(
                    "no other node took the job after all, so it goes on at {}{}",
                    there.name,
                    refusal(job)
                ))),
                None if self.placing.contains_key(&id) => None,
                None => Some(Err(format!(
                    "no node took the job after all, so it waits with its checkpoint{}",
                    refusal(job)
                ))),
            };
            match verdict {
                Some(verdict) => {
                    self.tell_origins(cx);
                    self.cares.finish(cx, id, verdict);
                }
                None => self.cares.set_alarm(id, cx.now + SETTLED),
            }
        }
    }

    /// Gives a job another try, from its checkpoint if it has one.
    pub(super) fn resume(
        &mut self,
        cx: &mut Context<'_>,
        mut job: Job,
        from_zero: bool,
    ) -> Result<Errand, String> {
        let (id, state) = (job.id, job.state());
        let silence =
            job.placement().and_then(|it| it.silent).filter(|_| job.conclusion().is_none());
        let is_waiting = job.phase == Phase::Queued && job.recovery.latest().is_some();
        let is_lost = state == super::JobState::Lost && !job.has_late_result();
        if job.spec.needs.is_reservation() || job.spec.task.stdin {
            return Err("a reservation, or a job that read standard input, cannot be resumed; submit it anew".into());
        } else if !(is_lost || is_waiting || silence.is_some()) {
            return Err(format!(
                "the job's state is {state}; only an array, a workflow, or a job that is lost or unreachable, can be resumed"
            ));
        }
        if is_lost {
            self.may_take(&job.spec, false).map_err(|refusal| refusal.to_string())?;
            job.reopen(cx.now);
            let care = self.cares.jobs.remove(&id);
            let submitter = self.remove(id).and_then(|mut old| {
                self.wards.forget(&mut old);
                old.submitter
            });
            self.hold(job, submitter);
            self.cares.jobs.extend(care.map(|care| (id, care)));
        }
        self.withdraw(id);
        let Some(job) = self.jobs.get_mut(&id).map(|entry| &mut entry.job) else {
            return Ok(Errand::Write);
        };
        job.recovery.resumed += u32::from(is_lost || (silence.is_some() && !job.may_retry()));
        job.recovery.unfit.clear();
        if from_zero {
            (job.recovery.kept, job.recovery.parting) = (None, None);
        }
        match silence {
            Some(since) => self.set_back(
                cx,
                id,
                format!("was silent for {}", Human(cx.now.since(since))),
                None,
            ),
            None if self.allowance.holds_back(id) => self.save(cx, id),
            None => self.requeue(cx, id, None, None),
        }
        Ok(Errand::Write)
    }

    /// No node can use the job's latest checkpoint, so it falls back on the one before, or on none.
    fn drop_checkpoint(
        &mut self,
        cx: &mut Context<'_>,
        id: JobId,
        (node, name): (NodeId, NodeName),
        why: String,
    ) {
        let Some(job) = self.jobs.get_mut(&id).map(|entry| &mut entry.job) else { return };
        if job.recovery.parting.take().is_none() {
            job.recovery.kept = None;
        }
        job.recovery.unfit.clear();
        job.recovery.has_wasted_one = true;
        let setback = Setback {
            attempt: job.attempts(),
            node,
            name,
            what: format!("could not restore it: {why}"),
        };
        self.suffer(cx, id, setback, None);
    }
}

impl Job {
    /// A deadline that has passed is no use to anyone.
    fn reopen(&mut self, now: Time) {
        let (last, promise) = (self.placement().and(self.legs().last()), self.promise());
        last.into_iter().for_each(|leg| self.recovery.add(leg));
        self.due.take_if(|due| *due <= now);
        (self.phase, self.recovery.promise) =
            (Phase::Queued, promise.filter(|_| self.due.is_some()));
        self.recovery.was_lost = true;
    }
}

impl Search {
    /// How a job that has left a node looks for the next.
    pub(super) fn after_leaving(job: &Job, bids: Option<&Tally>) -> Self {
        let is_sure = |answer: &Answer| {
            answer.verdict.as_ref().is_ok_and(|bid| bid.confidence >= Some(job.spec.confidence))
        };
        let could_be_promised = bids.is_none_or(|bids| bids.answers.first().is_some_and(is_sure));
        let wants_it = job.promise().is_some() && job.spec.confidence > Confidence::ANY;
        if wants_it && could_be_promised && job.batch_of().is_none() {
            Self::Promise
        } else {
            Self::Usual
        }
    }
}

/// Why the last node that could not restore the job could not.
fn refusal(job: &Job) -> String {
    match job.recovery.legs.last().map(|leg| (&leg.name, &leg.end)) {
        Some((name, Some((_, Departure::NotRestored(why))))) => {
            format!("; {name} could not restore it: {why}")
        }
        _ => String::new(),
    }
}

/// Greater for a later request, also after a restart.
pub(super) fn serial(now: Time) -> u64 {
    now.since(Time::ZERO).as_micros() as u64
}
