//! Finding the pool: a first member to countersign an invitation, and a way back in when alone.

use std::{collections::BTreeMap, net::SocketAddr, time::Duration};

use sord_protocol::Input;
use sord_trust::{Certificate, Rejection};
use tokio::time::{Instant, interval, sleep, timeout};

use crate::{
    Error,
    handle::Handle,
    net::{Credentials, Event, Gate, Network},
};

/// Addresses at which some member may be: the invitation's, and those of `--peer`.
#[derive(Debug, Clone)]
pub(crate) struct Seeds {
    pub(crate) addresses: Vec<SocketAddr>,
    pub(crate) hosts: Vec<String>,
}

impl Seeds {
    /// Knocks often while the node is alone, and now and then anyway, which joins two parts of a pool
    /// that have never met.
    pub(crate) async fn keep_knocking(self, node: Handle) {
        const IN_COMPANY: Duration = Duration::from_secs(300);
        let (mut pause, mut knocked) = (Duration::from_millis(500), None::<Instant>);
        loop {
            let alone = node
                .inspect(|node| node.neighbours().iter().all(|neighbour| neighbour.suspect))
                .await;
            if alone || knocked.is_none_or(|at| at.elapsed() > IN_COMPANY) {
                knocked = Some(Instant::now());
                for address in self.resolve().await {
                    node.knock(address).await;
                }
            }
            sleep(pause).await;
            pause = (pause * 2).min(Duration::from_secs(10));
        }
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.addresses.is_empty() && self.hosts.is_empty()
    }

    async fn resolve(&self) -> Vec<SocketAddr> {
        let mut addresses = self.addresses.clone();
        for host in &self.hosts {
            match timeout(Duration::from_secs(3), tokio::net::lookup_host(host))
                .await
                .unwrap_or_else(|e| Err(e.into()))
            {
                Ok(found) => addresses.extend(found),
                Err(error) => tracing::warn!(host, %error, "cannot look up a peer"),
            }
        }
        addresses
    }
}

/// Presents the invitation to whoever can be found, until one member admits this node or refuses it.
/// `explain` is told why that has not happened yet.
pub(crate) async fn enrol(
    network: &mut Network,
    gate: &Gate,
    seeds: &Seeds,
    explain: impl Fn(String),
) -> Result<Certificate, Error> {
    let mut discovered = BTreeMap::new();
    let mut early = Vec::new();
    let (mut rounds, mut other_pool) = (0_u32, false);
    let mut tick = interval(Duration::from_secs(2));
    loop {
        if let Credentials::Certificate(certificate) = &gate.state().credentials {
            network.defer(
                early
                    .into_iter()
                    .chain(discovered.into_values().map(Input::Discovered).map(Event::Input))
                    .collect(),
            );
            return Ok(certificate.clone());
        }
        tokio::select! {
            event = network.next() => match event {
                Event::Input(Input::Discovered(contact)) => {
                    network.dial(contact.clone());
                    discovered.insert(contact.id, contact);
                }
                Event::Refused(Rejection::OtherPool) => other_pool = true,
                Event::Refused(rejection) => return Err(Error::Rejected(rejection)),
                Event::Input(Input::Disconnected(_)) => {}
                event => early.push(event),
            },
            _ = tick.tick() => {
                let tried = seeds.resolve().await;
                tried.iter().for_each(|address| network.knock(*address));
                discovered.values().for_each(|contact| network.dial(contact.clone()));
                let why = not_yet(&tried, other_pool);
                if rounds % 30 == 2 {
                    tracing::warn!("{why}");
                }
                explain(why);
                rounds += 1;
            }
        }
    }
}

fn not_yet(tried: &[SocketAddr], other_pool: bool) -> String {
    let places: Vec<String> =
        tried.iter().map(ToString::to_string).chain(["the local network".into()]).collect();
    let seen = if other_pool { " (only nodes of another pool have)" } else { "" };
    format!(
        "no member of the pool has answered at {}{seen}; check that one is running and that its port is \
         open, or name one with --peer",
        places.join(" or ")
    )
}
