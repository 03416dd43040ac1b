//! Reads tenants' disks through the confined inspector, a few at a time, and counts the boot files that are in memory.

mod programs;

pub(crate) use programs::ImagePrograms;

use crate::stages::Stages;
use crate::{Shared, blocking};
use bytes::Bytes;
use rackshare_disk::{Disk, Store};
use rackshare_facts::{Architecture, System};
use rackshare_inspect::{Inspector, Needs, Source};
use rackshare_netboot::Linux;
use rackshare_stage::Login;
use rackshare_stage::guard::Guard;
use rackshare_tpm::Digest;
use std::io;
use std::sync::Arc;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio_util::sync::CancellationToken;
use uuid::Uuid;

/// Further ones wait.
const MAX_BOOT_READS: u32 = 8;
const MAX_HELD_MIB: u32 = 4096;
/// One tenant may have one such part of each, since a node can be as slow as it likes to take its files.
const SHARES: u32 = 4;
/// Counted apart, so that imports hold up no boot.
const MAX_IMPORT_READS: usize = 2;

#[derive(Debug, thiserror::Error)]
pub(crate) enum BootError {
    #[error(transparent)]
    Inspection(#[from] rackshare_inspect::Error),
    #[error("the provisioner has no boot stage for {0}; the operator must build one with `rackshare stage build`")]
    NoStage(Architecture),
    #[error("the volume's kernel is for {kernel}, but the node is {node}; use an image for {node}")]
    Foreign { kernel: Architecture, node: Architecture },
}

impl BootError {
    /// Whether the fault is the provisioner's or its store's, so that another try may work.
    pub(crate) fn is_passing(&self) -> bool {
        matches!(self, Self::Inspection(error) if is_passing(error))
    }
}

fn is_passing(error: &rackshare_inspect::Error) -> bool {
    use rackshare_inspect::Error::{Slow, Source, Start};
    matches!(error, Start(_) | Source(_) | Slow(_))
}

pub(crate) struct Inspections {
    inspector: Inspector,
    stages: Stages,
    imports: Semaphore,
    /// By image and passphrase.
    listings: Shared<(Uuid, Option<String>), programs::Listing>,
    all: Allowance,
    tenants: Shared<Uuid, Allowance>,
}

struct Allowance {
    reads: Arc<Semaphore>,
    mebibytes: Arc<Semaphore>,
    listings: Semaphore,
}

impl Allowance {
    fn new(reads: u32, mebibytes: u32) -> Self {
        let semaphore = |permits| Arc::new(Semaphore::new(permits as usize));
        Self { reads: semaphore(reads), mebibytes: semaphore(mebibytes), listings: Semaphore::new(reads as usize / 2) }
    }
}

/// One tenant's.
impl Default for Allowance {
    fn default() -> Self {
        Self::new(MAX_BOOT_READS / SHARES, MAX_HELD_MIB / SHARES)
    }
}

/// What it takes to read one node's boot files.
pub(crate) struct BootVolume {
    pub(crate) tenant: Uuid,
    pub(crate) volume: Arc<dyn Disk>,
    pub(crate) needs: Needs,
    pub(crate) login: Login,
}

pub(crate) struct BootFiles {
    pub(crate) architecture: Architecture,
    pub(crate) linux: Linux,
    /// What its initramfs holds.
    pub(crate) guard: Option<Guard>,
    /// The digests of the programs that were added to that.
    pub(crate) kit: Vec<Digest>,
}

/// Counted until the last copy of these bytes is dropped, wherever that is.
struct Held {
    bytes: Vec<u8>,
    _count: Arc<(Arc<Allowance>, [OwnedSemaphorePermit; 2])>,
}

impl AsRef<[u8]> for Held {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}

impl Inspections {
    pub(crate) fn new(stages: Stages) -> Self {
        Self {
            inspector: Inspector::new(crate::OWN_PROGRAM.into()),
            stages,
            imports: Semaphore::new(MAX_IMPORT_READS),
            listings: Shared::default(),
            all: Allowance::new(MAX_BOOT_READS, MAX_HELD_MIB),
            tenants: Shared::default(),
        }
    }

    /// Blocks. What cannot be read is an unknown system.
    pub(crate) fn system(&self, store: &dyn Store, image: Uuid, cancel: &CancellationToken) -> System {
        let place = tokio::runtime::Handle::current().block_on(cancel.run_until_cancelled(self.imports.acquire()));
        let Some(_place) = place else { return System::default() };
        let inspect = || -> Result<_, Box<dyn std::error::Error>> {
            Ok(self.inspector.system(&Reader { disk: store.open_reader(image)?, cancel: cancel.clone() })?)
        };
        inspect().inspect_err(|error| tracing::info!(%image, %error, "cannot inspect an image")).unwrap_or_default()
    }

    /// Dropping the future ends the inspection at its next read.
    pub(crate) async fn boot_files(
        self: Arc<Self>,
        from: Arc<BootVolume>,
        mut guard: Option<Guard>,
    ) -> Result<BootFiles, BootError> {
        let share = self.tenants.of(from.tenant);
        let places = [take(&share.reads, 1).await, take(&self.all.reads, 1).await];
        let reader = Reader { disk: from.volume.clone(), cancel: CancellationToken::new() };
        let (_cancel_on_drop, this) = (reader.cancel.clone().drop_guard(), self.clone());
        // The places go with the thread, which may outlast the future.
        let (architecture, files, guard, kit, _places) = blocking(move || {
            let mut files = this.inspector.boot_files(&reader, &from.needs)?;
            let architecture = files.architecture;
            let kit = this.stages.guest_kit(architecture).ok_or(BootError::NoStage(architecture))?;
            guard.iter_mut().for_each(|guard| guard.disk = files.disk_key.take());
            let is_watched = guard.iter().flat_map(|guard| &guard.mesh).any(|mesh| mesh.watched);
            let added = if is_watched { kit.programs.clone() } else { Vec::new() };
            let files = files.into_diskless(&kit.archive, &from.login, guard.as_ref());
            Ok::<_, BootError>((architecture, files, guard, added, places))
        })
        .await?;

        let mebibytes = u32::try_from((files.kernel.len() + files.initrd.len()).div_ceil(1 << 20));
        let mebibytes = mebibytes.unwrap_or(u32::MAX).min(MAX_HELD_MIB / SHARES);
        let permits = [take(&share.mebibytes, mebibytes).await, take(&self.all.mebibytes, mebibytes).await];
        let count = Arc::new((share, permits));
        let held = |bytes| Bytes::from_owner(Held { bytes, _count: count.clone() });
        let (kernel, initrd) = (held(files.kernel), held(files.initrd));
        let linux = Linux { kernel, initrd, command_line: files.command_line, nic_argument: None };
        Ok(BootFiles { architecture, linux, guard, kit })
    }
}

async fn take(semaphore: &Arc<Semaphore>, permits: u32) -> OwnedSemaphorePermit {
    semaphore.clone().acquire_many_owned(permits).await.expect("it is never closed")
}

pub(crate) struct Reader {
    pub(crate) disk: Arc<dyn Disk>,
    pub(crate) cancel: CancellationToken,
}

impl Source for Reader {
    fn size(&self) -> u64 {
        self.disk.size()
    }

    fn read_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<()> {
        if self.cancel.is_cancelled() {
            return Err(io::Error::other("the inspection is no longer wanted"));
        }
        Ok(self.disk.read_at(buffer, offset)?)
    }
}
