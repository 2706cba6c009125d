//! The check that every connection passes before libp2p's swarm hears of it.
//!
//! The dialler shows its certificate, or its application to join. The listener answers with its own
//! only if that holds, and addresses and revocations are exchanged only after both have been
//! checked. So a stranger learns why it was turned away, and nothing else: no protocol, not even
//! Kademlia, ever runs on its connection.

use std::{
    collections::HashMap,
    future::poll_fn,
    io,
    net::SocketAddr,
    pin::Pin,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use libp2p::{
    PeerId,
    core::{ConnectedPoint, StreamMuxer, muxing::StreamMuxerBox},
};
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use sord_runner::frame;
use sord_trust::{
    Application, Certificate, NodeId, Notice, Rejection, Role, SecretKey, Signatory, Signed,
    Standing, Statement, Trust,
};
use tokio::{io::AsyncReadExt, sync::Notify};
use tokio_util::compat::FuturesAsyncReadCompatExt;

use super::{
    address::{node_id, peer_id, socket_of},
    framing::{self, Duplex},
};
use crate::{clock::unix_now, state::random};

/// The version of everything on the wire.
const WIRE: u32 = 1;
const TIMEOUT: Duration = Duration::from_secs(10);
/// All that a stranger can make a node hold. The deepest certificate is half of it.
const LARGEST_HELLO: usize = 128 << 10;

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) enum Credentials {
    Certificate(Certificate),
    Application(Application),
}

#[derive(Serialize, Deserialize)]
struct Hello {
    wire: u32,
    credentials: Credentials,
}

#[derive(Serialize, Deserialize)]
enum Answer {
    Welcome {
        certificate: Certificate,
        granted: Option<Certificate>,
        about: About,
    },
    /// The dialler's last word, if it is content.
    Confirm(About),
    /// With the revocations, if they are the reason, so that it need not be taken on trust.
    Rejected(Rejection, Vec<Notice>),
    /// It is a client, has yet to join, or speaks another version.
    Unable(String),
}

#[derive(Serialize, Deserialize)]
struct About {
    addresses: Vec<SocketAddr>,
    run: u64,
    notices: Vec<Notice>,
}

/// What the gate has established about a peer.
#[derive(Debug, Clone)]
pub(super) struct Pass {
    pub(super) standing: Standing,
    pub(super) addresses: Vec<SocketAddr>,
    /// Changes when its agent restarts, which makes its older connections dead.
    pub(super) run: u64,
}

#[derive(Debug)]
pub(crate) struct Gate {
    key: SecretKey,
    authority: Option<SecretKey>,
    run: u64,
    state: Mutex<GateState>,
    /// Notified when there is [`news`](GateState::news) or a [`refusal`](GateState::refusal).
    pub(super) stirred: Notify,
}

#[derive(Debug)]
pub(crate) struct GateState {
    pub(crate) trust: Trust,
    pub(crate) credentials: Credentials,
    pub(crate) addresses: Vec<SocketAddr>,
    pub(super) passes: HashMap<PeerId, Pass>,
    /// Revocations that have been learned and not yet acted on.
    pub(super) news: Vec<Notice>,
    /// Why this node was last turned away.
    pub(super) refusal: Option<Rejection>,
}

impl Gate {
    pub(crate) fn new(
        key: SecretKey,
        authority: Option<SecretKey>,
        trust: Trust,
        credentials: Credentials,
    ) -> Self {
        let state = GateState {
            trust,
            credentials,
            addresses: Vec::new(),
            passes: HashMap::new(),
            news: Vec::new(),
            refusal: None,
        };
        Self {
            key,
            authority,
            run: u64::from_le_bytes(random()),
            state: Mutex::new(state),
            stirred: Notify::new(),
        }
    }

