//! Finding the provisioner: DHCP on the NICs that the site controls, then a connection to whoever answered.

mod dhcp;
pub(crate) mod interface;
pub(crate) mod lldp;

use crate::devices::Devices;
use crate::init::say;
use crate::sysfs;
use dhcp::{Client, Lease, Reply};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use socket2::{Domain, Socket, TcpKeepalive, Type};
use std::collections::{BTreeMap, BTreeSet};
use std::hash::{BuildHasher, RandomState};
use std::io;
use std::net::{Ipv4Addr, SocketAddr, TcpStream, UdpSocket};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

/// Between requests for an address: just under the 15 a second to which switches commonly limit a port.
const HURRIED: Duration = Duration::from_millis(70);
const HURRY_FOR: Duration = Duration::from_secs(60);
const UNHURRIED: Duration = Duration::from_millis(500);
const CONNECT_PATIENCE: Duration = Duration::from_millis(500);
const LONGEST_SHUN: Duration = Duration::from_secs(4);
const KEEPALIVE: Duration = Duration::from_secs(1);

/// Only one NIC has an address at a time, since several may be offered the same.
pub(crate) struct Link {
    pub(crate) nic: String,
    pub(crate) stream: TcpStream,
    server: Ipv4Addr,
    since: Instant,
}

impl Drop for Link {
    fn drop(&mut self) {
        let _ = interface::clear_address(&self.nic);
    }
}

/// The MAC addresses of the NICs on which orders are taken. On any other, a stranger could answer and order the disks erased.
///
/// At first it is the NIC that the stage was loaded through. A stage that firmware has started from its flash knows of
/// none, and tries all.
#[derive(Clone)]
pub(crate) struct Controlled(Arc<Mutex<BTreeSet<String>>>);

impl Controlled {
    pub(crate) fn add(&self, macs: Vec<String>) {
        self.0.lock().unwrap_or_else(PoisonError::into_inner).extend(macs);
    }

    fn has(&self, nic: &str) -> bool {
        let macs = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        macs.is_empty() || macs.contains(&mac_of(nic))
    }
}

pub(crate) struct Search {
    devices: &'static Devices,
    controlled: Controlled,
    /// Servers that gave an address and then no service: since when and for how long each is ignored.
    shunned: BTreeMap<(String, Ipv4Addr), (Instant, Duration)>,
}

struct Asker {
    socket: UdpSocket,
    client: Client,
}

impl Search {
    pub(crate) fn new(devices: &'static Devices) -> io::Result<Self> {
        // Otherwise every NIC would answer ARP for the address of one.
        std::fs::write("/proc/sys/net/ipv4/conf/all/arp_ignore", "1")?;
        let command_line = sysfs::text("/proc/cmdline");
        let macs = command_line.split(' ').filter_map(|word| word.strip_prefix(rackshare_stage::NIC_ARGUMENT));
        let controlled = Controlled(Arc::new(Mutex::new(macs.map(str::to_lowercase).collect())));
        Ok(Self { devices, controlled, shunned: BTreeMap::new() })
    }

    pub(crate) fn controlled(&self) -> Controlled {
        self.controlled.clone()
    }

    pub(crate) fn connect(&mut self) -> Link {
        let began = Instant::now();
        let mut askers = BTreeMap::new();
        loop {
            for nic in self.devices.nics().into_keys().filter(|nic| self.controlled.has(nic)) {
                if !askers.contains_key(&nic)
                    && let Ok(asker) = Asker::new(&nic)
                {
                    askers.insert(nic, asker);
                }
            }
            askers.values().for_each(|asker| asker.send(&asker.client.discover()));
            let until = Instant::now() + if began.elapsed() < HURRY_FOR { HURRIED } else { UNHURRIED };
            while let Some(rest) = until.checked_duration_since(Instant::now()) {
                let mut sockets: Vec<_> =
                    askers.values().map(|asker| PollFd::new(&asker.socket, PollFlags::IN)).collect();
                let _ = poll(&mut sockets, Timespec::try_from(rest).ok().as_ref());
                if let Some(link) = askers.iter().find_map(|(nic, asker)| self.follow_replies(nic, asker)) {
                    return link;
                }
            }
        }
    }

