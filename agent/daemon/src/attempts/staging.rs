//! Bringing an attempt's inputs and any checkpoint here, and laying them out.

use std::net::SocketAddr;
use std::sync::Arc;

use futures::future::join_all;
use sord_protocol::{AttemptId, Ending, Endpoint, JobSpec, Process, Report};
use sord_runner::{Assembly, Copies, FileError};
use sord_trust::NodeId;

use super::{Attempt, ended, reaching::reach};
use crate::{agent::Agent, agent::beyond::Beyond, blocking::blocking, traffic::Urgency, transfer};

/// Why an attempt was not staged.
enum Hitch {
    Inputs(FileError),
    Checkpoint(FileError),
    /// This node is not fit to restore it.
    Unfit(String),
    /// It lacks something of another node's, and never begins.
    Lacking(Ending),
}

impl Hitch {
    /// A job that has work behind it is not ended for what may be only this node's trouble.
    fn of_inputs(error: FileError, spec: &JobSpec) -> Self {
        match error {
            FileError::Disk { .. } if spec.task.resume.is_some() => Self::Unfit(error.to_string()),
            error => Self::Inputs(error),
        }
    }
}

impl Attempt {
    /// Gives `None` if the attempt is discarded meanwhile.
    pub(super) async fn stage(&mut self, keeper: NodeId, spec: Arc<JobSpec>) -> Option<Report> {
        if spec.needs.is_reservation() {
            return Some(Report::Staged);
        }
        let (agent, id) = (self.agent.clone(), self.id);
        let is_laid_out = !matches!(self.beyond().await, Some(Beyond::Pool(_)));
        let discarded = async {
            while self.orders.recv().await.is_some_and(|order| order != Process::Discard) {}
        };
        let fetched = tokio::select! {
            fetched = fetch(&agent, keeper, (id, &spec), is_laid_out) => fetched,
            () = discarded => return None,
        };
        let staged = async {
            let (copies, resumed) = fetched?;
            let spec = provide(&agent, &spec).await?;
            let (cache, job) = (agent.pool.cache(&spec.user), spec.clone());
            let staged = blocking(move || match is_laid_out {
                true => agent.runner.stage(id, &job, (&cache, copies), resumed).map(Some),
                false => agent.runner.stage_bare(id).map(|()| None),
            })
            .await;
            staged.map_err(|error| Hitch::of_inputs(error, &spec)).map(|staged| (staged, spec))
        };
        Some(match staged.await {
            Ok((staged, spec)) => {
                (self.staged, self.provided) = (staged, Some(spec));
                Report::Staged
            }
            Err(
                Hitch::Inputs(FileError::Transfer(error))
                | Hitch::Checkpoint(FileError::Transfer(error)),
            ) => {
                tracing::debug!(attempt = %id, %error, "staging broke off");
                Report::StagingInterrupted
            }
            Err(Hitch::Inputs(error)) => {
                ended(Ending::CannotStart(format!("its inputs could not be staged: {error}")))
            }
            Err(Hitch::Checkpoint(error)) => {
                ended(Ending::NotRestored { why: error.to_string(), is_damaged: error.is_damage() })
            }
            Err(Hitch::Lacking(ending)) => ended(ending),
            Err(Hitch::Unfit(why)) => ended(Ending::NotRestored { why, is_damaged: false }),
        })
    }
}

async fn fetch(
    agent: &Agent,
    keeper: NodeId,
    (id, spec): (AttemptId, &JobSpec),
    is_laid_out: bool,
) -> Result<(Copies, Option<Assembly>), Hitch> {
    let part = spec.task.part.as_deref().filter(|part| !part.supplies.is_empty());
    if spec.task.inputs.is_none() && spec.task.resume.is_none() && part.is_none() {
        return Ok(Default::default());
    }
    let terms = agent
        .node
        .inspect(move |node| node.contract(id).map(|it| (it.agreement.order.clone(), it.due())))
        .await;
    let (order, due) =
        terms.ok_or(Hitch::Inputs(FileError::Transfer(std::io::ErrorKind::NotFound.into())))?;
    let (urgency, mut copies) = (Urgency::from(due), is_laid_out.then(Copies::default));
    if let Some(inputs) = spec.task.inputs {
        transfer::fetch_inputs(
            agent,
            keeper,
            (id, urgency, spec.task.part.is_some()),
            (&spec.user, inputs),
            &mut copies,
        )
        .await
        .map_err(|error| Hitch::of_inputs(error, spec))?;
    }
    if let Some(part) = part {
        let fetched = transfer::supplies::fetch(agent, (id.job, urgency), &spec.user, part).await;
        fetched.map_err(|error| Hitch::of_inputs(error, spec))?.map_err(Hitch::Lacking)?;
    }
    let mut resumed = None;
    if let Some(from) = &spec.task.resume {
        let assembled = transfer::checkpoints::assemble(
            agent,
            &order,
            from,
            (&agent.pool.cache(&spec.user), urgency),
        )
        .await;
        resumed = Some(assembled.map_err(Hitch::Checkpoint)?.map_err(Hitch::Unfit)?);
    }
    Ok((copies.unwrap_or_default(), resumed))
}

/// The job as it is to run here: with all its files among its inputs, and the addresses of its services.
async fn provide(agent: &Arc<Agent>, spec: &Arc<JobSpec>) -> Result<Arc<JobSpec>, Hitch> {
    let peers = spec.task.crew.as_ref().map_or(&[][..], |crew| &crew.peers);
    let reached = join_all(peers.iter().map(|peer| reach(agent, peer))).await;
    if let Some((peer, _)) = peers.iter().zip(reached).find(|(_, address)| address.is_none()) {
        return Err(Hitch::Lacking(Ending::OutOfReach(peer.id)));
    }
    let mut provided =
        with_supplies(agent, spec).await.map_err(|error| Hitch::of_inputs(error, spec))?;
    for Endpoint { task, name, node, port } in spec.task.part.iter().flat_map(|part| &part.services)
    {
        let lacking = || Hitch::Lacking(Ending::Unsupplied { task: *task, silent: vec![node.id] });
        let address = SocketAddr::new(reach(agent, node).await.ok_or_else(lacking)?, *port);
        let variable =
            (Endpoint::variable(name).as_str().into(), address.to_string().as_str().into());
        Arc::make_mut(&mut provided).task.env.push(variable);
    }
    Ok(provided)
}

/// What it has been supplied with is from then on held here for its workflow too.
pub(super) async fn with_supplies(
    agent: &Arc<Agent>,
    spec: &Arc<JobSpec>,
) -> Result<Arc<JobSpec>, FileError> {
    let (agent, mut spec) = (agent.clone(), spec.clone());
    let Some(part) = spec.task.part.clone().filter(|part| !part.supplies.is_empty()) else {
        return Ok(spec);
    };
    blocking(move || {
        let inputs = agent.pool.cache(&spec.user).compose(&spec.task)?;
        agent.loans.lend(
            part.workflow,
            &spec.user,
            part.supplies.iter().map(|it| it.product.list).chain(inputs),
        );
        Arc::make_mut(&mut spec).task.inputs = inputs;
        Ok(spec)
    })
    .await
}
