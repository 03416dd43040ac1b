//! The `key=value` lists of login and text packets.

use std::fmt::Display;

use bytes::Bytes;

pub(crate) const MAX_BYTES: usize = 16 << 10;

/// Returns nothing if the text is malformed.
pub(crate) fn parse(text: &[u8]) -> Option<Vec<(&str, &str)>> {
    str::from_utf8(text).ok()?.split('\0').filter(|pair| !pair.is_empty()).map(|pair| pair.split_once('=')).collect()
}

/// Whether a comma-separated list of choices includes ours.
pub(crate) fn offers(list: &str, choice: &str) -> bool {
    list.split(',').any(|offered| offered == choice)
}

#[derive(Default)]
pub(crate) struct Answers(String);

impl Answers {
    pub(crate) fn push(&mut self, key: &str, value: impl Display) {
        self.0 += &format!("{key}={value}\0");
    }

    pub(crate) fn into_bytes(self) -> Bytes {
        self.0.into()
    }
}
