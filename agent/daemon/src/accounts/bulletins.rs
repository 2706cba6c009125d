//! The few signed documents that every node should have the latest of.
//!
//! Two nodes compare versions when they connect, and a node that has news compares with all that it
//! is connected to. Gossipsub cannot serve here, since it would pass the totals to clients too.

use std::{collections::BTreeMap, io, mem, sync::Arc, time::Duration};

use serde::{Deserialize, Serialize};
use sord_accounting::{Charter, Moment, Period, Post, Totals};
use sord_protocol::{Contact, Event, Input, Limits, User};
use sord_trust::{Decree, NodeId, Role, Signed, Standing};
use tokio::time::timeout;

use crate::{
    agent::Agent,
    clock::moment_now,
    handle::blocking,
    net::{Opening, framing, framing::Channel},
};

const PATIENCE: Duration = Duration::from_secs(10);

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) enum Bulletin {
    Charter(Decree<Charter>),
    Post(Signed<Post>),
    Totals(Signed<Totals>),
}

/// What each bulletin replaces: the one with the same topic and a lower version.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) enum Topic {
    Charter,
    Post(NodeId),
    Totals(NodeId),
}

pub(crate) type Versions = Vec<(Topic, (u64, Moment))>;

/// The latest bulletin on each topic.
#[derive(Debug, Default)]
pub(crate) struct Board(BTreeMap<Topic, Bulletin>);

impl Bulletin {
    fn topic(&self) -> Topic {
        match self {
            Self::Charter(_) => Topic::Charter,
            Self::Post(post) => Topic::Post(NodeId(post.signer())),
            Self::Totals(totals) => Topic::Totals(NodeId(totals.signer())),
        }
    }

    fn version(&self) -> (u64, Moment) {
        match self {
            Self::Charter(charter) => charter.statement.precedence(),
            Self::Post(post) => (post.serial, 0),
            Self::Totals(totals) => (totals.serial, 0),
        }
    }
}

impl Board {
    pub(super) fn restore(bulletins: Vec<Bulletin>) -> Self {
        Self(bulletins.into_iter().map(|bulletin| (bulletin.topic(), bulletin)).collect())
    }

    pub(crate) fn charter(&self) -> Option<&Signed<Charter>> {
        match self.0.get(&Topic::Charter)? {
            Bulletin::Charter(charter) => Some(&charter.statement),
            _ => None,
        }
    }

    /// The latest word of each node that is allowed to aggregate.
    pub(crate) fn posts(&self) -> impl Iterator<Item = &Signed<Post>> {
        self.0.values().filter_map(|bulletin| match bulletin {
            Bulletin::Post(post) if self.allows(NodeId(post.signer())) => Some(post),
            _ => None,
        })
    }

    /// Those that are allowed, and at work.
    pub(crate) fn aggregators(&self) -> impl Iterator<Item = Contact> {
        let open = self.posts().filter(|post| post.is_open);
        open.map(|post| Contact { id: NodeId(post.signer()), addresses: post.addresses.clone() })
    }

    pub(super) fn totals_of(&self, aggregator: NodeId) -> Option<&Totals> {
        match self.0.get(&Topic::Totals(aggregator))? {
            Bulletin::Totals(totals) => Some(totals),
            _ => None,
        }
    }

    pub(crate) fn limits(&self, now: Moment) -> Limits {
        let totals = self.aggregators().filter_map(|aggregator| self.totals_of(aggregator.id));
        self.charter().map(|charter| charter.limits(totals, now)).unwrap_or_default()
    }

    pub(super) fn allows(&self, node: NodeId) -> bool {
        self.charter().is_some_and(|charter| charter.aggregators.contains(&node))
    }

    fn versions(&self) -> Versions {
        self.0.iter().map(|(topic, bulletin)| (*topic, bulletin.version())).collect()
    }

    fn is_news(&self, bulletin: &Bulletin) -> bool {
        self.0.get(&bulletin.topic()).is_none_or(|known| known.version() < bulletin.version())
    }

    /// The charter comes first, since it vouches for the others.
    fn news_for(&self, role: Role, theirs: &Versions) -> Vec<Bulletin> {
        let is_news = |topic: Topic, bulletin: &Bulletin| match (topic, role) {
            (Topic::Totals(_), Role::Client) => false,
            _ => theirs
                .iter()
                .all(|(known, version)| *known != topic || *version < bulletin.version()),
        };
        self.0
            .iter()
            .filter(|(topic, bulletin)| is_news(**topic, bulletin))
            .map(|(_, bulletin)| bulletin.clone())
            .collect()
    }
}

/// Asks a peer for what it has that is newer, and so prompts it to do the same.
pub(crate) async fn greet(agent: Arc<Agent>, peer: Standing) {
    let exchange = async {
        let versions = agent.accounts.board.borrow().versions();
        let mut channel = agent.node.open(peer.node, &Opening::Bulletins(versions)).await?;
        let (news, theirs): (Vec<Bulletin>, Versions) = framing::receive(&mut channel).await?;
        let ours = agent.accounts.board.borrow().news_for(peer.role, &theirs);
        framing::send(&mut channel, &ours).await?;
        learn(&agent, news).await;
        // Dropping the stream at once could lose what is unsent.
        framing::receive::<()>(&mut channel).await
    };
    if let Ok(Err(error)) = timeout(PATIENCE, exchange).await {
        tracing::debug!(node = ?peer.node, %error, "bulletins were not compared");
    }
}

