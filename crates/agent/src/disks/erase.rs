//! Erasing every drive at once, by its own means if it has any, and checking the result.

use super::surface::Surface;
use super::{Disk, ata, list, nvme};
use crate::init::say;
use crate::sysfs;
use anyhow::{Context, Result, anyhow, ensure};
use rackshare_facts::Erasure;
use std::collections::BTreeMap;
use std::path::Path;
use std::thread;

/// Of PCI: SCSI, IDE, RAID, SATA, SAS and NVMe.
const STORAGE_CLASSES: [&str; 6] = ["0x0100", "0x0101", "0x0104", "0x0106", "0x0107", "0x0108"];

/// A drive's own way to erase itself.
pub(super) trait Eraser {
    /// Makes it take writes, if an earlier erasure was cut short. Fails if something on it could not be erased.
    fn prepare(&mut self) -> Result<()>;
    /// The method, or None if it has none to offer.
    fn erase(&mut self) -> Result<Option<&'static str>>;
    /// Fails unless overwriting its disks would leave it empty and usable.
    fn allow_overwrite(&mut self) -> Result<()>;
}

/// Erases what is not in `erased` yet, and adds it.
pub(crate) fn erase_all(erased: &mut Vec<Erasure>) -> Result<()> {
    let sys = Path::new("/sys");
    let mut failures = driverless_controllers(sys);
    loop {
        let disks = list(sys);
        let is_erased = |disk: &Disk| erased.iter().any(|erasure| erasure.disk == disk.facts.id);
        // An NVMe controller that shows no disk may still hold some.
        let mut drives: BTreeMap<_, Vec<&Disk>> = sysfs::children(sys.join("class/nvme"))
            .iter()
            .map(|controller| (sysfs::name(controller), Vec::new()))
            .collect();
        disks.iter().for_each(|disk| drives.entry(disk.drive.clone()).or_default().push(disk));
        drives.retain(|_, disks| disks.is_empty() || !disks.iter().all(|disk| is_erased(disk)));
        let results: Vec<_> = thread::scope(|scope| {
            let jobs: Vec<_> = drives.iter().map(|(drive, disks)| scope.spawn(|| erase_drive(drive, disks))).collect();
            jobs.into_iter().map(|job| job.join().unwrap_or_else(|_| Err(anyhow!("the agent has a fault")))).collect()
        });
        for ((drive, disks), result) in drives.iter().zip(results) {
            erased.retain(|erasure| disks.iter().all(|disk| disk.facts.id != erasure.disk));
            match result {
                Ok(erasures) => erased.extend(erasures),
                Err(error) => {
                    let name = disks.first().map_or(drive, |disk| &disk.facts.id);
                    failures.push(format!("cannot erase {name}: {error:#}"));
                }
            }
        }
        ensure!(failures.is_empty(), "{}", failures.join("; "));
        // A slow disk may have appeared meanwhile.
        if list(sys).iter().all(|disk| erased.iter().any(|erasure| erasure.disk == disk.facts.id)) {
            erased.sort_by(|one, other| one.disk.cmp(&other.disk));
            return Ok(());
        }
    }
}

fn driverless_controllers(sys: &Path) -> Vec<String> {
    let complaint = |device: &Path| {
        let class = sysfs::text(device.join("class"));
        (STORAGE_CLASSES.iter().any(|storage| class.starts_with(storage)) && !device.join("driver").exists()).then(
            || {
                let (address, modalias) = (sysfs::name(device), sysfs::text(device.join("modalias")));
                format!("no driver runs the disk controller at {address} ({modalias}); repair, remove or disable it")
            },
        )
    };
    sysfs::children(sys.join("bus/pci/devices")).iter().filter_map(|device| complaint(device)).collect()
}

fn erase_drive(drive: &str, disks: &[&Disk]) -> Result<Vec<Erasure>> {
    disks.iter().for_each(|disk| say(format_args!("erasing {}", disk.facts.id)));
    match disks.first() {
        Some(disk) if disk.is_ata => erase(disks, Some(&mut ata::open(&disk.node)?)),
        Some(disk) if disk.facts.kind != "nvme" => erase(disks, None),
        _ => erase(disks, Some(&mut nvme::open(&Path::new("/dev").join(drive))?)),
    }
}

