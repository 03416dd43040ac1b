//! The checksums that package managers record.

use md5::{Digest, Md5};
use ring::digest::{self, Context};
use serde::{Deserialize, Serialize};

/// Baselines hold these by their order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Algorithm {
    Md5,
    Sha1,
    Sha256,
    Sha384,
    Sha512,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Checksum {
    pub(crate) algorithm: Algorithm,
    /// Enough that no other file can be found for it. apk keeps only the start of a SHA-256 itself.
    start: [u8; 16],
}

impl Checksum {
    pub(crate) fn new(algorithm: Algorithm, digest: &[u8]) -> Option<Self> {
        Some(Self { algorithm, start: *digest.first_chunk()? })
    }

    pub(crate) fn from_hex(algorithm: Algorithm, text: &[u8]) -> Option<Self> {
        let mut start = [0; 16];
        hex::decode_to_slice(text.get(..32)?, &mut start).ok()?;
        Some(Self { algorithm, start })
    }

    pub(crate) fn of(algorithm: Algorithm, bytes: &[u8]) -> Self {
        let mut hasher = Hasher::new(algorithm);
        hasher.update(bytes);
        hasher.finish()
    }
}

pub(crate) enum Hasher {
    Md5(Md5),
    Sha(Algorithm, Box<Context>),
}

impl Hasher {
    pub(crate) fn new(algorithm: Algorithm) -> Self {
        let sha = match algorithm {
            Algorithm::Md5 => return Self::Md5(Md5::new()),
            Algorithm::Sha1 => &digest::SHA1_FOR_LEGACY_USE_ONLY,
            Algorithm::Sha256 => &digest::SHA256,
            Algorithm::Sha384 => &digest::SHA384,
            Algorithm::Sha512 => &digest::SHA512,
        };
        Self::Sha(algorithm, Box::new(Context::new(sha)))
    }

    pub(crate) fn update(&mut self, bytes: &[u8]) {
        match self {
            Self::Md5(md5) => md5.update(bytes),
            Self::Sha(_, sha) => sha.update(bytes),
        }
    }

    pub(crate) fn finish(self) -> Checksum {
        match self {
            Self::Md5(md5) => Checksum { algorithm: Algorithm::Md5, start: md5.finalize().into() },
            Self::Sha(algorithm, sha) => Checksum::new(algorithm, sha.finish().as_ref()).expect("a SHA is longer"),
        }
    }
}
