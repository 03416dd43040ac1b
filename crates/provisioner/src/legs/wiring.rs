//! Connects a namespace to a VLAN, and disconnects it.

use super::tools::{ETHTOOL, IP, OVS_VSCTL, links_of_type, set_sysctl};
use super::{LegError, Namespace};
use crate::{LegConfig, blocking};
use ipnet::Ipv4Net;
use rackshare_netboot::Mac;
use std::path::Path;
use uuid::Uuid;

/// A namespace's interface in its VLAN.
pub(crate) const INTERFACE: &str = "rackshare-leg";
/// `ip` is handed the namespace as its standard input.
pub(crate) const NAMESPACE_PATH: &str = "/proc/self/fd/0";

#[derive(Clone)]
pub(crate) struct Wiring {
    pub(super) config: LegConfig,
    /// Marks what this provisioner made, so that it removes nothing else.
    pub(super) provisioner: Uuid,
}

impl Wiring {
    /// After a failure, [`unplug`](Self::unplug) removes what was made.
    pub(crate) async fn plug(&self, namespace: &Namespace, vlan: u16, address: Ipv4Net) -> Result<(), LegError> {
        let (wiring, descriptor) = (self.clone(), namespace.descriptor().map_err(LegError::Namespace)?);
        blocking(move || wiring.create_link(vlan, descriptor)).await?;
        let wiring = self.clone();
        namespace.enter(move || wiring.configure_inside(address)).await.map_err(LegError::Namespace)??;
        let wiring = self.clone();
        blocking(move || wiring.add_port(vlan)).await
    }

    /// Harmless to repeat.
    pub(crate) async fn unplug(&self, namespace: &Namespace, vlan: u16) -> Result<(), LegError> {
        // The kernel would remove the link with the namespace, but only when the last connection has died away.
        let kind = self.link_type();
        let delete = move || links_of_type(kind)?.iter().try_for_each(|link| delete_link(link));
        namespace.enter(delete).await.map_err(LegError::Namespace)??;
        let wiring = self.clone();
        blocking(move || match &wiring.config {
            LegConfig::Ovs { socket, .. } => delete_port(socket.as_deref(), &wiring.port_name(vlan)),
            LegConfig::Trunk { .. } => Ok(()),
        })
        .await
    }

    /// Removes what an earlier run left in the host's namespace. A trunk's legs leave nothing there.
    pub(super) async fn sweep(&self) -> Result<(), LegError> {
        let LegConfig::Ovs { socket, .. } = self.config.clone() else { return Ok(()) };
        let (mark, prefix) = (self.mark(), self.port_prefix());
        blocking(move || {
            let ports = ovs(socket.as_deref(), &["--bare", "--columns=name", "find", "Port", &mark])?;
            ports.split_whitespace().try_for_each(|port| delete_port(socket.as_deref(), port))?;
            let mut stale = links_of_type("veth")?.into_iter().filter(|link| link.starts_with(&prefix));
            stale.try_for_each(|link| delete_link(&link))
        })
        .await
    }

    fn create_link(&self, vlan: u16, namespace: std::fs::File) -> Result<(), LegError> {
        let (mac, port, id) = (self.leg_mac(vlan).to_string(), self.port_name(vlan), vlan.to_string());
        // Born inside the namespace, so the host never has an interface in the VLAN.
        let leg = ["name", INTERFACE, "address", &mac, "netns", NAMESPACE_PATH];
        let arguments = match &self.config {
            LegConfig::Trunk { interface } => {
                [&["link", "add", "link", interface][..], &leg, &["type", "vlan", "id", &id]].concat()
            }
            LegConfig::Ovs { .. } => [&["link", "add", "name", &port, "type", "veth", "peer"][..], &leg].concat(),
        };
        IP.run_with_input(&arguments, namespace.into())?;
        if let LegConfig::Ovs { .. } = self.config {
            // The host's end only carries frames for the switch. With no address, the source check refuses all IPv4.
            set_sysctl(&format!("ipv6/conf/{port}/disable_ipv6"), "1")?;
            set_sysctl(&format!("ipv4/conf/{port}/rp_filter"), "1")?;
            IP.run(&["link", "set", "dev", &port, "arp", "off", "up"])?;
        }
        Ok(())
    }

