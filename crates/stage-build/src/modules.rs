//! Which of the kernel's modules the stage carries.

use crate::output;
use anyhow::{Context, Result, ensure};
use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

/// Beginnings of paths. USB is not here, which hides a BMC's virtual NIC and media. Neither are Fibre Channel and iSCSI
/// adapters, whose disks are not the node's own to erase.
const WANTED: &str = "
    arch/x86/crypto/sha256 arch/arm64/crypto/sha2- crypto/crc32c fs/efivarfs/
    drivers/acpi/button. drivers/input/evdev. drivers/input/keyboard/gpio_keys. drivers/char/ipmi/ drivers/char/tpm/
    drivers/net/phy/ drivers/net/mdio/ drivers/virtio/virtio_pci drivers/virtio/virtio_mmio. drivers/pci/controller/vmd.
    drivers/nvme/host/nvme. drivers/block/virtio_blk. drivers/block/mtip32xx/
    drivers/ata/ahci drivers/ata/ata_ drivers/ata/sata_ drivers/ata/pata_atiixp. drivers/message/fusion/mptsas.
    drivers/scsi/sd_mod. drivers/scsi/3w- drivers/scsi/aacraid/ drivers/scsi/arcmsr/ drivers/scsi/hisi_sas/
    drivers/scsi/hpsa. drivers/scsi/isci/ drivers/scsi/megaraid/megaraid_sas. drivers/scsi/mpi3mr/ drivers/scsi/mpt3sas/
    drivers/scsi/mvsas/ drivers/scsi/pm8001/ drivers/scsi/smartpqi/ drivers/scsi/virtio_scsi. drivers/scsi/vmw_pvscsi.";
const NICS: &str = "drivers/net/ethernet/ drivers/net/virtio_net. drivers/net/vmxnet3/";

#[derive(Default)]
pub(crate) struct Module {
    pub(crate) path: PathBuf,
    needs: Vec<String>,
    aliases: Vec<String>,
    firmware: Vec<String>,
}

pub(crate) type Modules = BTreeMap<String, Module>;

/// The wanted modules of a `/lib/modules/RELEASE`, and all that they need. Without `nic_drivers`, every NIC's is wanted.
pub(crate) fn select(directory: &Path, nic_drivers: &[String]) -> Result<Modules> {
    let order = fs::read_to_string(directory.join("modules.order")).context("cannot list the kernel's modules")?;
    let all: BTreeMap<String, &str> = order.lines().map(|path| (name_of(path), path)).collect();
    let mut lacking = wanted(&all, nic_drivers)?;
    let mut modules = Modules::new();
    while !lacking.is_empty() {
        let files = lacking.iter().map(|path| directory.join(format!("{}.xz", path.trim_end_matches(".xz"))));
        modules.extend(parse(&output(Command::new("/sbin/modinfo").args(files), "kmod")?));
        let needed = modules.values().flat_map(|module| &module.needs).filter(|name| !modules.contains_key(*name));
        let path_of = |name| all.get(name).copied().with_context(|| format!("the kernel lacks the module {name}"));
        lacking = needed.map(path_of).collect::<Result<_>>()?;
    }
    Ok(modules)
}

fn wanted<'a>(all: &BTreeMap<String, &'a str>, nic_drivers: &[String]) -> Result<BTreeSet<&'a str>> {
    let among = |starts: &'static str| {
        all.values().copied().filter(move |path| {
            starts.split_whitespace().any(|start| path.trim_start_matches("kernel/").starts_with(start))
        })
    };
    let named: BTreeSet<String> = nic_drivers.iter().map(|name| name_of(&name.trim().to_lowercase())).collect();
    let nics: BTreeMap<String, &str> = among(NICS).map(|path| (name_of(path), path)).collect();
    for name in &named {
        ensure!(nics.contains_key(name), "the stage's kernel has no NIC driver named {name:?}");
    }
    let chosen = nics.iter().filter(|(name, _)| named.is_empty() || named.contains(*name));
    Ok(among(WANTED).chain(chosen.map(|(_, path)| *path)).collect())
}

fn name_of(path: &str) -> String {
    let file = path.rsplit('/').next().unwrap_or(path);
    file.split('.').next().unwrap_or(file).replace('-', "_")
}

fn parse(modinfo: &str) -> Vec<(String, Module)> {
    let mut modules = Vec::new();
    for (key, value) in modinfo.lines().filter_map(|line| line.split_once(':')) {
        let value = value.trim();
        match (key, modules.last_mut()) {
            ("filename", _) => modules.push((name_of(value), Module { path: value.into(), ..Module::default() })),
            ("depends", Some((_, module))) => module.needs.extend(value.split_terminator(',').map(name_of)),
            ("alias", Some((_, module))) => module.aliases.push(value.to_owned()),
            ("firmware", Some((_, module))) => module.firmware.push(value.to_owned()),
            _ => {}
        }
    }
    modules
}

/// As [`rackshare_stage::initrd::MODULE_INDEX`] describes.
pub(crate) fn index(modules: &Modules) -> String {
    let line = |(name, module): (&String, &Module)| {
        format!("{name}\t{}\t{}\n", module.needs.join(","), module.aliases.join("\t"))
    };
    modules.iter().map(line).collect()
}

pub(crate) fn firmware(modules: &Modules) -> BTreeSet<&String> {
    modules.values().flat_map(|module| &module.firmware).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn naming_nic_drivers_leaves_out_only_the_other_nics() {
        let paths = ["drivers/ata/ahci.ko", "drivers/net/ethernet/a/ice.ko", "drivers/net/virtio_net.ko", "fs/xfs.ko"];
        let all = paths.map(|path| (name_of(path), path)).into();
        let chosen = |names: &[&str]| wanted(&all, &Vec::from_iter(names.iter().map(|&name| name.into())));
        assert_eq!(Vec::from_iter(chosen(&[]).unwrap()), paths[..3]);
        assert_eq!(Vec::from_iter(chosen(&["Virtio-Net"]).unwrap()), [paths[0], paths[2]]);
        assert!(chosen(&["ice", "ahci"]).unwrap_err().to_string().ends_with("no NIC driver named \"ahci\""));
    }

    #[test]
    fn indexes_what_modinfo_prints() {
        let modinfo = "filename:  /k/a-b.ko.xz\nalias:  pci:v1*\nalias:  pci:v2*\nfirmware:  a/b.bin\ndepends:  c-d,e\n\
                       signature:  AA:BB:\n\t\tCC:DD\nfilename:  /k/e.ko.xz\ndepends:  \n";
        let modules = Modules::from_iter(parse(modinfo));
        assert_eq!(index(&modules), "a_b\tc_d,e\tpci:v1*\tpci:v2*\ne\t\t\n");
        assert_eq!(Vec::from_iter(firmware(&modules)), ["a/b.bin"]);
    }
}
