//! The contractor's dealings with the provider and the driver: staging, launching and ending.

use std::time::Duration;

use sord_profiles::{Cores, Usage};

use super::{Contractor, Stage, Want};
use crate::{
    Arrival, AttemptId, Ending, Event, Outcome, Output, Process, Provider, Report, Seq, Turn,
    outbox::Context,
};

/// Between tries at fetching inputs from a keeper that was out of reach.
const RESTAGE: Duration = Duration::from_secs(2);

impl Contractor {
    pub(crate) fn report(
        &mut self,
        cx: &mut Context<'_>,
        provider: &mut impl Provider,
        attempt: AttemptId,
        report: Report,
    ) {
        let Some(entry) = self.entries.get_mut(&attempt) else { return };
        let expected = match report {
            Report::Staged | Report::StagingInterrupted => entry.contract.stage == Stage::Staging,
            Report::NeverStarted
            | Report::Forwarded
            | Report::Begun
            | Report::Sample(_)
            | Report::Closed(_)
            | Report::Arrived(_)
            | Report::Listening(_)
            | Report::Checkpointed(_) => entry.contract.is_launched(),
            Report::Ended { .. } => !matches!(entry.contract.stage, Stage::Ended { .. }),
        };
        if !expected {
            return;
        }
        if report == Report::Staged && entry.is_crew() {
            entry.arrival = Some(Arrival { is_waiting: true, ..Arrival::default() });
        } else {
            provider.observe(cx.now, attempt, &report);
        }
        match report {
            Report::Staged => {
                entry.contract.stage = Stage::Waiting;
                self.untold.insert(attempt);
            }
            Report::StagingInterrupted => entry.restage = Some(cx.now + RESTAGE),
            Report::NeverStarted => {
                entry.stage(cx);
                entry.save(cx);
            }
            Report::Forwarded => {}
            Report::Begun => {
                entry.has_begun = true;
                self.untold.insert(attempt);
            }
            Report::Sample(sample) => {
                let paused = sample.held && entry.pace.limit == Some(Cores::ZERO);
                let is_first = entry.saver.seen.is_none()
                    && entry.contract.agreement.order.spec.needs.checkpointing.is_some();
                if std::mem::replace(&mut entry.paused, paused) != paused || is_first {
                    self.untold.insert(attempt);
                }
                entry.saver.seen.get_or_insert(cx.now);
                entry.tend_saver(cx, provider);
            }
            Report::Checkpointed(result) => {
                entry.checkpointed(result);
                entry.tend_saver(cx, provider);
                self.untold.insert(attempt);
            }
            Report::Arrived(arrival) => {
                entry.arrival = Some(arrival);
                self.untold.insert(attempt);
            }
            Report::Listening(port) => {
                entry.port = Some(port);
                self.untold.insert(attempt);
            }
            Report::Closed(closure) => {
                entry.closure = Some(closure);
                self.untold.insert(attempt);
            }
            Report::Ended { outcome, ago } => self.end(cx, provider, attempt, *outcome, ago),
        }
    }

    /// Starts the attempts whose launch is now on disk, and clears away those whose end is.
    pub(crate) fn durable(&mut self, cx: &mut Context<'_>, durable: Seq) {
        for (attempt, _) in self.forgetting.extract_if(.., |_, seq| *seq <= durable) {
            cx.emit(Output::Process(attempt, Process::Discard));
        }
        for (&attempt, entry) in &mut self.entries {
            if entry.withdrawing.take_if(|seq| *seq <= durable).is_some() {
                self.untold.insert(attempt);
            }
            if entry.amending.take_if(|seq| *seq <= durable).is_some() {
                entry.confirm_amendment(cx);
            }
            let saved = entry.launching.take_if(|seq| *seq <= durable).is_some();
            if let (true, Stage::Launched { gpus }) = (saved, &entry.contract.stage) {
                let (spec, gpus, pace) = (entry.contract.spec(), gpus.clone(), entry.pace);
                if entry.has_processes() {
                    cx.emit(Output::Process(attempt, Process::Start { spec, gpus, pace }));
                }
                self.untold.insert(attempt);
            }
        }
    }

