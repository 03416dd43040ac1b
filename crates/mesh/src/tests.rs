//! Tunnels against each other. Each host is a network namespace, and a bridge in the hub's joins them.

use crate::{Peer, Tunnel, offload, public_key};
use rustix::thread::{LinkNameSpaceType, UnshareFlags, move_into_link_name_space, unshare_unsafe};
use std::fs::File;
use std::io::{Read, Write};
use std::net::{Ipv4Addr, SocketAddrV4, TcpListener, TcpStream, UdpSocket};
use std::os::fd::{AsFd, AsRawFd};
use std::process::{self, Command};
use std::thread;
use std::time::Duration;

const PATIENCE: Duration = Duration::from_secs(30);
const PORT: u16 = 7;

struct Host {
    number: u8,
    namespace: File,
}

fn shell(script: &str) {
    let status = Command::new("sh").args(["-ec", &format!("PATH=$PATH:/usr/sbin:/sbin; {script}")]).status().unwrap();
    assert!(status.success(), "{script}");
}

/// The first is the hub. Without root there are none.
fn hosts<const N: usize>() -> Option<[Host; N]> {
    if !rustix::process::geteuid().is_root() {
        eprintln!("skipped: network namespaces need root");
        return None;
    }
    let hosts: [Host; N] = std::array::from_fn(|index| {
        // SAFETY: only unsharing the file descriptor table is unsafe.
        unsafe { unshare_unsafe(UnshareFlags::NEWNET) }.unwrap();
        Host { number: u8::try_from(index + 1).unwrap(), namespace: File::open("/proc/thread-self/ns/net").unwrap() }
    });
    hosts[0].enter();
    shell(
        "ip link add wire up type bridge; ip address add 192.0.2.1/24 dev wire; echo 1 > /proc/sys/net/ipv4/ip_forward",
    );
    for host in &hosts[1..] {
        let (number, namespace) = (host.number, format!("/proc/{}/fd/{}", process::id(), host.namespace.as_raw_fd()));
        hosts[0].enter();
        shell(&format!("ip link add port{number} up master wire type veth peer name wire netns {namespace}"));
        host.enter();
        shell(&format!("ip link set wire up; ip address add 192.0.2.{number}/24 dev wire"));
    }
    Some(hosts)
}

impl Host {
    fn enter(&self) {
        move_into_link_name_space(self.namespace.as_fd(), Some(LinkNameSpaceType::Network)).unwrap();
    }

    fn outer(&self) -> SocketAddrV4 {
        SocketAddrV4::new(Ipv4Addr::new(192, 0, 2, self.number), 51820)
    }

    fn inner(&self) -> Ipv4Addr {
        Ipv4Addr::new(10, 9, 0, self.number)
    }

    fn open(&self) -> Tunnel {
        self.enter();
        Tunnel::open([self.number; 32], self.outer(), self.inner(), 16).unwrap()
    }

    fn join(&self, tunnel: &Tunnel) -> Peer {
        tunnel.add(public_key([self.number; 32]), self.outer(), self.inner())
    }

    fn socket(&self, address: Ipv4Addr) -> UdpSocket {
        self.enter();
        UdpSocket::bind((address, PORT)).unwrap()
    }
}

fn arrives(from: &UdpSocket, at: &UdpSocket, within: Duration) -> bool {
    from.send_to(b"hello", at.local_addr().unwrap()).unwrap();
    at.set_read_timeout(Some(within)).unwrap();
    at.recv(&mut [0; 8]).is_ok()
}

fn is_lost(from: &UdpSocket, at: &UdpSocket) -> bool {
    !arrives(from, at, Duration::from_millis(300))
}

