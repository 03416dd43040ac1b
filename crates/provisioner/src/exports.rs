//! Keeps each export as the site last ordered it. Each has a task of its own, so none waits for another.

use crate::disks::Disks;
use crate::gateway::Gateway;
use crate::legs::{LegError, Legs};
use crate::node::{Node, NodeError};
use crate::outbox::Outbox;
use crate::retry::{LOCAL_DELAY, Retry};
use crate::ssh::Doors;
use crate::targets::volume_target;
use crate::{Locked, blocking};
use rackshare_api::provisioning::{Export, ExportOrder, Holder, Host, Report};
use rackshare_disk::Disk;
use rackshare_iscsi::{Portal, TargetError};
use std::collections::hash_map::Entry;
use std::collections::{HashMap, HashSet};
use std::sync::{Arc, Mutex};
use std::time::Duration;
use tokio::sync::watch;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;
use uuid::Uuid;

/// How long an export waits in silence for an earlier one to let go of its volume, node or name.
const HAND_OVER: Duration = Duration::from_secs(2);

#[derive(Debug, thiserror::Error)]
enum ExportError {
    #[error(
        "this provisioner has no way into boot networks; the operator must set `leg` in the [provisioner] table of \
         its configuration"
    )]
    NoLeg,
    #[error(transparent)]
    Disk(#[from] rackshare_disk::Error),
    #[error(transparent)]
    Leg(#[from] LegError),
    #[error(transparent)]
    Node(#[from] NodeError),
    #[error(transparent)]
    Target(#[from] TargetError),
}

impl ExportError {
    /// What the host's programs and kernel say of its interfaces and switches is for the log alone.
    fn for_tenants(&self) -> String {
        match self {
            Self::Leg(error) if !matches!(error, LegError::Vlan(_) | LegError::Uplink(_)) => {
                "the provisioner cannot join the node's boot network, and keeps trying; an operator can see why in its log"
                    .into()
            }
            error => error.to_string(),
        }
    }

    fn is_hand_over(&self) -> bool {
        matches!(
            self,
            Self::Disk(rackshare_disk::Error::InUse(_))
                | Self::Node(NodeError::Taken(_) | NodeError::Target(TargetError::Duplicate(_)))
                | Self::Target(TargetError::Duplicate(_))
        )
    }
}

pub(crate) struct Exports {
    disks: Arc<Disks>,
    pub(crate) portal: Portal,
    legs: Option<Arc<Legs>>,
    gateway: Option<Gateway>,
    doors: Doors,
    outbox: Outbox,
    stop: CancellationToken,
    /// What each export's task is to make true. `None` is "closed".
    wanted: Mutex<HashMap<Uuid, watch::Sender<Option<Export>>>>,
}

impl Exports {
    pub(crate) fn new(
        disks: Arc<Disks>,
        portal: Portal,
        legs: Option<Arc<Legs>>,
        gateway: Option<Gateway>,
        doors: Doors,
        outbox: Outbox,
        stop: CancellationToken,
    ) -> Self {
        Self { disks, portal, legs, gateway, doors, outbox, stop, wanted: Mutex::default() }
    }

    pub(crate) fn take(self: &Arc<Self>, orders: Vec<ExportOrder>, complete: bool, tasks: &TaskTracker) {
        let mut wanted = self.wanted.locked();
        let orders = orders.into_iter().map(|order| match order {
            ExportOrder::Serve(export) => (export.id, Some(*export)),
            ExportOrder::Close { export } => (export, None),
        });
        let mut orders: Vec<_> = orders.collect();
        if complete {
            let listed: HashSet<_> = orders.iter().map(|(id, _)| *id).collect();
            orders.extend(wanted.keys().filter(|id| !listed.contains(id)).map(|id| (*id, None)));
        }
        for (id, export) in orders {
            match wanted.entry(id) {
                Entry::Occupied(entry) => drop(entry.get().send_replace(export)),
                Entry::Vacant(entry) => {
                    let orders = entry.insert(watch::Sender::new(export)).subscribe();
                    tasks.spawn(Keeper { exports: self.clone(), id, vlan: None, open: None }.run(orders));
                }
            }
        }
    }

    /// Never fails, because a node boots without a gateway.
    async fn route(&self, export: Uuid, host: &Host, node: &Node) {
        match &self.gateway {
            Some(gateway) => gateway.attach(export, host, node.leg.namespace.clone()).await,
            None if host.public.is_empty() => {}
            None => tracing::warn!(
                node = host.name,
                "its public address leads nowhere, because there is no gateway; add a [provisioner.gateway] table to \
                 the configuration"
            ),
        }
    }
}

/// The task of one export.
struct Keeper {
    exports: Arc<Exports>,
    id: Uuid,
    /// The leg that it has joined, or tried to.
    vlan: Option<u16>,
    open: Option<Open>,
}

struct Open {
    export: Export,
    volume: Arc<dyn Disk>,
    service: Service,
}

enum Service {
    Portal,
    Simulated,
    Node(Node),
}

impl Keeper {
    async fn run(mut self, mut orders: watch::Receiver<Option<Export>>) {
        let stop = self.exports.stop.clone();
        while !stop.is_cancelled() {
            let order = orders.borrow_and_update().clone();
            let is_closed = order.is_none();
            if !self.converge(order, &mut orders).await {
                continue;
            }
            if is_closed {
                // Under the lock, so that no order is sent to a task that has ended.
                let mut wanted = self.exports.wanted.locked();
                if orders.borrow().is_none() {
                    wanted.remove(&self.id);
                    return self.exports.outbox.push(Report::ExportClosed { export: self.id });
                }
            } else {
                stop.run_until_cancelled(orders.changed()).await;
            }
        }
        if let Err(error) = self.close().await {
            tracing::warn!(export = %self.id, "cannot close cleanly; the next start will finish it: {error}");
        }
    }

    /// Tries until it succeeds. False if a new order or the stop came first.
    async fn converge(&mut self, order: Option<Export>, orders: &mut watch::Receiver<Option<Export>>) -> bool {
        let verb = if order.is_some() { "open" } else { "close" };
        let (mut retry, started) = (Retry::new(format!("{verb} export {}", self.id), LOCAL_DELAY), Instant::now());
        loop {
            let result = match &order {
                Some(export) => self.serve(export).await,
                None => self.close().await,
            };
            let Err(error) = result else {
                retry.succeeded();
                return true;
            };
            let is_expected = error.is_hand_over() && started.elapsed() < HAND_OVER;
            if !is_expected && retry.failed(&error) && order.is_some() {
                self.exports.outbox.push(Report::ExportFailed { export: self.id, reason: error.for_tenants() });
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
        if has_moved || self.open.as_ref().is_some_and(|open| !keeps_sessions(&open.export, export)) {
            self.close().await?;
        }
        let open = match &mut self.open {
            Some(open) => {
                if let (Service::Node(node), Holder::Node(host)) = (&open.service, &export.holder) {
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
        self.exports.outbox.push(Report::ExportOpen { export: self.id });
        if let Service::Node(node) = &open.service {
            node.progress.report_again();
        }
        Ok(())
    }

    async fn start(&mut self, export: &Export) -> Result<Open, ExportError> {
        let exports = &*self.exports;
        let volume = exports.disks.open(export.volume, |store, id| store.open_writer(id, 0)).await?;
        let service = match &export.holder {
            Holder::Portal => {
                exports.portal.add_target(volume_target(export, volume.clone()))?;
                Service::Portal
            }
            Holder::Simulated => Service::Simulated,
            Holder::Node(host) => {
                let legs = exports.legs.as_ref().ok_or(ExportError::NoLeg)?;
                self.vlan = Some(host.vlan);
                let leg = legs.join(host.vlan, self.id).await?;
                let node = Node::serve(export, host, volume.clone(), leg, &exports.doors, &exports.outbox)?;
                exports.route(self.id, host, &node).await;
                Service::Node(node)
            }
        };
        Ok(Open { export: export.clone(), volume, service })
    }

    /// Picks up where a failed call left off.
    async fn close(&mut self) -> Result<(), ExportError> {
        if let Some(Open { export, volume, service }) = self.open.take() {
            match service {
                Service::Portal => self.exports.portal.remove_target(&export.target_iqn).await,
                Service::Simulated => {}
                Service::Node(node) => {
                    if let Some(gateway) = &self.exports.gateway {
                        gateway.detach(self.id).await;
                    }
                    node.close(&export, &self.exports.doors).await;
                }
            }
            // No write lands after this even if the flush fails, and flushing again would save nothing.
            if let Err(error) = blocking(move || volume.close()).await {
                tracing::error!(export = %self.id, "writes that the holder had not flushed may be lost: {error}");
            }
        }
        let Some(legs) = &self.exports.legs else { return Ok(()) };
        if let Some(vlan) = self.vlan {
            legs.leave(vlan, self.id).await?;
            self.vlan = None;
        }
        // An earlier run may have left this export's leg behind.
        Ok(legs.sweep().await?)
    }
}

/// Whether the two differ only in how the holder boots, and not in who may reach which disk.
fn keeps_sessions(old: &Export, new: &Export) -> bool {
    let same_holder = match (&old.holder, &new.holder) {
        (Holder::Node(old), Holder::Node(new)) => {
            (old.vlan, &old.mac, old.address, &old.initiator_iqn)
                == (new.vlan, &new.mac, new.address, &new.initiator_iqn)
        }
        (old, new) => old == new,
    };
    same_holder
        && (old.volume, &old.target_iqn, &old.chap_user, &old.chap_secret)
            == (new.volume, &new.target_iqn, &new.chap_user, &new.chap_secret)
}
