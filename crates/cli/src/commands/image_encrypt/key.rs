//! The key file.

use super::{beside, publish};
use crate::local_disk::read_passphrase;
use anyhow::{Context, Result};
use std::collections::BTreeSet;
use std::io::{ErrorKind, Write};
use std::path::Path;
use tempfile::NamedTempFile;

const RANDOM_BYTES: usize = 32;
/// All but one in 10^12 random keys have so many different digits.
const MIN_DIFFERENT_DIGITS: usize = 10;

pub(super) struct Key {
    pub(super) passphrase: String,
    /// Holds a new key until the container is whole.
    draft: Option<NamedTempFile>,
}

impl Key {
    pub(super) fn read_or_draw(path: &Path) -> Result<Self> {
        match path.symlink_metadata() {
            Err(error) if error.kind() == ErrorKind::NotFound => Self::draw(path),
            _ => Ok(Self { passphrase: read_passphrase(path)?, draft: None }),
        }
    }

    fn draw(path: &Path) -> Result<Self> {
        let (passphrase, mut draft) = (hex::encode(rand::random::<[u8; RANDOM_BYTES]>()), beside(path)?);
        draft.write_all(passphrase.as_bytes()).with_context(|| format!("cannot write {}", path.display()))?;
        Ok(Self { passphrase, draft: Some(draft) })
    }

    /// Whether it looks like one that was drawn here, and so is too long to guess.
    pub(super) fn is_random(&self) -> bool {
        let bytes = hex::decode(self.passphrase.trim_ascii()).unwrap_or_default();
        let digits: BTreeSet<_> = bytes.iter().flat_map(|byte| [byte >> 4, byte & 15]).collect();
        bytes.len() >= RANDOM_BYTES && digits.len() >= MIN_DIFFERENT_DIGITS
    }

    /// Writes the file if the key is new, and says whether it is.
    pub(super) fn keep(self, path: &Path) -> Result<bool> {
        self.draft.map_or(Ok(false), |draft| publish(draft, path).map(|()| true))
    }
}
