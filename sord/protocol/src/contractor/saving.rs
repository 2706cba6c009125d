//! When an attempt is checkpointed: at intervals, at its keeper's request, and to make way.
//!
//! One checkpoint is made at a time. None is made unasked while the keeper has yet to copy the last,
//! so a slow network stretches the interval, and a job whose keeper is away is left in peace.

use std::time::Duration;

use super::{Contractor, Entry, Stage};
use crate::{
    AttemptId, Checkpoint, Checkpointing, Ending, Output, Process, Provider, Time,
    message::Condition, outbox::Context,
};

#[derive(Debug, Default)]
pub(super) struct Saver {
    /// When its processes were first seen. Until then they may be being restored.
    pub(super) seen: Option<Time>,
    pub(super) due: Option<Time>,
    wanted: Option<Want>,
    in_hand: Option<Want>,
    served: u64,
    unsecured: Option<Box<Checkpoint>>,
    failure: Option<String>,
    cost: Option<Duration>,
}

#[derive(Debug, Clone, Copy, Default)]
pub(super) struct Want {
    /// Zero if its keeper did not ask.
    pub(super) request: u64,
    pub(super) last: bool,
}

impl Contractor {
    /// An attempt that has yet to begin makes way by simply ending.
    pub(super) fn want_checkpoint(
        &mut self,
        cx: &mut Context<'_>,
        provider: &mut impl Provider,
        attempt: AttemptId,
        want: Want,
    ) {
        let Some(entry) = self.entries.get_mut(&attempt) else { return };
        let saver = &mut entry.saver;
        let known = [saver.wanted, saver.in_hand].into_iter().flatten().map(|it| it.request);
        if want.request > 0 && want.request <= known.fold(saver.served, u64::max) {
            return;
        }
        if want.last && !entry.has_processes() {
            return self.stop(cx, provider, attempt, Ending::Vacated);
        }
        if !entry.contract.route().is_here() {
            entry.saver.served = want.request;
            entry.saver.failure = Some("only the domain that runs it can checkpoint it".into());
            self.untold.insert(attempt);
            return;
        }
        let earlier = entry.saver.wanted.unwrap_or_default();
        entry.saver.wanted = Some(Want {
            request: want.request.max(earlier.request),
            last: want.last || earlier.last,
        });
        entry.tend_saver(cx, provider);
        self.untold.insert(attempt);
    }

    pub(super) fn secured(
        &mut self,
        cx: &mut Context<'_>,
        provider: &impl Provider,
        attempt: AttemptId,
        serial: u64,
    ) {
        let Some(entry) = self.entries.get_mut(&attempt) else { return };
        if entry.saver.unsecured.take_if(|latest| latest.serial <= serial).is_some() {
            entry.tend_saver(cx, provider);
            self.untold.insert(attempt);
        }
    }
}

impl Entry {
    pub(super) fn checkpointed(&mut self, result: Result<Box<Checkpoint>, String>) {
        let saver = &mut self.saver;
        saver.served = saver.served.max(saver.in_hand.take().unwrap_or_default().request);
        match result {
            Ok(checkpoint) => {
                (saver.cost, saver.unsecured, saver.failure) =
                    (Some(checkpoint.cost), Some(checkpoint), None)
            }
            Err(why) => saver.failure = Some(why),
        }
    }

    /// Begins a checkpoint if one is called for, and otherwise sets the time of the next.
    pub(super) fn tend_saver(&mut self, cx: &mut Context<'_>, provider: &impl Provider) {
        let (order, saver) = (&self.contract.agreement.order, &mut self.saver);
        let is_due = saver.due.take_if(|due| *due <= cx.now).is_some();
        let is_free =
            saver.in_hand.is_none() && matches!(self.contract.stage, Stage::Launched { .. });
        let Some((terms, seen)) =
            order.spec.needs.checkpointing.as_deref().zip(saver.seen).filter(|_| is_free)
        else {
            return;
        };
        if let Some(want) = saver.wanted.take_if(|_| self.contract.halted) {
            (saver.served, saver.failure) =
                (saver.served.max(want.request), Some("it is paused for an alert".into()));
        }
        let has_news = saver.unsecured.is_none() && !self.paused && !self.contract.halted;
        if let Some(want) = saver.wanted.take().or((is_due && has_news).then(Want::default)) {
            (saver.in_hand, saver.due) = (Some(want), None);
            return cx
                .emit(Output::Process(order.attempt, Process::Checkpoint { last: want.last }));
        }
        // The keeper of ranks says when they are all to be checkpointed.
        if saver.due.is_none() && order.spec.task.crew.is_none() {
            let before = order.spec.task.resume.as_ref().map_or(Duration::ZERO, |it| it.active);
            let terms = Checkpointing { cost: saver.cost.or(terms.cost), ..terms.clone() };
            let slack = provider.headway(cx.now, order.attempt).slack;
            saver.due =
                Some(cx.now + terms.interval(before.saturating_add(cx.now.since(seen)), slack));
        }
    }

    pub(super) fn condition(&self, now: Time, provider: &impl Provider) -> Option<Condition> {
        let (order, saver) = (&self.contract.agreement.order, &self.saver);
        let has_one = order.spec.needs.checkpointing.is_some()
            || self.risk.is_some()
            || self.is_crew()
            || self.port.is_some();
        (has_one && self.contract.outcome().is_none()).then(|| Condition {
            done: provider.headway(now, order.attempt).done,
            risk: self.risk,
            checkpoint: saver.unsecured.clone(),
            served: saver.served,
            failure: saver.failure.clone(),
            arrival: self.arrival(),
            port: self.port,
        })
    }
}
