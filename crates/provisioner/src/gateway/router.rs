//! The gateway's namespace: its uplink, its links to the legs, and the plan in force there.

use super::plan::Plan;
use super::ranges::Ranges;
use super::sets::{self, link_name};
use super::{Wanted, conntrack, relay};
use crate::legs::tools::{IP, NFT, links_of_type, set_sysctl};
use crate::legs::wiring::{INTERFACE, NAMESPACE_PATH, announcement, delete_link};
use crate::legs::{LegError, Legs, Namespace};
use crate::{GatewayConfig, Uplink, blocking};
use ipnet::Ipv4Net;
use rackshare_api::provisioning::BOOT_SERVER;
use rackshare_netboot::Mac;
use std::collections::BTreeMap;
use std::io;
use std::net::Ipv4Addr;
use std::sync::Arc;
use tokio::task::JoinSet;

/// A leg's end of its link to the gateway.
const TO_GATEWAY: &str = "gateway";
/// Without ARP a frame is addressed to its sender, so with this at both ends a link needs no address of its own.
const LINK_MAC: &str = "02:52:53:01:00:00";

#[derive(Debug, thiserror::Error)]
pub(super) enum RouterError {
    #[error("{program} failed ({message}); check the [provisioner.gateway] table of the configuration")]
    Failed { program: &'static str, message: String },
    #[error(transparent)]
    Leg(LegError),
    #[error("cannot serve DNS and NTP in a boot network: {0}")]
    Relay(io::Error),
    #[error("cannot end connections: {0}; the kernel needs the nf_conntrack_netlink module")]
    Conntrack(io::Error),
}

impl From<LegError> for RouterError {
    fn from(error: LegError) -> Self {
        match error {
            LegError::Failed { program, message } => Self::Failed { program, message },
            error => Self::Leg(error),
        }
    }
}

pub(super) struct Router {
    config: Arc<GatewayConfig>,
    legs: Arc<Legs>,
    /// Set from the start of building to the end of dismantling, so that a half-made router is removed too.
    namespace: Option<Namespace>,
    /// Set while the router is whole.
    plan: Option<Arc<Plan>>,
    links: BTreeMap<u16, Link>,
}

struct Link {
    leg: Namespace,
    relays: JoinSet<()>,
}

impl Router {
    pub(super) fn new(config: GatewayConfig, legs: Arc<Legs>) -> Self {
        Self { config: Arc::new(config), legs, namespace: None, plan: None, links: BTreeMap::new() }
    }

    /// After a failure, the caller must [`dismantle`](Self::dismantle).
    pub(super) async fn converge(&mut self, wanted: &Wanted) -> Result<(), RouterError> {
        let (namespace, old) = match self.namespace.clone().zip(self.plan.clone()) {
            Some(whole) => whole,
            None => (self.build().await?, Arc::default()),
        };
        let claims: Vec<_> = wanted.nodes.values().map(|(claim, _)| claim).collect();
        let host = blocking(local_addresses).await?;
        let plan = Arc::new(Plan::new(&self.config, &claims, &wanted.devices, &host));
        plan.refusals.difference(&old.refusals).for_each(|refusal| tracing::warn!("{refusal}"));

        // The sets name each node's link, so what passes never depends on how far the rest has come.
        if plan != old {
            let (old, plan, address) = (old.clone(), plan.clone(), self.config.address.addr());
            inside(&namespace, move || {
                NFT.run_script(&["--file", "-"], &sets::change(&old, &plan))?;
                // The sets have cut these already. Left in the table, they would catch new connections' packets.
                conntrack::retain(|flow| plan.keeps(flow, address)).map_err(RouterError::Conntrack)?;
                Ok(())
            })
            .await?;
        }
        let legs = wanted.nodes.values().map(|(claim, leg)| (claim.vlan, leg)).collect();
        let renewed = self.relink(&namespace, legs).await?;
        let script = routes(&old, &plan, |vlan| renewed.contains(&vlan) || !self.links.contains_key(&vlan));
        if !script.is_empty() {
            // A public address may have been at another provisioner's gateway.
            let gained = plan.public.keys().any(|address| !old.public.contains_key(address));
            let script = move || Ok::<_, LegError>(if gained { script + &announcement()? } else { script });
            inside(&namespace, move || Ok(IP.run_script(&["-batch", "-"], &script()?)?)).await?;
        }
        self.plan = Some(plan);
        Ok(())
    }

    /// Stops forwarding before anything else can fail. Harmless to repeat.
    pub(super) async fn dismantle(&mut self) -> Result<(), RouterError> {
        self.plan = None;
        let links = std::mem::take(&mut self.links);
        let Some(namespace) = &self.namespace else { return Ok(()) };
        inside(namespace, || Ok(set_sysctl("ipv4/ip_forward", "0")?)).await?;
        for mut link in links.into_values() {
            link.relays.shutdown().await;
        }
        let delete = |kind| links_of_type(kind)?.iter().try_for_each(|link| delete_link(link));
        inside(namespace, move || Ok(["macvlan", "veth"].into_iter().try_for_each(delete)?)).await?;
        if let Uplink::Vlan(vlan) = self.config.uplink {
            self.legs.wiring.unplug(namespace, vlan).await?;
        }
        self.namespace = None;
        Ok(())
    }

