//! Giving an attempt's other node its files and logs, and taking its standard input.

use std::{
    io::{self, SeekFrom},
    time::Duration,
};

use sord_protocol::{AttemptId, Digest, Node, User};
use sord_runner::{Coupler, Event, FileError, Instruction, Manifest, Stream, bundle};
use sord_trust::NodeId;
use tokio::{
    fs::File,
    io::{AsyncReadExt, AsyncSeekExt, AsyncWriteExt, BufReader},
    net::UnixStream,
    time::timeout,
};
use tokio_util::io::InspectWriter;

use super::{
    conveyor::write_bundle,
    holding::{Holding, holding_for, not_yours},
    paced,
};
use crate::{
    agent::Agent,
    agent::beyond::Beyond,
    blocking::blocking,
    net::{framing, framing::Channel},
    traffic::Urgency,
};

/// A log that is followed is looked at this often: soon after it grew, and at its quietest.
const POLL: [Duration; 2] = [Duration::from_millis(5), Duration::from_millis(100)];

pub(crate) async fn inputs(
    agent: &Agent,
    peer: NodeId,
    attempt: AttemptId,
    digests: Vec<Digest>,
    channel: Channel,
) -> io::Result<()> {
    let (user, manifest, urgency) = inputs_for(agent, peer, attempt).await.ok_or_else(not_yours)?;
    files(agent, (attempt, &user), manifest, digests, paced(agent, peer, channel, urgency)).await
}

pub(crate) async fn outputs(
    agent: &Agent,
    peer: NodeId,
    (attempt, list): (AttemptId, Digest),
    digests: Vec<Digest>,
    channel: Channel,
) -> io::Result<()> {
    let Holding { user, outputs, is_array, .. } = holding_for(agent, peer, attempt).await?;
    // An array's many lists are named only in its journal, and are its user's in any case.
    (is_array || outputs == Some(list)).then_some(()).ok_or_else(not_yours)?;
    files(agent, (attempt, &user), list, digests, paced(agent, peer, channel, Urgency::Whenever))
        .await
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
    let manifest = match blocking(move || reader.manifest(list)).await {
        // The list itself is still sent, for the receiver to find damaged.
        Err(FileError::Mismatch(_) | FileError::Missing(_)) => Manifest::default(),
        read => read.map_err(io::Error::other)?,
    };
    let listed = manifest.digests();
    if let Some(unlisted) = digests.iter().find(|d| **d != list && !listed.contains(d)) {
        return Err(io::Error::other(FileError::Missing(*unlisted)));
    }
    let gauge = agent.gauges.open(attempt.job, manifest.size_of(&digests));
    write_bundle(cache, digests, InspectWriter::new(channel, gauge)).await
}

pub(crate) async fn log(
    agent: &Agent,
    peer: NodeId,
    (attempt, stream): (AttemptId, Stream),
    mut offset: u64,
    follow: bool,
    channel: Channel,
) -> io::Result<()> {
    let channel = &mut paced(agent, peer, channel, Urgency::Whenever);
    let mut pause = POLL[0];
    loop {
        let Holding { has_ended, is_collected, is_here, logs, .. } =
            holding_for(agent, peer, attempt).await?;
        let path = match is_collected {
            true => agent.results.log(attempt.job, stream),
            false => agent.runner.folder(attempt).log(stream),
        };
        let has_grown = match is_here || is_collected {
            true => path.metadata().is_ok_and(|log| log.len() > offset),
            false => {
                let folder = agent.runner.folder(attempt);
                blocking(move || folder.length_of(stream)).await > offset
            }
        };
        if has_grown {
            let mut file = File::open(&path).await?;
            file.seek(SeekFrom::Start(offset)).await?;
            offset +=
                tokio::io::copy_buf(&mut BufReader::with_capacity(bundle::BUFFER, file), channel)
                    .await?;
            pause = POLL[0];
        }
        let lost = logs[stream as usize].saturating_sub(offset);
        // Unless the attempt was let go of meanwhile, its log has been cut short on this disk. The
        // keeper would ask for the rest for ever.
        if lost > 0 && holding_for(agent, peer, attempt).await?.is_collected == is_collected {
            tracing::error!(%attempt, lost, "a log is damaged, and its end is sent as question marks");
            tokio::io::copy(&mut tokio::io::repeat(b'?').take(lost), channel).await?;
        }
        if has_ended || !follow {
            return channel.shutdown().await;
        }
        // The follower sends nothing, so a read returns only when it has gone.
        if timeout(pause, channel.read_u8()).await.is_ok() {
            return Ok(());
        }
        pause = (pause * 2).min(POLL[1]);
    }
}

/// Waits until the attempt has taken the bytes, which is what holds a fast sender back.
pub(crate) async fn feed(
    agent: &Agent,
    peer: NodeId,
    attempt: AttemptId,
    instruction: Instruction,
) -> io::Result<bool> {
    let is_here = holding_for(agent, peer, attempt).await?.is_here;
    match (agent.beyond.as_ref().filter(|_| !is_here), instruction) {
        (Some(Beyond::Pool(crossing)), Instruction::Feed { offset, bytes, last }) => {
            let job = crossing.gateway.borrow().onward_id(attempt);
            let Some(other) = crossing.other().await else { return Ok(false) };
            super::feed(&other, AttemptId { job, number: 1 }, offset, bytes, last).await
        }
        (Some(_), feed @ Instruction::Feed { offset, .. }) => {
            feed_deputy(agent, peer, attempt, (feed, offset)).await
        }
        (_, instruction) => feed_supervisor(agent, peer, attempt, instruction).await,
    }
}

async fn feed_deputy(
    agent: &Agent,
    peer: NodeId,
    attempt: AttemptId,
    (feed, offset): (Instruction, u64),
) -> io::Result<bool> {
    let folder = agent.runner.folder(attempt);
    blocking(move || Coupler::feed(&folder, &feed)).await?;
    let mut pause = POLL[0];
    while !holding_for(agent, peer, attempt).await?.has_ended {
        let folder = agent.runner.folder(attempt);
        if let Some(is_open) = blocking(move || Coupler::receipt(&folder, offset)).await {
            return Ok(is_open);
        }
        tokio::time::sleep(pause).await;
        pause = (pause * 2).min(POLL[1]);
    }
    Ok(false)
}

async fn feed_supervisor(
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

/// They are for the attempt's node, or for the member that is to keep the job.
async fn inputs_for(
    agent: &Agent,
    peer: NodeId,
    attempt: AttemptId,
) -> Option<(User, Digest, Urgency)> {
    let find = move |node: &Node| {
        let job = node.job(attempt.job)?;
        let runs_it =
            job.placement().is_some_and(|it| (it.contact.id, it.attempt()) == (peer, attempt));
        (runs_it || node.offered_to(job.id) == Some(peer)).then_some(())?;
        Some((job.spec.user.clone(), job.spec.task.inputs?, job.start().or(job.due).into()))
    };
    agent.node.inspect(find).await
}
