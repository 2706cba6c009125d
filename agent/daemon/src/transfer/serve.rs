//! Answering the streams that peers open. One about an attempt is checked against its agreement.

use std::{
    io::{self, SeekFrom},
    num::NonZeroU32,
    sync::Arc,
    time::Duration,
};

use sord_protocol::{AttemptId, Digest, Input, Message, Node, Outcome, User};
use sord_runner::{Cache, Coupler, Event, FileError, Instruction, Manifest, Stream, bundle, frame};
use sord_trust::{NodeId, Role, Standing};
use tokio::{
    fs::File,
    io::{AsyncReadExt, AsyncSeekExt, AsyncWrite, AsyncWriteExt, BufReader},
    net::UnixStream,
    time::timeout,
};
use tokio_util::io::InspectWriter;

use super::{Urgency, checkpoints, conveyor::write_off_loop, partials, supplies};
use crate::{
    accounts::{serve_audit, serve_bulletins, serve_desk},
    agent::Agent,
    beyond::Beyond,
    fairness::{Lane, Share},
    handle::blocking,
    metrics::serve_metrics,
    net::{Opening, framing, framing::Channel, probe},
    outlook,
};

/// A log that is followed is looked at this often: soon after it grew, and at its quietest.
const POLL: [Duration; 2] = [Duration::from_millis(5), Duration::from_millis(100)];

/// What a peer may send in a second. A message counts once more for each 4 KiB, and a sweep counts
/// for many, since it sets the whole pool to work.
const MESSAGES_OF_A_MEMBER: NonZeroU32 = NonZeroU32::new(50_000).expect("it is not zero");
const MESSAGES_OF_A_CLIENT: NonZeroU32 = NonZeroU32::new(2_000).expect("it is not zero");
const COST_OF_A_SWEEP: NonZeroU32 = NonZeroU32::new(50).expect("it is not zero");
/// For a stream to say what it is for.
const OPENING: Duration = Duration::from_secs(30);

/// A stream beyond the peer's share is closed unread.
pub(crate) async fn serve(agent: Arc<Agent>, peer: NodeId, channel: Channel) {
    let own = (peer == agent.id()).then(|| agent.certificate.standing());
    let Some(standing) = own.or_else(|| agent.gate.standing_of(peer)) else { return };
    let rate =
        if standing.role == Role::Client { MESSAGES_OF_A_CLIENT } else { MESSAGES_OF_A_MEMBER };
    let share = agent.peers.of(peer, rate);
    let Some(_place) = share.place() else { return };
    if let Err(error) = answer(&agent, &standing, &share, channel).await {
        tracing::debug!(node = ?peer, %error, "a stream ended");
    }
}

async fn answer(
    agent: &Arc<Agent>,
    standing: &Standing,
    share: &Share,
    mut channel: Channel,
) -> io::Result<()> {
    let (peer, turn) = (standing.node, Lane::Turns(1));
    let opening =
        share.in_lane(turn, async { timeout(OPENING, framing::receive(&mut channel)).await });
    match opening.await?? {
        Opening::Messages => {
            return share.in_lane(turn, messages(agent, peer, share, channel)).await;
        }
        Opening::Inputs { attempt, digests } => {
            let (user, manifest, urgency) =
                inputs_for(agent, peer, attempt).await.ok_or_else(not_yours)?;
            let channel = paced(agent, peer, channel, urgency);
            let sending = files(agent, (attempt, &user), manifest, digests, channel);
            return share.in_lane(Lane::Transfer, sending).await;
        }
        Opening::Outputs { attempt, list, digests } => {
            let Holding { user, outputs, is_array, .. } = holding_for(agent, peer, attempt).await?;
            // An array's many lists are named only in its journal, and are its user's in any case.
            (is_array || outputs == Some(list)).then_some(()).ok_or_else(not_yours)?;
            let sending = files(
                agent,
                (attempt, &user),
                list,
                digests,
                paced(agent, peer, channel, Urgency::Whenever),
            );
            return share.in_lane(Lane::Transfer, sending).await;
        }
        Opening::Pieces { attempt, index, digests, warrant } => {
            let sending =
                checkpoints::serve(agent, peer, (attempt, index), (digests, warrant), channel);
            return share.in_lane(Lane::Transfer, sending).await;
        }
        Opening::Supplies { workflow, user, digests } => {
            let sending = supplies::serve(agent, standing, (workflow, user), digests, channel);
            return share.in_lane(Lane::Transfer, sending).await;
        }
        Opening::Bulletins(theirs) => {
            share.in_lane(turn, serve_bulletins(agent, standing, theirs, &mut channel)).await?
        }
        Opening::Desk => {
            share.in_lane(Lane::Transfer, serve_desk(agent, standing, &mut channel)).await?
        }
        Opening::Audit => {
            share.in_lane(Lane::Transfer, serve_audit(agent, standing, &mut channel)).await?
        }
        Opening::Metrics => serve_metrics(agent, &mut channel).await?,
        Opening::Plan => share.in_lane(turn, outlook::serve(agent, peer, &mut channel)).await?,
        Opening::Partials { attempt } => {
            holding_for(agent, peer, attempt).await?;
            share.in_lane(turn, partials::serve_list(agent, attempt, &mut channel)).await?
        }
        Opening::Partial { attempt, path, offset } => {
            holding_for(agent, peer, attempt).await?;
            let channel = paced(agent, peer, channel, Urgency::Whenever);
            let sending = partials::serve_file(agent, attempt, (path, offset), channel);
            return share.in_lane(Lane::Transfer, sending).await;
        }
        Opening::Probe => {
            share.in_lane(turn, probe::answer(&mut channel, &agent.gate, peer)).await?
        }
        Opening::Junction => agent.node.take_junction(peer).await,
        Opening::Log { attempt, stream, offset, follow } => {
            channel = paced(agent, peer, channel, Urgency::Whenever);
            log(agent, peer, (attempt, stream), offset, follow, &mut channel).await?;
        }
        Opening::Feed { attempt, offset, bytes, last } => {
            let feeding = feed(agent, peer, attempt, Instruction::Feed { offset, bytes, last });
            let open = share.in_lane(Lane::Feed, feeding).await?;
            framing::send(&mut channel, &open).await?;
        }
    }
    channel.shutdown().await
}

