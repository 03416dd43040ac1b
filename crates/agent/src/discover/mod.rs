//! What the server is made of. Nothing here writes.

mod smbios;

use crate::init::EFI_VARIABLES;
use crate::network::lldp::Neighbours;
use crate::{boot_menu, disks, sysfs};
use anyhow::{Context, Result};
use rackshare_facts::{Architecture, Firmware, Hardware, Nic};
use rackshare_stage::initrd;
use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::time::{Duration, Instant};
use std::{fs, thread};

#[cfg(target_arch = "x86_64")]
pub(crate) const ARCHITECTURE: Architecture = Architecture::X86_64;
#[cfg(target_arch = "aarch64")]
pub(crate) const ARCHITECTURE: Architecture = Architecture::Aarch64;

/// Makers whose display controllers are a BMC's or an emulator's screen.
const SCREEN_MAKERS: [&str; 8] = ["1013", "102b", "1234", "15ad", "19e5", "1a03", "1af4", "1b36"];

/// A cable takes some seconds to show, after its NIC is brought up.
const LINK_PATIENCE: Duration = Duration::from_secs(15);

pub(crate) fn hardware(nics: Vec<Nic>, tpm_key: Option<String>) -> Result<Hardware> {
    let dmi = |name| sysfs::text(format!("/sys/class/dmi/id/{name}"));
    let tables = fs::read("/sys/firmware/dmi/tables/DMI").unwrap_or_default();
    let dimms = smbios::dimms(&tables);
    let (sockets, cores, threads) = topology(Path::new("/sys"));
    let variables = Path::new(EFI_VARIABLES);
    Ok(Hardware {
        architecture: ARCHITECTURE,
        firmware: match boot_menu::value(variables, "SecureBoot")?.as_deref() {
            Some([1]) => Firmware::SecureBoot,
            _ if Path::new("/sys/firmware/efi").exists() => Firmware::Uefi,
            _ => Firmware::Bios,
        },
        firmware_version: sysfs::printable(["bios_vendor", "bios_version", "bios_date"].map(dmi).join(" ").as_bytes()),
        vendor: dmi("sys_vendor"),
        model: dmi("product_name"),
        serial: dmi("product_serial"),
        cpu_model: proc_field("/proc/cpuinfo", "model name").unwrap_or_else(|| smbios::cpu_model(&tables)),
        sockets,
        cores,
        threads,
        memory_mb: if dimms.is_empty() { usable_memory_mb() } else { dimms.iter().map(|dimm| dimm.size_mb).sum() },
        dimms,
        disks: disks::describe_all(),
        gpus: gpus(Path::new("/sys"), &fs::read_to_string(initrd::GPU_NAMES)?),
        nics,
        tpm_key,
        boot_menu: boot_menu::read(variables).context("cannot read the boot menu")?,
    })
}

fn proc_field(path: &str, name: &str) -> Option<String> {
    let text = fs::read_to_string(path).ok()?;
    text.lines().find_map(|line| Some(sysfs::printable(line.strip_prefix(name)?.split_once(':')?.1.as_bytes())))
}

fn usable_memory_mb() -> u64 {
    let kb = proc_field("/proc/meminfo", "MemTotal").and_then(|text| text.strip_suffix(" kB")?.parse::<u64>().ok());
    kb.unwrap_or_default() / 1024
}

/// Sockets, cores and threads.
fn topology(sys: &Path) -> (u32, u32, u32) {
    let cpus: Vec<_> = sysfs::children(sys.join("bus/cpu/devices")).iter().map(|cpu| cpu.join("topology")).collect();
    let online = || cpus.iter().filter(|cpu| cpu.exists());
    let distinct = |file| online().map(|cpu| sysfs::text(cpu.join(file))).collect::<BTreeSet<_>>().len();
    let count = |number: usize| u32::try_from(number).unwrap_or(u32::MAX);
    (count(distinct("package_cpus_list")), count(distinct("core_cpus_list")), count(online().count()))
}

