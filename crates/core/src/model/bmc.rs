//! A BMC's address, and what it tells of its node.

use super::inventory::device_url;
use super::{BootDevice, BootMode, PowerState};
use crate::refusal::{Result, refuse};
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use utoipa::ToSchema;

/// By the firmware's own names. Numbers and booleans are written as text, and drivers convert them.
pub type BiosSettings = BTreeMap<String, String>;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Bios {
    /// What the node should have at its next power-on. Settings that are not named stay as they are. Cleaning clears it.
    pub wanted: BiosSettings,
}

words! {
    Health { Ok = "ok", Warning = "warning", Critical = "critical" }
}

/// What a BMC says. Whatever it does not tell is left empty.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(default)]
pub struct BmcReport {
    /// Like `IPMI 2.0, cipher suite 17` or `Redfish 1.6.0`.
    pub protocol: String,
    pub power: Option<PowerState>,
    /// By Redfish's names.
    pub reset_types: Vec<String>,
    pub boot_mode: Option<BootMode>,
    /// `normal` if there is none that lasts, and nothing if it is to a device that we have no word for.
    pub boot_override: Option<BootDevice>,
    /// Whether its BIOS settings can be read and changed.
    pub has_bios_settings: bool,
    pub maker: Option<String>,
    pub model: Option<String>,
    pub serial: Option<String>,
    pub bios_version: Option<String>,
    pub bmc_version: Option<String>,
    /// Sockets in use.
    pub cpus: Option<u64>,
    pub cpu_model: Option<String>,
    pub memory_gb: Option<u64>,
    /// Of the node's own NICs, like `52:54:00:12:34:56`.
    pub macs: Vec<String>,
    /// Those of them whose link is up.
    pub links_up: Vec<String>,
    pub health: Option<Health>,
    /// The parts that are not well.
    pub faults: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum BmcAddress {
    Sim,
    Ipmi {
        host: String,
        port: u16,
        cipher: Option<u8>,
    },
    /// Such a node is listed, but cannot be enabled.
    Unsupported {
        scheme: String,
    },
}

impl BmcAddress {
    pub fn parse(text: &str) -> Result<Self> {
        let url = device_url(text, "ipmi://10.0.0.11 or sim://")?;
        match url.scheme() {
            "sim" => Ok(Self::Sim),
            "ipmi" => {
                let mut cipher = None;
                for (key, value) in url.query_pairs() {
                    match (&*key, value.parse()) {
                        ("cipher", Ok(suite @ (3 | 17))) => cipher = Some(suite),
                        _ => refuse!(Invalid, "the only options of ipmi:// are ?cipher=3 and ?cipher=17"),
                    }
                }
                let host = url.host_str().unwrap_or_default().trim_matches(['[', ']']);
                let plain = |c: char| c.is_ascii_alphanumeric() || ".:-_".contains(c);
                if host.is_empty() || host.starts_with('-') || !host.chars().all(plain) {
                    refuse!(Invalid, "the BMC's address lacks a host; write it like ipmi://10.0.0.11");
                }
                Ok(Self::Ipmi { host: host.into(), port: url.port().unwrap_or(623), cipher })
            }
            other => Ok(Self::Unsupported { scheme: other.into() }),
        }
    }
}