pub(super) fn paced(agent: &Agent, peer: NodeId, channel: Channel, urgency: Urgency) -> Channel {
    if peer == agent.id() { channel } else { agent.traffic.outgoing.pace(channel, urgency) }
}

/// Streams files out of a cache, in constant memory.
pub(crate) async fn write_bundle(
    cache: Cache,
    digests: Vec<Digest>,
    sink: impl AsyncWrite + Unpin,
) -> io::Result<()> {
    write_off_loop(sink, move |sink| cache.send(&digests, sink)).await
}

/// A peer that sends too fast is read more slowly, which holds up nobody else.
async fn messages(agent: &Agent, from: NodeId, share: &Share, channel: Channel) -> io::Result<()> {
    let mut channel = BufReader::new(channel);
    loop {
        let bytes = framing::receive_bytes(&mut channel, frame::LARGEST).await?;
        agent.metrics.received.inc_by(bytes.len() as u64 + 4);
        let message = frame::from_cbor::<Message>(&bytes);
        let is_sweep = message.as_ref().is_ok_and(|message| message.kind() == "Sweep");
        let size = NonZeroU32::MIN.saturating_add((bytes.len() >> 12) as u32);
        while let Err(wait) = share.spend(if is_sweep { size.max(COST_OF_A_SWEEP) } else { size }) {
            tokio::time::sleep(wait).await;
        }
        match message {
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
            return Ok(());
        }
        // The follower sends nothing, so a read returns only when it has gone.
        if timeout(pause, channel.read_u8()).await.is_ok() {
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

async fn holding_for(agent: &Agent, peer: NodeId, attempt: AttemptId) -> io::Result<Holding> {
    agent.node.inspect(move |node| Holding::of(node, peer, attempt)).await.ok_or_else(not_yours)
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

/// What this node has of an attempt.
struct Holding {
    user: User,
    has_ended: bool,
    outputs: Option<Digest>,
    is_array: bool,
    /// Their lengths and its journal's, once it has ended.
    logs: [u64; 3],
    /// Whether it is among the results that this node keeps, and not in the attempt's own folder.
    is_collected: bool,
    /// Whether it runs on this machine.
    is_here: bool,
}

impl Holding {
    /// It is shown to the job's keeper, and to the node that handed the job to that one.
    fn of(node: &Node, peer: NodeId, attempt: AttemptId) -> Option<Self> {
        let holding = |user: &User, outcome: Option<&Outcome>, is_collected| Self {
            user: user.clone(),
            has_ended: outcome.is_some(),
            outputs: outcome.and_then(|outcome| outcome.outputs),
            is_array: is_collected && outcome.is_some_and(|outcome| outcome.returns.is_some()),
            logs: outcome.map_or([0; 3], Outcome::lengths),
            is_collected,
            is_here: node.contract(attempt).is_none_or(|it| it.route().is_here()),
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

pub(super) fn not_yours() -> io::Error {
    io::Error::new(io::ErrorKind::PermissionDenied, "no such attempt is agreed with this node")
}
