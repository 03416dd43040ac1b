//! The `[provisioner]` table of the configuration file.

use serde::Deserialize;
use std::net::SocketAddr;
use std::path::PathBuf;

#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Config {
    /// How to join boot networks. Without it the provisioner needs no privileges, and boots no real node.
    pub leg: Option<LegConfig>,
    /// Where exported volumes are served. The caller binds it.
    pub portal: Option<SocketAddr>,
    /// The `host:port` that users are given for the portal, if not the address that it listens on.
    pub portal_advertise: Option<String>,
    /// Holds `undionly.kpxe` and `snponly.efi`.
    pub ipxe_dir: PathBuf,
}

impl Default for Config {
    fn default() -> Self {
        Self { leg: None, portal: None, portal_advertise: None, ipxe_dir: rackshare_netboot::DEFAULT_IPXE_DIR.into() }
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
}
