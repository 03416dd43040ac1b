//! The Security feature set of ATA (ACS), through SCSI's ATA PASS-THROUGH (16).

use super::erase::Eraser;
use anyhow::{Result, ensure};
use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;
use std::path::Path;

/// A drive erases itself only while it has a password. It is no secret, so that one left locked by a power cut opens.
const PASSWORD: &[u8] = b"rackshare";

const IDENTIFY: u8 = 0xec;
const SET_PASSWORD: u8 = 0xf1;
const UNLOCK: u8 = 0xf2;
const ERASE_PREPARE: u8 = 0xf3;
const ERASE_UNIT: u8 = 0xf4;
const DISABLE_PASSWORD: u8 = 0xf6;

/// The low byte of word 128 of a drive's identity, and its bits.
const SECURITY: usize = 256;
const SUPPORTED: u8 = 1 << 0;
const ENABLED: u8 = 1 << 1;
const LOCKED: u8 = 1 << 2;
const FROZEN: u8 = 1 << 3;
const HAS_ENHANCED_ERASE: u8 = 1 << 5;

const SG_IO: libc::Ioctl = 0x2285;
const PATIENCE_MS: u32 = 60_000;
/// The largest disks take well over a day.
const ERASE_PATIENCE_MS: u32 = 72 * 3600 * 1000;

type Sector = [u8; 512];

/// Linux's `sg_io_hdr`.
#[repr(C)]
#[derive(Default)]
struct Request {
    interface: i32,
    direction: i32,
    command_bytes: u8,
    sense_room: u8,
    vectors: u16,
    data_bytes: u32,
    data: usize,
    command: usize,
    sense: usize,
    timeout_ms: u32,
    flags_and_id: [u32; 2],
    user: usize,
    statuses: [u8; 8],
    residue_and_duration: [u32; 2],
    /// Its lowest bit tells of any failure.
    info: u32,
}

struct Drive<F> {
    /// Sends a command with its sector of data.
    send: F,
    has_answered: bool,
}

pub(super) fn open(path: &Path) -> io::Result<impl Eraser + use<>> {
    let file = File::options().read(true).write(true).open(path)?;
    Ok(Drive::new(move |command, sector: &mut Sector| {
        // The protocol; that the length is a count of sectors, and which way they go; that count; Linux's direction.
        let (protocol, transfer, sectors, direction) = match command {
            IDENTIFY => (4, 0b1110, 1, -3),
            ERASE_PREPARE => (3, 0, 0, -1),
            _ => (5, 0b0110, 1, -2),
        };
        let block: [u8; 16] = [0x85, protocol << 1, transfer, 0, 0, 0, sectors, 0, 0, 0, 0, 0, 0, 0x40, command, 0];
        let mut request = Request {
            interface: b'S'.into(),
            direction,
            command_bytes: 16,
            data_bytes: u32::from(sectors) * 512,
            data: sector.as_mut_ptr() as usize,
            command: block.as_ptr() as usize,
            timeout_ms: if command == ERASE_UNIT { ERASE_PATIENCE_MS } else { PATIENCE_MS },
            ..Request::default()
        };
        // SAFETY: the request takes this structure, whose buffers are given with their sizes.
        let status = unsafe { libc::ioctl(file.as_raw_fd(), SG_IO, &raw mut request) };
        ensure!(status == 0, "ATA command {command:#x} failed: {}", io::Error::last_os_error());
        ensure!(request.info & 1 == 0, "the drive refused ATA command {command:#x}");
        Ok(())
    }))
}

impl<F: FnMut(u8, &mut Sector) -> Result<()>> Drive<F> {
    fn new(send: F) -> Self {
        Self { send, has_answered: false }
    }

    /// Nothing is supported behind a controller that passes no commands through. But a drive that falls silent may
    /// still have the password.
    fn security(&mut self) -> Result<u8> {
        let mut identity = [0; 512];
        match (self.send)(IDENTIFY, &mut identity) {
            Ok(()) => self.has_answered = true,
            Err(error) if self.has_answered => return Err(error),
            Err(_) => return Ok(0),
        }
        Ok(if identity[SECURITY] & SUPPORTED != 0 { identity[SECURITY] } else { 0 })
    }