    fn configure_inside(&self, address: Ipv4Net) -> Result<(), LegError> {
        // Router advertisements need the link-local address at once, and no guest may give the leg another.
        set_sysctl(&format!("ipv6/conf/{INTERFACE}/accept_dad"), "0")?;
        set_sysctl(&format!("ipv6/conf/{INTERFACE}/accept_ra"), "0")?;
        // After a crash, connections to silent guests would keep the namespace, and its VLAN, for minutes.
        set_sysctl("ipv4/tcp_orphan_retries", "2")?;
        if let LegConfig::Ovs { .. } = self.config {
            // The userspace datapath forwards frames without finishing their checksums.
            ETHTOOL.run(&["--offload", INTERFACE, "tx", "off"])?;
        }
        IP.run(&["address", "add", &address.to_string(), "dev", INTERFACE])?;
        IP.run(&["link", "set", "dev", INTERFACE, "up"]).map(drop)
    }

    fn add_port(&self, vlan: u16) -> Result<(), LegError> {
        let LegConfig::Ovs { bridge, socket } = &self.config else { return Ok(()) };
        let (port, tag) = (self.port_name(vlan), format!("tag={vlan}"));
        ovs(socket.as_deref(), &["add-port", bridge, &port, &tag, "vlan_mode=access", &self.mark()])?;
        // ovs-vsctl succeeds even when the switch could not open the port.
        match ovs(socket.as_deref(), &["get", "Interface", &port, "error"])?.trim() {
            "[]" => Ok(()),
            error => Err(LegError::Failed { program: "ovs-vswitchd", message: error.to_owned() }),
        }
    }

    /// The same on every run, so that guests' ARP caches stay right across a restart. Each provisioner has its own, so
    /// that one that hangs does not draw the frames that are meant for its successor.
    fn leg_mac(&self, vlan: u16) -> Mac {
        let ([a, b, c, ..], [high, low]) = (*self.provisioner.as_bytes(), vlan.to_be_bytes());
        Mac([0x02, a, b, c, high, low])
    }

    fn link_type(&self) -> &'static str {
        match self.config {
            LegConfig::Trunk { .. } => "vlan",
            LegConfig::Ovs { .. } => "veth",
        }
    }

    fn mark(&self) -> String {
        format!("external_ids:rackshare-store=\"{}\"", self.provisioner)
    }

    fn port_prefix(&self) -> String {
        format!("rs{:08x}v", self.provisioner.as_fields().0)
    }

    /// At most 15 characters, the kernel's limit.
    fn port_name(&self, vlan: u16) -> String {
        format!("{}{vlan}", self.port_prefix())
    }
}

/// The line of an `ip` script on which the kernel sends a gratuitous ARP for each of the interface's addresses: with
/// `arp_notify` it does so whenever a link address is set, changed or not.
pub(crate) fn announcement() -> Result<String, LegError> {
    set_sysctl(&format!("ipv4/conf/{INTERFACE}/arp_notify"), "1")?;
    Ok(format!("link set dev {INTERFACE} broadcast ff:ff:ff:ff:ff:ff\n"))
}

fn ovs(socket: Option<&Path>, command: &[&str]) -> Result<String, LegError> {
    let database = socket.map(|socket| format!("--db=unix:{}", socket.display()));
    let options = ["--timeout=10"].into_iter().chain(database.as_deref());
    OVS_VSCTL.run(&options.chain(command.iter().copied()).collect::<Vec<_>>())
}

fn delete_port(socket: Option<&Path>, port: &str) -> Result<(), LegError> {
    ovs(socket, &["--if-exists", "del-port", port]).map(drop)
}

pub(crate) fn delete_link(link: &str) -> Result<(), LegError> {
    IP.run(&["link", "delete", "dev", link]).map(drop)
}
