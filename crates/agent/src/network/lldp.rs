//! What switches announce on each NIC (IEEE 802.1AB).

use crate::sysfs;
use rackshare_facts::Neighbour;
use socket2::{Domain, Protocol, Socket, Type};
use std::collections::BTreeMap;
use std::io;
use std::os::fd::AsRawFd;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::thread;

const ETHER_TYPE: u16 = 0x88cc;
const END: u8 = 0;
const PORT_ID: u8 = 2;
const PORT_DESCRIPTION: u8 = 4;
const SYSTEM_NAME: u8 = 5;
/// A kind of port id.
const MAC_ADDRESS: u8 = 3;

/// The last that each interface heard, by its index.
#[derive(Clone, Default)]
pub(crate) struct Neighbours(Arc<Mutex<BTreeMap<i32, Neighbour>>>);

impl Neighbours {
    pub(crate) fn listen() -> io::Result<Self> {
        let socket = Socket::new(Domain::PACKET, Type::DGRAM, Some(Protocol::from(i32::from(ETHER_TYPE.to_be()))))?;
        let neighbours = Self::default();
        let listener = neighbours.clone();
        thread::spawn(move || {
            loop {
                listener.heard_from(receive(&socket));
            }
        });
        Ok(neighbours)
    }

    pub(crate) fn of(&self, index: i32) -> Option<Neighbour> {
        self.table().get(&index).cloned()
    }

    fn heard_from(&self, neighbour: Option<(i32, Neighbour)>) {
        self.table().extend(neighbour);
    }

    fn table(&self) -> MutexGuard<'_, BTreeMap<i32, Neighbour>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

fn receive(socket: &Socket) -> Option<(i32, Neighbour)> {
    let mut frame = [0; 1500];
    // SAFETY: it is plain numbers.
    let mut from: libc::sockaddr_ll = unsafe { std::mem::zeroed() };
    let mut from_bytes = u32::try_from(size_of_val(&from)).ok()?;
    // SAFETY: each buffer is given with its size.
    let length = unsafe {
        let from = (&raw mut from).cast();
        libc::recvfrom(socket.as_raw_fd(), frame.as_mut_ptr().cast(), frame.len(), 0, from, &raw mut from_bytes)
    };
    Some((from.sll_ifindex, parse(&frame[..usize::try_from(length).ok()?])?))
}

fn parse(mut frame: &[u8]) -> Option<Neighbour> {
    let mut neighbour = Neighbour::default();
    while let [high, low, rest @ ..] = frame {
        let (value, rest) = rest.split_at_checked(usize::from(high & 1) << 8 | usize::from(*low))?;
        match (high >> 1, value) {
            (END, _) => break,
            (PORT_ID, [MAC_ADDRESS, mac @ ..]) => {
                neighbour.port_id = mac.iter().map(|byte| format!("{byte:02x}")).collect::<Vec<_>>().join(":");
            }
            (PORT_ID, [_, name @ ..]) => neighbour.port_id = sysfs::printable(name),
            (PORT_DESCRIPTION, text) => neighbour.port_description = sysfs::printable(text),
            (SYSTEM_NAME, text) => neighbour.system_name = sysfs::printable(text),
            _ => {}
        }
        frame = rest;
    }
    // A NIC's own firmware announces the NIC by its address alone, and some hand that to the host too.
    let is_nameless = neighbour.system_name.is_empty() && neighbour.port_description.is_empty();
    let is_address = neighbour.port_id.matches(':').count() == 5;
    if neighbour.port_id.is_empty() || is_nameless && is_address { None } else { Some(neighbour) }
}

#[cfg(test)]
mod tests {
    use super::parse;

    #[test]
    fn reads_a_switch_port() {
        let frame =
            b"\x02\x07\x04abcdef\x04\x07\x05Eth1/7\x06\x02\x00\x78\x08\x07to\x1bnode\x0a\x04tor1\x00\x00\xff\xff";
        let heard = parse(frame).unwrap();
        assert_eq!([heard.system_name, heard.port_id, heard.port_description], ["tor1", "Eth1/7", "to node"]);
        assert_eq!(parse(&frame[..12]), None);
    }

    #[test]
    fn a_port_id_may_be_an_address() {
        let frame = b"\x04\x07\x03\x02\x00\x00\x00\x00\xab\x0a\x04tor1";
        assert_eq!(parse(frame).unwrap().port_id, "02:00:00:00:00:ab");
        assert_eq!(parse(&frame[..9]), None);
    }
}
