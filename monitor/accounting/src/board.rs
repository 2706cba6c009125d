//! The few signed documents that every node should have the latest of.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use sord_protocol::{Contact, Limits};
use sord_trust::{Decree, NodeId, Role, Signed, Trust};

use crate::{Charter, Moment, Post, Totals};

#[derive(Debug, Clone, Serialize, Deserialize)]
pub enum Bulletin {
    Charter(Decree<Charter>),
    Post(Signed<Post>),
    Totals(Signed<Totals>),
}

/// What each bulletin replaces: the one with the same topic and a lower version.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Topic {
    Charter,
    Post(NodeId),
    Totals(NodeId),
}

pub type Versions = Vec<(Topic, (u64, Moment))>;

/// The latest bulletin on each topic.
#[derive(Debug, Default)]
pub struct Board(BTreeMap<Topic, Bulletin>);

impl Bulletin {
    pub fn topic(&self) -> Topic {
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
    pub fn restore(bulletins: Vec<Bulletin>) -> Self {
        Self(bulletins.into_iter().map(|bulletin| (bulletin.topic(), bulletin)).collect())
    }

    pub fn charter(&self) -> Option<&Signed<Charter>> {
        match self.0.get(&Topic::Charter)? {
            Bulletin::Charter(charter) => Some(&charter.statement),
            _ => None,
        }
    }

    /// The latest word of each node that is allowed to aggregate.
    pub fn posts(&self) -> impl Iterator<Item = &Signed<Post>> {
        self.0.values().filter_map(|bulletin| match bulletin {
            Bulletin::Post(post) if self.allows(NodeId(post.signer())) => Some(post),
            _ => None,
        })
    }

    /// Those that are allowed, and at work.
    pub fn aggregators(&self) -> impl Iterator<Item = Contact> {
        let open = self.posts().filter(|post| post.is_open);
        open.map(|post| Contact { id: NodeId(post.signer()), addresses: post.addresses.clone() })
    }

    pub fn totals_of(&self, aggregator: NodeId) -> Option<&Totals> {
        match self.0.get(&Topic::Totals(aggregator))? {
            Bulletin::Totals(totals) => Some(totals),
            _ => None,
        }
    }

    pub fn limits(&self, now: Moment) -> Limits {
        let totals = self.aggregators().filter_map(|aggregator| self.totals_of(aggregator.id));
        self.charter().map(|charter| charter.limits(totals, now)).unwrap_or_default()
    }

    pub fn allows(&self, node: NodeId) -> bool {
        self.charter().is_some_and(|charter| charter.aggregators.contains(&node))
    }

    pub fn versions(&self) -> Versions {
        self.0.iter().map(|(topic, bulletin)| (*topic, bulletin.version())).collect()
    }

    pub fn is_news(&self, bulletin: &Bulletin) -> bool {
        self.0.get(&bulletin.topic()).is_none_or(|known| known.version() < bulletin.version())
    }

    /// Says whether it was news.
    pub fn post(&mut self, bulletin: &Bulletin) -> bool {
        let is_news = self.is_news(bulletin);
        self.0.extend(is_news.then(|| (bulletin.topic(), bulletin.clone())));
        is_news
    }

    /// Whether its signer may say it.
    pub fn is_genuine(&self, bulletin: &Bulletin, trust: &Trust) -> bool {
        let allows = |key| self.allows(NodeId(key));
        match bulletin {
            Bulletin::Charter(charter) => trust.honours(charter).is_ok(),
            Bulletin::Post(post) => allows(post.signer()) && post.is_signed_by(post.signer()),
            Bulletin::Totals(totals) => {
                allows(totals.signer()) && totals.is_signed_by(totals.signer())
            }
        }
    }

    /// The charter comes first, since it vouches for the others.
    pub fn news_for(&self, role: Role, theirs: &Versions) -> Vec<Bulletin> {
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
