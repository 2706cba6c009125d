//! Booking all of a job's crews, or none.
//!
//! With no deadline, ranks take cores that are free at that moment. With one, or once they have waited long,
//! they have their cores set aside from one time on every node, as a job with a start time does.

use std::{sync::Arc, time::Duration};

use rand::RngExt;
use sord_profiles::NodeName;
use sord_trust::{NodeId, Signed};

use super::{
    Hand,
    seating::{self, Seats, Wanted},
};
use crate::{
    Acceptance, Agreement, AttemptId, Contact, Crew, Decline, Job, JobId, JobSpec, Order, Tally,
    Time,
    keeper::{Entry, Keeper, Phase, Placement, Placing, placing::MOST_ROUNDS},
    message::ToContractor,
    outbox::Context,
};

/// After so long, smaller jobs are no longer let take the cores as they come free.
const STARVED: Duration = Duration::from_secs(30);
/// Between searches, at first and at most. Each pause is drawn below its bound, so that rivals fall out of step.
const PAUSES: [Duration; 2] = [Duration::from_millis(40), Duration::from_secs(15)];
/// Two nodes that could not reach each other are tried together again after this long.
const KEPT_APART: Duration = Duration::from_secs(300);

#[derive(Debug, Default)]
pub(super) struct Search {
    failures: u32,
    /// The start that is being tried, if nodes have named a later one.
    later: Time,
    apart: Vec<(NodeId, NodeId)>,
    reunion: Time,
}

/// Awards that stand or fall together.
#[derive(Debug)]
pub(in crate::keeper) struct Muster {
    pub(in crate::keeper) sent: Time,
    awards: Vec<Award>,
    hands: Vec<Hand>,
    tally: Tally,
}

#[derive(Debug)]
struct Award {
    order: Signed<Order>,
    contact: Contact,
    name: NodeName,
    acceptance: Option<Signed<Acceptance>>,
}

impl Muster {
    pub(in crate::keeper) fn contact(&self, node: NodeId) -> Option<&Contact> {
        self.awards.iter().map(|award| &award.contact).find(|contact| contact.id == node)
    }

    fn award(&mut self, node: NodeId, attempt: AttemptId) -> Option<&mut Award> {
        self.awards
            .iter_mut()
            .find(|award| (award.contact.id, award.order.attempt) == (node, attempt))
    }
}

impl Search {
    pub(super) fn keep_apart(&mut self, now: Time, pair: (NodeId, NodeId)) {
        self.apart.push(pair);
        self.reunion = now + KEPT_APART;
    }
}

impl Entry {
    /// From when its ranks' cores are to be set aside, if they are to be though its user has named no time.
    pub(in crate::keeper) fn common_start(&self, now: Time) -> Option<Duration> {
        let is_pressed = self.job.due.is_some() || now > self.job.submitted + STARVED;
        (self.job.gang.is_some() && is_pressed).then(|| self.rally.search.later.since(now))
    }
}

impl Keeper {
    pub(in crate::keeper) fn rank_bids(
        &mut self,
        cx: &mut Context<'_>,
        id: JobId,
        round: u32,
        mut tally: Tally,
    ) {
        let Some(entry) = self.jobs.get_mut(&id) else { return };
        let is_resumed = entry.checkpoint().is_some();
        let (job, search) = (&entry.job, &mut entry.rally.search);
        if cx.now >= search.reunion {
            search.apart.clear();
        }
        let hands = job.gang.iter().filter(|_| is_resumed).flat_map(|gang| &gang.crews);
        let (ranks, sizes) =
            (job.spec.needs.ranks, hands.map(|hand| hand.ranks).collect::<Vec<_>>());
        let wanted = Wanted { ranks, sizes: is_resumed.then_some(sizes), apart: &search.apart };
        if let Some(seats) = wanted.seat(&tally) {
            return self.muster(cx, id, &seats, tally);
        }
        let later = seating::later_start(ranks, &tally).map(|later| cx.now + later);
        let is_worth_a_try = |at: &Time| {
            round < MOST_ROUNDS && !job.is_timed(cx.now) && job.due.is_none_or(|due| *at < due)
        };
        search.later = later.filter(is_worth_a_try).unwrap_or_default();
        if search.later > cx.now {
            return self.ask_for_bids(cx.now, id, round + 1);
        }
        let has_rifts = !search.apart.is_empty();
        seating::rule_out(ranks, &mut tally);
        let rifts = if has_rifts { "; some nodes cannot reach each other" } else { "" };
        entry.trouble = Some(format!(
            "it waits for room for all its {ranks} ranks at once{rifts} ({})",
            tally.reasons()
        ));
        self.wait_or_refuse(cx, id, tally);
    }

