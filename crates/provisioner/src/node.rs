//! What one node is given on its leg: an address, something to boot, its volume and seed, and a way in for SSH.

use crate::exports::Exports;
use crate::launch::{Launcher, is_diskless, is_meshed};
use crate::legs::Leg;
use crate::progress::Progress;
use crate::shelves::Shelf;
use crate::ssh::Doors;
use crate::targets::volume_target;
use crate::warden::{Warden, WardenError};
use rackshare_api::provisioning::{
    BOOT_PREFIX_LEN, BOOT_SERVER, Export, Host, Launch, Milestone, VOLUME_LUN, mesh_address,
};
use rackshare_disk::Disk;
use rackshare_iscsi::{Lun, Target, TargetError};
use rackshare_netboot::{self as netboot, Boot, Seed};
use std::net::Ipv4Addr;
use std::sync::Arc;
use tokio_util::sync::DropGuard;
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
    #[error(transparent)]
    Warden(#[from] WardenError),
}

pub(crate) struct Node {
    pub(crate) launcher: Launcher,
    address: Ipv4Addr,
    /// None unless it is diskless.
    shelf: Option<Arc<Shelf>>,
    launched: Launched,
    _launch: DropGuard,
    _probe: AbortOnDropHandle<()>,
}

/// What a launch was planned from, of all that can change under an open export.
type Launched = (u32, bool, Launch, String);

fn launched(host: &Host) -> Launched {
    (host.attempt, host.netboot, host.launch.clone(), host.name.clone())
}

impl Node {
    pub(crate) async fn serve(
        export: &Export,
        host: &Host,
        volume: Arc<dyn Disk>,
        leg: Arc<Leg>,
        exports: &Exports,
    ) -> Result<Self, NodeError> {
        let Exports { doors, outbox, shelves, stages, inspections, .. } = exports;
        let warden = Warden::open(export, host, &leg, exports).await?.map(Arc::new);
        let mesh = warden.as_ref().and_then(|warden| warden.mesh());
        let portal = mesh.map_or(&leg.portal, |mesh| &mesh.portal).clone();
        let launcher = Launcher {
            stages: stages.clone(),
            inspections: inspections.clone(),
            leg: leg.clone(),
            volume,
            seed: Arc::default(),
            progress: Progress::new(export.id, host.attempt, outbox.clone()),
            history: Arc::default(),
            warden,
        };
        launcher.seed.replace(&seed_image(export, host)?);
        let (boot, plan) = launcher.plan(export, host)?;
        let (address, hosts) = (host.address, &leg.services.hosts);
        hosts.add(netboot_host(host, boot, launcher.progress.clone())?)?;
        launcher.warden.iter().for_each(|warden| warden.follow(host));
        let launch = launcher.start(plan, host);

        let shelf = is_diskless(host).then(|| shelves.of(host.node));
        if let Some(shelf) = &shelf {
            shelf.serve(portal, target(export, host, &launcher)).await.inspect_err(|_| hosts.remove(address))?;
        }
        let door =
            doors.add(export.id, leg.namespace.clone(), if is_meshed(host) { mesh_address(address) } else { address });
        let resumed = (host.launch == Launch::Installed).then_some(host.attempt);
        let probe = AbortOnDropHandle::new(tokio::spawn(launcher.progress.clone().watch_for_ssh(door, resumed)));
        Ok(Self { launcher, address, shelf, launched: launched(host), _launch: launch, _probe: probe })
    }

    /// Changes how the node boots, and leaves its sessions alone.
    pub(crate) fn update(&mut self, export: &Export, host: &Host) -> Result<(), NodeError> {
        let launcher = &self.launcher;
        launcher.seed.replace(&seed_image(export, host)?);
        launcher.warden.iter().for_each(|warden| warden.follow(host));
        if self.launched != launched(host) {
            let (boot, plan) = launcher.plan(export, host)?;
            let entry = netboot_host(host, boot, launcher.progress.clone())?;
            launcher.progress.set_attempt(host.attempt);
            launcher.leg.services.hosts.update(entry);
            (self.launched, self._launch) = (launched(host), launcher.start(plan, host));
        }
        Ok(())
    }

    pub(crate) fn report_again(&self) {
        self.launcher.progress.report_again();
        self.launcher.warden.iter().for_each(|warden| warden.report_again());
    }

    pub(crate) async fn close(self, export: Uuid, doors: &Doors) {
        self.launcher.leg.services.hosts.remove(self.address);
        drop(self._launch);
        let withdraw = async {
            if let Some(shelf) = &self.shelf {
                shelf.withdraw().await;
            }
        };
        tokio::join!(doors.remove(export), withdraw);
        self.launcher.warden.iter().for_each(|warden| warden.close());
    }
}

fn target(export: &Export, host: &Host, Launcher { volume, seed, progress, history, .. }: &Launcher) -> Target {
    let (mut target, progress, history) = (volume_target(export, volume.clone()), progress.clone(), history.clone());
    target.luns.insert(VOLUME_LUN + 1, Lun { id: export.id, device: seed.clone() });
    target.initiator = Some(host.initiator_iqn.clone());
    target.on_login = Some(Box::new(move |_| {
        history.logged_in.cancel();
        progress.reach(Milestone::Disk);
    }));
    target
}

fn netboot_host(host: &Host, boot: Boot, progress: Progress) -> Result<netboot::Host, NodeError> {
    let host_bits = u32::MAX >> BOOT_PREFIX_LEN;
    let number = host.address.to_bits() ^ (BOOT_SERVER.to_bits() & !host_bits);
    if !(1..host_bits).contains(&number) || host.address == BOOT_SERVER {
        return Err(NodeError::Address(host.address));
    }
    let is_installed = host.launch == Launch::Installed;
    Ok(netboot::Host {
        mac: Some(host.mac.parse()?),
        address: host.address,
        name: host.name.clone(),
        boot,
        on_milestone: Box::new(move |milestone| {
            progress.reach(match milestone {
                netboot::Milestone::AskedForAddress if is_installed => Milestone::Disk,
                netboot::Milestone::AskedForAddress => Milestone::Dhcp,
                netboot::Milestone::FetchedScript => Milestone::Script,
            });
        }),
    })
}

fn seed_image(export: &Export, host: &Host) -> Result<Vec<u8>, NodeError> {
    let Host { name, ssh_keys, user, user_data, .. } = host;
    let (instance_id, user_data) = (&export.id.to_string(), user_data.as_deref());
    let dhcp_nic = (!is_diskless(host)).then(|| host.mac.parse()).transpose()?;
    Ok(Seed { instance_id, hostname: name, ssh_keys, user, user_data, dhcp_nic }.image()?)
}
