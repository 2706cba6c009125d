use std::{fmt, str::FromStr};

use serde::{Deserialize, Serialize};
use sord_trust::IdError;

/// Twelve random characters, unique in a pool without any node having to count.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(from = "u64")]
pub struct JobId(u64);

impl JobId {
    const LENGTH: usize = 12;
    const ALPHABET: &[u8; 32] = b"abcdefghijklmnopqrstuvwxyz234567";
}

impl From<u64> for JobId {
    fn from(random: u64) -> Self {
        Self(random & ((1 << (5 * Self::LENGTH)) - 1))
    }
}

impl fmt::Display for JobId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let letter =
            |place: usize| char::from(Self::ALPHABET[(self.0 >> (5 * place)) as usize % 32]);
        f.pad(&(0..Self::LENGTH).rev().map(letter).collect::<String>())
    }
}

impl fmt::Debug for JobId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl FromStr for JobId {
    type Err = IdError;

    fn from_str(text: &str) -> Result<Self, IdError> {
        let bits = text.bytes().try_fold(0, |bits: u64, letter| {
            Some(bits << 5 | Self::ALPHABET.iter().position(|known| *known == letter)? as u64)
        });
        bits.filter(|_| text.len() == Self::LENGTH).map(Self).ok_or(IdError)
    }
}

/// One try at a job. The first is number 1.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct AttemptId {
    pub job: JobId,
    pub number: u32,
}

impl fmt::Display for AttemptId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}", self.job, self.number)
    }
}

/// Whom a job belongs to: a login name, or the name bound into an invitation or an API token.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(transparent)]
pub struct User(pub String);

impl fmt::Display for User {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.escape_debug().fmt(f)
    }
}

/// The BLAKE3 hash by which a file is known.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Digest(pub [u8; 32]);

impl From<blake3::Hash> for Digest {
    fn from(hash: blake3::Hash) -> Self {
        Self(hash.into())
    }
}

impl fmt::Display for Digest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&blake3::Hash::from_bytes(self.0).to_hex())
    }
}

impl fmt::Debug for Digest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{self:.12}")
    }
}

impl FromStr for Digest {
    type Err = blake3::HexError;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        blake3::Hash::from_hex(text).map(Self::from)
    }
}

/// Hexadecimal in JSON, and bytes in CBOR.
impl Serialize for Digest {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match serializer.is_human_readable() {
            true => serializer.collect_str(self),
            false => serializer.serialize_bytes(&self.0),
        }
    }
}

impl<'de> Deserialize<'de> for Digest {
    fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let bytes = serde_bytes::ByteBuf::deserialize(deserializer)?;
        match bytes.as_slice().try_into() {
            Ok(raw) if !bytes.iter().all(u8::is_ascii_hexdigit) => Ok(Self(raw)),
            _ => blake3::Hash::from_hex(bytes).map(Self::from).map_err(serde::de::Error::custom),
        }
    }
}