    pub(crate) fn state(&self) -> MutexGuard<'_, GateState> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(crate) fn signatory<'a>(&'a self, certificate: &'a Certificate) -> Signatory<'a> {
        self.authority
            .as_ref()
            .map_or(Signatory::Node(&self.key, certificate), Signatory::Authority)
    }

    pub(crate) fn is_admin(&self, certificate: &Certificate) -> bool {
        self.authority.is_some() || certificate.standing().role == Role::Admin
    }

    pub(crate) fn holds_the_authority(&self) -> bool {
        self.authority.is_some()
    }

    /// In this node's own name.
    pub(crate) fn sign<T: Statement>(&self, statement: T) -> Signed<T> {
        Signed::new(statement, &self.key)
    }

    /// The nodes that this one is connected to.
    pub(crate) fn peers(&self) -> Vec<Standing> {
        self.state().passes.values().map(|pass| pass.standing.clone()).collect()
    }

    pub(crate) fn standing_of(&self, node: NodeId) -> Option<Standing> {
        Some(self.state().passes.get(&peer_id(node)?)?.standing.clone())
    }

    /// Says whether all of them were valid.
    pub(crate) fn learn(&self, notices: &[Notice]) -> bool {
        let mut state = self.state();
        let mut valid = true;
        for notice in notices {
            match state.trust.learn(notice) {
                Ok(true) => {
                    state.news.push(notice.clone());
                    self.stirred.notify_one();
                }
                known => valid &= known.is_ok(),
            }
        }
        valid
    }

    pub(super) async fn check(
        self: Arc<Self>,
        (peer, mut muxer): (PeerId, StreamMuxerBox),
        endpoint: ConnectedPoint,
    ) -> io::Result<(PeerId, StreamMuxerBox)> {
        let node = node_id(peer).filter(|node| *node != NodeId::of(&self.key));
        let node =
            node.ok_or_else(|| io::Error::other("it has this node's own key, or no ed25519 key"))?;
        let exchange = async {
            let stream = poll_fn(|cx| match endpoint.is_dialer() {
                true => Pin::new(&mut muxer).poll_outbound(cx),
                false => Pin::new(&mut muxer).poll_inbound(cx),
            });
            let mut stream = stream.await?.compat();
            let talk = async {
                match endpoint.is_dialer() {
                    true => self.call(&mut stream, node).await,
                    false => self.answer(&mut stream, node).await,
                }
            };
            tokio::select! {
                biased;
                checked = talk => checked,
                // Yamux moves no bytes unless it is polled.
                _ = poll_fn(|cx| Pin::new(&mut muxer).poll(cx)) => Err(io::ErrorKind::ConnectionAborted.into()),
            }
        };
        let (standing, about) = tokio::time::timeout(TIMEOUT, exchange).await??;
        let addresses = reachable(about.addresses, &endpoint);
        self.state().passes.insert(peer, Pass { standing, addresses, run: about.run });
        Ok((peer, muxer))
    }

    async fn call(&self, stream: &mut impl Duplex, peer: NodeId) -> io::Result<(Standing, About)> {
        let credentials = self.state().credentials.clone();
        framing::send(stream, &Hello { wire: WIRE, credentials }).await?;
        let (certificate, granted, about) = match framing::receive(stream).await? {
            Answer::Welcome { certificate, granted, about } => (certificate, granted, about),
            other => return Err(self.turned_away(other)),
        };
        self.learn(&about.notices);
        let verdict = self.state().accept(&certificate, peer, granted, NodeId::of(&self.key));
        match verdict {
            Ok(standing) => framing::send(stream, &Answer::Confirm(self.about()))
                .await
                .map(|()| (standing, about)),
            Err(rejection) => Err(self.turn_away(stream, peer, rejection).await),
        }
    }

    async fn answer(
        &self,
        stream: &mut impl Duplex,
        peer: NodeId,
    ) -> io::Result<(Standing, About)> {
        let hello: Hello = read_at_most(stream, LARGEST_HELLO).await?;
        let (own, trust) = {
            let state = self.state();
            (state.credentials.clone(), state.trust.clone())
        };
        let (certificate, verdict) = match (own, hello.credentials) {
            _ if hello.wire != WIRE => {
                return Err(last_word(stream, unable(format!("it speaks version {WIRE}"))).await);
            }
            (Credentials::Application(_), _) => {
                return Err(last_word(stream, unable("it has not joined yet")).await);
            }
            (Credentials::Certificate(own), Credentials::Certificate(theirs)) => {
                (own, trust.verify(&theirs, peer).map(|standing| (standing, None)))
            }
            (Credentials::Certificate(own), _)
                if own.standing().role == Role::Client && self.authority.is_none() =>
            {
                return Err(
                    last_word(stream, unable("it is a client, and only members admit")).await
                );
            }
            (Credentials::Certificate(own), Credentials::Application(application)) => {
                let granted =
                    trust.admit(application, peer, self.signatory(&own), unix_now().as_secs());
                (own, granted.map(|granted| (granted.standing(), Some(granted))))
            }
        };
        let (standing, granted) = match verdict {
            Ok(admitted) => admitted,
            Err(rejection) => return Err(self.turn_away(stream, peer, rejection).await),
        };
        if granted.is_some() {
            tracing::info!(node = %format_args!("{peer:.8}"), role = %standing.role, "admitted a node");
        }
        framing::send(stream, &Answer::Welcome { certificate, granted, about: self.about() })
            .await?;
        match framing::receive(stream).await? {
            Answer::Confirm(about) => {
                self.learn(&about.notices);
                Ok((standing, about))
            }
            other => Err(self.turned_away(other)),
        }
    }

    fn about(&self) -> About {
        let state = self.state();
        About {
            addresses: state.addresses.clone(),
            run: self.run,
            notices: state.trust.notices().to_vec(),
        }
    }

    async fn turn_away(
        &self,
        stream: &mut impl Duplex,
        peer: NodeId,
        rejection: Rejection,
    ) -> io::Error {
        if rejection != Rejection::OtherPool {
            tracing::warn!(node = %format_args!("{peer:.8}"), %rejection, "turned a node away");
        }
        let names_it = |notice: &&Notice| notice.statement.nodes.contains(&peer);
        let proof = self.state().trust.notices().iter().filter(names_it).cloned().collect();
        last_word(stream, Answer::Rejected(rejection, proof)).await
    }

    fn turned_away(&self, answer: Answer) -> io::Error {
        if let Answer::Rejected(rejection, notices) = &answer {
            self.learn(notices);
            self.state().refusal = Some(*rejection);
            self.stirred.notify_one();
        }
        answer.into()
    }
}

