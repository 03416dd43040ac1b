//! MODE SENSE. Nothing can be changed, so there is no MODE SELECT.

use super::{Cdb, Sense, length_field};
use crate::BLOCK_SIZE;
use crate::unit::Unit;

/// Says that the write cache is on (WCE), without which Linux would never send a flush.
const CACHING: &[u8] = &[0x08, 18, 0x04, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0];
/// Says that each session has its own task set, and that simple tasks may be reordered.
const CONTROL: &[u8] = &[0x0a, 10, 0x20, 0x10, 0, 0, 0, 0, 0, 0, 0, 0];

pub(super) fn sense_6(unit: &Unit, cdb: &Cdb) -> Result<Vec<u8>, Sense> {
    let (descriptor, pages) = (block_descriptor(unit, cdb), pages(cdb)?);
    let length = length_field::<1>(3 + descriptor.len() + pages.len());
    Ok([&length[..], &[0, device_flags(unit)], &length_field::<1>(descriptor.len()), &descriptor, &pages].concat())
}

pub(super) fn sense_10(unit: &Unit, cdb: &Cdb) -> Result<Vec<u8>, Sense> {
    let (descriptor, pages) = (block_descriptor(unit, cdb), pages(cdb)?);
    let length = length_field::<2>(6 + descriptor.len() + pages.len());
    Ok([&length[..], &[0, device_flags(unit), 0, 0], &length_field::<2>(descriptor.len()), &descriptor, &pages]
        .concat())
}

fn device_flags(unit: &Unit) -> u8 {
    const WRITE_PROTECTED: u8 = 0x80;
    const HONOURS_FUA: u8 = 0x10;
    if unit.device.is_read_only() { HONOURS_FUA | WRITE_PROTECTED } else { HONOURS_FUA }
}

fn block_descriptor(unit: &Unit, cdb: &Cdb) -> Vec<u8> {
    const DISABLE_DESCRIPTORS: u8 = 0x08;
    if cdb[1] & DISABLE_DESCRIPTORS != 0 {
        return Vec::new();
    }
    [&u32::try_from(unit.blocks()).unwrap_or(u32::MAX).to_be_bytes(), &BLOCK_SIZE.to_be_bytes()[4..]].concat()
}

fn pages(cdb: &Cdb) -> Result<Vec<u8>, Sense> {
    const ALL_PAGES: u8 = 0x3f;
    const ALL_SUBPAGES: u8 = 0xff;
    const CHANGEABLE: u8 = 1;
    const SAVED: u8 = 3;

    let (control, code) = (cdb[2] >> 6, cdb[2] & 0x3f);
    if control == SAVED {
        return Err(Sense::SAVING_UNSUPPORTED);
    }
    let mut data = Vec::new();
    for page in [CACHING, CONTROL].into_iter().filter(|page| code == ALL_PAGES || code == page[0]) {
        data.extend(&page[..2]);
        data.extend(page[2..].iter().map(|byte| if control == CHANGEABLE { 0 } else { *byte }));
    }
    if data.is_empty() || ![0, ALL_SUBPAGES].contains(&cdb[3]) { Err(Sense::INVALID_FIELD) } else { Ok(data) }
}
