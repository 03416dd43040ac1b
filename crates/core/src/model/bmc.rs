//! A BMC's address, and what it tells of its node.

use super::inventory::device_url;
use super::{BootDevice, BootMode, PowerState};
use crate::refusal::{Result, refuse};
use serde::{Deserialize, Serialize};
use std::collections::{BTreeMap, BTreeSet};
use url::Url;
use utoipa::ToSchema;

/// By the firmware's own names. Numbers and booleans are written as text, and drivers convert them.
pub type BiosSettings = BTreeMap<String, String>;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Bios {
    /// What the node should have at its next power-on. Settings that are not named stay as they are. Cleaning clears it.
    pub wanted: BiosSettings,
    /// What it had before a lease changed any. Nobody else gets the node until it has these again.
    pub original: BiosSettings,
}

/// The settings that leases may ask for, each with the values that it may have.
pub type BiosChoices = BTreeMap<String, Vec<String>>;

/// What was last learnt from a node's BMC.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Survey {
    /// Without its power, boot override and links, which would soon be out of date.
    pub report: BmcReport,
    /// Those of the [`BiosChoices`] that its firmware has.
    pub bios: BTreeSet<String>,
    /// Why the last attempt failed. The rest is then from an earlier one.
    pub failure: Option<String>,
}

words! {
    HardwareHealth { Ok = "ok", Warning = "warning", Critical = "critical" }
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
    /// Why it offers no serial console.
    pub console_problem: Option<String>,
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
    pub health: Option<HardwareHealth>,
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
    Redfish(RedfishAddress),
    /// Such a node is listed, but cannot be enabled.
    Unsupported {
        scheme: String,
    },
}

impl BmcAddress {
    pub fn parse(text: &str) -> Result<Self> {
        let url = device_url(text, "redfish://10.0.0.11, ipmi://10.0.0.11 or sim://")?;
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
            other => match redfish_transport(other) {
                Some(transport) => RedfishAddress::parse(&url, transport).map(Self::Redfish),
                None => Ok(Self::Unsupported { scheme: other.into() }),
            },
        }
    }

    /// What tells one real node's BMC from another's, and its port.
    pub fn endpoint(&self) -> Option<(String, u16)> {
        match self {
            Self::Ipmi { host, port, .. } => Some((host.to_lowercase(), *port)),
            Self::Redfish(address) => {
                Some((format!("{}{}", address.host(), address.system.as_deref().unwrap_or_default()), address.port()))
            }
            Self::Sim | Self::Unsupported { .. } => None,
        }
    }
}

/// As Ironic and Metal3 name their drivers. All of these BMCs speak Redfish.
const REDFISH_SCHEMES: [&str; 9] = ["redfish", "idrac", "drac", "ilo", "ilo4", "ilo5", "ilo6", "irmc", "ibmc"];
const REDFISH_ROOT: &str = "/redfish/v1";

fn redfish_transport(scheme: &str) -> Option<&str> {
    let (driver, transport) = match scheme {
        "http" | "https" => ("redfish", scheme),
        _ => scheme.split_once('+').unwrap_or((scheme, "https")),
    };
    let (family, variant) = driver.split_once('-').unwrap_or((driver, "redfish"));
    let known = REDFISH_SCHEMES.contains(&family) && ["redfish", "virtualmedia", "uefihttp"].contains(&variant);
    (known && ["http", "https"].contains(&transport)).then_some(transport)
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct RedfishAddress {
    /// Like `https://10.0.0.11/`.
    pub origin: Url,
    /// Like `/redfish/v1/Systems/1`. Without it, the BMC's only system.
    pub system: Option<String>,
    /// The SHA-256 of the one certificate that is believed, in hexadecimal.
    pub fingerprint: Option<String>,
}

impl RedfishAddress {
    fn parse(url: &Url, transport: &str) -> Result<Self> {
        let port = url.port().map(|port| format!(":{port}")).unwrap_or_default();
        let origin = url.host_str().and_then(|host| Url::parse(&format!("{transport}://{host}{port}")).ok());
        let Some(origin) = origin else {
            refuse!(Invalid, "the BMC's address lacks a host; write it like redfish://10.0.0.11");
        };
        // Ironic's address and its system's id can both hold the root.
        let path = url.path().trim_end_matches('/');
        let system = match path.rfind(REDFISH_ROOT).map(|at| &path[at..]) {
            Some(REDFISH_ROOT | "/redfish/v1/Systems") => None,
            None if ["", "/redfish", "/wsman"].contains(&path) => None,
            Some(system) => Some(system.into()),
            None => refuse!(Invalid, "name the system like redfish://10.0.0.11/redfish/v1/Systems/1, or leave it out"),
        };
        let mut fingerprint = None;
        for (key, value) in url.query_pairs() {
            // Also as OpenSSL prints it.
            let digits = value.replace(':', "").to_lowercase();
            if key != "fingerprint" || digits.len() != 64 || !digits.chars().all(|c| c.is_ascii_hexdigit()) {
                refuse!(Invalid, "the only option of a Redfish address is ?fingerprint=, its certificate's SHA-256");
            }
            fingerprint = Some(digits);
        }
        if fingerprint.is_some() && transport == "http" {
            refuse!(Invalid, "plain HTTP has no certificate to pin; use redfish://, or leave the fingerprint out");
        }
        Ok(Self { origin, system, fingerprint })
    }

    pub fn host(&self) -> &str {
        self.origin.host_str().unwrap_or_default().trim_matches(['[', ']'])
    }

    pub fn port(&self) -> u16 {
        self.origin.port_or_known_default().unwrap_or_default()
    }

    pub fn is_encrypted(&self) -> bool {
        self.origin.scheme() == "https"
    }

    /// Until it has one, the BMC is sent no password.
    pub fn lacks_pin(&self) -> bool {
        self.is_encrypted() && self.fingerprint.is_none()
    }

    /// The address `text`, with this pin in place of any that it has.
    pub fn pinned(text: &str, fingerprint: &str) -> String {
        format!("{}?fingerprint={fingerprint}", Self::unpinned(text))
    }

    pub fn unpinned(text: &str) -> &str {
        text.split(['?', '#']).next().unwrap_or_default()
    }
}
