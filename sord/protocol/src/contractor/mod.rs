//! The side of an agreement that does the work.
//!
//! An award is checked against the plan again and booked, in memory only. Nothing runs until the
//! keeper, having saved the agreement, says to proceed; a booking that is not confirmed expires. So a
//! lost reply or a dead keeper holds no capacity, and a job has one winner. Once confirmed, an
//! attempt goes on with or without its keeper, and its result is held until the keeper releases it.

mod alerts;
mod amending;
mod barriers;
mod contract;
mod process;
mod saving;
mod waitlist;

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use rand::RngExt;
use sord_profiles::Confidence;
use sord_trust::{NodeId, Signed, Standing};

pub use self::contract::Contract;
pub(crate) use self::waitlist::Waitlist;
use self::{
    contract::Stage,
    saving::{Saver, Want},
};
use crate::{
    Acceptance, Agreement, Arrival, Ask, AttemptId, Bid, Closure, Decline, Ending, Event, Order,
    Output, Pace, Process, Progress, Provider, Reason, Risk, Seq, Ticket, Time, Tuning, User,
    Write,
    message::{LineId, ToContractor, ToKeeper},
    outbox::Context,
};

/// How long a booking waits for its keeper's disk.
const CONFIRM_WITHIN: Duration = Duration::from_secs(5);
/// A keeper that has stopped asking is reminded this often, in case it has an order to give.
const REMINDER: Duration = Duration::from_secs(10);

#[derive(Debug)]
pub(crate) struct Contractor {
    epoch: u64,
    reminder: Duration,
    entries: BTreeMap<AttemptId, Entry>,
    pub(crate) waitlist: Waitlist,
    /// Attempts whose keepers have yet to hear of a change.
    untold: BTreeSet<AttemptId>,
    /// Attempts that are forgotten once these writes are durable. A crash before that brings one
    /// back, so its keeper is not told that it is unknown, and its folder stays, with what it used.
    forgetting: BTreeMap<AttemptId, Seq>,
}

#[derive(Debug)]
struct Entry {
    contract: Contract,
    pace: Pace,
    paused: bool,
    closure: Option<Closure>,
    /// The write that has to be durable before it starts.
    launching: Option<Seq>,
    /// The write that has to be durable before its keeper hears that it has made way, or that a batch
    /// ended without beginning. Its work then goes elsewhere, and a crash must not bring it back too.
    withdrawing: Option<Seq>,
    restage: Option<Time>,
    /// When its keeper last asked about it, or was told.
    in_touch: Time,
    /// Nobody wants it any more, and it is being stopped.
    released: bool,
    is_written_off: bool,
    saver: Saver,
    risk: Option<Risk>,
    /// The write that has to be durable before its keeper hears that new terms are taken.
    amending: Option<Seq>,
    declined_revision: u32,
    arrival: Option<Arrival>,
    /// On which it listens, if it is a service.
    port: Option<u16>,
    /// Whether it is known to have begun, if it runs elsewhere.
    has_begun: bool,
    /// Whether an earlier agent launched it. It may then have begun unseen.
    is_adopted: bool,
}

impl Contractor {
    pub(crate) fn new(epoch: u64, tuning: Tuning) -> Self {
        Self {
            epoch,
            reminder: tuning.stretched(REMINDER),
            entries: BTreeMap::new(),
            waitlist: Waitlist::default(),
            untold: BTreeSet::new(),
            forgetting: BTreeMap::new(),
        }
    }

    pub(crate) fn restore(
        &mut self,
        cx: &mut Context<'_>,
        provider: &mut impl Provider,
        contract: Contract,
    ) {
        let attempt = contract.agreement.order.attempt;
        let mut entry = Entry::new(cx.now, contract);
        let Contract { booked, stage, agreement, .. } = &entry.contract;
        if !matches!(stage, Stage::Ended { .. }) {
            provider.commit(*booked, attempt, &entry.contract.ask(), &agreement.acceptance.bid);
        }
        match stage {
            Stage::Booked | Stage::Staging | Stage::Waiting => entry.stage(cx),
            Stage::Launched { gpus } => {
                provider.start(cx.now, attempt, gpus);
                entry.is_adopted = true;
                if entry.has_processes() {
                    cx.emit(Output::Process(
                        attempt,
                        Process::Adopt { spec: entry.contract.spec() },
                    ));
                }
                entry.enforce(cx);
            }
            Stage::Ended { .. } => {}
        }
        self.entries.insert(attempt, entry);
        self.untold.insert(attempt);
    }

    pub(crate) fn contract(&self, attempt: AttemptId) -> Option<&Contract> {
        self.entries.get(&attempt).map(|entry| &entry.contract)
    }

