//! The verifier, with the node's side on swtpm, and on recorded and public logs.

mod boots;
mod certificates;
mod logs;
mod public;
mod rig;
mod runtime;
mod sessions;

use rackshare_attest::{Reason, Refusal};
use std::fmt::Debug;

#[track_caller]
fn assert_refused(result: Result<impl Debug, Refusal>, reason: Reason, words: &str) {
    let refusal = result.unwrap_err();
    assert!(refusal.reason == reason && refusal.message.contains(words), "{refusal:?}");
}

fn through_json<T: serde::Serialize + serde::de::DeserializeOwned>(value: &T) -> T {
    serde_json::from_str(&serde_json::to_string(value).unwrap()).unwrap()
}
