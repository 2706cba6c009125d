//! Files on their way in and out. The agent never opens a user's path: content comes in a body.

use std::io;

use axum::{
    Json,
    body::Body,
    http::{HeaderMap, StatusCode, header},
    response::Response,
};
use futures::TryStreamExt;
use sord_protocol::Digest;
use sord_runner::{Cache, FileError, Manifest, bundle};
use tokio::io::AsyncRead;
use tokio_util::io::StreamReader;

use super::{
    caller::Caller,
    failure::{Document, Failure, InPath, InQuery, Result},
    schema::EntrySchema,
    streams::bytes_from,
    task_results,
    tasks::Choice,
};
use crate::{
    blocking::blocking,
    fairness::Lane,
    transfer::{read_off_loop, write_bundle},
};

/// Find which files need uploading
///
/// It takes BLAKE3 digests, and gives those that the caller has not sent before.
#[utoipa::path(post, path = "/v1/files/missing", request_body = Vec<String>, responses((status = 200, body = Vec<String>)))]
pub(super) async fn missing(
    caller: Caller,
    Document(digests): Document<Vec<Digest>>,
) -> Json<Vec<Digest>> {
    let cache = caller.agent.pool.cache(&caller.user);
    Json(blocking(move || cache.missing(digests)).await)
}

/// Upload one file under its BLAKE3 digest
#[utoipa::path(put, path = "/v1/files/{digest}", params(("digest" = String, Path)),
    request_body(content_type = "application/octet-stream"), responses((status = 204)))]
pub(super) async fn upload(
    caller: Caller,
    InPath(digest): InPath<Digest>,
    headers: HeaderMap,
    body: Body,
) -> Result<StatusCode> {
    let size =
        headers.get(header::CONTENT_LENGTH).and_then(|size| size.to_str().ok()?.parse().ok());
    let size = size
        .ok_or_else(|| Failure::new(StatusCode::LENGTH_REQUIRED, "this needs a Content-Length"))?;
    let cache = caller.agent.pool.cache(&caller.user);
    read_off_loop(reader(body), move |file| cache.receive_one(file, digest, size)).await?;
    Ok(StatusCode::NO_CONTENT)
}

/// Upload many files as a bundle
///
/// In a bundle, each file is its 32-byte digest, its size as 8 big-endian bytes, and its content.
#[utoipa::path(post, path = "/v1/files", request_body(content_type = "application/octet-stream"), responses((status = 204)))]
pub(super) async fn upload_bundle(caller: Caller, body: Body) -> Result<StatusCode> {
    let cache = caller.agent.pool.cache(&caller.user);
    read_off_loop(reader(body), move |files| {
        // The rest is read and dropped, or the caller would see a broken pipe and not the reason.
        cache.receive(files, None).inspect_err(|_| _ = io::copy(files, &mut io::sink()))
    })
    .await?;
    Ok(StatusCode::NO_CONTENT)
}

/// List the files that a job left
///
/// If any two tasks of an array left different files of one name, each task's are in a folder `task-N`.
/// Of a workflow it lists those of the last tasks, in folders of their names if any two files have one name.
#[utoipa::path(get, path = "/v1/jobs/{id}/files", params(("id" = String, Path), Choice), responses((status = 200, body = Vec<EntrySchema>)))]
pub(super) async fn list_files(
    caller: Caller,
    InPath(id): InPath<String>,
    InQuery(choice): InQuery<Choice>,
) -> Result<Json<Manifest>> {
    Ok(Json(outputs(&caller, (&id, choice), &[]).await?.1))
}

/// List the files that were sent with a job
#[utoipa::path(get, path = "/v1/jobs/{id}/inputs", params(("id" = String, Path)), responses((status = 200, body = Vec<EntrySchema>)))]
pub(super) async fn list_inputs(
    caller: Caller,
    InPath(id): InPath<String>,
) -> Result<Json<Manifest>> {
    let spec = caller.job(&id).await?.spec;
    // A workflow's are known by their digests alone.
    let Some(digest) =
        spec.task.inputs.filter(|_| spec.task.repeat != sord_protocol::Repeat::Graph)
    else {
        return Ok(Json::default());
    };
    let cache = caller.agent.pool.cache(&spec.user);
    match blocking(move || cache.manifest(digest)).await {
        Err(FileError::Missing(_)) => {
            Err(Failure::new(StatusCode::GONE, "the job's inputs have been cleared"))
        }
        manifest => Ok(Json(manifest?)),
    }
}