    /// A disk that is full needs the room more than the record.
    pub(crate) fn store_failed(&self, cx: &mut Context<'_>) {
        self.forgetting.keys().for_each(|id| cx.emit(Output::Process(*id, Process::Discard)));
    }

    /// Carries out the provider's decisions, and tells keepers what has changed. Says whether the
    /// plan had changed.
    pub(crate) fn steer(&mut self, cx: &mut Context<'_>, provider: &mut impl Provider) -> bool {
        let mut changed = false;
        while let Some(turns) = provider.steer(cx.now) {
            changed = true;
            turns.into_iter().for_each(|(attempt, turn)| self.turn(cx, provider, attempt, turn));
        }
        let untold = std::mem::take(&mut self.untold);
        self.tell_keepers(cx, provider, untold);
        self.waitlist.offer(cx, provider, changed);
        changed
    }

    fn turn(
        &mut self,
        cx: &mut Context<'_>,
        provider: &mut impl Provider,
        attempt: AttemptId,
        turn: Turn,
    ) {
        let Some(entry) = self.entries.get_mut(&attempt) else { return };
        match turn {
            Turn::Start { gpus } => {
                entry.contract.stage = Stage::Launched { gpus };
                entry.launching = Some(entry.save(cx));
            }
            Turn::Pace(pace) => {
                entry.pace = pace;
                if entry.has_processes() {
                    cx.emit(Output::Process(attempt, Process::Pace(pace)));
                }
            }
            Turn::Evict(ending) => self.stop(cx, provider, attempt, ending),
            Turn::Vacate => {
                self.want_checkpoint(cx, provider, attempt, Want { request: 0, last: true })
            }
            Turn::Warn(risk) => {
                entry.risk = risk;
                self.untold.insert(attempt);
            }
        }
    }

    /// Its capacity stays booked until its processes are gone.
    pub(super) fn stop(
        &mut self,
        cx: &mut Context<'_>,
        provider: &mut impl Provider,
        attempt: AttemptId,
        ending: Ending,
    ) {
        let Some(entry) = self.entries.get_mut(&attempt) else { return };
        if entry.has_processes() {
            cx.emit(Output::Process(attempt, Process::Stop(ending)));
        } else if !matches!(entry.contract.stage, Stage::Ended { .. }) {
            cx.emit(Output::Process(attempt, Process::Discard));
            // A reservation is billed for what the jobs in it are not.
            let usage =
                Usage { active: provider.headway(cx.now, attempt).unused, ..Usage::default() };
            self.end(cx, provider, attempt, Outcome { usage, ..ending.into() }, Duration::ZERO);
        }
    }

    fn end(
        &mut self,
        cx: &mut Context<'_>,
        provider: &mut impl Provider,
        attempt: AttemptId,
        outcome: Outcome,
        ago: Duration,
    ) {
        let Some(entry) = self.entries.get_mut(&attempt) else { return };
        match outcome.returns.is_some() && entry.contract.agreement.order.deadline.is_some() {
            true => provider.rest(attempt, outcome.usage.peak_memory),
            false => provider.stop(attempt),
        }
        // Who pays for a guest is known only when it is released.
        if entry.contract.stage != Stage::Booked && !entry.contract.is_guest() {
            cx.record(Event::completed(entry.contract.subject(), &outcome));
        }
        let is_batch = entry.contract.agreement.order.spec.task.batch().is_some();
        let gives_work_back = matches!(outcome.ending, Ending::Vacated | Ending::Unsupplied { .. })
            || (is_batch && outcome.returns.is_none());
        entry.contract.stage = Stage::Ended { outcome: Box::new(outcome), at: cx.now.before(ago) };
        (entry.launching, entry.restage) = (None, None);
        if entry.released {
            self.forget(cx, provider, attempt);
        } else {
            let written = entry.save(cx);
            entry.withdrawing = gives_work_back.then_some(written);
            self.untold.insert(attempt);
        }
    }
}
