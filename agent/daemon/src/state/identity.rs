//! A node's key and its claim to belong to a pool, and the authority's key, as files.

use std::{
    fs::{self, File},
    io::{self, Write},
    net::SocketAddr,
    path::Path,
    str::FromStr,
};

use data_encoding::HEXLOWER;
use serde::{Deserialize, Serialize};
use sord_runner::frame;
use sord_trust::{Certificate, NodeId, PoolId, Role, SecretKey, Token};

use crate::{Error, clock::unix_now, error::Context, random::new_key};

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Identity {
    pub(crate) key: SecretKey,
    pub(crate) membership: Membership,
    /// From its invitation.
    pub(crate) seeds: Vec<SocketAddr>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) enum Membership {
    /// No member has countersigned yet.
    Invited(Box<Token>),
    Admitted(Certificate),
    Revoked,
}

impl Identity {
    pub(crate) fn founder(authority: &AuthorityKey) -> Self {
        let key = new_key();
        let certificate =
            Certificate::of_founder(&authority.0, NodeId::of(&key), unix_now().as_secs());
        Self { key, membership: Membership::Admitted(certificate), seeds: Vec::new() }
    }

    pub(crate) fn role(&self) -> Option<Role> {
        match &self.membership {
            Membership::Invited(token) => Some(token.invitation.role),
            Membership::Admitted(certificate) => Some(certificate.standing().role),
            Membership::Revoked => None,
        }
    }

    pub(crate) fn load(path: &Path) -> Result<Self, Error> {
        let bytes = fs::read(path).at(path)?;
        unseal(&bytes)
            .and_then(|body| frame::from_cbor(body).ok())
            .ok_or_else(|| Error::Damaged(path.into()))
    }

    pub(crate) fn save(&self, path: &Path) -> Result<(), Error> {
        replace(path, &seal(frame::to_cbor(self)))
    }
}

/// The key that a pool is named after. Whoever has it can invite and revoke.
#[derive(Debug)]
pub struct AuthorityKey(pub(crate) SecretKey);

impl AuthorityKey {
    const PREFIX: &str = "sordauthority1";

    pub fn pool(&self) -> PoolId {
        PoolId::of(&self.0)
    }

    /// This is not `Display`, so that it cannot slip into a log.
    pub fn reveal(&self) -> String {
        format!("{}{}", Self::PREFIX, HEXLOWER.encode(&seal(self.0.seed().to_vec())))
    }

    pub(crate) fn load(path: &Path) -> Result<Option<Self>, Error> {
        match fs::read(path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
            bytes => {
                let key = String::from_utf8_lossy(&bytes.at(path)?).parse();
                key.map(Some).map_err(|_| Error::Damaged(path.into()))
            }
        }
    }
}

impl FromStr for AuthorityKey {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let text: String = text.trim_start_matches('\u{feff}').split_whitespace().collect();
        let bytes =
            text.strip_prefix(Self::PREFIX).and_then(|hex| HEXLOWER.decode(hex.as_bytes()).ok());
        let seed = bytes.as_deref().and_then(unseal).and_then(|seed| seed.try_into().ok());
        seed.map(SecretKey::from_seed).map(Self).ok_or(Error::NotAnAuthorityKey)
    }
}

/// Writes a private file so that a crash leaves either the old one or the new.
pub(super) fn replace(path: &Path, bytes: &[u8]) -> Result<(), Error> {
    let folder = path.parent().unwrap_or(Path::new("."));
    let write = || {
        let mut file = tempfile::NamedTempFile::new_in(folder)?;
        file.write_all(bytes)?;
        file.as_file().sync_all()?;
        file.persist(path)?;
        File::open(folder)?.sync_all()
    };
    write().at(path)
}

const CHECKSUM: usize = 8;

fn seal(mut bytes: Vec<u8>) -> Vec<u8> {
    bytes.extend_from_slice(&blake3::hash(&bytes).as_bytes()[..CHECKSUM]);
    bytes
}

fn unseal(bytes: &[u8]) -> Option<&[u8]> {
    let (body, checksum) = bytes.split_last_chunk::<CHECKSUM>()?;
    blake3::hash(body).as_bytes().starts_with(checksum).then_some(body)
}
