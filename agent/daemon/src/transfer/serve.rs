//! Answering the streams that peers open. One about an attempt is checked against its agreement.

use std::{
    io::{self, SeekFrom, Write},
    sync::Arc,
    time::Duration,
};

use sord_protocol::{AttemptId, Contract, Digest, Input, User};
use sord_runner::{Cache, Event, FileError, Instruction, Stream, bundle, frame};
use sord_trust::NodeId;
use tokio::{
    fs::File,
    io::{AsyncReadExt, AsyncSeekExt, AsyncWrite, AsyncWriteExt, BufReader},
    net::UnixStream,
};
use tokio_util::io::{InspectWriter, SyncIoBridge};

use crate::{
    accounts::{serve_audit, serve_bulletins, serve_desk},
    agent::Agent,
    handle::blocking,
    metrics::serve_metrics,
    net::{Opening, framing, framing::Channel},
};

/// A log that is followed is looked at this often: soon after it grew, and at its quietest.
const POLL: [Duration; 2] = [Duration::from_millis(5), Duration::from_millis(100)];

pub(crate) async fn serve(agent: Arc<Agent>, peer: NodeId, mut channel: Channel) {
    let own = (peer == agent.id()).then(|| agent.certificate.standing());
    let standing =
        || own.or_else(|| agent.gate.standing_of(peer)).ok_or(io::ErrorKind::NotConnected);
    let served = async {
        match framing::receive(&mut channel).await? {
            Opening::Messages => return messages(&agent, peer, &mut channel).await,
            Opening::Inputs { attempt, digests } => {
                let (user, manifest) =
                    inputs_for(&agent, peer, attempt).await.ok_or_else(not_yours)?;
                return files(&agent, (attempt, &user), manifest, digests, channel).await;
            }
            Opening::Outputs { attempt, digests } => {
                let contract = contract_with(&agent, peer, attempt).await?;
                let manifest =
                    contract.outcome().and_then(|outcome| outcome.outputs).ok_or_else(not_yours)?;
                return files(&agent, (attempt, &contract.user), manifest, digests, channel).await;
            }
            Opening::Bulletins(theirs) => {
                serve_bulletins(&agent, &standing()?, theirs, &mut channel).await?
            }
            Opening::Desk => serve_desk(&agent, &standing()?, &mut channel).await?,
            Opening::Audit => serve_audit(&agent, &standing()?, &mut channel).await?,
            Opening::Metrics => serve_metrics(&agent, &mut channel).await?,
            Opening::Log { attempt, stream, offset, follow } => {
                log(&agent, peer, (attempt, stream), offset, follow, &mut channel).await?;
            }
            Opening::Feed { attempt, offset, bytes, last } => {
                let open =
                    feed(&agent, peer, attempt, Instruction::Feed { offset, bytes, last }).await?;
                framing::send(&mut channel, &open).await?;
            }
        }
        channel.shutdown().await
    };
    if let Err(error) = served.await {
        tracing::debug!(node = ?peer, %error, "a stream ended");
    }
}

/// Streams files out of a cache, in constant memory.
pub(crate) async fn write_bundle(
    cache: Cache,
    digests: Vec<Digest>,
    sink: impl AsyncWrite + Send + Unpin + 'static,
) -> io::Result<()> {
    let mut sink = io::BufWriter::with_capacity(bundle::BUFFER, SyncIoBridge::new(sink));
    blocking(move || {
        for part in cache.parts(digests) {
            io::copy(&mut part.map_err(io::Error::other)?, &mut sink)?;
        }
        sink.flush()?;
        sink.get_mut().shutdown()
    })
    .await
}

async fn messages(agent: &Agent, from: NodeId, channel: &mut Channel) -> io::Result<()> {
    let mut channel = BufReader::new(channel);
    loop {
        let bytes = framing::receive_bytes(&mut channel, frame::LARGEST).await?;
        agent.metrics.received.inc_by(bytes.len() as u64 + 4);
        match frame::from_cbor(&bytes) {
            Ok(message) => agent.node.input(Input::Message { from, message }).await,
            Err(error) => {
                tracing::debug!(node = ?from, %error, "skipped a message that is not understood")
            }
        }
    }
}

async fn files(
    agent: &Agent,
    (attempt, user): (AttemptId, &User),
    list: Digest,
    digests: Vec<Digest>,
    channel: Channel,
) -> io::Result<()> {
    let cache = agent.pool.cache(user);
    let reader = cache.clone();
    let manifest = blocking(move || reader.manifest(list)).await.map_err(io::Error::other)?;
    let listed = manifest.digests();
    if let Some(unlisted) = digests.iter().find(|d| **d != list && !listed.contains(d)) {
        return Err(io::Error::other(FileError::Missing(*unlisted)));
    }
    let gauge = agent.gauges.open(attempt.job, &manifest, &digests);
    write_bundle(cache, digests, InspectWriter::new(channel, gauge)).await
}

async fn log(
    agent: &Agent,
    peer: NodeId,
    (attempt, stream): (AttemptId, Stream),
    mut offset: u64,
    follow: bool,
    channel: &mut Channel,
) -> io::Result<()> {
    let path = agent.runner.folder(attempt).log(stream);
    let mut pause = POLL[0];
    loop {
        let ended = contract_with(agent, peer, attempt).await?.outcome().is_some();
        if path.metadata().is_ok_and(|log| log.len() > offset) {
            let mut file = File::open(&path).await?;
            file.seek(SeekFrom::Start(offset)).await?;
            offset +=
                tokio::io::copy_buf(&mut BufReader::with_capacity(bundle::BUFFER, file), channel)
                    .await?;
            pause = POLL[0];
        }
        if ended || !follow {
            return Ok(());
        }
        // The follower sends nothing, so a read returns only when it has gone.
        if tokio::time::timeout(pause, channel.read_u8()).await.is_ok() {
            return Ok(());
        }
        pause = (pause * 2).min(POLL[1]);
    }
}

/// Waits until the attempt has taken the bytes, which is what holds a fast sender back.
async fn feed(
    agent: &Agent,
    peer: NodeId,
    attempt: AttemptId,
    instruction: Instruction,
) -> io::Result<bool> {
    while contract_with(agent, peer, attempt).await?.outcome().is_none() {
        let fed = async {
            let supervisor = agent.runner.folder(attempt).connect()?;
            supervisor.set_nonblocking(true)?;
            let mut supervisor = UnixStream::from_std(supervisor)?;
            framing::send(&mut supervisor, &instruction).await?;
            framing::receive(&mut supervisor).await
        };
        match fed.await {
            Ok(Event::Fed(open)) => return Ok(open),
            // It is about to start, or has just ended.
            _ => tokio::time::sleep(POLL[0]).await,
        }
    }
    Ok(false)
}

async fn contract_with(agent: &Agent, keeper: NodeId, attempt: AttemptId) -> io::Result<Contract> {
    let contract = agent.node.inspect(move |node| node.contract(attempt).cloned()).await;
    contract.filter(|contract| contract.agreement.keeper() == keeper).ok_or_else(not_yours)
}

async fn inputs_for(agent: &Agent, peer: NodeId, attempt: AttemptId) -> Option<(User, Digest)> {
    let job = agent.node.inspect(move |node| node.job(attempt.job).cloned()).await?;
    job.placement().filter(|placed| placed.contact.id == peer && placed.attempt() == attempt)?;
    Some((job.spec.user.clone(), job.spec.task.inputs?))
}

fn not_yours() -> io::Error {
    io::Error::new(io::ErrorKind::PermissionDenied, "no such attempt is agreed with this node")
}
