//! The commands that we serve. One table both recognises and advertises them.

use self::BlockCommand as B;
use self::Command::Block;
use super::{Cdb, Failure, Sense, length_field, number};

#[derive(Clone, Copy)]
pub(super) enum Command {
    TestUnitReady,
    RequestSense,
    Inquiry,
    Reserve,
    Release,
    ModeSense6,
    ReadCapacity10,
    ReadDefects10,
    ModeSense10,
    ReadCapacity16,
    ReportLuns,
    ReportOpcodes,
    ReadDefects12,
    Block(BlockCommand),
}

/// Those that reach the device.
#[derive(Clone, Copy)]
pub(super) enum BlockCommand {
    Read,
    Write,
    StartStopUnit,
    WriteAndVerify,
    Verify,
    Prefetch,
    SynchronizeCache,
    WriteSame,
    Unmap,
    CompareAndWrite,
    OrWrite,
    LbaStatus,
}

/// Opcodes whose second byte holds a service action.
const WITH_ACTION: [u8; 2] = [0x9e, 0xa3];

/// Each command with its usage data: the opcode, the service action if any, and the bits that we look at.
const TABLE: &[(Command, &[u8])] = &[
    (Command::TestUnitReady, b"\x00\0\0\0\0\0"),
    (Command::RequestSense, b"\x03\x01\0\0\xff\0"),
    (Block(B::Read), b"\x08\x1f\xff\xff\xff\0"),
    (Block(B::Write), b"\x0a\x1f\xff\xff\xff\0"),
    (Command::Inquiry, b"\x12\x01\xff\xff\xff\0"),
    (Command::Reserve, b"\x16\0\0\0\0\0"),
    (Command::Release, b"\x17\0\0\0\0\0"),
    (Command::ModeSense6, b"\x1a\x08\xff\xff\xff\0"),
    (Block(B::StartStopUnit), b"\x1b\0\0\0\0\0"),
    (Command::ReadCapacity10, b"\x25\0\0\0\0\0\0\0\0\0"),
    (Block(B::Read), b"\x28\xf8\xff\xff\xff\xff\0\xff\xff\0"),
    (Block(B::Write), b"\x2a\xf8\xff\xff\xff\xff\0\xff\xff\0"),
    (Block(B::WriteAndVerify), b"\x2e\xf6\xff\xff\xff\xff\0\xff\xff\0"),
    (Block(B::Verify), b"\x2f\xf6\xff\xff\xff\xff\0\xff\xff\0"),
    (Block(B::Prefetch), b"\x34\x00\xff\xff\xff\xff\0\xff\xff\0"),
    (Block(B::SynchronizeCache), b"\x35\x00\xff\xff\xff\xff\0\xff\xff\0"),
    (Command::ReadDefects10, b"\x37\0\x1f\0\0\0\0\xff\xff\0"),
    (Block(B::WriteSame), b"\x41\xf8\xff\xff\xff\xff\0\xff\xff\0"),
    (Block(B::Unmap), b"\x42\x01\0\0\0\0\0\xff\xff\0"),
    (Command::ModeSense10, b"\x5a\x08\xff\xff\0\0\0\xff\xff\0"),
    (Block(B::Read), b"\x88\xf8\xff\xff\xff\xff\xff\xff\xff\xff\xff\xff\xff\xff\0\0"),
    (Block(B::CompareAndWrite), b"\x89\xf8\xff\xff\xff\xff\xff\xff\xff\xff\0\0\0\xff\0\0"),
    (Block(B::Write), b"\x8a\xf8\xff\xff\xff\xff\xff\xff\xff\xff\xff\xff\xff\xff\0\0"),
    (Block(B::OrWrite), b"\x8b\xf8\xff\xff\xff\xff\xff\xff\xff\xff\xff\xff\xff\xff\0\0"),
    (Block(B::WriteAndVerify), b"\x8e\xf6\xff\xff\xff\xff\xff\xff\xff\xff\xff\xff\xff\xff\0\0"),
    (Block(B::Verify), b"\x8f\xf6\xff\xff\xff\xff\xff\xff\xff\xff\xff\xff\xff\xff\0\0"),
    (Block(B::Prefetch), b"\x90\x00\xff\xff\xff\xff\xff\xff\xff\xff\xff\xff\xff\xff\0\0"),
    (Block(B::SynchronizeCache), b"\x91\x00\xff\xff\xff\xff\xff\xff\xff\xff\xff\xff\xff\xff\0\0"),
    (Block(B::WriteSame), b"\x93\xf9\xff\xff\xff\xff\xff\xff\xff\xff\xff\xff\xff\xff\0\0"),
    (Command::ReadCapacity16, b"\x9e\x10\0\0\0\0\0\0\0\0\xff\xff\xff\xff\0\0"),
    (Block(B::LbaStatus), b"\x9e\x12\xff\xff\xff\xff\xff\xff\xff\xff\xff\xff\xff\xff\0\0"),
    (Command::ReportLuns, b"\xa0\0\xff\0\0\0\xff\xff\xff\xff\0\0"),
    (Command::ReportOpcodes, b"\xa3\x0c\x87\xff\xff\xff\xff\xff\xff\xff\0\0"),
    (Block(B::Read), b"\xa8\xf8\xff\xff\xff\xff\xff\xff\xff\xff\0\0"),
    (Block(B::Write), b"\xaa\xf8\xff\xff\xff\xff\xff\xff\xff\xff\0\0"),
    (Block(B::WriteAndVerify), b"\xae\xf6\xff\xff\xff\xff\xff\xff\xff\xff\0\0"),
    (Block(B::Verify), b"\xaf\xf6\xff\xff\xff\xff\xff\xff\xff\xff\0\0"),
    (Command::ReadDefects12, b"\xb7\x1f\0\0\0\0\xff\xff\xff\xff\0\0"),
];

