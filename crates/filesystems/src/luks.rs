//! A LUKS2 container, which holds a whole disk or one volume.

mod cipher;
mod header;
mod keyslot;

pub use cipher::Cipher;
pub use header::is_layout;
pub use keyslot::MAX_KDF_BYTES;

use crate::{Device, Fault};
use header::Header;
use std::cell::RefCell;

pub(crate) const MAGIC: &[u8; 6] = b"LUKS\xba\xbe";
const CIPHER: &str = "aes-xts-plain64";

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("the disk is encrypted, and no key was given for it")]
    NoKey,
    #[error("a key was given, but the disk is not a LUKS2 container: encrypt it with `rackshare image encrypt`")]
    NotEncrypted,
    #[error("the disk is a LUKS1 container: make it LUKS2 with `cryptsetup convert --type luks2`")]
    Luks1,
    #[error("the key does not open the disk: it must be the exact bytes that encrypted it, a last newline included")]
    WrongKey,
    #[error(
        "the disk's keyslot needs {mebibytes} MiB of memory, and {} MiB is the most: \
         lower it with `cryptsetup luksConvertKey --pbkdf-memory`",
        MAX_KDF_BYTES >> 20
    )]
    CostlyKeyslot { mebibytes: u32 },
    #[error(transparent)]
    Fault(#[from] Fault),
}

fn damaged(detail: impl ToString) -> Fault {
    Fault::damaged("the LUKS2 header", detail)
}

fn unsupported(detail: impl ToString) -> Fault {
    Fault::unsupported("the LUKS2 container", detail)
}

/// What dm-crypt needs to show the disk inside.
pub struct Unlocked {
    pub volume_key: Vec<u8>,
    pub offset_bytes: u64,
    pub sector_bytes: u32,
    pub cipher: Cipher,
}

pub fn is_container(device: &Device) -> bool {
    device.bytes(0).as_ref() == Some(MAGIC)
}

/// The disk in plain text. There must be a passphrase if it is a container, and none if it is not.
pub fn open(device: Device, passphrase: Option<&str>) -> Result<(Device, Option<Unlocked>), Error> {
    match passphrase {
        Some(passphrase) => unlock(&device, passphrase).map(|unlocked| (unlocked.inside(&device), Some(unlocked))),
        None if is_container(&device) => Err(Error::NoKey),
        None => Ok((device, None)),
    }
}

/// It may take as much time as the header says, and [`MAX_KDF_BYTES`] of memory.
pub fn unlock(device: &Device, passphrase: &str) -> Result<Unlocked, Error> {
    if !is_container(device) {
        return Err(Error::NotEncrypted);
    } else if device.bytes(MAGIC.len() as u64) == Some([0, 1]) {
        return Err(Error::Luks1);
    }
    let header = Header::read(device)?;
    let (segment, digest) = header.data()?;
    if segment.offset >= device.size() {
        return Err(damaged("its data would begin past the end of the disk").into());
    }
    // A keyslot that cannot be tried matters only if no other opens.
    let mut failure = Error::WrongKey;
    for keyslot in digest.keyslots.iter().filter_map(|id| header.keyslots.get(id)) {
        match keyslot.candidate(device, passphrase) {
            Ok(volume_key) if digest.is_of(&volume_key)? => {
                let (offset_bytes, sector_bytes) = (segment.offset, segment.sector_size);
                let cipher = Cipher::new(&volume_key, sector_bytes)?;
                return Ok(Unlocked { volume_key, offset_bytes, sector_bytes, cipher });
            }
            Ok(_) => {}
            Err(error) => failure = error,
        }
    }
    Err(failure)
}

impl Unlocked {
    fn inside(&self, container: &Device) -> Device {
        let (data, cipher) = (container.part(self.offset_bytes, u64::MAX), self.cipher.clone());
        let (sector_bytes, spare) = (self.sector_bytes as usize, RefCell::new(Vec::new()));
        let size = data.size() - data.size() % sector_bytes as u64;
        let (below, sector) = (data.clone(), sector_bytes as u64);
        let key = ring::digest::digest(&ring::digest::SHA256, &self.volume_key);
        let read_sectors = move |buffer: &mut [u8], at| data.read_at(buffer, at).map(|()| cipher.decrypt(buffer, at));
        let read = move |buffer: &mut [u8], offset: u64| {
            let within = usize::try_from(offset % sector_bytes as u64).expect("less than a sector");
            if within == 0 && buffer.len().is_multiple_of(sector_bytes) {
                return read_sectors(buffer, offset);
            }
            let mut sectors = spare.borrow_mut();
            sectors.resize((within + buffer.len()).next_multiple_of(sector_bytes), 0);
            read_sectors(&mut sectors, offset - within as u64)?;
            buffer.copy_from_slice(&sectors[within..][..buffer.len()]);
            Ok(())
        };
        Device::layer(size, read, move |offset, length, trace| {
            trace.bytes(b'k', key.as_ref());
            trace.note(b'c', &[offset, length, sector]);
            let start = offset - offset % sector;
            below.trace(start, (offset + length).next_multiple_of(sector) - start, trace)
        })
    }
}
