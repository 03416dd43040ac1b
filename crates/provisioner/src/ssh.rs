//! The only connections that the provisioner makes into a boot network: to port 22 of a node that it serves.

use crate::Locked;
use crate::legs::Namespace;
use std::collections::HashMap;
use std::io;
use std::net::Ipv4Addr;
use std::sync::{Arc, Mutex};
use std::time::Duration;
use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, AsyncWrite, BufReader};
use tokio::net::{TcpSocket, TcpStream};
use tokio::sync::{OwnedSemaphorePermit, Semaphore, watch};
use tokio::time::{Instant, sleep_until, timeout};
use tokio_util::sync::CancellationToken;
use uuid::Uuid;

const PORT: u16 = 22;
const MAX_TUNNELS: u32 = 64;
const TUNNEL_CONNECT: Duration = Duration::from_secs(10);

/// Probes are this far apart at first, and later a thousandth of the time that has been waited.
const FIRST_PROBE_INTERVAL: Duration = Duration::from_millis(20);
/// And at least this much for each node that is probed, so that a crowd of them costs little.
const PROBE_SHARE: Duration = Duration::from_millis(1);
/// How long a busy guest has to accept.
const PROBE_PATIENCE: Duration = Duration::from_millis(200);
const LAST_PROBE_INTERVAL: Duration = Duration::from_secs(10);
/// A server that systemd starts on demand accepts long before it speaks.
const BANNER_WAIT: Duration = Duration::from_secs(30);
const MAX_BANNER_BYTES: u64 = 4096;

#[derive(Debug, thiserror::Error)]
pub enum TunnelError {
    #[error("the node is not in a boot network of this provisioner; boot it first")]
    NotServed,
    #[error("the node has {MAX_TUNNELS} tunnels already; close one, or share one with OpenSSH's ControlMaster")]
    TooMany,
    #[error("cannot reach the node's SSH port: {0}; wait for it to boot, or look at its console")]
    Unreachable(#[from] io::Error),
}

/// The way to one node.
pub(crate) struct Door {
    namespace: Namespace,
    address: Ipv4Addr,
    tunnels: Arc<Semaphore>,
    closed: CancellationToken,
    probes: watch::Sender<()>,
}

/// Closing its export waits until it is dropped.
pub struct Tunnel {
    node: TcpStream,
    closed: CancellationToken,
    _permit: OwnedSemaphorePermit,
}

impl Tunnel {
    /// Copies both ways, until both ends have finished or the export closes.
    pub async fn relay(mut self, user: &mut (impl AsyncRead + AsyncWrite + Unpin)) -> io::Result<()> {
        let copy = tokio::io::copy_bidirectional(user, &mut self.node);
        self.closed.run_until_cancelled(copy).await.transpose().map(drop)
    }
}

/// The doors of the open exports.
#[derive(Clone, Default)]
pub(crate) struct Doors {
    open: Arc<Mutex<HashMap<Uuid, Arc<Door>>>>,
    /// Has a receiver for each node that is being probed.
    probes: watch::Sender<()>,
}

impl Doors {
    pub(crate) fn add(&self, export: Uuid, namespace: Namespace, address: Ipv4Addr) -> Arc<Door> {
        let tunnels = Arc::new(Semaphore::new(MAX_TUNNELS as usize));
        let door = Arc::new(Door {
            namespace,
            address,
            tunnels,
            closed: CancellationToken::new(),
            probes: self.probes.clone(),
        });
        self.open.locked().insert(export, door.clone());
        door
    }

    /// Returns when the export's tunnels have ended.
    pub(crate) async fn remove(&self, export: Uuid) {
        let Some(door) = self.open.locked().remove(&export) else { return };
        door.closed.cancel();
        _ = door.tunnels.acquire_many(MAX_TUNNELS).await;
    }

    pub(crate) async fn open(&self, export: Uuid) -> Result<Tunnel, TunnelError> {
        let door = self.open.locked().get(&export).cloned().ok_or(TunnelError::NotServed)?;
        let permit = door.tunnels.clone().try_acquire_owned().map_err(|_| TunnelError::TooMany)?;
        let node =
            door.closed.run_until_cancelled(door.connect(TUNNEL_CONNECT)).await.ok_or(TunnelError::NotServed)??;
        Ok(Tunnel { node, closed: door.closed.clone(), _permit: permit })
    }
}

impl Door {
    /// Returns when the node's SSH server has spoken.
    pub(crate) async fn banner(&self) {
        let (started, _counted) = (Instant::now(), self.probes.subscribe());
        loop {
            let crowd = PROBE_SHARE * u32::try_from(self.probes.receiver_count()).unwrap_or(u32::MAX);
            let interval = (started.elapsed() / 1000).max(crowd).clamp(FIRST_PROBE_INTERVAL, LAST_PROBE_INTERVAL);
            let next = Instant::now() + interval;
            if let Ok(node) = self.connect(interval.max(PROBE_PATIENCE)).await
                && timeout(BANNER_WAIT, sends_banner(node)).await == Ok(true)
            {
                return;
            }
            sleep_until(next).await;
        }
    }

    async fn connect(&self, patience: Duration) -> io::Result<TcpStream> {
        let socket = self.namespace.enter(TcpSocket::new_v4).await??;
        socket.set_nodelay(true)?;
        timeout(patience, socket.connect((self.address, PORT).into())).await.map_err(|_| io::ErrorKind::TimedOut)?
    }
}

/// RFC 4253 lets other lines come first.
async fn sends_banner(node: impl AsyncRead + Unpin) -> bool {
    let mut lines = BufReader::new(node.take(MAX_BANNER_BYTES)).split(b'\n');
    while let Ok(Some(line)) = lines.next_segment().await {
        if line.starts_with(b"SSH-") {
            return true;
        }
    }
    false
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn only_an_ssh_identification_is_a_banner() {
        assert!(sends_banner(&b"Welcome\r\nSSH-2.0-OpenSSH_9.2\r\n"[..]).await);
        assert!(!sends_banner(&b"220 mail ready, not SSH-2.0\r\n"[..]).await);
        assert!(!sends_banner(tokio::io::repeat(b'\n')).await);
    }
}
