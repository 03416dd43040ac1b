//! INQUIRY, and its pages of vital product data.

use super::{Cdb, Sense, length_field, provisioning};
use crate::unit::Unit;

const VENDOR: &[u8; 8] = b"RACKSHAR";
const PRODUCT: &[u8; 16] = b"Rackshare disk  ";
const REVISION: &[u8; 4] = b"0001";

const SUPPORTED_PAGES: u8 = 0x00;
const SERIAL_NUMBER: u8 = 0x80;
const IDENTIFICATION: u8 = 0x83;
const BLOCK_LIMITS: u8 = 0xb0;
const CHARACTERISTICS: u8 = 0xb1;
const PROVISIONING: u8 = 0xb2;

pub(super) fn answer(unit: Option<&Unit>, cdb: &Cdb) -> Result<Vec<u8>, Sense> {
    match (cdb[1], cdb[2]) {
        (0, 0) => Ok(standard(unit.is_some())),
        (1, page) => {
            let body = vital_data(unit.ok_or(Sense::NO_SUCH_LUN)?, page)?;
            Ok([&[0, page], &length_field::<2>(body.len()), &body[..]].concat())
        }
        _ => Err(Sense::INVALID_FIELD),
    }
}

fn standard(present: bool) -> Vec<u8> {
    const DISK: u8 = 0x00;
    const NO_DEVICE: u8 = 0x7f;
    const SPC_4: u8 = 0x06;
    const RESPONSE_FORMAT: u8 = 0x02;
    const QUEUES_COMMANDS: u8 = 0x02;
    // SAM-5, iSCSI, SPC-4 and SBC-3.
    const STANDARDS: [u8; 8] = [0x00, 0xa0, 0x09, 0x60, 0x04, 0x60, 0x04, 0xc0];

    let start = [if present { DISK } else { NO_DEVICE }, 0, SPC_4, RESPONSE_FORMAT, 0, 0, 0, QUEUES_COMMANDS];
    let mut data = [&start[..], VENDOR, PRODUCT, REVISION, &[0; 22], &STANDARDS, &[0; 30]].concat();
    [data[4]] = length_field(data.len() - 5);
    data
}

fn vital_data(unit: &Unit, page: u8) -> Result<Vec<u8>, Sense> {
    let serial = unit.id.simple().to_string().into_bytes();
    Ok(match page {
        SUPPORTED_PAGES => {
            vec![SUPPORTED_PAGES, SERIAL_NUMBER, IDENTIFICATION, BLOCK_LIMITS, CHARACTERISTICS, PROVISIONING]
        }
        SERIAL_NUMBER => serial,
        IDENTIFICATION => {
            const BINARY_NAA: [u8; 3] = [1, 3, 0];
            const TEXT_WITH_VENDOR: [u8; 3] = [2, 1, 0];
            // NAA 3 is "locally assigned", and needs no registered company number.
            let (high, low) = unit.id.as_u64_pair();
            let naa = 3 << 60 | (high ^ low) & (u64::MAX >> 4);
            let descriptor = |kind: [u8; 3], name: &[u8]| [&kind[..], &length_field::<1>(name.len()), name].concat();
            [descriptor(BINARY_NAA, &naa.to_be_bytes()), descriptor(TEXT_WITH_VENDOR, &[VENDOR, &serial[..]].concat())]
                .concat()
        }
        BLOCK_LIMITS => provisioning::limits(),
        PROVISIONING => provisioning::abilities(),
        // A rotation rate of 1 means "does not rotate", so guests do not sort requests for a head that is not there.
        CHARACTERISTICS => [&[0, 1][..], &[0; 58]].concat(),
        _ => return Err(Sense::INVALID_FIELD),
    })
}
