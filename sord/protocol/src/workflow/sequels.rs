//! Which tasks of a chain are so short that they had better share one job.
//!
//! A failure of its node leaves open how far such a job had come. So no task that has retries is in one.

use super::{Course, Stage};
use crate::Sequel;

/// The most in one job, and the most bytes in each one's command and outputs.
const MOST_SEQUELS: (usize, usize) = (256, 1024);

impl Course {
    /// There are none until the chain has shown that its tasks are short, by the one before this.
    pub(super) fn sequels(&self, first: u32) -> Vec<Sequel> {
        let graph = self.graph();
        let &[before] = &graph.step(first).after[..] else { return Vec::new() };
        let was_short = self.last(before).is_some_and(|record| record.took < Sequel::SLICE);
        let is_short = |task: u32| {
            graph.step(task).command == graph.step(before).command
                || self.appraisal.estimate(task).runtime.quantile(0.9) < Sequel::SLICE.as_secs_f64()
        };
        let may_join = |task: &u32| {
            was_short
                && is_short(*task)
                && self.may_share(*task)
                && graph.step(*task).terms == graph.step(first).terms
        };
        let next = |task: &u32| match graph.followers(*task) {
            &[only] if graph.step(only).after.len() == 1 => Some(only).filter(may_join),
            _ => None,
        };
        let sequel = |task: u32| {
            let step = graph.step(task);
            Sequel {
                task,
                name: step.name.clone(),
                command: step.command.clone(),
                outputs: step.outputs.clone(),
            }
        };
        let chain = std::iter::successors(Some(first).filter(may_join), next);
        chain.skip(1).take(MOST_SEQUELS.0).map(sequel).collect()
    }

    /// A last task's files go to the keeper, so it has a job of its own.
    fn may_share(&self, task: u32) -> bool {
        let (graph, class) = (self.graph(), &self.appraisal.classes[self.appraisal.class(task)]);
        let (step, spec) = (graph.step(task), &graph.terms(task).spec);
        let size: usize =
            step.command.iter().chain(&step.outputs).map(|text| text.0.len() + 1).sum();
        let names_no_files =
            spec.task.chdir.is_some() || (step.inputs.is_none() && step.outputs.is_empty());
        self.stage(task) == Stage::Waiting
            && class.is_plain
            && names_no_files
            && size <= MOST_SEQUELS.1
            && spec.retries == 0
            && spec.needs.checkpointing.is_none()
            && !graph.followers(task).is_empty()
    }
}
