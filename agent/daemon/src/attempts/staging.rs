//! Bringing an attempt's inputs and any checkpoint here, and laying them out.

use std::sync::Arc;

use sord_protocol::{AttemptId, Ending, JobSpec, Process, Report};
use sord_runner::{Assembly, Copies, FileError};
use sord_trust::NodeId;

use super::{Attempt, ended};
use crate::{
    agent::Agent,
    handle::blocking,
    transfer::{self, Urgency},
};

/// Why an attempt was not staged.
enum Hitch {
    Inputs(FileError),
    Checkpoint(FileError),
    /// This node is not fit to restore it.
    Unfit(String),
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
        let discarded = async {
            while self.orders.recv().await.is_some_and(|order| order != Process::Discard) {}
        };
        let fetched = tokio::select! {
            fetched = fetch(&agent, keeper, id, &spec) => fetched,
            () = discarded => return None,
        };
        let staged = async {
            let (copies, resumed) = fetched?;
            let (cache, job) = (agent.pool.cache(&spec.user), spec.clone());
            let staged =
                blocking(move || agent.runner.stage(id, &job, (&cache, copies), resumed)).await;
            staged.map_err(|error| Hitch::of_inputs(error, &spec))
        };
        Some(match staged.await {
            Ok(staged) => {
                self.staged = Some(staged);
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
            Err(Hitch::Unfit(why)) => ended(Ending::NotRestored { why, is_damaged: false }),
        })
    }
}

async fn fetch(
    agent: &Agent,
    keeper: NodeId,
    id: AttemptId,
    spec: &JobSpec,
) -> Result<(Copies, Option<Assembly>), Hitch> {
    if spec.task.inputs.is_none() && spec.task.resume.is_none() {
        return Ok(Default::default());
    }
    let terms = agent
        .node
        .inspect(move |node| node.contract(id).map(|it| (it.agreement.order.clone(), it.due())))
        .await;
    let (order, due) =
        terms.ok_or(Hitch::Inputs(FileError::Transfer(std::io::ErrorKind::NotFound.into())))?;
    let (urgency, mut copies) = (Urgency::from(due), Some(Copies::default()));
    if let Some(inputs) = spec.task.inputs {
        transfer::fetch_inputs(agent, keeper, (id, urgency), (&spec.user, inputs), &mut copies)
            .await
            .map_err(|error| Hitch::of_inputs(error, spec))?;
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
