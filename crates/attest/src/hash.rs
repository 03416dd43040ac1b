//! The hashes of PCR banks.

use rackshare_tpm::structures::id;
use serde::Serialize;
use sha2::Digest;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Algorithm {
    Sha1,
    Sha256,
    Sha384,
    Sha512,
}

fn hash<D: Digest>(parts: &[&[u8]]) -> Vec<u8> {
    parts.iter().fold(D::new(), |hasher, part| hasher.chain_update(part)).finalize().to_vec()
}

impl Algorithm {
    pub(crate) const ALL: [Self; 4] = [Self::Sha1, Self::Sha256, Self::Sha384, Self::Sha512];

    pub(crate) fn from_id(number: u16) -> Option<Self> {
        Some(match number {
            id::SHA1 => Self::Sha1,
            id::SHA256 => Self::Sha256,
            id::SHA384 => Self::Sha384,
            id::SHA512 => Self::Sha512,
            _ => return None,
        })
    }

    pub fn name(self) -> &'static str {
        ["sha1", "sha256", "sha384", "sha512"][self as usize]
    }

    pub(crate) fn size(self) -> usize {
        [20, 32, 48, 64][self as usize]
    }

    /// Of the parts one after another.
    pub fn digest(self, parts: &[&[u8]]) -> Vec<u8> {
        match self {
            Self::Sha1 => hash::<sha1::Sha1>(parts),
            Self::Sha256 => hash::<sha2::Sha256>(parts),
            Self::Sha384 => hash::<sha2::Sha384>(parts),
            Self::Sha512 => hash::<sha2::Sha512>(parts),
        }
    }
}
