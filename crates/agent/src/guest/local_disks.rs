//! Hides the node's own disks while an attested system boots.
//!
//! Nothing measures what is on them, or on a BMC's virtual media, and a system looks for its root and for cloud-init's
//! seed on every disk. Whoever had put one there under the same label would be given the keys.

use crate::sysfs;
use anyhow::{Context, Result};
use std::fs;
use std::path::{Path, PathBuf};

const DEVICES: &str = "/sys/bus/pci/devices";
/// A device that is reserved for this driver gets none.
const NO_DRIVER: &str = "rackshare-hidden";
/// Beginnings of PCI classes: mass storage, SD hosts, USB and Fibre Channel.
const CLASSES: [&str; 4] = ["0x01", "0x0805", "0x0c03", "0x0c04"];
const UNIT: &str = "rackshare-local-disks.service";

/// But for a controller that the NIC hangs on.
pub(super) fn hide(nic: &str) -> Result<()> {
    let nic = fs::canonicalize(Path::new("/sys/class/net").join(nic))?;
    let may_have_disks = |device: &PathBuf| {
        let class = sysfs::text(device.join("class"));
        CLASSES.iter().any(|start| class.starts_with(start))
    };
    for device in sysfs::children(DEVICES).into_iter().filter(may_have_disks) {
        let hide = || {
            if !nic.starts_with(fs::canonicalize(&device)?) {
                fs::write(device.join("driver_override"), NO_DRIVER)?;
                if device.join("driver").exists() {
                    fs::write(device.join("driver/unbind"), sysfs::name(&device))?;
                }
            }
            std::io::Result::Ok(())
        };
        hide().with_context(|| format!("cannot hide the disks of {}", device.display()))?;
    }
    Ok(())
}

/// Files under `/run` by which systemd brings them back, once the seed has been read and fstab mounted.
pub(super) fn drop_ins() -> Vec<(String, String)> {
    let is_hidden = |device: &PathBuf| sysfs::text(device.join("driver_override")) == NO_DRIVER;
    let show = |device: PathBuf| {
        format!(
            "echo > {}/driver_override\necho {} > /sys/bus/pci/drivers_probe\n",
            device.display(),
            sysfs::name(&device)
        )
    };
    let script: String = sysfs::children(DEVICES).into_iter().filter(is_hidden).map(show).collect();
    if script.is_empty() {
        return Vec::new();
    }
    let unit = "[Unit]\nDescription=The node's own disks\nBefore=cloud-config.service cloud-final.service\n\
                After=local-fs.target cloud-init-local.service cloud-init.service cloud-init-network.service\n\
                [Service]\nType=oneshot\nRemainAfterExit=yes\nExecStart=/bin/sh /run/rackshare/show-local-disks\n";
    vec![
        ("rackshare/show-local-disks".into(), script),
        (format!("systemd/system/{UNIT}"), unit.into()),
        ("systemd/system/multi-user.target.d/rackshare.conf".into(), format!("[Unit]\nWants={UNIT}\n")),
    ]
}
