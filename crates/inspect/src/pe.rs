//! The header of a UEFI program, which a kernel with an EFI stub is too.

use rackshare_facts::Architecture;
use std::ops::Range;

/// Enough of a file's start for its headers.
pub(crate) const HEAD_BYTES: usize = 64 << 10;

pub(crate) struct Program {
    pub(crate) architecture: Architecture,
    /// Where the file has its signatures. Nothing here checks them.
    pub(crate) signatures: Option<Range<usize>>,
}

/// A little-endian number of `N` bytes.
pub(crate) fn number<const N: usize>(bytes: &[u8], at: usize) -> Option<usize> {
    let bytes = bytes.get(at..)?.first_chunk::<N>()?;
    Some(bytes.iter().rfold(0, |number, &byte| number << 8 | usize::from(byte)))
}

impl Program {
    pub(crate) fn parse(head: &[u8], file_bytes: usize) -> Option<Self> {
        let header = head.get(number::<4>(head, 0x3c)?..).filter(|_| head.starts_with(b"MZ"))?;
        let architecture = match number::<2>(header.strip_prefix(b"PE\0\0")?, 0)? {
            0x8664 => Architecture::X86_64,
            0xaa64 => Architecture::Aarch64,
            _ => return None,
        };
        // The certificate table is the fifth data directory of the optional header.
        let optional = header.get(24..)?;
        let (start, length) = (number::<4>(optional, 144)?, number::<4>(optional, 148)?);
        let signed = number::<4>(optional, 108)? > 4 && length > 0 && start + length <= file_bytes;
        Some(Self { architecture, signatures: signed.then_some(start..start + length) })
    }
}
