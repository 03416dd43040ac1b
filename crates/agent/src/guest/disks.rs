//! Finding the session's LUNs, and noticing later ones and growth.

use super::encrypted::Encrypted;
use crate::sysfs;
use anyhow::{Context, Result};
use rustix::net::netlink::{KOBJECT_UEVENT, SocketAddrNetlink};
use rustix::net::sockopt::{Timeout, set_socket_timeout};
use rustix::net::{AddressFamily, RecvFlags, SocketType, bind, recv, socket};
use std::fs;
use std::path::PathBuf;
use std::time::{Duration, Instant};

/// The target tells of a new LUN only in answer to a command, and an idle system sends none.
const SCAN_INTERVAL: Duration = Duration::from_secs(3);
/// Pings find a dead target. With the usual 30 s, Linux would fail a command that is resent after three minutes.
const COMMAND_TIMEOUT_S: &str = "86400";
const KERNEL_EVENTS: u32 = 1;

pub(super) fn scan(host: u32) -> Result<()> {
    fs::write(format!("/sys/class/scsi_host/host{host}/scan"), "- - -").context("cannot look for disks")?;
    for device in fs::read_dir("/sys/class/scsi_device")? {
        let device = device?;
        if device.file_name().to_string_lossy().starts_with(&format!("{host}:")) {
            fs::write(device.path().join("device/timeout"), COMMAND_TIMEOUT_S)?;
        }
    }
    Ok(())
}

/// LUN 0 in sysfs. The kernel makes its block device a little after the scan.
pub(super) fn first(host: u32) -> Result<PathBuf> {
    let disk = sysfs::children(format!("/sys/class/scsi_device/{host}:0:0:0/device/block")).pop();
    let is_ready = |disk: &PathBuf| fs::File::open(format!("/dev/{}", sysfs::name(disk))).is_ok();
    disk.filter(is_ready).context("the target has no LUN 0")
}

/// Returns only errors.
pub(super) fn watch(host: u32, mut encrypted: Option<&mut Encrypted>) -> Result<()> {
    let events = socket(AddressFamily::NETLINK, SocketType::DGRAM, Some(KOBJECT_UEVENT))?;
    bind(&events, &SocketAddrNetlink::new(0, KERNEL_EVENTS))?;
    set_socket_timeout(&events, Timeout::Recv, Some(SCAN_INTERVAL))?;
    let mut event = [0; 4096];
    loop {
        let since = Instant::now();
        while since.elapsed() < SCAN_INTERVAL {
            if let Ok((length, _)) = recv(&events, &mut event, RecvFlags::empty())
                && let Some(device) = grown_device(&event[..length], host)
            {
                fs::write(format!("/sys{device}/rescan"), "1").context("cannot read a disk's new size")?;
            }
        }
        scan(host)?;
        if let Some(encrypted) = &mut encrypted {
            encrypted.follow_growth().context("cannot grow the encrypted disk")?;
        }
    }
}

fn grown_device(event: &[u8], host: u32) -> Option<&str> {
    let mut fields = str::from_utf8(event).ok()?.split('\0');
    let device = fields.next()?.strip_prefix("change@")?;
    let has_grown = fields.any(|field| field == "SDEV_UA=CAPACITY_DATA_HAS_CHANGED");
    (has_grown && device.contains(&format!("/host{host}/"))).then_some(device)
}
