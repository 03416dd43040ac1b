//! The parsers without their sockets, for the targets in `fuzz/`.

use crate::tftp::transfer::{Request, Step, Transfer};
use crate::{Boot, Host, Hosts, Link, Loaders, Mac, Offers};
use std::net::Ipv4Addr;
use std::sync::Arc;

pub const MAC: Mac = Mac([2, 0, 0, 0, 0, 1]);
const NODE: Ipv4Addr = Ipv4Addr::new(192, 0, 2, 10);
const ETHERNET_PAYLOAD: usize = 1472;

fn loaders() -> Loaders {
    let sizes = [("undionly.kpxe", 1024), ("snponly.efi", 3000), ("shimx64.efi", 1), ("grubx64.efi", 0)];
    Loaders::of(sizes.map(|(name, bytes)| (name, vec![0; bytes])))
}

pub fn dhcp(packet: &[u8]) {
    let hosts = Hosts::default();
    let linux = Boot::Linux { source: Arc::new(|_| Box::pin(async { None })), firmware: None };
    for (mac, address, boot) in
        [(Some(MAC), NODE, Boot::San(String::new())), (None, Ipv4Addr::new(192, 0, 2, 11), linux)]
    {
        assert!(hosts.add(Host { mac, address, name: "n1".into(), boot, on_milestone: Box::new(drop) }).is_ok());
    }
    let address = Ipv4Addr::new(192, 0, 2, 1);
    let link = Link { interface: "fuzz0".into(), address, prefix_len: 24, offers: Offers::default() };
    assert!(
        crate::dhcp::answer(packet, &link, &hosts, &loaders()).is_none_or(|(reply, _)| reply.len() <= ETHERNET_PAYLOAD)
    );
}

/// Each four bytes of `answers` are one packet, and four zeros are a silence.
pub fn tftp(request: &[u8], answers: &[u8]) {
    let Some(Ok(request)) = Request::parse(request) else { return };
    for (bytes, may_run_ahead) in [(1024, false), (20_000, true)] {
        let mut transfer = Transfer::new(&request, vec![0; bytes].into(), may_run_ahead);
        for answer in answers.chunks(4) {
            assert!(transfer.next_packets().iter().all(|packet| packet.len() <= ETHERNET_PAYLOAD));
            if (answer == [0; 4] && !transfer.go_back()) || matches!(transfer.receive(answer), Step::End) {
                break;
            }
        }
    }
}
