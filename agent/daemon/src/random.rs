//! Randomness, from the kernel.

use sord_trust::SecretKey;

pub(crate) fn random<const N: usize>() -> [u8; N] {
    let mut bytes = [0; N];
    getrandom::fill(&mut bytes).expect("Linux has had getrandom since 3.17");
    bytes
}

pub(crate) fn new_key() -> SecretKey {
    SecretKey::from_seed(random())
}