    /// Has a job that found no room look again after a while.
    pub(in crate::keeper) fn pause_search(&mut self, cx: &mut Context<'_>, id: JobId) {
        let Some(search) = self.jobs.get_mut(&id).map(|entry| &mut entry.rally.search) else {
            return;
        };
        let longest = (PAUSES[0] * (1 << search.failures.min(10))).min(PAUSES[1]);
        search.failures += 1;
        self.cares.set_alarm(id, cx.now + longest.mul_f64(cx.rng.random_range(0.25..1.0)));
    }

    /// Has the jobs that wait for room for their ranks look again soon, since some has come free.
    pub(in crate::keeper) fn hurry_gangs(&mut self, now: Time) {
        for id in &self.gangs {
            if let Some(entry) = self
                .jobs
                .get(id)
                .filter(|it| it.job.phase == Phase::Queued && it.rally.search.failures > 0)
            {
                self.cares.set_alarm(*id, now + PAUSES[0] * entry.rally.search.failures.min(25));
            }
        }
    }

    /// Says whether it was for one of the crews that are being booked.
    pub(in crate::keeper) fn crew_accepted(
        &mut self,
        cx: &mut Context<'_>,
        node: NodeId,
        acceptance: &Signed<Acceptance>,
    ) -> bool {
        let Some((id, muster)) = self.muster_of(node, acceptance.ticket.attempt) else {
            return false;
        };
        let is_sound = |award: &&mut Award| {
            award.order.digest() == acceptance.order && acceptance.is_signed_by(node.0)
        };
        let Some(award) = muster.award(node, acceptance.ticket.attempt).filter(is_sound) else {
            return false;
        };
        award.acceptance = Some(acceptance.clone());
        if muster.awards.iter().all(|award| award.acceptance.is_some())
            && let Some(Placing::Mustering(muster)) = self.placing.remove(&id)
        {
            self.enrol(cx, id, *muster);
        }
        true
    }

    /// Likewise.
    pub(in crate::keeper) fn crew_declined(
        &mut self,
        cx: &mut Context<'_>,
        node: NodeId,
        attempt: AttemptId,
        decline: &Decline,
    ) -> bool {
        let id = self.muster_of(node, attempt).map(|(id, _)| id);
        id.inspect(|id| self.call_off(cx, *id, decline)).is_some()
    }

    pub(in crate::keeper) fn call_off(&mut self, cx: &mut Context<'_>, id: JobId, why: &Decline) {
        let Some(Placing::Mustering(mut muster)) = self.placing.remove(&id) else { return };
        for award in &muster.awards {
            cx.send(award.contact.id, ToContractor::Withdraw(award.order.attempt));
        }
        if self.jobs.get(&id).is_some_and(|entry| entry.rally.search.failures < 2 * MOST_ROUNDS) {
            return self.pause_search(cx, id);
        }
        muster.tally.overrule(why);
        self.wait_or_refuse(cx, id, muster.tally);
    }

    fn muster_of(&mut self, node: NodeId, attempt: AttemptId) -> Option<(JobId, &mut Muster)> {
        self.placing.iter_mut().find_map(|(id, placing)| match placing {
            Placing::Mustering(muster) => {
                muster.award(node, attempt).is_some().then_some((*id, &mut **muster))
            }
            _ => None,
        })
    }

