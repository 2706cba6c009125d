//! How jobs are made of others: an array of batches, a workflow of tasks, and ranks of crews.

use super::{Conductor, Dealer, Job, Keeper};
use crate::{Ending, JobId, Outcome, Part, Repeat, TaskSet};

impl Job {
    /// The job that it is a piece of. It is shown to no user, and is erased once that has taken it in.
    pub fn parent(&self) -> Option<JobId> {
        self.batch_of().or(self.lead()).or(self.part().map(|part| part.workflow))
    }

    /// The tasks of its workflow that it is known to have come to.
    pub fn tasks_begun(&self) -> impl Iterator<Item = u32> {
        let tasks = || self.part().into_iter().flat_map(Part::tasks).map(|(task, _)| task);
        let closure = self.placement().and_then(|placement| placement.closure);
        let running = closure.and_then(|closure| tasks().position(|task| task == closure.running));
        tasks().take(1 + running.unwrap_or(0))
    }

    /// The array, if this is one of its batches and that is kept here.
    pub fn batch_of(&self) -> Option<JobId> {
        self.spec.task.batch().filter(|_| !self.spec.needs.is_guest()).map(|batch| batch.array)
    }

    /// Its place in its workflow, if it is a whole task of one.
    pub fn part(&self) -> Option<&Part> {
        self.spec.task.part.as_deref().filter(|_| !self.is_fragment())
    }

    pub fn is_workflow(&self) -> bool {
        self.spec.task.repeat == Repeat::Graph
    }

    /// The numbers of an array's tasks, or of a workflow's.
    pub fn tasks(&self) -> Option<TaskSet> {
        let all = || self.is_workflow().then(|| (0..self.spec.needs.tasks).collect());
        self.spec.task.array().cloned().or_else(all)
    }

    /// The job that has these ranks, if this is one of its crews other than the first.
    pub(super) fn lead(&self) -> Option<JobId> {
        self.spec.task.crew.as_ref().map(|crew| crew.lead)
    }

    /// Whether it is less than one run of an application, and so teaches nothing.
    pub(super) fn is_fragment(&self) -> bool {
        self.spec.task.batch().is_some() || self.lead().is_some()
    }

    /// A task leaves its files on its node if it succeeds there alone, and others follow it.
    pub(super) fn brings_files_home(&self, outcome: &Outcome) -> bool {
        let is_alone = self.array.is_none() && self.gang.is_none();
        !(is_alone
            && outcome.ending == Ending::Exited(0)
            && self.part().is_some_and(|part| !part.is_last))
    }

    /// Whether it has ended, or has been told to.
    pub(super) fn is_stopping(&self) -> bool {
        match (&self.array, &self.gang) {
            _ if self.conclusion().is_some() => true,
            (Some(array), _) => array.halt == Some(Ending::Cancelled),
            (_, Some(gang)) => gang.is_cancelled,
            _ => self.placement().is_some_and(|placement| placement.cancelling),
        }
    }
}

impl Keeper {
    /// The jobs that are doing part of this one.
    pub(crate) fn pieces(&self, whole: JobId) -> impl Iterator<Item = &Job> {
        let entry = self.jobs.get(&whole);
        let batches =
            entry.and_then(|it| it.dealer.as_deref()).into_iter().flat_map(Dealer::batches);
        let tasks =
            entry.and_then(|it| it.conductor.as_deref()).into_iter().flat_map(Conductor::pieces);
        let crews = entry
            .and_then(|it| it.job.gang.as_deref())
            .into_iter()
            .flat_map(|gang| gang.crews.iter().skip(1));
        batches.chain(tasks).chain(crews.map(|hand| hand.job)).filter_map(|id| self.job(id))
    }

    /// A job, its pieces, and theirs.
    pub(crate) fn with_pieces(&self, id: JobId) -> Vec<&Job> {
        self.job(id)
            .into_iter()
            .chain(self.pieces(id).flat_map(|piece| self.with_pieces(piece.id)))
            .collect()
    }
}
