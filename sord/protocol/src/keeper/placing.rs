//! Finding a job a node: a query, then awards down the list of bids, then perhaps another query.

use std::{mem, time::Duration};

use sord_profiles::{Confidence, Cores, NodeName};
use sord_trust::{NodeId, Signed};

use super::{Entry, Job, Keeper, Phase, Placement, Saved, Verdict, ranks::Muster};
use crate::{
    Acceptance, Agreement, Answer, Ask, AttemptId, Contact, Decline, JobId, Order, Reason, Refusal,
    Route, Tally, Time,
    message::{LineId, ToContractor},
    outbox::Context,
    query::{Asker, Reach},
};

/// Long enough to dial a node that has never been spoken to.
const AWARD_TIMEOUT: Duration = Duration::from_secs(3);
/// How often a job that loses its bids to rivals asks again.
pub(super) const MOST_ROUNDS: u32 = 5;
/// Between tries at booking a job again, whose node has failed before its start time.
const REBOOK: Duration = Duration::from_secs(10);

#[derive(Debug)]
pub(super) enum Placing {
    Asking { round: u32, asked: Time },
    Awarding(Box<Award>),
    Mustering(Box<Muster>),
}

/// What a job that has been acknowledged holds out for, before it takes any odds or waits.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Search {
    Usual,
    /// The confidence that was agreed.
    Promise,
    /// The same from zero, since no node that is there could restore its checkpoint.
    FromZero,
}

/// What is left of one query's answers. The first is the one that is being tried.
#[derive(Debug)]
pub(super) struct Round {
    number: u32,
    asked: Time,
    tally: Tally,
    lost_one: bool,
}

#[derive(Debug)]
pub(super) struct Award {
    order: Signed<Order>,
    contact: Contact,
    name: NodeName,
    sent: Time,
    /// The query that it came from, or `None` if a node offered room to its line.
    source: Option<Round>,
}

impl Placing {
    pub(super) fn next_wake(&self) -> Option<Time> {
        match self {
            Self::Asking { .. } => None,
            Self::Awarding(award) => Some(award.sent + AWARD_TIMEOUT),
            Self::Mustering(muster) => Some(muster.sent + AWARD_TIMEOUT),
        }
    }

    /// Where `node` is, if it has the award.
    pub(super) fn contact(&self, node: NodeId) -> Option<&Contact> {
        match self {
            Self::Awarding(award) if award.contact.id == node => Some(&award.contact),
            Self::Mustering(muster) => muster.contact(node),
            _ => None,
        }
    }
}

impl Entry {
    /// A job that was acknowledged is never refused, so after that it takes any odds.
    pub(super) fn ask(&self, now: Time) -> Ask {
        let is_choosy = !self.is_acknowledged() || self.is_fresh || self.search != Search::Usual;
        let confidence = if is_choosy { self.job.spec.confidence } else { Confidence::ANY };
        let (user, mut needs) =
            (self.job.spec.user.clone(), self.job.needs_at(now, self.checkpoint()));
        needs.start = needs.start.or(self.common_start(now));
        Ask {
            user,
            needs,
            deadline: self.job.due.map(|due| due.since(now)),
            confidence,
            time_limit: self.job.spec.task.time_limit,
        }
    }

    /// The one from which its next attempt is to resume.
    pub(super) fn checkpoint(&self) -> Option<&Saved> {
        self.job.recovery.latest().filter(|_| self.search != Search::FromZero)
    }

    /// What to try after a search that got no bid. Work is thrown away only to keep a promise.
    fn next_search(&self, tally: &Tally) -> Option<Search> {
        let job = &self.job;
        let is_stranded =
            job.recovery.latest().is_some() && !tally.answers.iter().any(Answer::is_present_match);
        match self.search {
            _ if job.is_handed_back() => None,
            Search::Promise => Some(Search::Usual),
            Search::Usual if is_stranded && job.spec.retries > 0 && job.promise().is_some() => {
                Some(Search::FromZero)
            }
            Search::Usual | Search::FromZero => None,
        }
    }

    /// Whether it is turned down for having no bid among these answers.
    pub(super) fn is_refused_by(&self, tally: &Tally) -> bool {
        // A node that alone can run its job had better keep it.
        let could_run = |it: &Answer| it.is_match() && Some(it.contact.id) != self.job.origin();
        let can_wait =
            !(self.job.has_a_time() || self.job.spec.needs.is_guest()) || self.is_acknowledged();
        self.submitter.is_some()
            && !self.is_stored
            && !(can_wait && tally.answers.iter().any(could_run))
    }

