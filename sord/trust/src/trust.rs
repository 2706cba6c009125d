use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use crate::{
    Application, Certificate, Decree, InvitationId, NodeId, Notice, PoolId, PublicKey, Role,
    Signatory, Signed, Standing, Statement, Token, UnixTime, invitation::Admission,
};

/// A certificate grows by one admission for each member between its node and the authority.
const MOST_SPONSORS: usize = 64;

/// Why a node is not let in. It is told, so the text is addressed to its admin.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
pub enum Rejection {
    #[error("it belongs to another pool")]
    OtherPool,
    #[error("the invitation has expired; ask an admin for a new one with `sord invite`")]
    Expired,
    #[error("the invitation was revoked; ask an admin for a new one with `sord invite`")]
    Closed,
    #[error("this node was revoked; join again with a new invitation")]
    Revoked,
    #[error("the member that admitted this node was revoked; join again with a new invitation")]
    SponsorRevoked,
    #[error("the credentials were made for another node")]
    Replayed,
    #[error("the credentials were signed by a node whose role does not allow it")]
    NotAllowed,
    #[error("the credentials are not validly signed")]
    Forged,
    #[error("too many members stand between this node and the founder; join through another")]
    TooDeep,
}

/// One node's knowledge of who may be in its pool.
#[derive(Debug, Clone)]
pub struct Trust {
    pool: PoolId,
    /// In the order accepted, which is an order in which a newcomer accepts them too.
    notices: Vec<Notice>,
    /// Each revoked node, with those of its signatures that still count.
    revoked: BTreeMap<NodeId, BTreeSet<NodeId>>,
    closed: BTreeSet<InvitationId>,
}

/// The roles that a run of admissions has established so far.
type Roles = BTreeMap<PublicKey, Role>;

impl Trust {
    pub fn new(pool: PoolId) -> Self {
        Self { pool, notices: Vec::new(), revoked: BTreeMap::new(), closed: BTreeSet::new() }
    }

    /// Checks the certificate shown by `peer`, whose id the transport has authenticated.
    pub fn verify(&self, certificate: &Certificate, peer: NodeId) -> Result<Standing, Rejection> {
        if certificate.sponsors.len() > MOST_SPONSORS {
            return Err(Rejection::TooDeep);
        }
        self.roles(certificate.admissions())?;
        if certificate.own.claim.node != peer {
            return Err(Rejection::Replayed);
        }
        if self.is_revoked(peer) {
            return Err(Rejection::Revoked);
        }
        Ok(certificate.standing())
    }

    /// Countersigns `peer`'s application, if its invitation is open.
    pub fn admit(
        &self,
        application: Application,
        peer: NodeId,
        witness: Signatory<'_>,
        now: UnixTime,
    ) -> Result<Certificate, Rejection> {
        let Application { invitation, issuer, claim } = application;
        if issuer.len() > MOST_SPONSORS {
            return Err(Rejection::TooDeep);
        }
        if self.closed.contains(&invitation.id()) || self.is_revoked(NodeId(invitation.signer())) {
            return Err(Rejection::Closed);
        }
        let mut sponsors = witness.proof();
        for admission in issuer {
            if !sponsors.contains(&admission) {
                sponsors.push(admission);
            }
        }
        let own = witness.sign(Admission { invitation, claim, at: now });
        let certificate = Certificate { sponsors, own };
        self.verify(&certificate, peer)?;
        Ok(certificate)
    }

    /// Checks a token as a member would, so that its holder hears of a fault at once.
    pub fn check_token(&self, token: &Token, now: UnixTime) -> Result<(), Rejection> {
        let (invitation, issuer) = (&token.invitation, token.invitation.signer());
        if !invitation.is_signed_by(issuer) || invitation.key != token.secret.public() {
            Err(Rejection::Forged)
        } else if self.roles(&token.issuer)?.get(&issuer) != Some(&Role::Admin) {
            Err(Rejection::NotAllowed)
        } else if now > invitation.expires {
            Err(Rejection::Expired)
        } else {
            Ok(())
        }
    }

    /// Takes a revocation into account, and says whether it was news.
    pub fn learn(&mut self, notice: &Notice) -> Result<bool, Rejection> {
        let revocation = &notice.statement;
        if self.notices.iter().any(|known| known.statement.digest() == revocation.digest()) {
            return Ok(false);
        }
        self.honours(notice)?;
        for node in &revocation.nodes {
            self.revoked.entry(*node).or_default().extend(&revocation.spared);
        }
        self.closed.extend(&revocation.invitations);
        self.notices.push(notice.clone());
        Ok(true)
    }

    /// Checks that a decree is the authority's, or that of an admin who has not been revoked.
    pub fn honours<T: Statement>(
        &self,
        Decree { statement, issuer }: &Decree<T>,
    ) -> Result<(), Rejection> {
        let signer = statement.signer();
        if issuer.len() > MOST_SPONSORS + 1 {
            Err(Rejection::TooDeep)
        } else if !statement.is_signed_by(signer) {
            Err(Rejection::Forged)
        } else if self.roles(issuer)?.get(&signer) != Some(&Role::Admin)
            || self.is_revoked(NodeId(signer))
        {
            Err(Rejection::NotAllowed)
        } else {
            Ok(())
        }
    }

    pub fn is_revoked(&self, node: NodeId) -> bool {
        self.revoked.contains_key(&node)
    }

    pub fn notices(&self) -> &[Notice] {
        &self.notices
    }

    fn roles<'a>(
        &self,
        admissions: impl IntoIterator<Item = &'a Signed<Admission>>,
    ) -> Result<Roles, Rejection> {
        let mut roles = Roles::from([(self.pool.0, Role::Admin)]);
        for admission in admissions {
            self.check(admission, &roles)?;
            let role = roles.entry(admission.claim.node.0).or_insert(Role::Client);
            *role = admission.invitation.role.max(*role);
        }
        Ok(roles)
    }

    fn check(&self, admission: &Signed<Admission>, roles: &Roles) -> Result<(), Rejection> {
        let Admission { invitation, claim, at } = &**admission;
        if invitation.pool != self.pool {
            return Err(Rejection::OtherPool);
        }
        let (issuer, witness) = (invitation.signer(), admission.signer());
        if !(invitation.is_signed_by(issuer)
            && claim.is_signed_by(invitation.key)
            && admission.is_signed_by(witness))
        {
            return Err(Rejection::Forged);
        }
        if roles.get(&issuer) < Some(&Role::Admin) || roles.get(&witness) < Some(&Role::Member) {
            return Err(Rejection::NotAllowed);
        }
        if *at > invitation.expires {
            return Err(Rejection::Expired);
        }
        let disowned = |sponsor| {
            self.revoked.get(&NodeId(sponsor)).is_some_and(|spared| !spared.contains(&claim.node))
        };
        if disowned(issuer) || disowned(witness) {
            return Err(Rejection::SponsorRevoked);
        }
        Ok(())
    }
}
