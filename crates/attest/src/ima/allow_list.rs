//! What a running system may measure.

use super::Entry;
use crate::{Reason, Refusal};
use rackshare_tpm::Blob;
use serde::{Deserialize, Serialize, Serializer};
use std::collections::{BTreeMap, HashMap};

/// The default allows nothing.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct AllowList {
    /// The digests that each path, or buffer's name, may have.
    #[serde(serialize_with = "in_order")]
    files: HashMap<String, Vec<Blob>>,
    excluded: Vec<String>,
    /// A violation's name is not measured, so exclusions cannot apply to it: all are tolerated, or none.
    pub tolerate_violations: bool,
}

fn in_order<S: Serializer>(files: &HashMap<String, Vec<Blob>>, serializer: S) -> Result<S::Ok, S::Error> {
    files.iter().collect::<BTreeMap<_, _>>().serialize(serializer)
}

/// The kernel logs a space as an underscore.
fn as_logged(path: &str) -> String {
    path.replace(' ', "_")
}

impl AllowList {
    /// The digest is by the hash that the kernel is set to, which is usually SHA-256.
    pub fn allow(&mut self, path: &str, digest: &[u8]) {
        let digests = self.files.entry(as_logged(path)).or_default();
        if !digests.iter().any(|known| **known == *digest) {
            digests.push(digest.into());
        }
    }

    /// Allows anything at this path or below it. Whoever can write there can then run what they like.
    pub fn exclude(&mut self, path: &str) {
        self.excluded.push(as_logged(path));
    }

    /// Adds a tenant's list to an image's.
    pub fn add(&mut self, more: &Self) {
        more.files.iter().for_each(|(path, digests)| digests.iter().for_each(|digest| self.allow(path, digest)));
        more.excluded.iter().for_each(|path| self.exclude(path));
        self.tolerate_violations |= more.tolerate_violations;
    }

    pub(super) fn allows(&self, entry: &Entry) -> bool {
        if entry.violation {
            return self.tolerate_violations;
        }
        let covers = |path: &String| {
            let below = entry.name.strip_prefix(path.as_bytes()).filter(|_| !path.is_empty());
            below.is_some_and(|below| below.is_empty() || below.starts_with(b"/") || path.ends_with('/'))
        };
        self.digests(entry).iter().any(|digest| **digest == *entry.digest) || self.excluded.iter().any(covers)
    }

    fn digests(&self, entry: &Entry) -> &[Blob] {
        str::from_utf8(entry.name).ok().and_then(|name| self.files.get(name)).map_or(&[], Vec::as_slice)
    }

    /// For an entry that it does not allow.
    pub(super) fn refusal(&self, number: u64, entry: &Entry) -> Refusal {
        let (name, digest) = (entry.quoted_name(), Blob::from(entry.digest));
        if entry.violation {
            return Reason::Violation.because(format!(
                "a file was written while it was in use, so it has no digest; it is logged as {name} (entry {number})"
            ));
        }
        let problem = if self.digests(entry).is_empty() { "is not on the allow-list" } else { "has changed" };
        Reason::NotAllowed.because(format!("{name} {problem}; its digest is {digest:.128} (entry {number})"))
    }
}
