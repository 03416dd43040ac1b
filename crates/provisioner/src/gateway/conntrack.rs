//! Makes the kernel forget connections, in one pass over the table of the calling thread's network namespace.
//!
//! The `conntrack` program cannot select a range of ports, and reads the whole table again for each selection.
//! The numbers are those of `linux/netlink.h` and `linux/netfilter/nfnetlink_conntrack.h`.

use rustix::io::{Errno, retry_on_intr};
use rustix::net::{AddressFamily, RecvFlags, SendFlags, SocketFlags, SocketType, netlink, recv, send, socket_with};
use std::io;
use std::net::Ipv4Addr;
use std::os::fd::OwnedFd;

const HEADER_BYTES: usize = 16;
/// The kernel fills no datagram beyond 32 KiB.
const DATAGRAM_BYTES: usize = 64 << 10;
const NLMSG_ERROR: u16 = 2;
const NLMSG_DONE: u16 = 3;
const NLM_F_REQUEST: u16 = 1;
const NLM_F_ACK: u16 = 4;
const NLM_F_DUMP: u16 = 0x300;
const NLA_TYPE_MASK: u16 = 0x3fff;

const CT_GET: u16 = 0x101;
const CT_DELETE: u16 = 0x102;
/// `struct nfgenmsg`, which precedes the attributes.
const IPV4: [u8; 4] = [2, 0, 0, 0];
const CTA_TUPLE_ORIG: u16 = 1;
const CTA_TUPLE_REPLY: u16 = 2;
const CTA_MARK: u16 = 8;
const CTA_ID: u16 = 12;
const CTA_TUPLE_IP: u16 = 1;
const CTA_TUPLE_PROTO: u16 = 2;
const CTA_IP_V4_SRC: u16 = 1;
const CTA_IP_V4_DST: u16 = 2;
const CTA_PROTO_NUM: u16 = 1;
const CTA_PROTO_DST_PORT: u16 = 3;

pub(super) struct Flow {
    pub(super) original: Tuple,
    pub(super) reply: Tuple,
    pub(super) mark: u32,
}

pub(super) struct Tuple {
    pub(super) source: Ipv4Addr,
    pub(super) destination: Ipv4Addr,
    pub(super) protocol: u8,
    /// The destination's, or zero if the protocol has none.
    pub(super) port: u16,
}

pub(super) fn retain(keep: impl Fn(&Flow) -> bool) -> io::Result<()> {
    let socket = socket_with(AddressFamily::NETLINK, SocketType::RAW, SocketFlags::CLOEXEC, Some(netlink::NETFILTER))?;
    let mut doomed = Vec::new();
    request(&socket, CT_GET, NLM_F_DUMP, &[], |entry| {
        if flow(entry).is_some_and(|flow| !keep(&flow)) {
            let key = attributes(entry).filter(|(kind, _)| [CTA_TUPLE_ORIG, CTA_ID].contains(kind));
            doomed.push(key.flat_map(|(_, whole)| whole).copied().collect::<Vec<_>>());
        }
    })?;
    for key in doomed {
        match request(&socket, CT_DELETE, NLM_F_ACK, &key, |_| {}) {
            // It may have ended by itself.
            Ok(()) | Err(Errno::NOENT) => {}
            Err(error) => return Err(error.into()),
        }
    }
    Ok(())
}

/// Calls `each` with the attributes of every entry in the answer.
fn request(socket: &OwnedFd, kind: u16, flags: u16, body: &[u8], mut each: impl FnMut(&[u8])) -> Result<(), Errno> {
    let length = u32::try_from(HEADER_BYTES + IPV4.len() + body.len()).map_err(|_| Errno::MSGSIZE)?;
    let flags = NLM_F_REQUEST | flags;
    let message = [&length.to_ne_bytes()[..], &kind.to_ne_bytes(), &flags.to_ne_bytes(), &[0; 8], &IPV4, body].concat();
    retry_on_intr(|| send(socket, &message, SendFlags::empty()))?;
    let mut datagram = vec![0; DATAGRAM_BYTES];
    loop {
        let (received, _) = retry_on_intr(|| recv(socket, &mut datagram[..], RecvFlags::empty()))?;
        let mut rest = &datagram[..received];
        while let Some(&[a, b, c, d, e, f]) = rest.first_chunk() {
            let length = u32::from_ne_bytes([a, b, c, d]) as usize;
            let (first, entry) =
                rest.get(HEADER_BYTES..length).and_then(<[u8]>::split_first_chunk).ok_or(Errno::BADMSG)?;
            match (u16::from_ne_bytes([e, f]), i32::from_ne_bytes(*first)) {
                (NLMSG_ERROR | NLMSG_DONE, 0..) => return Ok(()),
                (NLMSG_ERROR | NLMSG_DONE, code) => return Err(Errno::from_raw_os_error(-code)),
                _ => each(entry),
            }
            rest = rest.get(length.next_multiple_of(4)..).unwrap_or_default();
        }
    }
}

/// Each attribute's type, and the whole of it with its header.
fn attributes(mut bytes: &[u8]) -> impl Iterator<Item = (u16, &[u8])> {
    std::iter::from_fn(move || {
        let &[a, b, c, d] = bytes.first_chunk()?;
        let length = usize::from(u16::from_ne_bytes([a, b])).max(4);
        let whole = bytes.get(..length)?;
        bytes = bytes.get(length.next_multiple_of(4)..).unwrap_or_default();
        Some((u16::from_ne_bytes([c, d]) & NLA_TYPE_MASK, whole))
    })
}

/// The value at the end of a path of nested attributes.
fn value<const N: usize>(bytes: &[u8], path: &[u16]) -> Option<[u8; N]> {
    let descend = |bytes, wanted: &u16| attributes(bytes).find(|(kind, _)| kind == wanted)?.1.get(4..);
    path.iter().try_fold(bytes, descend)?.try_into().ok()
}

fn flow(entry: &[u8]) -> Option<Flow> {
    let tuple = |side| {
        Some(Tuple {
            source: value::<4>(entry, &[side, CTA_TUPLE_IP, CTA_IP_V4_SRC])?.into(),
            destination: value::<4>(entry, &[side, CTA_TUPLE_IP, CTA_IP_V4_DST])?.into(),
            protocol: u8::from_be_bytes(value(entry, &[side, CTA_TUPLE_PROTO, CTA_PROTO_NUM])?),
            port: value(entry, &[side, CTA_TUPLE_PROTO, CTA_PROTO_DST_PORT]).map_or(0, u16::from_be_bytes),
        })
    };
    let mark = value(entry, &[CTA_MARK]).map_or(0, u32::from_be_bytes);
    Some(Flow { original: tuple(CTA_TUPLE_ORIG)?, reply: tuple(CTA_TUPLE_REPLY)?, mark })
}
