//! The parsers without their sockets, for the targets in `fuzz/`.

use crate::tftp::{Step, Transfer};
use crate::{Host, Hosts, Link, Loaders, Mac, Offers};
use std::net::Ipv4Addr;

pub const MAC: Mac = Mac([2, 0, 0, 0, 0, 1]);
const NODE: Ipv4Addr = Ipv4Addr::new(192, 0, 2, 10);
const ETHERNET_PAYLOAD: usize = 1472;

pub fn dhcp(packet: &[u8]) {
    let (hosts, script, on_milestone) = (Hosts::default(), Some(String::new()), Box::new(|_| {}));
    assert!(hosts.add(Host { mac: MAC, address: NODE, name: "n1".into(), script, on_milestone }).is_ok());
    let address = Ipv4Addr::new(192, 0, 2, 1);
    let link = Link { interface: "fuzz0".into(), address, prefix_len: 24, offers: Offers::default() };
    assert!(crate::dhcp::answer(packet, &link, &hosts).is_none_or(|(reply, _)| reply.len() <= ETHERNET_PAYLOAD));
}

/// Each four bytes of `answers` are one packet.
pub fn tftp(request: &[u8], answers: &[u8]) {
    let loaders = Loaders { bios: [0; 1024].into(), uefi: [0; 3000].into() };
    let Some(Ok(mut transfer)) = Transfer::start(request, (NODE, 2000).into(), Some(&loaders)) else { return };
    for answer in answers.chunks(4) {
        assert!(transfer.window().all(|block| transfer.data_packet(block).len() <= ETHERNET_PAYLOAD));
        if let Step::End = transfer.receive(answer) {
            return;
        }
    }
}
