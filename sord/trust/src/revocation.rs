use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use crate::{Decree, InvitationId, Lineage, NodeId, Statement};

/// Puts nodes out of the pool and closes invitations to new joins, for good.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Revocation {
    pub nodes: BTreeSet<NodeId>,
    pub invitations: BTreeSet<InvitationId>,
    /// Nodes that the revoked ones had invited or admitted, and that stay.
    ///
    /// A revoked node still has its key and can backdate what it signs, so its word counts only
    /// for those who were known when it was revoked.
    pub spared: BTreeSet<NodeId>,
}

impl Revocation {
    /// Spares everyone in `known` whom a revoked node signed for.
    pub fn spare<'a>(&mut self, known: impl IntoIterator<Item = &'a Lineage>) {
        for (node, sponsor) in known.into_iter().flat_map(|lineage| &lineage.sponsored) {
            if self.nodes.contains(sponsor) {
                self.spared.insert(*node);
            }
        }
    }
}

impl Statement for Revocation {
    const KIND: &'static str = "revocation";
}

/// A revocation as it travels: signed, with proof that the signer may revoke.
pub type Notice = Decree<Revocation>;
