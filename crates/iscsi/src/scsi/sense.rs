const NOT_READY: u8 = 0x02;
const MEDIUM_ERROR: u8 = 0x03;
const ILLEGAL_REQUEST: u8 = 0x05;
const UNIT_ATTENTION: u8 = 0x06;
const DATA_PROTECT: u8 = 0x07;
const ABORTED_COMMAND: u8 = 0x0b;
const MISCOMPARE: u8 = 0x0e;

/// How a command ended, if not well.
#[derive(Clone, Copy)]
pub(crate) enum Failure {
    Check(Sense),
    /// The data differs from the disk's, first at this offset in it.
    Miscompare(u32),
    /// An invalid field at this place in the command. Without the place, it could mean an unknown service action.
    InvalidByte(u8),
    ReservationConflict,
}

impl From<Sense> for Failure {
    fn from(sense: Sense) -> Self {
        Self::Check(sense)
    }
}

impl Failure {
    pub(crate) fn status_and_sense(self) -> (u8, Option<[u8; 18]>) {
        const CHECK_CONDITION: u8 = 0x02;
        const RESERVATION_CONFLICT: u8 = 0x18;
        const INFORMATION_IS_VALID: u8 = 0x80;
        const POINTS_INTO_COMMAND: u8 = 0xc0;
        match self {
            Self::Check(sense) => (CHECK_CONDITION, Some(sense.fixed_format())),
            Self::Miscompare(offset) => {
                let mut sense = Sense(MISCOMPARE, 0x1d, 0x00).fixed_format();
                sense[0] |= INFORMATION_IS_VALID;
                sense[3..7].copy_from_slice(&offset.to_be_bytes());
                (CHECK_CONDITION, Some(sense))
            }
            Self::InvalidByte(place) => {
                let mut sense = Sense::INVALID_FIELD.fixed_format();
                sense[15..].copy_from_slice(&[POINTS_INTO_COMMAND, 0, place]);
                (CHECK_CONDITION, Some(sense))
            }
            Self::ReservationConflict => (RESERVATION_CONFLICT, None),
        }
    }
}

/// The sense key, the additional sense code and its qualifier.
#[derive(Clone, Copy)]
pub(crate) struct Sense(u8, u8, u8);

impl Sense {
    pub(super) const NONE: Self = Self(0, 0, 0);
    pub(crate) const AWAITING_SPACE: Self = Self(NOT_READY, 0x04, 0x14);
    pub(crate) const WRITE_ERROR: Self = Self(MEDIUM_ERROR, 0x0c, 0x00);
    pub(crate) const READ_ERROR: Self = Self(MEDIUM_ERROR, 0x11, 0x00);
    pub(crate) const INVALID_INFORMATION_UNIT: Self = Self(ILLEGAL_REQUEST, 0x0e, 0x03);
    pub(super) const PARAMETER_LIST_LENGTH: Self = Self(ILLEGAL_REQUEST, 0x1a, 0x00);
    pub(super) const INVALID_OPCODE: Self = Self(ILLEGAL_REQUEST, 0x20, 0x00);
    pub(super) const OUT_OF_RANGE: Self = Self(ILLEGAL_REQUEST, 0x21, 0x00);
    pub(crate) const INVALID_FIELD: Self = Self(ILLEGAL_REQUEST, 0x24, 0x00);
    pub(crate) const NO_SUCH_LUN: Self = Self(ILLEGAL_REQUEST, 0x25, 0x00);
    pub(super) const INVALID_PARAMETER: Self = Self(ILLEGAL_REQUEST, 0x26, 0x00);
    pub(super) const SAVING_UNSUPPORTED: Self = Self(ILLEGAL_REQUEST, 0x39, 0x00);
    pub(crate) const WAS_RESET: Self = Self(UNIT_ATTENTION, 0x29, 0x03);
    pub(super) const CAPACITY_CHANGED: Self = Self(UNIT_ATTENTION, 0x2a, 0x09);
    pub(super) const LUNS_CHANGED: Self = Self(UNIT_ATTENTION, 0x3f, 0x0e);
    pub(super) const WRITE_PROTECTED: Self = Self(DATA_PROTECT, 0x27, 0x00);
    pub(crate) const NO_SPACE: Self = Self(DATA_PROTECT, 0x27, 0x07);
    pub(crate) const DATA_LOST: Self = Self(ABORTED_COMMAND, 0x47, 0x05);

    pub(super) fn fixed_format(self) -> [u8; 18] {
        let Self(key, code, qualifier) = self;
        [0x70, 0, key, 0, 0, 0, 0, 10, 0, 0, 0, 0, code, qualifier, 0, 0, 0, 0]
    }
}
