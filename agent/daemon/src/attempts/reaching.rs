//! Whether a job's own connections could get from this node to another, and at which address.

use std::{
    net::{IpAddr, Ipv4Addr, SocketAddr},
    time::Duration,
};

use futures::future::select_ok;
use sord_protocol::Contact;
use tokio::{
    net::TcpStream,
    time::{sleep, timeout},
};

use crate::{agent::Agent, net::Route};

const PATIENCE: Duration = Duration::from_secs(3);
/// An agent that is being restarted refuses for a moment.
const PAUSE: Duration = Duration::from_millis(250);

/// It calls the other agent's TCP port, since a job gets nothing of the pool's relays.
pub(super) async fn reach(agent: &Agent, Contact { id, addresses }: &Contact) -> Option<IpAddr> {
    if *id == agent.id() {
        return Some(
            Some(agent.listen.ip())
                .filter(|ip| !ip.is_unspecified())
                .unwrap_or(Ipv4Addr::LOCALHOST.into()),
        );
    }
    let id = *id;
    let known = agent.node.inspect(move |node| node.addresses_of(id)).await;
    let mut sockets: Vec<_> =
        known.iter().chain(addresses).filter_map(|it| Route::decode(it)?.direct()).collect();
    sockets.sort();
    sockets.dedup();
    // Many machines have a bridge with the same address, where this agent would answer itself.
    let is_own = |call: &TcpStream, to: SocketAddr| {
        to.port() == agent.listen.port()
            && agent.listen.ip().is_unspecified()
            && call.local_addr().is_ok_and(|from| from.ip() == to.ip())
    };
    let call = |socket: &SocketAddr| {
        let socket = *socket;
        Box::pin(async move {
            // Far more programs listen on IPv4 than on both.
            sleep(if socket.is_ipv6() { PAUSE / 2 } else { Duration::ZERO }).await;
            while !TcpStream::connect(socket).await.is_ok_and(|call| !is_own(&call, socket)) {
                sleep(PAUSE).await;
            }
            Ok::<_, ()>(socket.ip())
        })
    };
    let first = (!sockets.is_empty()).then(|| select_ok(sockets.iter().map(call)))?;
    Some(timeout(PATIENCE, first).await.ok()?.ok()?.0)
}
