//! The addresses of the site's BMCs and switches. A name goes to the host's resolver, and nowhere else.

use super::Wanted;
use crate::blocking;
use crate::retry::{LOCAL_DELAY, Retry};
use std::collections::{BTreeMap, BTreeSet};
use std::convert::Infallible;
use std::io;
use std::net::{IpAddr, Ipv4Addr};
use std::path::{Path, PathBuf};
use std::time::Duration;
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio::time::sleep;

const REFRESH: Duration = Duration::from_secs(60);
const LOOKUPS_AT_ONCE: usize = 16;

type Addresses = BTreeSet<Ipv4Addr>;

#[derive(Clone, Default)]
pub(super) struct Devices {
    /// Those that are given by address. `None` until the site has sent the list.
    literals: Option<Addresses>,
    /// Each name, and whether its last lookup in this run succeeded.
    names: BTreeMap<String, bool>,
    /// What each name last resolved to, in this run or an earlier one.
    found: BTreeMap<String, Addresses>,
}

impl Devices {
    /// Without the file, the names only count as never resolved.
    pub(super) fn recall(file: &Path) -> Self {
        let found = std::fs::read(file).ok().and_then(|json| serde_json::from_slice(&json).ok());
        Self { found: found.unwrap_or_default(), ..Self::default() }
    }

    pub(super) fn replace(&mut self, hosts: Vec<String>) {
        self.literals = Some(only_ipv4(hosts.iter().filter_map(|host| literal(host))));
        let names = hosts.into_iter().filter(|host| literal(host).is_none());
        self.names = names.map(|name| (name.clone(), self.names.get(&name) == Some(&true))).collect();
        self.found.retain(|name, _| self.names.contains_key(name));
    }

    pub(super) fn is_listed(&self) -> bool {
        self.literals.is_some()
    }

    pub(super) fn are_all_located(&self) -> bool {
        self.names.keys().all(|name| self.found.contains_key(name))
    }

    pub(super) fn addresses(&self) -> impl Iterator<Item = Ipv4Addr> {
        self.literals.iter().chain(self.found.values()).flatten().copied()
    }

    fn unresolved(&self) -> impl Iterator<Item = &String> {
        self.names.iter().filter(|(_, resolves)| !**resolves).map(|(name, _)| name)
    }

    /// Takes a lookup's result, and says whether that was news. A name that fails keeps its last addresses.
    fn learn(&mut self, name: &str, addresses: Option<Addresses>) -> bool {
        let Some(resolves) = self.names.get_mut(name) else { return false };
        let has_turned = std::mem::replace(resolves, addresses.is_some()) != addresses.is_some();
        let has_moved = addresses.is_some_and(|new| self.found.insert(name.into(), new.clone()) != Some(new));
        has_turned || has_moved
    }

    fn complaint(&self) -> Option<String> {
        let lost = self.unresolved().find(|name| !self.found.contains_key(*name));
        let effect = match lost {
            Some(_) => "has no address to block, so the gateway's `allow` opens only single addresses",
            None => "no longer resolves, so the gateway blocks its last addresses",
        };
        let name = lost.or_else(|| self.unresolved().next())?;
        Some(format!("{name:?} {effect}; make the name resolve, or correct it"))
    }
}

fn literal(host: &str) -> Option<IpAddr> {
    host.trim_matches(['[', ']']).parse().ok()
}

/// The gateway forwards no IPv6.
fn only_ipv4(addresses: impl IntoIterator<Item = IpAddr>) -> Addresses {
    let ipv4 = |address: IpAddr| if let IpAddr::V4(address) = address.to_canonical() { Some(address) } else { None };
    addresses.into_iter().filter_map(ipv4).collect()
}

pub(super) async fn keep_resolved(wanted: watch::Sender<Wanted>, file: PathBuf) -> Infallible {
    tokio::select! {
        never = resolve_missing(&wanted) => never,
        never = refresh(&wanted) => never,
        never = remember(&wanted, file) => never,
    }
}

async fn resolve_missing(wanted: &watch::Sender<Wanted>) -> Infallible {
    let (mut changes, mut retry) = (wanted.subscribe(), Retry::new("find every BMC and switch", LOCAL_DELAY));
    loop {
        let names = changes.borrow_and_update().devices.unresolved().cloned().collect();
        let complaint = if resolve(names, wanted).await { None } else { wanted.borrow().devices.complaint() };
        if let Some(complaint) = complaint {
            retry.failed(&complaint);
            retry.pause().await;
        } else {
            retry.succeeded();
            // Fails only without a sender, and `wanted` is one.
            _ = changes.changed().await;
        }
    }
}

async fn refresh(wanted: &watch::Sender<Wanted>) -> Infallible {
    loop {
        sleep(REFRESH).await;
        let names = wanted.borrow().devices.names.keys().cloned().collect();
        resolve(names, wanted).await;
    }
}

/// Keeps the addresses for the next run, which may start while the name server is down.
async fn remember(wanted: &watch::Sender<Wanted>, file: PathBuf) -> Infallible {
    let mut changes = wanted.subscribe();
    let mut kept = changes.borrow().devices.found.clone();
    loop {
        _ = changes.wait_for(|wanted| wanted.devices.found != kept).await;
        kept = changes.borrow().devices.found.clone();
        let (found, path) = (kept.clone(), file.clone());
        let write = move || -> io::Result<()> {
            let draft = path.with_extension("new");
            std::fs::write(&draft, serde_json::to_vec(&found)?)?;
            std::fs::rename(draft, path)
        };
        if let Err(error) = blocking(write).await {
            tracing::warn!("cannot keep the devices' addresses in {} for the next start: {error}", file.display());
        }
    }
}

/// Whether all of them resolved.
async fn resolve(names: Vec<String>, wanted: &watch::Sender<Wanted>) -> bool {
    let look_up = async |name: String| {
        let found = tokio::net::lookup_host((name.as_str(), 0)).await.map(|found| only_ipv4(found.map(|at| at.ip())));
        (name, found.ok())
    };
    let mut all_resolved = true;
    for names in names.chunks(LOOKUPS_AT_ONCE) {
        for (name, found) in names.iter().cloned().map(look_up).collect::<JoinSet<_>>().join_all().await {
            all_resolved &= found.is_some();
            wanted.send_if_modified(|wanted| wanted.devices.learn(&name, found));
        }
    }
    all_resolved
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_keeps_its_last_addresses_while_it_is_listed() {
        let (mut devices, at) = (Devices::default(), |last| Ipv4Addr::new(192, 0, 2, last));
        assert!(!devices.is_listed());
        let hosts = ["192.0.2.1", "[2001:db8::1]", "::ffff:192.0.2.2", "bmc", "bmc"].map(String::from).to_vec();
        devices.replace(hosts.clone());
        assert!(devices.is_listed() && !devices.are_all_located());
        assert!(devices.complaint().unwrap().contains("\"bmc\" has no address"));
        assert!(devices.learn("bmc", Some([at(3)].into())) && !devices.learn("bmc", Some([at(3)].into())));
        devices.replace(hosts);
        assert_eq!(devices.complaint(), None);

        assert!(devices.learn("bmc", None) && !devices.learn("bmc", None) && devices.are_all_located());
        assert!(devices.complaint().unwrap().contains("\"bmc\" no longer resolves"));
        assert_eq!(Vec::from_iter(devices.addresses()), [at(1), at(2), at(3)]);
        devices.replace(Vec::new());
        assert_eq!(devices.addresses().count(), 0);
    }
}
