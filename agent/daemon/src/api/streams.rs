//! A job's standard streams.

use std::io;

use axum::{
    Json,
    body::{Body, Bytes},
    http::{StatusCode, header},
    response::{IntoResponse, Response},
};
use futures::{StreamExt, stream};
use serde::Deserialize;
use sord_protocol::{AttemptId, JobState};
use sord_runner::{Stream, bundle};
use tokio::io::DuplexStream;
use tokio_util::io::ReaderStream;
use utoipa::IntoParams;

use super::{
    caller::Caller,
    failure::{Failure, InPath, InQuery, Result},
    schema::Fed,
    task_results::{self, Output},
    tasks,
};
use crate::transfer;

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub(super) struct Reading {
    /// Go on until the attempt ends.
    #[serde(default)]
    follow: bool,
    /// The first byte to give.
    #[serde(default)]
    offset: u64,
    /// The default is the latest. Only that one's output is kept.
    attempt: Option<u32>,
    /// Of an array, only this task's output so far. Otherwise it is that of all that have ended,
    /// each in one piece.
    task: Option<u32>,
    /// Of a workflow, likewise only this task's.
    name: Option<String>,
}

/// Read a job's output, byte for byte
#[utoipa::path(get, path = "/v1/jobs/{id}/logs/{stream}",
    params(("id" = String, Path), ("stream" = String, Path, description = "`stdout` or `stderr`"), Reading),
    responses((status = 200, content_type = "application/octet-stream")))]
pub(super) async fn logs(
    caller: Caller,
    InPath((id, stream)): InPath<(String, Stream)>,
    InQuery(mut reading): InQuery<Reading>,
) -> Result<Response> {
    let mut job = caller.job(&id).await?;
    if let Some(tasks) =
        (tasks::Choice { tasks: None, name: reading.name.take() }).of(&caller.agent, &job).await?
    {
        reading.task = tasks.iter().next();
    }
    if let Some(task) = reading.task
        && let Some(piece) = task_results::piece(&caller.agent, &job, task).await
    {
        (job, reading) = (piece, Reading { attempt: None, task: None, follow: false, ..reading });
    }
    if stream == Stream::Journal {
        return Err(Failure::not_found("a job's logs are `stdout` and `stderr`"));
    }
    if job.state() == JobState::Unreachable && !reading.follow && job.array.is_none() {
        return Err(Failure::new(
            StatusCode::SERVICE_UNAVAILABLE,
            "the job's output is on its node, which is not answering",
        ));
    }
    if job.outcome().is_some_and(|outcome| outcome.logs != [0, 0])
        && !caller.agent.results.is_kept(job.id)
    {
        return Err(Failure::cleared());
    }
    let attempt =
        AttemptId { job: job.id, number: reading.attempt.unwrap_or(job.attempts().max(1)) };
    let (agent, log, from) = (caller.agent, (job.id, stream), (reading.offset, reading.follow));
    let has_reruns = job.array.as_ref().is_some_and(|array| array.reruns > 0);
    if reading.task.is_none() && (reading.follow || !has_reruns) {
        return Ok(bytes_from(|sink| async move {
            match job.array {
                Some(_) => transfer::relay_array_log(&agent, log, from, sink).await,
                None => transfer::relay_log(&agent, attempt, stream, from, sink).await,
            }
        }));
    }
    let (output, mut skipped) =
        (task_results::output(&agent, job, reading.task, stream).await?, reading.offset);
    Ok(bytes_from(|mut sink| async move {
        match output {
            Output::Live(batch, start) => {
                transfer::relay_log(
                    &agent,
                    batch,
                    stream,
                    (start.saturating_add(skipped), false),
                    sink,
                )
                .await
            }
            Output::Kept(parts) => {
                for part in parts {
                    let start = part.start.saturating_add(skipped).min(part.end);
                    skipped -= start - part.start;
                    transfer::copy_kept(&agent, log, start..part.end, &mut sink).await?;
                }
                Ok(())
            }
        }
    }))
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub(super) struct Feeding {
    /// Where in the input this body starts. Bytes that were fed already are skipped.
    offset: u64,
    /// Close the input after this body.
    #[serde(default)]
    last: bool,
    /// The default is 1. A new attempt has to be fed from the start.
    attempt: Option<u32>,
}

/// Feed a job's standard input
///
/// It answers when the job has taken the bytes. A body may be up to 1 MiB.
#[utoipa::path(post, path = "/v1/jobs/{id}/stdin", params(("id" = String, Path), Feeding),
    request_body(content_type = "application/octet-stream"), responses((status = 200, body = Fed)))]
pub(super) async fn feed(
    caller: Caller,
    InPath(id): InPath<String>,
    InQuery(feeding): InQuery<Feeding>,
    body: Body,
) -> Result<Json<Fed>> {
    let job = caller.own_job(&id).await?;
    let too_large = |_| Failure::new(StatusCode::PAYLOAD_TOO_LARGE, "feed at most 1 MiB at a time");
    let bytes = axum::body::to_bytes(body, 1 << 20).await.map_err(too_large)?;
    let attempt = AttemptId { job: job.id, number: feeding.attempt.unwrap_or(1) };
    let open =
        transfer::feed(&caller.agent, attempt, feeding.offset, bytes.into(), feeding.last).await?;
    Ok(Json(Fed { open }))
}

/// A response of whatever `write` writes. It stops when the caller hangs up, and if `write` fails
/// the response is broken off, so that it cannot pass for whole.
pub(super) fn bytes_from<F>(write: impl FnOnce(DuplexStream) -> F) -> Response
where
    F: Future<Output = io::Result<()>> + Send + 'static,
{
    let (sink, source) = tokio::io::duplex(bundle::BUFFER);
    let failure =
        stream::once(write(sink)).filter_map(|result| async { result.err().map(Err::<Bytes, _>) });
    let body =
        Body::from_stream(stream::select(failure, ReaderStream::with_capacity(source, 64 << 10)));
    (
        [
            (header::CONTENT_TYPE, "application/octet-stream"),
            (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        ],
        body,
    )
        .into_response()
}