#[test]
fn a_stream_goes_both_ways_among_junk_and_through_a_restart() {
    let Some([hub, node]) = hosts() else { return };
    let (hubs, nodes) = (hub.open(), node.open());
    let _peers = (node.join(&hubs), hub.join(&nodes));
    hub.enter();
    let listener = TcpListener::bind((hub.inner(), PORT)).unwrap();
    node.enter();
    let stream = TcpStream::connect_timeout(&listener.local_addr().unwrap(), PATIENCE).unwrap();
    stream.set_read_timeout(Some(PATIENCE)).unwrap();
    thread::spawn(move || listener.accept().and_then(|(stream, _)| std::io::copy(&mut &stream, &mut &stream)));
    let sent: Vec<u8> = (0..2_000_000u32).flat_map(u32::to_le_bytes).collect();
    let echo = || {
        let mut received = vec![0; sent.len()];
        thread::scope(|scope| {
            scope.spawn(|| (&stream).write_all(&sent).unwrap());
            (&stream).read_exact(&mut received).unwrap();
        });
        assert!(received == sent);
    };
    echo();

    for (kind, length) in [(1, 148), (2, 92), (3, 64), (4, 32), (4, 1452), (4, 60_000), (9, 4), (0, 0)] {
        let mut junk = vec![0x5a; length];
        junk.iter_mut().zip([kind, 0, 0, 0]).for_each(|(byte, value)| *byte = value);
        (0..100).for_each(|_| nodes.socket.send(&junk, hub.outer()));
    }
    echo();

    drop(hubs);
    let hubs = hub.open();
    let _peer = node.join(&hubs);
    echo();
    assert!(Tunnel::open([1; 32], hub.outer(), hub.inner(), 16).is_err());
}

#[test]
fn a_peer_lasts_as_long_as_its_newest_guard() {
    let Some([hub, node]) = hosts() else { return };
    let (hubs, nodes) = (hub.open(), node.open());
    let older = hubs.add(public_key([9; 32]), node.outer(), node.inner());
    let (newer, _hub) = (node.join(&hubs), hub.join(&nodes));
    let (here, there) = (hub.socket(hub.inner()), node.socket(node.inner()));
    drop(older);
    assert!(arrives(&there, &here, PATIENCE) && arrives(&here, &there, PATIENCE));
    drop(newer);
    assert!(is_lost(&there, &here) && is_lost(&here, &there));
}

#[test]
fn a_peer_has_one_address_and_reaches_only_the_hub() {
    let Some([hub, node, other]) = hosts() else { return };
    let (hubs, nodes, others) = (hub.open(), node.open(), other.open());
    let _peers = (node.join(&hubs), other.join(&hubs), hub.join(&nodes), hub.join(&others));
    let (here, there, yonder) = (hub.socket(hub.inner()), node.socket(node.inner()), other.socket(other.inner()));
    assert!(arrives(&there, &here, PATIENCE) && arrives(&yonder, &here, PATIENCE));

    // The node's own end would send neither, so these are sealed here.
    let link = nodes.peers.with_address(hub.inner()).unwrap();
    let outside = hub.socket(*hub.outer().ip());
    let is_delivered = |source: Ipv4Addr, at: &UdpSocket, within| {
        let std::net::IpAddr::V4(destination) = at.local_addr().unwrap().ip() else { unreachable!() };
        let (ip, udp) = ([0x45, 0, 0, 28, 0, 0, 0, 0, 64, 17, 0, 0], [0, 7, 0, 7, 0, 8, 0, 0]);
        let mut packet = [&ip[..], &source.octets(), &destination.octets(), &udp].concat();
        offload::finish_checksum(&mut packet[..20], 10);
        let mut sealed = [0; 148];
        let length = link.seal(&packet, &mut sealed);
        nodes.socket.send(&sealed[..length], hub.outer());
        at.set_read_timeout(Some(within)).unwrap();
        at.recv(&mut [0; 8]).is_ok()
    };
    assert!(is_delivered(node.inner(), &here, PATIENCE));
    for (source, at) in [(other.inner(), &here), (node.inner(), &yonder), (node.inner(), &outside)] {
        assert!(!is_delivered(source, at, Duration::from_millis(300)), "from {source} to {at:?}");
    }
}