    pub(super) fn ask_to_wait(&self) -> Ask {
        let spec = &self.job.spec;
        Ask {
            time_limit: None,
            user: spec.user.clone(),
            needs: self.job.needs(self.job.recovery.latest()),
            deadline: None,
            confidence: Confidence::ANY,
        }
    }
}

impl Keeper {
    /// A job that has lost the bids of the nodes nearby asks all the others.
    pub(super) fn ask_for_bids(&mut self, now: Time, id: JobId, round: u32) {
        let Some(entry) = self.jobs.get(&id) else { return };
        if entry.job.is_workflow() {
            return self.begin_workflow(id);
        }
        self.placing.insert(id, Placing::Asking { round, asked: now });
        let question = match entry.ask(now) {
            ask if entry.job.array.is_some() => {
                (Asker::Job(id), ask.for_one_task(), Reach::Everyone)
            }
            ask if round == 1 && entry.job.gang.is_none() => (Asker::Job(id), ask, Reach::AsNeeded),
            ask => (Asker::Job(id), ask, Reach::Everyone),
        };
        self.asks.push_back(question);
    }

    pub(crate) fn bids(&mut self, cx: &mut Context<'_>, id: JobId, mut tally: Tally) {
        let (Some(&Placing::Asking { round, asked }), Some(entry)) =
            (self.placing.get(&id), self.jobs.get_mut(&id))
        else {
            return;
        };
        if self.learner.hears_of_runs(cx, &entry.job.spec.needs, &tally) {
            self.learner.appraise(cx.now, &mut entry.job);
            return self.ask_for_bids(cx.now, id, round);
        }
        if entry.job.array.is_some() {
            return self.array_bids(cx, id, tally);
        }
        // A node that failed this job is tried again only after all the others.
        let failed =
            |answer: &Answer| entry.job.setbacks.iter().any(|s| s.node == answer.contact.id);
        // And a checkpoint outlives its node only if that is not this one.
        let is_exposed = |answer: &Answer| {
            answer.contact.id == cx.me
                && entry.job.spec.needs.checkpointing.is_some()
                && entry.job.may_retry()
        };
        tally
            .answers
            .sort_by_key(|answer| (answer.verdict.is_err(), failed(answer), is_exposed(answer)));
        if entry.job.gang.is_some() {
            return self.rank_bids(cx, id, round, tally);
        }
        self.award_best(cx, id, Round { number: round, asked, tally, lost_one: false });
    }

    /// With bids that were made a moment ago. If they all fall through, it asks again.
    pub(super) fn award_among(&mut self, cx: &mut Context<'_>, id: JobId, tally: Tally) {
        self.award_best(cx, id, Round { number: 1, asked: cx.now, tally, lost_one: true });
    }

    pub(crate) fn line_bids(&mut self, cx: &mut Context<'_>, line: LineId, tally: &Tally) {
        self.queue.enlist(cx, line, tally);
    }

    pub(super) fn room(&mut self, cx: &mut Context<'_>, node: NodeId, line: LineId) {
        while let Some((id, contact, name)) = self.queue.pop(cx, line, node) {
            if !self.arrays.contains(&id) {
                return self.award(cx, id, contact, name, None);
            } else if self.fill_room(cx, id, (contact, name)) {
                return;
            }
        }
    }

    pub(super) fn accepted(
        &mut self,
        cx: &mut Context<'_>,
        node: NodeId,
        acceptance: Signed<Acceptance>,
    ) {
        if self.crew_accepted(cx, node, &acceptance) {
            return;
        }
        let ticket = acceptance.ticket;
        let id = ticket.attempt.job;
        let answers = |award: &Award| {
            award.contact.id == node
                && award.order.digest() == acceptance.order
                && acceptance.is_signed_by(node.0)
        };
        let Some(Award { order, contact, name, sent, .. }) = self.take_award(id, answers) else {
            if self.placement_of(node, ticket).is_none() {
                self.disown(cx, node, ticket);
            }
            return;
        };
        let agreed = self.job(id).map(|job| sent.since(job.submitted)).unwrap_or_default();
        self.place(cx, id, Placement::new(contact, name, Agreement { order, acceptance }, agreed));
    }

