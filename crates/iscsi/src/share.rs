//! Fair sharing between tenants. The runtime takes tasks in turn, which would favour whoever opens the most sessions,
//! so a tenant's sessions first take turns among themselves.

use std::collections::{BTreeMap, HashMap};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex, Weak};
use std::thread::{self, ThreadId};

use tokio::sync::{Semaphore, SemaphorePermit};

use crate::lock;

/// How many threads one tenant's disk work may occupy.
const TENANT_THREADS: usize = 48;
/// For all tenants together, who wait for them in line.
static THREADS: Semaphore = Semaphore::const_new(256);

/// What a lane may spend before every other task gets to run: about half a millisecond.
const QUANTUM: usize = 2 << 20;
/// Costs are in bytes moved. A packet costs as much as moving this many.
pub(crate) const PACKET_COST: usize = 4 << 10;

static SHARES: Mutex<BTreeMap<String, Weak<Share>>> = Mutex::new(BTreeMap::new());

pub(crate) struct Share {
    threads: Semaphore,
    /// One for each event loop.
    lanes: Mutex<HashMap<ThreadId, Arc<Lane>>>,
}

impl Share {
    pub(crate) fn of(tenant: &str) -> Arc<Self> {
        let mut shares = lock(&SHARES);
        shares.get(tenant).and_then(Weak::upgrade).unwrap_or_else(|| {
            shares.retain(|_, share| share.strong_count() > 0);
            let share = Arc::new(Self { threads: Semaphore::new(TENANT_THREADS), lanes: Mutex::default() });
            shares.insert(tenant.into(), Arc::downgrade(&share));
            share
        })
    }

    /// On the calling thread's loop.
    pub(crate) fn lane(&self) -> Arc<Lane> {
        lock(&self.lanes).entry(thread::current().id()).or_default().clone()
    }

    /// The right to one blocking thread.
    pub(crate) async fn thread(&self) -> Option<[SemaphorePermit<'_>; 2]> {
        Some([self.threads.acquire().await.ok()?, THREADS.acquire().await.ok()?])
    }
}

#[derive(Default)]
pub(crate) struct Lane {
    line: tokio::sync::Mutex<()>,
    spent: AtomicUsize,
}

impl Lane {
    pub(crate) fn pay(&self, cost: usize) {
        self.spent.fetch_add(cost, Relaxed);
    }

    /// Once the lane's quantum is spent, its sessions wait in line while other tasks run.
    pub(crate) async fn turn(&self) {
        let _first_in_line = self.line.lock().await;
        while self.spent.load(Relaxed) >= QUANTUM {
            tokio::task::yield_now().await;
            self.spent.fetch_sub(QUANTUM, Relaxed);
        }
    }
}
