//! A workflow's tasks, and which follows which.

use std::{collections::VecDeque, sync::Arc, time::Duration};

use serde::{Deserialize, Serialize};
use sord_profiles::{Bytes, Estimate, Signature, Text};

use crate::{Digest, JobSpec, Needs, Part, SpecError, Task};

const LONGEST_NAME: usize = 128;

/// Tasks that are submitted together. They are numbered on from those of any earlier instalment.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Instalment {
    pub terms: Vec<Terms>,
    pub steps: Vec<Step>,
}

/// What many tasks have in common.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Terms {
    /// It has no command and no files. Any start is counted as the deadline is.
    pub spec: JobSpec,
    /// Counted from when the workflow was submitted.
    pub deadline: Option<Duration>,
}

/// One task.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Step {
    pub name: Arc<str>,
    /// In ascending order.
    pub after: Vec<u32>,
    /// Its place among the terms.
    pub terms: usize,
    pub command: Vec<Text>,
    pub outputs: Vec<Text>,
    /// The manifest of the files that its user has sent for it, and their size.
    pub inputs: Option<(Digest, Bytes)>,
    pub runtime: Option<Duration>,
    pub signature: Option<Signature>,
}

/// It has no cycle, and each of its tasks would make a valid job.
#[derive(Debug, Clone, Default)]
pub struct Graph {
    terms: Vec<Terms>,
    steps: Vec<Step>,
    followers: Vec<Vec<u32>>,
    /// Each task comes after all that it follows.
    order: Vec<u32>,
}

#[derive(Debug, Clone, PartialEq, thiserror::Error)]
pub enum GraphError {
    #[error("a workflow has at least one task, and at most {}", Graph::MOST_TASKS)]
    Size,
    #[error("task `{0}`: {1}")]
    Task(Arc<str>, Flaw),
}

#[derive(Debug, Clone, PartialEq, thiserror::Error)]
pub enum Flaw {
    /// With the names of the tasks that are in it, each of which follows the next.
    #[error("it follows itself: {}", .0.join(" after "))]
    Cycle(Vec<String>),
    #[error("it refers to something that the workflow does not have")]
    Dangling,
    #[error("it is a service, and no task follows it")]
    Unused,
    #[error(
        "a task's name is 1 to {LONGEST_NAME} letters, digits, dots, dashes and underscores, and starts with no dot"
    )]
    Name,
    #[error(
        "it follows more than {} tasks that name outputs; gather them in stages",
        Part::MOST_SUPPLIES
    )]
    FanIn,
    #[error(
        "it and `{0}` must both run in shared folders, or neither, since it gets that task's outputs"
    )]
    Shared(Arc<str>),
    #[error("a service is not an array")]
    ServiceArray,
    #[error(transparent)]
    Spec(#[from] SpecError),
}

impl Instalment {
    /// The tasks of `later` must already be numbered as they will be here.
    pub fn append(&mut self, mut later: Self) {
        later.steps.iter_mut().for_each(|step| step.terms += self.terms.len());
        self.terms.append(&mut later.terms);
        self.steps.append(&mut later.steps);
    }
}

impl Graph {
    pub const MOST_TASKS: usize = 500_000;

    pub fn of(instalments: impl IntoIterator<Item = Instalment>) -> Result<Self, GraphError> {
        Self::default().with(instalments)
    }

    /// The same with more tasks, which may follow any.
    pub fn with(
        mut self,
        instalments: impl IntoIterator<Item = Instalment>,
    ) -> Result<Self, GraphError> {
        let first = self.steps.len();
        instalments.into_iter().try_for_each(|instalment| self.append(instalment))?;
        self.check(first)?;
        self.order = order(self.steps.len(), |task| &self.step(task).after).map_err(|cycle| {
            let name = |task: &u32| self.step(*task).name.clone();
            GraphError::Task(name(&cycle[0]), Flaw::cycle(cycle.iter().map(name)))
        })?;
        Ok(self)
    }

    pub fn steps(&self) -> &[Step] {
        &self.steps
    }

    pub fn step(&self, task: u32) -> &Step {
        &self.steps[task as usize]
    }

    pub fn terms(&self, task: u32) -> &Terms {
        &self.terms[self.step(task).terms]
    }

    pub fn tasks(&self) -> std::ops::Range<u32> {
        0..self.steps.len() as u32
    }

    pub(crate) fn needs(&self, task: u32) -> &Needs {
        &self.terms(task).spec.needs
    }

    pub fn followers(&self, task: u32) -> &[u32] {
        &self.followers[task as usize]
    }

    pub(super) fn order(&self) -> &[u32] {
        &self.order
    }

    /// A task as a job of its own.
    pub(crate) fn spec(&self, task: u32) -> JobSpec {
        let (step, shared) = (self.step(task), &self.terms(task).spec);
        let declared = step.runtime.map(|time| Estimate::declared(time).into());
        JobSpec {
            needs: Needs {
                disk: step.inputs.map_or(Bytes::ZERO, |(_, size)| size),
                estimate: declared,
                ..shared.needs.clone()
            },
            task: self.task(task),
            signature: step.signature.clone(),
            ..shared.clone()
        }
    }

