//! How a job's agreement stands, and afterwards who is to blame for each term that was not met.

use std::{fmt, time::Duration};

use sord_profiles::{Confidence, End, Human, Measure, Money};

use super::{Job, JobState, Verdict};
use crate::{Ending, Stakes};

/// A job that starts within this of its time has started on time.
const PUNCTUAL: Duration = Duration::from_secs(5);

/// WS-Agreement's states. An offer that is rejected never becomes a job.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum AgreementState {
    Pending,
    Observed,
    Complete,
    Terminated,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Term {
    Resources,
    Start,
    Deadline,
    Confidence,
    FaultTolerance,
    Completion,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Blame {
    /// The term was kept.
    Nobody,
    Provider,
    Application,
    /// It bound nobody, or was never put to the test.
    Void,
}

#[derive(Debug, Clone, PartialEq)]
pub struct Ruling {
    pub term: Term,
    pub blame: Blame,
    pub why: String,
}

impl Job {
    pub fn agreement_state(&self) -> AgreementState {
        match self.conclusion().map(|conclusion| &conclusion.verdict) {
            Some(Verdict::Finished) => AgreementState::Complete,
            Some(Verdict::Cancelled | Verdict::Lost) => AgreementState::Terminated,
            None if self.legs().next().is_some()
                || self.promise().is_some()
                || self.started().is_some() =>
            {
                AgreementState::Observed
            }
            None => AgreementState::Pending,
        }
    }

    /// There are none until it has ended.
    pub fn rulings(&self) -> Vec<Ruling> {
        let rulings = self.conclusion().map(|_| {
            [
                (Term::Resources, Some(self.on_resources())),
                (Term::Start, self.on_start()),
                (Term::Deadline, self.on_deadline()),
                (Term::Confidence, self.on_confidence()),
                (Term::FaultTolerance, self.on_fault_tolerance()),
                (Term::Completion, self.on_completion()),
            ]
        });
        let ruling = |(term, ruling): (Term, Option<_>)| {
            ruling.map(|(blame, why)| Ruling { term, blame, why })
        };
        rulings.into_iter().flatten().filter_map(ruling).collect()
    }

    /// The price is owed for a job that began and was not lost, and the penalty for any breach.
    pub fn dues(&self) -> Stakes {
        let Stakes { price, penalty } = self.spec.stakes;
        let was_served = self.conclusion().is_some()
            && self.state() != JobState::Lost
            && self.first_start().is_some();
        let is_breached =
            !penalty.is_zero() && self.rulings().iter().any(|it| it.blame == Blame::Provider);
        Stakes {
            price: if was_served { price } else { Money::ZERO },
            penalty: if is_breached { penalty } else { Money::ZERO },
        }
    }

    fn on_resources(&self) -> (Blame, String) {
        match (self.state(), self.outcome().map(|outcome| &outcome.ending)) {
            (JobState::Lost, _) => (Blame::Provider, "its node failed before it had ended".into()),
            _ if self.recovery.was_lost => {
                (Blame::Provider, "it was lost, and had to be resumed by hand".into())
            }
            (
                _,
                Some(
                    ending @ (Ending::MemoryLimit { .. }
                    | Ending::NodeOutOfMemory { .. }
                    | Ending::DiskFull { .. }
                    | Ending::TimeLimit(_)),
                ),
            ) => (Blame::Application, format!("it {ending}")),
            _ if self.first_start().is_none() => (Blame::Void, "it never began".into()),
            _ => (Blame::Nobody, "it had what was agreed".into()),
        }
    }

    fn on_start(&self) -> Option<(Blame, String)> {
        let start = self.start()?.since(self.submitted);
        let ended = self.conclusion()?.at.since(self.submitted);
        Some(match self.first_start().unwrap_or(ended).saturating_sub(start) {
            late if late > PUNCTUAL => {
                (Blame::Provider, format!("it had yet to begin {} after its time", Human(late)))
            }
            _ if self.first_start().is_none() => {
                (Blame::Void, "it was ended before its time".into())
            }
            _ => (Blame::Nobody, "it began on time".into()),
        })
    }

    /// The provider answers for any run that is no longer than its estimate allowed, at the agreed odds.
    fn on_deadline(&self) -> Option<(Blame, String)> {
        let (due, ended) = (self.due?, self.conclusion()?.at);
        let late = format!("it ended {} late", Human(ended.since(due)));
        let allowed = self
            .spec
            .needs
            .founded()
            .filter(|_| self.promise().is_some() && self.spec.confidence > Confidence::ANY);
        let allowed = allowed.map(|known| {
            known.runtime.quantile(known.calibration.invert(self.spec.confidence.get()))
        });
        let needed = self.measure().map_or(0.0, |run| f64::from(run.seconds()));
        // A workflow is judged by all its tasks together.
        let budget =
            self.array.as_ref().and_then(|it| it.budget).filter(|_| self.promise().is_some());
        let (needed, allowed) =
            budget.map_or((needed, allowed), |(needed, allowed)| (needed, Some(allowed)));
        Some(match (self.deadline_met(), allowed) {
            (None, _) => (Blame::Void, "it was cancelled".into()),
            (Some(true), _) => {
                (Blame::Nobody, format!("it ended with {} to spare", Human(due.since(ended))))
            }
            (_, None) => (Blame::Void, "it was missed, and had not been promised".into()),
            _ if self.state() == JobState::Lost => (Blame::Provider, "the job was lost".into()),
            (_, Some(allowed)) => {
                let [took, most] = [needed, allowed].map(Human::seconds);
                match needed > allowed {
                    true => (
                        Blame::Application,
                        format!(
                            "{late}: it needed {took} on reference cores, and the promise was for up to {most}"
                        ),
                    ),
                    false => (
                        Blame::Provider,
                        format!(
                            "{late}, though it needed only {took} on reference cores, and the promise was for up to {most}"
                        ),
                    ),
                }
            }
        })
    }

    fn on_confidence(&self) -> Option<(Blame, String)> {
        let asked = self.due.map(|_| self.spec.confidence)?;
        Some(match self.promise() {
            Some((stated, _)) if stated >= asked => {
                (Blame::Nobody, format!("{stated} was promised, and {asked} asked for"))
            }
            _ => (Blame::Void, "no odds were promised".into()),
        })
    }

    fn on_fault_tolerance(&self) -> Option<(Blame, String)> {
        let is_checkpointed = self.spec.needs.checkpointing.is_some();
        if self.spec.retries == 0 && !is_checkpointed {
            return None;
        }
        Some(match (self.setbacks.len(), &self.recovery.failure) {
            _ if self.recovery.has_wasted_one => {
                (Blame::Provider, "it had a checkpoint that could not be used".into())
            }
            (_, Some(why)) if self.recovery.latest().is_none() => (Blame::Application, why.clone()),
            (0, _) => (Blame::Nobody, "no node failed it".into()),
            _ if self.state() == JobState::Lost => {
                (Blame::Nobody, "it was tried as often as was agreed".into())
            }
            (1, _) => (Blame::Nobody, "it went on after a node had failed".into()),
            (failures, _) => {
                (Blame::Nobody, format!("it went on after {failures} failures of nodes"))
            }
        })
    }

    fn on_completion(&self) -> Option<(Blame, String)> {
        Some(match (self.state(), self.outcome().map(|outcome| &outcome.ending)) {
            _ if self.spec.needs.is_reservation() => return None,
            (JobState::Lost, _) => (Blame::Provider, "the job was lost".into()),
            (JobState::Succeeded, _) => (Blame::Nobody, "it exited with code 0".into()),
            // The cause may lie on either side.
            (JobState::Failed, Some(ending @ Ending::CannotStart(_))) => {
                (Blame::Void, format!("it {ending}"))
            }
            (JobState::Failed, Some(ending)) => (Blame::Application, format!("it {ending}")),
            _ => (Blame::Void, "it was cancelled".into()),
        })
    }

    /// Counted from the submission.
    fn first_start(&self) -> Option<Duration> {
        self.legs()
            .find_map(|leg| leg.started)
            .or_else(|| Some(self.started()?.since(self.submitted)))
    }

    /// Its whole run, or that of its mean task.
    pub(super) fn measure(&self) -> Option<Measure> {
        match &self.array {
            Some(array) => array.mean.map(|(mean, _)| mean),
            None => {
                Some(self.placement()?.agreement.measure(&self.outcome()?.usage, End::Finished))
            }
        }
    }
}

impl fmt::Display for AgreementState {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&format!("{self:?}").to_lowercase())
    }
}

impl fmt::Display for Term {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::FaultTolerance => f.pad("fault_tolerance"),
            other => f.pad(&format!("{other:?}").to_lowercase()),
        }
    }
}

impl fmt::Display for Blame {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Nobody => "kept",
            Self::Provider => "provider_breach",
            Self::Application => "application_failure",
            Self::Void => "void",
        })
    }
}
