//! The exports that the site wants. Each has a [`Keeper`] of its own, so none waits for another.

use crate::Locked;
use crate::disks::Disks;
use crate::gateway::Gateway;
use crate::keeper::Keeper;
use crate::legs::Legs;
use crate::node::Node;
use crate::outbox::Outbox;
use crate::shelves::Shelves;
use crate::ssh::Doors;
use rackshare_api::provisioning::{Export, ExportOrder, Host, Report};
use rackshare_iscsi::Portal;
use std::collections::hash_map::Entry;
use std::collections::{HashMap, HashSet};
use std::sync::{Arc, Mutex};
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;
use uuid::Uuid;

#[derive(Clone, PartialEq)]
pub(crate) enum Wanted {
    Served(Box<Export>),
    Closed {
        epoch: u64,
        fence: Option<Uuid>,
    },
    /// It is not this provisioner's to serve, nor to report on.
    Elsewhere,
}

pub(crate) struct Exports {
    pub(crate) disks: Arc<Disks>,
    pub(crate) portal: Portal,
    pub(crate) legs: Option<Arc<Legs>>,
    pub(crate) gateway: Option<Gateway>,
    pub(crate) doors: Doors,
    pub(crate) shelves: Shelves,
    pub(crate) outbox: Outbox,
    pub(crate) stop: CancellationToken,
    wanted: Mutex<HashMap<Uuid, watch::Sender<Wanted>>>,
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
        let (shelves, wanted) = Default::default();
        Self { disks, portal, legs, gateway, doors, shelves, outbox, stop, wanted }
    }

    pub(crate) fn take(self: &Arc<Self>, orders: Vec<ExportOrder>, complete: bool, tasks: &TaskTracker) {
        let mut wanted = self.wanted.locked();
        let orders = orders.into_iter().map(|order| match order {
            ExportOrder::Serve(export) => (export.id, Wanted::Served(export)),
            ExportOrder::Close { export, epoch, fence } => (export, Wanted::Closed { epoch, fence }),
            ExportOrder::Withdraw { export } => (export, Wanted::Elsewhere),
        });
        let mut orders: Vec<_> = orders.collect();
        if complete {
            let listed: HashSet<_> = orders.iter().map(|(id, _)| *id).collect();
            orders.extend(wanted.keys().filter(|id| !listed.contains(id)).map(|id| (*id, Wanted::Elsewhere)));
        }
        let mut keepers = Vec::new();
        for (id, order) in orders {
            match wanted.entry(id) {
                Entry::Occupied(entry) => drop(entry.get().send_replace(order)),
                Entry::Vacant(entry) => {
                    let keeper = Keeper::new(self.clone(), id, &order);
                    keepers.push(keeper.run(entry.insert(watch::Sender::new(order)).subscribe()));
                }
            }
        }
        // Only now that every node knows which data volumes to wait for.
        keepers.into_iter().for_each(|keeper| drop(tasks.spawn(keeper)));
    }

    /// Forgets an export that is as `done` says, unless another order has come. Under the lock, so that no order is
    /// sent to a keeper that has ended.
    pub(crate) fn retire(&self, export: Uuid, done: &Wanted) -> bool {
        let mut wanted = self.wanted.locked();
        let is_current = *wanted[&export].borrow() == *done;
        if is_current {
            wanted.remove(&export);
            if let &Wanted::Closed { epoch, .. } = done {
                self.outbox.push(Report::ExportClosed { export, epoch });
            }
        }
        is_current
    }

    /// Never fails, because a node boots without a gateway.
    pub(crate) async fn route(&self, export: Uuid, host: &Host, node: &Node) {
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
