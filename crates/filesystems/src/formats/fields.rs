//! Numbers in a structure of the disk. One that lies past its end is zero.

pub(super) fn little(bytes: &[u8], at: usize, width: usize) -> u64 {
    let mut word = [0; 8];
    if let Some(field) = part(bytes, at, width) {
        word[..width].copy_from_slice(field);
    }
    u64::from_le_bytes(word)
}

pub(super) fn big(bytes: &[u8], at: usize, width: usize) -> u64 {
    little(bytes, at, width).swap_bytes() >> (64 - 8 * width)
}

pub(super) fn part(bytes: &[u8], at: usize, length: usize) -> Option<&[u8]> {
    bytes.get(at..)?.get(..length)
}

pub(crate) fn index(number: u64) -> usize {
    usize::try_from(number).unwrap_or(usize::MAX)
}

/// Of a field of four bytes at most.
pub(crate) fn narrow(number: u64) -> u32 {
    u32::try_from(number).unwrap_or(u32::MAX)
}
