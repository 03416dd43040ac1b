//! Checks the commands that reach the device, and turns each into work.

use std::sync::Arc;

use super::commands::{BlockCommand, cdb_length};
use super::work::Operation;
use super::{Cdb, Sense, Work, byte_range, number, refuse_flags};
use crate::BLOCK_SIZE;
use crate::unit::Unit;

const PROTECTION: u8 = 0xe0;
const FORCE_UNIT_ACCESS: u8 = 0x08;
/// In VERIFY and WRITE AND VERIFY. The second asks to compare one block with many, which we do not serve.
const BYTE_CHECK: u8 = 0x02;
const SAME_BYTE_CHECK: u8 = 0x04;
const ANCHOR_WRITE_SAME: u8 = 0x10;
const OBSOLETE_WRITE_SAME: u8 = 0x06;
const NO_DATA_OUT: u8 = 0x01;
const ANCHOR_UNMAP: u8 = 0x01;

/// PRE-FETCH is a hint, and we take only so much of it.
const MAX_PREFETCH_BYTES: u64 = 8 << 20;

/// The first block and the count, in a command of any size.
fn address(cdb: &Cdb) -> (u64, u64) {
    match cdb_length(cdb[0]) {
        6 => (number(&cdb[1..4]) & 0x1f_ffff, if cdb[4] == 0 { 256 } else { cdb[4].into() }),
        10 => (number(&cdb[2..6]), number(&cdb[7..9])),
        12 => (number(&cdb[2..6]), number(&cdb[6..10])),
        _ => (number(&cdb[2..10]), number(&cdb[10..14])),
    }
}

pub(super) fn plan(command: BlockCommand, unit: &Arc<Unit>, cdb: &Cdb) -> Result<Work, Sense> {
    use BlockCommand as C;
    let flags = if cdb_length(cdb[0]) == 6 { 0 } else { cdb[1] };
    let forced = flags & FORCE_UNIT_ACCESS != 0;
    let (first, count) = address(cdb);
    let anywhere = (0, 0);

    let (operation, (first, count), flush, refused) = match command {
        C::Read => (Operation::Read, (first, count), forced, flags & PROTECTION),
        C::Write => (Operation::Write, (first, count), forced, flags & PROTECTION),
        C::OrWrite => (Operation::Or, (first, count), forced, PROTECTION),
        C::WriteAndVerify => (Operation::WriteAndVerify, (first, count), true, PROTECTION | SAME_BYTE_CHECK),
        C::Verify => {
            let operation = if flags & BYTE_CHECK == 0 { Operation::Scan } else { Operation::Compare };
            (operation, (first, count), false, PROTECTION | SAME_BYTE_CHECK)
        }
        C::CompareAndWrite if count > u8::MAX.into() => return Err(Sense::INVALID_FIELD),
        C::CompareAndWrite => (Operation::CompareAndWrite, (first, count), forced, PROTECTION),
        // It would otherwise mean "to the end of the disk".
        C::WriteSame if count == 0 => return Err(Sense::INVALID_FIELD),
        C::WriteSame => {
            let (has_block, refused) = match cdb_length(cdb[0]) {
                10 => (true, NO_DATA_OUT),
                _ => (flags & NO_DATA_OUT == 0, 0),
            };
            let refused = refused | PROTECTION | ANCHOR_WRITE_SAME | OBSOLETE_WRITE_SAME;
            (Operation::WriteSame { has_block }, (first, count), false, refused)
        }
        C::Unmap => (Operation::Unmap { list_bytes: count }, anywhere, false, ANCHOR_UNMAP),
        C::LbaStatus => (Operation::LbaStatus { allocation: count }, (first, 1), false, 0),
        C::Prefetch => {
            let count = if count == 0 { unit.blocks().saturating_sub(first).max(1) } else { count };
            byte_range(unit, first, count)?;
            (Operation::Scan, (first, count.min(MAX_PREFETCH_BYTES / BLOCK_SIZE)), false, 0)
        }
        C::SynchronizeCache => {
            byte_range(unit, first, count)?;
            (Operation::Flush, anywhere, true, 0)
        }
        // The disk never stops, but whoever stops it expects its cache to be written.
        C::StartStopUnit => (Operation::Flush, anywhere, true, 0),
    };
    refuse_flags(cdb, refused)?;
    if operation.writes() && unit.device.is_read_only() {
        return Err(Sense::WRITE_PROTECTED);
    }
    let (offset, length) = byte_range(unit, first, count)?;
    Ok(Work::new(unit.clone(), operation, offset, length, flush))
}
