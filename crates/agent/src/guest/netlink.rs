//! Requests to the kernel that are made of netlink attributes.

use rustix::io::retry_on_intr;
use rustix::net::{AddressFamily, Protocol, RecvFlags, SendFlags, SocketType, recv, send, socket};
use std::io;

const HEADER_BYTES: usize = 16;
const REQUEST_WITH_ACK: u16 = 0x5;
const OUTCOME: u16 = 2;
const NESTED: u16 = 0x8000;
const GENERIC_CONTROLLER: u16 = 16;
const GET_FAMILY: u8 = 3;
const FAMILY_ID: u16 = 1;
const FAMILY_NAME: u16 = 2;

pub(super) fn attribute(kind: u16, value: &[u8]) -> Vec<u8> {
    let length = u16::try_from(4 + value.len()).expect("no attribute is near 64 KiB");
    let mut bytes = [&length.to_ne_bytes(), &kind.to_ne_bytes(), value].concat();
    bytes.resize(bytes.len().next_multiple_of(4), 0);
    bytes
}

pub(super) fn text(kind: u16, value: &str) -> Vec<u8> {
    attribute(kind, format!("{value}\0").as_bytes())
}

pub(super) fn nested(kind: u16, attributes: &[Vec<u8>]) -> Vec<u8> {
    attribute(kind | NESTED, &attributes.concat())
}

/// Gives the body of the first answer. No protocol means rtnetlink.
pub(super) fn request(protocol: Option<Protocol>, kind: u16, flags: u16, body: &[u8]) -> io::Result<Vec<u8>> {
    let socket = socket(AddressFamily::NETLINK, SocketType::RAW, protocol)?;
    let length = u32::try_from(HEADER_BYTES + body.len()).map_err(io::Error::other)?.to_ne_bytes();
    let message = [&length[..], &kind.to_ne_bytes(), &(flags | REQUEST_WITH_ACK).to_ne_bytes(), &[0; 8], body].concat();
    retry_on_intr(|| send(&socket, &message, SendFlags::empty()))?;
    let mut answer = [0; 4096];
    let (length, _) = retry_on_intr(|| recv(&socket, &mut answer, RecvFlags::empty()))?;
    let body = &answer[HEADER_BYTES..length];
    match body.first_chunk().copied().map(i32::from_ne_bytes) {
        Some(error @ ..0) if answer[4..6] == OUTCOME.to_ne_bytes() => Err(io::Error::from_raw_os_error(-error)),
        _ => Ok(body.to_vec()),
    }
}

/// In version 1 of the family.
pub(super) fn generic(family: u16, command: u8, attributes: &[Vec<u8>]) -> io::Result<Vec<u8>> {
    let body = [vec![command, 1, 0, 0], attributes.concat()].concat();
    request(Some(rustix::net::netlink::GENERIC), family, 0, &body)
}

pub(super) fn family(name: &str) -> io::Result<u16> {
    let answer = generic(GENERIC_CONTROLLER, GET_FAMILY, &[text(FAMILY_NAME, name)])?;
    let short = |at: usize| answer.get(at..)?.first_chunk().copied().map(u16::from_ne_bytes);
    let mut at = 4;
    while let (Some(length @ 4..), Some(kind)) = (short(at), short(at + 2)) {
        if let (FAMILY_ID, Some(id)) = (kind, short(at + 4)) {
            return Ok(id);
        }
        at += usize::from(length).next_multiple_of(4);
    }
    Err(io::ErrorKind::InvalidData.into())
}