/// The opcode's top three bits tell.
pub(super) fn cdb_length(opcode: u8) -> usize {
    match opcode >> 5 {
        0 => 6,
        1 | 2 => 10,
        5 => 12,
        _ => 16,
    }
}

fn find(opcode: u8, action: u64) -> Option<(Command, &'static [u8])> {
    let has_action = WITH_ACTION.contains(&opcode);
    TABLE.iter().copied().find(|(_, usage)| usage[0] == opcode && (!has_action || u64::from(usage[1]) == action))
}

pub(super) fn identify(cdb: &Cdb) -> Result<Command, Sense> {
    let unknown = if WITH_ACTION.contains(&cdb[0]) { Sense::INVALID_FIELD } else { Sense::INVALID_OPCODE };
    find(cdb[0], (cdb[1] & 0x1f).into()).map(|(command, _)| command).ok_or(unknown)
}

/// REPORT SUPPORTED OPERATION CODES. Linux asks it before it uses WRITE SAME.
pub(super) fn report(cdb: &Cdb) -> Result<Vec<u8>, Failure> {
    const ALL: u8 = 0;
    const BY_OPCODE: u8 = 1;
    const BY_ACTION: u8 = 2;
    const BY_EITHER: u8 = 3;
    const UNSUPPORTED: u8 = 1;
    const SUPPORTED: u8 = 3;

    let with_timeouts = cdb[2] & 0x80 != 0;
    // Zeros say that we promise no times.
    let timeouts: &[u8] = if with_timeouts { &[0, 10, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0] } else { &[] };
    let found = find(cdb[3], number(&cdb[4..6]));
    match (cdb[2] & 0x07, WITH_ACTION.contains(&cdb[3]), found) {
        (ALL, ..) => {
            let mut list = Vec::new();
            for (_, usage) in TABLE {
                let has_action = WITH_ACTION.contains(&usage[0]);
                let flags = u8::from(with_timeouts) << 1 | u8::from(has_action);
                list.extend([usage[0], 0, 0, if has_action { usage[1] } else { 0 }, 0, flags]);
                list.extend(length_field::<2>(usage.len()).iter().chain(timeouts));
            }
            Ok([&length_field::<4>(list.len()), &list[..]].concat())
        }
        (BY_OPCODE, true, _) | (BY_ACTION, false, Some(_)) => Err(Failure::InvalidByte(2)),
        (BY_OPCODE..=BY_EITHER, _, None) => Ok(vec![0, UNSUPPORTED, 0, 0]),
        (BY_OPCODE..=BY_EITHER, _, Some((_, usage))) => {
            Ok([&[0, u8::from(with_timeouts) << 7 | SUPPORTED], &length_field::<2>(usage.len()), usage, timeouts]
                .concat())
        }
        _ => Err(Failure::InvalidByte(2)),
    }
}
