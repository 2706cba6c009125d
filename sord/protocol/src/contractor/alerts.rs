//! What the contractor does about a job that the integrity monitor flags.

use sord_profiles::Action;
use sord_trust::{Role, Standing};

use super::{Contractor, Entry};
use crate::{
    Alert, Ending, Event, JobId, Output, Process, Suspect, Time, Write, alert::Flag,
    outbox::Context,
};

impl Contractor {
    /// An agent that restarts hears of its jobs' alerts again, and each is raised only once.
    pub(crate) fn raise(&mut self, cx: &mut Context<'_>, mut alert: Alert) {
        let (mut subject, mut detail) = (None, alert.finding.to_string());
        if let Suspect::Process { pid, name, .. } = &alert.suspect {
            detail = format!("{name} ({pid}): {detail}");
        }
        if let Suspect::Job(attempt) = alert.suspect {
            let is_news = |entry: &&mut Entry| {
                entry.has_processes() && !alert.is_among(&entry.contract.alerts)
            };
            let Some(entry) = self.entries.get_mut(&attempt).filter(is_news) else { return };
            subject = Some(entry.contract.subject());
            alert.user = Some(entry.contract.user.clone());
            alert.array = entry.contract.agreement.order.spec.task.owner();
            entry.contract.halted |= alert.action == Action::Pause;
            entry.contract.alerts.push(alert.clone());
            entry.save(cx);
            entry.enforce(cx);
            self.untold.insert(attempt);
        }
        cx.record(Event::Alert { subject, kind: alert.finding.kind.name().into(), detail });
        cx.store(Write::Alert(Box::new(alert)));
    }

    /// Lets a job that was paused for an alert go on, if this node or an admin's says so.
    pub(super) fn resume(&mut self, cx: &mut Context<'_>, from: &Standing, job: JobId) {
        if from.node != cx.me && from.role != Role::Admin {
            return;
        }
        for (&attempt, entry) in &mut self.entries {
            if entry.contract.subject().attempt.job == job
                && std::mem::take(&mut entry.contract.halted)
            {
                entry.save(cx);
                cx.emit(Output::Process(attempt, Process::Halt(false)));
                self.untold.insert(attempt);
            }
        }
    }
}

impl Entry {
    /// Has its processes do as its alerts say. That is safe to repeat.
    pub(super) fn enforce(&self, cx: &mut Context<'_>) {
        let attempt = self.contract.agreement.order.attempt;
        let alerts = &self.contract.alerts;
        let order = match alerts.iter().find(|alert| alert.action == Action::Kill) {
            Some(fatal) => Process::Stop(Ending::Flagged(fatal.finding.to_string())),
            None if alerts.is_empty() => return,
            None => Process::Halt(self.contract.halted),
        };
        cx.emit(Output::Process(attempt, order));
    }

    pub(super) fn flags(&self, now: Time) -> impl Iterator<Item = Flag> {
        self.contract.alerts.iter().map(move |alert| Flag {
            ticket: self.contract.agreement.ticket(),
            finding: alert.finding.clone(),
            action: alert.action,
            ago: now.since(alert.at),
        })
    }
}
