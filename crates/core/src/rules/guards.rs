//! Leases whose nodes are verified at every start, and get their secrets only then.

use crate::model::{AllowList, BootMethod, Disk, DiskKind, Guard, Launch, Lease, LeasePhase, Node, Run, Safeguards};
use crate::refusal::{Result, refuse};
use crate::request::NewLease;
use crate::{DiskId, ProjectId, Secret, State, Txn};
use std::sync::Arc;

const PAYLOAD_BYTES: usize = 64 << 10;
pub(crate) const DISK_KEY_BYTES: usize = 8 << 10;
const ALLOW_LIST_BYTES: usize = 1 << 20;
const FLAGS: &str = "--payload, --disk-key, --wireguard and --watch";

impl Lease {
    pub fn is_watched(&self) -> bool {
        self.safeguards.as_ref().is_some_and(|safeguards| safeguards.watch)
    }

    fn is_encrypted(&self) -> bool {
        self.safeguards.as_ref().is_some_and(|safeguards| safeguards.disk_key.is_some())
    }
}

impl State {
    /// A volume is no measure of itself, since its node can write to it.
    fn watched_image(&self, disk: &Disk) -> Option<DiskId> {
        let image = if disk.kind == DiskKind::Image { disk.id } else { disk.source? };
        self.disks.get(image).filter(|image| !image.is_gone()).map(|image| image.id)
    }

    /// Whether a node that runs is watched by it.
    pub(super) fn is_watched_by(&self, image: DiskId) -> bool {
        crate::table::under(&self.index.watched, image).next().is_some()
    }

    /// A node that takes another's place needs it too.
    pub(super) fn require_no_watch_by(&self, image: &Disk) -> Result<()> {
        let is_clone = |volume: DiskId| self.disks.get(volume).is_some_and(|volume| volume.source == Some(image.id));
        let needs_it = |lease: &Arc<Lease>| {
            lease.phase != LeasePhase::Ended && lease.is_watched() && self.volumes_of(lease).any(is_clone)
        };
        if self.is_watched_by(image.id) || (image.kind == DiskKind::Image && self.leases.iter().any(needs_it)) {
            refuse!(
                Conflict,
                "a lease with --watch takes the programs that its nodes may run from {}; delete it once that has ended",
                image.name
            );
        }
        Ok(())
    }

    /// What a lease's safeguards need of a disk, whichever node boots it.
    fn require_guardable(&self, lease: &Lease, disk: &Disk, install: bool) -> Result<()> {
        let (kind, name, kernel) = (disk.kind, &disk.name, disk.system.as_ref().and_then(|it| it.kernel.as_ref()));
        let obstacle = match kernel {
            _ if lease.safeguards.is_none() => return Ok(()),
            _ if install => "is to be installed, and then starts by its own boot loader",
            // A volume may have been encrypted since it was cloned.
            Some(kernel) if lease.is_encrypted() && !kernel.version.is_empty() => refuse!(
                Invalid,
                "the {kind} {name} is not encrypted; --disk-key is for one that is a single LUKS2 container"
            ),
            _ if lease.is_watched() && self.watched_image(disk).is_none() => refuse!(
                Invalid,
                "--watch allows the programs of the image that a volume was cloned from, and {name} has none any more; \
                 `rackshare volume snapshot` it, and boot that image"
            ),
            _ if lease.is_encrypted() => return Ok(()),
            _ if disk.boot == BootMethod::Ibft => "is set to boot through the iBFT",
            None => "has no kernel that the site can read (an encrypted one needs --disk-key)",
            Some(_) => return Ok(()),
        };
        refuse!(Invalid, "{FLAGS} need a kernel that the boot stage starts, and the {kind} {name} {obstacle}")
    }

    /// For a lease that is being booked.
    pub(super) fn require_guardable_disks(&self, lease: &Lease) -> Result<()> {
        let Some(boot) = &lease.boot else { return Ok(()) };
        let mut disks = boot.image.into_iter().chain(self.volumes_of(lease));
        disks.try_for_each(|disk| self.require_guardable(lease, &self.disks[disk], boot.seed.install))
    }

    /// How the node starts the disk in this lease, and what then stands between it and its keys.
    pub(super) fn guarded_launch(
        &self,
        node: &Node,
        lease: &Lease,
        disk: &Disk,
        install: bool,
    ) -> Result<(Launch, Option<Box<Guard>>)> {
        self.require_guardable(lease, disk, install)?;
        // Only the provisioner, with the key, can see what is in it.
        let is_opaque = lease.is_encrypted() && node.boot_nic().is_some();
        let launch = if is_opaque { Launch::Kernel } else { node.require_launch(disk, install)? };
        // Other BIOS settings are not an approved boot.
        let is_guarded = lease.attest == Some(true) && lease.bios.is_empty() && launch == Launch::Kernel;
        let guard = node.expected().filter(|_| is_guarded).map(|expected| Guard {
            lease: lease.id,
            expected,
            safeguards: lease.safeguards.clone().unwrap_or_default(),
            image: self.watched_image(disk).filter(|_| lease.is_watched()),
            run: Run::default(),
        });
        if guard.is_none() && lease.safeguards.is_some() {
            refuse!(DoesNotFit, "{FLAGS} need a kernel that the boot stage starts, which it cannot on {}", node.name);
        }
        Ok((launch, guard.map(Box::new)))
    }
}

impl Txn<'_> {
    pub(super) fn safeguards(&self, project: ProjectId, request: &NewLease) -> Result<Option<Arc<Safeguards>>> {
        let seal = |secret: &Option<Secret>, what, most: usize| match secret {
            Some(secret) if !(1..=most).contains(&secret.0.len()) => {
                refuse!(Invalid, "{what} has at least one byte and at most {} KiB", most >> 10)
            }
            _ => Ok(secret.as_ref().map(|secret| self.sealer.seal(project.0, secret))),
        };
        let watch = request.is_watched();
        let safeguards = Safeguards {
            payload: seal(&request.payload, "a payload", PAYLOAD_BYTES)?,
            disk_key: seal(&request.disk_key, "a disk key", DISK_KEY_BYTES)?,
            wireguard: request.wireguard || watch,
            watch,
            cut_off: request.cut_off,
        };
        let obstacle = match request {
            _ if safeguards == Safeguards::default() => return Ok(None),
            NewLease { attest: Some(false), .. } => "--no-attest",
            NewLease { no_boot_service: true, .. } => "--no-boot-service",
            NewLease { bios, .. } if !bios.is_empty() => "BIOS settings, since they change what the firmware measures",
            NewLease { nodes, .. } if nodes.is_empty() => "a lease that has no nodes",
            _ => return Ok(Some(safeguards.into())),
        };
        refuse!(Invalid, "{FLAGS} need every start to be attested, which does not go with {obstacle}")
    }

    /// The site has checked its lines. An empty one takes the additions away.
    pub(super) fn set_allow_list(&mut self, lease: &Lease, text: Option<&str>) -> Result<()> {
        let Some(text) = text else { return Ok(()) };
        if !lease.is_watched() {
            refuse!(
                Conflict,
                "the lease {} is not watched, so it has no allow-list; create one with --watch",
                lease.name
            );
        }
        if text.len() > ALLOW_LIST_BYTES {
            refuse!(Invalid, "an allow-list is at most {} MiB; put more programs in the image", ALLOW_LIST_BYTES >> 20);
        }
        self.log(Some(lease.project), "lease.allow", &lease.name, format!("{} lines", text.lines().count()));
        self.put(AllowList { id: lease.id, text: text.into() });
        Ok(())
    }
}
