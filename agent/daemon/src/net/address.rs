//! Between the protocol's ids and addresses, and libp2p's.

use std::{
    io,
    net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, TcpListener, UdpSocket},
};

use libp2p::{Multiaddr, PeerId, core::ConnectedPoint, identity, multiaddr::Protocol};
use serde::{Deserialize, Serialize};
use sord_protocol::Address;
use sord_trust::{NodeId, PublicKey};

/// With the one at which it was found and its relays, that is within what a directory keeps.
const MOST_TOLD: usize = 11;

/// An ed25519 peer id holds the key itself. One of any other kind is no node of ours.
pub(super) fn node_id(peer: PeerId) -> Option<NodeId> {
    let key = identity::PublicKey::try_decode_protobuf(peer.as_ref().digest()).ok()?;
    Some(NodeId(PublicKey(key.try_into_ed25519().ok()?.to_bytes())))
}

pub(super) fn peer_id(node: NodeId) -> Option<PeerId> {
    let key = identity::ed25519::PublicKey::try_from_bytes(&node.0.0).ok()?;
    Some(identity::PublicKey::from(key).to_peer_id())
}

/// One way to a node: its own socket, or that of a relay which it keeps a connection to.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct Route {
    pub(crate) relay: Option<NodeId>,
    pub(crate) socket: SocketAddr,
}

impl Route {
    pub(crate) fn decode(address: &Address) -> Option<Self> {
        Self::of(&Multiaddr::try_from(address.0.clone()).ok()?)
    }

    pub(crate) fn encode(self) -> Address {
        Address(self.first().to_vec())
    }

    pub(crate) fn direct(self) -> Option<SocketAddr> {
        self.relay.is_none().then_some(self.socket)
    }

    pub(super) fn of(address: &Multiaddr) -> Option<Self> {
        let mut parts = address.iter();
        let ip: IpAddr = match parts.next()? {
            Protocol::Ip4(ip) => ip.into(),
            Protocol::Ip6(ip) => ip.into(),
            _ => return None,
        };
        let (Protocol::Udp(port) | Protocol::Tcp(port)) = parts.next()? else { return None };
        let relay = match address.iter().any(|part| part == Protocol::P2pCircuit) {
            true => Some(parts.find_map(|part| match part {
                Protocol::P2p(peer) => node_id(peer),
                _ => None,
            })?),
            false => None,
        };
        Some(Self { relay, socket: (ip, port).into() })
    }

    /// A node listens on one port, for QUIC and for TCP. One circuit through a relay is enough.
    pub(super) fn transports(self) -> impl Iterator<Item = Multiaddr> {
        let tcp = |it: SocketAddr| Multiaddr::from(it.ip()).with(Protocol::Tcp(it.port()));
        [self.first()].into_iter().chain(self.direct().map(tcp))
    }

    fn first(self) -> Multiaddr {
        let udp = Multiaddr::from(self.socket.ip()).with(Protocol::Udp(self.socket.port()));
        let quic = udp.with(Protocol::QuicV1);
        match self.relay.and_then(peer_id) {
            Some(relay) => quic.with(Protocol::P2p(relay)).with(Protocol::P2pCircuit),
            None => quic,
        }
    }
}

impl From<SocketAddr> for Route {
    fn from(socket: SocketAddr) -> Self {
        Self { relay: None, socket }
    }
}

/// Every address of one family stands for every address of the other too, where that works.
pub(super) fn counterpart(address: SocketAddr) -> Option<SocketAddr> {
    let other: IpAddr = match address.ip() {
        ip if !ip.is_unspecified() => return None,
        IpAddr::V4(_) => Ipv6Addr::UNSPECIFIED.into(),
        IpAddr::V6(_) => Ipv4Addr::UNSPECIFIED.into(),
    };
    Some(Claim::new((other, address.port()).into(), None).ok()?.address)
}

/// Those of its own addresses that a node tells of. Loopback is worth it only if there is nothing
/// else, and one that is local to a link means nothing without the name of the dialler's interface.
pub(super) fn worth_telling(listening: &[SocketAddr]) -> Vec<SocketAddr> {
    let is_link_local =
        |it: &SocketAddr| matches!(it.ip(), IpAddr::V6(ip) if ip.is_unicast_link_local());
    let usable = listening.iter().copied().filter(|address| !is_link_local(address));
    let (loopback, others): (Vec<_>, Vec<_>) = usable.partition(|it| it.ip().is_loopback());
    let (mut v4, mut v6): (Vec<_>, Vec<_>) = others.into_iter().partition(SocketAddr::is_ipv4);
    v4.truncate(MOST_TOLD - v6.len().min(2));
    v6.truncate(MOST_TOLD - v4.len());
    Some([v4, v6].concat()).filter(|told| !told.is_empty()).unwrap_or(loopback)
}

