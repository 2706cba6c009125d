//! What a job takes from one attempt to the next: its checkpoint, its promise and its history.

use std::{sync::Arc, time::Duration};

use serde::{Deserialize, Serialize};
use sord_profiles::{Confidence, End, Estimate, Human, NodeName, Requirement};
use sord_trust::NodeId;

use super::{Job, Phase, Placement};
use crate::{
    Agreement, Checkpoint, Contact, Ending, Finish, JobSpec, Needs, Outcome, Resumption, Risk,
    Ticket, Time, Verdict,
};

/// The first is kept too.
const MOST_LEGS: usize = 32;

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Recovery {
    /// The processor time and the wall time of a guest's attempts that made way.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) departed: Option<(Duration, Duration)>,
    /// The latest checkpoint that is whole on the keeper's disk.
    pub kept: Option<Box<Saved>>,
    pub(super) parting: Option<Box<Parting>>,
    /// How many have reached the keeper.
    pub copied: u32,
    /// Why the latest try at making or copying one failed.
    pub failure: Option<String>,
    pub risk: Option<Risk>,
    /// The attempts that ended with no loss of work.
    pub moves: u32,
    /// The tries that its user has added by hand.
    pub resumed: u32,
    /// Whether it has had to go back beyond a checkpoint, by no wish of its user's.
    pub(super) has_wasted_one: bool,
    /// Whether it has been lost before, when its penalty went into the accounts.
    pub(crate) was_lost: bool,
    /// The nodes that could not restore its present checkpoint.
    pub(super) unfit: Vec<NodeId>,
    /// The promise that its user has, which moving does not change.
    pub(super) promise: Option<(Confidence, Option<Finish>)>,
    /// Its attempts before the present or last one.
    pub(super) legs: Vec<Leg>,
}

/// A checkpoint, with its place in the whole job.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Saved {
    pub attempt: u32,
    pub checkpoint: Checkpoint,
    /// The seconds of the job's estimate that it has behind it, and for how long the job had run.
    pub done: f32,
    pub active: Duration,
    /// When the keeper heard of it, counted from the submission.
    pub at: Duration,
}

/// The checkpoint with which an attempt made way. Its node holds it until the keeper has a copy.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct Parting {
    pub(super) saved: Saved,
    pub(super) holder: Contact,
    pub(super) name: NodeName,
    pub(super) ticket: Ticket,
}

/// One attempt, in brief. Its times are counted from the submission.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Leg {
    pub attempt: u32,
    pub node: NodeId,
    pub name: NodeName,
    pub agreed: Duration,
    pub started: Option<Duration>,
    /// How long the job had run by the checkpoint from which it resumed.
    pub resumed: Option<Duration>,
    pub end: Option<(Duration, Departure)>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub enum Departure {
    Moved,
    NotRestored(String),
    /// Its node failed.
    Lost,
    /// With it, the job ended.
    Ended,
}

impl Recovery {
    pub(super) fn is_blank(&self) -> bool {
        *self == Self::default()
    }

    /// The checkpoint from which the next attempt would resume.
    pub fn latest(&self) -> Option<&Saved> {
        self.parting.as_ref().map(|parting| &parting.saved).or(self.kept.as_deref())
    }

    pub(super) fn add(&mut self, leg: Leg) {
        if self.legs.len() == MOST_LEGS {
            self.legs.remove(1);
        }
        self.legs.push(leg);
    }
}

impl Saved {
    pub(super) fn new(agreement: &Agreement, checkpoint: Checkpoint, at: Duration) -> Self {
        let before =
            agreement.order.spec.task.resume.as_ref().map_or(Duration::ZERO, |it| it.active);
        Self {
            attempt: agreement.order.attempt.number,
            done: agreement.measure(&checkpoint.usage, End::Stopped).seconds(),
            active: before.saturating_add(checkpoint.usage.active),
            checkpoint,
            at,
        }
    }

    /// Greater for a later one.
    pub(super) fn rank(&self) -> (u32, u64) {
        (self.attempt, self.checkpoint.serial)
    }
}

