//! The disk inside an encrypted volume: dm-crypt over the LUN, and over that a loop device, which can have partitions.
//!
//! The mapping begins with the LUKS header as it is. So whatever probes it sees one more LUKS container, and finds the
//! image's labels and physical volumes on the loop device alone.

use super::transport::words;
use crate::sysfs;
use anyhow::{Context, Result, ensure};
use rackshare_stage::guard::DiskKey;
use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

/// Nothing has run yet that could have taken it.
pub(super) const LOOP: &str = "loop0";
const MAPPING: &str = "rackshare";

// From `linux/dm-ioctl.h`.
const DM_CREATE: u8 = 3;
const DM_RESUME: u8 = 6;
const DM_LOAD_TABLE: u8 = 9;
const DM_HEADER_BYTES: u32 = 312;
const DM_TARGET_BYTES: usize = 40;
const DM_SKIP_LOCKFS: u32 = 1 << 10;
const DM_SECURE_DATA: u32 = 1 << 15;

// From `linux/loop.h`.
const LOOP_SET_CAPACITY: libc::Ioctl = 0x4c07;
const LOOP_CONFIGURE: libc::Ioctl = 0x4c0a;
const LOOP_GET_FREE: libc::Ioctl = 0x4c82;
const LOOP_CONFIG_BYTES: usize = 304;
const LOOP_PARTITIONS: u32 = 8;
const LOOP_DIRECT_IO: u32 = 16;

pub(super) struct Encrypted {
    key: DiskKey,
    /// In sysfs.
    lun: PathBuf,
    /// Of 512 bytes, with the header.
    sectors: u64,
    /// While it is open, nobody can detach the loop device, which in turn holds the mapping.
    disk: File,
}

impl Encrypted {
    pub(super) fn open(key: DiskKey, lun: PathBuf) -> Result<Self> {
        let created = device_mapper(DM_CREATE, &[]).context("the kernel has no device mapper")?;
        let sectors = whole_sectors(&key, &lun);
        map(&key, &lun, sectors)?;
        let minor = rustix::fs::minor(u64::from_ne_bytes(*created[40..].first_chunk().context("no device")?));
        let open = |path: &str, flags| {
            File::options().read(true).write(true).custom_flags(flags).open(path).with_context(|| path.to_owned())
        };
        let mapping = open(&format!("/dev/dm-{minor}"), libc::O_EXCL)?;
        control(&open("/dev/loop-control", 0)?, LOOP_GET_FREE, &mut [])?;
        let disk = open(&format!("/dev/{LOOP}"), 0)?;

        // Only the page cache can write a part of a larger sector.
        let flags = LOOP_PARTITIONS | if key.sector_bytes == 512 { LOOP_DIRECT_IO } else { 0 };
        let mut config = [0; LOOP_CONFIG_BYTES];
        config[..8].copy_from_slice(&words(&[mapping.as_raw_fd().cast_unsigned(), 512]));
        config[32..40].copy_from_slice(&key.offset_bytes.to_ne_bytes());
        config[60..64].copy_from_slice(&flags.to_ne_bytes());
        control(&disk, LOOP_CONFIGURE, &mut config).context("cannot set up a loop device, which needs Linux 5.8")?;
        Ok(Self { key, lun, sectors, disk })
    }

    pub(super) fn follow_growth(&mut self) -> Result<()> {
        let sectors = whole_sectors(&self.key, &self.lun);
        if sectors > self.sectors {
            map(&self.key, &self.lun, sectors)?;
            control(&self.disk, LOOP_SET_CAPACITY, &mut [])?;
            self.sectors = sectors;
        }
        Ok(())
    }
}

fn whole_sectors(key: &DiskKey, lun: &Path) -> u64 {
    let sectors: u64 = sysfs::number(lun.join("size")).unwrap_or(0);
    sectors - sectors % u64::from(key.sector_bytes / 512).max(1)
}

/// Without `allow_discards`, so that the storage does not learn which blocks are free.
fn map(key: &DiskKey, lun: &Path, sectors: u64) -> Result<()> {
    let (device, header) = (sysfs::text(lun.join("dev")), key.offset_bytes / 512);
    ensure!(sectors > header, "the volume ends before its data begins");
    let (secret, sector_bytes) = (hex::encode(&*key.volume_key), key.sector_bytes);
    let cipher = format!("aes-xts-plain64 {secret} 0 {device} {header} 1 sector_size:{sector_bytes}");
    let table =
        [target(0, header, "linear", &format!("{device} 0"))?, target(header, sectors - header, "crypt", &cipher)?];
    device_mapper(DM_LOAD_TABLE, &table).context("the kernel needs dm-crypt, with AES and XTS")?;
    device_mapper(DM_RESUME, &[])?;
    Ok(())
}

/// A `dm_target_spec` and its parameters.
fn target(start: u64, sectors: u64, kind: &str, parameters: &str) -> Result<Vec<u8>> {
    let length = (DM_TARGET_BYTES + parameters.len() + 1).next_multiple_of(8);
    let mut bytes =
        [&start.to_ne_bytes(), &sectors.to_ne_bytes(), &*words(&[0, length.try_into()?]), kind.as_bytes()].concat();
    bytes.resize(DM_TARGET_BYTES, 0);
    bytes.extend(parameters.as_bytes());
    bytes.resize(length, 0);
    Ok(bytes)
}

/// Gives the `dm_ioctl` that the kernel returns.
fn device_mapper(command: u8, targets: &[Vec<u8>]) -> Result<Vec<u8>> {
    let (table, flags) = (targets.concat(), DM_SECURE_DATA | DM_SKIP_LOCKFS);
    let size = DM_HEADER_BYTES + u32::try_from(table.len())?;
    let mut request = words(&[4, 0, 0, size, DM_HEADER_BYTES, targets.len().try_into()?, 0, flags, 0, 0, 0, 0]);
    request.extend(MAPPING.as_bytes());
    request.resize(DM_HEADER_BYTES as usize, 0);
    request.extend(table);
    let number = libc::_IOWR::<[u8; DM_HEADER_BYTES as usize]>(0xfd, command.into());
    control(&File::open("/dev/mapper/control")?, number, &mut request)?;
    Ok(request)
}

fn control(device: &File, request: libc::Ioctl, argument: &mut [u8]) -> io::Result<()> {
    // SAFETY: each request of this file ignores its argument, or is given the whole structure, with no pointer in it.
    match unsafe { libc::ioctl(device.as_raw_fd(), request, argument.as_mut_ptr()) } {
        0.. => Ok(()),
        _ => Err(io::Error::last_os_error()),
    }
}
