//! A libp2p behaviour that opens and accepts plain streams, and does nothing else.

use std::{
    collections::VecDeque,
    task::{Context, Poll},
};

use libp2p::{
    Multiaddr, PeerId, Stream, StreamProtocol,
    core::{Endpoint, transport::PortUse, upgrade::ReadyUpgrade},
    swarm::{
        ConnectionDenied, ConnectionHandler, ConnectionHandlerEvent, ConnectionId, FromSwarm,
        NetworkBehaviour, NotifyHandler, SubstreamProtocol, ToSwarm, handler::ConnectionEvent,
    },
};
use tokio::sync::oneshot;
use tokio_util::compat::FuturesAsyncReadCompatExt;

use super::framing::Channel;

const PROTOCOL: StreamProtocol = StreamProtocol::new("/sord/1");

/// Gets the stream, or is dropped if there can be none.
pub(crate) type Opener = oneshot::Sender<Channel>;

/// The swarm polls it after every call, so it needs no waker.
#[derive(Default)]
pub(super) struct Streams {
    events: VecDeque<ToSwarm<(PeerId, Stream), Opener>>,
}

#[derive(Default)]
pub(super) struct Handler {
    events: VecDeque<ConnectionHandlerEvent<ReadyUpgrade<StreamProtocol>, Opener, Stream>>,
}

impl Streams {
    pub(super) fn open(&mut self, peer_id: PeerId, connection: ConnectionId, opener: Opener) {
        self.events.push_back(ToSwarm::NotifyHandler {
            peer_id,
            handler: NotifyHandler::One(connection),
            event: opener,
        });
    }
}

impl NetworkBehaviour for Streams {
    type ConnectionHandler = Handler;
    type ToSwarm = (PeerId, Stream);

    fn handle_established_inbound_connection(
        &mut self,
        _: ConnectionId,
        _: PeerId,
        _: &Multiaddr,
        _: &Multiaddr,
    ) -> Result<Handler, ConnectionDenied> {
        Ok(Handler::default())
    }

    fn handle_established_outbound_connection(
        &mut self,
        _: ConnectionId,
        _: PeerId,
        _: &Multiaddr,
        _: Endpoint,
        _: PortUse,
    ) -> Result<Handler, ConnectionDenied> {
        Ok(Handler::default())
    }

    fn on_swarm_event(&mut self, _: FromSwarm<'_>) {}

    fn on_connection_handler_event(&mut self, peer: PeerId, _: ConnectionId, stream: Stream) {
        self.events.push_back(ToSwarm::GenerateEvent((peer, stream)));
    }

    fn poll(&mut self, _: &mut Context<'_>) -> Poll<ToSwarm<Self::ToSwarm, Opener>> {
        self.events.pop_front().map_or(Poll::Pending, Poll::Ready)
    }
}

impl ConnectionHandler for Handler {
    type FromBehaviour = Opener;
    type ToBehaviour = Stream;
    type InboundProtocol = ReadyUpgrade<StreamProtocol>;
    type OutboundProtocol = ReadyUpgrade<StreamProtocol>;
    type InboundOpenInfo = ();
    type OutboundOpenInfo = Opener;

    fn listen_protocol(&self) -> SubstreamProtocol<Self::InboundProtocol> {
        SubstreamProtocol::new(ReadyUpgrade::new(PROTOCOL), ())
    }

    fn on_behaviour_event(&mut self, opener: Opener) {
        let protocol = SubstreamProtocol::new(ReadyUpgrade::new(PROTOCOL), opener);
        self.events.push_back(ConnectionHandlerEvent::OutboundSubstreamRequest { protocol });
    }

    fn on_connection_event(
        &mut self,
        event: ConnectionEvent<'_, Self::InboundProtocol, Self::OutboundProtocol, (), Opener>,
    ) {
        match event {
            ConnectionEvent::FullyNegotiatedInbound(inbound) => {
                self.events.push_back(ConnectionHandlerEvent::NotifyBehaviour(inbound.protocol));
            }
            ConnectionEvent::FullyNegotiatedOutbound(outbound) => {
                _ = outbound.info.send(Box::new(outbound.protocol.compat()))
            }
            _ => {}
        }
    }

    fn poll(
        &mut self,
        _: &mut Context<'_>,
    ) -> Poll<ConnectionHandlerEvent<Self::OutboundProtocol, Opener, Stream>> {
        self.events.pop_front().map_or(Poll::Pending, Poll::Ready)
    }
}
