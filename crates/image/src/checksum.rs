//! Digests of an upload.

use std::fmt;
use std::fs::File;
use std::io::Read;
use std::str::FromStr;

use serde::{Deserialize, Serialize};
use sha2::digest::common::hazmat::SerializableState;
use sha2::{Digest, Sha256, Sha512};

use crate::sparse::{Piece, ZEROS};
use crate::{Error, Step, Watcher, percent};

/// What a publisher says of a file, in lower-case hexadecimal.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Checksum {
    Sha256(String),
    Sha512(String),
}

#[derive(Debug, thiserror::Error)]
#[error("write a checksum as sha256: and 64 hexadecimal digits, or sha512: and 128")]
pub struct BadChecksum;

impl FromStr for Checksum {
    type Err = BadChecksum;

    fn from_str(text: &str) -> Result<Self, BadChecksum> {
        let text = text.to_ascii_lowercase();
        match text.split_once(':').filter(|(_, digits)| digits.bytes().all(|digit| digit.is_ascii_hexdigit())) {
            Some(("sha256", digits)) if digits.len() == 64 => Ok(Self::Sha256(digits.into())),
            Some(("sha512", digits)) if digits.len() == 128 => Ok(Self::Sha512(digits.into())),
            _ => Err(BadChecksum),
        }
    }
}

impl fmt::Display for Checksum {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Sha256(digits) => write!(f, "sha256:{digits}"),
            Self::Sha512(digits) => write!(f, "sha512:{digits}"),
        }
    }
}

impl Checksum {
    /// `sha256` is the file's, if that is known already.
    pub(crate) fn verify(&self, file: &File, sha256: Option<String>, watcher: &dyn Watcher) -> Result<(), Error> {
        let actual = match (self, sha256) {
            (Self::Sha256(_), Some(known)) => Self::Sha256(known),
            (Self::Sha256(_), None) => Self::Sha256(hash_file::<Sha256>(file, watcher)?),
            (Self::Sha512(_), _) => Self::Sha512(hash_file::<Sha512>(file, watcher)?),
        };
        if actual == *self {
            Ok(())
        } else {
            Err(Error::WrongChecksum { expected: self.to_string(), actual: actual.to_string() })
        }
    }
}

fn hash_file<D: Digest>(mut file: &File, watcher: &dyn Watcher) -> Result<String, Error> {
    let (mut digest, mut buffer) = (D::new(), vec![0; 256 << 10]);
    let (mut done, total) = (0, file.metadata()?.len());
    while !watcher.is_cancelled() {
        let length = file.read(&mut buffer)?;
        if length == 0 {
            return Ok(hex::encode(digest.finalize()));
        }
        digest.update(&buffer[..length]);
        done += length as u64;
        watcher.progress(Step::Verifying, percent(done, total));
    }
    Err(Error::Cancelled)
}

/// The SHA-256 of a file so far. It can be saved, so that resuming need not read again what has arrived.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub struct RunningHash(Sha256);

impl RunningHash {
    pub fn add(&mut self, piece: Piece) {
        match piece {
            Piece::Data(data) => self.0.update(data),
            Piece::Zeros(count) => {
                for done in (0..count).step_by(ZEROS.len()) {
                    self.0.update(&ZEROS[..crate::sparse::at_most(count - done, ZEROS.len())]);
                }
            }
        }
    }

    pub fn hex(&self) -> String {
        hex::encode(self.0.clone().finalize())
    }
}

impl From<RunningHash> for String {
    fn from(hash: RunningHash) -> Self {
        hex::encode(SerializableState::serialize(&hash.0))
    }
}

impl TryFrom<String> for RunningHash {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        let state = hex::decode(text).ok().and_then(|bytes| bytes.as_slice().try_into().ok());
        let hash = state.and_then(|state| <Sha256 as SerializableState>::deserialize(&state).ok());
        hash.map(Self).ok_or("not the state of a SHA-256")
    }
}