    fn append(&mut self, Instalment { terms, mut steps }: Instalment) -> Result<(), GraphError> {
        let (first, total) = (self.steps.len(), self.steps.len() + steps.len());
        if steps.is_empty() || total > Self::MOST_TASKS {
            return Err(GraphError::Size);
        }
        self.followers.resize(total, Vec::new());
        for (task, step) in (first as u32..).zip(&mut steps) {
            step.after.sort_unstable();
            step.after.dedup();
            if step.terms >= terms.len()
                || step.after.last().is_some_and(|last| *last as usize >= total)
            {
                return Err(GraphError::Task(step.name.clone(), Flaw::Dangling));
            }
            step.terms += self.terms.len();
            step.after.iter().for_each(|earlier| self.followers[*earlier as usize].push(task));
        }
        self.terms.extend(terms);
        self.steps.append(&mut steps);
        Ok(())
    }

    fn task(&self, task: u32) -> Task {
        let (step, shared) = (self.step(task), &self.terms(task).spec.task);
        Task {
            command: step.command.clone(),
            outputs: step.outputs.clone(),
            inputs: step.inputs.map(|(list, _)| list),
            env: shared.env.clone(),
            chdir: shared.chdir.clone(),
            time_limit: shared.time_limit,
            repeat: shared.array().cloned().map(crate::Repeat::Array).unwrap_or_default(),
            ..Task::default()
        }
    }

    fn check_supplies(&self, task: u32) -> Result<(), Flaw> {
        let is_shared = |task: u32| self.terms(task).spec.task.chdir.is_some();
        let mut makers =
            self.step(task).after.iter().filter(|earlier| !self.step(**earlier).outputs.is_empty());
        match makers.clone().find(|earlier| is_shared(**earlier) != is_shared(task)) {
            Some(earlier) => Err(Flaw::Shared(self.step(*earlier).name.clone())),
            None if !is_shared(task) && makers.nth(Part::MOST_SUPPLIES).is_some() => {
                Err(Flaw::FanIn)
            }
            None => Ok(()),
        }
    }

    fn check(&self, first: usize) -> Result<(), GraphError> {
        let mut is_checked = vec![false; self.terms.len()];
        self.tasks().skip(first).try_for_each(|task| {
            let (step, needs) = (self.step(task), self.needs(task));
            let verdict = match std::mem::replace(&mut is_checked[step.terms], true) {
                _ if needs.is_service() && self.followers(task).is_empty() => Err(Flaw::Unused),
                _ if needs.is_service() && needs.tasks > 0 => Err(Flaw::ServiceArray),
                _ if let Err(flaw) =
                    check_task_name(&step.name).and_then(|()| self.check_supplies(task)) =>
                {
                    Err(flaw)
                }
                true => self.task(task).check().map_err(Flaw::from),
                false => self.spec(task).check().map_err(Flaw::from),
            };
            verdict.map_err(|flaw| GraphError::Task(step.name.clone(), flaw))
        })
    }
}

impl Flaw {
    /// Of a long one, only the ends are named.
    pub fn cycle(names: impl ExactSizeIterator<Item = impl ToString>) -> Self {
        const SHOWN: usize = 4;
        let mut names: Vec<String> = names.map(|name| name.to_string()).collect();
        if names.len() > 2 * SHOWN + 1 {
            names.splice(SHOWN..names.len() - SHOWN, ["…".into()]);
        }
        Self::Cycle(names)
    }
}

/// It may become that of a folder.
pub fn check_task_name(name: &str) -> Result<(), Flaw> {
    let is_plain = name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"._-".contains(&byte));
    ((1..=LONGEST_NAME).contains(&name.len()) && is_plain && !name.starts_with('.'))
        .then_some(())
        .ok_or(Flaw::Name)
}

/// So many tasks, each after all that it follows. Failing that it gives a cycle, which ends as it begins.
pub fn order<'a>(count: usize, after: impl Fn(u32) -> &'a [u32]) -> Result<Vec<u32>, Vec<u32>> {
    let mut unplaced_followers = vec![0_u32; count];
    for earlier in (0..count as u32).flat_map(&after) {
        unplaced_followers[*earlier as usize] += 1;
    }
    let mut free: VecDeque<u32> =
        (0..count as u32).filter(|task| unplaced_followers[*task as usize] == 0).collect();
    let mut order = Vec::with_capacity(count);
    while let Some(task) = free.pop_front() {
        order.push(task);
        for &earlier in after(task) {
            unplaced_followers[earlier as usize] -= 1;
            free.extend((unplaced_followers[earlier as usize] == 0).then_some(earlier));
        }
    }
    order.reverse();
    if order.len() == count {
        return Ok(order);
    }
    // Each task that is left has a follower that is left too, so going from one to the next ends in a circle.
    let left = || (0..count as u32).filter(|task| unplaced_followers[*task as usize] > 0);
    let mut next = vec![0; count];
    left().for_each(|task| after(task).iter().for_each(|earlier| next[*earlier as usize] = task));
    let onward = |task: u32| std::iter::successors(Some(task), |task| Some(next[*task as usize]));
    let inside = left().flat_map(onward).nth(count).unwrap_or_default();
    let round =
        |first: u32| onward(first).skip(1).take_while(move |task| *task != first).chain([first]);
    let first = round(inside).min().unwrap_or(inside);
    let mut cycle: Vec<u32> = [first].into_iter().chain(round(first)).collect();
    cycle.reverse();
    Err(cycle)
}
