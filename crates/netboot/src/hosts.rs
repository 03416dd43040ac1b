//! The table of machines that a server answers.

use std::collections::HashMap;
use std::fmt;
use std::net::Ipv4Addr;
use std::str::FromStr;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Mac(pub [u8; 6]);

#[derive(Debug, thiserror::Error)]
#[error("{0:?} is not a MAC address; write it like 52:54:00:00:00:01")]
pub struct BadMac(String);

impl FromStr for Mac {
    type Err = BadMac;

    fn from_str(text: &str) -> Result<Self, BadMac> {
        let octet = |part: &str| {
            let is_hex_pair = part.len() == 2 && part.bytes().all(|digit| digit.is_ascii_hexdigit());
            u8::from_str_radix(part, 16).ok().filter(|_| is_hex_pair)
        };
        let octets: Option<Vec<u8>> = text.split(':').map(octet).collect();
        octets.and_then(|octets| octets.try_into().ok()).map(Mac).ok_or_else(|| BadMac(text.to_owned()))
    }
}

impl fmt::Display for Mac {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.map(|octet| format!("{octet:02x}")).join(":"))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Milestone {
    AskedForAddress,
    FetchedScript,
}

pub struct Host {
    pub mac: Mac,
    pub address: Ipv4Addr,
    pub name: String,
    /// The one decision behind every boot path: without a script, the host gets its address and nothing else.
    pub script: Option<String>,
    /// Called each time, on the server's task, so it must not block.
    pub on_milestone: Box<dyn Fn(Milestone) + Send + Sync>,
}

#[derive(Debug, thiserror::Error)]
#[error("{holder} still has that MAC or IP address in this network")]
pub struct AddressTaken {
    holder: String,
}

/// Shared between a server and whoever fills it. A change applies from the next packet.
#[derive(Clone, Default)]
pub struct Hosts(Arc<Mutex<Table>>);

#[derive(Default)]
struct Table {
    by_mac: HashMap<Mac, Arc<Host>>,
    by_address: HashMap<Ipv4Addr, Arc<Host>>,
}

impl Table {
    fn insert(&mut self, host: Host) {
        let host = Arc::new(host);
        self.by_mac.insert(host.mac, host.clone());
        self.by_address.insert(host.address, host);
    }
}

impl Hosts {
    pub fn add(&self, host: Host) -> Result<(), AddressTaken> {
        let mut table = self.table();
        if let Some(holder) = table.by_mac.get(&host.mac).or(table.by_address.get(&host.address)) {
            return Err(AddressTaken { holder: holder.name.clone() });
        }
        table.insert(host);
        Ok(())
    }

    /// Replaces the host that has the same MAC and IP address, if there is one, with no gap in service.
    pub fn update(&self, host: Host) {
        let mut table = self.table();
        if table.by_mac.get(&host.mac).is_some_and(|known| known.address == host.address) {
            table.insert(host);
        }
    }

    pub fn remove(&self, mac: Mac) {
        let mut table = self.table();
        if let Some(host) = table.by_mac.remove(&mac) {
            table.by_address.remove(&host.address);
        }
    }

    pub(crate) fn with_mac(&self, mac: Mac) -> Option<Arc<Host>> {
        self.table().by_mac.get(&mac).cloned()
    }

    pub(crate) fn with_address(&self, address: Ipv4Addr) -> Option<Arc<Host>> {
        self.table().by_address.get(&address).cloned()
    }

    fn table(&self) -> MutexGuard<'_, Table> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

#[cfg(test)]
pub(crate) mod tests {
    use super::*;
    use std::sync::mpsc::{Receiver, channel};

    pub(crate) const MAC: Mac = Mac([0x52, 0x54, 0, 0, 0, 0x0a]);

    fn host(mac: Mac, address: Ipv4Addr) -> Host {
        Host { mac, address, name: "n1".into(), script: None, on_milestone: Box::new(drop) }
    }

    /// A table of one host, and the milestones that it reaches.
    pub(crate) fn one_host(address: Ipv4Addr, script: Option<&str>) -> (Hosts, Receiver<Milestone>) {
        let (sender, milestones) = channel();
        let on_milestone = Box::new(move |milestone| _ = sender.send(milestone));
        let hosts = Hosts::default();
        hosts.add(Host { script: script.map(String::from), on_milestone, ..host(MAC, address) }).unwrap();
        (hosts, milestones)
    }

    #[test]
    fn macs_are_six_hex_pairs() {
        assert_eq!("52:54:00:00:00:0A".parse::<Mac>().unwrap(), MAC);
        assert_eq!(MAC.to_string(), "52:54:00:00:00:0a");
        for bad in ["", "52:54:00:00:00", "52:54:00:00:00:0a:0b", "52:54:00:00:00:+a", "52:54:00:00:00:a"] {
            assert!(bad.parse::<Mac>().is_err(), "{bad}");
        }
    }

    #[test]
    fn an_address_has_one_holder() {
        let (first, second, other) = (Ipv4Addr::new(192, 0, 2, 10), Ipv4Addr::new(192, 0, 2, 11), Mac([2; 6]));
        let (hosts, _) = one_host(first, None);
        assert!(hosts.add(host(other, first)).is_err() && hosts.add(host(MAC, second)).is_err());
        hosts.update(host(other, first));
        assert_eq!(hosts.with_address(first).unwrap().mac, MAC);
        hosts.update(Host { name: "renamed".into(), ..host(MAC, first) });
        assert_eq!(hosts.with_mac(MAC).unwrap().name, "renamed");
        hosts.remove(MAC);
        assert!(hosts.with_mac(MAC).is_none());
        hosts.add(host(other, first)).unwrap();
    }
}
