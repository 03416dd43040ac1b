//! Holds the disks, boots the nodes and serves each its volume, on the orders of a site or of an enclave.
//!
//! It speaks to the site only through the API, even in the same process, and knows nothing of leases or projects.
//! It keeps no state but its disks and scans' baselines: the site repeats every order on each new connection.
//!
//! It reads tenants' disks in a child of its own program, whose `main` must begin with [`serve_if_child`].

mod agent;
mod berths;
mod config;
mod disks;
mod exports;
mod feed;
mod gateway;
mod inspections;
mod keeper;
mod launch;
mod legs;
mod node;
mod outbox;
mod progress;
mod provisioner;
mod retry;
mod scans;
mod shelves;
mod ssh;
mod stages;
mod streams;
mod targets;
mod turns;
mod uploads;
mod verifier;
mod wanted;
mod warden;

pub use config::{Config, GatewayConfig, GatewayConfigError, LegConfig, Uplink};
pub use provisioner::{Error, Provisioner, Running};
pub use scans::ScanError;
pub use ssh::{Tunnel, TunnelError};
pub use stages::StageError;

use rackshare_disk::Shared;
use std::io;
use std::sync::{Mutex, MutexGuard, PoisonError};

/// Still this program after an upgrade has replaced its file.
const OWN_PROGRAM: &str = "/proc/self/exe";

/// In a child that was started to inspect or scan a disk, it does not return.
pub fn serve_if_child() {
    rackshare_inspect::serve_if_child();
    rackshare_scan::serve_if_child();
}

async fn blocking<T: Send + 'static>(job: impl FnOnce() -> T + Send + 'static) -> T {
    joined(tokio::task::spawn_blocking(job).await).await
}

async fn joined<T>(outcome: Result<T, tokio::task::JoinError>) -> T {
    match outcome.map_err(tokio::task::JoinError::try_into_panic) {
        Ok(value) => value,
        Err(Ok(panic)) => std::panic::resume_unwind(panic),
        // The runtime is shutting down, and will drop this task too.
        Err(Err(_)) => std::future::pending().await,
    }
}

/// For a job that changes its thread: the next one on a pooled thread would find itself in a tenant's network, or slowed.
async fn on_own_thread<T: Send + 'static>(job: impl FnOnce() -> io::Result<T> + Send + 'static) -> io::Result<T> {
    let (sender, result) = tokio::sync::oneshot::channel();
    let runtime = tokio::runtime::Handle::current();
    std::thread::Builder::new().spawn(move || {
        let _runtime = runtime.enter();
        _ = sender.send(job());
    })?;
    result.await.map_err(io::Error::other)?
}

/// Every lock here guards single insertions and removals, so a poisoned one is still good.
trait Locked<T> {
    fn locked(&self) -> MutexGuard<'_, T>;
}

impl<T> Locked<T> for Mutex<T> {
    fn locked(&self) -> MutexGuard<'_, T> {
        self.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
