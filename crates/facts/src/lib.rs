//! What the boot stage finds in a server, and what an inspection finds in an image.
//!
//! The agent, the provisioner and the site all carry these, and the database holds their JSON: a new field needs a
//! default. They come from nodes and tenants' disks, so whoever stores one limits its size.

use serde::{Deserialize, Serialize};
use std::collections::{BTreeMap, BTreeSet};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum Architecture {
    #[default]
    #[serde(rename = "x86_64")]
    X86_64,
    #[serde(rename = "aarch64")]
    Aarch64,
}

impl std::fmt::Display for Architecture {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(match self {
            Self::X86_64 => "x86_64",
            Self::Aarch64 => "aarch64",
        })
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Firmware {
    Bios,
    #[default]
    Uefi,
    /// UEFI that starts only what is signed.
    SecureBoot,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Hardware {
    pub architecture: Architecture,
    pub firmware: Firmware,
    /// The firmware's maker, version and date, in one line.
    pub firmware_version: String,
    pub vendor: String,
    pub model: String,
    pub serial: String,
    pub cpu_model: String,
    pub sockets: u32,
    pub cores: u32,
    pub threads: u32,
    /// What is fitted, not what the kernel has left.
    pub memory_mb: u64,
    pub dimms: Vec<Dimm>,
    pub disks: Vec<LocalDisk>,
    /// One entry for each, by its maker and model.
    pub gpus: Vec<String>,
    pub nics: Vec<Nic>,
    /// The public part of the TPM's endorsement key, as a hexadecimal `TPM2B_PUBLIC`.
    pub tpm_key: Option<String>,
    /// None without UEFI variables.
    pub boot_menu: Option<BootMenu>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Dimm {
    pub slot: String,
    pub size_mb: u64,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct LocalDisk {
    /// The same on every boot: its serial number or WWN, else its place on the bus.
    pub id: String,
    pub model: String,
    /// `nvme`, `ssd` or `hdd`.
    pub kind: String,
    pub bytes: u64,
    /// Only zeros were read where partition tables, file systems and RAID leave their marks.
    pub blank: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Nic {
    /// Lower case, with colons.
    pub mac: String,
    /// Its kernel module, with underscores, as in [`System::nic_drivers`].
    pub driver: String,
    /// Of the NIC and each bus device above it, by which any kernel finds its own drivers.
    pub modaliases: Vec<String>,
    pub has_link: bool,
    pub speed_mbps: Option<u32>,
    pub neighbour: Option<Neighbour>,
    /// The stage reached the provisioner through it.
    pub boots: bool,
}

/// The switch port that LLDP announced.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Neighbour {
    pub system_name: String,
    pub port_id: String,
    pub port_description: String,
}

/// UEFI's `BootOrder`, and each `Boot####` variable in hexadecimal.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct BootMenu {
    pub order: Vec<u16>,
    pub entries: BTreeMap<String, String>,
}

/// A disk that was erased, and then read back.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Erasure {
    pub disk: String,
    /// In words, like `NVMe format` or `overwrite`.
    pub method: String,
}

/// What a disk boots, as far as could be read.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct System {
    /// As it calls itself. Empty if it is unknown.
    pub name: String,
    pub architecture: Option<Architecture>,
    /// Those that its own boot loader starts on. Empty if it has none that is known.
    pub loaders: BTreeSet<Firmware>,
    /// None if no Linux kernel was found, so that only its own loader can start it.
    pub kernel: Option<Kernel>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Kernel {
    pub version: String,
    pub signed: bool,
    /// Its Ethernet drivers, built in or not.
    pub nic_drivers: BTreeSet<String>,
    /// Why it cannot run from a network disk on any node, each in words, like `the module iscsi_tcp`.
    pub lacks: Vec<String>,
}