    /// The rules are in place before the first interface is.
    async fn build(&mut self) -> Result<Namespace, RouterError> {
        self.dismantle().await?;
        self.legs.sweep().await?;
        let namespace = self.namespace.insert(Namespace::new().await.map_err(LegError::Namespace)?).clone();
        let (address, next_hop) = (self.config.address, self.config.next_hop);
        inside(&namespace, move || {
            NFT.run_script(&["--file", "-"], &sets::rules(address.addr()))?;
            for (name, value) in [
                ("ipv6/conf/default/disable_ipv6", "1"),
                ("ipv4/ip_forward", "1"),
                ("ipv4/conf/all/accept_redirects", "0"),
                ("ipv4/conf/all/accept_source_route", "0"),
                // A connection that was cut must not be picked up again in mid-stream.
                ("netfilter/nf_conntrack_tcp_loose", "0"),
            ] {
                set_sysctl(name, value)?;
            }
            Ok(())
        })
        .await?;
        match self.config.uplink.clone() {
            Uplink::Vlan(vlan) => self.legs.wiring.plug(&namespace, vlan, address).await?,
            Uplink::Interface(parent) => plug_macvlan(&namespace, parent, address).await?,
        }
        inside(&namespace, move || Ok(IP.run(&["route", "add", "default", "via", &next_hop.to_string()])?)).await?;
        tracing::info!(%address, "the gateway has its uplink");
        Ok(namespace)
    }

    /// Returns the VLANs whose links are new.
    async fn relink(&mut self, gateway: &Namespace, legs: BTreeMap<u16, &Namespace>) -> Result<Vec<u16>, RouterError> {
        let stale: Vec<_> = self.links.extract_if(.., |vlan, link| legs.get(vlan) != Some(&&link.leg)).collect();
        for (vlan, mut link) in stale {
            link.relays.shutdown().await;
            inside(gateway, move || Ok(delete_link(&link_name(vlan))?)).await?;
        }
        let new: Vec<_> = legs.keys().copied().filter(|vlan| !self.links.contains_key(vlan)).collect();
        for vlan in &new {
            self.links.insert(*vlan, link(self.config.clone(), gateway.clone(), *vlan, legs[vlan].clone()).await?);
        }
        Ok(new)
    }
}

async fn inside<T: Send + 'static>(
    namespace: &Namespace,
    job: impl FnOnce() -> Result<T, RouterError> + Send + 'static,
) -> Result<T, RouterError> {
    namespace.enter(job).await.map_err(LegError::Namespace)?
}

async fn plug_macvlan(gateway: &Namespace, parent: String, address: Ipv4Net) -> Result<(), RouterError> {
    // The same on every run, so that the next hop's ARP cache stays right across a restart.
    let [a, b, c, d] = address.addr().octets();
    let (mac, descriptor) =
        (Mac([0x06, b'R', a, b, c, d]).to_string(), gateway.descriptor().map_err(LegError::Namespace)?);
    blocking(move || {
        let link = ["link", "add", "link", &parent, "name", INTERFACE, "address", &mac, "netns", NAMESPACE_PATH];
        IP.run_with_input(&[&link[..], &["type", "macvlan", "mode", "private"]].concat(), descriptor.into())
    })
    .await?;
    let script = format!("address add {address} dev {INTERFACE}\nlink set dev {INTERFACE} up\n");
    inside(gateway, move || Ok(IP.run_script(&["-batch", "-"], &script)?)).await
}

async fn link(config: Arc<GatewayConfig>, gateway: Namespace, vlan: u16, leg: Namespace) -> Result<Link, RouterError> {
    let descriptor = leg.descriptor().map_err(LegError::Namespace)?;
    inside(&gateway, move || {
        let near = ["link", "add", "name", &link_name(vlan), "address", LINK_MAC, "arp", "off", "up", "type", "veth"];
        let far = ["peer", "name", TO_GATEWAY, "address", LINK_MAC, "netns", NAMESPACE_PATH];
        Ok(IP.run_with_input(&[&near[..], &far].concat(), descriptor.into())?)
    })
    .await?;
    let relays = inside(&leg, move || {
        set_sysctl(&format!("ipv6/conf/{TO_GATEWAY}/disable_ipv6"), "1")?;
        set_sysctl("ipv4/ip_forward", "1")?;
        let via = config.address.addr();
        let script =
            format!("link set dev {TO_GATEWAY} arp off up\nroute add default via {via} dev {TO_GATEWAY} onlink\n");
        IP.run_script(&["-batch", "-"], &script)?;
        relay::start(&config, &gateway).map_err(RouterError::Relay)
    });
    let relays = relays.await?;
    Ok(Link { leg, relays })
}

/// The `ip` commands that lead from one plan to the next. A link that was removed took its routes with it.
fn routes(old: &Plan, new: &Plan, was_removed: impl Fn(u16) -> bool) -> String {
    let routed = |plan: &Plan, address: &Ipv4Addr| plan.nodes.get(address).map(|node| node.vlan);
    let mut script = String::new();
    for (address, node) in &old.nodes {
        if routed(new, address).is_none() && !was_removed(node.vlan) {
            script += &format!("route delete {address}\n");
        }
    }
    for (address, node) in &new.nodes {
        if routed(old, address) != Some(node.vlan) || was_removed(node.vlan) {
            script += &format!("route replace {address} via {BOOT_SERVER} dev {} onlink\n", link_name(node.vlan));
        }
    }
    // Holding a public address makes the gateway answer ARP for it.
    for (verb, from, to) in [("delete", old, new), ("add", new, old)] {
        for address in from.public.keys().filter(|address| !to.public.contains_key(address)) {
            script += &format!("address {verb} {address}/32 dev {INTERFACE}\n");
        }
    }
    script
}

/// Those of the calling thread's namespace.
fn local_addresses() -> Result<Ranges, LegError> {
    let routes = IP.run(&["-4", "route", "show", "table", "all", "type", "local"])?;
    let network = |word: &str| word.parse().ok().or_else(|| word.parse::<Ipv4Addr>().ok().map(Ipv4Net::from));
    Ok(Ranges::of_networks(routes.lines().filter_map(|line| line.split(' ').find_map(network))))
}