impl Job {
    /// Its attempts, oldest first. Of very many, some early ones are left out.
    pub fn legs(&self) -> impl Iterator<Item = Leg> {
        let end = self.conclusion().map(|conclusion| {
            let is_lost = conclusion.verdict == super::Verdict::Lost;
            (conclusion.at, if is_lost { Departure::Lost } else { Departure::Ended })
        });
        let last = self.placement().map(|placement| self.leg(placement, end));
        self.recovery.legs.iter().cloned().chain(last)
    }

    /// The outcome of a guest as its gateway passes it on, which bills all that was billed here.
    fn outcome_in_all(&self) -> Outcome {
        let mut outcome = self.outcome().cloned().unwrap_or_else(|| Ending::Cancelled.into());
        let (cpu, active) = self.recovery.departed.unwrap_or_default();
        (outcome.usage.cpu, outcome.usage.active) =
            (outcome.usage.cpu.saturating_add(cpu), outcome.usage.active.saturating_add(active));
        outcome.is_pieced |= self.legs().any(|leg| leg.resumed.is_some());
        outcome
    }

    /// The same with the ending that its attempt in the other pool gets. One that was lost before it
    /// ever began can safely be placed again.
    pub fn outcome_as_a_guest(&self, now: Time, stop: Option<Ending>) -> Outcome {
        let outcome = self.outcome_in_all();
        let ending = match self.conclusion().map(|it| &it.verdict) {
            Some(Verdict::Finished) => return outcome,
            Some(Verdict::Lost) if self.setbacks.is_empty() => Ending::Vacated,
            Some(Verdict::Lost) => Ending::Vanished(self.detail(now).unwrap_or_default()),
            _ => stop.unwrap_or(Ending::Cancelled),
        };
        Outcome { ending, ..outcome }
    }

    /// The attempt with which its present output began. Those that resume add to it.
    pub fn output_since(&self) -> u32 {
        let afresh = self.legs().filter(|leg| leg.resumed.is_none()).last();
        afresh.map_or(1, |leg| leg.attempt)
    }

    /// From when its resources are set aside, if it asked for that.
    pub fn start(&self) -> Option<Time> {
        let needs = &self.spec.needs;
        needs.is_timed().then(|| self.submitted + needs.start.unwrap_or_default())
    }

    /// Whether it has ended, and its user could still resume it from a checkpoint.
    pub fn is_resumable(&self) -> bool {
        self.state() == super::JobState::Lost
            && self.recovery.latest().is_some()
            && !self.has_late_result()
            && self.parent().is_none()
    }

    pub(super) fn leg(&self, placement: &Placement, end: Option<(Time, Departure)>) -> Leg {
        Leg {
            attempt: placement.attempt().number,
            node: placement.contact.id,
            name: placement.name.clone(),
            agreed: placement.agreed,
            started: placement.started.map(|at| at.since(self.submitted)),
            resumed: placement.agreement.order.spec.task.resume.as_ref().map(|it| it.active),
            end: end.map(|(at, how)| (at.since(self.submitted), how)),
        }
    }

    /// Whether another attempt may follow, were one more node to fail.
    pub(super) fn may_retry(&self) -> bool {
        self.retries_left() > 0
    }

    pub(super) fn retries_left(&self) -> u32 {
        (self.spec.retries + self.recovery.resumed).saturating_sub(self.setbacks.len() as u32)
    }

    /// Whether it has a deadline or a start, and so cannot simply wait.
    pub(super) fn has_a_time(&self) -> bool {
        self.due.is_some() || self.spec.needs.is_timed()
    }

    /// Whether its deadline allows no more waiting for a node that was last `heard` then.
    ///
    /// To start again loses all, so that waits for the last moment. To resume loses little, and the
    /// other half of the time is kept for the next failure.
    pub(super) fn is_pressing(&self, now: Time, heard: Time) -> bool {
        let done = self.recovery.kept.as_ref().map(|saved| f64::from(saved.done));
        let needed = |known: &Estimate| {
            Human::seconds(known.runtime.after(done.unwrap_or(0.0)).quantile(0.95)).0
        };
        let margin = if done.is_some() { now.since(heard) } else { Duration::ZERO };
        self.due
            .zip(self.spec.needs.founded())
            .is_some_and(|(due, known)| now + margin + needed(known) >= due)
    }

