//! One end of WireGuard in user space, so that the host's kernel needs none. It knows nothing of leases.
//!
//! It is a hub that talks to its peers and never carries anything between them. A peer's endpoint is fixed, so a datagram
//! from anywhere else costs one look-up. A few workers share the peers, each with a queue of the TUN device and a socket.

mod offload;
mod peers;
mod socket;
#[cfg(test)]
mod tests;
mod tun;
mod worker;

use boringtun::x25519::{PublicKey, StaticSecret};
use peers::{Link, Peers};
use socket::Socket;
use std::io::{self, PipeWriter};
use std::net::{Ipv4Addr, SocketAddrV4};
use std::sync::Arc;
use std::thread::{self, JoinHandle};
use worker::Worker;

pub const INTERFACE: &str = "mesh";
/// What Linux gives its own WireGuard interfaces. It fits an Ethernet of 1,500 bytes.
const MTU: u16 = 1420;
const MAX_WORKERS: usize = 8;

pub fn public_key(private: [u8; 32]) -> [u8; 32] {
    PublicKey::from(&StaticSecret::from(private)).to_bytes()
}

/// It runs until it is dropped, which frees the device and the port.
pub struct Tunnel {
    private_key: StaticSecret,
    peers: Arc<Peers>,
    socket: Arc<Socket>,
    /// Closing it stops the workers.
    running: Option<PipeWriter>,
    workers: Vec<JoinHandle<()>>,
}

impl Tunnel {
    /// Makes [`INTERFACE`] and listens on `outer`, in the calling thread's network namespace.
    pub fn open(private_key: [u8; 32], outer: SocketAddrV4, inner: Ipv4Addr, prefix_len: u8) -> io::Result<Self> {
        let count = thread::available_parallelism()?.get().min(MAX_WORKERS);
        let queues = tun::create(count, inner, prefix_len).map_err(|error| {
            let cure = "it needs /dev/net/tun, CAP_NET_ADMIN, and no other device of that name";
            io::Error::new(error.kind(), format!("cannot make the device {INTERFACE}: {error}; {cure}"))
        })?;
        let sockets = (0..count).map(|_| Socket::bind(outer).map(Arc::new)).collect::<io::Result<Vec<_>>>();
        let sockets =
            sockets.map_err(|error| io::Error::new(error.kind(), format!("cannot listen on UDP {outer}: {error}")))?;
        let (stopped, running) = io::pipe()?;
        let mut tunnel = Self {
            private_key: private_key.into(),
            peers: Arc::default(),
            socket: sockets[0].clone(),
            running: Some(running),
            workers: Vec::new(),
        };
        for (number, (queue, socket)) in queues.into_iter().zip(sockets).enumerate() {
            let (worker, stopped) = (Worker::new(queue, socket, tunnel.peers.clone(), inner), stopped.try_clone()?);
            let keeps_time = number == 0;
            tunnel
                .workers
                .push(thread::Builder::new().name("mesh".into()).spawn(move || worker.run(&stopped, keeps_time))?);
        }
        Ok(tunnel)
    }

    /// Begins a handshake at once. The peer replaces any that has the same `endpoint` or the same `address`.
    pub fn add(&self, public_key: [u8; 32], endpoint: SocketAddrV4, address: Ipv4Addr) -> Peer {
        let link = self.peers.add(&self.private_key, public_key.into(), endpoint, address);
        link.greet(&self.socket);
        Peer { peers: self.peers.clone(), link }
    }
}

impl Drop for Tunnel {
    fn drop(&mut self) {
        self.running = None;
        for worker in self.workers.drain(..) {
            _ = worker.join();
        }
    }
}

/// Dropping it removes the peer, unless a newer one has replaced it.
#[must_use = "the peer is removed when this is dropped"]
pub struct Peer {
    peers: Arc<Peers>,
    link: Arc<Link>,
}

impl Drop for Peer {
    fn drop(&mut self) {
        self.peers.remove(&self.link);
    }
}
