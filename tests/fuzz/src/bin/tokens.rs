//! An invitation is refused, or reads the same once written again.

#![no_main]

use data_encoding::BASE32_NOPAD;
use sord_fuzz::seeds;
use sord_trust::Token;

libfuzzer_sys::fuzz_target!(init: seeds::sow(seeds::tokens()), |input: &[u8]| {
    // No mutation would get past the checksum, so the input is also taken as what it is over.
    let summed = [input, &blake3::hash(input).as_bytes()[..4]].concat();
    let wrapped = format!("sord1{}", BASE32_NOPAD.encode(&summed).to_lowercase());
    for text in [&wrapped, &*String::from_utf8_lossy(input)] {
        if let Ok(token) = text.parse::<Token>() {
            let again = token.reveal().parse::<Token>().expect("it was written by this code");
            assert_eq!(again.reveal(), token.reveal());
        }
    }
});
