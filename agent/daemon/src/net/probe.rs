//! Finding out how a peer sees this node: whether it can dial it, and what its clock says.

use std::{io, net::SocketAddr, time::Duration};

use futures::future::select_ok;
use serde::{Deserialize, Serialize};
use sord_trust::NodeId;
use tokio::{
    net::{TcpStream, UdpSocket},
    time::timeout,
};

use super::{
    Gate,
    address::unspecified,
    framing::{self, Channel},
};
use crate::{clock::unix_now, random::random};

/// Long enough for TCP to repeat a first packet that was lost.
const KNOCKING: Duration = Duration::from_millis(1500);

#[derive(Debug, Clone)]
pub(crate) struct Sight {
    /// The seconds by which this node's clock is ahead of the peer's.
    pub(crate) ahead: f64,
    pub(crate) reach: Reach,
    /// Whether the peer itself cannot be dialled, and was reached only as both dialled at once.
    pub(crate) is_walled_in: bool,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Reach {
    pub(crate) udp: bool,
    pub(crate) tcp: bool,
}

/// On a stream that was opened for it.
pub(crate) async fn ask(mut channel: Channel) -> io::Result<Sight> {
    let exchange = async {
        let asked = unix_now();
        let theirs: Duration = framing::receive(&mut channel).await?;
        let ours = (asked + unix_now()) / 2;
        let (reach, is_walled_in) = framing::receive(&mut channel).await?;
        Ok(Sight { ahead: ours.as_secs_f64() - theirs.as_secs_f64(), reach, is_walled_in })
    };
    timeout(3 * KNOCKING, exchange).await?
}

pub(crate) async fn answer(channel: &mut Channel, gate: &Gate, asker: NodeId) -> io::Result<()> {
    let tried = gate.sockets_of(asker);
    framing::send(channel, &unix_now()).await?;
    let (udp, tcp) = tokio::join!(any(&tried, knock_by_udp), any(&tried, TcpStream::connect));
    let is_walled_in = gate.state().is_walled_in;
    framing::send(channel, &(Reach { udp, tcp }, is_walled_in)).await
}

async fn any<T, F>(addresses: &[SocketAddr], knock: impl Fn(SocketAddr) -> F) -> bool
where
    F: Future<Output = io::Result<T>>,
{
    let knocks = addresses.iter().map(|address| Box::pin(knock(*address)));
    !addresses.is_empty() && matches!(timeout(KNOCKING, select_ok(knocks)).await, Ok(Ok(_)))
}

/// A QUIC server answers a packet of a reserved version with the versions that it has (RFC 9000,
/// section 6). This comes from a new port, which no firewall takes for part of an open connection.
async fn knock_by_udp(address: SocketAddr) -> io::Result<()> {
    const LONG_HEADER: [u8; 5] = [0xc0, 0x1a, 0x2a, 0x3a, 0x4a];
    const SMALLEST_PACKET: usize = 1200;
    let id = random::<8>();
    let mut packet = [&LONG_HEADER[..], &[8], &id, &[8], &id].concat();
    packet.resize(SMALLEST_PACKET, 0);

    let socket = UdpSocket::bind(unspecified(address)).await?;
    socket.connect(address).await?;
    loop {
        socket.send(&packet).await?;
        if let Ok(answer) = timeout(KNOCKING / 5, socket.recv(&mut [0; 64])).await {
            return answer.map(drop);
        }
    }
}
