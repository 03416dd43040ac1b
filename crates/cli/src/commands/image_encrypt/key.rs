//! The key file.

use super::{beside, publish};
use anyhow::{Context, Result, ensure};
use std::collections::BTreeSet;
use std::fs::File;
use std::io::{ErrorKind, Read, Write};
use std::path::Path;
use tempfile::NamedTempFile;

const RANDOM_BYTES: usize = 32;
const MAX_BYTES: u64 = 64 << 10;
/// All but one in 10^12 random keys have so many different digits.
const MIN_DIFFERENT_DIGITS: usize = 10;

pub(super) struct Key {
    pub(super) passphrase: String,
    /// Holds a new key until the container is whole.
    draft: Option<NamedTempFile>,
}

impl Key {
    pub(super) fn read_or_draw(path: &Path) -> Result<Self> {
        let (name, mut bytes) = (path.display(), Vec::new());
        match File::open(path).and_then(|file| file.take(MAX_BYTES + 1).read_to_end(&mut bytes)) {
            Err(error) if error.kind() == ErrorKind::NotFound && !path.is_symlink() => return Self::draw(path),
            read => read.with_context(|| format!("cannot read {name}"))?,
        };
        let cure = "give a passphrase as text, or the name of a file that is to be made";
        ensure!(bytes.len() as u64 <= MAX_BYTES, "the key file {name} is over {} KiB; {cure}", MAX_BYTES >> 10);
        ensure!(!bytes.trim_ascii().is_empty(), "the key file {name} is empty; {cure}");
        let passphrase = String::from_utf8(bytes).ok().with_context(|| format!("{name} is not UTF-8; {cure}"))?;
        Ok(Self { passphrase, draft: None })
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