impl GateState {
    /// Checks a listener's certificate, and takes the one that it granted to this node.
    fn accept(
        &mut self,
        theirs: &Certificate,
        peer: NodeId,
        granted: Option<Certificate>,
        me: NodeId,
    ) -> Result<Standing, Rejection> {
        let standing = self.trust.verify(theirs, peer)?;
        if let Credentials::Application(_) = self.credentials {
            let granted = granted.ok_or(Rejection::Forged)?;
            self.trust.verify(&granted, me)?;
            self.credentials = Credentials::Certificate(granted);
        }
        Ok(standing)
    }
}

impl From<Answer> for io::Error {
    fn from(answer: Answer) -> Self {
        Self::other(match answer {
            Answer::Rejected(rejection, _) => rejection.to_string(),
            Answer::Unable(why) => why.escape_debug().take(200).collect(),
            Answer::Welcome { .. } | Answer::Confirm(_) => "it spoke out of turn".into(),
        })
    }
}

fn unable(why: impl Into<String>) -> Answer {
    Answer::Unable(why.into())
}

/// Waits for the peer to hang up, since dropping the connection would lose what is unsent.
async fn last_word(stream: &mut impl Duplex, answer: Answer) -> io::Error {
    if framing::send(stream, &answer).await.is_ok() {
        let _ = stream.read_u8().await;
    }
    answer.into()
}

async fn read_at_most<T: DeserializeOwned>(
    stream: &mut impl Duplex,
    largest: usize,
) -> io::Result<T> {
    frame::from_cbor(&framing::receive_bytes(stream, largest).await?)
}

/// Where a peer can be dialled: first where it was really found, then where it says.
fn reachable(mut advertised: Vec<SocketAddr>, endpoint: &ConnectedPoint) -> Vec<SocketAddr> {
    let Some(mut seen) = socket_of(endpoint.get_remote_address()) else { return advertised };
    if let (false, Some(listening)) = (endpoint.is_dialer(), advertised.first()) {
        seen.set_port(listening.port());
    }
    advertised.retain(|address| {
        *address != seen && (seen.ip().is_loopback() || !address.ip().is_loopback())
    });
    advertised.truncate(8);
    advertised.insert(0, seen);
    advertised
}
