//! Compressed extents.

use crate::formats::fields::{index, little, part};
use crate::formats::{Trouble, damaged};
use std::io::Read;

/// Of an extent, packed or unpacked.
pub(super) const MAX_BYTES: u64 = 128 << 10;

#[derive(Clone, Copy)]
pub(crate) struct Packing {
    pub(crate) method: u64,
    pub(crate) sector_bytes: u64,
}

impl Packing {
    pub(crate) fn unpack(self, packed: &[u8]) -> Result<Vec<u8>, Trouble> {
        let all = |stream: &mut dyn Read| {
            let mut bytes = Vec::new();
            stream.take(MAX_BYTES).read_to_end(&mut bytes).ok().map(|_| bytes)
        };
        let unpacked = match self.method {
            1 => all(&mut flate2::bufread::ZlibDecoder::new(packed)),
            2 => lzo(packed, index(self.sector_bytes)),
            3 => ruzstd::decoding::StreamingDecoder::new(packed).ok().and_then(|mut stream| all(&mut stream)),
            method => return Err(Trouble::Unsupported(format!("the compression method {method}"))),
        };
        unpacked.ok_or_else(|| damaged("a compressed file does not unpack"))
    }
}

/// The whole length, then each sector's data behind its own. No length straddles two sectors.
fn lzo(packed: &[u8], sector_bytes: usize) -> Option<Vec<u8>> {
    let (packed, mut at) = (packed.get(..index(little(packed, 0, 4)))?, 4);
    let (mut bytes, mut sector) = (Vec::new(), vec![0; sector_bytes]);
    while at < packed.len() && bytes.len() < index(MAX_BYTES) {
        let segment = part(packed, at + 4, index(little(packed, at, 4)))?;
        let length = lzokay::decompress::decompress(segment, &mut sector).ok()?;
        bytes.extend(&sector[..length]);
        at += 4 + segment.len();
        if at.next_multiple_of(sector_bytes) - at < 4 {
            at = at.next_multiple_of(sector_bytes);
        }
    }
    Some(bytes)
}
