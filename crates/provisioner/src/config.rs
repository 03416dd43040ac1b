//! The `[provisioner]` table of the configuration file.

use crate::legs::{BOOT_NETWORK, VLAN_IDS};
use ipnet::Ipv4Net;
use rackshare_ceph::CephConfig;
use serde::Deserialize;
use std::net::{Ipv4Addr, SocketAddr};
use std::path::PathBuf;

#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Config {
    /// How to join boot networks. Without it the provisioner needs no privileges, and boots no real node.
    pub leg: Option<LegConfig>,
    /// Holds a built stage for each architecture. Without it, `stage` in the data directory.
    pub stage: Option<PathBuf>,
    /// Accepts a `leg` with no stage, and so nodes that are not cleaned between tenants.
    pub without_stage: bool,
    /// Without it boot networks have no router, and nothing is forwarded.
    pub gateway: Option<GatewayConfig>,
    /// Without it disks are local files.
    pub ceph: Option<CephConfig>,
    /// Where exported volumes are served. The caller binds it.
    pub portal: Option<SocketAddr>,
    /// The `host:port` that users are given for the portal, if not the address that it listens on.
    pub portal_advertise: Option<String>,
    /// Holds `undionly.kpxe` and `snponly.efi`.
    pub ipxe_dir: PathBuf,
    /// The socket of ClamAV's daemon, which scans then use.
    pub clamd: Option<PathBuf>,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            leg: None,
            stage: None,
            without_stage: false,
            gateway: None,
            ceph: None,
            portal: None,
            portal_advertise: None,
            ipxe_dir: rackshare_netboot::DEFAULT_IPXE_DIR.into(),
            clamd: None,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
#[serde(tag = "kind", rename_all = "snake_case", deny_unknown_fields)]
pub enum LegConfig {
    /// 802.1Q sub-interfaces of an interface that is cabled to a trunk port.
    Trunk { interface: String },
    /// Access ports on an Open vSwitch bridge of this host. `socket` is its database's, if not the usual one.
    Ovs { bridge: String, socket: Option<PathBuf> },
}

#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct GatewayConfig {
    pub uplink: Uplink,
    /// The gateway's own, with the uplink's prefix length. Nodes without a public address go out from it.
    pub address: Ipv4Net,
    pub next_hop: Ipv4Addr,
    #[serde(default)]
    pub dns: Vec<Ipv4Addr>,
    #[serde(default)]
    pub ntp: Vec<Ipv4Addr>,
    /// Private ranges that nodes may connect to.
    #[serde(default)]
    pub allow: Vec<Ipv4Net>,
    /// Ranges that they may not connect to, even if allowed.
    #[serde(default)]
    pub deny: Vec<Ipv4Net>,
}

#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Uplink {
    /// A macvlan on this interface, which stays the host's.
    Interface(String),
    /// Joined as a boot network is.
    Vlan(u16),
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum GatewayConfigError {
    #[error("there are no boot networks to route; set `leg` in the [provisioner] table")]
    NoLeg,
    #[error("{0} is not a VLAN id; give `uplink` one from 1 to 4094")]
    Vlan(u16),
    #[error("`address` overlaps the boot networks' {BOOT_NETWORK}; use another subnet")]
    Overlap,
    #[error("`next_hop` must be another address in {0}; correct it, or the prefix length of `address`")]
    NextHop(Ipv4Net),
    #[error("the gateway cannot reach {0} through its uplink; give `dns` and `ntp` the servers' network addresses")]
    Upstream(Ipv4Addr),
}

impl GatewayConfig {
    pub(crate) fn check(&self) -> Result<(), GatewayConfigError> {
        if let Some(vlan) = self.vlan().filter(|vlan| !VLAN_IDS.contains(vlan)) {
            return Err(GatewayConfigError::Vlan(vlan));
        }
        if self.address.contains(&BOOT_NETWORK) || BOOT_NETWORK.contains(&self.address) {
            return Err(GatewayConfigError::Overlap);
        }
        if !self.address.contains(&self.next_hop) || self.next_hop == self.address.addr() {
            return Err(GatewayConfigError::NextHop(self.address.trunc()));
        }
        let is_inside = |server: &&Ipv4Addr| {
            server.is_loopback()
                || server.is_unspecified()
                || BOOT_NETWORK.contains(*server)
                || **server == self.address.addr()
        };
        self.dns
            .iter()
            .chain(&self.ntp)
            .find(is_inside)
            .map_or(Ok(()), |server| Err(GatewayConfigError::Upstream(*server)))
    }

    pub(crate) fn vlan(&self) -> Option<u16> {
        if let Uplink::Vlan(vlan) = self.uplink { Some(vlan) } else { None }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn everything_is_optional_and_a_typo_is_refused() {
        assert_eq!(toml::from_str(""), Ok(Config::default()));
        let config: Config = toml::from_str(r#"leg = { kind = "trunk", interface = "eno2" }"#).unwrap();
        assert_eq!(config.leg, Some(LegConfig::Trunk { interface: "eno2".into() }));
        assert!(toml::from_str::<Config>("portl = '127.0.0.1:3260'").is_err());
        assert!(toml::from_str::<Config>(r#"leg = { kind = "ovs", bridge = "br0", sockt = "db" }"#).is_err());
    }

    #[test]
    fn a_gateway_that_cannot_work_is_refused() {
        let good = "uplink = { vlan = 20 }\naddress = '192.0.2.2/24'\nnext_hop = '192.0.2.1'\ndns = ['192.0.2.53']";
        let check = |from, to| toml::from_str::<GatewayConfig>(&good.replace(from, to)).unwrap().check();
        assert_eq!(check("vlan = 20", "interface = 'eno3'"), Ok(()));
        assert_eq!(check("= 20", "= 4095"), Err(GatewayConfigError::Vlan(4095)));
        assert_eq!(check("192.0.2.", "198.18.7."), Err(GatewayConfigError::Overlap));
        assert!(matches!(check("/24", "/32"), Err(GatewayConfigError::NextHop(_))));
        assert!(matches!(check("192.0.2.53", "127.0.0.53"), Err(GatewayConfigError::Upstream(_))));
        assert!(toml::from_str::<GatewayConfig>(&good.replace("dns", "dsn")).is_err());
    }
}
