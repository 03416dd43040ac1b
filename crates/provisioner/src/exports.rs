//! The exports that the site wants. Each has a [`Keeper`] of its own, so none waits for another.

use crate::Shared;
use crate::disks::Disks;
use crate::gateway::Gateway;
use crate::inspections::Inspections;
use crate::keeper::Keeper;
use crate::legs::Legs;
use crate::node::Node;
use crate::outbox::Outbox;
use crate::shelves::Shelf;
use crate::ssh::Doors;
use crate::stages::Stages;
use crate::verifier::Verifier;
use crate::wanted::WantedTable;
use rackshare_api::provisioning::{Export, ExportOrder, Host, Report};
use rackshare_iscsi::Portal;
use std::sync::Arc;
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
    pub(crate) stages: Stages,
    pub(crate) inspections: Arc<Inspections>,
    pub(crate) verifier: Verifier,
    /// By tenant.
    pub(crate) long_reports: Shared<Uuid, tokio::sync::Mutex<()>>,
    pub(crate) doors: Doors,
    /// By node.
    pub(crate) shelves: Shared<Uuid, Shelf>,
    pub(crate) outbox: Outbox,
    pub(crate) stop: CancellationToken,
    pub(crate) wanted: WantedTable<Wanted>,
}

impl Exports {
    pub(crate) fn take(self: &Arc<Self>, orders: Vec<ExportOrder>, complete: bool, tasks: &TaskTracker) {
        let orders = orders.into_iter().map(|order| match order {
            ExportOrder::Serve(export) => (export.id, Wanted::Served(export)),
            ExportOrder::Close { export, epoch, fence } => (export, Wanted::Closed { epoch, fence }),
            ExportOrder::Withdraw { export } => (export, Wanted::Elsewhere),
        });
        let mut keepers = Vec::new();
        for (id, orders) in self.wanted.take(orders.collect(), complete.then_some(Wanted::Elsewhere)) {
            let keeper = Keeper::new(self.clone(), id, &orders.borrow());
            keepers.push(keeper.run(orders));
        }
        // Only now that every node knows which data volumes to wait for.
        keepers.into_iter().for_each(|keeper| drop(tasks.spawn(keeper)));
    }

    pub(crate) fn retire(&self, export: Uuid, done: &Wanted) -> bool {
        self.wanted.retire(export, done, || {
            if let &Wanted::Closed { epoch, .. } = done {
                self.outbox.push(Report::ExportClosed { export, epoch });
            }
        })
    }

    /// Never fails, because a node boots without a gateway.
    pub(crate) async fn route(&self, export: Uuid, host: &Host, node: &Node) {
        match &self.gateway {
            Some(gateway) => gateway.attach(export, host, node.launcher.leg.namespace.clone()).await,
            None if host.public.is_empty() => {}
            None => tracing::warn!(
                node = host.name,
                "its public address leads nowhere, because there is no gateway; add a [provisioner.gateway] table to \
                 the configuration"
            ),
        }
    }
}
