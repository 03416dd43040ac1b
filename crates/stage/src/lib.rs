//! What `rackshare-agent` and a provisioner say to each other, and the files that both know by name.
//!
//! The agent connects to [`PORT`] of whoever gave it its address, sends a [`Hello`], and then answers one [`Order`] at a
//! time. When the connection ends it asks for an address again, since its port may be in another VLAN by then. It keeps
//! nothing from one connection to the next but what it has done.
//!
//! A message is a line of JSON. Some announce bytes, which follow the line at once.

pub mod cpio;
pub mod guard;
pub mod line;
pub mod seal;

use rackshare_facts::{Architecture, BootMenu, Erasure, Hardware};
use rackshare_tpm::{Blob, Challenge, Identity};
use serde::{Deserialize, Serialize};
use std::net::Ipv4Addr;
use std::time::Duration;

pub const PORT: u16 = 7441;
/// Of these messages. A provisioner turns away an agent with another.
pub const VERSION: u32 = 2;
pub const MAX_LINE_BYTES: u64 = 1 << 20;
/// An agent that works on an order says [`Answer::Working`] at least this often.
pub const PULSE: Duration = Duration::from_secs(5);

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Hello {
    pub version: u32,
    /// The kernel's, so another after each start.
    pub boot_id: String,
    pub architecture: Architecture,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "do", rename_all = "snake_case")]
pub enum Order {
    /// Answered by [`Answer::Discovered`]. It writes to no disk.
    Discover {
        /// How long to wait for LLDP on NICs that have a link and have heard none yet.
        lldp_wait_s: u32,
        /// From now on it also takes orders on these NICs, which are cabled to the site's switches.
        macs: Vec<String>,
    },
    /// Answered by [`Answer::Identity`].
    Identify,
    /// Claims the stage for the verifier that made `reply` of the greeting. Answered by [`Answer::Proof`].
    Prove { reply: Blob, challenge: Challenge },
    /// Frames of that verifier's [`seal::Seal`] follow, which hold an [`Order::Boot`] and its bytes. Answered by
    /// [`Answer::Leaving`].
    Sealed,
    /// Leave nothing in memory of what ran before.
    Scrub,
    /// All local disks. Answered by [`Answer::Erased`].
    Erase,
    /// Make UEFI's boot entries, drivers, hot keys and their orders exactly these, and read them back.
    RestoreBootMenu(BootMenu),
    /// Fill a local disk from the [`Extent`]s that follow. What they leave out of the first `bytes` reads as zeros.
    Install { disk: String, bytes: u64 },
    /// The kernel's bytes follow, then the initramfs's. [`Answer::Done`] comes just before the kexec.
    Boot { kernel_bytes: u64, initrd_bytes: u64, command_line: String },
}

/// A line before its bytes. One of no bytes ends an [`Order::Install`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Extent {
    pub offset: u64,
    pub bytes: u64,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "is", rename_all = "snake_case")]
pub enum Answer {
    Working,
    Done,
    Discovered(Box<Hardware>),
    Erased {
        disks: Vec<Erasure>,
    },
    Identity {
        identity: Identity,
        greeting: Blob,
    },
    Proof(Box<rackshare_tpm::Answer>),
    /// It comes just before the kexec, with a sealed frame that holds the value of IMA's PCR.
    Leaving {
        frame: Blob,
    },
    Failed {
        reason: String,
    },
}

/// On the stage's command line, before the MAC address of the NIC that it was loaded through.
pub const NIC_ARGUMENT: &str = "rackshare.nic=";

/// A built stage: these files, in a directory that is named after its architecture.
pub mod files {
    pub const KERNEL: &str = "vmlinuz";
    pub const INITRD: &str = "initrd";
    /// One line.
    pub const COMMAND_LINE: &str = "cmdline";
    /// An uncompressed cpio archive that holds [`super::guest::AGENT`] and all that it needs to run.
    pub const GUEST_KIT: &str = "guest.cpio";
    /// The Debian packages that it was made of, one `NAME=VERSION` a line.
    pub const PACKAGES: &str = "packages";
    /// Of every other file, as `sha256sum` writes them. The stage's hash is this file's SHA-256.
    pub const SUMS: &str = "SHA256SUMS";
}

/// What the stage's own initramfs holds.
pub mod initrd {
    pub const AGENT: &str = "/init";
    /// A link to the agent, which the kernel runs when it wants a module.
    pub const MODPROBE: &str = "/modprobe";
    /// Each as `NAME.ko.xz`, with underscores in its name.
    pub const MODULES: &str = "/modules";
    /// A line for each module, with tabs between its name, the modules that it needs (with commas), and its aliases.
    pub const MODULE_INDEX: &str = "/modules/index";
    /// Lines like `10de:20f1 NVIDIA Corporation GA100 [A100 PCIe 40GB]`.
    pub const GPU_NAMES: &str = "/gpu-names";
}

/// What is appended to a tenant's own initramfs, so that an image with no iSCSI tools runs from its volume.
pub mod guest {
    /// Given as `rdinit=`. It logs in, leaves a process behind that does so again, and runs the image's `/init`.
    pub const AGENT: &str = "/rackshare/agent";
    /// The image's own modules, uncompressed, to be loaded in order of name. One that refuses to load is skipped.
    pub const MODULES: &str = "/rackshare/modules";
    /// A [`super::Login`], as JSON.
    pub const LOGIN: &str = "/rackshare/login.json";
    /// A [`super::guard::Guard`], as JSON. Only an attested system has it.
    pub const GUARD: &str = "/rackshare/guard.json";
    /// In the running system, for root alone.
    pub const PAYLOAD: &str = "/run/rackshare/payload";
}

#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Login {
    /// Lower case, with colons.
    pub mac: String,
    pub address: Ipv4Addr,
    pub prefix_len: u8,
    pub router: Option<Ipv4Addr>,
    pub dns: Option<Ipv4Addr>,
    /// On the standard port.
    pub portal: Ipv4Addr,
    pub target_iqn: String,
    pub initiator_iqn: String,
    pub chap_user: String,
    pub chap_secret: String,
}
