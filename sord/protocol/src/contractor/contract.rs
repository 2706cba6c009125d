//! One attempt on the node that runs it, as it is stored.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use sord_trust::NodeId;

use crate::{Agreement, Alert, Ask, JobSpec, Outcome, Progress, Route, Subject, Time, User};

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Contract {
    pub agreement: Agreement,
    /// The job's user, unless its keeper is a client, which cannot choose.
    pub user: User,
    pub(super) booked: Time,
    pub(super) stage: Stage,
    pub(super) alerts: Vec<Alert>,
    /// Whether it is paused for one of them.
    pub(super) halted: bool,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(super) enum Stage {
    /// Held in memory until the keeper confirms it.
    Booked,
    Staging,
    Waiting,
    /// Saved before any process starts, so that no restart can start it a second time.
    Launched {
        gpus: Vec<String>,
    },
    Ended {
        outcome: Box<Outcome>,
        at: Time,
    },
}

impl Contract {
    pub(super) fn new(now: Time, agreement: Agreement, user: User) -> Self {
        Self {
            agreement,
            user,
            booked: now,
            stage: Stage::Booked,
            alerts: Vec::new(),
            halted: false,
        }
    }

    pub(crate) fn is_launched(&self) -> bool {
        matches!(self.stage, Stage::Launched { .. })
    }

    pub(super) fn is_reservation(&self) -> bool {
        self.agreement.order.spec.needs.is_reservation()
    }

    pub(super) fn is_guest(&self) -> bool {
        self.agreement.order.spec.needs.is_guest()
    }

    /// The earliest time at which it may run.
    pub(super) fn start(&self) -> Time {
        self.booked + self.agreement.order.spec.needs.start.unwrap_or_default()
    }

    /// When it has to be running, or else to have ended, by which its transfers are ranked.
    pub fn due(&self) -> Option<Time> {
        let order = &self.agreement.order;
        order.spec.needs.start.or(order.deadline).map(|left| self.booked + left)
    }

    pub fn route(&self) -> Route {
        self.agreement.acceptance.bid.route
    }

    pub fn is_halted(&self) -> bool {
        self.halted && self.outcome().is_none()
    }

    pub fn outcome(&self) -> Option<&Outcome> {
        match &self.stage {
            Stage::Ended { outcome, .. } => Some(outcome),
            _ => None,
        }
    }

    pub fn subject(&self) -> Subject {
        Subject::new(self.agreement.order.attempt, &self.user, &self.agreement.order.spec)
    }

    pub(crate) fn keeper(&self) -> NodeId {
        self.agreement.keeper()
    }

    pub(super) fn is_unconfirmed_by(&self, keeper: NodeId) -> bool {
        self.stage == Stage::Booked && self.keeper() == keeper
    }

    pub(crate) fn spec(&self) -> Arc<JobSpec> {
        let spec = &self.agreement.order.spec;
        match spec.user == self.user {
            true => spec.clone(),
            false => Arc::new(JobSpec { user: self.user.clone(), ..JobSpec::clone(spec) }),
        }
    }

    /// As it stood when it was booked.
    pub(crate) fn ask(&self) -> Ask {
        Ask { user: self.user.clone(), ..self.agreement.order.ask() }
    }

    pub(super) fn progress(&self, now: Time, paused: bool) -> Progress {
        match &self.stage {
            Stage::Booked | Stage::Staging => Progress::Staging,
            Stage::Waiting => Progress::Waiting,
            Stage::Launched { .. } if self.halted => Progress::Halted,
            Stage::Launched { .. } if paused => Progress::Paused,
            Stage::Launched { .. } => Progress::Running,
            Stage::Ended { outcome, at } => {
                Progress::Ended { outcome: outcome.clone(), ago: now.since(*at) }
            }
        }
    }
}
