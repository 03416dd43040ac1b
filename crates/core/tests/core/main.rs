//! The core's small languages. Its rules are tested through the site.

mod filter;
mod uploads;
mod words;

use proptest::test_runner::{Config, RngSeed};

fn seeded() -> Config {
    Config { cases: 2000, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() }
}

/// Checks the text that a parser gave, or that its refusal names the cause.
#[track_caller]
fn check(input: &str, outcome: rackshare_core::Result<impl ToString>, expected: Result<&str, &str>) {
    match (outcome.map(|parsed| parsed.to_string()), expected) {
        (Ok(text), Ok(expected)) if text == expected => {}
        (Err(refusal), Err(cause)) if refusal.message.contains(cause) && refusal.message.len() < 400 => {}
        (outcome, _) => panic!("{input:?} gave {outcome:?}, not {expected:?}"),
    }
}
