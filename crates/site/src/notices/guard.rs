//! Which addresses a webhook may lead to. Nothing here does I/O.

use ipnet::IpNet;
use rackshare_api::special::{Reach, embedded};
use serde::Deserialize;
use std::collections::BTreeSet;
use std::net::IpAddr;

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct WebhookConfig {
    /// Private ranges that webhooks may lead to.
    pub allow: Vec<IpNet>,
    /// Ranges that they may not, such as the site's public ones. It wins over `allow`.
    pub deny: Vec<IpNet>,
}

/// What is the site's own.
#[derive(Default)]
pub(super) struct Closed {
    /// No setting opens these.
    addresses: BTreeSet<IpAddr>,
    /// The subnets that this machine is on. They count as private, whatever their addresses.
    subnets: Vec<IpNet>,
    /// A device's name has no known address, so any private one may be its.
    pub(super) is_incomplete: bool,
}

impl Closed {
    pub(super) fn add_devices(&mut self, addresses: impl IntoIterator<Item = IpAddr>) {
        self.addresses.extend(addresses.into_iter().map(|address| address.to_canonical()));
    }

    /// Loopback is left to the settings.
    pub(super) fn add_own(&mut self, interfaces: impl IntoIterator<Item = IpNet>) {
        for interface in interfaces.into_iter().filter(|interface| !interface.addr().is_loopback()) {
            self.addresses.insert(interface.addr());
            self.subnets.push(interface);
        }
    }
}

impl WebhookConfig {
    pub(super) fn permits(&self, address: IpAddr, closed: &Closed) -> bool {
        let address = address.to_canonical();
        if closed.addresses.contains(&address)
            || self.deny.iter().any(|range| range.contains(&address))
            || embedded(address).is_some_and(|inner| !self.permits(inner.into(), closed))
        {
            return false;
        }
        let mut allowing = self.allow.iter().filter(|range| range.contains(&address) && !closed.is_incomplete);
        match Reach::of(address) {
            Reach::Global if !closed.subnets.iter().any(|subnet| subnet.contains(&address)) => true,
            Reach::Global | Reach::Private => allowing.next().is_some(),
            // Loopback has to be meant: 0.0.0.0/0 does not open it.
            Reach::Unroutable => allowing.any(|range| range.network().is_loopback() && range.broadcast().is_loopback()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn each<T: std::str::FromStr<Err: std::fmt::Debug>>(text: &str) -> Vec<T> {
        text.split_whitespace().map(|word| word.parse().unwrap()).collect()
    }

    #[track_caller]
    fn check(allow: &str, deny: &str, closed: &Closed, permitted: &str, refused: &str) {
        let config = WebhookConfig { allow: each(allow), deny: each(deny) };
        for (addresses, expected) in [(permitted, true), (refused, false)] {
            for address in each(addresses) {
                assert_eq!(config.permits(address, closed), expected, "{address}");
            }
        }
    }

    const NEVER: &str = "0.0.0.0 0.1.2.3 169.254.0.1 224.0.0.1 240.0.0.1 255.255.255.255 :: fe80::1 fec0::1 ff02::1 \
        100::1 ::ffff:169.254.0.1 64:ff9b::169.254.0.1 ::10.0.0.1 ::ffff:0:10.0.0.1 64:ff9b:1::a00:1 2002:a00:1::1 \
        2001:0:1:2:3:4:f5ff:fffe";
    const LOOPBACK: &str = "127.0.0.1 127.255.0.9 ::1 ::ffff:127.0.0.1";
    const PRIVATE: &str = "10.0.0.1 100.64.0.1 172.16.0.0 172.31.255.255 192.0.0.8 192.168.1.1 198.18.0.1 203.0.113.1 \
        fc00::1 fdff::1 2001:db8::1 3fff::1 ::ffff:10.0.0.1 64:ff9b::10.0.0.1 2a00::5efe:10.0.0.1 2a00::200:5efe:10.0.0.1";
    const GLOBAL: &str = "11.0.0.1 100.128.0.0 172.15.255.255 172.32.0.0 223.255.255.254 2a00::1 2001:200::1 \
        ::ffff:11.0.0.1 64:ff9b::11.0.0.1";

    #[test]
    fn by_default_only_global_addresses_are_permitted() {
        check("", "", &Closed::default(), GLOBAL, &[NEVER, LOOPBACK, PRIVATE].join(" "));
    }

    #[test]
    fn allow_opens_private_ranges_and_loopback_only_by_name() {
        let none = Closed::default();
        check("10.1.0.0/16 fd00::/64", "", &none, "10.1.2.3 ::ffff:10.1.2.3 fd00::9", "10.2.0.1 fd01::9");
        check("0.0.0.0/0 ::/0 169.254.0.0/16", "", &none, PRIVATE, &[NEVER, LOOPBACK].join(" "));
        check("127.0.0.0/8 ::1/128", "", &none, LOOPBACK, &[NEVER, PRIVATE].join(" "));
    }

    #[test]
    fn deny_wins_in_every_form() {
        let refused = "11.0.0.1 ::ffff:11.0.0.1 64:ff9b::11.0.0.1 2a00::1 10.9.0.1";
        check("10.0.0.0/8", "11.0.0.0/24 2a00::/32 10.9.0.0/16", &Closed::default(), "11.0.1.1 10.8.0.1", refused);
    }

    #[test]
    fn the_machines_own_subnets_are_private_even_with_global_addresses() {
        let mut closed = Closed::default();
        closed.add_own(each("11.0.0.6/24 2a00::6/64"));
        check("", "", &closed, "11.0.1.7 2a00:1::7", "11.0.0.7 ::ffff:11.0.0.7 64:ff9b::11.0.0.7 2a00::7");
        check("11.0.0.0/29", "", &closed, "11.0.0.7", "11.0.0.6 11.0.0.8");
    }

    #[test]
    fn nothing_opens_a_device_or_this_machine() {
        let mut closed = Closed::default();
        closed.add_devices(each("10.0.0.5 ::ffff:11.0.0.5 2a00::5 127.0.0.5"));
        closed.add_own(each("127.0.0.1/8 10.0.0.6/24 11.0.0.6/32"));
        let refused = "10.0.0.5 11.0.0.5 64:ff9b::11.0.0.5 2a00::5 127.0.0.5 10.0.0.6 11.0.0.6 ::ffff:11.0.0.6";
        check("10.0.0.0/8 10.0.0.5/32 127.0.0.0/8", "", &closed, "10.0.0.7 11.0.0.7 127.0.0.1", refused);
        closed.is_incomplete = true;
        check("10.0.0.0/8", "", &closed, "11.0.0.7", "10.0.0.7");
    }
}
