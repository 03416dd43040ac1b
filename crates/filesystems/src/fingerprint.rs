//! Tells that a file's contents are as they were, from where they lie on the raw disk.
//!
//! The contents are a function of the file's map, of each layer below it, and of the raw bytes that those lead to. The
//! token is a digest of the first two, and the disk's store knows whether the last have changed.

use ring::digest::{Context, SHA256};
use std::ops::Range;

/// A file is unchanged if it has the token that it had before, and is not touched.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Fingerprint {
    pub token: [u8; 16],
    /// Some of its data lies where the disk has changed.
    pub is_touched: bool,
}

/// What the layers of a device have to say about a file.
pub(crate) struct Trace<'a> {
    digest: Context,
    changed: &'a [Range<u64>],
    is_touched: bool,
}

impl<'a> Trace<'a> {
    pub(crate) fn new(changed: &'a [Range<u64>]) -> Self {
        Self { digest: Context::new(&SHA256), changed, is_touched: false }
    }

    /// Each tag has one meaning and one count of numbers, so that no two traces run together.
    pub(crate) fn note(&mut self, tag: u8, numbers: &[u64]) {
        self.digest.update(&[tag]);
        numbers.iter().for_each(|number| self.digest.update(&number.to_le_bytes()));
    }

    pub(crate) fn bytes(&mut self, tag: u8, bytes: &[u8]) {
        self.note(tag, &[bytes.len() as u64]);
        self.digest.update(bytes);
    }

    pub(crate) fn raw(&mut self, range: Range<u64>) {
        self.note(b'r', &[range.start, range.end]);
        let first = self.changed.partition_point(|changed| changed.end <= range.start);
        self.is_touched |= self.changed.get(first).is_some_and(|changed| changed.start < range.end);
    }

    pub(crate) fn finish(self) -> Fingerprint {
        let digest = self.digest.finish();
        Fingerprint { token: std::array::from_fn(|at| digest.as_ref()[at]), is_touched: self.is_touched }
    }
}
