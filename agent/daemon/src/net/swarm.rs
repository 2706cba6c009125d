//! libp2p's parts, and their settings.
#![expect(unreachable_code, reason = "the derived behaviour passes on events that cannot exist")]

use std::{
    io,
    num::{NonZeroU8, NonZeroUsize},
    sync::Arc,
    time::Duration,
};

use libp2p::{
    StreamProtocol, Swarm, Transport, connection_limits,
    core::{ConnectedPoint, muxing::StreamMuxerBox, transport::PortUse, upgrade::Version},
    gossipsub,
    identity::Keypair,
    kad, mdns, noise, quic, relay,
    swarm::{self, NetworkBehaviour, behaviour::toggle::Toggle},
    tcp, yamux,
};
use sord_trust::SecretKey;
use tokio::time::sleep;

use super::{gate::Gate, streams::Streams};

/// QUIC has this long to itself, so that TCP carries a connection only where UDP is blocked.
const TCP_HANDICAP: Duration = Duration::from_millis(700);

/// And TCP has a little longer, before a circuit through a relay is used.
const RELAY_HANDICAP: Duration = Duration::from_millis(900);

#[derive(NetworkBehaviour)]
pub(super) struct Behaviour {
    limits: connection_limits::Behaviour,
    pub(super) streams: Streams,
    pub(super) index: kad::Behaviour<kad::store::MemoryStore>,
    pub(super) notices: gossipsub::Behaviour,
    pub(super) relay: relay::Behaviour,
    relayed: relay::client::Behaviour,
    mdns: Toggle<mdns::tokio::Behaviour>,
}

pub(super) fn topic() -> gossipsub::IdentTopic {
    gossipsub::IdentTopic::new("sord/1/notices")
}

pub(super) fn build(
    key: &SecretKey,
    gate: Arc<Gate>,
    multicast: bool,
) -> io::Result<Swarm<Behaviour>> {
    let keypair = Keypair::ed25519_from_bytes(key.seed()).map_err(io::Error::other)?;
    let peer = keypair.public().to_peer_id();
    let tcp = tcp::tokio::Transport::new(tcp::Config::new().nodelay(true));
    let (circuits, relayed) = relay::client::new(peer);
    let streams = circuits
        .or_transport(tcp)
        .and_then(|stream, endpoint: ConnectedPoint| async move {
            match endpoint {
                ConnectedPoint::Dialer { .. } if endpoint.is_relayed() => {
                    sleep(RELAY_HANDICAP).await
                }
                ConnectedPoint::Dialer { port_use: PortUse::Reuse, .. } => {
                    sleep(TCP_HANDICAP).await
                }
                _ => {}
            }
            io::Result::Ok(stream)
        })
        .upgrade(Version::V1Lazy)
        .authenticate(noise::Config::new(&keypair).map_err(io::Error::other)?)
        .multiplex(yamux::Config::default())
        .timeout(Duration::from_secs(5))
        .boxed();
    let quic = quic::tokio::Transport::new(quic_config(&keypair))
        .map(|(peer, muxer), _| (peer, StreamMuxerBox::new(muxer)));
    let transport = streams
        .or_transport(quic.boxed())
        .and_then(move |either, endpoint| gate.check(either.into_inner(), endpoint))
        .boxed();

    let mdns = multicast
        .then(|| mdns::tokio::Behaviour::new(mdns::Config::default(), peer))
        .transpose()?;
    let limits = connection_limits::ConnectionLimits::default()
        .with_max_pending_incoming(Some(256))
        .with_max_established_per_peer(Some(8))
        .with_max_established(Some(2048));
    let behaviour = Behaviour {
        limits: connection_limits::Behaviour::new(limits),
        streams: Streams::default(),
        index: kad::Behaviour::with_config(
            peer,
            kad::store::MemoryStore::new(peer),
            index_config(),
        ),
        notices: notices()?,
        relay: relay::Behaviour::new(peer, relay_config()),
        relayed,
        mdns: mdns.into(),
    };
    let config = swarm::Config::with_tokio_executor()
        // Addresses that lead nowhere must not keep the one that works waiting.
        .with_dial_concurrency_factor(NonZeroU8::new(64).expect("it is not zero"))
        .with_idle_connection_timeout(Duration::from_secs(10))
        .with_substream_upgrade_protocol_override(Version::V1Lazy);
    Ok(Swarm::new(transport, behaviour, peer, config))
}

fn quic_config(keypair: &Keypair) -> quic::Config {
    let mut config = quic::Config::new(keypair);
    config.handshake_timeout = Duration::from_secs(4);
    // Well over the heartbeat, so that a link to a neighbour needs no pings of its own.
    config.keep_alive_interval = Duration::from_secs(12);
    // An agent that stalls for ten seconds keeps its connections.
    config.max_idle_timeout = 18_000;
    // What a slow reader can make this node hold. It fills a gigabit link of 15 ms.
    config.max_stream_data = 2 << 20;
    // Stalled followers of logs must leave room for heartbeats.
    config.max_connection_data = 256 << 20;
    config.max_concurrent_stream_limit = 1024;
    config
}

/// Only the pool's own nodes get past the gate, and a circuit has to carry a job's files.
fn relay_config() -> relay::Config {
    relay::Config {
        max_reservations: 512,
        reservation_rate_limiters: Vec::new(),
        max_circuits: 2048,
        max_circuits_per_peer: 256,
        max_circuit_duration: Duration::from_secs(u32::MAX.into()),
        max_circuit_bytes: 0,
        circuit_src_rate_limiters: Vec::new(),
        ..relay::Config::default()
    }
}

/// Eight copies of a record are enough for an index whose misses only cost a sweep.
fn index_config() -> kad::Config {
    const EIGHT: NonZeroUsize = NonZeroUsize::new(8).expect("it is not zero");
    let mut config = kad::Config::new(StreamProtocol::new("/sord/kad/1"));
    config
        .set_replication_factor(EIGHT)
        .set_kbucket_size(EIGHT)
        .set_kbucket_inserts(kad::BucketInserts::Manual)
        .set_query_timeout(Duration::from_secs(10))
        .set_periodic_bootstrap_interval(None)
        .set_publication_interval(None)
        .set_replication_interval(None)
        .set_provider_publication_interval(Some(Duration::from_secs(1200)))
        .set_provider_record_ttl(Some(Duration::from_secs(3600)));
    config
}

/// Notices carry their own signatures, and are passed on only once those are checked.
fn notices() -> io::Result<gossipsub::Behaviour> {
    let config = gossipsub::ConfigBuilder::default()
        .protocol_id_prefix("/sord/notices")
        .validation_mode(gossipsub::ValidationMode::Anonymous)
        .validate_messages()
        .message_id_fn(|message| blake3::hash(&message.data).as_bytes().into())
        .max_transmit_size(1 << 20)
        .heartbeat_interval(Duration::from_secs(5))
        .build()
        .map_err(io::Error::other)?;
    let mut notices = gossipsub::Behaviour::new(gossipsub::MessageAuthenticity::Anonymous, config)
        .map_err(io::Error::other)?;
    notices.subscribe(&topic()).map_err(io::Error::other)?;
    Ok(notices)
}