    fn muster(&mut self, cx: &mut Context<'_>, id: JobId, seats: &Seats, tally: Tally) {
        let Some(entry) = self.jobs.get(&id) else { return };
        let (job, ask) = (&entry.job, entry.ask(cx.now));
        let earlier = job
            .gang
            .as_ref()
            .filter(|_| entry.checkpoint().is_some())
            .map_or(&[][..], |gang| &gang.crews);
        let sizes: Vec<u32> = seats.iter().map(|(_, ranks)| *ranks).collect();
        let (mut awards, mut hands) = (Vec::new(), Vec::new());
        for (index, &(place, ranks)) in seats.iter().enumerate() {
            let (contact, name) =
                (tally.answers[place].contact.clone(), tally.answers[place].name.clone());
            let mut fresh =
                || (if index == 0 { id } else { JobId::from(cx.rng.random::<u64>()) }, None);
            let (crew_job, saved) =
                earlier.get(index).map_or_else(&mut fresh, |hand| (hand.job, hand.saved.clone()));
            let others = seats.iter().filter(|(other, _)| *other != place);
            let peers = others.map(|(other, _)| tally.answers[*other].contact.clone()).collect();
            let mut spec = JobSpec {
                baseline: None,
                ..Arc::unwrap_or_clone(job.spec_at(cx.now, saved.as_ref(), job.spec.clone()))
            };
            spec.needs.start = ask.needs.start;
            spec.needs = spec.needs.of_crew(ranks);
            spec.retries = job.retries_left().min(JobSpec::MOST_RETRIES);
            spec.task.stdin &= index == 0;
            spec.task.crew = Some(Arc::new(Crew { lead: id, index, sizes: sizes.clone(), peers }));
            let attempt = AttemptId { job: crew_job, number: job.next_attempt().number };
            let order = Order {
                attempt,
                node: contact.id,
                spec: spec.into(),
                deadline: ask.deadline,
                confidence: ask.confidence,
                revision: 0,
                spent: 0,
            };
            let order = Signed::new(order, cx.key);
            cx.send(contact.id, ToContractor::Award(order.clone()));
            hands.push(Hand { job: crew_job, ranks, node: name.clone(), saved });
            awards.push(Award { order, contact, name, acceptance: None });
        }
        self.placing.insert(
            id,
            Placing::Mustering(Box::new(Muster { sent: cx.now, awards, hands, tally })),
        );
    }

    /// All of them are saved together, and only then confirmed.
    fn enrol(
        &mut self,
        cx: &mut Context<'_>,
        id: JobId,
        Muster { sent, awards, hands, .. }: Muster,
    ) {
        let Some(entry) = self.jobs.get_mut(&id) else { return };
        let bids = || awards.iter().filter_map(|award| Some(&award.acceptance.as_ref()?.bid));
        let (confidence, finish) = seating::joint(bids());
        let promise =
            confidence.filter(|_| bids().all(|bid| bid.promised)).map(|odds| (odds, finish));
        entry.job.recovery.promise = entry.job.recovery.promise.or(promise);
        entry.job.gang = Some(Box::new(super::Gang { crews: hands.clone(), ..Default::default() }));
        (entry.rally.search.failures, entry.trouble) = (0, None);
        let (submitted, due) = (entry.job.submitted, entry.job.due);
        for (Award { order, contact, name, acceptance }, hand) in
            awards.into_iter().zip(hands).rev()
        {
            let Some(acceptance) = acceptance else { continue };
            if hand.job != id {
                let mut crew = Job::new(hand.job, order.spec.clone(), sent, due);
                crew.recovery.kept = hand.saved.map(Box::new);
                self.insert(Entry::new(crew, None));
            }
            let agreed = if hand.job == id { sent.since(submitted) } else { Duration::ZERO };
            self.place(
                cx,
                hand.job,
                Placement::new(contact, name, Agreement { order, acceptance }, agreed),
            );
        }
    }
}