    pub(super) fn place(&mut self, cx: &mut Context<'_>, id: JobId, placement: Placement) {
        let Some(entry) = self.jobs.get_mut(&id) else { return };
        let node = placement.contact.id;
        entry.job.phase = Phase::Placed(Box::new(placement));
        if mem::replace(&mut entry.search, Search::Usual) == Search::FromZero {
            let recovery = &mut entry.job.recovery;
            (recovery.kept, recovery.parting, recovery.has_wasted_one) = (None, None, true);
        }
        entry.is_fresh = false;
        self.watch(cx.now, node, id);
        self.save(cx, id);
    }

    pub(super) fn declined(
        &mut self,
        cx: &mut Context<'_>,
        node: NodeId,
        attempt: AttemptId,
        decline: Decline,
    ) {
        if self.crew_declined(cx, node, attempt, &decline) {
            return;
        }
        let id = attempt.job;
        let Some(award) = self.take_award(id, |award| award.contact.id == node) else { return };
        match award.source {
            Some(mut round) => {
                round.tally.answers.remove(0);
                round.tally.answers.push(Answer::new(award.contact, award.name, Err(decline)));
                self.award_best(cx, id, Round { lost_one: true, ..round });
            }
            None => self.lose_room(cx, id, node, decline.reason),
        }
    }

    /// Puts back a job that was declined by a node which had offered room to its line.
    ///
    /// A node weighs a line against its calendar by the line's needs, and a job by its own. If they
    /// differ, it would offer the same room again at once, so it is passed over for a while.
    fn lose_room(&mut self, cx: &mut Context<'_>, id: JobId, node: NodeId, reason: Reason) {
        let Some(entry) = self.jobs.get(&id) else { return };
        // Its line was weighed without its deadline and its time limit, which a broker may not take.
        let is_the_jobs_own =
            reason == Reason::Requirement || (reason == Reason::Busy && entry.job.due.is_some());
        let would_recur = is_the_jobs_own || !matches!(reason, Reason::Busy | Reason::Absent);
        if entry.is_fresh && entry.job.part().is_some() {
            return self.take_task_back(cx, id, node);
        } else if entry.is_fresh {
            if let Some(array) = entry.job.batch_of().filter(|_| would_recur) {
                self.shun(cx.now, array, node);
            }
            return self.dissolve(cx, id);
        }
        if would_recur {
            self.queue.pass_over(cx.now, &entry.ask_to_wait(), node);
        }
        self.queue.push(id, entry.ask_to_wait(), cx.now, !is_the_jobs_own);
    }

    /// Moves on from the awards that `is_hopeless` picks. One that did arrive is withdrawn, so that
    /// the job is not turned down for its own booking; failing that, it expires unconfirmed.
    pub(super) fn give_up_awards(
        &mut self,
        cx: &mut Context<'_>,
        is_hopeless: impl Fn(&Placing) -> bool,
    ) {
        let hopeless = self.placing.values().filter_map(|placing| match placing {
            Placing::Awarding(award) if is_hopeless(placing) => {
                Some((award.contact.id, award.order.attempt))
            }
            _ => None,
        });
        let silence = Decline::new(Reason::Absent, "bid, and then did not answer");
        for (node, attempt) in hopeless.collect::<Vec<_>>() {
            cx.send(node, ToContractor::Withdraw(attempt));
            self.declined(cx, node, attempt, silence.clone());
        }
        let musters = self
            .placing
            .iter()
            .filter(|(_, it)| matches!(it, Placing::Mustering(_)) && is_hopeless(it));
        for id in musters.map(|(id, _)| *id).collect::<Vec<_>>() {
            self.call_off(cx, id, &silence);
        }
    }

    /// A job with a deadline waits only after its node has failed, and goes to the front.
    pub(super) fn wait_in_line(&mut self, now: Time, id: JobId) {
        if let Some(entry) = self.jobs.get(&id) {
            self.queue.push(id, entry.ask_to_wait(), now, entry.job.due.is_some());
        }
    }

