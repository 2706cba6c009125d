//! Checkpoints on their way: to their keeper's disk, and to the node that is to restore them.

use std::{io, sync::Arc};

use sord_host::Disk;
use sord_profiles::Bytes;
use sord_protocol::{AttemptId, Contact, Digest, Node, Order, Resumption, Unsecured};
use sord_runner::{Assembly, Cache, FileError, Index, Snapshot};
use sord_trust::{NodeId, Signed};

use super::{
    conveyor::write_bundle,
    conveyor::{Arriving, read_off_loop, write_off_loop},
    fetch::{DIGESTS_PER_REQUEST, Source},
    holding::not_yours,
    paced,
};
use crate::{
    agent::Agent,
    blocking::blocking,
    net::{Opening, framing::Channel},
    traffic::Urgency,
};

/// Fetches the pieces of a checkpoint that this node lacks. Of the job's others, only those of `kept` stay.
pub(crate) async fn secure(
    agent: &Agent,
    (attempt, node): (AttemptId, NodeId),
    index: Digest,
    kept: Option<Digest>,
) -> Result<(), Unsecured> {
    let store = agent.checkpoints.of(attempt.job);
    let request = &|digests| Opening::Pieces { attempt, index, digests, warrant: None };
    let source = Source {
        agent,
        job: attempt.job,
        node,
        urgency: Urgency::Background,
        takes_turns: false,
        request,
    };
    let copy = async {
        let pruned = store.clone();
        blocking(move || {
            pruned.retain(kept.into_iter().flat_map(|kept| with_pieces(&pruned, kept)))
        })
        .await?;
        let index = fetch_index(&source, &store, index).await?;
        let (pieces, folder, held) = (index.digests(), agent.pool.checkpoints(), store.clone());
        let (absent, room) =
            blocking(move || (held.absent(pieces), Disk::of(&folder).usable())).await;
        if index.size_of(&absent) > room {
            return Err(FileError::Disk {
                path: "its keeper's disk".into(),
                error: io::ErrorKind::StorageFull.into(),
            });
        }
        for pieces in index.digests().chunks(DIGESTS_PER_REQUEST) {
            source
                .fetch_missing(&store, pieces.to_vec(), |missing| index.size_of(missing), &mut None)
                .await?;
        }
        Ok(())
    };
    copy.await.map_err(|error: FileError| Unsecured {
        why: error.to_string(),
        is_damaged: error.is_damage(),
    })
}

/// Gets an attempt's checkpoint from the node that made it, if that still holds it, and else from its keeper.
///
/// The inner error says why this node could not restore it.
pub(crate) async fn assemble(
    agent: &Agent,
    order: &Signed<Order>,
    from: &Resumption,
    (cache, urgency): (&Cache, Urgency),
) -> Result<Result<Assembly, String>, FileError> {
    let (job, index) = (order.attempt.job, from.index);
    let keeper = Contact { id: NodeId(order.signer()), addresses: Vec::new() };
    let (mut assembly, mut failure) = (None, FileError::Missing(index));
    for (contact, number) in from.holder.clone().into_iter().chain([(keeper, 0)]) {
        let attempt = AttemptId { job, number };
        let request =
            &|digests| Opening::Pieces { attempt, index, digests, warrant: Some(order.clone()) };
        let source = Source { agent, job, node: contact.id, urgency, takes_turns: false, request };
        match draw_on(&source, contact, (cache, index), &mut assembly).await {
            Ok(drawn) => return Ok(drawn),
            Err(error) => failure = error,
        }
    }
    // A keeper that has yet to copy it will find out what has become of it.
    match from.holder.is_some() && failure.is_damage() {
        true => Err(FileError::Transfer(io::Error::other(failure))),
        false => Err(failure),
    }
}