    pub(crate) fn contracts(&self) -> impl Iterator<Item = &Contract> {
        self.entries.values().map(|entry| &entry.contract)
    }

    pub(crate) fn receive(
        &mut self,
        cx: &mut Context<'_>,
        provider: &mut impl Provider,
        from: &Standing,
        message: ToContractor,
    ) {
        let keeper = from.node;
        // A member vouches for its users. A client's user is in its certificate.
        let vouched = |ask: Ask| Ask { user: from.user.clone().map_or(ask.user, User), ..ask };
        match message {
            ToContractor::Award(order) => {
                let attempt = order.attempt;
                let answer = self.award(cx, provider, keeper, vouched(order.ask()), order);
                let declined = |decline| ToKeeper::Declined { attempt, decline };
                cx.send(keeper, answer.map(Box::new).map_or_else(declined, ToKeeper::Accepted));
            }
            ToContractor::Withdraw(attempt) => {
                if self.contract(attempt).is_some_and(|held| held.is_unconfirmed_by(keeper)) {
                    self.forget(cx, provider, attempt);
                }
            }
            ToContractor::Proceed(tickets) => {
                let known = self.known(cx, keeper, tickets);
                for attempt in &known {
                    self.proceed(cx, *attempt);
                }
                self.untold.extend(known);
            }
            ToContractor::Stop(ticket) => {
                for attempt in self.known(cx, keeper, vec![ticket]) {
                    self.stop(cx, provider, attempt, Ending::Cancelled);
                    self.untold.insert(attempt);
                }
            }
            ToContractor::Recall(ticket) => {
                let entry =
                    self.entries.get(&ticket.attempt).filter(|_| self.holds(keeper, ticket));
                if entry.is_some_and(|entry| !entry.contract.is_launched()) {
                    self.stop(cx, provider, ticket.attempt, Ending::Cancelled);
                }
            }
            ToContractor::Release(ticket) => {
                if self.holds(keeper, ticket) {
                    self.release(cx, provider, ticket.attempt);
                }
            }
            ToContractor::WriteOff(ticket) if self.holds(keeper, ticket) => {
                self.entries.entry(ticket.attempt).and_modify(|entry| entry.is_written_off = true);
                self.release(cx, provider, ticket.attempt);
            }
            ToContractor::Checkpoint { ticket, request, last } if self.holds(keeper, ticket) => {
                self.want_checkpoint(cx, provider, ticket.attempt, Want { request, last })
            }
            ToContractor::Secured { ticket, serial } if self.holds(keeper, ticket) => {
                self.secured(cx, provider, ticket.attempt, serial)
            }
            ToContractor::Amend { ticket, order } if self.holds(keeper, ticket) => {
                self.amend(cx, provider, ticket.attempt, order)
            }
            ToContractor::Pass { ticket, barrier, entries } if self.holds(keeper, ticket) => {
                self.pass(cx, provider, ticket.attempt, (barrier, entries))
            }
            ToContractor::Retire(workflow) => {
                cx.emit(Output::Retire { workflow, user: from.user.clone().map(User) })
            }
            ToContractor::WriteOff(_)
            | ToContractor::Pass { .. }
            | ToContractor::Checkpoint { .. }
            | ToContractor::Secured { .. }
            | ToContractor::Amend { .. } => {}
            ToContractor::Resume(job) => self.resume(cx, from, job),
            ToContractor::Enlist { line, ask } => {
                self.waitlist.enlist(cx.now, (keeper, line), vouched(*ask))
            }
            ToContractor::Delist(line) => self.waitlist.delist((keeper, line)),
        }
    }

    /// Stops and forgets all that a revoked keeper had here.
    pub(crate) fn expel(
        &mut self,
        cx: &mut Context<'_>,
        provider: &mut impl Provider,
        keeper: NodeId,
    ) {
        let theirs = self.entries.iter().filter(|(_, entry)| entry.contract.keeper() == keeper);
        for attempt in theirs.map(|(attempt, _)| *attempt).collect::<Vec<_>>() {
            self.release(cx, provider, attempt);
        }
    }

    pub(crate) fn wake(&mut self, cx: &mut Context<'_>, provider: &mut impl Provider) {
        let mut abandoned = Vec::new();
        for (attempt, entry) in &mut self.entries {
            if cx.now < entry.next_wake(self.reminder) {
                continue;
            }
            entry.tend_saver(cx, provider);
            let lost_after = entry.contract.agreement.order.spec.lost_after;
            match (&entry.contract.stage, entry.restage.take_if(|at| *at <= cx.now)) {
                (Stage::Booked, _) => abandoned.push(*attempt),
                (_, Some(_)) if cx.now > entry.contract.start() + lost_after => {
                    abandoned.push(*attempt)
                }
                (_, Some(_)) => entry.stage(cx),
                (stage, None) => {
                    if matches!(stage, Stage::Ended { .. }) {
                        // No next batch is coming for its lane.
                        provider.stop(*attempt);
                    }
                    self.untold.insert(*attempt);
                }
            }
        }
        abandoned.into_iter().for_each(|attempt| self.forget(cx, provider, attempt));
    }

