//! The task that keeps one export as the site last ordered it.

use crate::blocking;
use crate::exports::{Exports, Wanted};
use crate::launch::is_diskless;
use crate::legs::LegError;
use crate::node::{Node, NodeError};
use crate::retry::{LOCAL_DELAY, Retry};
use crate::shelves::{Awaited, Shelf};
use crate::targets::{volume_lun, volume_target};
use crate::warden::WardenError;
use rackshare_api::provisioning::{Export, Guard, Holder, Report};
use rackshare_disk::{Disk, Error as DiskError};
use rackshare_iscsi::TargetError;
use std::sync::Arc;
use std::time::Duration;
use tokio::sync::watch;
use tokio::time::Instant;
use uuid::Uuid;

/// How long an export waits in silence for an earlier one to let go of its volume, node or name.
const HAND_OVER: Duration = Duration::from_secs(2);
/// How long a node's target waits for a data volume that fails to open. Its guest pauses meanwhile, and fails after.
const DATA_PATIENCE: Duration = Duration::from_secs(60);
/// How often a writer on a shared store looks whether it still is one.
const FENCE_CHECK: Duration = Duration::from_millis(500);

#[derive(Debug, thiserror::Error)]
enum ExportError {
    #[error(
        "this provisioner has no way into boot networks; the operator must set `leg` in the [provisioner] table of \
         its configuration"
    )]
    NoLeg,
    #[error(transparent)]
    Disk(#[from] DiskError),
    #[error(transparent)]
    Leg(#[from] LegError),
    #[error(transparent)]
    Node(#[from] NodeError),
    #[error(transparent)]
    Target(#[from] TargetError),
}

impl ExportError {
    fn for_tenants(&self) -> String {
        match self {
            Self::Leg(error) | Self::Node(NodeError::Warden(WardenError::Leg(error))) => error.for_tenants(),
            error => error.to_string(),
        }
    }

    fn is_hand_over(&self) -> bool {
        matches!(
            self,
            Self::Disk(DiskError::InUse(_))
                | Self::Leg(LegError::Taken(_))
                | Self::Node(NodeError::Taken(_) | NodeError::Target(TargetError::Duplicate(_)))
                | Self::Target(TargetError::Duplicate(_))
        )
    }
}

pub(crate) struct Keeper {
    exports: Arc<Exports>,
    id: Uuid,
    /// The leg that it has joined, or tried to.
    vlan: Option<u16>,
    open: Option<Open>,
    /// Held by a data volume until it is open, or has been given up on.
    awaited: Option<(Awaited, Arc<Shelf>)>,
}

struct Open {
    export: Export,
    volume: Arc<dyn Disk>,
    service: Service,
}

enum Service {
    Portal,
    Simulated,
    Node(Box<Node>),
    Bay { shelf: Arc<Shelf>, lun: u8 },
}

impl Keeper {
    pub(crate) fn new(exports: Arc<Exports>, id: Uuid, first: &Wanted) -> Self {
        let mut keeper = Self { exports, id, vlan: None, open: None, awaited: None };
        keeper.hold_back_node(first);
        keeper
    }

    fn hold_back_node(&mut self, wanted: &Wanted) {
        if let Wanted::Served(export) = wanted
            && let Holder::Bay { node, .. } = export.holder
        {
            let shelf = self.exports.shelves.of(node);
            self.awaited = Some((shelf.expect(), shelf));
        }
    }

    pub(crate) async fn run(mut self, mut orders: watch::Receiver<Wanted>) {
        let stop = self.exports.stop.clone();
        while !stop.is_cancelled() {
            let wanted = orders.borrow_and_update().clone();
            if !self.converge(&wanted, &mut orders).await {
                continue;
            }
            if !matches!(wanted, Wanted::Served(_)) && self.exports.retire(self.id, &wanted) {
                return;
            }
            tokio::select! {
                _ = orders.changed() => {}
                () = self.fenced() => {
                    tracing::warn!(export = %self.id, "another provisioner has fenced this one");
                    self.hold_back_node(&wanted);
                }
                () = stop.cancelled() => {}
            }
        }
        self.awaited = None;
        if let Err(error) = self.close(false).await {
            tracing::warn!(export = %self.id, "cannot close cleanly; the next start will finish it: {error}");
        }
    }

    async fn fenced(&self) {
        let Some(open) = self.open.as_ref().filter(|_| self.exports.disks.store.is_shared()) else {
            return std::future::pending().await;
        };
        while !open.volume.is_fenced() {
            tokio::time::sleep(FENCE_CHECK).await;
        }
    }

    /// Tries until it succeeds. False if a new order or the stop came first.
    async fn converge(&mut self, wanted: &Wanted, orders: &mut watch::Receiver<Wanted>) -> bool {
        let verb = if matches!(wanted, Wanted::Served(_)) { "open" } else { "close" };
        let (mut retry, started) = (Retry::new(format!("{verb} export {}", self.id), LOCAL_DELAY), Instant::now());
        loop {
            let result = match wanted {
                Wanted::Served(export) => self.serve(export).await,
                Wanted::Closed { epoch, fence } => self.close_for_good(*epoch, *fence).await,
                Wanted::Elsewhere => self.close(false).await,
            };
            let may_yet_open =
                result.as_ref().is_err_and(|error| !matches!(error, ExportError::Disk(DiskError::WritesLost)));
            if !may_yet_open || !matches!(wanted, Wanted::Served(_)) || started.elapsed() > DATA_PATIENCE {
                self.awaited = None;
            }
            let Err(error) = result else {
                retry.succeeded();
                return true;
            };
            let is_expected = error.is_hand_over() && started.elapsed() < HAND_OVER;
            if !is_expected
                && retry.failed(&error)
                && let Wanted::Served(export) = wanted
            {
                let (export, epoch) = (export.id, export.epoch);
                self.exports.outbox.push(match error {
                    ExportError::Disk(DiskError::WritesLost) => Report::ExportInterrupted { export, epoch },
                    error => Report::ExportFailed { export, epoch, reason: error.for_tenants() },
                });
            }
            tokio::select! {
                () = retry.pause() => {}
                _ = orders.changed() => return false,
                () = self.exports.stop.cancelled() => return false,
            }
        }
    }

    async fn serve(&mut self, export: &Export) -> Result<(), ExportError> {
        let vlan = if let Holder::Node(host) = &export.holder { Some(host.vlan) } else { None };
        let has_moved = self.vlan.is_some() && self.vlan != vlan;
        let is_stale = |open: &Open| open.volume.is_fenced() || !keeps_sessions(&open.export, export);
        if has_moved || self.open.as_ref().is_some_and(is_stale) {
            self.close(false).await?;
        }
        let open = match &mut self.open {
            Some(open) => {
                if let (Service::Node(node), Holder::Node(host)) = (&mut open.service, &export.holder) {
                    // First, so that a port closes even if the rest of the order is refused.
                    self.exports.route(self.id, host, node).await;
                    if open.export != *export {
                        node.update(export, host)?;
                        open.export = export.clone();
                    }
                }
                open
            }
            None => {
                let open = self.start(export).await?;
                self.open.insert(open)
            }
        };
        self.exports.outbox.push(Report::ExportOpen { export: self.id, epoch: export.epoch });
        if let Service::Node(node) = &open.service {
            node.report_again();
        }
        Ok(())
    }

    async fn start(&mut self, export: &Export) -> Result<Open, ExportError> {
        let (epoch, reads) = (export.epoch, matches!(export.holder, Holder::Bay { read_only: true, .. }));
        let volume = self
            .exports
            .disks
            .open(
                export.volume,
                move |store, id| if reads { store.open_reader(id) } else { store.open_writer(id, epoch) },
            )
            .await?;
        match self.start_service(export, volume.clone()).await {
            Ok(service) => Ok(Open { export: export.clone(), volume, service }),
            Err(error) => {
                self.close_volume(volume).await;
                Err(error)
            }
        }
    }

    async fn start_service(&mut self, export: &Export, volume: Arc<dyn Disk>) -> Result<Service, ExportError> {
        let exports = &*self.exports;
        Ok(match &export.holder {
            Holder::Portal => {
                exports.portal.add_target(volume_target(export, volume))?;
                Service::Portal
            }
            Holder::Simulated => Service::Simulated,
            &Holder::Bay { node, lun, .. } => {
                let shelf = exports.shelves.of(node);
                shelf.insert(lun, volume_lun(export.volume, volume)).await?;
                Service::Bay { shelf, lun }
            }
            Holder::Node(host) => {
                let legs = exports.legs.as_ref().ok_or(ExportError::NoLeg)?;
                self.vlan = Some(host.vlan);
                let node = Node::serve(export, host, volume, legs.join(host.vlan, self.id).await?, exports).await?;
                exports.route(self.id, host, &node).await;
                Service::Node(Box::new(node))
            }
        })
    }

    /// On a shared store another provisioner, or an earlier run of this one, may have had it. Opening fences that.
    async fn close_for_good(&mut self, epoch: u64, fence: Option<Uuid>) -> Result<(), ExportError> {
        let was_ours = self.open.as_ref().is_some_and(|open| open.export.epoch == epoch && !open.volume.is_fenced());
        self.close(true).await?;
        let Some(volume) = fence.filter(|_| !was_ours && self.exports.disks.store.is_shared()) else { return Ok(()) };
        match self.exports.disks.open(volume, move |store, id| store.open_writer(id, epoch)?.close()).await {
            Ok(()) | Err(DiskError::Fenced | DiskError::NoSuchVolume(_)) => Ok(()),
            Err(error) => Err(error.into()),
        }
    }

    /// Picks up where a failed call left off.
    async fn close(&mut self, for_good: bool) -> Result<(), ExportError> {
        if let Some(Open { export, volume, service }) = self.open.take() {
            match service {
                Service::Portal => self.exports.portal.remove_target(&export.target_iqn).await,
                Service::Simulated => {}
                Service::Bay { shelf, lun } => shelf.remove(lun, for_good).await,
                Service::Node(node) => {
                    if let Some(gateway) = &self.exports.gateway {
                        gateway.detach(self.id).await;
                    }
                    node.close(self.id, &self.exports.doors).await;
                }
            }
            self.close_volume(volume).await;
        }
        let Some(legs) = &self.exports.legs else { return Ok(()) };
        if let Some(vlan) = self.vlan {
            legs.leave(vlan, self.id).await?;
            self.vlan = None;
        }
        // An earlier run may have left this export's leg behind.
        Ok(legs.sweep().await?)
    }

    /// No write lands after this even if the flush fails, and flushing again would save nothing.
    async fn close_volume(&self, volume: Arc<dyn Disk>) {
        match blocking(move || volume.close()).await {
            Ok(()) | Err(DiskError::Fenced) => {}
            Err(error) => {
                tracing::error!(export = %self.id, "writes that the holder had not flushed may be lost: {error}")
            }
        }
        self.exports.disks.tidy_soon();
    }
}

/// Whether the two differ only in how the holder boots, and not in who may reach which disk.
fn keeps_sessions(old: &Export, new: &Export) -> bool {
    let same_holder = match (&old.holder, &new.holder) {
        (Holder::Node(old), Holder::Node(new)) => {
            (old.vlan, &old.mac, old.address, &old.initiator_iqn, is_diskless(old))
                == (new.vlan, &new.mac, new.address, &new.initiator_iqn, is_diskless(new))
                && old.guard.as_deref().map(lasting) == new.guard.as_deref().map(lasting)
        }
        (old, new) => old == new,
    };
    same_holder
        && (old.volume, old.epoch, &old.target_iqn, &old.chap_user, &old.chap_secret)
            == (new.volume, new.epoch, &new.target_iqn, &new.chap_user, &new.chap_secret)
}

/// What a warden is made for.
fn lasting(guard: &Guard) -> impl PartialEq {
    (&guard.expected, &guard.passphrase, &guard.payload, guard.mesh, guard.watch.as_ref().map(|watch| watch.image))
}
