//! The files of a workflow's tasks, on their way from a node that has them to one that needs them.

use std::{
    collections::{BTreeMap, BTreeSet},
    io,
    time::{Duration, Instant},
};

use futures::{StreamExt, stream};
use sord_profiles::Bytes;
use sord_protocol::{Contact, Digest, Ending, Input, JobId, Part, Supply, User};
use sord_runner::{Cache, FileError};
use sord_trust::{NodeId, Role, Standing};
use tokio_util::io::InspectWriter;

use super::{
    conveyor::write_bundle,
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

const HOLDERS_AT_ONCE: usize = 8;
/// An agent that is being restarted is back within these pauses.
const PAUSES: [Duration; 2] = [Duration::from_millis(300), Duration::from_secs(1)];

struct Errand<'a> {
    agent: &'a Agent,
    part: &'a Part,
    user: &'a User,
    job: JobId,
    urgency: Urgency,
}

/// Brings all of a task's supplies to its user's cache. The inner error names one that no node would give.
pub(crate) async fn fetch(
    agent: &Agent,
    (job, urgency): (JobId, Urgency),
    user: &User,
    part: &Part,
) -> Result<Result<(), Ending>, FileError> {
    let errand = Errand { agent, part, user, job, urgency };
    let (began, mut wanted, mut pauses) =
        (Instant::now(), part.supplies.clone(), PAUSES.into_iter());
    loop {
        let mut silent = Vec::new();
        for choice in 0..wanted.iter().map(|supply| supply.from.len()).max().unwrap_or(0) {
            wanted = errand.try_holders(wanted, choice, &mut silent).await?;
        }
        let Some(Supply { task, .. }) = wanted.first() else { return Ok(Ok(())) };
        match pauses.next().filter(|_| !silent.is_empty() && began.elapsed() < PAUSES[1]) {
            Some(pause) => tokio::time::sleep(pause).await,
            None => return Ok(Err(Ending::Unsupplied { task: *task, silent })),
        }
    }
}

/// They are for members, which could as well have them by ordering a job in their user's name.
pub(crate) async fn serve(
    agent: &Agent,
    peer: &Standing,
    (workflow, user): (JobId, User),
    digests: Vec<Digest>,
    channel: Channel,
) -> io::Result<()> {
    let (owner, borrower, loans) = (user.clone(), user.clone(), agent.loans.clone());
    let is_kept = agent
        .node
        .inspect(move |node| node.job(workflow).is_some_and(|job| job.spec.user == owner))
        .await;
    if peer.role == Role::Client {
        return Err(not_yours());
    }
    let (channel, count) =
        (paced(agent, peer.node, channel, Urgency::Whenever), |bytes: &[u8]| {
            agent.metrics.supplied.inc_by(bytes.len() as u64)
        });
    match is_kept || blocking(move || loans.has(workflow, &borrower)).await {
        true => {
            write_bundle(agent.pool.cache(&user), digests, InspectWriter::new(channel, count)).await
        }
        // Each then comes empty, which tells the other node that asking again is no use.
        false => {
            super::conveyor::write_off_loop(channel, move |sink| {
                sord_runner::bundle::send_none(&digests, sink)
            })
            .await
        }
    }
}

impl Errand<'_> {
    /// Asks each supply's holder of this choice, and gives those that are still wanted.
    async fn try_holders(
        &self,
        wanted: Vec<Supply>,
        choice: usize,
        silent: &mut Vec<NodeId>,
    ) -> Result<Vec<Supply>, FileError> {
        let mut by_holder: BTreeMap<usize, Vec<Digest>> = BTreeMap::new();
        for (supply, place) in
            wanted.iter().filter_map(|supply| Some((supply, supply.from.get(choice)?)))
        {
            by_holder.entry(usize::from(*place)).or_default().push(supply.product.list);
        }
        let holders = by_holder
            .into_iter()
            .filter_map(|(place, lists)| Some((self.part.holders.get(place)?.clone(), lists)));
        let tries: Vec<_> = holders.map(|(holder, lists)| self.draw_on(holder, lists)).collect();
        for (holder, verdict) in
            stream::iter(tries).buffer_unordered(HOLDERS_AT_ONCE).collect::<Vec<_>>().await
        {
            match verdict {
                Err(FileError::Transfer(_)) => silent.push(holder),
                Err(error @ FileError::Disk { .. }) => return Err(error),
                _ => {}
            }
        }
        let cache = self.agent.pool.cache(self.user);
        Ok(blocking(move || {
            wanted.into_iter().filter(|supply| !is_whole(&cache, supply.product.list)).collect()
        })
        .await)
    }

    async fn draw_on(
        &self,
        holder: Contact,
        lists: Vec<Digest>,
    ) -> (NodeId, Result<(), FileError>) {
        let (&Self { agent, job, urgency, .. }, node) = (self, holder.id);
        if node != agent.id() {
            agent.node.input(Input::Discovered(holder)).await;
        }
        let request = &|digests| Opening::Supplies {
            workflow: self.part.workflow,
            user: self.user.clone(),
            digests,
        };
        let (source, cache) = (
            Source { agent, job, node, urgency, takes_turns: true, request },
            agent.pool.cache(self.user),
        );
        // What is damaged there costs none of the rest.
        let unless_damaged = |verdict: Result<(), FileError>| {
            verdict.or_else(|error| if error.is_damage() { Ok(()) } else { Err(error) })
        };
        let fetch = async {
            unless_damaged(
                source.fetch_missing(&cache, lists.clone(), |_| Bytes::ZERO, &mut None).await,
            )?;
            let reader = cache.clone();
            let sizes = blocking(move || sizes(&reader, &lists)).await;
            for digests in Vec::from_iter(sizes.keys().copied()).chunks(DIGESTS_PER_REQUEST) {
                let size_of = |missing: &[Digest]| missing.iter().map(|digest| sizes[digest]).sum();
                unless_damaged(
                    source.fetch_missing(&cache, digests.to_vec(), size_of, &mut None).await,
                )?;
            }
            Ok(())
        };
        (node, fetch.await)
    }
}

/// Of all the files on those of these lists that are here.
fn sizes(cache: &Cache, lists: &[Digest]) -> BTreeMap<Digest, Bytes> {
    let manifests: Vec<_> =
        BTreeSet::from_iter(lists).into_iter().flat_map(|list| cache.manifest(*list)).collect();
    let kinds = manifests.iter().flat_map(|manifest| manifest.entries()).map(|entry| &entry.kind);
    kinds.filter_map(|kind| Some((kind.digest()?, kind.size()))).collect()
}

fn is_whole(cache: &Cache, list: Digest) -> bool {
    cache.manifest(list).is_ok_and(|manifest| cache.absent(manifest.digests()).is_empty())
}
