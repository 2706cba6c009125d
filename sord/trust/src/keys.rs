use std::{array, cmp::Ordering, fmt, str::FromStr, sync::LazyLock};

use data_encoding::{Encoding, Specification};
use ed25519_dalek::{Signature, Signer, SigningKey, VerifyingKey};
use serde::{Deserialize, Serialize};

/// Lower-case base32: safe in a path, a URL and a shell, and selected whole by a double click.
pub(crate) static BASE32: LazyLock<Encoding> = LazyLock::new(|| {
    let mut specification = Specification::new();
    specification.symbols.push_str("abcdefghijklmnopqrstuvwxyz234567");
    specification.encoding().expect("32 distinct symbols")
});

/// An ed25519 private key.
#[derive(Clone, Serialize, Deserialize)]
#[serde(from = "Seed", into = "Seed")]
pub struct SecretKey(SigningKey);

#[derive(Serialize, Deserialize)]
#[serde(transparent)]
struct Seed(#[serde(with = "serde_bytes")] [u8; 32]);

impl SecretKey {
    /// `seed` must come from the system's random source.
    pub fn from_seed(seed: [u8; 32]) -> Self {
        Self(SigningKey::from_bytes(&seed))
    }

    pub fn seed(&self) -> [u8; 32] {
        self.0.to_bytes()
    }

    pub fn public(&self) -> PublicKey {
        PublicKey(self.0.verifying_key().to_bytes())
    }

    pub(crate) fn sign(&self, message: &[u8]) -> [u8; 64] {
        self.0.sign(message).to_bytes()
    }
}

impl From<Seed> for SecretKey {
    fn from(seed: Seed) -> Self {
        Self::from_seed(seed.0)
    }
}

impl From<SecretKey> for Seed {
    fn from(key: SecretKey) -> Self {
        Self(key.seed())
    }
}

impl fmt::Debug for SecretKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "SecretKey(of {:?})", self.public())
    }
}

/// An ed25519 public key.
#[derive(Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(transparent)]
pub struct PublicKey(#[serde(with = "serde_bytes")] pub [u8; 32]);

/// By bytes. Keys are compared at every message, and nearly all differ in their first word.
impl Ord for PublicKey {
    #[inline]
    fn cmp(&self, other: &Self) -> Ordering {
        let first_word = |key: &Self| u64::from_be_bytes(array::from_fn(|index| key.0[index]));
        first_word(self).cmp(&first_word(other)).then_with(|| self.0.cmp(&other.0))
    }
}

impl PartialOrd for PublicKey {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PublicKey {
    pub(crate) fn verifies(&self, message: &[u8], signature: &[u8; 64]) -> bool {
        VerifyingKey::from_bytes(&self.0)
            .and_then(|key| key.verify_strict(message, &Signature::from_bytes(signature)))
            .is_ok()
    }
}

/// A precision shortens it: `{:.8}` is enough to tell nodes apart.
impl fmt::Display for PublicKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&BASE32.encode(&self.0))
    }
}

impl fmt::Debug for PublicKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{self:.8}")
    }
}

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("not an id")]
pub struct IdError;

pub(crate) fn decode<const N: usize>(text: &str) -> Result<[u8; N], IdError> {
    BASE32.decode(text.as_bytes()).ok().and_then(|bytes| bytes.try_into().ok()).ok_or(IdError)
}

macro_rules! key_as_id {
    ($(#[$doc:meta])* $name:ident) => {
        $(#[$doc])*
        #[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
        #[serde(transparent)]
        pub struct $name(pub PublicKey);

        impl $name {
            pub fn of(key: &SecretKey) -> Self {
                Self(key.public())
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                fmt::Display::fmt(&self.0, f)
            }
        }

        impl FromStr for $name {
            type Err = IdError;

            fn from_str(text: &str) -> Result<Self, IdError> {
                decode(text).map(|bytes| Self(PublicKey(bytes)))
            }
        }
    };
}

key_as_id!(
    /// A node's public key, which is also its identity on the network.
    NodeId
);
key_as_id!(
    /// The public key of a pool's authority.
    PoolId
);
