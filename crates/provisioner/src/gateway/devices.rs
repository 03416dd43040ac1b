//! The addresses of the site's BMCs and switches. A name goes to the host's resolver, and nowhere else.

use super::Wanted;
use crate::retry::{LOCAL_DELAY, Retry};
use std::collections::{BTreeMap, BTreeSet};
use std::convert::Infallible;
use std::net::{IpAddr, Ipv4Addr};
use std::time::Duration;
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio::time::sleep;

const REFRESH: Duration = Duration::from_secs(60);
const LOOKUPS_AT_ONCE: usize = 16;

/// Each host's addresses, once they are known. The whole is `None` until the site has sent the list.
#[derive(Clone, Default)]
pub(super) struct Devices(Option<BTreeMap<String, Option<BTreeSet<Ipv4Addr>>>>);

impl Devices {
    pub(super) fn replace(&mut self, hosts: Vec<String>) {
        let mut old = self.0.take().unwrap_or_default();
        let entry = |host: String| {
            let addresses = literal(&host).map(|address| only_ipv4([address])).or_else(|| old.remove(&host)?);
            (host, addresses)
        };
        self.0 = Some(BTreeSet::from_iter(hosts).into_iter().map(entry).collect());
    }

    /// `None` while any is unknown.
    pub(super) fn addresses(&self) -> Option<BTreeSet<Ipv4Addr>> {
        let known: Option<Vec<_>> = self.0.as_ref()?.values().map(Option::as_ref).collect();
        Some(known?.into_iter().flatten().copied().collect())
    }

    fn names(&self) -> impl Iterator<Item = &String> {
        self.0.iter().flat_map(BTreeMap::keys).filter(|host| literal(host).is_none())
    }

    fn unresolved(&self) -> impl Iterator<Item = &String> {
        self.0.iter().flatten().filter(|(_, addresses)| addresses.is_none()).map(|(name, _)| name)
    }

    /// Whether that was news.
    fn learn(&mut self, name: &str, addresses: BTreeSet<Ipv4Addr>) -> bool {
        let entry = self.0.as_mut().and_then(|hosts| hosts.get_mut(name));
        entry.is_some_and(|entry| entry.replace(addresses) != *entry)
    }
}

fn literal(host: &str) -> Option<IpAddr> {
    host.trim_matches(['[', ']']).parse().ok()
}

/// The gateway forwards no IPv6.
fn only_ipv4(addresses: impl IntoIterator<Item = IpAddr>) -> BTreeSet<Ipv4Addr> {
    let ipv4 = |address: IpAddr| if let IpAddr::V4(address) = address.to_canonical() { Some(address) } else { None };
    addresses.into_iter().filter_map(ipv4).collect()
}

pub(super) async fn keep_resolved(wanted: watch::Sender<Wanted>) -> Infallible {
    tokio::select! {
        never = resolve_new(&wanted) => never,
        never = refresh(&wanted) => never,
    }
}

async fn resolve_new(wanted: &watch::Sender<Wanted>) -> Infallible {
    let (mut changes, mut retry) = (wanted.subscribe(), Retry::new("let anything through the gateway", LOCAL_DELAY));
    loop {
        let names = changes.borrow_and_update().devices.unresolved().cloned().collect();
        if let Some(name) = resolve(names, wanted).await {
            retry.failed(&format!("the device {name:?} has no address to block; make the name resolve, or correct it"));
            retry.pause().await;
        } else {
            retry.succeeded();
            // Fails only without a sender, and `wanted` is one.
            _ = changes.changed().await;
        }
    }
}

/// A name that stops resolving keeps its last addresses.
async fn refresh(wanted: &watch::Sender<Wanted>) -> Infallible {
    loop {
        sleep(REFRESH).await;
        let names = wanted.borrow().devices.names().cloned().collect();
        resolve(names, wanted).await;
    }
}

/// Returns the first name that did not resolve.
async fn resolve(names: Vec<String>, wanted: &watch::Sender<Wanted>) -> Option<String> {
    let look_up = async |name: String| {
        let found = tokio::net::lookup_host((name.as_str(), 0)).await.map(|found| only_ipv4(found.map(|at| at.ip())));
        (name, found)
    };
    let mut failed = BTreeSet::new();
    for names in names.chunks(LOOKUPS_AT_ONCE) {
        for (name, found) in names.iter().cloned().map(look_up).collect::<JoinSet<_>>().join_all().await {
            match found {
                Ok(addresses) => _ = wanted.send_if_modified(|wanted| wanted.devices.learn(&name, addresses)),
                Err(_) => _ = failed.insert(name),
            }
        }
    }
    failed.pop_first()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_list_is_known_only_when_every_name_is() {
        let (mut devices, at) = (Devices::default(), |last| Ipv4Addr::new(192, 0, 2, last));
        assert_eq!(devices.addresses(), None);
        let hosts = ["192.0.2.1", "[2001:db8::1]", "::ffff:192.0.2.2", "bmc", "bmc"].map(String::from).to_vec();
        devices.replace(hosts.clone());
        assert_eq!(devices.addresses(), None);
        assert!(devices.learn("bmc", [at(3)].into()) && !devices.learn("bmc", [at(3)].into()));
        devices.replace(hosts);
        assert_eq!(devices.addresses(), Some([at(1), at(2), at(3)].into()));
    }
}
