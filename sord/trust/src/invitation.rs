use std::{fmt, net::SocketAddr, str::FromStr};

use serde::{Deserialize, Serialize};

use crate::{
    IdError, NodeId, PoolId, PublicKey, SecretKey, Signed, Statement,
    keys::{BASE32, decode},
    signed::encode,
};

/// Seconds since 1970. Invitations are the one place where clock times cross the wire.
pub type UnixTime = u64;

/// What a node may do. Each role includes those before it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Role {
    /// Queries and submits.
    Client,
    /// Also runs jobs and countersigns joins.
    Member,
    /// Also invites and revokes.
    Admin,
}

impl fmt::Display for Role {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Client => "client",
            Self::Member => "member",
            Self::Admin => "admin",
        })
    }
}

impl FromStr for Role {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        [Self::Client, Self::Member, Self::Admin]
            .into_iter()
            .find(|role| role.to_string() == text)
            .ok_or("the roles are member, client and admin")
    }
}

/// The public half of a [`Token`]: whoever holds the private half of `key` may join.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Invitation {
    pub pool: PoolId,
    pub key: PublicKey,
    pub role: Role,
    /// Whom a client's jobs belong to.
    pub user: Option<String>,
    pub expires: UnixTime,
}

impl Invitation {
    pub fn id(&self) -> InvitationId {
        InvitationId(std::array::from_fn(|index| self.key.0[index]))
    }
}

impl Statement for Invitation {
    const KIND: &'static str = "invitation";
}

/// Names an invitation without giving it away.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(transparent)]
pub struct InvitationId(#[serde(with = "serde_bytes")] [u8; 10]);

impl fmt::Display for InvitationId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "inv-{}", BASE32.encode(&self.0))
    }
}

impl FromStr for InvitationId {
    type Err = IdError;

    fn from_str(text: &str) -> Result<Self, IdError> {
        decode(text.strip_prefix("inv-").ok_or(IdError)?).map(Self)
    }
}

/// What is pasted into `sord join`. It is a secret.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Token {
    pub invitation: Signed<Invitation>,
    pub(crate) secret: SecretKey,
    /// Shows that the issuer is an admin. Empty when the authority issued it.
    pub(crate) issuer: Vec<Signed<Admission>>,
    /// Where some members were when it was made.
    pub addresses: Vec<SocketAddr>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
pub enum TokenError {
    #[error("this is not an invitation: one starts with `sord1`, and `sord invite` prints it")]
    NotAToken,
    #[error("this invitation was made by a newer version of sord; upgrade this machine")]
    Newer,
    #[error("this invitation is cut short or mistyped; copy all of it again")]
    Damaged,
}

impl Token {
    const CHECKSUM: usize = 4;

    /// The text to hand over. This is not `Display`, so that it cannot slip into a log.
    pub fn reveal(&self) -> String {
        let mut bytes = encode(self);
        bytes.extend_from_slice(&blake3::hash(&bytes).as_bytes()[..Self::CHECKSUM]);
        format!("sord1{}", BASE32.encode(&bytes))
    }
}

/// White space anywhere is ignored, since mail and terminals wrap long lines.
impl FromStr for Token {
    type Err = TokenError;

    fn from_str(text: &str) -> Result<Self, TokenError> {
        let text: String = text.trim_start_matches('\u{feff}').split_whitespace().collect();
        let encoded = match text.strip_prefix("sord").and_then(|rest| rest.split_at_checked(1)) {
            Some(("1", encoded)) => encoded,
            Some((version, _)) if version.parse::<u8>().is_ok() => return Err(TokenError::Newer),
            _ => return Err(TokenError::NotAToken),
        };
        let bytes = BASE32.decode(encoded.as_bytes()).map_err(|_| TokenError::Damaged)?;
        let (body, checksum) =
            bytes.split_last_chunk::<{ Self::CHECKSUM }>().ok_or(TokenError::Damaged)?;
        if !blake3::hash(body).as_bytes().starts_with(checksum) {
            return Err(TokenError::Damaged);
        }
        cbor4ii::serde::from_slice(body).map_err(|_| TokenError::Damaged)
    }
}

/// "This node holds the invitation", signed with the invitation's key. It names the node, so it is
/// worthless to anyone who overhears it.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Claim {
    pub(crate) node: NodeId,
}

impl Statement for Claim {
    const KIND: &'static str = "claim";
}

/// "This claim was made while its invitation was open", signed by a member or the authority.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Admission {
    pub(crate) invitation: Signed<Invitation>,
    pub(crate) claim: Signed<Claim>,
    pub(crate) at: UnixTime,
}

impl Statement for Admission {
    const KIND: &'static str = "admission";
}