    /// Whether its resources are to be set aside for a time that is still to come.
    pub(super) fn is_timed(&self, now: Time) -> bool {
        self.spec.needs.is_reservation() || self.start().is_some_and(|start| now < start)
    }

    /// What its next attempt needs, apart from a time, if that resumes `from` a checkpoint.
    pub(super) fn needs(&self, from: Option<&Saved>) -> Needs {
        let mut needs =
            Needs { start: None, done: from.map(|saved| saved.done), ..self.spec.needs.clone() };
        if let Some(terms) = &mut needs.checkpointing {
            terms.cost = self.recovery.latest().map(|saved| saved.checkpoint.cost);
            terms.is_retried = self.may_retry();
        }
        if let Some(Saved { checkpoint, .. }) = from {
            needs.require.extend(checkpoint.require.iter().cloned());
            needs.require.extend(self.recovery.unfit.iter().map(|node| anywhere_but(*node)));
            needs.disk = needs.disk + checkpoint.size;
            if let Some(estimate) = needs.estimate.as_mut().map(Arc::make_mut) {
                estimate.memory = estimate.memory.max(Some(checkpoint.usage.peak_memory));
            }
        }
        needs
    }

    /// The same with its time, as seen from `now`.
    pub(super) fn needs_at(&self, now: Time, from: Option<&Saved>) -> Needs {
        let mut needs = self.needs(from);
        if let Some(start) = self.start().filter(|_| self.is_timed(now)) {
            needs.start = Some(start.since(now));
            needs.length = needs.length.map(|length| length.saturating_sub(now.since(start)));
        }
        needs
    }

    /// What its next attempt is ordered as. Part of a run is not judged by the behaviour of whole ones.
    pub(super) fn spec_at(
        &self,
        now: Time,
        from: Option<&Saved>,
        spec: Arc<JobSpec>,
    ) -> Arc<JobSpec> {
        if spec.needs.checkpointing.is_none() && !spec.needs.is_timed() {
            return spec;
        }
        let mut spec = JobSpec { needs: self.needs_at(now, from), ..Arc::unwrap_or_clone(spec) };
        let holder = self.recovery.parting.as_ref().map(|it| (it.holder.clone(), it.saved.attempt));
        spec.task.resume = from.map(|saved| {
            Box::new(Resumption { index: saved.checkpoint.index, active: saved.active, holder })
        });
        spec.baseline.take_if(|_| from.is_some());
        Arc::new(spec)
    }

    /// How its present attempt took up the work, if a node had failed it, or could not restore it.
    pub(super) fn how_it_goes_on(&self) -> Option<String> {
        self.spec.needs.checkpointing.as_ref()?;
        let last = self.recovery.legs.last()?;
        let Some(placement) = self.placement() else {
            let Some((_, Departure::NotRestored(why))) = &last.end else { return None };
            let hint = if self.phase == Phase::Queued {
                "; `sord resume` tries again, with --from-zero if need be"
            } else {
                ""
            };
            return Some(format!("{} could not restore it: {why}{hint}", last.name));
        };
        let number = placement.attempt().number;
        match &placement.agreement.order.spec.task.resume {
            None if self.recovery.legs.iter().any(|leg| leg.started.is_some()) => {
                Some(format!("attempt {number} started from zero, with no checkpoint to use"))
            }
            Some(from) if !self.setbacks.is_empty() => Some(format!(
                "attempt {number} resumed from a checkpoint, with {} behind it",
                Human(from.active)
            )),
            _ => None,
        }
    }
}

pub(super) fn anywhere_but(node: NodeId) -> Requirement {
    format!("node!={node}").parse().expect("an id is a valid value")
}