fn erase(disks: &[&Disk], mut eraser: Option<&mut dyn Eraser>) -> Result<Vec<Erasure>> {
    eraser.as_mut().map_or(Ok(()), |eraser| eraser.prepare())?;
    let open = || disks.iter().map(|disk| Surface::writable(&disk.node)).collect::<Result<Vec<_>, _>>();
    open()?.iter().try_for_each(Surface::plant_markers).context("it takes no writes")?;

    let mut by_itself = |eraser: &mut &mut dyn Eraser| {
        let Some(method) = eraser.erase()? else { return Ok(None) };
        for surface in open()? {
            ensure!(!surface.has_markers()?, "{method} left data behind");
        }
        Ok(Some(method))
    };
    let method = eraser.as_mut().map_or(Ok(None), &mut by_itself).unwrap_or_else(|error| {
        say(format_args!("a drive did not erase itself: {error:#}"));
        None
    });
    if let (None, Some(eraser)) = (method, eraser) {
        eraser.allow_overwrite()?;
    }

    let finish = |(disk, surface): (&&Disk, Surface)| {
        if method.is_some() { surface.make_blank() } else { surface.zero(0..surface.bytes) }?;
        surface.file.sync_all()?;
        ensure!(surface.is_blank()?, "it still holds data after it was overwritten; replace it");
        Ok(Erasure { disk: disk.facts.id.clone(), method: method.unwrap_or("overwrite").into() })
    };
    disks.iter().zip(open()?).map(finish).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::disks::surface::used_disk;
    use std::fs;

    const BYTES: usize = (3 << 20) + 512;

    struct Drive<F>(F);

    impl<F: FnMut() -> Result<Option<&'static str>>> Eraser for Drive<F> {
        fn prepare(&mut self) -> Result<()> {
            Ok(())
        }
        fn erase(&mut self) -> Result<Option<&'static str>> {
            self.0()
        }
        fn allow_overwrite(&mut self) -> Result<()> {
            Ok(())
        }
    }

    /// The method reported, and what the disk holds afterwards.
    fn erase_with(own_way: impl Fn(&Path) -> Result<Option<&'static str>>) -> (String, Vec<u8>) {
        let file = used_disk(BYTES);
        let disk = Disk { facts: Default::default(), node: file.path().into(), drive: String::new(), is_ata: false };
        assert!(!Surface::read_only(file.path()).unwrap().is_blank().unwrap());
        let erasures = erase(&[&disk], Some(&mut Drive(|| own_way(file.path())))).unwrap();
        assert!(Surface::read_only(file.path()).unwrap().is_blank().unwrap());
        (erasures[0].method.clone(), fs::read(&file).unwrap())
    }

    #[test]
    fn a_drive_that_cannot_fails_or_only_pretends_is_overwritten() {
        let overwritten = ("overwrite".to_owned(), vec![0; BYTES]);
        assert!(erase_with(|_| Ok(None)) == overwritten);
        assert!(erase_with(|_| Err(anyhow!("aborted"))) == overwritten);
        assert!(erase_with(|_| Ok(Some("magic"))) == overwritten);
        let half = |path: &Path| Ok(Surface::writable(path)?.zero(0..2 << 20).map(|()| Some("magic"))?);
        assert!(erase_with(half) == overwritten);
    }

    #[test]
    fn a_drive_that_reads_as_noise_is_made_blank() {
        let (method, bytes) = erase_with(|path| Ok(fs::write(path, vec![9; BYTES]).map(|()| Some("new key"))?));
        assert!(method == "new key" && bytes.contains(&9));
    }

    #[test]
    fn a_controller_without_a_driver_is_named() {
        let sys = sysfs::tree(&[
            ("bus/pci/devices/a/class", "0x010400"),
            ("bus/pci/devices/b/class", "0x010802"),
            ("bus/pci/devices/b/driver", ""),
            ("bus/pci/devices/c/class", "0x0c0400"),
        ]);
        assert!(matches!(&driverless_controllers(sys.path())[..], [only] if only.contains("at a ")));
    }
}