    pub(crate) fn next_wake(&self) -> Option<Time> {
        let entries = self.entries.values().map(|entry| entry.next_wake(self.reminder));
        entries.chain(self.waitlist.next_wake()).min()
    }

    fn award(
        &mut self,
        cx: &mut Context<'_>,
        provider: &mut impl Provider,
        keeper: NodeId,
        ask: Ask,
        order: Signed<Order>,
    ) -> Result<Signed<Acceptance>, Decline> {
        let attempt = order.attempt;
        let refuse = |why: String| Decline::new(Reason::Other, why);
        if order.node != cx.me || !order.is_signed_by(keeper.0) {
            return Err(refuse("the order is not from its keeper to this node".into()));
        }
        order.spec.check().map_err(|error| refuse(error.to_string()))?;
        match self.contract(attempt) {
            Some(held) if held.agreement.order == order => {
                return Ok(held.agreement.acceptance.clone());
            }
            Some(held) if held.is_unconfirmed_by(keeper) => self.forget(cx, provider, attempt),
            None if !self.forgetting.contains_key(&attempt) => {}
            _ => return Err(Decline::new(Reason::Busy, "is still ending an earlier try")),
        }
        // The keeper named the line after the user as it knows them, not as they are vouched for.
        let as_sent = order.ask();
        let turn = self.waitlist.lets_in(keeper, &as_sent);
        self.waitlist.settle((keeper, LineId::of(&as_sent)));
        let (ask, bid) = self.quote(cx.now, provider, keeper, ask, &order)?;
        turn?;
        provider.commit(cx.now, attempt, &ask, &bid);

        let ticket = Ticket { attempt, serial: cx.rng.random() };
        let acceptance = Acceptance { order: order.digest(), ticket, bid, epoch: self.epoch };
        let acceptance = Signed::new(acceptance, cx.key);
        let agreement = Agreement { order, acceptance: acceptance.clone() };
        let contract = Contract::new(cx.now, agreement, ask.user);
        self.entries.insert(attempt, Entry::new(cx.now, contract));
        Ok(acceptance)
    }

    /// A batch's array has been acknowledged, so it is taken on any odds if not on those that it asks.
    fn quote(
        &self,
        now: Time,
        provider: &mut impl Provider,
        keeper: NodeId,
        mut ask: Ask,
        order: &Order,
    ) -> Result<(Ask, Bid), Decline> {
        let batch = order.spec.task.batch();
        if let Some(earlier) = batch.and_then(|batch| batch.follows)
            && let Some(contract) = self.contract(earlier).filter(|it| it.keeper() == keeper)
            && let Some(outcome) = contract.outcome()
        {
            provider.stop(earlier);
            if let Some(estimate) = &mut ask.needs.estimate {
                Arc::make_mut(estimate).memory.get_or_insert(outcome.usage.peak_memory);
            }
        }
        match provider.quote(now, keeper, &ask) {
            Err(_) if batch.is_some() && ask.confidence > Confidence::ANY => {
                self.quote(now, provider, keeper, Ask { confidence: Confidence::ANY, ..ask }, order)
            }
            quoted => Ok((ask, quoted?)),
        }
    }

    fn proceed(&mut self, cx: &mut Context<'_>, attempt: AttemptId) {
        if let Some(entry) =
            self.entries.get_mut(&attempt).filter(|e| e.contract.stage == Stage::Booked)
        {
            entry.stage(cx);
            entry.save(cx);
            let contract = &entry.contract;
            cx.record(Event::Admitted {
                subject: contract.subject(),
                promised: contract.agreement.promised(),
            });
        }
    }

    fn release(&mut self, cx: &mut Context<'_>, provider: &mut impl Provider, attempt: AttemptId) {
        match self.entries.get_mut(&attempt) {
            Some(entry) if entry.has_processes() => {
                entry.released = true;
                self.stop(cx, provider, attempt, Ending::Cancelled);
            }
            _ => self.forget(cx, provider, attempt),
        }
    }

    fn forget(&mut self, cx: &mut Context<'_>, provider: &mut impl Provider, attempt: AttemptId) {
        provider.stop(attempt);
        let Some(Entry { contract, is_written_off, .. }) = self.entries.remove(&attempt) else {
            return;
        };
        if contract.stage == Stage::Booked {
            return;
        }
        if let Some(outcome) = contract.outcome().filter(|_| contract.is_guest()) {
            let subject =
                if is_written_off { contract.subject().written_off() } else { contract.subject() };
            cx.record(Event::completed(subject, outcome));
        }
        self.forgetting.insert(attempt, cx.store(Write::Contract(attempt, None)));
    }