fn gpus(sys: &Path, names: &str) -> Vec<String> {
    let gpu = |device: &Path| {
        let [class, vendor, model] =
            ["class", "vendor", "device"].map(|file| sysfs::text(device.join(file)).replace("0x", ""));
        let is_display_or_accelerator = class.starts_with("03") || class.starts_with("12");
        (is_display_or_accelerator && !SCREEN_MAKERS.contains(&vendor.as_str())).then(|| {
            let id = format!("{vendor}:{model} ");
            names.lines().find_map(|line| line.strip_prefix(&id)).unwrap_or(id.trim_end()).to_owned()
        })
    };
    sysfs::children(sys.join("bus/pci/devices")).iter().filter_map(|device| gpu(device)).collect()
}

/// In order of address, since their names follow the order in which drivers happened to load.
pub(crate) fn nics(
    up_since: &BTreeMap<String, Instant>,
    boots: &str,
    neighbours: &Neighbours,
    lldp_wait: Duration,
) -> Vec<Nic> {
    let began = Instant::now();
    let is_known = |(nic, up_since): (&Nic, &Instant)| {
        if nic.has_link { nic.neighbour.is_some() } else { up_since.elapsed() > LINK_PATIENCE }
    };
    loop {
        let describe = |name: &String| {
            let path = Path::new("/sys/class/net").join(name);
            let neighbour = sysfs::number(path.join("ifindex")).and_then(|index| neighbours.of(index));
            Nic { neighbour, boots: name == boots, ..nic(&path) }
        };
        let mut nics: Vec<_> = up_since.keys().map(describe).collect();
        if began.elapsed() >= lldp_wait || nics.iter().zip(up_since.values()).all(is_known) {
            nics.sort_by(|one, other| one.mac.cmp(&other.mac));
            return nics;
        }
        thread::sleep(Duration::from_millis(100));
    }
}

fn nic(path: &Path) -> Nic {
    let device = fs::canonicalize(path.join("device")).unwrap_or_default();
    let modaliases = device.ancestors().map(|device| sysfs::text(device.join("modalias")));
    Nic {
        mac: sysfs::text(path.join("address")),
        driver: sysfs::target(device.join("driver/module")),
        modaliases: modaliases.filter(|modalias| !modalias.is_empty()).collect(),
        has_link: sysfs::number(path.join("carrier")) == Some(1),
        speed_mbps: sysfs::number(path.join("speed")).filter(|&speed| speed > 0),
        ..Nic::default()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn counts_processors() {
        let sys = sysfs::tree(&[
            ("bus/cpu/devices/cpu0/topology/package_cpus_list", "0-2"),
            ("bus/cpu/devices/cpu0/topology/core_cpus_list", "0-1"),
            ("bus/cpu/devices/cpu1/topology", "-> bus/cpu/devices/cpu0/topology"),
            ("bus/cpu/devices/cpu2/topology/package_cpus_list", "0-2"),
            ("bus/cpu/devices/cpu2/topology/core_cpus_list", "2"),
            ("bus/cpu/devices/cpu3/online", "0"),
        ]);
        assert_eq!(topology(sys.path()), (1, 2, 3));
    }

    #[test]
    fn a_bmcs_screen_is_no_gpu() {
        let devices = [
            ("030000", "1a03", "2000"),
            ("030200", "10de", "20f1"),
            ("120000", "1002", "ffff"),
            ("020000", "8086", "1572"),
        ];
        let files = devices.iter().enumerate().flat_map(|(slot, &(class, vendor, device))| {
            [("class", class), ("vendor", vendor), ("device", device)]
                .map(|(file, id)| (format!("bus/pci/devices/{slot}/{file}"), format!("0x{id}\n")))
        });
        let files: Vec<_> = files.collect();
        let sys = sysfs::tree(&files.iter().map(|(path, text)| (&**path, &**text)).collect::<Vec<_>>());
        assert_eq!(gpus(sys.path(), "10de:20f1 Green Big\n"), ["Green Big", "1002:ffff"]);
    }
}
