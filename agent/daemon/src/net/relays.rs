//! Being reachable through others, for a node that can only dial out.
//!
//! A member asks each peer that it dials to dial it back. One that cannot is beyond some firewall
//! and can itself be reached, so it is taken as a relay. Every member is willing to be one.

use std::{
    collections::HashMap,
    time::{Duration, Instant},
};

use futures::{FutureExt, StreamExt, future::BoxFuture, stream::FuturesUnordered};
use libp2p::core::transport::ListenerId;
use sord_trust::NodeId;
use tokio::sync::oneshot;

use super::{Opener, Opening, Route, framing, probe};

/// So that one may fail.
const WANTED: usize = 2;
/// A peer that could dial this node is not asked again for this long.
const TRUSTED: Duration = Duration::from_secs(600);

#[derive(Default)]
pub(super) struct Relays {
    /// With whether the relay has agreed.
    held: HashMap<ListenerId, (Route, bool)>,
    asked: HashMap<NodeId, Instant>,
    probes: FuturesUnordered<BoxFuture<'static, Option<Route>>>,
}

impl Relays {
    /// Asks the relay that `route` leads through, if that is worth it, on the stream that the
    /// opener is given.
    pub(super) fn probe(&mut self, route: Route) -> Option<Opener> {
        self.asked.retain(|_, at| at.elapsed() < TRUSTED);
        let node =
            route.relay.filter(|node| self.wants(route) && !self.asked.contains_key(node))?;
        self.asked.insert(node, Instant::now());
        let (opener, opened) = oneshot::channel();
        let probe = async move {
            let mut channel = opened.await.ok()?;
            framing::send(&mut channel, &Opening::Probe).await.ok()?;
            let reach = probe::ask(channel).await.ok()?.reach;
            (!reach.udp && !reach.tcp).then_some(route)
        };
        self.probes.push(probe.boxed());
        Some(opener)
    }

    /// The next relay that is called for. Nothing is lost if the future is dropped.
    pub(super) async fn called_for(&mut self) -> Route {
        loop {
            match self.probes.next().await {
                Some(Some(route)) if self.wants(route) => return route,
                Some(_) => {}
                None => std::future::pending().await,
            }
        }
    }

    pub(super) fn request(&mut self, listener: ListenerId, route: Route) {
        self.held.insert(listener, (route, false));
    }

    pub(super) fn confirm(&mut self, listener: ListenerId) {
        self.held.entry(listener).and_modify(|(_, agreed)| *agreed = true);
    }

    /// Says whether it had agreed. Then every peer is worth asking again.
    pub(super) fn lose(&mut self, listener: ListenerId) -> bool {
        let had_agreed = self.held.remove(&listener).is_some_and(|(_, agreed)| agreed);
        if had_agreed {
            self.asked.clear();
        }
        had_agreed
    }

    /// A peer that is gone may be another by the time that it is back.
    pub(super) fn forget(&mut self, node: NodeId) {
        if !self.held.is_empty() {
            self.asked.remove(&node);
        }
    }

    pub(super) fn routes(&self) -> Vec<Route> {
        let agreed = self.held.values().filter(|(_, agreed)| *agreed);
        let mut routes: Vec<Route> = agreed.map(|(route, _)| *route).collect();
        routes.sort();
        routes
    }

    fn wants(&self, route: Route) -> bool {
        self.held.len() < WANTED && self.held.values().all(|(held, _)| held.relay != route.relay)
    }
}