/// Download one of a job's files
#[utoipa::path(get, path = "/v1/jobs/{id}/files/{digest}", params(("id" = String, Path), ("digest" = String, Path), Choice),
    responses((status = 200, content_type = "application/octet-stream")))]
pub(super) async fn download(
    caller: Caller,
    InPath((id, digest)): InPath<(String, Digest)>,
    InQuery(choice): InQuery<Choice>,
) -> Result<Response> {
    let (cache, _) = outputs(&caller, (&id, choice), &[digest]).await?;
    let mut file = tokio::io::BufReader::with_capacity(
        bundle::BUFFER,
        tokio::fs::File::open(cache.path(digest)).await?,
    );
    Ok(bytes_from(
        |mut sink| async move { tokio::io::copy_buf(&mut file, &mut sink).await.map(drop) },
    ))
}

/// Download some of a job's files as a bundle, in the order asked
#[utoipa::path(post, path = "/v1/jobs/{id}/bundle", params(("id" = String, Path), Choice), request_body = Vec<String>,
    responses((status = 200, content_type = "application/octet-stream")))]
pub(super) async fn download_bundle(
    caller: Caller,
    InPath(id): InPath<String>,
    InQuery(choice): InQuery<Choice>,
    Document(digests): Document<Vec<Digest>>,
) -> Result<Response> {
    let (cache, _) = outputs(&caller, (&id, choice), &digests).await?;
    Ok(bytes_from(|sink| async move {
        caller.share.in_lane(Lane::Transfer, write_bundle(cache, digests, sink)).await
    }))
}

/// Say that a job's result has been collected
///
/// Until then its logs and files are never cleared.
#[utoipa::path(post, path = "/v1/jobs/{id}/collected", params(("id" = String, Path)), responses((status = 204)))]
pub(super) async fn collected(caller: Caller, InPath(id): InPath<String>) -> Result<StatusCode> {
    let job = caller.job(&id).await?;
    if job.outcome().is_some() {
        blocking(move || caller.agent.results.mark_collected(job.id)).await?;
    }
    Ok(StatusCode::NO_CONTENT)
}

/// A job's output files, which must include those `wanted`.
async fn outputs(
    caller: &Caller,
    (id, choice): (&str, Choice),
    wanted: &[Digest],
) -> Result<(Cache, Manifest)> {
    let job = caller.job(id).await?;
    if job.conclusion().is_none() {
        return Err(Failure::conflict(format_args!(
            "the job is {}; `sord wait {id}` waits for its end",
            job.state()
        )));
    }
    let (cache, chosen) =
        (caller.agent.pool.cache(&job.spec.user), choice.of(&caller.agent, &job).await?);
    let (agent, reader) = (caller.agent.clone(), cache.clone());
    let list = move || match job.outcome() {
        Some(outcome) if outcome.has_files() && !agent.results.is_kept(job.id) => {
            Err(Failure::cleared())
        }
        _ if job.is_workflow() => task_results::files_of_workflow(&agent, &job, &reader, chosen),
        _ if job.array.is_some() || chosen.is_some() => {
            task_results::files(&agent, &job, &reader, chosen)
        }
        outcome => Ok(outcome
            .and_then(|it| it.outputs)
            .map(|it| reader.manifest(it))
            .transpose()?
            .unwrap_or_default()),
    };
    let manifest = blocking(list).await?;
    let listed = manifest.digests();
    match wanted.iter().find(|digest| !listed.contains(digest)) {
        Some(digest) => Err(Failure::not_found(format_args!("the job left no file {digest}"))),
        None => Ok((cache, manifest)),
    }
}

fn reader(body: Body) -> impl AsyncRead + Unpin {
    StreamReader::new(body.into_data_stream().map_err(io::Error::other))
}