/// What has come stays in `assembly`, for the next source to add to.
async fn draw_on(
    source: &Source<'_>,
    contact: Contact,
    (cache, index): (&Cache, Digest),
    assembly: &mut Option<Assembly>,
) -> Result<Result<Assembly, String>, FileError> {
    // This dials it, if need be, at the addresses that the order gives.
    source
        .agent
        .node
        .open_at(contact, &(source.request)(Vec::new()))
        .await
        .map_err(FileError::Transfer)?;
    let mut pieces = match assembly.take() {
        Some(begun) => begun,
        None => {
            let (listed, cache) = (fetch_index(source, cache, index).await?, cache.clone());
            let begin = move || {
                // The index is the job's alone, and the cache is for all of its user's.
                let _ = std::fs::remove_file(cache.path(index));
                listed
                    .unmet()
                    .map_or_else(|| Assembly::new(listed, &cache).map(Ok), |why| Ok(Err(why)))
            };
            match blocking(begin).await? {
                Ok(begun) => begun,
                unfit => return Ok(unfit),
            }
        }
    };
    for wanted in pieces.missing().chunks(DIGESTS_PER_REQUEST) {
        let verdict;
        (verdict, pieces) = match source.open(wanted.to_vec(), pieces.index().size_of(wanted)).await
        {
            Ok(stream) => {
                read_off_loop(stream, move |arriving: &mut Arriving| {
                    (pieces.receive(arriving), pieces)
                })
                .await
            }
            Err(error) => (Err(error), pieces),
        };
        if let Err(error) = verdict {
            *assembly = Some(pieces);
            return Err(error);
        }
    }
    if !pieces.missing().is_empty() {
        *assembly = Some(pieces);
        return Err(FileError::Transfer(io::ErrorKind::UnexpectedEof.into()));
    }
    Ok(Ok(pieces))
}

async fn fetch_index(
    source: &Source<'_>,
    cache: &Cache,
    index: Digest,
) -> Result<Index, FileError> {
    source.fetch_missing(cache, vec![index], |_| Bytes::ZERO, &mut None).await?;
    let cache = cache.clone();
    blocking(move || Index::read(&cache, index)).await
}

fn with_pieces(store: &Cache, index: Digest) -> Vec<Digest> {
    let pieces = Index::read(store, index).map(|index| index.digests()).unwrap_or_default();
    [pieces, vec![index]].concat()
}

/// Pieces are for the job's keeper, for the node that handed it the job, and for whichever node that keeper
/// has ordered to resume from this very checkpoint.
pub(crate) async fn serve(
    agent: &Arc<Agent>,
    peer: NodeId,
    (attempt, index): (AttemptId, Digest),
    (digests, warrant): (Vec<Digest>, Option<Signed<Order>>),
    channel: Channel,
) -> io::Result<()> {
    let (me, now) = (agent.id(), agent.clock.now());
    let resumes = move |order: &Signed<Order>| {
        (order.node, order.attempt.job) == (peer, attempt.job)
            && order.spec.task.resume.as_ref().is_some_and(|from| from.index == index)
    };
    let warrant = warrant.filter(|order| resumes(order) && order.is_signed_by(order.signer()));
    let urgency = warrant
        .as_ref()
        .map_or(Urgency::Background, |order| order.deadline.map(|left| now + left).into());
    let rights = move |node: &Node| {
        let is_allowed_by =
            |keeper: NodeId| warrant.as_ref().is_some_and(|order| order.signer() == keeper.0);
        let keeper = node.contract(attempt).map(|contract| contract.agreement.keeper());
        let runs_it = |job: &sord_protocol::Job| {
            is_allowed_by(me) && job.placement().is_some_and(|it| it.contact.id == peer)
        };
        (
            keeper.is_some_and(|keeper| keeper == peer || is_allowed_by(keeper)),
            node.job(attempt.job).is_some_and(|job| runs_it(job) || job.origin() == Some(peer)),
        )
    };
    let (may_have_ours, may_have_copy) = agent.node.inspect(rights).await;
    let (folder, channel) = (agent.runner.folder(attempt), paced(agent, peer, channel, urgency));
    match blocking(move || Snapshot::find(&folder, index).filter(|_| may_have_ours)).await {
        Some(snapshot) => write_off_loop(channel, move |sink| snapshot.send(&digests, sink)).await,
        None if may_have_copy => {
            write_bundle(agent.checkpoints.of(attempt.job), digests, channel).await
        }
        // Each piece then comes empty, which tells the keeper that asking again is no use.
        None if may_have_ours => {
            write_off_loop(channel, move |sink| sord_runner::bundle::send_none(&digests, sink))
                .await
        }
        None => Err(not_yours()),
    }
}
