//! Quoting a workflow, submitting it, and adding tasks to it.

use std::{mem, sync::Arc, time::Instant};

use axum::Json;
use sord_profiles::{Confidence, Text};
use sord_protocol::{Ask, Graph, JobSpec, Repeat, Reply, Request, Tally};
use sord_runner::Manifest;
use tokio::sync::Mutex;

use super::{
    caller::Caller,
    compiler::Compiler,
    failure::{Document, Failure, InPath, Result},
    schema::{Job, JobRequest, Tasks},
    view::view,
};
use crate::{
    blocking::blocking,
    workflows::{self, MOST_INSTALMENTS},
};

/// The names of its last tasks' outputs are kept with a workflow up to so many bytes.
const NAMED_OUTPUTS: usize = 64 << 10;

/// Add tasks to a workflow that is running
///
/// They may follow any of its tasks, and each other. The workflow keeps its deadline, and loses its promise if
/// that can no longer be given.
#[utoipa::path(post, path = "/v1/jobs/{id}/tasks", params(("id" = String, Path)), request_body = Vec<JobRequest>,
    responses((status = 200, body = Job)))]
pub(super) async fn extend(
    caller: Caller,
    InPath(id): InPath<String>,
    Document(tasks): Document<Tasks>,
) -> Result<Json<Job>> {
    /// A workflow must not change between being read and being extended.
    static ONE_AT_A_TIME: Mutex<()> = Mutex::const_new(());
    let _turn = ONE_AT_A_TIME.lock().await;
    let (job, agent) = (caller.own_job(&id).await?, caller.agent.clone());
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
    let compiler = Compiler::new(&caller, &tasks, job.spec.confidence).await?.joining(&job);
    let cache = agent.pool.cache(&job.spec.user);
    let compile = move || {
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
    async fn split(&mut self, caller: &Caller) -> Result<(Ask, Tasks)> {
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
