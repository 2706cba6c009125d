//! Answering the streams that peers open. One about an attempt is checked against its agreement.

use std::{
    io::{self, SeekFrom, Write},
    sync::Arc,
    time::Duration,
};

use sord_protocol::{AttemptId, Digest, Input, Node, Outcome, User};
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
                let Holding { user, outputs, .. } = holding_for(&agent, peer, attempt).await?;
                let manifest = outputs.ok_or_else(not_yours)?;
                return files(&agent, (attempt, &user), manifest, digests, channel).await;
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
    let mut pause = POLL[0];
    loop {
        let Holding { has_ended, is_collected, .. } = holding_for(agent, peer, attempt).await?;
        let path = match is_collected {
            true => agent.results.log(attempt.job, stream),
            false => agent.runner.folder(attempt).log(stream),
        };
        if path.metadata().is_ok_and(|log| log.len() > offset) {
            let mut file = File::open(&path).await?;
            file.seek(SeekFrom::Start(offset)).await?;
            offset +=
                tokio::io::copy_buf(&mut BufReader::with_capacity(bundle::BUFFER, file), channel)
                    .await?;
            pause = POLL[0];
        }
        if has_ended || !follow {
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
    while !holding_for(agent, peer, attempt).await?.has_ended {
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

async fn holding_for(agent: &Agent, peer: NodeId, attempt: AttemptId) -> io::Result<Holding> {
    agent.node.inspect(move |node| Holding::of(node, peer, attempt)).await.ok_or_else(not_yours)
}

/// They are for the attempt's node, or for the member that is to keep the job.
async fn inputs_for(agent: &Agent, peer: NodeId, attempt: AttemptId) -> Option<(User, Digest)> {
    let find = move |node: &Node| {
        let job = node.job(attempt.job)?;
        let runs_it =
            job.placement().is_some_and(|it| (it.contact.id, it.attempt()) == (peer, attempt));
        (runs_it || node.offered_to(job.id) == Some(peer)).then_some(())?;
        Some((job.spec.user.clone(), job.spec.task.inputs?))
    };
    agent.node.inspect(find).await
}

/// What this node has of an attempt.
struct Holding {
    user: User,
    has_ended: bool,
    outputs: Option<Digest>,
    /// Whether it is among the results that this node keeps, and not in the attempt's own folder.
    is_collected: bool,
}

impl Holding {
    /// It is shown to the job's keeper, and to the node that handed the job to that one.
    fn of(node: &Node, peer: NodeId, attempt: AttemptId) -> Option<Self> {
        let holding = |user: &User, outcome: Option<&Outcome>, is_collected| Self {
            user: user.clone(),
            has_ended: outcome.is_some(),
            outputs: outcome.and_then(|outcome| outcome.outputs),
            is_collected,
        };
        if let Some(job) = node.job(attempt.job).filter(|job| job.origin() == Some(peer))
            && job.attempts() == attempt.number
            && let outcome @ Some(_) = job.outcome()
        {
            return Some(holding(&job.spec.user, outcome, true));
        }
        let contract = node.contract(attempt)?;
        let agreement = &contract.agreement;
        (agreement.keeper() == peer || agreement.order.spec.needs.origin == Some(peer))
            .then(|| holding(&contract.user, contract.outcome(), false))
    }
}

fn not_yours() -> io::Error {
    io::Error::new(io::ErrorKind::PermissionDenied, "no such attempt is agreed with this node")
}