    /// A provisioner that hangs up at once is not asked again at once.
    pub(crate) fn note_end(&mut self, link: &Link, error: &io::Error) {
        if link.since.elapsed() < HURRIED {
            self.shun(&link.nic, link.server, error);
        } else {
            self.shunned.clear();
            if matches!(error.kind(), io::ErrorKind::TimedOut | io::ErrorKind::HostUnreachable) {
                say(format_args!("{} has fallen silent", link.server));
            }
        }
    }

    fn follow_replies(&mut self, nic: &str, asker: &Asker) -> Option<Link> {
        let mut message = [0; 1500];
        while let Ok(length) = asker.socket.recv(&mut message) {
            match asker.client.parse(&message[..length]) {
                Some(Reply::Offer(lease)) if !self.shuns(nic, lease.server) => asker.send(&asker.client.request(lease)),
                Some(Reply::Ack(lease)) if !self.shuns(nic, lease.server) => match dial(nic, lease) {
                    Ok(stream) => {
                        if !self.shunned.contains_key(&(nic.to_owned(), lease.server)) {
                            say(format_args!("{nic} is {}, and has reached {}", lease.address, lease.server));
                        }
                        return Some(Link { nic: nic.to_owned(), stream, server: lease.server, since: Instant::now() });
                    }
                    Err(error) => {
                        let _ = interface::clear_address(nic);
                        self.shun(nic, lease.server, &error);
                    }
                },
                _ => {}
            }
        }
        None
    }

    fn shuns(&self, nic: &str, server: Ipv4Addr) -> bool {
        self.shunned.get(&(nic.to_owned(), server)).is_some_and(|(since, span)| since.elapsed() < *span)
    }

    fn shun(&mut self, nic: &str, server: Ipv4Addr, error: &io::Error) {
        let (since, span) = self.shunned.entry((nic.to_owned(), server)).or_insert_with(|| {
            say(format_args!("{server} gave {nic} an address, but does not serve the stage: {error}"));
            (Instant::now(), HURRIED / 4)
        });
        (*since, *span) = (Instant::now(), LONGEST_SHUN.min(*span * 2));
    }
}

impl Asker {
    fn new(nic: &str) -> io::Result<Self> {
        let socket = Socket::new(Domain::IPV4, Type::DGRAM.nonblocking(), None)?;
        socket.bind_device(Some(nic.as_bytes()))?;
        socket.set_broadcast(true)?;
        socket.bind(&SocketAddr::from((Ipv4Addr::UNSPECIFIED, dhcp::CLIENT_PORT)).into())?;
        let mut mac = [0; 6];
        hex::decode_to_slice(mac_of(nic).replace(':', ""), &mut mac).map_err(io::Error::other)?;
        let [transaction @ .., _, _, _, _] = RandomState::new().hash_one(mac).to_ne_bytes();
        Ok(Self { socket: socket.into(), client: Client { mac, transaction } })
    }

    /// What is lost is soon asked again.
    fn send(&self, message: &[u8]) {
        let _ = self.socket.send_to(message, (Ipv4Addr::BROADCAST, dhcp::SERVER_PORT));
    }
}

fn mac_of(nic: &str) -> String {
    sysfs::text(format!("/sys/class/net/{nic}/address"))
}

fn dial(nic: &str, lease: Lease) -> io::Result<TcpStream> {
    interface::set_address(nic, lease.address, lease.mask)?;
    let socket = Socket::new(Domain::IPV4, Type::STREAM, None)?;
    socket.set_tcp_nodelay(true)?;
    socket.set_tcp_keepalive(&TcpKeepalive::new().with_time(KEEPALIVE).with_interval(KEEPALIVE))?;
    socket.connect_timeout(&SocketAddr::from((lease.server, rackshare_stage::PORT)).into(), CONNECT_PATIENCE)?;
    Ok(socket.into())
}