    fn holds(&self, keeper: NodeId, ticket: Ticket) -> bool {
        let contract = self.contract(ticket.attempt);
        contract.is_some_and(|held| held.agreement.ticket() == ticket && held.keeper() == keeper)
    }

    /// Those of `tickets` that are held here. The keeper is told that the others are not.
    fn known(&self, cx: &mut Context<'_>, keeper: NodeId, tickets: Vec<Ticket>) -> Vec<AttemptId> {
        let settled = tickets.into_iter().filter(|it| !self.forgetting.contains_key(&it.attempt));
        let (known, unknown): (Vec<_>, Vec<_>) =
            settled.partition(|ticket| self.holds(keeper, *ticket));
        if !unknown.is_empty() {
            let attempts = unknown.into_iter().map(|ticket| (ticket, Progress::Unknown)).collect();
            let (flags, closures, conditions) = Default::default();
            cx.send(
                keeper,
                ToKeeper::Progress { epoch: self.epoch, attempts, flags, closures, conditions },
            );
        }
        known.into_iter().map(|ticket| ticket.attempt).collect()
    }

    fn tell_keepers(
        &mut self,
        cx: &mut Context<'_>,
        provider: &impl Provider,
        attempts: BTreeSet<AttemptId>,
    ) {
        let mut by_keeper: BTreeMap<_, (Vec<_>, Vec<_>, Vec<_>, Vec<_>)> = BTreeMap::new();
        for attempt in attempts {
            let Some(entry) = self.entries.get_mut(&attempt) else { continue };
            entry.in_touch = cx.now;
            // A keeper that was told "running" would not dare place it again if the write is lost.
            let progress = match (entry.launching, entry.withdrawing) {
                (None, None) => entry.progress(cx.now),
                (None, Some(_)) if entry.saver.seen.is_some() => Progress::Running,
                _ => Progress::Waiting,
            };
            // What a crew has published may fill most of a frame.
            let alone = entry.is_crew().then_some(attempt);
            let (news, flags, closures, conditions) =
                by_keeper.entry((entry.contract.keeper(), alone)).or_default();
            let ticket = entry.contract.agreement.ticket();
            news.push((ticket, progress));
            closures.extend(entry.closure.map(|closure| (ticket, closure)));
            flags.extend(entry.flags(cx.now));
            conditions.extend(entry.condition(cx.now, provider).map(|it| (ticket, it)));
        }
        for ((keeper, _), (attempts, flags, closures, conditions)) in by_keeper {
            cx.send(
                keeper,
                ToKeeper::Progress { epoch: self.epoch, attempts, flags, closures, conditions },
            );
        }
    }
}

impl Entry {
    fn new(now: Time, contract: Contract) -> Self {
        Self {
            contract,
            pace: Pace::default(),
            paused: false,
            closure: None,
            launching: None,
            withdrawing: None,
            restage: None,
            in_touch: now,
            released: false,
            is_written_off: false,
            saver: Saver::default(),
            risk: None,
            amending: None,
            declined_revision: 0,
            arrival: None,
            port: None,
            has_begun: false,
            is_adopted: false,
        }
    }

    fn stage(&mut self, cx: &mut Context<'_>) {
        self.contract.stage = Stage::Staging;
        let stage = Process::Stage { keeper: self.contract.keeper(), spec: self.contract.spec() };
        cx.emit(Output::Process(self.contract.agreement.order.attempt, stage));
    }

    fn save(&self, cx: &mut Context<'_>) -> Seq {
        let attempt = self.contract.agreement.order.attempt;
        cx.store(Write::Contract(attempt, Some(Box::new(self.contract.clone()))))
    }

    fn has_processes(&self) -> bool {
        self.contract.is_launched() && self.launching.is_none() && !self.contract.is_reservation()
    }

    fn progress(&self, now: Time) -> Progress {
        let is_resumed = self.contract.agreement.order.spec.task.resume.is_some();
        match self.contract.progress(now, self.paused) {
            Progress::Running if !self.contract.route().is_here() && !self.has_begun => {
                if self.is_adopted { Progress::Restoring } else { Progress::Waiting }
            }
            Progress::Running if is_resumed && self.saver.seen.is_none() => Progress::Restoring,
            progress => progress,
        }
    }

    fn next_wake(&self, reminder: Duration) -> Time {
        match self.contract.stage {
            Stage::Booked => self.contract.booked + CONFIRM_WITHIN,
            _ => self
                .restage
                .into_iter()
                .chain(self.saver.due)
                .fold(self.in_touch + reminder, Time::min),
        }
    }
}