    fn with_password(&mut self, command: u8, is_enhanced: bool) -> Result<()> {
        let mut sector = [0; 512];
        sector[0] = u8::from(is_enhanced) << 1;
        sector[2..][..PASSWORD.len()].copy_from_slice(PASSWORD);
        (self.send)(command, &mut sector)
    }

    fn remove_password(&mut self) -> Result<()> {
        let security = self.security()?;
        if security & ENABLED != 0 {
            let unlocked = if security & LOCKED != 0 { self.with_password(UNLOCK, false) } else { Ok(()) };
            let removed = unlocked.and_then(|()| self.with_password(DISABLE_PASSWORD, false));
            ensure!(removed.is_ok(), "it has an ATA password; remove that, or erase it with its master password");
        }
        Ok(())
    }
}

impl<F: FnMut(u8, &mut Sector) -> Result<()>> Eraser for Drive<F> {
    fn prepare(&mut self) -> Result<()> {
        self.remove_password()
    }

    fn erase(&mut self) -> Result<Option<&'static str>> {
        let security = self.security()?;
        if security & (SUPPORTED | FROZEN) != SUPPORTED {
            return Ok(None);
        }
        let is_enhanced = security & HAS_ENHANCED_ERASE != 0;
        self.with_password(SET_PASSWORD, false)?;
        (self.send)(ERASE_PREPARE, &mut [0; 512])?;
        self.with_password(ERASE_UNIT, is_enhanced)?;
        self.remove_password()?;
        Ok(Some(if is_enhanced { "ATA enhanced security erase" } else { "ATA security erase" }))
    }

    fn allow_overwrite(&mut self) -> Result<()> {
        self.remove_password()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A drive in this state, which notes each command but IDENTIFY with its first byte, and refuses one.
    fn drive(mut security: u8, refused: u8, sent: &mut Vec<(u8, u8)>) -> impl Eraser {
        Drive::new(move |command, sector: &mut Sector| {
            if command == 0xec {
                sector[256] = security;
                return Ok(());
            }
            sent.push((command, sector[0]));
            ensure!(command != refused && (command == 0xf3 || sector[2..12] == *b"rackshare\0"), "aborted");
            match command {
                0xf1 => security |= 2,
                0xf2 => security &= !4,
                0xf4 | 0xf6 => security &= !2,
                _ => {}
            }
            Ok(())
        })
    }

    #[test]
    fn the_request_has_the_kernels_layout() {
        assert_eq!((size_of::<Request>(), std::mem::offset_of!(Request, info)), (88, 80));
    }

    #[test]
    fn erases_unless_frozen() {
        let mut sent = Vec::new();
        assert_eq!(drive(0b10_1001, 0, &mut sent).erase().unwrap(), None);
        assert_eq!(drive(0b10_0001, 0, &mut sent).erase().unwrap(), Some("ATA enhanced security erase"));
        assert_eq!(sent, [(0xf1, 0), (0xf3, 0), (0xf4, 2)]);
    }

    #[test]
    fn leaves_no_password_behind() {
        let mut sent = Vec::new();
        let mut refusing = drive(1, 0xf4, &mut sent);
        assert!(refusing.erase().is_err() && refusing.allow_overwrite().is_ok());
        drop(refusing);
        drive(0b111, 0, &mut sent).prepare().unwrap();
        assert_eq!(sent[3..], [(0xf6, 0), (0xf2, 0), (0xf6, 0)]);
    }

    #[test]
    fn a_drive_that_falls_silent_with_the_password_is_a_failure() {
        let mut has_password = false;
        let mut drive = Drive::new(|command, sector: &mut Sector| {
            ensure!(!has_password, "no answer");
            (has_password, sector[256]) = (command == 0xf1, 1);
            Ok(())
        });
        assert!(drive.erase().is_err() && drive.allow_overwrite().is_err());
    }

    #[test]
    fn a_tenants_password_is_a_failure() {
        let error = drive(0b111, 0xf2, &mut Vec::new()).prepare().unwrap_err();
        assert!(error.to_string().contains("has an ATA password"));
    }
}
