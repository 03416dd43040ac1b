//! Fresh readings of a node's power, for callers who cannot wait for the sweep. The BMC's own reconciler takes them, so
//! that calls to it never overlap, and nothing is stored unless the power has changed.

use super::Engine;
use futures_util::FutureExt;
use rackshare_core::NodeId;
use rackshare_core::model::{Machine, PowerState};
use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard, Weak};
use std::time::Duration;
use tokio::sync::{Notify, watch};
use tokio::time::Instant;

/// However often tenants ask, a BMC is read no more often than this.
const FRESH_FOR: Duration = Duration::from_secs(2);
const PATIENCE: Duration = Duration::from_secs(5);

#[derive(Clone, Copy)]
pub(super) struct Reading {
    /// None if the BMC did not answer.
    pub power: Option<PowerState>,
    pub generation: u64,
    pub at: Instant,
}

#[derive(Default)]
pub(super) struct Gauge {
    wanted: Notify,
    last: watch::Sender<Option<Reading>>,
}

impl Gauge {
    pub(super) async fn asked(&self) {
        self.wanted.notified().await;
    }

    pub(super) fn show(&self, reading: Reading) {
        // This answers those too who asked while it was being taken.
        self.wanted.notified().now_or_never();
        self.last.send_replace(Some(reading));
    }
}

#[derive(Default)]
pub(super) struct Gauges(Mutex<BTreeMap<NodeId, Weak<Gauge>>>);

impl Gauges {
    fn all(&self) -> MutexGuard<'_, BTreeMap<NodeId, Weak<Gauge>>> {
        self.0.lock().expect("nothing panics with the lock")
    }

    pub(super) fn install(&self, node: NodeId) -> Arc<Gauge> {
        let gauge = Arc::default();
        self.all().insert(node, Arc::downgrade(&gauge));
        gauge
    }
}

impl Engine {
    /// A held node's power as its BMC tells it, or None if it does not. During an order, and for a BMC that is slow to
    /// answer, it is what was last confirmed.
    pub(crate) async fn read_power(&self, machine: &Machine) -> Option<PowerState> {
        let gauge = self.gauges.all().get(&machine.id).and_then(Weak::upgrade);
        let Some(gauge) = gauge.filter(|_| machine.power.order.is_none()) else { return machine.power.seen };
        let (mut readings, asked) = (gauge.last.subscribe(), Instant::now());
        let is_fresh = |last: &Option<Reading>| {
            last.is_some_and(|last| last.generation >= machine.power.generation && asked < last.at + FRESH_FOR)
        };
        if !is_fresh(&readings.borrow()) {
            gauge.wanted.notify_one();
        }
        match tokio::time::timeout(PATIENCE, readings.wait_for(is_fresh)).await {
            Ok(Ok(reading)) => reading.and_then(|reading| reading.power),
            _ => machine.power.seen,
        }
    }
}
