//! Keeping a gateway's policy, and what it shows of its domain, up to date.

use std::{
    os::unix::fs::MetadataExt,
    path::Path,
    sync::Arc,
    time::{Duration, Instant},
};

use sord_protocol::{Gateway, Input, Lending};
use tokio::{
    sync::watch,
    time::{sleep, timeout},
};

use crate::{
    GatewaySettings,
    agent::Agent,
    agent::beyond::{Crossing, Fault},
    blocking::blocking,
    clock::Clock,
    windows,
};

const TICK: Duration = Duration::from_millis(500);
/// The policy's hours are worked out again, and the domain is counted again, at least this often.
const REFRESH: Duration = Duration::from_secs(60);

/// Tells one version of a file from the next.
pub(crate) type Stamp = Option<(u64, u64, i64, i64)>;

/// Passes each new policy to a gateway's node.
pub(crate) async fn keep_lending(agent: Arc<Agent>, mut gateway: watch::Receiver<Gateway>) {
    while gateway.changed().await.is_ok() {
        let lending = gateway.borrow_and_update().lending.clone();
        agent.node.input(Input::Lending(lending)).await;
    }
}

pub(crate) async fn keep_reading(
    own: &GatewaySettings,
    mut read: Stamp,
    (gateway, fault): (&watch::Sender<Gateway>, &Fault),
    clock: Clock,
) -> ! {
    let mut refreshed = Instant::now();
    loop {
        sleep(TICK).await;
        let (path, read_policy) = (own.policy.clone(), own.read_policy);
        let news = blocking(move || {
            Some(stamp(&path)).filter(|now| *now != read).map(|now| (now, read_policy(&path)))
        })
        .await;
        let lending = match news {
            Some((now, Ok(lending))) => {
                tracing::info!(file = %own.policy.display(), "a new policy is in force");
                (read, *fault.lock()) = (now, None);
                lending
            }
            Some((now, Err(why))) => {
                tracing::error!(%why, "the policy's file is faulty, so the old policy stays in force");
                (read, *fault.lock()) = (now, Some(why));
                continue;
            }
            None if refreshed.elapsed() < REFRESH => continue,
            None => Lending::clone(&gateway.borrow().lending),
        };
        refreshed = Instant::now();
        gateway.send_modify(|gateway| gateway.lending = timed(&lending, clock));
    }
}

/// Counts the domain whenever the policy is renewed, or the gateway's neighbours have changed.
pub(crate) async fn keep_publishing(domain: &Agent, upward: &Crossing) -> ! {
    let Some(outer) = upward.other().await else { std::future::pending().await };
    let (mut gateway, mut published, mut neighbours) = (upward.gateway.clone(), None, Vec::new());
    gateway.mark_changed();
    loop {
        let cards = |node: &sord_protocol::Node| {
            node.neighbours().into_iter().map(|it| it.card).collect::<Vec<_>>()
        };
        let earlier = std::mem::replace(&mut neighbours, domain.node.inspect(cards).await);
        if earlier != neighbours || gateway.has_changed().unwrap_or(false) {
            let census = domain.census().await;
            let front = gateway.borrow_and_update().lending.front(&census);
            if published.as_ref() != Some(&front) {
                outer.node.input(Input::Front(published.insert(front).clone())).await;
            }
        }
        let _ = timeout(4 * TICK, gateway.clone().changed()).await;
    }
}

pub(crate) fn timed(lending: &Lending, clock: Clock) -> Arc<Lending> {
    let mut lending = lending.clone();
    lending
        .grants
        .iter_mut()
        .for_each(|grant| grant.closures = windows::closures(&grant.hours, clock));
    lending.into()
}

pub(crate) fn stamp(path: &Path) -> Stamp {
    path.metadata().ok().map(|it| (it.ino(), it.len(), it.ctime(), it.ctime_nsec()))
}