/// Where a peer can be dialled: first where it was really found, then where it says.
pub(super) fn reachable(mut told: Vec<SocketAddr>, endpoint: &ConnectedPoint) -> Vec<SocketAddr> {
    told.truncate(MOST_TOLD);
    let seen = Route::of(endpoint.get_remote_address()).filter(|_| !endpoint.is_relayed());
    let Some(Route { socket: mut seen, .. }) = seen else { return told };
    if let (false, Some(listening)) = (endpoint.is_dialer(), told.first()) {
        seen.set_port(listening.port());
    }
    told.retain(|it| *it != seen && (seen.ip().is_loopback() || !it.ip().is_loopback()));
    told.insert(0, seen);
    told
}

/// The address of this machine's by which it reaches a peer. One that has both families is taken
/// to be on the side of its IPv4 address, so nothing is said if it was reached by the other.
pub(super) fn side_of(routes: &[Route]) -> Option<IpAddr> {
    let seen = routes.first()?.socket;
    let has_ipv4 = routes.iter().any(|route| route.direct().is_some_and(|it| it.is_ipv4()));
    let socket = UdpSocket::bind(unspecified(seen)).ok().filter(|_| seen.is_ipv4() || !has_ipv4)?;
    socket.connect(seen).ok()?;
    Some(socket.local_addr().ok()?.ip()).filter(|ip| !ip.is_loopback())
}

/// Any port of any address, in the same family.
pub(super) fn unspecified(like: SocketAddr) -> SocketAddr {
    let ip: IpAddr =
        if like.is_ipv4() { Ipv4Addr::UNSPECIFIED.into() } else { Ipv6Addr::UNSPECIFIED.into() };
    (ip, 0).into()
}

/// A port that is free for both transports, and is kept so until this is dropped.
///
/// libp2p's TCP listener shares its port with any other, so it cannot be left to find out.
#[derive(Debug)]
pub(crate) struct Claim {
    pub(crate) address: SocketAddr,
    _sockets: (UdpSocket, TcpListener),
}

impl Claim {
    /// If any port will do, the last one used is tried first, since that is where peers will look.
    pub(crate) fn new(wanted: SocketAddr, last_port: Option<u16>) -> io::Result<Self> {
        let try_port = |port| {
            let udp = UdpSocket::bind((wanted.ip(), port))?;
            let address = udp.local_addr()?;
            Ok(Self { address, _sockets: (udp, TcpListener::bind(address)?) })
        };
        match wanted.port() {
            0 => last_port
                .into_iter()
                .chain([0; 8])
                .find_map(|port| try_port(port).ok())
                .map_or_else(|| try_port(0), Ok),
            port => try_port(port),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::random::new_key;

    #[test]
    fn a_route_survives_being_an_address() {
        for relay in [None, Some(NodeId::of(&new_key()))] {
            for socket in ["10.0.0.1:7673", "[fd00::1]:9"] {
                let route = Route { relay, socket: socket.parse().unwrap() };
                assert_eq!(Route::decode(&route.encode()), Some(route));
            }
        }
    }

    #[test]
    fn nobody_else_gets_a_port_that_is_claimed() {
        let claim = Claim::new("127.0.0.1:0".parse().unwrap(), None).unwrap();
        assert!(
            UdpSocket::bind(claim.address).is_err() && TcpListener::bind(claim.address).is_err()
        );
    }

    #[test]
    fn a_host_with_many_interfaces_still_tells_of_both_families() {
        let bridges = (0..40).map(|bridge| format!("172.17.{bridge}.1:1"));
        let others = ["127.0.0.1:1", "[fe80::1]:1", "[fd00::1]:1"].map(String::from);
        let all: Vec<SocketAddr> = bridges.chain(others).map(|it| it.parse().unwrap()).collect();
        assert_eq!(worth_telling(&all), [&all[..MOST_TOLD - 1], &all[42..]].concat());
        assert_eq!(worth_telling(&all[40..42]), [all[40]]);
    }
}
