//! The work that is timed. Each kernel does a fixed amount of one kind, in about a millisecond.
//!
//! Changing one changes what a mark means, so it takes new reference times and a new
//! [`VERSION`](super::VERSION).

use std::hint::black_box;

pub(super) struct Kernel {
    pub(super) run: fn(&Table),
    /// Its best time on the reference core.
    pub(super) reference_nanos: f64,
}

/// Integer, floating point, memory and branches, in the order of [`super::Kernels`].
///
/// The times are those of a Zen 4 core at 3.67 GHz, scaled to the 3.25 GHz to which the reference
/// core is taken to boost.
pub(super) const KERNELS: [Kernel; 4] = [
    Kernel { run: integer, reference_nanos: 1_607_000.0 },
    Kernel { run: floating_point, reference_nanos: 877_000.0 },
    Kernel { run: memory, reference_nanos: 393_000.0 },
    Kernel { run: branches, reference_nanos: 493_000.0 },
];

/// Random words, several times the size of any core's private caches.
pub(super) struct Table(Vec<u64>);

impl Table {
    const WORDS: usize = 1 << 20;

    pub(super) fn new() -> Self {
        Self((0..Self::WORDS as u64).map(mix).collect())
    }
}

/// The SplitMix64 finaliser.
fn mix(seed: u64) -> u64 {
    let mut word = seed.wrapping_add(0x9e37_79b9_7f4a_7c15);
    word = (word ^ (word >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    word = (word ^ (word >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
    word ^ (word >> 31)
}

/// Two chains of multiplications, shifts and additions, as in hashing.
fn integer(_: &Table) {
    let mut chains = black_box([1, 2]);
    for _ in 0..250_000 {
        chains = chains.map(mix);
    }
    black_box(chains);
}

/// A body in orbit: products, a square root and a division at each step.
fn floating_point(_: &Table) {
    let [mut x, mut y, mut vx, mut vy] = black_box([1.0_f64, 0.0, 0.0, 1.0]);
    for _ in 0..50_000 {
        let squared = x * x + y * y;
        let pull = 0.001 / (squared * squared.sqrt());
        (vx, vy) = (vx - x * pull, vy - y * pull);
        (x, y) = (x + vx * 0.001, y + vy * 0.001);
    }
    black_box((x, y));
}

/// Streams the table, one word of each cache line, so that it waits on memory and not on sums.
fn memory(table: &Table) {
    for _ in 0..4 {
        let lines = black_box(&table.0).iter().step_by(8);
        black_box(lines.fold(0_u64, |sum, word| sum.wrapping_add(*word)));
    }
}

/// Takes turns that no predictor can learn, as a parser or an interpreter does.
fn branches(table: &Table) {
    let mut tally = 0_u64;
    for word in &table.0[..2048] {
        for bit in 0..64 {
            // `black_box` keeps the compiler from turning the branch into arithmetic.
            if word >> bit & 1 == 1 {
                tally = black_box(tally.wrapping_add(bit));
            }
        }
    }
    black_box(tally);
}
