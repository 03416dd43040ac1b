//! Turns a webhook's host into the addresses that may be connected to. The HTTP client has no other resolver, so what
//! is checked is what is used.

use super::guard::Closed;
use crate::engine::Engine;
use crate::provisioning;
use futures_util::{StreamExt, stream};
use if_addrs::{IfAddr, Interface};
use ipnet::IpNet;
use reqwest::dns::{Addrs, Name, Resolve, Resolving};
use std::collections::BTreeMap;
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::time::{Duration, Instant};
use tokio::sync::Mutex;

const DEVICE_NAMES_LAST: Duration = Duration::from_secs(60);
const LOOKUPS_AT_ONCE: usize = 16;

/// The text is for a tenant, so it names no address, and does not tell a device from any other closed address.
#[derive(Debug, thiserror::Error)]
pub(super) enum Unreachable {
    #[error("the webhook's host has no address; check its spelling")]
    Unknown,
    #[error(
        "a webhook cannot lead to a private address or to the site's own networks; use a public one, or ask an \
         operator to add the range to `allow` under [webhooks]"
    )]
    Closed,
    #[error("the site cannot list its own addresses ({0}), so it sends no webhooks; tell an operator")]
    Interfaces(std::io::Error),
}

/// An address stands for itself, and is not looked up.
async fn look_up(host: &str) -> Vec<IpAddr> {
    let found = tokio::net::lookup_host((host.trim_matches(['[', ']']), 0)).await;
    found.into_iter().flatten().map(|found| found.ip().to_canonical()).collect()
}

/// With the interface's own address in it.
fn subnet(interface: &Interface) -> IpNet {
    let prefix_len = match &interface.addr {
        IfAddr::V4(address) => address.prefixlen,
        IfAddr::V6(address) => address.prefixlen,
    };
    IpNet::new_assert(interface.ip(), prefix_len)
}

struct Device {
    asked: Instant,
    addresses: Vec<IpAddr>,
}

#[derive(Clone)]
pub(super) struct Resolver {
    engine: Engine,
    devices: Arc<Mutex<BTreeMap<String, Device>>>,
}

impl Resolver {
    pub(super) fn new(engine: Engine) -> Self {
        Self { engine, devices: Arc::default() }
    }

    /// Never empty.
    pub(super) async fn permitted(&self, host: &str) -> Result<Vec<IpAddr>, Unreachable> {
        let mut addresses = look_up(host).await;
        if addresses.is_empty() {
            return Err(Unreachable::Unknown);
        }
        let mut closed = self.devices().await;
        closed.add_own(if_addrs::get_if_addrs().map_err(Unreachable::Interfaces)?.iter().map(subnet));
        addresses.retain(|address| self.engine.world.config.webhooks.permits(*address, &closed));
        if addresses.is_empty() { Err(Unreachable::Closed) } else { Ok(addresses) }
    }

    /// Each answer is kept as it comes, so a caller that times out has not asked in vain. A name that stops resolving
    /// keeps its last addresses.
    async fn devices(&self) -> Closed {
        let mut known = self.devices.lock().await;
        let hosts = provisioning::devices(&self.engine.snapshot());
        known.retain(|host, _| hosts.binary_search(host).is_ok());
        let is_stale = |host: &String| known.get(host).is_none_or(|device| device.asked.elapsed() > DEVICE_NAMES_LAST);
        let stale: Vec<_> = hosts.into_iter().filter(is_stale).collect();
        let ask = |host: String| async move { (look_up(&host).await, host) };
        let mut answers = stream::iter(stale).map(ask).buffer_unordered(LOOKUPS_AT_ONCE);
        while let Some((mut addresses, host)) = answers.next().await {
            match known.remove(&host) {
                Some(last) if addresses.is_empty() => addresses = last.addresses,
                None if addresses.is_empty() => tracing::warn!(
                    "the device {host:?} has no address, so webhooks reach no private range; make the name resolve, \
                     or correct it"
                ),
                _ => {}
            }
            known.insert(host, Device { asked: Instant::now(), addresses });
        }
        let mut closed = Closed::default();
        closed.add_devices(known.values().flat_map(|device| device.addresses.iter().copied()));
        closed.is_incomplete = known.values().any(|device| device.addresses.is_empty());
        closed
    }
}

impl Resolve for Resolver {
    fn resolve(&self, name: Name) -> Resolving {
        let resolver = self.clone();
        Box::pin(async move {
            let addresses = resolver.permitted(name.as_str()).await?;
            Ok(Box::new(addresses.into_iter().map(|address| SocketAddr::new(address, 0))) as Addrs)
        })
    }
}
