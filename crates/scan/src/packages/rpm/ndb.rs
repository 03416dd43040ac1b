//! rpm's own format, which SUSE uses: pages of slots, each of which points to a header.

use super::{Visit, little_endian};

const MAGIC_AND_VERSION: &[u8] = b"RpmP\0\0\0\0";
const FILE_HEADER_BYTES: usize = 32;
const PAGE_BYTES: usize = 4096;
/// The size of a slot and of a blob's head, and the unit of offsets.
const BLOCK_BYTES: usize = 16;

pub(super) fn headers(file: &[u8], visit: Visit) -> Option<()> {
    let slot_pages = little_endian(file, 12).filter(|_| file.starts_with(MAGIC_AND_VERSION))?;
    // Blobs do not overlap, so together they fit in the file.
    let mut room = file.len();
    for slot in file.get(FILE_HEADER_BYTES..slot_pages.checked_mul(PAGE_BYTES)?)?.chunks(BLOCK_BYTES) {
        let block = little_endian(slot, 8).filter(|_| slot.starts_with(b"Slot"))?;
        if block != 0 {
            let (head, rest) = file.get(block.checked_mul(BLOCK_BYTES)?..)?.split_at_checked(BLOCK_BYTES)?;
            let length = little_endian(head, 12).filter(|_| head.starts_with(b"BlbS") && head[4..8] == slot[4..8])?;
            room = room.checked_sub(length)?;
            visit(rest.get(..length)?)?;
        }
    }
    Some(())
}
