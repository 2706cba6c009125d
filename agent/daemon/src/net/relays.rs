//! Being reachable through others. Every member that can be dialled is willing to be a relay.
//!
//! A member asks each peer that it dials to dial it back. One that cannot is beyond some wall and
//! can itself be reached, so it is taken as a relay. So is one that offers itself as the junction
//! of two networks, between which there may be no route.

use std::{
    collections::HashMap,
    time::{Duration, Instant},
};

use futures::{FutureExt, StreamExt, future::BoxFuture, stream::FuturesUnordered};
use libp2p::core::transport::ListenerId;
use sord_trust::NodeId;
use tokio::sync::oneshot;

use super::{Opener, Opening, Route, framing, gate::MOST_RELAYS, probe};

/// For each reason, so that one may fail.
const WANTED: usize = MOST_RELAYS / 2;
/// A peer that could dial this node is not asked again for this long.
const TRUSTED: Duration = Duration::from_secs(600);

#[derive(Default)]
pub(super) struct Relays {
    held: HashMap<ListenerId, Relay>,
    asked: HashMap<NodeId, Instant>,
    probes: FuturesUnordered<BoxFuture<'static, Option<Route>>>,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Reason {
    Wall,
    Junction,
}

struct Relay {
    route: Route,
    reason: Reason,
    has_agreed: bool,
}

impl Relays {
    /// Asks the relay that `route` leads through, if that is worth it, on the stream that the
    /// opener is given.
    pub(super) fn probe(&mut self, route: Route) -> Option<Opener> {
        self.asked.retain(|_, at| at.elapsed() < TRUSTED);
        let is_worth_it =
            |node: &_| self.wants(route, Reason::Wall) && !self.asked.contains_key(node);
        self.asked.insert(route.relay.filter(is_worth_it)?, Instant::now());
        let (opener, opened) = oneshot::channel();
        let probe = async move {
            let mut channel = opened.await.ok()?;
            framing::send(&mut channel, &Opening::Probe).await.ok()?;
            let sight = probe::ask(channel).await.ok()?;
            (!sight.reach.udp && !sight.reach.tcp && !sight.is_walled_in).then_some(route)
        };
        self.probes.push(probe.boxed());
        Some(opener)
    }

    /// The next peer that proves to be beyond a wall. Nothing is lost if the future is dropped.
    pub(super) async fn beyond_a_wall(&mut self) -> Route {
        loop {
            match self.probes.next().await {
                Some(Some(route)) => return route,
                Some(None) => {}
                None => std::future::pending().await,
            }
        }
    }

    pub(super) fn wants(&self, route: Route, reason: Reason) -> bool {
        self.held.values().filter(|held| held.reason == reason).count() < WANTED
            && self.held.values().all(|held| held.route.relay != route.relay)
    }

    pub(super) fn request(&mut self, listener: ListenerId, route: Route, reason: Reason) {
        self.held.insert(listener, Relay { route, reason, has_agreed: false });
    }

    pub(super) fn confirm(&mut self, listener: ListenerId) {
        self.held.entry(listener).and_modify(|relay| relay.has_agreed = true);
    }

    /// Says whether it had agreed. Then every peer is worth asking again.
    pub(super) fn lose(&mut self, listener: ListenerId) -> bool {
        let had_agreed = self.held.remove(&listener).is_some_and(|relay| relay.has_agreed);
        if had_agreed {
            self.asked.clear();
        }
        had_agreed
    }

    /// A peer that comes back may be wanted as a relay again.
    pub(super) fn forget(&mut self, node: NodeId) {
        self.asked.remove(&node);
    }

    pub(super) fn routes(&self) -> Vec<Route> {
        let agreed = self.held.values().filter(|relay| relay.has_agreed);
        let mut routes: Vec<Route> = agreed.map(|relay| relay.route).collect();
        routes.sort();
        routes
    }
}
