//! Any IMA log, binary and as text.

#![cfg_attr(feature = "run", no_main)]

use rackshare_attest::{Algorithm, ima};

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let _ = ima::replay(input, Algorithm::Sha256);
    let _ = ima::from_ascii(input).and_then(|log| ima::replay(&log, Algorithm::Sha256));
});

#[cfg(not(feature = "run"))]
fn main() {
    panic!("run this with `cargo fuzz run --features run`");
}
