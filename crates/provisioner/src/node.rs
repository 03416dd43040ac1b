//! What one node is given on its leg: an address, a boot script, its volume and seed, and a way in for SSH.

use crate::exports::Exports;
use crate::legs::Leg;
use crate::progress::Progress;
use crate::shelves::Shelf;
use crate::ssh::Doors;
use crate::targets::{SeedDisk, volume_target};
use rackshare_api::provisioning::{BOOT_PREFIX_LEN, BOOT_SERVER, Export, Host, Milestone, VOLUME_LUN};
use rackshare_disk::Disk;
use rackshare_iscsi::{Lun, TargetError};
use rackshare_netboot::{self as netboot, Boot, SanBoot, Seed};
use std::net::Ipv4Addr;
use std::sync::Arc;
use tokio_util::task::AbortOnDropHandle;
use uuid::Uuid;

#[derive(Debug, thiserror::Error)]
pub(crate) enum NodeError {
    #[error("{0} is not a node's address in the boot network {BOOT_SERVER}/{BOOT_PREFIX_LEN}")]
    Address(Ipv4Addr),
    #[error(transparent)]
    Mac(#[from] netboot::BadMac),
    #[error(transparent)]
    Taken(#[from] netboot::AddressTaken),
    #[error(transparent)]
    Script(#[from] netboot::UnsafeValue),
    #[error(transparent)]
    Seed(#[from] netboot::SeedError),
    #[error(transparent)]
    Target(#[from] TargetError),
}

pub(crate) struct Node {
    pub(crate) progress: Progress,
    address: Ipv4Addr,
    pub(crate) leg: Arc<Leg>,
    shelf: Arc<Shelf>,
    seed: Arc<SeedDisk>,
    _probe: AbortOnDropHandle<()>,
}

impl Node {
    pub(crate) async fn serve(
        export: &Export,
        host: &Host,
        volume: Arc<dyn Disk>,
        leg: Arc<Leg>,
        Exports { doors, outbox, shelves, .. }: &Exports,
    ) -> Result<Self, NodeError> {
        let progress = Progress::new(export.id, host.attempt, outbox.clone());
        let seed = Arc::new(SeedDisk::default());
        seed.replace(&seed_image(export, host)?);
        let entry = netboot_host(export, host, progress.clone())?;
        let address = entry.address;
        leg.hosts.add(entry)?;

        let (mut target, logins) = (volume_target(export, volume), progress.clone());
        target.luns.insert(VOLUME_LUN + 1, Lun { id: export.id, device: seed.clone() });
        target.initiator = Some(host.initiator_iqn.clone());
        target.on_login = Some(Box::new(move |_| logins.reach(Milestone::Disk)));
        let shelf = shelves.of(host.node);
        shelf.serve(leg.clone(), target).await.inspect_err(|_| leg.hosts.remove(address))?;

        let door = doors.add(export.id, leg.namespace.clone(), host.address);
        let probe = AbortOnDropHandle::new(tokio::spawn(progress.clone().watch_for_ssh(door)));
        Ok(Self { progress, address, leg, shelf, seed, _probe: probe })
    }

    /// Changes how the node boots, and leaves its sessions alone.
    pub(crate) fn update(&self, export: &Export, host: &Host) -> Result<(), NodeError> {
        let (entry, seed) = (netboot_host(export, host, self.progress.clone())?, seed_image(export, host)?);
        self.progress.set_attempt(host.attempt);
        self.leg.hosts.update(entry);
        self.seed.replace(&seed);
        Ok(())
    }

    pub(crate) async fn close(self, export: Uuid, doors: &Doors) {
        self.leg.hosts.remove(self.address);
        tokio::join!(doors.remove(export), self.shelf.withdraw());
    }
}

fn netboot_host(export: &Export, host: &Host, progress: Progress) -> Result<netboot::Host, NodeError> {
    let host_bits = u32::MAX >> BOOT_PREFIX_LEN;
    let number = host.address.to_bits() ^ (BOOT_SERVER.to_bits() & !host_bits);
    if !(1..host_bits).contains(&number) || host.address == BOOT_SERVER {
        return Err(NodeError::Address(host.address));
    }
    let boot = SanBoot {
        portal: BOOT_SERVER,
        target_iqn: &export.target_iqn,
        lun: VOLUME_LUN,
        initiator_iqn: &host.initiator_iqn,
        chap_user: &export.chap_user,
        chap_secret: &export.chap_secret,
    };
    Ok(netboot::Host {
        mac: Some(host.mac.parse()?),
        address: host.address,
        name: host.name.clone(),
        boot: if host.netboot { Boot::San(boot.script()?) } else { Boot::Nothing },
        on_milestone: Box::new(move |milestone| {
            progress.reach(match milestone {
                netboot::Milestone::AskedForAddress => Milestone::Dhcp,
                netboot::Milestone::FetchedScript => Milestone::Script,
            });
        }),
    })
}

fn seed_image(export: &Export, host: &Host) -> Result<Vec<u8>, netboot::SeedError> {
    let Host { name, ssh_keys, user, user_data, .. } = host;
    Seed { instance_id: &export.id.to_string(), hostname: name, ssh_keys, user, user_data: user_data.as_deref() }
        .image()
}