    fn award_best(&mut self, cx: &mut Context<'_>, id: JobId, mut round: Round) {
        let Some(entry) = self.jobs.get(&id) else { return };
        // A job with no deadline can wait in line, once it knows every node that matches.
        let most_rounds = if entry.job.has_a_time() { MOST_ROUNDS } else { 2 };
        match self.best_bid(&entry.job, &round) {
            Some(best) => {
                round.tally.answers[..=best].rotate_right(1);
                let Answer { contact, name, .. } = round.tally.answers[0].clone();
                self.award(cx, id, contact, name, Some(round));
            }
            None if round.lost_one && round.number < most_rounds => {
                self.ask_for_bids(cx.now, id, round.number + 1)
            }
            None => self.wait_or_refuse(cx, id, round.tally),
        }
    }

    /// The first of the bids that this keeper's other jobs have crowded least since they were made.
    fn best_bid(&self, job: &Job, round: &Round) -> Option<usize> {
        let awarded = self.awarded.since(round.asked);
        let bids = round.tally.answers.iter().enumerate().filter_map(|(index, answer)| {
            let bid = answer.verdict.as_ref().ok()?;
            let crowding = awarded.get(&answer.contact.id).map_or(Cores::ZERO, |taken| {
                (*taken + job.spec.needs.cores - bid.idle).min(*taken)
            });
            Some((bid.route == Route::Parent, crowding, index))
        });
        let (_, crowding, best) = bids.min()?;
        let is_futile = job.due.is_none() && round.lost_one && crowding > Cores::ZERO;
        (!is_futile).then_some(best)
    }

    pub(super) fn wait_or_refuse(&mut self, cx: &mut Context<'_>, id: JobId, tally: Tally) {
        self.placing.remove(&id);
        let Some(entry) = self.jobs.get_mut(&id) else { return };
        if entry.is_refused_by(&tally) {
            return self.refuse(cx, id, Refusal::NoBid(tally));
        }
        let next = entry.next_search(&tally);
        let was_from_zero =
            mem::replace(&mut entry.search, next.unwrap_or(Search::Usual)) == Search::FromZero;
        if next.is_some() {
            return self.ask_for_bids(cx.now, id, 1);
        } else if entry.job.spec.needs.is_reservation() || entry.job.is_handed_back() {
            return self.conclude(cx, id, Verdict::Lost, None);
        } else if entry.job.gang.is_some() {
            let is_news = entry.submitter.is_some() || entry.written == crate::Seq::default();
            self.pause_search(cx, id);
            return if is_news {
                self.save(cx, id)
            };
        } else if entry.job.is_timed(cx.now) {
            self.cares.set_alarm(id, cx.now + REBOOK);
            return self.save(cx, id);
        }
        let ask = entry.ask_to_wait();
        // Answers on a start from zero say nothing of where it could resume.
        let is_first = !self.queue.has_line_for(&ask) && !was_from_zero;
        self.wait_in_line(cx.now, id);
        if is_first {
            self.queue.enlist(cx, LineId::of(&ask), &tally);
        }
        self.save(cx, id);
        self.check_on_move(cx, id);
    }

    pub(super) fn award(
        &mut self,
        cx: &mut Context<'_>,
        id: JobId,
        contact: Contact,
        name: NodeName,
        source: Option<Round>,
    ) {
        let Some(entry) = self.jobs.get(&id) else { return };
        let Ask { deadline, confidence, .. } = entry.ask(cx.now);
        let attempt = entry.job.next_attempt();
        let spec = entry.job.spec_at(
            cx.now,
            entry.checkpoint(),
            self.learner.with_baseline(&entry.job.spec),
        );
        self.awarded.note(cx.now, contact.id, spec.needs.cores);
        let order = Signed::new(
            Order {
                attempt,
                node: contact.id,
                spec,
                deadline,
                confidence,
                revision: 0,
                spent: entry.job.spec.retries.saturating_sub(entry.job.retries_left()),
            },
            cx.key,
        );
        cx.send(contact.id, ToContractor::Award(order.clone()));
        let award = Award { order, contact, name, sent: cx.now, source };
        self.placing.insert(id, Placing::Awarding(Box::new(award)));
    }

    fn take_award(&mut self, id: JobId, is_meant: impl FnOnce(&Award) -> bool) -> Option<Award> {
        let meant = matches!(self.placing.get(&id)?, Placing::Awarding(award) if is_meant(award));
        match meant.then(|| self.placing.remove(&id))?? {
            Placing::Awarding(award) => Some(*award),
            Placing::Asking { .. } | Placing::Mustering(_) => None,
        }
    }
}
