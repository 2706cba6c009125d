//! A requirement is refused, or can be checked, and means the same after crossing the wire as text.

#![no_main]

use std::sync::{Arc, LazyLock};

use sord_fuzz::seeds;
use sord_profiles::{ComputerProfile, Requirement};
use sord_protocol::Tuning;

static NODE: LazyLock<Arc<ComputerProfile>> =
    LazyLock::new(|| sord_fuzz::pool().hosts[0].config(Tuning::default()).profile);

libfuzzer_sys::fuzz_target!(init: seeds::sow(seeds::requirements()), |text: &str| {
    if let Ok(requirement) = text.parse::<Requirement>() {
        assert_eq!(requirement.to_string().parse().as_ref(), Ok(&requirement));
        requirement.unmet_by(&NODE.facts, &NODE.inventory);
    }
});
