//! What a running system may measure.

use super::Entry;
use crate::{Reason, Refusal};
use rackshare_tpm::{Blob, Digest};
use std::collections::{BTreeSet, HashSet};

const MAX_PATH_BYTES: usize = 4096;

/// A known digest is allowed at any path: a program has other paths in an initramfs or a container, and a copy of it
/// can do nothing new. The default allows nothing.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct AllowList {
    digests: HashSet<[u8; 32]>,
    /// They only word a refusal, so a short hash of each will do.
    paths: HashSet<[u8; 8]>,
    /// Without a last slash.
    excluded: BTreeSet<Vec<u8>>,
    /// A violation's name is not measured, so exclusions cannot apply to it: all are tolerated, or none.
    tolerate_violations: bool,
}

/// The kernel logs a space as an underscore.
fn as_logged(path: &str) -> String {
    path.replace(' ', "_")
}

fn short_hash(name: &[u8]) -> [u8; 8] {
    let digest = Digest::of(&[name]);
    std::array::from_fn(|at| digest[at])
}

/// The path and digest in a line of `sha256sum`, `sha256sum --tag` or `openssl sha256`.
fn checksum(line: &str) -> Option<(&str, Digest)> {
    // `sha256sum` marks a line so if it has escaped the path.
    let line = line.strip_prefix('\\').unwrap_or(line);
    if let Some(tagged) = line.strip_prefix("SHA256").or_else(|| line.strip_prefix("SHA2-256")) {
        let (path, digest) = tagged.rsplit_once('=')?;
        return Some((path.trim().strip_prefix('(')?.strip_suffix(')')?, digest.trim().parse().ok()?));
    }
    let (digest, path) = line.split_once(char::is_whitespace).unwrap_or((line, ""));
    Some((path.trim_start().trim_start_matches('*'), digest.parse().ok()?))
}

impl AllowList {
    /// A tenant's additions: lines of `sha256sum`, bare digests, `exclude /path`, `tolerate violations`, and comments after `#`.
    pub fn parse(text: &str) -> Result<Self, String> {
        let mut list = Self::default();
        for (number, line) in (1..).zip(text.lines().flat_map(|line| line.split(['\r', '\0']))) {
            // Files that were joined may each begin with a byte order mark.
            let line = line.trim_start_matches('\u{feff}').trim();
            let refused = |cure| Err(format!("line {number} of the allow-list, {:.100}: {cure}", format!("{line:?}")));
            match (line.split_once(char::is_whitespace), checksum(line)) {
                _ if line.is_empty() || line.starts_with('#') => {}
                _ if line.eq_ignore_ascii_case("tolerate violations") => list.tolerate_violations = true,
                (Some((word, path)), _) if word.eq_ignore_ascii_case("exclude") => match path.trim_start() {
                    path if path.starts_with('/') && !path.contains('*') && !path.contains(" #") => list.exclude(path),
                    _ => return refused("give one absolute path, with no pattern, quotes or comment"),
                },
                (_, Some((path, digest))) => list.allow(path, &digest.0),
                _ => return refused("give a SHA-256 digest as `sha256sum` prints it, or `exclude /path`"),
            }
        }
        Ok(list)
    }

    /// The kernel must be set to SHA-256.
    pub fn allow(&mut self, path: &str, digest: &[u8; 32]) {
        self.digests.insert(*digest);
        self.paths.insert(short_hash(as_logged(path).as_bytes()));
    }

    /// Allows anything at this path or below it. Whoever can write there can then run what they like.
    pub fn exclude(&mut self, path: &str) {
        self.excluded.insert(as_logged(path).trim_end_matches('/').into());
    }

    pub(super) fn allows(&self, entry: &Entry) -> bool {
        if entry.violation {
            return self.tolerate_violations;
        }
        // Of a name that the kernel could have logged, so that a made-up one takes no longer.
        let folders = entry.name.iter().take(MAX_PATH_BYTES).enumerate().filter(|(_, byte)| **byte == b'/');
        let mut paths = folders.map(|(end, _)| &entry.name[..end]).chain([entry.name]);
        self.digests.contains(entry.digest) || paths.any(|path| !entry.name.is_empty() && self.excluded.contains(path))
    }

    /// For an entry that it does not allow.
    pub(super) fn refusal(&self, number: u64, entry: &Entry) -> Refusal {
        let (name, digest) = (entry.quoted_name(), Blob::from(entry.digest));
        if entry.violation {
            return Reason::Violation.because(format!(
                "a file was written while it was in use, so it has no digest; it is logged as {name} (entry {number})"
            ));
        }
        let problem =
            if self.paths.contains(&short_hash(entry.name)) { "has changed" } else { "is not on the allow-list" };
        Reason::NotAllowed.because(format!("{name} {problem}; its digest is {digest:.128} (entry {number})"))
    }
}
