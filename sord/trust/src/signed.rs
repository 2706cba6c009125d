use std::{fmt, ops::Deref, sync::Arc};

use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

use crate::{PublicKey, SecretKey};

/// Something that can be signed.
pub trait Statement: Serialize + de::DeserializeOwned {
    /// Signed along with the statement, so that no signature passes for another kind.
    const KIND: &'static str;
}

/// A statement with a signature, which may not have been checked yet.
///
/// It keeps the bytes that were signed, so a field that only a newer version knows survives being
/// passed on, and the signature with it.
#[derive(Clone)]
pub struct Signed<T>(Arc<(T, Envelope)>);

#[derive(PartialEq, Serialize, Deserialize)]
struct Envelope {
    #[serde(with = "serde_bytes")]
    body: Vec<u8>,
    by: PublicKey,
    #[serde(with = "serde_bytes")]
    sig: [u8; 64],
}

impl<T: Statement> Signed<T> {
    pub fn new(statement: T, key: &SecretKey) -> Self {
        let body = encode(&statement);
        let sig = key.sign(&message::<T>(&body));
        Self(Arc::new((statement, Envelope { body, by: key.public(), sig })))
    }

    /// Who claims to have signed it.
    pub fn signer(&self) -> PublicKey {
        self.0.1.by
    }

    /// Whether `key` really signed it.
    pub fn is_signed_by(&self, key: PublicKey) -> bool {
        let Envelope { body, by, sig } = &self.0.1;
        *by == key && key.verifies(&message::<T>(body), sig)
    }

    /// The very bytes that were signed, and the signature, for others to check.
    pub fn proof(&self) -> (Vec<u8>, [u8; 64]) {
        (message::<T>(&self.0.1.body), self.0.1.sig)
    }

    /// A hash of the statement.
    pub fn digest(&self) -> [u8; 32] {
        blake3::hash(&self.0.1.body).into()
    }
}

fn message<T: Statement>(body: &[u8]) -> Vec<u8> {
    [b"sord/1/", T::KIND.as_bytes(), b"\0", body].concat()
}

pub(crate) fn encode(value: &impl Serialize) -> Vec<u8> {
    cbor4ii::serde::to_vec(Vec::new(), value).expect("plain data encodes into memory")
}

impl<T> Deref for Signed<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.0.0
    }
}

impl<T> PartialEq for Signed<T> {
    fn eq(&self, other: &Self) -> bool {
        self.0.1 == other.0.1
    }
}

impl<T: fmt::Debug> fmt::Debug for Signed<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?} by {:?}", self.0.0, self.0.1.by)
    }
}

impl<T> Serialize for Signed<T> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.0.1.serialize(serializer)
    }
}

impl<'de, T: Statement> Deserialize<'de> for Signed<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let envelope = Envelope::deserialize(deserializer)?;
        let statement = cbor4ii::serde::from_slice(&envelope.body).map_err(de::Error::custom)?;
        Ok(Self(Arc::new((statement, envelope))))
    }
}