pub(crate) async fn serve_bulletins(
    agent: &Arc<Agent>,
    peer: &Standing,
    theirs: Versions,
    channel: &mut Channel,
) -> io::Result<()> {
    let answer = {
        let board = agent.accounts.board.borrow();
        (board.news_for(peer.role, &theirs), board.versions())
    };
    framing::send(channel, &answer).await?;
    learn(agent, timeout(PATIENCE, framing::receive(channel)).await??).await;
    framing::send(channel, &()).await
}

/// Takes in those that are news and validly signed.
pub(super) async fn learn(agent: &Arc<Agent>, bulletins: Vec<Bulletin>) {
    for bulletin in bulletins {
        if agent.accounts.board.borrow().is_news(&bulletin) && is_genuine(agent, &bulletin) {
            post(agent, &bulletin);
            // If it is not saved, the next connection brings it back.
            let _ = save(agent, bulletin, None)
                .await
                .inspect_err(|error| tracing::warn!(%error, "cannot save the pool's policy"));
        }
    }
}

/// Signs a changed charter, and saves it together with the record of who changed what.
pub(crate) async fn amend(
    agent: &Arc<Agent>,
    mut charter: Charter,
    by: User,
    change: String,
) -> Result<(), sord_accounting::Error> {
    (charter.version, charter.issued) = (charter.version + 1, moment_now());
    let event = Event::Policy { by, version: charter.version, change };
    let bulletin = Bulletin::Charter(agent.gate.signatory(&agent.certificate).decree(charter));
    save(agent, bulletin.clone(), Some(event)).await?;
    post(agent, &bulletin);
    Ok(())
}

/// Passes news on, and keeps the node's limits, its rules and the charter itself in force.
pub(super) async fn uphold(agent: Arc<Agent>) {
    let mut board = agent.accounts.board.subscribe();
    if board.borrow().charter().is_none() && agent.gate.holds_the_authority() {
        let charter = Charter::founded_by(agent.id(), moment_now());
        learn(
            &agent,
            vec![Bulletin::Charter(agent.gate.signatory(&agent.certificate).decree(charter))],
        )
        .await;
    }
    loop {
        let now = moment_now();
        let limits = board.borrow_and_update().limits(now);
        let rules =
            board.borrow().charter().map(|charter| charter.rules.clone()).unwrap_or_default();
        agent.rules.send_if_modified(|known| mem::replace(known, rules) != *known);
        agent.node.input(Input::Limits(Arc::new(limits))).await;
        agent
            .gate
            .peers()
            .into_iter()
            .for_each(|peer| _ = tokio::spawn(greet(agent.clone(), peer)));
        drop_the_revoked(&agent).await;
        // Every period ends at a midnight.
        let _ =
            timeout(Duration::from_millis((Period::Day.end(now) - now) as u64), board.changed())
                .await;
    }
}

/// A newcomer would refuse a charter that a revoked admin had signed, so another admin signs it anew.
async fn drop_the_revoked(agent: &Arc<Agent>) {
    let Some(signed) = agent.accounts.board.borrow().charter().cloned() else { return };
    let is_revoked = |node: NodeId| agent.gate.state().trust.is_revoked(node);
    let mut charter = Charter::clone(&signed);
    charter.aggregators.retain(|node| !is_revoked(*node));
    if agent.gate.is_admin(&agent.certificate)
        && (charter != *signed || is_revoked(NodeId(signed.signer())))
    {
        let amended =
            amend(agent, charter, agent.owner.clone(), "followed a revocation".into()).await;
        let _ =
            amended.inspect_err(|error| tracing::warn!(%error, "cannot save the pool's policy"));
    }
}

fn is_genuine(agent: &Agent, bulletin: &Bulletin) -> bool {
    let allows = |key| agent.accounts.board.borrow().allows(NodeId(key));
    match bulletin {
        Bulletin::Charter(charter) => agent.gate.state().trust.honours(charter).is_ok(),
        Bulletin::Post(post) => allows(post.signer()) && post.is_signed_by(post.signer()),
        Bulletin::Totals(totals) => allows(totals.signer()) && totals.is_signed_by(totals.signer()),
    }
}

fn post(agent: &Agent, bulletin: &Bulletin) {
    agent.accounts.board.send_if_modified(|board| {
        let is_news = board.is_news(bulletin);
        board.0.extend(is_news.then(|| (bulletin.topic(), bulletin.clone())));
        is_news
    });
}

async fn save(
    agent: &Arc<Agent>,
    bulletin: Bulletin,
    event: Option<Event>,
) -> Result<(), sord_accounting::Error> {
    let key = match bulletin.topic() {
        Topic::Charter => "charter".into(),
        Topic::Post(node) => format!("post/{node}"),
        Topic::Totals(node) => format!("totals/{node}"),
    };
    let agent = agent.clone();
    blocking(move || agent.store.put_bulletin(&key, &bulletin, &agent.accounts, event.as_ref()))
        .await
}
