//! Counting and recording what crosses the network.

use std::ops::Sub;

use sord_protocol::{Message, Time};

/// How closely the network is watched. Each step is slower than the one before.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Tap {
    #[default]
    Messages,
    /// Messages are also encoded, to count their bytes.
    Bytes,
    /// Messages are also logged, and what arrives is decoded from those bytes.
    Log,
}

/// Running totals, whose difference is what was sent between two moments.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Traffic {
    pub messages: u64,
    /// The part of the messages that served queries: quotes, sweeps, lookups and their answers.
    pub for_queries: u64,
    /// Of the frames that were sent while the [`Tap`] counted bytes.
    pub bytes: u64,
}

#[derive(Debug, Clone, PartialEq)]
pub struct Sent {
    pub from: usize,
    pub to: usize,
    pub kind: &'static str,
    pub at: Time,
    pub bytes: Vec<u8>,
}

impl Traffic {
    /// Counts a message, and gives its encoding if the tap calls for one.
    pub(super) fn count(&mut self, tap: Tap, message: &Message) -> Option<Vec<u8>> {
        const FRAME_HEADER: u64 = 4;
        self.messages += 1;
        self.for_queries += u64::from(matches!(message, Message::Query(_)));
        let bytes = (tap != Tap::Messages).then(|| encode(message))?;
        self.bytes += FRAME_HEADER + bytes.len() as u64;
        Some(bytes)
    }
}

impl Sub for Traffic {
    type Output = Self;

    fn sub(self, earlier: Self) -> Self {
        Self {
            messages: self.messages - earlier.messages,
            for_queries: self.for_queries - earlier.for_queries,
            bytes: self.bytes - earlier.bytes,
        }
    }
}

pub(super) fn encode(value: &impl serde::Serialize) -> Vec<u8> {
    cbor4ii::serde::to_vec(Vec::new(), value).expect("plain data encodes into memory")
}

pub(super) fn decode<T: serde::de::DeserializeOwned>(bytes: &[u8]) -> T {
    cbor4ii::serde::from_slice(bytes).expect("what a node wrote, a node can read")
}
