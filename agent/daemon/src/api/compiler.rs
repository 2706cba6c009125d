//! From a workflow's tasks as they are requested to an instalment of its graph.

use std::{
    collections::{BTreeMap, HashMap},
    mem,
    sync::Arc,
    time::Duration,
};

use sord_host::in_parallel;
use sord_profiles::{Bytes, Confidence, Requirement, Text};
use sord_protocol::{
    Ask, Digest, Endpoint, Graph, Instalment, JobId, Step, Terms, User, check_task_name,
};
use sord_runner::{Manifest, frame};

use super::{
    caller::Caller,
    failure::{Failure, Result},
    schema::{JobRequest, Tasks},
    submission::{duration, must_have_come, reservation},
};
use crate::{agent::Agent, workflows::Dossier};

/// Tasks that differ only in their commands and files share their terms, if they are within so many kinds
/// of each other.
const RECENT_TERMS: usize = 16;
/// Compiling so many tasks takes far longer than starting a thread.
const AT_ONE_GO: usize = 4096;

pub(super) struct Compiler {
    agent: Arc<Agent>,
    user: User,
    /// For tasks that name none.
    confidence: Confidence,
    /// How long ago the workflow was submitted.
    age: Duration,
    bookings: BTreeMap<String, (JobId, Requirement)>,
}

/// Some consecutive tasks, as they are compiled.
struct Part<'a> {
    compiler: &'a Compiler,
    numbers: &'a HashMap<&'a str, u32>,
    /// What a task gets of earlier ones is taken to grow with what the workflow was sent.
    sent: Bytes,
    programs: HashMap<Vec<u8>, Option<Digest>>,
    recent: Vec<(JobRequest, usize)>,
    instalment: Instalment,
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
        tasks: &[Box<JobRequest>],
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
        tasks: Tasks,
        graph: Graph,
        inputs: &Manifest,
    ) -> Result<(Arc<Graph>, Digest, Bytes)> {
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
        mut tasks: Tasks,
        earlier: &Graph,
    ) -> Result<(Instalment, Dossier)> {
        let names = names(earlier, &mut tasks);
        let numbers = numbers(&names)?;
        let mut dossier = Dossier::default();
        let inputs: Vec<_> = tasks
            .iter()
            .map(|task| (!task.inputs.entries().is_empty()).then(|| dossier.add(&task.inputs)))
            .collect();
        let sent = dossier.files().map(|(_, size)| Bytes(size)).sum();
        let (new, firsts) = (&names[earlier.steps().len()..], (0..).step_by(AT_ONE_GO));
        let compile = |(tasks, first): (&mut [Box<JobRequest>], usize)| {
            let mut part = Part::new(self, &numbers, sent);
            for (task, place) in tasks.iter_mut().zip(first..) {
                let (name, _) = &new[place];
                part.add(task, name, inputs[place]).map_err(|failure| failure.in_task(name))?;
            }
            Ok::<_, Failure>(part.instalment)
        };
        let mut instalment = Instalment::default();
        for part in in_parallel(tasks.chunks_mut(AT_ONE_GO).zip(firsts), compile) {
            instalment.append(part?);
        }
        Ok((instalment, dossier))
    }
}

impl<'a> Part<'a> {
    fn new(compiler: &'a Compiler, numbers: &'a HashMap<&'a str, u32>, sent: Bytes) -> Self {
        let (programs, recent, instalment) = Default::default();
        Self { compiler, numbers, sent, programs, recent, instalment }
    }

    /// It takes out of the request all that is not shared with other tasks.
    fn add(
        &mut self,
        task: &mut JobRequest,
        name: &Arc<str>,
        inputs: Option<(Digest, Bytes)>,
    ) -> Result<()> {
        let (agent, programs) = (&self.compiler.agent, &mut self.programs);
        let hash = |program: &Text| {
            *programs.entry(program.0.clone()).or_insert_with(|| agent.programs.hash(program))
        };
        let signature =
            task.signature(hash, if task.after.is_empty() { Bytes::ZERO } else { self.sent })?;
        let number = |name: String| {
            self.numbers.get(&*name).copied().ok_or_else(|| {
                let name = name.escape_debug().to_string();
                Failure::invalid(format_args!(
                    "it follows `{name:.200}`, and there is no such task"
                ))
            })
        };
        let after = mem::take(&mut task.after).into_iter().map(number).collect::<Result<_>>()?;
        let runtime = duration("runtime", task.runtime.take())?;
        let (command, outputs) = (mem::take(&mut task.command), mem::take(&mut task.outputs));
        (task.inputs, task.shared_files) = Default::default();
        task.command.extend(command.first().cloned());
        let terms = self.share(task)?;
        task.command = Vec::new();
        let name = name.clone();
        self.instalment.steps.push(Step {
            name,
            after,
            terms,
            command,
            outputs,
            inputs,
            runtime,
            signature,
        });
        Ok(())
    }

    /// Gives the place of a task's terms, which may be new.
    fn share(&mut self, task: &JobRequest) -> Result<usize> {
        let Self { compiler, recent, instalment: Instalment { terms: all, .. }, .. } = self;
        if let Some((_, place)) = recent.iter().rfind(|(known, _)| known == task) {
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
        let booking = task.booking.as_ref().and_then(|id| compiler.bookings.get(id)).cloned();
        let mut ask = Ask {
            confidence: task.confidence.unwrap_or(compiler.confidence),
            ..task.ask_as(&compiler.user, booking, None)?
        };
        ask.needs.start = ask.needs.start.map(|start| compiler.age + start);
        let (deadline, spec) =
            (ask.deadline.map(|left| compiler.age + left), task.clone().terms(ask)?);
        all.push(Terms { spec, deadline });
        recent.drain(..recent.len().saturating_sub(RECENT_TERMS - 1));
        recent.push((task.clone(), all.len() - 1));
        Ok(all.len() - 1)
    }
}

/// Those of all tasks, taken out of the new ones, each with whether it is a service's.
fn names(earlier: &Graph, tasks: &mut [Box<JobRequest>]) -> Vec<(Arc<str>, bool)> {
    let old = earlier
        .tasks()
        .map(|task| (earlier.step(task).name.clone(), earlier.terms(task).spec.needs.is_service()));
    let new =
        tasks.iter_mut().map(|task| (task.name.take().unwrap_or_default().into(), task.service));
    old.chain(new).collect()
}

fn numbers(names: &[(Arc<str>, bool)]) -> Result<HashMap<&str, u32>> {
    let (mut numbers, mut variables) = (HashMap::with_capacity(names.len()), HashMap::new());
    for ((name, is_service), number) in names.iter().zip(0..) {
        check_task_name(name).map_err(|flaw| Failure::invalid(flaw).in_task(name))?;
        if numbers.insert(&**name, number).is_some() {
            return Err(Failure::invalid("another task has that name").in_task(name));
        } else if let Some(other) =
            is_service.then(|| variables.insert(Endpoint::variable(name), name)).flatten()
        {
            let variable = Endpoint::variable(name);
            return Err(Failure::invalid(format_args!(
                "it and `{other}` would both be {variable}"
            ))
            .in_task(name));
        }
    }
    Ok(numbers)
}
