//! A switch is added with the settings that an update can change. serde cannot flatten them into a request that refuses
//! unknown fields, so a macro puts them into both.

use super::requests;
use crate::Secret;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

macro_rules! switch_settings {
    ($($(#[$doc:meta])* $setting:ident: Option<$kind:ty>,)*) => {
        requests! {
            #[derive(Default)]
            pub struct NewSwitch {
                pub name: String,
                /// `sim://`, `ovs://BRIDGE[?socket=PATH]`, or a dialect and a host, like `nxos://10.0.0.2`.
                pub url: String,
                $($(#[$doc])* pub $setting: Option<$kind>,)*
            }

            #[derive(Default)]
            pub struct SwitchUpdate {
                pub url: Option<String>,
                $($(#[$doc])* pub $setting: Option<$kind>,)*
            }
        }

        impl NewSwitch {
            pub fn new(name: String, url: String, settings: SwitchUpdate) -> Self {
                Self { name, url, $($setting: settings.$setting,)* }
            }

            pub(crate) fn settings(&self) -> SwitchUpdate {
                SwitchUpdate { url: None, $($setting: self.$setting.clone(),)* }
            }
        }
    };
}

switch_settings! {
    /// Like `100-199,300`. A new simulated switch gets 100-999 by default, a real one none.
    vlans: Option<String>,
    /// Whom to log in as.
    user: Option<String>,
    password: Option<Secret>,
    /// An SSH private key without a passphrase, in place of a password.
    private_key: Option<Secret>,
    /// The fingerprint of its SSH host key, like `SHA256:…`.
    host_key: Option<String>,
    /// The trunks that must carry the VLANs in use: uplinks, a pair's peer link, the provisioner's port.
    uplinks: Option<Vec<String>>,
    /// How many of its VLANs may be in use at once. 0 is no limit.
    most_vlans: Option<u16>,
    /// The port-channel ids that bonds may take, like `100-147`. Empty is none.
    port_channels: Option<String>,
    /// The other switch of its MLAG, vPC or VLT pair. Empty is none.
    peer: Option<String>,
    /// The ports that nodes may be cabled to of which only the BMC is known.
    spare_ports: Option<Vec<String>>,
}
