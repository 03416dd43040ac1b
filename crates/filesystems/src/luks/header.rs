//! The header's two copies. Each is a binary block, then JSON.

use super::keyslot::{Digest, Keyslot};
use super::{CIPHER, MAGIC, damaged, unsupported};
use crate::{Device, Fault};
use serde::de::{Error, IgnoredAny};
use serde::{Deserialize, Deserializer};
use std::collections::BTreeMap;
use std::ops::Range;

const SECOND_MAGIC: &[u8; 6] = b"SKUL\xba\xbe";
const VERSION: [u8; 2] = [0, 2];
const BINARY_BYTES: usize = 4096;
/// Of one copy, and so where the second may be.
const SIZES: [u64; 9] = [16 << 10, 32 << 10, 64 << 10, 128 << 10, 256 << 10, 512 << 10, 1 << 20, 2 << 20, 4 << 20];
const SIZE_AT: u64 = 8;
const SEQUENCE_AT: u64 = 16;
const CHECKSUM: Range<usize> = 448..512;

#[derive(Deserialize)]
pub(super) struct Header {
    pub(super) keyslots: BTreeMap<String, Keyslot>,
    segments: BTreeMap<String, Segment>,
    digests: BTreeMap<String, Digest>,
}

/// Read first, since what a header requires may change the rest of it.
#[derive(Deserialize)]
struct Demands {
    config: Config,
}

#[derive(Deserialize)]
struct Config {
    #[serde(default)]
    requirements: BTreeMap<String, Vec<String>>,
}

#[derive(Deserialize)]
pub(super) struct Segment {
    #[serde(deserialize_with = "quoted_number")]
    pub(super) offset: u64,
    pub(super) sector_size: u32,
    size: String,
    iv_tweak: String,
    encryption: String,
    integrity: Option<IgnoredAny>,
}

pub(super) fn quoted_number<'de, D: Deserializer<'de>>(deserializer: D) -> Result<u64, D::Error> {
    String::deserialize(deserializer)?.parse().map_err(D::Error::custom)
}

impl Header {
    /// The newer of the copies that are whole.
    pub(super) fn read(device: &Device) -> Result<Self, Fault> {
        let second = SIZES.iter().find_map(|&at| copy(device, at, SECOND_MAGIC));
        let newer = [second, copy(device, 0, MAGIC)].into_iter().flatten().max_by_key(|(sequence, _)| *sequence);
        let (_, bytes) = newer.ok_or_else(|| damaged("neither copy matches its checksum"))?;
        let json = bytes[BINARY_BYTES..].split(|&byte| byte == 0).next().unwrap_or_default();
        let Demands { config } = serde_json::from_slice(json).map_err(damaged)?;
        match config.requirements.get("mandatory").and_then(|all| all.first()) {
            Some(requirement) => Err(unsupported(format!("it requires {requirement}"))),
            None => serde_json::from_slice(json).map_err(damaged),
        }
    }

    /// The only segment, if it is one that a key, an offset and a sector size describe, and the digest of its key.
    pub(super) fn data(&self) -> Result<(&Segment, &Digest), Fault> {
        let Some((id, segment)) = self.segments.first_key_value().filter(|_| self.segments.len() == 1) else {
            return Err(unsupported("it does not have exactly one segment"));
        };
        if segment.encryption != CIPHER {
            return Err(unsupported(format!("its cipher is {}, not {CIPHER}", segment.encryption)));
        } else if segment.integrity.is_some() {
            return Err(unsupported("it has integrity tags"));
        } else if segment.size != "dynamic" || segment.iv_tweak != "0" {
            return Err(unsupported("its data has a fixed size, or does not begin with sector 0"));
        } else if !is_layout(segment.offset, segment.sector_size) {
            return Err(damaged("its data's offset or sector size makes no sense"));
        }
        let digest = self.digests.values().find(|digest| digest.segments.contains(id));
        Ok((segment, digest.ok_or_else(|| damaged("its key has no digest"))?))
    }
}

/// Whether dm-crypt takes data at that offset, in such sectors.
pub fn is_layout(offset_bytes: u64, sector_bytes: u32) -> bool {
    matches!(sector_bytes, 512 | 1024 | 2048 | 4096) && offset_bytes.is_multiple_of(512)
}

/// Its sequence number and its bytes.
fn copy(device: &Device, at: u64, magic: &[u8; 6]) -> Option<(u64, Vec<u8>)> {
    device.bytes::<8>(at).filter(|head| head.starts_with(magic) && head.ends_with(&VERSION))?;
    let number = |field| device.bytes(at + field).map(u64::from_be_bytes);
    let mut bytes = vec![0; usize::try_from(number(SIZE_AT).filter(|size| SIZES.contains(size))?).ok()?];
    device.read_at(&mut bytes, at).ok()?;
    let checksum = bytes[CHECKSUM].to_vec();
    bytes[CHECKSUM].fill(0);
    let is_whole = checksum.starts_with(ring::digest::digest(&ring::digest::SHA256, &bytes).as_ref());
    is_whole.then_some((number(SEQUENCE_AT)?, bytes))
}
