//! Mutations that keep a frame well formed. Flipping bytes seldom turns a small number into a huge one.

use cbor4ii::core::Value;
use rand::{Rng, RngExt, SeedableRng, rngs::Xoshiro256PlusPlus, seq::IndexedRandom};

use crate::Arrival;

const INTEGERS: [u64; 9] =
    [0, 1, 255, 999_999_999, u32::MAX as u64, 1 << 34, 1 << 53, i64::MAX as u64, u64::MAX];
const FLOATS: [f64; 8] = [0.0, -1.0, 1e-40, 1.0, 3e38, f64::INFINITY, f64::NEG_INFINITY, f64::NAN];

/// Puts an extreme in the place of one value of one frame.
pub fn mutate(input: &[u8], seed: u32) -> Option<Vec<u8>> {
    let mut rng = Xoshiro256PlusPlus::seed_from_u64(seed.into());
    let mut arrivals: Vec<Arrival<'_>> = Arrival::all(input).collect();
    let chosen = (!arrivals.is_empty()).then(|| rng.random_range(0..arrivals.len()))?;
    let mut message: Value = cbor4ii::serde::from_slice(arrivals[chosen].frame).ok()?;
    strain(&mut message, &mut rng);
    let frame = cbor4ii::serde::to_vec(Vec::new(), &message).ok()?;
    arrivals[chosen].frame = &frame;
    Some(arrivals.iter().flat_map(Arrival::bytes).collect())
}

fn strain(value: &mut Value, rng: &mut impl Rng) {
    match value {
        Value::Map(entries) if !entries.is_empty() => {
            let entry = rng.random_range(0..entries.len());
            strain(&mut entries[entry].1, rng);
        }
        Value::Array(items) if !items.is_empty() => {
            let item = rng.random_range(0..items.len());
            match rng.random_range(0..8) {
                0 => items.clear(),
                1 => items.extend_from_within(..),
                _ => strain(&mut items[item], rng),
            }
        }
        Value::Integer(number) => *number = INTEGERS.choose(rng).map_or(0, |it| (*it).into()),
        Value::Float(number) => *number = *FLOATS.choose(rng).unwrap_or(&0.0),
        Value::Bool(truth) => *truth = !*truth,
        Value::Text(text) => *text = "é\0".repeat(rng.random_range(0..3) * 100),
        Value::Null => *value = Value::Integer(1),
        _ => *value = Value::Null,
    }
}
