//! The router between the legs and the uplink, in a network namespace of its own.
//!
//! Exports and the feed say what is wanted, and one task makes it so, many changes at a time. If it cannot, it takes
//! the router apart and starts again, so no failure leaves open what should have closed.

mod conntrack;
mod devices;
mod plan;
mod ranges;
mod relay;
mod router;
mod sets;

use crate::GatewayConfig;
use crate::legs::{Legs, Namespace};
use crate::retry::{LOCAL_DELAY, Retry};
use devices::Devices;
use plan::Claim;
use rackshare_api::provisioning::Host;
use router::Router;
use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;
use uuid::Uuid;

/// How soon a new address of the host is noticed.
const RECHECK: Duration = Duration::from_secs(10);

#[derive(Clone, Default)]
struct Wanted {
    /// Rises with each change to `nodes`.
    version: u64,
    last_tenure: u32,
    nodes: BTreeMap<Uuid, (Claim, Namespace)>,
    devices: Devices,
}

#[derive(Clone)]
pub(crate) struct Gateway {
    wanted: watch::Sender<Wanted>,
    /// Nothing that this version withdrew passes any more.
    settled: watch::Receiver<u64>,
}

impl Gateway {
    pub(crate) fn start(
        config: GatewayConfig,
        legs: Arc<Legs>,
        data_dir: &Path,
        tasks: &TaskTracker,
        stop: &CancellationToken,
    ) -> Self {
        let file = data_dir.join("devices.json");
        let wanted = Wanted { devices: Devices::recall(&file), ..Wanted::default() };
        let ((wanted, orders), (settle, settled)) = (watch::channel(wanted), watch::channel(0));
        tasks.spawn(stop.clone().run_until_cancelled_owned(devices::keep_resolved(wanted.clone(), file)));
        tasks.spawn(keep(Router::new(config, legs), orders, settle, stop.clone()));
        Self { wanted, settled }
    }

    pub(crate) fn set_devices(&self, hosts: Vec<String>) {
        self.wanted.send_modify(|wanted| wanted.devices.replace(hosts));
    }

    /// Routes for the node, or changes its public addresses.
    pub(crate) async fn attach(&self, export: Uuid, host: &Host, leg: Namespace) {
        self.change(|wanted| {
            let tenure = wanted.nodes.get(&export).map(|(claim, _)| claim.tenure).unwrap_or_else(|| {
                wanted.last_tenure = wanted.last_tenure.checked_add(1).unwrap_or(1);
                wanted.last_tenure
            });
            let claim = Claim { tenure, vlan: host.vlan, address: host.address, public: host.public.clone() };
            wanted.nodes.insert(export, (claim, leg));
        })
        .await;
    }

    pub(crate) async fn detach(&self, export: Uuid) {
        self.change(|wanted| drop(wanted.nodes.remove(&export))).await;
    }

    /// Returns when the change is in force, or the router is down.
    async fn change(&self, change: impl FnOnce(&mut Wanted)) {
        let mut version = 0;
        self.wanted.send_modify(|wanted| {
            change(wanted);
            wanted.version += 1;
            version = wanted.version;
        });
        // Fails only after the router was taken apart for good.
        _ = self.settled.clone().wait_for(|settled| *settled >= version).await;
    }
}

async fn keep(
    mut router: Router,
    mut orders: watch::Receiver<Wanted>,
    settle: watch::Sender<u64>,
    stop: CancellationToken,
) {
    let mut retry = Retry::new("run the gateway", LOCAL_DELAY);
    while !stop.is_cancelled() {
        let wanted = orders.borrow_and_update().clone();
        let result = router.converge(&wanted).await;
        match &result {
            Ok(()) => retry.succeeded(),
            Err(error) => {
                retry.failed(error);
                // The next attempt finishes this, or reports why it cannot.
                _ = router.dismantle().await;
            }
        }
        settle.send_replace(wanted.version);
        tokio::select! {
            () = retry.pause(), if result.is_err() => {}
            () = tokio::time::sleep(RECHECK) => {}
            Ok(()) = orders.changed() => {}
            () = stop.cancelled() => {}
        }
    }
    if let Err(error) = router.dismantle().await {
        tracing::warn!("cannot remove the gateway cleanly; the next start will finish it: {error}");
    }
}
