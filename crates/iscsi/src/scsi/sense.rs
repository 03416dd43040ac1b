use std::io;

use super::Direction;

const MEDIUM_ERROR: u8 = 0x03;
const ILLEGAL_REQUEST: u8 = 0x05;
const DATA_PROTECT: u8 = 0x07;
const ABORTED_COMMAND: u8 = 0x0b;

/// Why a command failed: the sense key, the additional sense code and its qualifier.
#[derive(Clone, Copy)]
pub(crate) struct Sense(u8, u8, u8);

impl Sense {
    pub(super) const NONE: Self = Self(0, 0, 0);
    pub(crate) const INVALID_INFORMATION_UNIT: Self = Self(ILLEGAL_REQUEST, 0x0e, 0x03);
    pub(super) const INVALID_OPCODE: Self = Self(ILLEGAL_REQUEST, 0x20, 0x00);
    pub(super) const OUT_OF_RANGE: Self = Self(ILLEGAL_REQUEST, 0x21, 0x00);
    pub(super) const INVALID_FIELD: Self = Self(ILLEGAL_REQUEST, 0x24, 0x00);
    pub(super) const NO_SUCH_LUN: Self = Self(ILLEGAL_REQUEST, 0x25, 0x00);
    pub(super) const SAVING_UNSUPPORTED: Self = Self(ILLEGAL_REQUEST, 0x39, 0x00);
    pub(super) const WRITE_PROTECTED: Self = Self(DATA_PROTECT, 0x27, 0x00);
    pub(crate) const DATA_LOST: Self = Self(ABORTED_COMMAND, 0x47, 0x05);
    const NO_SPACE: Self = Self(DATA_PROTECT, 0x27, 0x07);
    const WRITE_ERROR: Self = Self(MEDIUM_ERROR, 0x0c, 0x00);
    const READ_ERROR: Self = Self(MEDIUM_ERROR, 0x11, 0x00);

    pub(crate) fn of_device_error(error: &io::Error, direction: Direction) -> Self {
        match (error.kind(), direction) {
            (io::ErrorKind::StorageFull, _) => Self::NO_SPACE,
            (_, Direction::Read) => Self::READ_ERROR,
            (_, Direction::Write) => Self::WRITE_ERROR,
        }
    }

    pub(crate) fn fixed_format(self) -> [u8; 18] {
        let Self(key, code, qualifier) = self;
        [0x70, 0, key, 0, 0, 0, 0, 10, 0, 0, 0, 0, code, qualifier, 0, 0, 0, 0]
    }
}
