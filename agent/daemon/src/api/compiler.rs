//! From a workflow's tasks as they are requested to an instalment of its graph.

use std::{
    collections::{BTreeMap, HashMap},
    mem,
    sync::Arc,
    time::Duration,
};

use sord_profiles::{Bytes, Confidence, Requirement, Text};
use sord_protocol::{Ask, Endpoint, Graph, Instalment, JobId, Step, Terms, User, check_task_name};
use sord_runner::{Manifest, frame};

use super::{
    caller::Caller,
    failure::{Failure, Result},
    schema::JobRequest,
    submission::{duration, must_have_come, reservation},
};
use crate::{agent::Agent, workflows::Dossier};

/// Tasks that differ only in their commands and files share their terms, if they are within so many kinds
/// of each other.
const RECENT_TERMS: usize = 16;

pub(super) struct Compiler {
    agent: Arc<Agent>,
    user: User,
    /// For tasks that name none.
    confidence: Confidence,
    /// How long ago the workflow was submitted.
    age: Duration,
    bookings: BTreeMap<String, (JobId, Requirement)>,
}

impl Compiler {
    /// For more tasks of a workflow that is running.
    pub(super) fn joining(self, job: &sord_protocol::Job) -> Self {
        Self {
            user: job.spec.user.clone(),
            age: self.agent.clock.now().since(job.submitted),
            ..self
        }
    }

    pub(super) async fn new(
        caller: &Caller,
        tasks: &[JobRequest],
        confidence: Confidence,
    ) -> Result<Self> {
        let mut bookings = BTreeMap::new();
        for id in tasks.iter().filter_map(|task| task.booking.as_ref()) {
            if !bookings.contains_key(id) {
                bookings.insert(id.clone(), reservation(caller, id).await?);
            }
        }
        Ok(Self {
            agent: caller.agent.clone(),
            user: caller.user.clone(),
            confidence,
            age: Duration::ZERO,
            bookings,
        })
    }

    /// Adds the tasks to a graph and to the inputs that hold it. Gives the new ones, and their size. It blocks.
    pub(super) fn save(
        &self,
        tasks: Vec<JobRequest>,
        graph: Graph,
        inputs: &Manifest,
    ) -> Result<(Arc<Graph>, sord_protocol::Digest, Bytes)> {
        let (instalment, dossier) = self.compile(tasks, &graph)?;
        let (document, cache) = (frame::to_cbor(&instalment), self.agent.pool.cache(&self.user));
        let graph = graph.with([instalment]).map_err(Failure::invalid)?;
        must_have_come(&cache, dossier.files())?;
        let (inputs, size) = dossier.save(&cache, inputs, document)?;
        Ok((graph.into(), inputs, size))
    }

    /// It blocks, to read programs that it has not seen before.
    pub(super) fn compile(
        &self,
        mut tasks: Vec<JobRequest>,
        earlier: &Graph,
    ) -> Result<(Instalment, Dossier)> {
        let names = names(earlier, &mut tasks)?;
        let numbers: HashMap<&str, u32> = names.iter().map(|name| &**name).zip(0..).collect();
        let (mut instalment, mut dossier, mut recent) =
            (Instalment::default(), Dossier::default(), Vec::new());
        let inputs: Vec<_> = tasks
            .iter()
            .map(|task| (!task.inputs.entries().is_empty()).then(|| dossier.add(&task.inputs)))
            .collect();
        // What a task gets of earlier ones is taken to grow with what the workflow was sent.
        let sent = dossier.files().map(|(_, size)| Bytes(size)).sum();
        let mut programs = HashMap::new();
        let mut hash = |program: &Text| {
            *programs.entry(program.0.clone()).or_insert_with(|| self.agent.programs.hash(program))
        };
        for ((mut task, inputs), name) in
            tasks.into_iter().zip(inputs).zip(&names[earlier.steps().len()..])
        {
            let step = || {
                let signature = task
                    .signature(&mut hash, if task.after.is_empty() { Bytes::ZERO } else { sent })?;
                let unknown = |name: &str| {
                    Failure::invalid(format_args!(
                        "it follows `{:.200}`, and there is no such task",
                        name.escape_debug().to_string()
                    ))
                };
                let after = mem::take(&mut task.after)
                    .into_iter()
                    .map(|name| numbers.get(&*name).copied().ok_or_else(|| unknown(&name)));
                let (after, runtime) =
                    (after.collect::<Result<_>>()?, duration("runtime", task.runtime.take())?);
                let (command, outputs) =
                    (mem::take(&mut task.command), mem::take(&mut task.outputs));
                let rest = JobRequest {
                    command: command.iter().take(1).cloned().collect(),
                    inputs: Manifest::default(),
                    shared_files: Vec::new(),
                    ..task
                };
                let terms = self.share(rest, &mut recent, &mut instalment.terms)?;
                Ok(Step {
                    name: name.clone(),
                    after,
                    terms,
                    command,
                    outputs,
                    inputs,
                    runtime,
                    signature,
                })
            };
            instalment.steps.push(step().map_err(|failure: Failure| failure.in_task(name))?);
        }
        Ok((instalment, dossier))
    }

    /// Gives the place of a task's terms, which may be new.
    fn share(
        &self,
        task: JobRequest,
        recent: &mut Vec<(JobRequest, usize)>,
        all: &mut Vec<Terms>,
    ) -> Result<usize> {
        if let Some((_, place)) = recent.iter().rfind(|(known, _)| *known == task) {
            return Ok(*place);
        } else if !task.tasks.is_empty()
            || task.stdin
            || task.length.is_some()
            || !task.price.is_zero()
            || !task.penalty.is_zero()
        {
            return Err(Failure::invalid(
                "a task has no tasks, standard input, length, price or penalty of its own",
            ));
        }
        let booking = task.booking.as_ref().and_then(|id| self.bookings.get(id)).cloned();
        let mut ask = Ask {
            confidence: task.confidence.unwrap_or(self.confidence),
            ..task.ask_as(&self.user, booking, None)?
        };
        ask.needs.start = ask.needs.start.map(|start| self.age + start);
        let (deadline, spec) = (ask.deadline.map(|left| self.age + left), task.clone().terms(ask)?);
        all.push(Terms { spec, deadline });
        recent.drain(..recent.len().saturating_sub(RECENT_TERMS - 1));
        recent.push((task, all.len() - 1));
        Ok(all.len() - 1)
    }
}

/// Those of all tasks, taken out of the new ones. No two are the same, nor two services' variables.
fn names(earlier: &Graph, tasks: &mut [JobRequest]) -> Result<Vec<Arc<str>>> {
    let old = earlier
        .tasks()
        .map(|task| (earlier.step(task).name.clone(), earlier.terms(task).spec.needs.is_service()));
    let new =
        tasks.iter_mut().map(|task| (task.name.take().unwrap_or_default().into(), task.service));
    let all: Vec<(Arc<str>, bool)> = old.chain(new).collect();
    let (mut seen, mut variables) = (std::collections::HashSet::new(), HashMap::new());
    for (name, is_service) in &all {
        check_task_name(name).map_err(|flaw| Failure::invalid(flaw).in_task(name))?;
        if !seen.insert(name) {
            return Err(Failure::invalid("another task has that name").in_task(name));
        } else if let Some(other) =
            is_service.then(|| variables.insert(Endpoint::variable(name), name)).flatten()
        {
            return Err(Failure::invalid(format_args!(
                "it and `{other}` would both be {}",
                Endpoint::variable(name)
            ))
            .in_task(name));
        }
    }
    Ok(all.into_iter().map(|(name, _)| name).collect())
}
