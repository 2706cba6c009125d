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
use sord_protocol::Address;
use sord_runner::frame;
use sord_trust::{
    Application, Certificate, NodeId, Notice, Rejection, Role, SecretKey, Signatory, Signed,
    Standing, Statement, Trust,
};
use tokio::{io::AsyncReadExt, sync::Notify};
use tokio_util::compat::FuturesAsyncReadCompatExt;

use super::{
    Route,
    address::{node_id, peer_id, reachable},
    framing::{self, Duplex},
};
use crate::clock::unix_now;

/// That a node may name.
pub(super) const MOST_RELAYS: usize = 4;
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
    #[serde(default)]
    run: u64,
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
    /// An agent that started earlier has the same key. It takes a member's word.
    Twin(Certificate),
}

#[derive(Serialize, Deserialize)]
struct About {
    addresses: Vec<SocketAddr>,
    #[serde(default)]
    relays: Vec<Route>,
    run: u64,
    notices: Vec<Notice>,
}

/// What the gate has established about a peer.
#[derive(Debug, Clone)]
pub(super) struct Pass {
    pub(super) standing: Standing,
    pub(super) routes: Vec<Route>,
    /// When its agent started. A restart makes its older connections dead.
    pub(super) run: u64,
}

/// A run of a node's agent after which an earlier run has connected again. So it was no restart,
/// unless a clock was set back in between, and then it will never be seen again.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Twin {
    pub(super) run: u64,
    pub(crate) was_turned_away: bool,
}

#[derive(Debug)]
pub(crate) struct Gate {
    key: SecretKey,
    authority: Option<SecretKey>,
    run: u64,
    state: Mutex<GateState>,
    /// Notified when there is [`news`](GateState::news), or this node has been turned away.
    pub(super) stirred: Notify,
}

#[derive(Debug)]
pub(crate) struct GateState {
    pub(crate) trust: Trust,
    pub(crate) credentials: Credentials,
    pub(crate) addresses: Vec<SocketAddr>,
    pub(crate) relays: Vec<Route>,
    /// Whether some peer has failed to dial it.
    pub(super) is_walled_in: bool,
    pub(crate) twins: HashMap<NodeId, Twin>,
    /// Whether this node is the later of two with one key. Then it keeps out of the pool.
    pub(crate) is_twin: bool,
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
            relays: Vec::new(),
            is_walled_in: false,
            twins: HashMap::new(),
            is_twin: false,
            passes: HashMap::new(),
            news: Vec::new(),
            refusal: None,
        };
        Self {
            key,
            authority,
            run: unix_now().as_micros() as u64,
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

    /// Where this node would dial a peer, other than through a relay.
    pub(crate) fn sockets_of(&self, node: NodeId) -> Vec<SocketAddr> {
        let state = self.state();
        let pass = peer_id(node).and_then(|peer| state.passes.get(&peer));
        pass.into_iter().flat_map(|pass| &pass.routes).filter_map(|route| route.direct()).collect()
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
        let is_apart = self.state().is_twin;
        let node = node_id(peer).filter(|node| *node != NodeId::of(&self.key) && !is_apart);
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
        let direct = reachable(about.addresses, &endpoint).into_iter().map(Route::from);
        let routes = direct.chain(about.relays.into_iter().take(MOST_RELAYS)).collect();
        self.state().passes.insert(peer, Pass { standing, routes, run: about.run });
        Ok((peer, muxer))
    }

    async fn call(&self, stream: &mut impl Duplex, peer: NodeId) -> io::Result<(Standing, About)> {
        let credentials = self.state().credentials.clone();
        framing::send(stream, &Hello { wire: WIRE, run: self.run, credentials }).await?;
        let (certificate, granted, about) = match framing::receive(stream).await? {
            Answer::Welcome { certificate, granted, about } => (certificate, granted, about),
            other => return Err(self.turned_away(peer, other)),
        };
        self.learn(&about.notices);
        let verdict = self.state().accept(&certificate, peer, granted, NodeId::of(&self.key));
        match verdict {
            Ok(_) if let Some(word) = self.word_for_twin(peer, about.run) => {
                Err(last_word(stream, word).await)
            }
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
            Ok(_) if let Some(word) = self.word_for_twin(peer, hello.run) => {
                return Err(last_word(stream, word).await);
            }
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
            other => Err(self.turned_away(peer, other)),
        }
    }

    fn about(&self) -> About {
        let state = self.state();
        About {
            addresses: state.addresses.clone(),
            relays: state.relays.clone(),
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

    /// A twin is turned away only while the other is connected, and so is known to live.
    fn word_for_twin(&self, node: NodeId, run: u64) -> Option<Answer> {
        let state = &mut *self.state();
        let other = state.passes.get(&peer_id(node)?)?;
        let twin = state.twins.get_mut(&node).filter(|twin| twin.run == run && other.run < run)?;
        if !std::mem::replace(&mut twin.was_turned_away, true) {
            tracing::warn!(node = %format_args!("{node:.8}"), "two machines have one key; the later is turned away");
        }
        let Credentials::Certificate(own) = &state.credentials else { return None };
        Some(Answer::Twin(own.clone()))
    }

    fn turned_away(&self, peer: NodeId, answer: Answer) -> io::Error {
        match &answer {
            Answer::Rejected(rejection, notices) => {
                self.learn(notices);
                self.state().refusal = Some(*rejection);
            }
            Answer::Twin(certificate) => {
                let mut state = self.state();
                let standing = state.trust.verify(certificate, peer);
                state.is_twin |= standing.is_ok_and(|standing| standing.role != Role::Client);
            }
            Answer::Welcome { .. } | Answer::Confirm(_) | Answer::Unable(_) => {}
        }
        self.stirred.notify_one();
        answer.into()
    }
}

impl GateState {
    /// Where this node can be reached.
    pub(crate) fn routes(&self) -> Vec<Address> {
        let direct = self.addresses.iter().copied().map(Route::from);
        direct.chain(self.relays.iter().copied()).map(Route::encode).collect()
    }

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
            Answer::Twin(_) => "two machines have one key".into(),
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
