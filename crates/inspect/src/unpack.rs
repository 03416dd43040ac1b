//! gzip, xz and zstd.

use rackshare_filesystems::Fault;
use std::io::Read;

const GZIP: &[u8] = b"\x1f\x8b";
const XZ: &[u8] = b"\xfd7zXZ\0";
const ZSTD: &[u8] = b"\x28\xb5\x2f\xfd";

pub(crate) fn is_packed(bytes: &[u8]) -> bool {
    [GZIP, XZ, ZSTD].iter().any(|magic| bytes.starts_with(magic))
}

/// Unpacks the one stream that `packed` starts with, and takes no more than that off it.
pub(crate) fn decoder<'r>(path: &str, packed: &'r mut &[u8]) -> Result<Box<dyn Read + 'r>, Fault> {
    Ok(if packed.starts_with(GZIP) {
        Box::new(flate2::bufread::GzDecoder::new(packed))
    } else if packed.starts_with(XZ) {
        Box::new(lzma_rust2::XzReader::new(packed, false))
    } else {
        // A kernel is packed at level 22, whose window is larger than the library accepts by default.
        let decoder = ruzstd::decoding::StreamingDecoder::new_with_max_window_size(packed, 128 << 20);
        Box::new(decoder.map_err(|error| Fault::damaged(path, error))?)
    })
}

/// Bytes that are not compressed come back as they are. A module's signature is inside, and so is kept.
pub(crate) fn unpack(path: &str, bytes: Vec<u8>, limit: u64) -> Result<Vec<u8>, Fault> {
    if !is_packed(&bytes) {
        return Ok(bytes);
    }
    let mut packed = bytes.as_slice();
    let decoder = decoder(path, &mut packed)?;
    let mut unpacked = Vec::new();
    decoder.take(limit + 1).read_to_end(&mut unpacked).map_err(|error| Fault::damaged(path, error))?;
    if unpacked.len() as u64 > limit {
        return Err(Fault::TooLarge { what: format!("{path}, unpacked,"), limit });
    }
    Ok(unpacked)
}
