//! How a node comes to run its volume in one attempt: what its firmware is given, and what its agent is told.

mod guarded;
mod install;
mod kernel;
mod partitions;

use crate::inspections::{BootVolume, Inspections};
use crate::legs::{Leg, MESH_SERVER};
use crate::progress::Progress;
use crate::stages::Stages;
use crate::targets::SeedDisk;
use crate::warden::Warden;
use guarded::Guarded;
use install::Install;
use kernel::{History, Kernel};
use rackshare_api::provisioning::{BOOT_PREFIX_LEN, BOOT_SERVER, Export, Host, Launch, VOLUME_LUN};
use rackshare_disk::Disk;
use rackshare_inspect::Needs;
use rackshare_netboot::{Boot, SanBoot, UnsafeValue};
use rackshare_stage::Login;
use std::sync::Arc;
use tokio_util::sync::{CancellationToken, DropGuard};

/// What stays the same for as long as the export is open.
pub(crate) struct Launcher {
    pub(crate) stages: Stages,
    pub(crate) inspections: Arc<Inspections>,
    pub(crate) leg: Arc<Leg>,
    pub(crate) volume: Arc<dyn Disk>,
    pub(crate) seed: Arc<SeedDisk>,
    pub(crate) progress: Progress,
    pub(crate) history: Arc<History>,
    pub(crate) warden: Option<Arc<Warden>>,
}

/// Nothing is read and no agent is answered until it is started.
pub(crate) struct Plan {
    work: Work,
    ended: CancellationToken,
}

enum Work {
    None,
    Kernel(Arc<Kernel>),
    Install(Arc<Install>),
}

/// Whether the node runs from its iSCSI target. Otherwise it has none, so that it cannot change the volume.
pub(crate) fn is_diskless(host: &Host) -> bool {
    matches!(host.launch, Launch::Ibft | Launch::Kernel { .. })
}

pub(crate) fn is_meshed(host: &Host) -> bool {
    host.guard.as_ref().is_some_and(|guard| guard.mesh.is_some())
}

pub(crate) fn passphrase(host: &Host) -> Option<String> {
    Some(host.guard.as_ref()?.passphrase.as_ref()?.0.clone())
}

impl Launcher {
    pub(crate) fn plan(&self, export: &Export, host: &Host) -> Result<(Boot, Plan), UnsafeValue> {
        let (ended, attempt) = (CancellationToken::new(), self.progress.attempt(host.attempt));
        let (boot, work) = match &host.launch {
            _ if !host.netboot => (Boot::Nothing, Work::None),
            Launch::Kernel { modaliases, firmware } => {
                let kernel = Kernel::new(self, self.boot_volume(export, host, modaliases), attempt);
                let boot = match self.warden {
                    Some(_) => self.stages.boot(|| true),
                    None => Boot::Linux { source: kernel.source(ended.clone()), firmware: Some(*firmware) },
                };
                (boot, Work::Kernel(kernel))
            }
            // No other launch can be attested.
            _ if self.warden.is_some() => (Boot::Nothing, Work::None),
            Launch::Installed => (Boot::Nothing, Work::None),
            Launch::Ibft => (Boot::San(san_script(export, host)?), Work::None),
            Launch::Install { disk, disk_bytes } => {
                let (volume, seed, disk) = (self.volume.clone(), self.seed.clone(), disk.clone());
                let install = Install { volume, seed, disk, disk_bytes: *disk_bytes, attempt: attempt.clone() };
                let boot = self.stages.boot(move || !attempt.is_installed());
                (boot, Work::Install(Arc::new(install)))
            }
        };
        Ok((boot, Plan { work, ended }))
    }

    /// The launch lasts until the guard is dropped.
    pub(crate) fn start(&self, Plan { work, ended }: Plan, host: &Host) -> DropGuard {
        let callers = || self.leg.services.agents.expect(host.address);
        match work {
            Work::None => {}
            Work::Kernel(kernel) => {
                kernel.read_ahead();
                let ended = ended.clone();
                match self.warden.clone() {
                    Some(warden) => {
                        tokio::spawn(ended.run_until_cancelled_owned(Guarded::new(kernel, warden).attend(callers())))
                    }
                    None => tokio::spawn(ended.run_until_cancelled_owned(kernel.attend(callers()))),
                };
            }
            Work::Install(install) => {
                tokio::spawn(ended.clone().run_until_cancelled_owned(install.attend(callers())));
            }
        }
        ended.drop_guard()
    }

    fn boot_volume(&self, export: &Export, host: &Host, modaliases: &[String]) -> BootVolume {
        // A watched node could otherwise put a kernel on its volume that measures nothing.
        let image = self.warden.as_ref().and_then(|warden| warden.programs.as_ref()).map(|programs| &programs.image);
        let needs = Needs { modaliases: modaliases.into(), passphrase: passphrase(host), wireguard: is_meshed(host) };
        let volume = image.unwrap_or(&self.volume).clone();
        BootVolume { tenant: export.tenant, volume, needs, login: self.login(export, host) }
    }

    fn login(&self, export: &Export, host: &Host) -> Login {
        let offers = self.leg.offers;
        Login {
            mac: host.mac.clone(),
            address: host.address,
            prefix_len: BOOT_PREFIX_LEN,
            router: offers.router.then_some(BOOT_SERVER),
            dns: offers.dns.then_some(BOOT_SERVER),
            portal: if is_meshed(host) { MESH_SERVER } else { BOOT_SERVER },
            target_iqn: export.target_iqn.clone(),
            initiator_iqn: host.initiator_iqn.clone(),
            chap_user: export.chap_user.clone(),
            chap_secret: export.chap_secret.clone(),
        }
    }
}

fn san_script(export: &Export, host: &Host) -> Result<String, UnsafeValue> {
    SanBoot {
        portal: BOOT_SERVER,
        target_iqn: &export.target_iqn,
        lun: VOLUME_LUN,
        initiator_iqn: &host.initiator_iqn,
        chap_user: &export.chap_user,
        chap_secret: &export.chap_secret,
    }
    .script()
}
