//! What the targets in `bin` have in common.

pub mod extremes;
pub mod seeds;

use std::time::Duration;

use sord_protocol::Tuning;
use sord_sim::world::{Setup, Tap, World};

/// The same three nodes each time. The first is the one that is fuzzed.
pub fn pool() -> World {
    let mut world = World::new(1, Tuning::default());
    world.network.tap = Tap::Log;
    for setup in [Setup::cores(2).with_gpus(1), Setup::cores(1), Setup::client()] {
        world.add(setup, 0);
    }
    world
}

/// A frame as it stands in an input: its sender, the pause before it, and its bytes.
pub struct Arrival<'a> {
    pub from: usize,
    pub pause: Duration,
    pub frame: &'a [u8],
}

impl<'a> Arrival<'a> {
    /// A frame ends at a mark, and not after a length, so that it can grow and shrink.
    const END: &'static [u8] = b"\xfe\xfe\xfe\xfe";

    pub fn all(mut input: &'a [u8]) -> impl Iterator<Item = Self> {
        std::iter::from_fn(move || {
            let ([from, pause], rest) = input.split_first_chunk()?;
            let length = rest.windows(Self::END.len()).position(|bytes| bytes == Self::END)?;
            input = &rest[length + Self::END.len()..];
            let pause = Duration::from_millis(u64::from(*pause).pow(2));
            Some(Self { from: 1 + usize::from(from % 2), pause, frame: &rest[..length] })
        })
    }

    pub fn bytes(&self) -> Vec<u8> {
        let pause = self.pause.as_millis().isqrt().min(255) as u8;
        [&[self.from as u8 - 1, pause], self.frame, Self::END].concat()
    }
}
