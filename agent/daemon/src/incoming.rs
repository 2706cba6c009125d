//! Answering the streams that peers open, each within its peer's share.

use std::{io, num::NonZeroU32, sync::Arc, time::Duration};

use sord_protocol::{Input, Message};
use sord_runner::{Instruction, frame};
use sord_trust::{NodeId, Role, Standing};
use tokio::{
    io::{AsyncWriteExt, BufReader},
    time::timeout,
};

use crate::{
    agent::Agent,
    bookkeeping::{serve_audit, serve_bulletins, serve_desk},
    fairness::{Lane, Share},
    net::{Opening, framing, framing::Channel, probe},
    outlook,
    scraping::serve_metrics,
    transfer::{checkpoints, partials, serve, supplies},
};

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
            let sending = serve::inputs(agent, peer, attempt, digests, channel);
            return share.in_lane(Lane::Transfer, sending).await;
        }
        Opening::Outputs { attempt, list, digests } => {
            let sending = serve::outputs(agent, peer, (attempt, list), digests, channel);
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
        Opening::Partial { attempt, path, offset } => {
            let sending = partials::serve_file(agent, (peer, attempt), (path, offset), channel);
            return share.in_lane(Lane::Transfer, sending).await;
        }
        Opening::Log { attempt, stream, offset, follow } => {
            return serve::log(agent, peer, (attempt, stream), offset, follow, channel).await;
        }
        Opening::Partials { attempt } => {
            share.in_lane(turn, partials::serve_list(agent, (peer, attempt), &mut channel)).await?
        }
        Opening::Feed { attempt, offset, bytes, last } => {
            let feeding =
                serve::feed(agent, peer, attempt, Instruction::Feed { offset, bytes, last });
            let open = share.in_lane(Lane::Feed, feeding).await?;
            framing::send(&mut channel, &open).await?;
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
        Opening::Probe => {
            share.in_lane(turn, probe::answer(&mut channel, &agent.gate, peer)).await?
        }
        Opening::Junction => agent.node.take_junction(peer).await,
    }
    channel.shutdown().await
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
