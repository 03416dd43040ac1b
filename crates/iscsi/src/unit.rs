//! A LUN while it is served: what all the sessions of its target share.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use tokio::sync::RwLock;

use crate::Lun;

pub(crate) type Units = BTreeMap<u8, Arc<Unit>>;

pub(crate) struct Unit {
    pub(crate) lun: Lun,
    /// Held for reading around each call to the device.
    pub(crate) gate: RwLock<()>,
    removed: AtomicBool,
}

impl Unit {
    pub(crate) fn new(lun: Lun) -> Arc<Self> {
        Arc::new(Self { lun, gate: RwLock::default(), removed: false.into() })
    }

    pub(crate) fn remove(&self) {
        self.removed.store(true, Ordering::SeqCst);
    }

    pub(crate) fn is_removed(&self) -> bool {
        self.removed.load(Ordering::SeqCst)
    }

    /// Waits for the calls to the device that have begun.
    pub(crate) async fn settle(&self) {
        drop(self.gate.write().await);
    }
}
