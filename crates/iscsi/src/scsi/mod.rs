//! What a SCSI command means for a direct-access disk (SPC-4, SBC-3). Only `work` does I/O.

mod block;
mod commands;
mod inquiry;
mod mode;
mod nexus;
mod provisioning;
mod sense;
mod work;

use std::sync::Arc;

use self::commands::Command;
pub(crate) use self::nexus::Nexus;
pub(crate) use self::sense::{Failure, Sense};
pub(crate) use self::work::{Flow, Setback, Work};
use crate::BLOCK_SIZE;
use crate::unit::{Unit, Units};

pub(crate) type Cdb = [u8; 16];

pub(crate) enum Action {
    Reply(Vec<u8>),
    Work(Work),
}

/// Takes single-level addresses, peripheral or flat.
pub(crate) fn find_unit(units: &Units, address: [u8; 8]) -> Option<&Arc<Unit>> {
    match address {
        [0x00 | 0x40, number, 0, 0, 0, 0, 0, 0] => units.get(&number),
        _ => None,
    }
}

pub(crate) fn interpret(nexus: &mut Nexus, units: &Arc<Units>, address: [u8; 8], cdb: &Cdb) -> Result<Action, Failure> {
    nexus.refresh(units);
    let (command, unit) = (commands::identify(cdb), find_unit(units, address));
    let mut attention = || nexus.take_attention(address[1], unit?);
    // The first three are answered whatever the LUN's state.
    match command {
        Ok(Command::Inquiry) => Ok(reply(inquiry::answer(unit.map(Arc::as_ref), cdb)?, &cdb[3..5])),
        Ok(Command::RequestSense) => {
            const DESCRIPTOR_FORMAT: u8 = 0x01;
            refuse_flags(cdb, DESCRIPTOR_FORMAT)?;
            // Other sense travels with its failure, so none is left to ask for.
            let sense = unit.map_or(Sense::NO_SUCH_LUN, |_| attention().unwrap_or(Sense::NONE));
            Ok(reply(sense.fixed_format().into(), &cdb[4..5]))
        }
        Ok(Command::ReportLuns) => {
            let list = report_luns(units, cdb)?;
            nexus.luns_changed = false;
            Ok(reply(list, &cdb[6..10]))
        }
        _ => {
            let unit = unit.ok_or(Sense::NO_SUCH_LUN)?;
            attention().map_or(Ok(()), Err)?;
            serve(command?, unit, nexus.id, cdb)
        }
    }
}

fn serve(command: Command, unit: &Arc<Unit>, session: u64, cdb: &Cdb) -> Result<Action, Failure> {
    /// Reservations for another initiator, or of part of the disk.
    const THIRD_PARTY_OR_EXTENT: u8 = 0x1f;
    if matches!(command, Command::Reserve | Command::Release) {
        refuse_flags(cdb, THIRD_PARTY_OR_EXTENT)?;
    }
    Ok(match command {
        Command::Release => {
            unit.release(session);
            Action::Reply(Vec::new())
        }
        Command::Reserve if !unit.reserve(session) => return Err(Failure::ReservationConflict),
        _ if unit.is_reserved_against(session) => return Err(Failure::ReservationConflict),
        Command::Block(command) => Action::Work(block::plan(command, unit, cdb)?),
        Command::ModeSense6 => reply(mode::sense_6(unit, cdb)?, &cdb[4..5]),
        Command::ModeSense10 => reply(mode::sense_10(unit, cdb)?, &cdb[7..9]),
        Command::ReadCapacity10 => Action::Reply(capacity_10(unit)),
        Command::ReadCapacity16 => reply(capacity_16(unit), &cdb[10..14]),
        // The lists that were asked for, in the format that was asked for, and empty.
        Command::ReadDefects10 => reply(vec![0, cdb[2] & 0x1f, 0, 0], &cdb[7..9]),
        Command::ReadDefects12 => reply(vec![0, cdb[1] & 0x1f, 0, 0, 0, 0, 0, 0], &cdb[6..10]),
        Command::ReportOpcodes => reply(commands::report(cdb)?, &cdb[6..10]),
        Command::TestUnitReady | Command::Reserve => Action::Reply(Vec::new()),
        Command::Inquiry | Command::RequestSense | Command::ReportLuns => unreachable!("answered without a LUN"),
    })
}

/// Cut to the command's allocation length.
fn reply(mut data: Vec<u8>, allocation: &[u8]) -> Action {
    data.truncate(usize::try_from(number(allocation)).unwrap_or(usize::MAX));
    Action::Reply(data)
}

/// Of the command's second byte.
fn refuse_flags(cdb: &Cdb, flags: u8) -> Result<(), Sense> {
    if cdb[1] & flags == 0 { Ok(()) } else { Err(Sense::INVALID_FIELD) }
}

fn number(big_endian: &[u8]) -> u64 {
    big_endian.iter().fold(0, |value, byte| value << 8 | u64::from(*byte))
}

/// The low `N` bytes of a length, big-endian.
fn length_field<const N: usize>(length: usize) -> [u8; N] {
    let bytes = length.to_be_bytes();
    std::array::from_fn(|index| bytes[bytes.len() - N + index])
}

/// The offset and length in bytes of some blocks.
fn byte_range(unit: &Unit, first: u64, count: u64) -> Result<(u64, u64), Sense> {
    match first.checked_add(count) {
        Some(end) if end <= unit.blocks() => Ok((first * BLOCK_SIZE, count * BLOCK_SIZE)),
        _ => Err(Sense::OUT_OF_RANGE),
    }
}

fn capacity_10(unit: &Unit) -> Vec<u8> {
    // All ones sends the initiator on to the 16-byte command.
    let last = u32::try_from(unit.blocks() - 1).unwrap_or(u32::MAX);
    [&last.to_be_bytes(), &BLOCK_SIZE.to_be_bytes()[4..]].concat()
}

fn capacity_16(unit: &Unit) -> Vec<u8> {
    const THIN_AND_READS_ZEROS: u8 = 0xc0;
    let traits = [0, 0, THIN_AND_READS_ZEROS];
    [&(unit.blocks() - 1).to_be_bytes(), &BLOCK_SIZE.to_be_bytes()[4..], &traits, &[0; 17]].concat()
}

fn report_luns(units: &Units, cdb: &Cdb) -> Result<Vec<u8>, Sense> {
    const WELL_KNOWN_ONLY: u8 = 1;
    let count = match cdb[2] {
        WELL_KNOWN_ONLY => 0,
        0 | 2 => units.len(),
        _ => return Err(Sense::INVALID_FIELD),
    };
    let addresses = units.keys().take(count).flat_map(|number| [0, *number, 0, 0, 0, 0, 0, 0]);
    Ok(length_field::<4>(count * 8).into_iter().chain([0; 4]).chain(addresses).collect())
}
