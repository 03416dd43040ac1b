use std::collections::BTreeMap;
use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use tokio::net::{TcpListener, TcpStream};
use tokio::runtime::Handle;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::{sleep, timeout};
use tokio_util::task::TaskTracker;

use crate::export::Exports;
use crate::wire::Wire;
use crate::{Lun, Target, TargetError, login, loops, session};

/// Further connections wait in the kernel's backlog.
const MAX_LOGINS_AT_ONCE: usize = 128;
const LOGIN_TIME_LIMIT: Duration = Duration::from_secs(30);
const PAUSE_AFTER_FAILED_ACCEPT: Duration = Duration::from_millis(200);

type ChooseLoop = fn() -> io::Result<Arc<Handle>>;

/// One listening socket, and the targets that can be reached through it and no other.
///
/// No method blocks the runtime. Dropping a portal starts closing it; [`close`](Self::close) also waits.
pub struct Portal {
    address: SocketAddr,
    exports: Arc<Exports>,
    tasks: TaskTracker,
}

impl Portal {
    /// Starts serving, with no targets. Call it inside a tokio runtime.
    pub fn new(listener: std::net::TcpListener) -> io::Result<Self> {
        Self::start(listener, loops::choose)
    }

    /// For tests that must control the sessions' thread: they stay on the caller's runtime.
    pub fn on_this_runtime(listener: std::net::TcpListener) -> io::Result<Self> {
        Self::start(listener, || Ok(Handle::current().into()))
    }

    fn start(listener: std::net::TcpListener, choose_loop: ChooseLoop) -> io::Result<Self> {
        listener.set_nonblocking(true)?;
        let portal = Self { address: listener.local_addr()?, exports: Arc::default(), tasks: TaskTracker::new() };
        let accepting =
            accept(TcpListener::from_std(listener)?, portal.exports.clone(), portal.tasks.clone(), choose_loop);
        portal.tasks.spawn(portal.exports.closed.clone().run_until_cancelled_owned(accepting));
        Ok(portal)
    }

    pub fn local_addr(&self) -> SocketAddr {
        self.address
    }

    pub fn add_target(&self, target: Target) -> Result<(), TargetError> {
        self.exports.add(target)
    }

    /// Replaces a target's LUNs under its sessions, which are told at their next command. A LUN that keeps its number
    /// and its id is left alone, with the device that it had; LUN 0 must. When this returns, no call to a removed device
    /// is running or will start. It does not flush.
    pub async fn set_luns(&self, target_name: &str, luns: BTreeMap<u8, Lun>) -> Result<(), TargetError> {
        self.exports.get(target_name).ok_or_else(|| TargetError::Unknown(target_name.into()))?.set_luns(luns).await
    }

    /// Fences a target, if there is one of that name: when this returns, its sessions' sockets are reset and no call to
    /// its devices is running or will start. So it waits for a stalled device. It does not flush.
    pub async fn remove_target(&self, name: &str) {
        self.exports.remove(name).await;
    }

    /// Fences every target, and closes every connection and the listener.
    pub async fn close(&self) {
        self.exports.closed.cancel();
        self.tasks.close();
        self.tasks.wait().await;
        self.exports.clear();
    }
}

impl Drop for Portal {
    fn drop(&mut self) {
        self.exports.closed.cancel();
    }
}

async fn accept(listener: TcpListener, exports: Arc<Exports>, tasks: TaskTracker, choose_loop: ChooseLoop) {
    let logins = Arc::new(Semaphore::new(MAX_LOGINS_AT_ONCE));
    while let Ok(permit) = logins.clone().acquire_owned().await {
        match listener.accept().await {
            Ok((stream, peer)) => {
                let exports = exports.clone();
                tasks.spawn(async move {
                    if let Err(error) = serve(stream, peer, &exports, permit, choose_loop).await {
                        tracing::debug!(%peer, %error, "iSCSI connection ended");
                    }
                });
            }
            Err(error) => {
                tracing::warn!(%error, "cannot accept an iSCSI connection");
                sleep(PAUSE_AFTER_FAILED_ACCEPT).await;
            }
        }
    }
}

async fn serve(
    stream: TcpStream,
    peer: SocketAddr,
    exports: &Exports,
    permit: OwnedSemaphorePermit,
    choose_loop: ChooseLoop,
) -> io::Result<()> {
    let mut wire = Wire::new(stream)?;
    let login = timeout(LOGIN_TIME_LIMIT, login::run(&mut wire, peer, exports));
    let Some(outcome) = exports.closed.run_until_cancelled(login).await else { return Ok(()) };
    let (seat, parameters) = outcome??;
    drop(permit);
    let (event_loop, attach) = (choose_loop()?, wire.detach()?);
    event_loop.spawn(async move { session::run(attach()?, seat, parameters).await }).await?
}
