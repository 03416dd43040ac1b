//! Decides who may reach what. A plan holds only numbers, so nothing that the site wrote can reach a script as text.

use super::conntrack::Flow;
use super::devices::Devices;
use super::ranges::Ranges;
use crate::GatewayConfig;
use crate::legs::BOOT_NETWORK;
use rackshare_api::provisioning::PublicAddress;
use rackshare_api::special::{PRIVATE_V4, UNROUTABLE_V4};
use std::collections::{BTreeMap, BTreeSet};
use std::net::Ipv4Addr;

pub(super) const TCP: u8 = 6;
pub(super) const UDP: u8 = 17;
/// For each address and protocol, after merging.
const MAX_PORT_RANGES: usize = 1024;

/// What one export asks of the gateway.
#[derive(Clone)]
pub(super) struct Claim {
    /// Marks the export's connections, and tells them from those of any earlier holder of its addresses. Never zero.
    pub(super) tenure: u32,
    pub(super) vlan: u16,
    pub(super) address: Ipv4Addr,
    pub(super) public: Vec<PublicAddress>,
}

#[derive(Default, PartialEq, Eq)]
pub(super) struct Plan {
    /// Whom a node may answer, and the relays may ask.
    pub(super) peers: Ranges,
    /// Whom a node may connect to.
    pub(super) reachable: Ranges,
    pub(super) nodes: BTreeMap<Ipv4Addr, Node>,
    pub(super) public: BTreeMap<Ipv4Addr, Mapping>,
    /// What was asked for and left out, for the log.
    pub(super) refusals: BTreeSet<String>,
}

#[derive(PartialEq, Eq)]
pub(super) struct Node {
    pub(super) tenure: u32,
    pub(super) vlan: u16,
    /// The public address that it goes out from.
    pub(super) source: Option<Ipv4Addr>,
}

#[derive(PartialEq, Eq)]
pub(super) struct Mapping {
    pub(super) node: Ipv4Addr,
    /// By protocol number.
    pub(super) ports: [(u8, Ranges); 2],
}

impl Plan {
    /// `host` is the provisioner's own addresses. Until the site has listed its devices, nothing passes.
    pub(super) fn new(config: &GatewayConfig, claims: &[&Claim], devices: &Devices, host: &Ranges) -> Self {
        let mut plan = Self::default();
        let (are_devices_listed, are_all_located) = (devices.is_listed(), devices.are_all_located());
        let devices = Ranges::of_networks(devices.addresses());
        let own = host.with(&Ranges::of_networks([config.address.addr(), config.next_hop]));
        // No setting opens these.
        let forbidden = Ranges::of_networks(UNROUTABLE_V4.into_iter().chain([BOOT_NETWORK])).with(&devices).with(&own);
        if are_devices_listed {
            // A device with no known address could be anywhere in a range, but is not a host that was allowed singly.
            let allowed = config.allow.iter().copied().filter(|range| are_all_located || range.prefix_len() == 32);
            let private = Ranges::of_networks(PRIVATE_V4).without(&Ranges::of_networks(allowed));
            plan.reachable =
                forbidden.with(&private).with(&Ranges::of_networks(config.deny.iter().copied())).complement();
            plan.peers = devices.with(&Ranges::of_networks([BOOT_NETWORK])).complement();
        }
        for server in config.dns.iter().chain(&config.ntp).filter(|server| devices.contains(**server)) {
            plan.refusals.insert(format!("nothing is relayed to {server}, a BMC or a switch; name another server"));
        }

        // An address that is claimed twice is on its way from one export to another. Until then it is nobody's.
        let contested_nodes = repeated(claims.iter().map(|claim| claim.address));
        let contested = repeated(claims.iter().flat_map(|claim| &claim.public).map(|public| public.address));
        for claim in claims.iter().filter(|claim| !contested_nodes.contains(&claim.address)) {
            let mut source = None;
            for PublicAddress { address, tcp, udp } in &claim.public {
                let ports = [(TCP, Ranges::of_ports(tcp)), (UDP, Ranges::of_ports(udp))];
                if forbidden.contains(*address) {
                    plan.refusals.insert(format!(
                        "{address} is not mapped: it is reserved, or belongs to a device, this host, the gateway or \
                         its next hop; take it out of the site's public addresses"
                    ));
                } else if ports.iter().any(|(_, ranges)| ranges.iter().len() > MAX_PORT_RANGES) {
                    plan.refusals.insert(format!(
                        "{address} is not mapped: it has over {MAX_PORT_RANGES} ranges of ports; open fewer, wider ones"
                    ));
                } else if !contested.contains(address) {
                    plan.public.insert(*address, Mapping { node: claim.address, ports });
                    source.get_or_insert(*address);
                }
            }
            plan.nodes.insert(claim.address, Node { tenure: claim.tenure, vlan: claim.vlan, source });
        }
        plan
    }

