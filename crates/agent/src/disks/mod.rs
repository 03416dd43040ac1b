//! The node's own disks.

mod ata;
mod erase;
mod install;
mod nvme;
mod surface;

pub(crate) use erase::erase_all;
pub(crate) use install::install;

use crate::sysfs;
use anyhow::{Context, Result, ensure};
use rackshare_facts::LocalDisk;
use std::fs;
use std::path::{Path, PathBuf};
use surface::Surface;

#[derive(Clone, Debug)]
struct Disk {
    facts: LocalDisk,
    node: PathBuf,
    /// Shared by the namespaces of an NVMe controller, whose name it is, and by two paths to one disk.
    drive: String,
    is_ata: bool,
}

pub(crate) fn describe_all() -> Vec<LocalDisk> {
    let describe = |disk: Disk| {
        let blank = Surface::read_only(&disk.node).and_then(|surface| surface.is_blank()).unwrap_or(false);
        LocalDisk { blank, ..disk.facts }
    };
    list(Path::new("/sys")).into_iter().map(describe).collect()
}

/// To install on it.
pub(crate) fn open(id: &str) -> Result<Surface> {
    let disk = list(Path::new("/sys")).into_iter().find(|disk| disk.facts.id == id);
    let surface = Surface::writable(&disk.context("this node has no such disk; discover it again")?.node)?;
    let sector = rustix::fs::ioctl_blksszget(&surface.file)?;
    ensure!(
        sector == 512,
        "its sectors have {sector} bytes, and images are made for 512; boot from the volume instead"
    );
    Ok(surface)
}

/// In order of id.
fn list(sys: &Path) -> Vec<Disk> {
    let found: Vec<_> =
        sysfs::children(sys.join("block")).iter().filter_map(|block| Some((disk(block)?, place(block)))).collect();
    let distinguish = |(disk, place): &(Disk, String)| {
        let mut disk = disk.clone();
        if found.iter().filter(|(other, _)| other.facts.id == disk.facts.id).count() > 1 {
            disk.facts.id += &format!("@{place}");
        }
        disk
    };
    let mut disks: Vec<_> = found.iter().map(distinguish).collect();
    disks.sort_by(|one, other| one.facts.id.cmp(&other.facts.id));
    disks
}

fn disk(block: &Path) -> Option<Disk> {
    let text = |file: &str| sysfs::text(block.join(file));
    let bytes = sysfs::number::<u64>(block.join("size"))? * 512;
    let is_ata = text("device/vendor") == "ATA";
    // Some SATA flash modules call themselves removable.
    if bytes == 0
        || text("removable") == "1" && !is_ata
        || !block.join("device").exists()
        || ["ro", "hidden"].iter().any(|flag| text(flag) == "1")
    {
        return None;
    }
    let namespace = sysfs::number::<u32>(block.join("nsid"));
    // After a header of four bytes, SCSI's page 0x80 is the serial number.
    let scsi_serial =
        sysfs::printable(fs::read(block.join("device/vpd_pg80")).unwrap_or_default().get(4..).unwrap_or_default());
    // A RAID controller may give all its volumes its own serial number.
    let scsi = if is_ata { [scsi_serial, text("device/wwid")] } else { [text("device/wwid"), scsi_serial] };
    let serial = [text("serial"), text("device/serial")].into_iter().chain(scsi).find(|serial| !serial.is_empty());
    let mut id = serial.map_or_else(|| place(block), |serial| serial.replace(' ', "_"));
    if let Some(number @ 2..) = namespace {
        id += &format!("-n{number}");
    }
    let (kind, drive) = match namespace {
        Some(_) => ("nvme", sysfs::target(block.join("device"))),
        None => (if text("queue/rotational") == "0" { "ssd" } else { "hdd" }, id.clone()),
    };
    let facts = LocalDisk { id, model: text("device/model"), kind: kind.into(), bytes, blank: false };
    Some(Disk { facts, node: Path::new("/dev").join(sysfs::name(block)), drive, is_ata })
}

/// Its controller's PCI address, and its SCSI address but for the host's number, which varies from boot to boot.
fn place(block: &Path) -> String {
    let device = fs::canonicalize(block.join("device")).unwrap_or_default();
    let on = |bus| device.ancestors().find(|device| sysfs::target(device.join("subsystem")) == bus).map(sysfs::name);
    let controller = on("pci").or_else(|| on("platform")).unwrap_or_else(|| sysfs::name(block));
    let unit = on("scsi").and_then(|address| Some(format!("-{}", address.split_once(':')?.1)));
    let port =
        device.ancestors().map(|port| sysfs::text(port.join("ata_port").join(sysfs::name(port)).join("port_no")));
    let port: String = port.filter(|number| !number.is_empty()).map(|number| format!("-ata{number}")).collect();
    format!("{controller}{port}{}", unit.unwrap_or_default())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_the_nodes_own_disks_and_no_others() {
        let sys = sysfs::tree(&[
            ("devices/0000:01:00.0/subsystem", "-> bus/pci"),
            ("devices/0000:01:00.0/nvme0/serial", "S123  \n"),
            ("devices/0000:01:00.0/virtio1/vendor", "0x1af4"),
            ("devices/0000:01:00.0/4:0:1:0/subsystem", "-> bus/scsi"),
            ("devices/0000:01:00.0/4:0:1:0/wwid", "naa.5000"),
            ("devices/0000:01:00.0/4:0:2:0/subsystem", "-> bus/scsi"),
            ("devices/0000:01:00.0/4:0:2:0/wwid", "naa.5000"),
            ("block/nvme0n2/device", "-> devices/0000:01:00.0/nvme0"),
            ("block/nvme0n2/nsid", "2"),
            ("block/nvme0n2/size", "8"),
            ("block/vda/device", "-> devices/0000:01:00.0/virtio1"),
            ("block/vda/size", "8"),
            ("block/sda/device", "-> devices/0000:01:00.0/4:0:1:0"),
            ("block/sda/size", "8"),
            ("block/sdb/device", "-> devices/0000:01:00.0/4:0:2:0"),
            ("block/sdb/size", "8"),
            ("block/sdc/device/model", "Virtual Floppy"),
            ("block/sdc/removable", "1"),
            ("block/sdc/size", "8"),
            ("block/sdd/device/model", "Recovery"),
            ("block/sdd/ro", "1"),
            ("block/sdd/size", "8"),
            ("block/sde/device/vendor", "ATA"),
            ("block/sde/device/wwid", "t10.module"),
            ("block/sde/removable", "1"),
            ("block/sde/size", "8"),
            ("block/loop0/size", "8"),
        ]);
        let found: Vec<_> = list(sys.path()).iter().map(|disk| format!("{} {}", disk.facts.id, disk.drive)).collect();
        let twins = ["naa.5000@0000:01:00.0-0:1:0 naa.5000", "naa.5000@0000:01:00.0-0:2:0 naa.5000"];
        assert_eq!(found, ["0000:01:00.0 0000:01:00.0", "S123-n2 nvme0", twins[0], twins[1], "t10.module t10.module"]);
    }
}
