//! Who may talk to this end, and the state of the protocol with each.

use crate::socket::Socket;
use boringtun::noise::errors::WireGuardError;
use boringtun::noise::{Packet, Tunn, TunnResult};
use boringtun::x25519::{PublicKey, StaticSecret};
use std::collections::HashMap;
use std::net::{Ipv4Addr, SocketAddrV4};
use std::sync::{Arc, Mutex, MutexGuard, RwLock};
use std::time::Duration;

pub(crate) const TICK: Duration = Duration::from_millis(500);
/// The protocol repeats a lost initiation only after five seconds, which a waiting disk would feel.
const EARLY_REPEATS: u8 = 3;
/// The protocol's cookies hold strangers off, but not a peer that wants to keep a worker busy with key exchanges.
const EXCHANGES_PER_TICK: u8 = 25;
/// The size of an initiation, which is the longest message without data.
const CONTROL_BYTES: usize = 148;
const POISONED: &str = "a worker of the mesh has panicked";

#[derive(Default)]
pub(crate) struct Peers(RwLock<Table>);

#[derive(Default)]
struct Table {
    by_address: HashMap<Ipv4Addr, Arc<Link>>,
    by_endpoint: HashMap<SocketAddrV4, Arc<Link>>,
    added: u32,
}

impl Table {
    fn remove(&mut self, link: &Arc<Link>) {
        if self.by_address.get(&link.address).is_some_and(|current| Arc::ptr_eq(current, link)) {
            self.by_address.remove(&link.address);
            self.by_endpoint.remove(&link.endpoint);
        }
    }
}

impl Peers {
    pub(crate) fn add(
        &self,
        ours: &StaticSecret,
        theirs: PublicKey,
        endpoint: SocketAddrV4,
        address: Ipv4Addr,
    ) -> Arc<Link> {
        let mut table = self.0.write().expect(POISONED);
        let replaced = [table.by_address.get(&address).cloned(), table.by_endpoint.get(&endpoint).cloned()];
        replaced.iter().flatten().for_each(|link| table.remove(link));
        table.added = table.added.wrapping_add(1);
        let noise = Tunn::new(ours.clone(), theirs, None, None, table.added, None);
        let state = Mutex::new(State { noise, repeats_left: EARLY_REPEATS, exchanges: 0 });
        let link = Arc::new(Link { endpoint, address, state });
        table.by_address.insert(address, link.clone());
        table.by_endpoint.insert(endpoint, link.clone());
        link
    }

    pub(crate) fn remove(&self, link: &Arc<Link>) {
        self.0.write().expect(POISONED).remove(link);
    }

    pub(crate) fn with_address(&self, address: Ipv4Addr) -> Option<Arc<Link>> {
        self.0.read().expect(POISONED).by_address.get(&address).cloned()
    }

    pub(crate) fn at_endpoint(&self, endpoint: SocketAddrV4) -> Option<Arc<Link>> {
        self.0.read().expect(POISONED).by_endpoint.get(&endpoint).cloned()
    }

    pub(crate) fn tick(&self, socket: &Socket) {
        self.0.read().expect(POISONED).by_address.values().for_each(|link| link.tick(socket));
    }
}

pub(crate) struct Link {
    pub(crate) endpoint: SocketAddrV4,
    address: Ipv4Addr,
    state: Mutex<State>,
}

struct State {
    noise: Tunn,
    repeats_left: u8,
    /// Since the last tick.
    exchanges: u8,
}

impl Link {
    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().expect(POISONED)
    }

    fn send(&self, socket: &Socket, result: TunnResult) {
        if let TunnResult::WriteToNetwork(datagram) = result {
            socket.send(datagram, self.endpoint);
        }
    }

    pub(crate) fn greet(&self, socket: &Socket) {
        self.send(socket, self.state().noise.format_handshake_initiation(&mut [0; CONTROL_BYTES], false));
    }

    fn tick(&self, socket: &Socket) {
        let (mut state, mut out) = (self.state(), [0; CONTROL_BYTES]);
        self.send(socket, state.noise.update_timers(&mut out));
        if state.repeats_left > 0 {
            state.repeats_left -= 1;
            if state.exchanges == 0 && state.noise.time_since_last_handshake().is_none() {
                self.send(socket, state.noise.format_handshake_initiation(&mut out, true));
            }
        }
        state.exchanges = 0;
    }

    /// Returns the length of what is to be sent. Without a session the packet waits, and that is an initiation or nothing.
    pub(crate) fn seal(&self, packet: &[u8], out: &mut [u8]) -> usize {
        match self.state().noise.encapsulate(packet, out) {
            TunnResult::WriteToNetwork(datagram) => datagram.len(),
            _ => 0,
        }
    }

    /// The IPv4 packet in a datagram, if it has one from the peer's own address. `out` has room for any datagram.
    pub(crate) fn open<'a>(&self, datagram: &[u8], out: &'a mut [u8], socket: &Socket) -> Option<&'a [u8]> {
        let message = Tunn::parse_incoming_packet(datagram).ok()?;
        let is_exchange = matches!(message, Packet::HandshakeInit(_) | Packet::HandshakeResponse(_));
        let mut state = self.state();
        if is_exchange && state.exchanges == EXCHANGES_PER_TICK {
            return None;
        }
        let result = state.noise.decapsulate(Some((*self.endpoint.ip()).into()), datagram, out);
        // Anybody can bring these two about, so they must not use up the peer's allowance.
        let was_cheap = match &result {
            TunnResult::WriteToNetwork(reply) => {
                matches!(Tunn::parse_incoming_packet(reply), Ok(Packet::PacketCookieReply(_)))
            }
            result => matches!(result, TunnResult::Err(WireGuardError::InvalidMac)),
        };
        state.exchanges += u8::from(is_exchange && !was_cheap);
        match result {
            TunnResult::WriteToTunnelV4(packet, source) if source == self.address => return Some(packet),
            result => self.send(socket, result),
        }
        None
    }

    /// Sends the packets that waited for a session, if there is one now.
    pub(crate) fn send_waiting(&self, out: &mut [u8], socket: &Socket) {
        let mut state = self.state();
        if state.noise.time_since_last_handshake().is_some() {
            while let TunnResult::WriteToNetwork(datagram) = state.noise.decapsulate(None, &[], out) {
                socket.send(datagram, self.endpoint);
            }
        }
    }
}