    /// Whether a tracked connection still has its node, its outer address and its port.
    pub(super) fn keeps(&self, flow: &Flow, gateway: Ipv4Addr) -> bool {
        let Flow { original, reply, mark } = flow;
        let holds = |node| self.nodes.get(&node).is_some_and(|node| node.tenure == *mark);
        let mapping = |public, node| self.public.get(&public).filter(|mapping| mapping.node == node);
        if BOOT_NETWORK.contains(&original.source) {
            holds(original.source)
                && (reply.destination == gateway || mapping(reply.destination, original.source).is_some())
        } else if BOOT_NETWORK.contains(&reply.source) {
            let is_open =
                |(protocol, ports): &(u8, Ranges)| *protocol == original.protocol && ports.contains(original.port);
            holds(reply.source)
                && mapping(original.destination, reply.source).is_some_and(|mapping| mapping.ports.iter().any(is_open))
        } else {
            // A relay's.
            true
        }
    }
}

fn repeated(addresses: impl Iterator<Item = Ipv4Addr>) -> BTreeSet<Ipv4Addr> {
    let mut seen = BTreeSet::new();
    addresses.filter(|address| !seen.insert(*address)).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at(address: &str) -> Ipv4Addr {
        address.parse().unwrap()
    }

    fn plan(settings: &str, claims: &[&Claim]) -> Plan {
        plan_among("10.0.0.9", settings, claims)
    }

    fn plan_among(hosts: &str, settings: &str, claims: &[&Claim]) -> Plan {
        let mut devices = Devices::default();
        devices.replace(hosts.split(' ').map(String::from).collect());
        let config = format!("uplink.vlan = 20\naddress = '192.0.2.2/24'\nnext_hop = '192.0.2.1'\n{settings}");
        let host = Ranges::of_networks([at("10.0.0.5")]);
        Plan::new(&toml::from_str(&config).unwrap(), claims, &devices, &host)
    }

    fn claim(number: u8, public: &[&str]) -> Claim {
        let public = public.iter().map(|address| PublicAddress { address: at(address), tcp: vec![], udp: vec![] });
        Claim { tenure: number.into(), vlan: 100, address: [198, 18, 1, number].into(), public: public.collect() }
    }

    #[test]
    fn allow_opens_private_ranges_and_nothing_else() {
        let plans = ["", "allow = ['0.0.0.0/0']", "allow = ['0.0.0.0/0']\ndeny = ['0.0.0.0/0']"]
            .map(|settings| plan(settings, &[]));
        for (addresses, expected) in [
            ("1.0.0.0 9.255.255.255 11.0.0.0 100.128.0.0 172.32.0.0 198.20.0.0 223.255.255.255", [true, true, false]),
            ("10.0.0.1 100.127.255.255 172.31.255.255 192.168.0.1 198.19.0.1 203.0.113.1", [false, true, false]),
            ("0.0.0.1 127.0.0.1 169.254.0.1 169.254.255.255 224.0.0.1 255.255.255.255 198.18.1.1", [false; 3]),
            ("10.0.0.5 10.0.0.9 192.0.2.1 192.0.2.2", [false; 3]),
        ] {
            for address in addresses.split(' ') {
                assert_eq!(plans.each_ref().map(|plan| plan.reachable.contains(at(address))), expected, "{address}");
            }
        }
    }

    #[test]
    fn a_device_without_an_address_closes_only_the_allowed_ranges() {
        let plan = plan_among("11.0.0.9 nowhere", "allow = ['10.1.0.0/16', '10.1.0.8/32']", &[]);
        let reached = ["11.0.0.1", "10.1.0.8", "10.1.0.9", "11.0.0.9"].map(|to| plan.reachable.contains(at(to)));
        assert_eq!(reached, [true, true, false, false]);
        assert!(plan.peers.contains(at("11.0.0.1")) && !plan.peers.contains(at("11.0.0.9")));
    }

    #[test]
    fn an_address_that_is_contested_or_somebody_elses_is_not_mapped() {
        let first = claim(1, &["192.0.2.1", "10.0.0.5", "10.0.0.9", "198.18.1.2", "192.0.2.10", "192.0.2.11"]);
        let mut second = claim(2, &["192.0.2.12", "192.0.2.10"]);
        second.public[0].udp = (0..2000).map(|port| (2 * port, 2 * port)).collect();
        let plan = plan("", &[&first, &second, &claim(3, &["192.0.2.13"]), &claim(3, &[])]);
        assert_eq!(Vec::from_iter(plan.public.into_keys()), [at("192.0.2.11")]);
        assert_eq!(Vec::from_iter(plan.nodes.values().map(|node| node.source)), [Some(at("192.0.2.11")), None]);
        assert_eq!(plan.refusals.len(), 5);
    }
}
