//! The kernel's WireGuard interface and its peers, as `include/uapi/linux/wireguard.h` defines them.

use super::netlink::{self, attribute, nested, text};
use crate::network::interface;
use anyhow::{Context, Result};
use rackshare_stage::guard::{MESH_PREFIX_LEN, Mesh, Peer, WIREGUARD_PORT};
use std::net::Ipv4Addr;
use std::path::Path;
use std::sync::{Mutex, MutexGuard, PoisonError};

pub(super) const INTERFACE: &str = "mesh0";

const CREATE: u16 = 0x400;
const SET_DEVICE: u8 = 1;
/// An attribute holds at most 64 KiB.
const PEERS_PER_REQUEST: usize = 256;

mod device {
    pub(super) const NAME: u16 = 2;
    pub(super) const PRIVATE_KEY: u16 = 3;
    pub(super) const LISTEN_PORT: u16 = 6;
    pub(super) const PEERS: u16 = 8;
}

mod peer {
    pub(super) const PUBLIC_KEY: u16 = 1;
    pub(super) const FLAGS: u16 = 3;
    pub(super) const ENDPOINT: u16 = 4;
    pub(super) const ALLOWED: u16 = 9;
    pub(super) const REMOVE: u32 = 1;
}

mod allowed {
    pub(super) const FAMILY: u16 = 1;
    pub(super) const ADDRESS: u16 = 2;
    pub(super) const PREFIX_LEN: u16 = 3;
}

mod rule {
    pub(super) const TO: u16 = 1;
    pub(super) const FROM_INTERFACE: u16 = 3;
    pub(super) const PRIORITY: u16 = 6;
    pub(super) const PROTOCOL: u16 = 21;
    pub(super) const LOOK_UP: u8 = 1;
    pub(super) const DROP: u8 = 6;
}

pub(super) struct WireGuard {
    pub(super) mesh: Mesh,
    peers: Mutex<Peers>,
}

/// Neither has the provisioner.
#[derive(Default)]
struct Peers {
    wanted: Vec<Peer>,
    in_kernel: Vec<Peer>,
}

impl WireGuard {
    pub(super) fn new(mesh: Mesh) -> Self {
        Self { mesh, peers: Mutex::default() }
    }

    fn peers(&self) -> MutexGuard<'_, Peers> {
        self.peers.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// For the next [`Self::configure`].
    pub(super) fn want(&self, mut peers: Vec<Peer>) {
        let provisioner = &self.mesh.provisioner;
        peers.retain(|peer| peer.public_key != provisioner.public_key && peer.address != provisioner.address);
        self.peers().wanted = peers;
    }

    /// Makes or mends the interface. The kernel keeps the sessions of whatever has not changed.
    pub(super) fn configure(&self) -> Result<()> {
        let mut peers = self.peers();
        if !Path::new("/sys/class/net").join(INTERFACE).exists() {
            peers.in_kernel.clear();
        }
        raise_link().context("cannot make a WireGuard interface with this kernel")?;
        let family = netlink::family("wireguard")?;
        let set = |settings: &[Vec<u8>]| {
            netlink::generic(family, SET_DEVICE, &[text(device::NAME, INTERFACE), settings.concat()])
        };
        for changes in changes(&peers.in_kernel, &peers.wanted).chunks(PEERS_PER_REQUEST) {
            set(&[nested(device::PEERS, changes)]).context("cannot change the peers")?;
        }
        peers.in_kernel = peers.wanted.clone();
        set(&[
            attribute(device::PRIVATE_KEY, &self.mesh.private_key),
            attribute(device::LISTEN_PORT, &WIREGUARD_PORT.to_ne_bytes()),
            nested(device::PEERS, &[addition(&self.mesh.provisioner)]),
        ])?;
        let mask = Ipv4Addr::from(!(u32::MAX >> MESH_PREFIX_LEN));
        Ok(interface::set_address(INTERFACE, self.mesh.address, mask)?)
    }
}

/// Linux takes packets for any of its addresses on any interface, so a revoked node could go round the tunnel.
pub(super) fn hide_address(address: Ipv4Addr) -> Result<()> {
    // A `fib_rule_hdr`. The kernel is named as its author, since networkd removes other rules that it did not make.
    let rule = |priority: u32, to_bits: u8, table: u8, action: u8| {
        let header = vec![2, to_bits, 0, 0, table, 0, 0, action, 0, 0, 0, 0];
        let author = attribute(rule::PROTOCOL, &[libc::RTPROT_KERNEL]);
        [header, attribute(rule::PRIORITY, &priority.to_ne_bytes()), author].concat()
    };
    let local = |priority, to_bits| rule(priority, to_bits, libc::RT_TABLE_LOCAL, rule::LOOK_UP);
    let to = attribute(rule::TO, &address.octets());
    let admit = |interface| [local(1, 32), to.clone(), text(rule::FROM_INTERFACE, interface)].concat();
    for rule in [admit(INTERFACE), admit("lo"), [rule(2, 32, 0, rule::DROP), to.clone()].concat(), local(3, 0)] {
        netlink::request(None, libc::RTM_NEWRULE, CREATE, &rule)?;
    }
    // The kernel's own rule for local addresses would come before them all.
    netlink::request(None, libc::RTM_DELRULE, 0, &local(0, 0))?;
    Ok(())
}

fn raise_link() -> std::io::Result<Vec<u8>> {
    let up = libc::IFF_UP.to_ne_bytes();
    // An `ifinfomsg`, which ends with flags and with the flags to change.
    let link = [&[0; 8][..], &up, &up].concat();
    let kind = nested(libc::IFLA_LINKINFO, &[text(libc::IFLA_INFO_KIND, "wireguard")]);
    netlink::request(None, libc::RTM_NEWLINK, CREATE, &[link, text(libc::IFLA_IFNAME, INTERFACE), kind].concat())
}

/// Removals come first. A key that has moved to another address is removed and added.
fn changes(old: &[Peer], new: &[Peer]) -> Vec<Vec<u8>> {
    let gone =
        old.iter().filter(|old| !new.iter().any(|new| (new.public_key, new.address) == (old.public_key, old.address)));
    gone.map(removal).chain(new.iter().filter(|new| !old.contains(new)).map(addition)).collect()
}

fn removal(peer: &Peer) -> Vec<u8> {
    nested(0, &[attribute(peer::PUBLIC_KEY, &peer.public_key), attribute(peer::FLAGS, &peer::REMOVE.to_ne_bytes())])
}

fn addition(peer: &Peer) -> Vec<u8> {
    let ipv4 = rustix::net::AddressFamily::INET.as_raw().to_ne_bytes();
    let endpoint = [&ipv4[..], &WIREGUARD_PORT.to_be_bytes(), &peer.endpoint.octets(), &[0; 8]].concat();
    let address = [
        attribute(allowed::FAMILY, &ipv4),
        attribute(allowed::ADDRESS, &peer.address.octets()),
        attribute(allowed::PREFIX_LEN, &[32]),
    ];
    let settings = [
        attribute(peer::PUBLIC_KEY, &peer.public_key),
        attribute(peer::ENDPOINT, &endpoint),
        nested(peer::ALLOWED, &[nested(0, &address)]),
    ];
    nested(0, &settings)
}
