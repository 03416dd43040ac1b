//! The layout of iSCSI packets (RFC 7143, section 11).

use std::io;

pub(crate) const HEADER_BYTES: usize = 48;
pub(crate) const DIGEST_BYTES: usize = 4;
pub(crate) const FINAL: u8 = 0x80;
/// In the flags of a Data-In packet.
pub(crate) const CARRIES_STATUS: u8 = 0x01;
/// In a task tag's place, says that there is none.
pub(crate) const NO_TAG: u32 = u32::MAX;

pub(crate) mod opcode {
    pub(crate) const NOP_OUT: u8 = 0x00;
    pub(crate) const SCSI_COMMAND: u8 = 0x01;
    pub(crate) const TASK_MANAGEMENT: u8 = 0x02;
    pub(crate) const LOGIN: u8 = 0x03;
    pub(crate) const TEXT: u8 = 0x04;
    pub(crate) const DATA_OUT: u8 = 0x05;
    pub(crate) const LOGOUT: u8 = 0x06;
    pub(crate) const SNACK: u8 = 0x10;
    pub(crate) const NOP_IN: u8 = 0x20;
    pub(crate) const SCSI_RESPONSE: u8 = 0x21;
    pub(crate) const TASK_MANAGEMENT_RESPONSE: u8 = 0x22;
    pub(crate) const LOGIN_RESPONSE: u8 = 0x23;
    pub(crate) const TEXT_RESPONSE: u8 = 0x24;
    pub(crate) const DATA_IN: u8 = 0x25;
    pub(crate) const LOGOUT_RESPONSE: u8 = 0x26;
    pub(crate) const R2T: u8 = 0x31;
    pub(crate) const REJECT: u8 = 0x3f;
}

/// Offsets in the header. Their meaning depends on the opcode, so several coincide.
pub(crate) mod field {
    pub(crate) const RESPONSE: usize = 2;
    pub(crate) const SCSI_STATUS: usize = 3;
    pub(crate) const VERSION_MIN: usize = 3;
    pub(crate) const LENGTHS: usize = 4;
    pub(crate) const LUN: usize = 8;
    pub(crate) const ISID: usize = 8;
    pub(crate) const TSIH: usize = 14;
    pub(crate) const TASK_TAG: usize = 16;
    pub(crate) const TRANSFER_TAG: usize = 20;
    pub(crate) const REFERENCED_TAG: usize = 20;
    pub(crate) const EXPECTED_LENGTH: usize = 20;
    pub(crate) const CMD_SN: usize = 24;
    pub(crate) const STAT_SN: usize = 24;
    pub(crate) const EXP_CMD_SN: usize = 28;
    pub(crate) const MAX_CMD_SN: usize = 32;
    pub(crate) const CDB: usize = 32;
    pub(crate) const DATA_SN: usize = 36;
    pub(crate) const LOGIN_STATUS: usize = 36;
    pub(crate) const BUFFER_OFFSET: usize = 40;
    pub(crate) const RESIDUAL: usize = 44;
    pub(crate) const DESIRED_LENGTH: usize = 44;
}

/// The peer broke the protocol, which at error recovery level 0 ends the connection.
pub(crate) fn violation(what: &'static str) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, what)
}

/// For lengths and offsets, which the protocol or our own limits keep within 32 bits.
pub(crate) fn narrow(length: usize) -> u32 {
    u32::try_from(length).unwrap_or(u32::MAX)
}

#[derive(Clone, Copy)]
pub(crate) struct Header(pub(crate) [u8; HEADER_BYTES]);

impl Header {
    pub(crate) fn new(opcode: u8, flags: u8, task_tag: u32) -> Self {
        Self([0; HEADER_BYTES]).with(0, [opcode, flags]).with_word(field::TASK_TAG, task_tag)
    }

    pub(crate) fn with<const N: usize>(mut self, offset: usize, bytes: [u8; N]) -> Self {
        self.0[offset..offset + N].copy_from_slice(&bytes);
        self
    }

    pub(crate) fn with_word(self, offset: usize, word: u32) -> Self {
        self.with(offset, word.to_be_bytes())
    }

    pub(crate) fn bytes<const N: usize>(&self, offset: usize) -> [u8; N] {
        let mut bytes = [0; N];
        bytes.copy_from_slice(&self.0[offset..offset + N]);
        bytes
    }

    pub(crate) fn word(&self, offset: usize) -> u32 {
        u32::from_be_bytes(self.bytes(offset))
    }

    pub(crate) fn opcode(&self) -> u8 {
        self.0[0] & 0x3f
    }

    pub(crate) fn is_immediate(&self) -> bool {
        self.0[0] & 0x40 != 0
    }

    pub(crate) fn flags(&self) -> u8 {
        self.0[1]
    }

    pub(crate) fn is_final(&self) -> bool {
        self.flags() & FINAL != 0
    }

    pub(crate) fn task_tag(&self) -> u32 {
        self.word(field::TASK_TAG)
    }

    pub(crate) fn lun(&self) -> [u8; 8] {
        self.bytes(field::LUN)
    }
}

pub(crate) struct Pdu<'a> {
    pub(crate) header: Header,
    pub(crate) data: &'a [u8],
    /// Whether the data fails its digest.
    pub(crate) is_damaged: bool,
}

/// The CRC32C of the parts together, as it goes on the wire.
pub(crate) fn digest(parts: &[&[u8]]) -> [u8; DIGEST_BYTES] {
    parts.iter().fold(0, |crc, part| crc32c::crc32c_append(crc, part)).to_le_bytes()
}
