//! A job at its keeper, as it is stored, and what can be read from that.

use std::{fmt, sync::Arc, time::Duration};

use serde::{Deserialize, Serialize};
use sord_profiles::{Confidence, Human, NodeName};
use sord_trust::{NodeId, Signed};

use super::{Array, Gang, Recovery};
use crate::{
    Agreement, Alert, AttemptId, Closure, Contact, Ending, Finish, JobId, JobSpec, Order, Outcome,
    Progress, Repeat, Time,
};

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Job {
    pub id: JobId,
    pub spec: Arc<JobSpec>,
    pub submitted: Time,
    pub due: Option<Time>,
    /// The attempts whose nodes failed, oldest first.
    pub setbacks: Vec<Setback>,
    /// Of all its attempts, oldest first.
    pub alerts: Vec<Alert>,
    pub phase: Phase,
    #[serde(default)]
    pub custody: Custody,
    /// Present for an array and for a workflow, which are queued until they end.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub array: Option<Box<Array>>,
    #[serde(default, skip_serializing_if = "Recovery::is_blank")]
    pub recovery: Recovery,
    /// Present if it has ranks.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub gang: Option<Box<Gang>>,
}

/// Which node may act for a job.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub enum Custody {
    /// This one, which owes no other an account of it.
    #[default]
    Own,
    /// A steward. The rest of the job is as last heard from there.
    Away(Box<Away>),
    /// This one, under the deed with this serial, until the job's origin has its result.
    Held { serial: u64 },
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Away {
    pub steward: Contact,
    pub name: NodeName,
    pub(super) serial: u64,
    /// Of the steward's store.
    pub(super) epoch: u64,
    /// Whether the steward is known to have the job on its disk.
    pub confirmed: bool,
    pub(super) cancelling: bool,
    pub(super) silent: Option<Time>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub enum Phase {
    /// It has no node yet.
    Queued,
    Placed(Box<Placement>),
    Ended(Box<Conclusion>),
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Placement {
    pub contact: Contact,
    pub name: NodeName,
    pub agreement: Agreement,
    /// As last heard.
    pub progress: Progress,
    pub started: Option<Time>,
    /// Since when its node has been silent, if that is long enough to worry.
    pub silent: Option<Time>,
    pub cancelling: bool,
    /// For a batch.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub closure: Option<Closure>,
    /// When it was awarded, counted from the submission.
    #[serde(default)]
    pub agreed: Duration,
    /// New terms that its node has yet to answer, and how many have been proposed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) amendment: Option<Signed<Order>>,
    #[serde(default)]
    pub(super) proposals: u32,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Conclusion {
    pub verdict: Verdict,
    pub at: Time,
    /// Its last attempt, if it had one.
    pub placement: Option<Placement>,
    /// Present once its logs and files are on the keeper's disk. A lost job may get one late.
    pub outcome: Option<Outcome>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub enum Verdict {
    /// It ran to an end of its own, which the outcome gives.
    Finished,
    Cancelled,
    Lost,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Setback {
    #[serde(default)]
    pub attempt: u32,
    pub node: NodeId,
    pub name: NodeName,
    /// Completes a sentence that starts with the node's name.
    pub what: String,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum JobState {
    Queued,
    Running,
    Paused,
    Unreachable,
    Succeeded,
    Failed,
    Cancelled,
    Lost,
}

impl Job {
    pub(super) fn new(id: JobId, spec: Arc<JobSpec>, submitted: Time, due: Option<Time>) -> Self {
        let array = matches!(spec.task.repeat, Repeat::Array(_) | Repeat::Graph).then(Box::default);
        let gang = (spec.needs.ranks > 0 && spec.task.crew.is_none()).then(Box::default);
        let (setbacks, alerts, custody, recovery) = Default::default();
        Self {
            id,
            spec,
            submitted,
            due,
            setbacks,
            alerts,
            phase: Phase::Queued,
            custody,
            array,
            recovery,
            gang,
        }
    }

    pub fn state(&self) -> JobState {
        match &self.phase {
            _ if self.silent_steward().is_some() => JobState::Unreachable,
            Phase::Queued => match self.array.as_deref() {
                Some(Array { running: 0, unreachable: 1.., .. }) => JobState::Unreachable,
                Some(Array { started: Some(_), .. }) => JobState::Running,
                _ => JobState::Queued,
            },
            Phase::Placed(placement) => match placement.progress {
                _ if placement.silent.is_some() => JobState::Unreachable,
                Progress::Restoring if placement.started.is_some() => JobState::Running,
                Progress::Staging | Progress::Waiting | Progress::Restoring | Progress::Unknown => {
                    JobState::Queued
                }
                Progress::Running | Progress::Ended { .. } => JobState::Running,
                Progress::Paused | Progress::Halted => JobState::Paused,
            },
            Phase::Ended(conclusion) => match conclusion.verdict {
                Verdict::Finished if self.exit_code() == Some(0) => JobState::Succeeded,
                Verdict::Finished => JobState::Failed,
                Verdict::Cancelled => JobState::Cancelled,
                Verdict::Lost => JobState::Lost,
            },
        }
    }

    /// Its present or last attempt.
    pub fn placement(&self) -> Option<&Placement> {
        match &self.phase {
            Phase::Queued => None,
            Phase::Placed(placement) => Some(placement),
            Phase::Ended(conclusion) => conclusion.placement.as_ref(),
        }
    }

    pub fn conclusion(&self) -> Option<&Conclusion> {
        match &self.phase {
            Phase::Ended(conclusion) => Some(conclusion),
            _ => None,
        }
    }

    pub fn outcome(&self) -> Option<&Outcome> {
        self.conclusion()?.outcome.as_ref()
    }

    /// An array has one, and another each time that it is resumed.
    pub fn attempts(&self) -> u32 {
        match (&self.array, self.placement()) {
            (Some(array), _) => array.reruns + 1,
            (None, Some(placement)) => placement.attempt().number,
            (None, None) => self.next_attempt().number - 1,
        }
    }

    /// Its present or last one.
    pub fn attempt(&self) -> AttemptId {
        AttemptId { job: self.id, number: self.attempts() }
    }

    /// A job that is checkpointed started with its first attempt, and any other with its last.
    pub fn started(&self) -> Option<Time> {
        let earlier = self
            .recovery
            .legs
            .iter()
            .find_map(|leg| leg.started)
            .filter(|_| self.spec.needs.checkpointing.is_some());
        let own =
            || earlier.map(|after| self.submitted + after).or_else(|| self.placement()?.started);
        self.array.as_ref().map_or_else(own, |array| array.started)
    }

    /// Whether it runs, and has not been told to stop.
    pub(crate) fn is_under_way(&self) -> bool {
        self.conclusion().is_none()
            && self.placement().is_some_and(|it| it.progress == Progress::Running && !it.cancelling)
    }

    /// What was stated, if its deadline was promised.
    pub fn promise(&self) -> Option<(Confidence, Option<Finish>)> {
        if let Some(array) = &self.array {
            return array.promise.map(|(confidence, finish)| (confidence, Some(finish)));
        }
        let present = || {
            let agreement = &self.placement().filter(|_| self.gang.is_none())?.agreement;
            Some((agreement.promised()?, agreement.acceptance.bid.finish))
        };
        self.recovery.promise.or_else(present)
    }

    /// Whether any results that it has are on this node's disk, and not still with its steward.
    pub fn has_results_here(&self) -> bool {
        self.away().is_none() || self.conclusion().is_some()
    }

    pub fn exit_code(&self) -> Option<u8> {
        let finished = self.conclusion()?.verdict == Verdict::Finished;
        self.outcome().filter(|_| finished)?.ending.exit_code()
    }

    /// Absent with no deadline, before the end, and for a job that was cancelled.
    pub fn deadline_met(&self) -> Option<bool> {
        let (due, conclusion) = (self.due?, self.conclusion()?);
        match conclusion.verdict {
            Verdict::Finished => Some(conclusion.at <= due),
            Verdict::Lost => Some(false),
            Verdict::Cancelled => None,
        }
    }

    /// Why it is in its state, for people, where the state does not say it all.
    pub fn detail(&self, now: Time) -> Option<String> {
        let setbacks = self
            .setbacks
            .iter()
            .map(|it| format!("in attempt {}, {} {}", it.attempt, it.name, it.what));
        let present = match &self.phase {
            _ if let Some((name, since)) = self.silent_steward() => Some(format!(
                "{name} keeps it, and has been silent for {}; if {name} is gone for good, \
                 an admin's `sord revoke {name}` gives the job up",
                Human(now.since(since))
            )),
            _ if let Some(array) = &self.array => {
                array.detail(self.spec.needs.tasks, self.conclusion().is_some())
            }
            Phase::Queued => None,
            Phase::Placed(placement)
                if let Some(start) = self
                    .start()
                    .filter(|start| now < *start && placement.progress == Progress::Waiting) =>
            {
                Some(format!(
                    "it is booked on {}, and begins in {}",
                    placement.name,
                    Human(start.since(now))
                ))
            }
            Phase::Placed(placement) => placement.detail(now, self.spec.lost_after),
            Phase::Ended(conclusion) => conclusion.detail(),
        };
        let parts: Vec<String> =
            setbacks.chain(self.how_it_goes_on()).chain(present).chain(self.warning()).collect();
        (!parts.is_empty()).then(|| parts.join("; "))
    }

    /// What its user should know at once, while it can still be put right.
    pub fn warning(&self) -> Option<String> {
        let Recovery { risk, failure, .. } = &self.recovery;
        let warnings = risk.map(|risk| risk.to_string()).into_iter().chain(failure.clone());
        warnings
            .reduce(|all, next| format!("{all}; {next}"))
            .filter(|_| self.conclusion().is_none())
    }

    /// Whether it was lost to its node's silence, and the node then came back with a result.
    pub fn has_late_result(&self) -> bool {
        let silent = self.placement().is_some_and(|last| last.silent.is_some());
        self.state() == JobState::Lost && silent && self.outcome().is_some()
    }

    /// Whether this node still has anything to do for it, or to hope for. A piece of a job is open
    /// until that takes it in, and is then erased.
    pub fn is_open(&self) -> bool {
        !self.is_settled()
            || self.custody != Custody::Own
            || self.parent().is_some()
            || self.recovery.parting.is_some()
    }

    pub fn away(&self) -> Option<&Away> {
        match &self.custody {
            Custody::Away(away) => Some(away),
            Custody::Own | Custody::Held { .. } => None,
        }
    }

    /// The node that handed it to this one.
    pub fn origin(&self) -> Option<NodeId> {
        self.spec.needs.origin
    }

    /// Whether it has ended, and no late result can come.
    pub fn is_settled(&self) -> bool {
        self.conclusion().is_some_and(|conclusion| {
            conclusion.verdict != Verdict::Lost
                || self.parent().is_some()
                || self.spec.needs.is_guest()
                || conclusion.outcome.is_some()
                || conclusion.placement.as_ref().is_none_or(|last| last.silent.is_none())
        })
    }

    /// Whether it goes back through its gateway when no node has room. One that has only made way waits
    /// here with its checkpoint, since it may have no retry to start again on.
    pub(super) fn is_handed_back(&self) -> bool {
        self.spec.needs.is_guest()
            && (self.recovery.latest().is_none() || !self.setbacks.is_empty())
    }

    pub(super) fn is_kept_by(&self, steward: NodeId) -> bool {
        self.away().is_some_and(|away| away.steward.id == steward)
    }

    /// The same job on a clock by which it was submitted at this time.
    pub(super) fn submitted_at(mut self, submitted: Time) -> Self {
        let (placement, ended) = match &mut self.phase {
            Phase::Queued => (None, None),
            Phase::Placed(placement) => (Some(&mut **placement), None),
            Phase::Ended(conclusion) => (conclusion.placement.as_mut(), Some(&mut conclusion.at)),
        };
        let attempt =
            placement.into_iter().flat_map(|it| it.started.iter_mut().chain(&mut it.silent));
        let alerts = self.alerts.iter_mut().map(|alert| &mut alert.at);
        let array = self.array.iter_mut().flat_map(|array| &mut array.started);
        for time in attempt.chain(alerts).chain(array).chain(ended).chain(&mut self.due) {
            *time = submitted + time.since(self.submitted);
        }
        Self { submitted, ..self }
    }

    fn silent_steward(&self) -> Option<(&NodeName, Time)> {
        let away = self.away().filter(|_| self.conclusion().is_none())?;
        Some((&away.name, away.silent?))
    }

    pub(super) fn next_attempt(&self) -> AttemptId {
        AttemptId { job: self.id, number: self.setbacks.len() as u32 + self.recovery.moves + 1 }
    }
}

impl Placement {
    pub(super) fn new(
        contact: Contact,
        name: NodeName,
        agreement: Agreement,
        agreed: Duration,
    ) -> Self {
        let (started, silent, cancelling, closure, amendment, proposals) = Default::default();
        Self {
            contact,
            name,
            agreement,
            progress: Progress::Staging,
            started,
            silent,
            cancelling,
            closure,
            agreed,
            amendment,
            proposals,
        }
    }

    /// The odds that its user was told, whether or not they were promised.
    pub fn stated(&self) -> Option<Confidence> {
        let bid = &self.agreement.acceptance.bid;
        bid.confidence.filter(|_| bid.is_founded())
    }

    pub fn attempt(&self) -> AttemptId {
        self.agreement.order.attempt
    }

    fn detail(&self, now: Time, lost_after: Duration) -> Option<String> {
        let node = &self.name;
        Some(match (self.silent, &self.progress) {
            (Some(since), _) => format!(
                "{node} has been silent for {}; the attempt is given up after {}",
                Human(now.since(since)),
                Human(lost_after)
            ),
            (_, Progress::Ended { .. }) => format!("its results are on their way from {node}"),
            _ if self.cancelling => "it is being stopped".into(),
            (_, Progress::Staging) if self.agreement.order.spec.task.resume.is_some() => {
                format!("its checkpoint is on its way to {node}")
            }
            (_, Progress::Staging) => format!("its inputs are on their way to {node}"),
            (_, Progress::Restoring | Progress::Waiting)
                if !self.agreement.acceptance.bid.route.is_here() =>
            {
                format!("{node} has passed it on, and it waits for its turn there")
            }
            (_, Progress::Restoring) => format!("it is being restored on {node}"),
            (_, Progress::Waiting) if self.agreement.order.spec.needs.booking.is_some() => {
                format!("it waits for its reservation on {node} to begin, or to have room")
            }
            (_, Progress::Waiting) => format!("it waits for its turn on {node}"),
            (_, Progress::Paused) => format!(
                "it gives way on {node}, to a more urgent job, a booking or the node's hours"
            ),
            (_, Progress::Halted) => format!(
                "{node} paused it for an alert; an admin lets it go on with `sord alerts resume {}`",
                self.attempt().job
            ),
            (_, Progress::Running | Progress::Unknown) => return None,
        })
    }
}

impl Conclusion {
    fn detail(&self) -> Option<String> {
        match (&self.verdict, &self.outcome.as_ref()?.ending) {
            (Verdict::Finished, Ending::Exited(0)) | (Verdict::Cancelled, _) => None,
            (Verdict::Finished, ending) => Some(format!("it {ending}")),
            (Verdict::Lost, Ending::Vanished(_)) => None,
            (Verdict::Lost, ending) => Some(format!("a result came late: it {ending}")),
        }
    }
}

impl JobState {
    pub const ALL: [Self; 8] = [
        Self::Queued,
        Self::Running,
        Self::Paused,
        Self::Unreachable,
        Self::Succeeded,
        Self::Failed,
        Self::Cancelled,
        Self::Lost,
    ];

    pub fn is_final(self) -> bool {
        self >= Self::Succeeded
    }
}

impl fmt::Display for JobState {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&format!("{self:?}").to_lowercase())
    }
}
