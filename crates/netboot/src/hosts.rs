//! The table of machines that a server answers.

use crate::boot::{Boot, Start};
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
    /// `None` answers every card that no other host has. A table has at most one such host.
    pub mac: Option<Mac>,
    pub address: Ipv4Addr,
    pub name: String,
    pub boot: Boot,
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
    addresses: HashMap<Option<Mac>, Ipv4Addr>,
    by_address: HashMap<Ipv4Addr, (Arc<Host>, Arc<Start>)>,
}

impl Hosts {
    pub fn add(&self, host: Host) -> Result<(), AddressTaken> {
        let mut table = self.table();
        let address = table.addresses.get(&host.mac).unwrap_or(&host.address);
        if let Some((holder, _)) = table.by_address.get(address) {
            return Err(AddressTaken { holder: holder.name.clone() });
        }
        table.addresses.insert(host.mac, host.address);
        table.by_address.insert(host.address, (Arc::new(host), Arc::default()));
        Ok(())
    }

    /// Replaces the host that has the same MAC and IP address, if there is one, with no gap in service.
    pub fn update(&self, host: Host) {
        if let Some((known, _)) = self.table().by_address.get_mut(&host.address)
            && known.mac == host.mac
        {
            *known = Arc::new(host);
        }
    }

    pub fn remove(&self, address: Ipv4Addr) {
        let mut table = self.table();
        if let Some((host, start)) = table.by_address.remove(&address) {
            table.addresses.remove(&host.mac);
            start.end();
        }
    }

    pub(crate) fn with_mac(&self, mac: Mac) -> Option<Arc<Host>> {
        let table = self.table();
        let address = table.addresses.get(&Some(mac)).or(table.addresses.get(&None))?;
        table.by_address.get(address).map(|(host, _)| host.clone())
    }

    pub(crate) fn with_address(&self, address: Ipv4Addr) -> Option<(Arc<Host>, Arc<Start>)> {
        self.table().by_address.get(&address).cloned()
    }

    /// False once the host is removed, even if its address has passed to another.
    pub(crate) fn still_has(&self, address: Ipv4Addr, start: &Arc<Start>) -> bool {
        self.table().by_address.get(&address).is_some_and(|(_, current)| Arc::ptr_eq(current, start))
    }

    pub(crate) fn end_starts_given_up(&self) {
        self.table().by_address.values().for_each(|(_, start)| start.end_if_idle_at(tokio::time::Instant::now()));
    }

    fn table(&self) -> MutexGuard<'_, Table> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

#[cfg(test)]
pub(crate) mod tests {
    use super::*;
    use crate::{Linux, LinuxSource};
    use std::sync::atomic::{AtomicUsize, Ordering};
    use std::sync::mpsc::{Receiver, channel};

    pub(crate) const MAC: Mac = Mac([0x52, 0x54, 0, 0, 0, 0x0a]);

    fn host(mac: Mac, address: Ipv4Addr) -> Host {
        Host { mac: Some(mac), address, name: "n1".into(), boot: Boot::Nothing, on_milestone: Box::new(drop) }
    }

    /// A table of one host, and the milestones that it reaches.
    pub(crate) fn one_host(address: Ipv4Addr, script: Option<&str>) -> (Hosts, Receiver<Milestone>) {
        one_host_with(address, script.map_or(Boot::Nothing, |script| Boot::San(script.into())))
    }

    pub(crate) fn one_host_with(address: Ipv4Addr, boot: Boot) -> (Hosts, Receiver<Milestone>) {
        let (sender, milestones) = channel();
        let on_milestone = Box::new(move |milestone| _ = sender.send(milestone));
        let hosts = Hosts::default();
        hosts.add(Host { boot, on_milestone, ..host(MAC, address) }).unwrap();
        (hosts, milestones)
    }

    /// A host whose source gives the kernels `kernel 1`, `kernel 2` and so on.
    pub(crate) fn linux_host(address: Ipv4Addr, initrd: Vec<u8>, command_line: &str) -> Hosts {
        let (starts, initrd, line) = (AtomicUsize::new(1), bytes::Bytes::from(initrd), command_line.to_owned());
        let source: LinuxSource = Arc::new(move |_| {
            let kernel = format!("kernel {}", starts.fetch_add(1, Ordering::Relaxed)).into();
            let linux = Linux { kernel, initrd: initrd.clone(), command_line: line.clone(), nic_argument: None };
            Box::pin(async { Some(Arc::new(linux)) })
        });
        one_host_with(address, Boot::Linux { source, firmware: None }).0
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
        assert_eq!(hosts.with_address(first).unwrap().0.mac, Some(MAC));
        hosts.update(Host { name: "renamed".into(), ..host(MAC, first) });
        assert_eq!(hosts.with_mac(MAC).unwrap().name, "renamed");
        hosts.remove(first);
        assert!(hosts.with_mac(MAC).is_none());
        hosts.add(host(other, first)).unwrap();
    }

    #[test]
    fn one_host_answers_for_unknown_cards() {
        let [known, any, third] = [10, 11, 12].map(|last| Ipv4Addr::new(192, 0, 2, last));
        let (hosts, _) = one_host(known, None);
        hosts.add(Host { mac: None, ..host(MAC, any) }).unwrap();
        assert!(hosts.add(Host { mac: None, ..host(MAC, third) }).is_err());
        assert_eq!([MAC, Mac([2; 6])].map(|mac| hosts.with_mac(mac).unwrap().address), [known, any]);
        hosts.remove(any);
        assert!(hosts.with_mac(Mac([2; 6])).is_none());
    }
}
