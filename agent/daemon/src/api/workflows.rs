//! From a workflow as it is requested to its graph: for a quote, a submission, or more tasks.

use std::{
    collections::{BTreeMap, HashMap},
    mem,
    sync::Arc,
    time::{Duration, Instant},
};

use axum::Json;
use sord_profiles::{Bytes, Confidence, Requirement, Text};
use sord_protocol::{
    Ask, Endpoint, Graph, Instalment, JobId, JobSpec, Repeat, Reply, Request, Step, Tally, Terms,
    User, check_task_name,
};
use sord_runner::{Manifest, frame};
use tokio::sync::Mutex;

use super::{
    caller::Caller,
    failure::{Document, Failure, InPath, Result},
    jobs::view,
    schema::{Job, JobRequest},
    submission::{duration, must_have_come, reservation},
};
use crate::{
    agent::Agent,
    handle::blocking,
    workflows::{self, Dossier, MOST_INSTALMENTS},
};

/// Tasks that differ only in their commands and files share their terms, if they are within so many kinds
/// of each other.
const RECENT_TERMS: usize = 16;
/// The names of its last tasks' outputs are kept with a workflow up to so many bytes.
const NAMED_OUTPUTS: usize = 64 << 10;

/// Turns requested tasks into an instalment of a graph.
struct Compiler {
    agent: Arc<Agent>,
    user: User,
    /// For tasks that name none.
    confidence: Confidence,
    /// How long ago the workflow was submitted.
    age: Duration,
    bookings: BTreeMap<String, (JobId, Requirement)>,
}

/// Add tasks to a workflow that is running
///
/// They may follow any of its tasks, and each other. The workflow keeps its deadline, and loses its promise if
/// that can no longer be given.
#[utoipa::path(post, path = "/v1/jobs/{id}/tasks", params(("id" = String, Path)), request_body = Vec<JobRequest>,
    responses((status = 200, body = Job)))]
pub(super) async fn extend(
    caller: Caller,
    InPath(id): InPath<String>,
    Document(tasks): Document<Vec<JobRequest>>,
) -> Result<Json<Job>> {
    /// A workflow must not change between being read and being extended.
    static ONE_AT_A_TIME: Mutex<()> = Mutex::const_new(());
    let _turn = ONE_AT_A_TIME.lock().await;
    let (job, agent) = (caller.job(&id).await?, caller.agent.clone());
    let earlier = match job.spec.task.inputs.filter(|_| job.is_workflow()) {
        None => return Err(Failure::conflict(format_args!("job {} is not a workflow", job.id))),
        _ if job.conclusion().is_some() => {
            return Err(Failure::conflict(format_args!(
                "the workflow has ended, as {}",
                job.state()
            )));
        }
        _ if let Some(away) = job.away() => {
            return Err(Failure::conflict(format_args!(
                "{} keeps this workflow now, so no tasks can be added to it from here",
                away.name
            )));
        }
        Some(inputs) => inputs,
    };
    let age = agent.clock.now().since(job.submitted);
    let compiler = Compiler {
        user: job.spec.user.clone(),
        age,
        ..Compiler::new(&caller, &tasks, job.spec.confidence).await?
    };
    let compile = move || {
        let cache = agent.pool.cache(&compiler.user);
        let (graph, inputs) = (workflows::graph(&cache, earlier)?, cache.manifest(earlier)?);
        if workflows::instalments(&inputs).count() >= MOST_INSTALMENTS {
            return Err(Failure::conflict(format_args!(
                "tasks can be added to a workflow {MOST_INSTALMENTS} times; add more at a time"
            )));
        }
        compiler.save(tasks, graph, &inputs)
    };
    let (graph, inputs, _) = blocking(compile).await?;
    let ask = Ask {
        time_limit: None,
        user: job.spec.user.clone(),
        needs: Default::default(),
        deadline: None,
        confidence: Confidence::ANY,
    };
    let answers = ask_for(&caller, ask, graph.clone()).await?;
    if answers.is_hopeless() {
        return Err(Reply::Refused(sord_protocol::Refusal::NoBid(answers)).into());
    }
    match caller
        .agent
        .node
        .request(Request::Extend { workflow: job.id, graph, earlier, inputs })
        .await
    {
        Reply::Done => view(&caller.agent, job.id).await,
        other => Err(other.into()),
    }
}

pub(super) async fn quote(caller: &Caller, mut request: JobRequest) -> Result<Tally> {
    let (ask, tasks) = request.split(caller).await?;
    let compiler = Compiler::new(caller, &tasks, ask.confidence).await?;
    let compile = move || {
        let (instalment, _) = compiler.compile(tasks, &Graph::default())?;
        Graph::of([instalment]).map_err(Failure::invalid)
    };
    ask_for(caller, ask, blocking(compile).await?.into()).await
}

pub(super) async fn submission(caller: &Caller, mut request: JobRequest) -> Result<Request> {
    let (began, (ask, tasks)) = (Instant::now(), request.split(caller).await?);
    let (compiler, deadline) = (Compiler::new(caller, &tasks, ask.confidence).await?, ask.deadline);
    let (graph, inputs, size) =
        blocking(move || compiler.save(tasks, Graph::default(), &Manifest::default())).await?;
    let mut spec: JobSpec = request.terms(ask)?;
    (spec.needs.tasks, spec.needs.disk) = (graph.tasks().end, size);
    (spec.task.repeat, spec.task.inputs, spec.task.outputs) =
        (Repeat::Graph, Some(inputs), named_outputs(&graph));
    Ok(Request::Deploy {
        spec: spec.into(),
        deadline: deadline.map(|left| left.saturating_sub(began.elapsed())),
        graph,
    })
}

async fn ask_for(caller: &Caller, ask: Ask, graph: Arc<Graph>) -> Result<Tally> {
    match caller.agent.node.request(Request::Quote(ask.into(), graph)).await {
        Reply::Bids(tally) => Ok(tally),
        other => Err(other.into()),
    }
}

/// A local file of one of these names may be replaced by what comes back.
fn named_outputs(graph: &Graph) -> Vec<Text> {
    let last = graph.tasks().filter(|task| graph.followers(*task).is_empty());
    let mut size = 0;
    let fits = |output: &&Text| {
        size += output.0.len();
        size <= NAMED_OUTPUTS
    };
    last.flat_map(|task| &graph.step(task).outputs).take_while(fits).cloned().collect()
}

impl JobRequest {
    /// Takes a workflow's tasks out of it, and gives them with what is asked for the whole.
    async fn split(&mut self, caller: &Caller) -> Result<(Ask, Vec<Self>)> {
        let tasks = mem::take(&mut self.tasks);
        let Self { deadline, confidence, price, penalty, .. } = *self;
        if *self
            != (Self {
                name: self.name.clone(),
                deadline,
                confidence,
                price,
                penalty,
                ..Self::default()
            })
        {
            return Err(Failure::invalid(
                "a workflow has only a name, a deadline, a confidence, a price and a penalty; the rest belongs in its tasks",
            ));
        }
        Ok((self.ask(caller).await?, tasks))
    }
}

impl Compiler {
    async fn new(caller: &Caller, tasks: &[JobRequest], confidence: Confidence) -> Result<Self> {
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
    fn save(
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
    fn compile(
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
