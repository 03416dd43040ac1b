//! Whether a node can boot an image, and how.

use crate::model::{BootMethod, BootMode, Choice, Disk, Launch, Lease, Node};
use crate::refusal::{Result, refuse};
use crate::{DiskId, Filter, State};
use rackshare_facts::{Architecture, Firmware, Kernel, System};
use std::sync::Arc;

/// Room for the seed and for the partition table's copy.
const INSTALL_MARGIN: u64 = 4 << 20;
const SYSTEM_BYTES: usize = 32 << 10;

/// What still holds of a system once somebody may have changed it. The provisioner finds out the rest as it boots.
pub(super) fn once_written(system: &System) -> Arc<System> {
    let kernel = system.kernel.as_ref().map(|_| Kernel { signed: true, ..Kernel::default() });
    Arc::new(System { kernel, ..system.clone() })
}

/// None if nothing is known of it.
pub(super) fn worth_keeping(system: System) -> Option<Arc<System>> {
    let is_small = serde_json::to_vec(&system).is_ok_and(|json| json.len() <= SYSTEM_BYTES);
    (is_small && system != System::default()).then(|| system.into())
}

impl Node {
    pub fn architecture(&self) -> Option<Architecture> {
        let stated =
            || match ["architecture", "arch", "cpu_arch"].iter().find_map(|key| self.properties.get(*key)?.as_str())? {
                "x86_64" | "amd64" => Some(Architecture::X86_64),
                "aarch64" | "arm64" => Some(Architecture::Aarch64),
                _ => None,
            };
        self.found.as_ref().map(|found| found.architecture).or_else(stated)
    }

    pub fn boot_nic(&self) -> Option<&rackshare_facts::Nic> {
        let mac = self.cabled().next()?.0.mac.as_ref()?.to_string();
        self.found.as_ref()?.nics.iter().find(|nic| nic.mac == mac)
    }

    pub fn firmware(&self) -> Firmware {
        let stated = if self.boot_mode == BootMode::Bios { Firmware::Bios } else { Firmware::Uefi };
        self.found.as_ref().map_or(stated, |found| found.firmware)
    }

    fn require_loader(&self, system: &System) -> std::result::Result<(), String> {
        let (needed, has) = (self.firmware(), &system.loaders);
        let starts = has.contains(&needed) || (needed == Firmware::Uefi && has.contains(&Firmware::SecureBoot));
        match needed {
            _ if starts || has.is_empty() || self.is_simulated() => Ok(()),
            Firmware::Bios => Err("it has no boot loader for BIOS".into()),
            Firmware::Uefi => Err("it has no boot loader for UEFI".into()),
            Firmware::SecureBoot => Err("it has no signed boot loader, which Secure Boot needs".into()),
        }
    }

    /// The fastest kind first, and of that the smallest.
    fn install(&self, disk: &Disk) -> std::result::Result<Launch, String> {
        let large = self.local_disks().iter().filter(|local| local.bytes >= disk.size + INSTALL_MARGIN);
        let speed = |kind: &str| ["nvme", "ssd"].iter().position(|fast| *fast == kind).unwrap_or(usize::MAX);
        match large.min_by_key(|local| (speed(&local.kind), local.bytes)) {
            Some(local) => Ok(Launch::Install { disk: local.id.clone(), disk_bytes: local.bytes }),
            None => Err(format!("no local disk is known that has room for its {} MiB", disk.size.div_ceil(1 << 20))),
        }
    }

    /// The error says what the disk lacks for this node.
    pub(crate) fn launch(&self, disk: &Disk, install: bool) -> std::result::Result<Launch, String> {
        let system = disk.system.as_deref();
        if let Some((its, own)) = system.and_then(|it| it.architecture).zip(self.architecture()).filter(|(a, b)| a != b)
        {
            return Err(format!("it is for {its}, and the node is {own}"));
        }
        let kernel = system.and_then(|system| system.kernel.as_ref()).filter(|_| disk.boot == BootMethod::Auto);
        let (Some(kernel), Some(nic), false) = (kernel, self.boot_nic(), install) else {
            system.map_or(Ok(()), |system| self.require_loader(system))?;
            return if install { self.install(disk) } else { Ok(Launch::Ibft) };
        };
        let has_driver = kernel.version.is_empty() || nic.driver.is_empty() || kernel.nic_drivers.contains(&nic.driver);
        let driver = (!has_driver).then(|| format!("the NIC driver {}", nic.driver));
        match kernel.lacks.iter().cloned().chain(driver).collect::<Vec<_>>().as_slice() {
            [] if self.firmware() == Firmware::SecureBoot && !kernel.signed => {
                Err("its kernel is not signed, which Secure Boot needs".into())
            }
            [] => Ok(Launch::Kernel),
            lacks => Err(format!("it lacks {}; `--install local` does without", lacks.join(" and "))),
        }
    }

    pub(super) fn require_launch(&self, disk: &Disk, install: bool) -> Result<Launch> {
        match self.launch(disk, install) {
            Ok(launch) => Ok(launch),
            Err(why) => refuse!(DoesNotFit, "the {} {} cannot boot on {}: {why}", disk.kind, disk.name, self.name),
        }
    }
}

impl crate::model::LeaseBoot {
    /// The disk that nodes are chosen for, and whether that is to be installed.
    pub(crate) fn boots(&self) -> Option<(DiskId, bool)> {
        Some((self.chosen_for?, self.seed.install))
    }
}

impl Lease {
    pub(crate) fn boots(&self) -> Option<(DiskId, bool)> {
        self.boot.as_ref()?.boots()
    }
}

impl State {
    /// The NIC drivers that an image needs to boot on every node.
    pub fn boot_drivers(&self) -> impl Iterator<Item = &String> {
        self.fleet().boot_drivers.iter().filter(|driver| !driver.is_empty())
    }

    pub(crate) fn can_boot(&self, node: &Node, (disk, install): (DiskId, bool)) -> bool {
        self.disks.get(disk).is_none_or(|disk| node.launch(disk, install).is_ok())
    }

    /// Says what the image lacks, where the planner could only say that there are too few nodes.
    pub(super) fn require_bootable(&self, lease: &Lease) -> Result<()> {
        let Some((disk, install)) = lease.boots() else { return Ok(()) };
        let check = |node: &Arc<Node>| node.require_launch(&self.disks[disk], install).map(drop);
        for group in &lease.groups {
            group.nodes.iter().try_for_each(|place| check(&self.nodes[place.id]))?;
            let Choice::Filter { filter } = &group.choice else { continue };
            let filter = Filter::new(filter.as_deref(), self)?;
            let matching = self.nodes.iter().filter(|it| self.machines[it.id].is_managed() && filter.matches(it, self));
            let mut verdicts = matching.map(check);
            if let Some(Err(refusal)) = verdicts.next()
                && verdicts.all(|verdict| verdict.is_err())
            {
                return Err(refusal);
            }
        }
        Ok(())
    }
}
