use std::net::SocketAddr;

use serde::{Deserialize, Serialize};

use crate::{
    Decree, Invitation, InvitationId, NodeId, PoolId, Role, SecretKey, Signed, Statement, Token,
    UnixTime, invitation::Admission, invitation::Claim,
};

/// What a joiner shows to a member.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Application {
    pub(crate) invitation: Signed<Invitation>,
    pub(crate) issuer: Vec<Signed<Admission>>,
    pub(crate) claim: Signed<Claim>,
}

impl Application {
    pub fn new(token: &Token, node: NodeId) -> Self {
        Self {
            invitation: token.invitation.clone(),
            issuer: token.issuer.clone(),
            claim: Signed::new(Claim { node }, &token.secret),
        }
    }
}

/// Proof that a node belongs to a pool: its own admission, and those of everyone who signed for it,
/// back to the authority.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Certificate {
    /// Each is signed only by the authority or by nodes that come before it.
    pub(crate) sponsors: Vec<Signed<Admission>>,
    pub(crate) own: Signed<Admission>,
}

/// What a certificate says of its node.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Standing {
    pub node: NodeId,
    pub role: Role,
    /// Whom a client's jobs belong to. Members vouch for their own users.
    pub user: Option<String>,
}

/// How a node came in, which a revocation has to know.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Lineage {
    pub invitation: InvitationId,
    /// Each node in the certificate, with a node that invited or admitted it.
    pub sponsored: Vec<(NodeId, NodeId)>,
}

impl Certificate {
    /// The certificate that the holder of a pool's authority key gives itself.
    pub fn of_founder(authority: &SecretKey, node: NodeId, now: UnixTime) -> Self {
        // Nobody must be able to use this invitation again, so its key derives from the authority's.
        let mut seed = blake3::Hasher::new_derive_key("sord founder invitation");
        let seed = seed.update(&authority.seed()).update(&node.0.0).finalize();
        let secret = SecretKey::from_seed(seed.into());
        let token = Signatory::Authority(authority).invite(secret, Role::Admin, None, now, vec![]);
        let Application { invitation, claim, .. } = Application::new(&token, node);
        let own = Signed::new(Admission { invitation, claim, at: now }, authority);
        Self { sponsors: Vec::new(), own }
    }

    pub fn pool(&self) -> PoolId {
        self.own.invitation.pool
    }

    /// What the certificate claims. Only [`Trust::verify`](crate::Trust::verify) says if it is so.
    pub fn standing(&self) -> Standing {
        let Invitation { role, user, .. } = &*self.own.invitation;
        let guest = || format!("guest-{}", self.own.invitation.id());
        let user = (*role == Role::Client).then(|| user.clone().unwrap_or_else(guest));
        Standing { node: self.own.claim.node, role: *role, user }
    }

    pub fn lineage(&self) -> Lineage {
        let authority = self.pool().0;
        let sponsored = self.admissions().flat_map(|admission| {
            let signers = [admission.signer(), admission.invitation.signer()].into_iter();
            signers
                .filter(move |key| *key != authority)
                .map(|key| (admission.claim.node, NodeId(key)))
        });
        Lineage { invitation: self.own.invitation.id(), sponsored: sponsored.collect() }
    }

    pub(crate) fn admissions(&self) -> impl Iterator<Item = &Signed<Admission>> {
        self.sponsors.iter().chain([&self.own])
    }
}

/// Whoever signs for the pool.
#[derive(Debug, Clone, Copy)]
pub enum Signatory<'a> {
    /// Needs no proof, so what it signs stays short.
    Authority(&'a SecretKey),
    Node(&'a SecretKey, &'a Certificate),
}

impl Signatory<'_> {
    /// Makes a token around `secret`, a fresh key. Only an admin's will be honoured.
    pub fn invite(
        self,
        secret: SecretKey,
        role: Role,
        user: Option<String>,
        expires: UnixTime,
        addresses: Vec<SocketAddr>,
    ) -> Token {
        let pool = match self {
            Self::Authority(key) => PoolId::of(key),
            Self::Node(_, certificate) => certificate.pool(),
        };
        let invitation = Invitation { pool, key: secret.public(), role, user, expires };
        Token { invitation: self.sign(invitation), secret, issuer: self.proof(), addresses }
    }

    /// Only an admin's will be honoured.
    pub fn decree<T: Statement>(self, statement: T) -> Decree<T> {
        Decree { statement: self.sign(statement), issuer: self.proof() }
    }

    pub(crate) fn sign<T: Statement>(self, statement: T) -> Signed<T> {
        let (Self::Authority(key) | Self::Node(key, _)) = self;
        Signed::new(statement, key)
    }

    pub(crate) fn proof(self) -> Vec<Signed<Admission>> {
        match self {
            Self::Authority(_) => Vec::new(),
            Self::Node(_, certificate) => certificate.admissions().cloned().collect(),
        }
    }
}
