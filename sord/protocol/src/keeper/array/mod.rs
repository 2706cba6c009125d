//! Arrays: one job that stands for many runs of a command.
//!
//! An array is never placed. Its keeper deals its tasks out in batches, each of which is a job like
//! any other and has the same guarantees. A batch is about a second's work for one task's cores. It
//! begins no task after its slice is over, and those that are left go back to be dealt again, so a
//! slow node or a slow task holds up nothing but itself.
//!
//! With no deadline, an array waits in line and gets a batch wherever a node offers room. Each node
//! therefore does as much as it has capacity for, and other users get their turn whenever a batch
//! ends. With a deadline it takes lanes, each as wide as one task. Every batch in a lane is booked
//! for all that the lane has yet to do, and passes that booking on to the next.
//!
//! Which tasks wait is never stored: they are those that have no result and are in no stored batch.

mod dealing;
mod gathering;
mod outlook;

use std::time::Duration;

use serde::{Deserialize, Serialize};
use sord_profiles::{Confidence, End, Measure, NodeName, Usage};
use sord_trust::NodeId;

pub(super) use self::{dealing::Dealer, outlook::Outlook};
use super::{Job, Verdict};
use crate::{Ending, Finish, Outcome, Returns, TaskSet, Time};

/// How far an array or a workflow has come.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Array {
    /// Of the batches whose results are on the keeper's disk.
    pub returns: Returns,
    /// Their nodes failed, so they may or may not have run.
    pub lost: TaskSet,
    /// The lengths of all their standard output and standard error.
    pub logs: [u64; 2],
    pub usage: Usage,
    pub started: Option<Time>,
    /// What was stated for the whole, if it has a deadline and its run time is known.
    pub promise: Option<(Confidence, Finish)>,
    /// The batches that are running, and those whose nodes are silent.
    pub running: u32,
    pub unreachable: u32,
    /// How often it has been resumed.
    pub reruns: u32,
    /// The node of the batch that ended last, and when that was.
    pub last: Option<(NodeId, NodeName, Time)>,
    /// Why no more of it is to be dealt.
    pub(super) halt: Option<Ending>,
    pub(super) batches: u32,
    /// The mean of so many tasks.
    pub(super) mean: Option<(Measure, u32)>,
    pub(super) is_flagged: bool,
    /// For a workflow: what went wrong first, with the name of its task.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) culprit: Option<String>,
    /// For a workflow: the seconds that its tasks have needed, and that their estimates allowed at the agreed odds.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) budget: Option<(f64, f64)>,
}

impl Array {
    /// The lengths of its two logs and its journal.
    pub fn lengths(&self) -> [u64; 3] {
        [self.logs[0], self.logs[1], self.returns.journal]
    }

    /// Those of `tasks` that have neither a result nor been lost.
    pub fn unfinished(&self, tasks: &TaskSet) -> TaskSet {
        let mut left = tasks.clone();
        for done in [&self.returns.succeeded, &self.returns.failed, &self.lost] {
            left -= done;
        }
        left
    }

    /// What the whole teaches: the run of its mean task.
    pub(super) fn lesson(&self) -> Option<Measure> {
        let is_typical = !self.is_flagged && self.reruns == 0;
        self.mean.filter(|_| is_typical).map(|(measure, _)| measure)
    }

    /// Takes in a batch that has ended. Its node's word counts only for the batch's own tasks.
    fn absorb(&mut self, batch: &Job) {
        let (Some(conclusion), Some(terms)) = (batch.conclusion(), batch.spec.task.batch()) else {
            return;
        };
        let Some(placement) = &conclusion.placement else { return };
        self.note_end(
            (placement.contact.id, placement.name.clone()),
            conclusion.at,
            placement.started,
        );
        if batch.is_in_doubt() {
            self.lost |= &terms.tasks;
        }
        let Some((outcome, returns)) = batch.returns() else { return };
        let own = &mut self.returns;
        own.succeeded |= &returns.succeeded.among(&terms.tasks);
        own.failed |= &returns.failed.among(&terms.tasks);
        let failures = own.first_failure.take().into_iter().chain(returns.first_failure.clone());
        own.first_failure = failures.min_by_key(|(task, _)| *task);
        own.has_files |= returns.has_files;
        self.add(outcome, outcome.lengths());
        if returns.failed.is_empty() && !returns.succeeded.is_empty() {
            let bid = &placement.agreement.acceptance.bid;
            let machine = (bid.marks, bid.model);
            let all = Measure::new(&outcome.usage, End::Finished, batch.spec.needs.cores, machine);
            self.mean = Some(all.pooled(returns.succeeded.len(), self.mean));
        }
    }

