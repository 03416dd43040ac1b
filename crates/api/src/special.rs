//! Addresses that are not globally reachable, after IANA's special-purpose registries. The site keeps tenants' webhooks
//! from them, and the gateway their nodes.

use ipnet::{Ipv4Net, Ipv6Net};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

const fn v4(a: u8, b: u8, c: u8, prefix_len: u8) -> Ipv4Net {
    Ipv4Net::new_assert(Ipv4Addr::new(a, b, c, 0), prefix_len)
}

const fn v6(a: u16, b: u16, prefix_len: u8) -> Ipv6Net {
    Ipv6Net::new_assert(Ipv6Addr::new(a, b, 0, 0, 0, 0, 0, 0), prefix_len)
}

/// "This network", loopback, link-local, and multicast and reserved.
pub const UNROUTABLE_V4: [Ipv4Net; 4] = [v4(0, 0, 0, 8), v4(127, 0, 0, 8), v4(169, 254, 0, 16), v4(224, 0, 0, 3)];

/// The other special-purpose blocks that are not globally reachable (RFC 6890), and the retired 6to4 relays'.
pub const PRIVATE_V4: [Ipv4Net; 10] = [
    v4(10, 0, 0, 8),
    v4(100, 64, 0, 10),
    v4(172, 16, 0, 12),
    v4(192, 0, 0, 24),
    v4(192, 0, 2, 24),
    v4(192, 88, 99, 24),
    v4(192, 168, 0, 16),
    v4(198, 18, 0, 15),
    v4(198, 51, 100, 24),
    v4(203, 0, 113, 24),
];

/// Unique local addresses, and the two blocks for documentation.
const PRIVATE_V6: [Ipv6Net; 3] = [v6(0xfc00, 0, 7), v6(0x2001, 0xdb8, 32), v6(0x3fff, 0, 20)];
/// Protocol assignments, Teredo among them, and 6to4.
const TUNNELS_V6: [Ipv6Net; 2] = [v6(0x2001, 0, 23), v6(0x2002, 0, 16)];
const UNICAST_V6: Ipv6Net = v6(0x2000, 0, 3);
const NAT64: Ipv6Net = v6(0x64, 0xff9b, 96);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reach {
    Global,
    /// Routed within an organisation.
    Private,
    Unroutable,
}

impl Reach {
    /// Of the address itself. One that has an [`embedded`] address leads there too.
    pub fn of(address: IpAddr) -> Self {
        match address.to_canonical() {
            IpAddr::V4(address) if UNROUTABLE_V4.iter().any(|block| block.contains(&address)) => Self::Unroutable,
            IpAddr::V4(address) if PRIVATE_V4.iter().any(|block| block.contains(&address)) => Self::Private,
            IpAddr::V4(_) => Self::Global,
            IpAddr::V6(address) if PRIVATE_V6.iter().any(|block| block.contains(&address)) => Self::Private,
            IpAddr::V6(address) if TUNNELS_V6.iter().any(|block| block.contains(&address)) => Self::Unroutable,
            IpAddr::V6(address) if UNICAST_V6.contains(&address) || NAT64.contains(&address) => Self::Global,
            IpAddr::V6(_) => Self::Unroutable,
        }
    }
}

/// The IPv4 address that a NAT64 or ISATAP address stands for.
pub fn embedded(address: IpAddr) -> Option<Ipv4Addr> {
    let IpAddr::V6(address) = address else { return None };
    let is_isatap = matches!(address.segments(), [.., 0 | 0x200, 0x5efe, _, _]);
    let [.., a, b, c, d] = address.octets();
    (is_isatap || NAT64.contains(&address)).then_some(Ipv4Addr::new(a, b, c, d))
}
