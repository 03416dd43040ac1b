//! How a node comes to run its volume in one attempt: what its firmware is given, and what its agent is told.

mod install;
mod kernel;
mod partitions;

use crate::inspections::{BootVolume, Inspections};
use crate::legs::Leg;
use crate::progress::Progress;
use crate::stages::Stages;
use crate::targets::SeedDisk;
use install::Install;
use kernel::{History, Kernel};
use rackshare_api::provisioning::{BOOT_PREFIX_LEN, BOOT_SERVER, Export, Host, Launch, VOLUME_LUN};
use rackshare_disk::Disk;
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

impl Launcher {
    pub(crate) fn plan(&self, export: &Export, host: &Host) -> Result<(Boot, Plan), UnsafeValue> {
        let (ended, attempt) = (CancellationToken::new(), self.progress.attempt(host.attempt));
        let (boot, work) = match &host.launch {
            _ if !host.netboot => (Boot::Nothing, Work::None),
            Launch::Installed => (Boot::Nothing, Work::None),
            Launch::Ibft => (Boot::San(san_script(export, host)?), Work::None),
            Launch::Kernel { modaliases, firmware } => {
                let (volume, modaliases, login) = (self.volume.clone(), modaliases.clone(), self.login(export, host));
                let volume = BootVolume { tenant: export.tenant, volume, modaliases, login };
                let kernel = Kernel::new(self.inspections.clone(), volume, self.history.clone(), attempt);
                (Boot::Linux { source: kernel.source(ended.clone()), firmware: Some(*firmware) }, Work::Kernel(kernel))
            }
            Launch::Install { disk, disk_bytes } => {
                let (volume, seed, disk) = (self.volume.clone(), self.seed.clone(), disk.clone());
                let install = Install { volume, seed, disk, disk_bytes: *disk_bytes, attempt: attempt.clone() };
                let boot = self.stages.boot(std::slice::from_ref(&host.mac), move || !attempt.is_installed());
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
                tokio::spawn(ended.clone().run_until_cancelled_owned(kernel.attend(callers())));
            }
            Work::Install(install) => {
                tokio::spawn(ended.clone().run_until_cancelled_owned(install.attend(callers())));
            }
        }
        ended.drop_guard()
    }

    fn login(&self, export: &Export, host: &Host) -> Login {
        let offers = self.leg.offers;
        Login {
            mac: host.mac.clone(),
            address: host.address,
            prefix_len: BOOT_PREFIX_LEN,
            router: offers.router.then_some(BOOT_SERVER),
            dns: offers.dns.then_some(BOOT_SERVER),
            portal: BOOT_SERVER,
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
