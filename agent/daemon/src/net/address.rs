//! Between the protocol's ids and addresses, and libp2p's.

use std::{
    io,
    net::{IpAddr, SocketAddr, TcpListener, UdpSocket},
};

use libp2p::{Multiaddr, PeerId, identity, multiaddr::Protocol};
use sord_protocol::Address;
use sord_trust::{NodeId, PublicKey};

/// An ed25519 peer id holds the key itself. One of any other kind is no node of ours.
pub(super) fn node_id(peer: PeerId) -> Option<NodeId> {
    let key = identity::PublicKey::try_decode_protobuf(peer.as_ref().digest()).ok()?;
    Some(NodeId(PublicKey(key.try_into_ed25519().ok()?.to_bytes())))
}

pub(super) fn peer_id(node: NodeId) -> Option<PeerId> {
    let key = identity::ed25519::PublicKey::try_from_bytes(&node.0.0).ok()?;
    Some(identity::PublicKey::from(key).to_peer_id())
}

/// A node listens on one port, for QUIC and for TCP.
pub(super) fn transports(socket: SocketAddr) -> [Multiaddr; 2] {
    let ip = Multiaddr::from(socket.ip());
    [
        ip.clone().with(Protocol::Udp(socket.port())).with(Protocol::QuicV1),
        ip.with(Protocol::Tcp(socket.port())),
    ]
}

pub(super) fn socket_of(address: &Multiaddr) -> Option<SocketAddr> {
    let mut parts = address.iter();
    let ip: IpAddr = match parts.next()? {
        Protocol::Ip4(ip) => ip.into(),
        Protocol::Ip6(ip) => ip.into(),
        _ => return None,
    };
    match parts.next()? {
        Protocol::Udp(port) | Protocol::Tcp(port) => Some((ip, port).into()),
        _ => None,
    }
}

pub(crate) fn encode(socket: SocketAddr) -> Address {
    let [quic, _] = transports(socket);
    Address(quic.to_vec())
}

pub(crate) fn decode(address: &Address) -> Option<SocketAddr> {
    socket_of(&Multiaddr::try_from(address.0.clone()).ok()?)
}

/// Finds a port that is free for both transports. If any will do, the last one used is tried first,
/// since that is where peers will look.
///
/// libp2p's TCP listener shares its port with any other, so it cannot be left to find out.
pub(crate) fn claim(wanted: SocketAddr, last_port: Option<u16>) -> io::Result<SocketAddr> {
    let try_port = |port| {
        let udp = UdpSocket::bind((wanted.ip(), port))?;
        TcpListener::bind(udp.local_addr()?)?.local_addr()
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
