//! What the API answers about switches.

use crate::view::views;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;
use uuid::Uuid;

views! {
    pub struct Switch {
        pub id: Uuid,
        pub name: String,
        pub url: String,
        pub vlans: String,
        pub nodes: usize,
        pub user: Option<String>,
        pub host_key: Option<String>,
        pub uplinks: Vec<String>,
        pub spare_ports: Vec<String>,
        pub most_vlans: Option<u16>,
        pub port_channels: Option<String>,
        pub peer: Option<String>,
        /// Its uplinks and its nodes' ports, as read from the switch. Only showing one switch reads them.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        pub ports: Option<Vec<Port>>,
    }

    pub struct Port {
        pub name: String,
        /// Null for an uplink.
        pub node: Option<String>,
        pub enabled: bool,
        pub native: Option<u16>,
        pub tagged: Vec<u16>,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        pub mtu: Option<u16>,
        /// The id of the bond that it is in.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        pub port_channel: Option<u16>,
        /// Something about it that Rackshare cannot set, like "a routed port".
        #[serde(default, skip_serializing_if = "Option::is_none")]
        pub oddity: Option<String>,
    }

    pub struct HostKey {
        /// Like `SHA256:…`. Null for a kind of switch that is not driven over SSH.
        pub fingerprint: Option<String>,
    }

    pub struct SwitchCheck {
        /// In order. The changes stop at the first that fails, and the last step puts the port back.
        pub steps: Vec<SwitchCheckStep>,
        /// Commands and replies, without the address, the login or the switch's configuration.
        pub transcript: String,
    }

    pub struct SwitchCheckStep {
        pub name: String,
        pub failure: Option<String>,
    }
}
