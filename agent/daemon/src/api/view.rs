//! A job as it stands, which most routes answer with.

use axum::Json;
use sord_protocol::JobId;

use super::{
    failure::{Failure, Result},
    schema::{Job, Transfer},
};
use crate::agent::Agent;

pub(super) async fn view(agent: &Agent, id: JobId) -> Result<Json<Job>> {
    let clock = agent.clock;
    let open = agent
        .node
        .inspect(move |node| Some(Job::new(node.job(id)?, node.holdup(id).as_deref(), clock)))
        .await;
    let view = match open {
        Some(view) => Some(view),
        None => agent.job(id).await?.map(|job| Job::new(&job, None, clock)),
    };
    let view = view.ok_or_else(|| Failure::not_found("the job is gone"))?;
    Ok(Json(Job {
        transfer: agent.gauges.read(id).map(|(done, total)| Transfer { done, total }),
        ..view
    }))
}