    pub(super) fn note_end(
        &mut self,
        (node, name): (NodeId, NodeName),
        at: Time,
        started: Option<Time>,
    ) {
        let at = self.last.as_ref().map_or(at, |(.., earlier)| at.max(*earlier));
        self.last = Some((node, name, at));
        self.started = self.started.into_iter().chain(started).min();
    }

    /// Counts what a piece has used, and what it has added to the two logs and the journal.
    pub(super) fn add(&mut self, outcome: &Outcome, lengths: [u64; 3]) {
        [self.logs[0], self.logs[1], self.returns.journal] =
            std::array::from_fn(|log| self.lengths()[log].saturating_add(lengths[log]));
        self.usage.cpu = self.usage.cpu.saturating_add(outcome.usage.cpu);
        self.usage.active = self.usage.active.saturating_add(outcome.usage.active);
        self.usage.peak_memory = self.usage.peak_memory.max(outcome.usage.peak_memory);
        self.is_flagged |= outcome.is_flagged();
    }

    pub(super) fn verdict(&self) -> (Verdict, Outcome) {
        let failure = self.returns.first_failure.clone().map(|(_, ending)| ending);
        let (verdict, ending) = match self.halt.clone().or(failure) {
            Some(Ending::Cancelled) => (Verdict::Cancelled, Ending::Cancelled),
            Some(ending) => (Verdict::Finished, ending),
            None if self.lost.is_empty() => (Verdict::Finished, Ending::Exited(0)),
            None => (Verdict::Lost, Ending::Vanished("its tasks' nodes failed".into())),
        };
        let returns = Some(Box::new(self.returns.clone()));
        (verdict, Outcome { usage: self.usage, logs: self.logs, returns, ..ending.into() })
    }

    /// What has gone wrong so far, for people.
    pub(super) fn detail(&self, total: u32, has_ended: bool) -> Option<String> {
        if let Some(culprit) = &self.culprit {
            let wrong = self.returns.failed.len() + self.lost.len();
            let unrun = total - self.returns.succeeded.len() - wrong;
            let others =
                (wrong > 1).then(|| format!("; {wrong} of {total} tasks failed or were lost"));
            let unrun =
                (has_ended && unrun > 0).then(|| format!("; {unrun} of {total} did not finish"));
            return Some([Some(culprit.clone()), others, unrun].into_iter().flatten().collect());
        }
        let Returns { failed, first_failure, .. } = &self.returns;
        let is_cancelled = self.halt == Some(Ending::Cancelled);
        let halt = self.halt.as_ref().filter(|_| !is_cancelled);
        let failure = first_failure.as_ref().filter(|_| !is_cancelled).map(|(task, ending)| {
            format!("{} of {total} tasks failed, and task {task} {ending}", failed.len())
        });
        let lost = (!self.lost.is_empty()).then(|| {
            format!("{} of {total} tasks were lost, and may or may not have run", self.lost.len())
        });
        let silent = (self.unreachable > 0)
            .then(|| "some of its tasks are on nodes that have fallen silent".into());
        let parts = [halt.map(|why| format!("it {why}")), failure, lost, silent];
        parts.into_iter().flatten().reduce(|all, part| format!("{all}; {part}"))
    }

    /// The wall time of a task, so far.
    fn pace(&self) -> Option<Duration> {
        self.usage.active.checked_div(self.returns.succeeded.len() + self.returns.failed.len())
    }
}

impl Job {
    /// What came of a batch's tasks, if any began and that is known.
    fn returns(&self) -> Option<(&Outcome, &Returns)> {
        let outcome = self.outcome()?;
        Some((outcome, outcome.returns.as_deref()?))
    }

    /// Whether a batch has ended with no word of its tasks, though they may have run.
    fn is_in_doubt(&self) -> bool {
        let has_vanished = |outcome: &Outcome| matches!(outcome.ending, Ending::Vanished(_));
        self.placement().is_some() && self.outcome().is_none_or(has_vanished)
    }
}
