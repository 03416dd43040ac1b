//! Any event log: its replay, its words, and a policy learned from it.

#![cfg_attr(feature = "run", no_main)]

use rackshare_attest::Variant;
use rackshare_attest::log::EventLog;
use std::sync::LazyLock;

static GOOD: LazyLock<Variant> = LazyLock::new(|| {
    let log = EventLog::parse(include_bytes!("../../crates/attest/tests/boots/efi-stub.log"));
    Variant::learn("good", &log.unwrap()).unwrap()
});

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let Ok(log) = EventLog::parse(input) else { return };
    log.replay();
    for event in log.events() {
        assert!(!event.meaning().to_string().contains(char::is_control));
    }
    if let Ok(variant) = Variant::learn("", &log) {
        assert!(variant.differences(&variant).is_empty());
        assert_eq!(GOOD.differences(&variant).is_empty(), variant.differences(&GOOD).is_empty());
    }
});

#[cfg(not(feature = "run"))]
fn main() {
    panic!("run this with `cargo fuzz run --features run`");
}
