//! What a SCSI command means for a direct-access disk (SPC-4, SBC-3). Nothing here does I/O.

mod commands;
mod inquiry;
mod mode;
mod sense;

use std::sync::Arc;

use self::commands::Command;
pub(crate) use self::sense::Sense;
use crate::unit::{Unit, Units};
use crate::{BLOCK_SIZE, Lun};

/// Hosts keep disks in pages of 4 KiB, which is 2^3 blocks. Guests that are told so align their writes.
const PHYSICAL_BLOCK_EXPONENT: u8 = 3;

pub(crate) type Cdb = [u8; 16];

pub(crate) enum Action {
    Reply(Vec<u8>),
    Transfer(Transfer),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Direction {
    Read,
    Write,
}

/// Work for a device, in bytes. A plain flush is an empty write.
pub(crate) struct Transfer {
    pub(crate) unit: Arc<Unit>,
    pub(crate) direction: Direction,
    pub(crate) offset: u64,
    pub(crate) length: u64,
    /// Before a read; after a write.
    pub(crate) flush: bool,
}

/// Takes single-level addresses, peripheral or flat.
pub(crate) fn find_lun(luns: &Units, address: [u8; 8]) -> Option<&Arc<Unit>> {
    match address {
        [0x00 | 0x40, number, 0, 0, 0, 0, 0, 0] => luns.get(&number),
        _ => None,
    }
}

pub(crate) fn interpret(luns: &Units, address: [u8; 8], cdb: &Cdb) -> Result<Action, Sense> {
    let unit = find_lun(luns, address);
    let lun = unit.map(|unit| &unit.lun);
    let (mut reply, allocation) = match (commands::identify(cdb), lun) {
        (Ok(Command::Inquiry), _) => (inquiry::answer(lun, cdb)?, number(&cdb[3..5])),
        (Ok(Command::ReportLuns), _) => (report_luns(luns, cdb)?, number(&cdb[6..10])),
        (Ok(Command::RequestSense), _) => (request_sense(lun, cdb)?, number(&cdb[4..5])),
        (_, None) => return Err(Sense::NO_SUCH_LUN),
        (Err(sense), _) => return Err(sense),
        (Ok(Command::TestUnitReady), _) => (Vec::new(), 0),
        (Ok(Command::ModeSense6), Some(lun)) => (mode::sense_6(lun, cdb)?, number(&cdb[4..5])),
        (Ok(Command::ModeSense10), Some(lun)) => (mode::sense_10(lun, cdb)?, number(&cdb[7..9])),
        (Ok(Command::ReadCapacity10), Some(lun)) => (capacity_10(lun), 8),
        (Ok(Command::ReadCapacity16), Some(lun)) => (capacity_16(lun), number(&cdb[10..14])),
        (Ok(Command::ReportOpcodes), _) => (commands::report(cdb)?, number(&cdb[6..10])),
        (Ok(Command::Read), Some(_)) => return read_or_write(unit.ok_or(Sense::NO_SUCH_LUN)?, cdb, Direction::Read),
        (Ok(Command::Write), Some(_)) => return read_or_write(unit.ok_or(Sense::NO_SUCH_LUN)?, cdb, Direction::Write),
        (Ok(Command::SynchronizeCache), Some(lun)) => {
            return extent(lun, cdb).and(unit.map(flush).ok_or(Sense::NO_SUCH_LUN));
        }
        // The disk never stops, but whoever stops it expects its cache to be written.
        (Ok(Command::StartStopUnit), Some(_)) => return unit.map(flush).ok_or(Sense::NO_SUCH_LUN),
    };
    reply.truncate(usize::try_from(allocation).unwrap_or(usize::MAX));
    Ok(Action::Reply(reply))
}

fn number(big_endian: &[u8]) -> u64 {
    big_endian.iter().fold(0, |value, byte| value << 8 | u64::from(*byte))
}

/// The low `N` bytes of a length, big-endian.
fn length_field<const N: usize>(length: usize) -> [u8; N] {
    let bytes = length.to_be_bytes();
    std::array::from_fn(|index| bytes[bytes.len() - N + index])
}

fn blocks(lun: &Lun) -> u64 {
    lun.device.size() / BLOCK_SIZE
}

/// The offset and length in bytes that a command of any size addresses.
fn extent(lun: &Lun, cdb: &Cdb) -> Result<(u64, u64), Sense> {
    let (first, count) = match commands::cdb_length(cdb[0]) {
        6 => (number(&cdb[1..4]) & 0x1f_ffff, if cdb[4] == 0 { 256 } else { cdb[4].into() }),
        10 => (number(&cdb[2..6]), number(&cdb[7..9])),
        12 => (number(&cdb[2..6]), number(&cdb[6..10])),
        _ => (number(&cdb[2..10]), number(&cdb[10..14])),
    };
    match first.checked_add(count) {
        Some(end) if end <= blocks(lun) => Ok((first * BLOCK_SIZE, count * BLOCK_SIZE)),
        _ => Err(Sense::OUT_OF_RANGE),
    }
}

fn read_or_write(unit: &Arc<Unit>, cdb: &Cdb, direction: Direction) -> Result<Action, Sense> {
    const PROTECTION: u8 = 0xe0;
    const FORCE_UNIT_ACCESS: u8 = 0x08;
    let lun = &unit.lun;
    let flags = if commands::cdb_length(cdb[0]) == 6 { 0 } else { cdb[1] };
    if flags & PROTECTION != 0 {
        return Err(Sense::INVALID_FIELD);
    }
    if direction == Direction::Write && lun.device.is_read_only() {
        return Err(Sense::WRITE_PROTECTED);
    }
    let (offset, length) = extent(lun, cdb)?;
    let flush = flags & FORCE_UNIT_ACCESS != 0;
    Ok(Action::Transfer(Transfer { unit: unit.clone(), direction, offset, length, flush }))
}

fn flush(unit: &Arc<Unit>) -> Action {
    Action::Transfer(Transfer { unit: unit.clone(), direction: Direction::Write, offset: 0, length: 0, flush: true })
}

fn capacity_10(lun: &Lun) -> Vec<u8> {
    // All ones sends the initiator on to the 16-byte command.
    let last = u32::try_from(blocks(lun) - 1).unwrap_or(u32::MAX);
    [&last.to_be_bytes(), &BLOCK_SIZE.to_be_bytes()[4..]].concat()
}

fn capacity_16(lun: &Lun) -> Vec<u8> {
    [&(blocks(lun) - 1).to_be_bytes(), &BLOCK_SIZE.to_be_bytes()[4..], &[0, PHYSICAL_BLOCK_EXPONENT], &[0; 18]].concat()
}

fn report_luns(luns: &Units, cdb: &Cdb) -> Result<Vec<u8>, Sense> {
    const WELL_KNOWN_ONLY: u8 = 1;
    let count = match cdb[2] {
        WELL_KNOWN_ONLY => 0,
        0 | 2 => luns.len(),
        _ => return Err(Sense::INVALID_FIELD),
    };
    let addresses = luns.keys().copied().take(count).flat_map(|number| [0, number, 0, 0, 0, 0, 0, 0]);
    Ok(length_field::<4>(count * 8).into_iter().chain([0; 4]).chain(addresses).collect())
}

/// Sense travels with each failure, so none is ever left to ask for.
fn request_sense(lun: Option<&Lun>, cdb: &Cdb) -> Result<Vec<u8>, Sense> {
    const DESCRIPTOR_FORMAT: u8 = 0x01;
    if cdb[1] & DESCRIPTOR_FORMAT != 0 {
        return Err(Sense::INVALID_FIELD);
    }
    Ok(lun.map_or(Sense::NO_SUCH_LUN, |_| Sense::NONE).fixed_format().into())
}
