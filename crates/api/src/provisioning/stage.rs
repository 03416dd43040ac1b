//! Orders and reports about nodes that are in the boot stage, or leave it.

use rackshare_facts::{Architecture, BootMenu, Erasure, Firmware, Hardware};
use serde::{Deserialize, Serialize};
use std::net::Ipv4Addr;
use utoipa::ToSchema;
use uuid::Uuid;

/// The address of a node that is alone on its VLAN.
pub const BERTH_ADDRESS: Ipv4Addr = Ipv4Addr::new(198, 18, 255, 254);

/// A stage that a provisioner serves.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct StageBuild {
    #[schema(value_type = String)]
    pub architecture: Architecture,
    pub sha256: String,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(tag = "do", rename_all = "snake_case")]
pub enum BerthOrder {
    Serve(Box<Berth>),
    /// Hang up on the agent and remove the leg, then report. Also sent for one that was never served.
    Close {
        berth: Uuid,
    },
}

/// A VLAN on which one node boots the stage, and reaches the provisioner and nothing else.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Berth {
    pub id: Uuid,
    pub vlan: u16,
    /// Whatever asks on the VLAN is this node, whose MAC addresses may not be known yet.
    pub name: String,
    /// Of its NICs on the site's switches, the only ones on which the stage takes orders. Empty until all are known.
    pub macs: Vec<String>,
    /// With it the stage is examined before any chore, and again when it connects anew or this or the trust changes.
    pub expected: Option<super::Expected>,
    /// Each berth has its chores done once, for one power-on. None once the site has their result.
    pub chores: Option<Chores>,
}

/// Done in this order, up to the first failure. Discovery always comes last.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Chores {
    pub erase: bool,
    /// Nothing is erased in a node that has any other disk, which may be somebody else's.
    pub known_disks: Option<Vec<String>>,
    #[schema(value_type = Option<Object>)]
    pub boot_menu: Option<BootMenu>,
    pub scrub: bool,
    pub lldp_wait_s: u32,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(tag = "is", rename_all = "snake_case")]
pub enum BerthNews {
    /// It is served, so its node can be powered on.
    Open,
    /// The provisioner keeps trying, and may yet report it open.
    Unserved {
        reason: String,
    },
    /// The agent has connected. Repeated every minute while it works on its chores, and once when it is back.
    Present {
        boot_id: String,
    },
    /// After a refusal no chore is begun.
    Examined(Box<super::Examination>),
    /// The chores are done, and the agent waits.
    Done {
        boot_id: String,
        #[schema(value_type = Object)]
        hardware: Box<Hardware>,
        #[schema(value_type = Vec<Object>)]
        erased: Vec<Erasure>,
    },
    Failed {
        reason: String,
    },
    /// An agent that had no chores left has been away for half a minute.
    Gone,
    Closed,
}

/// How a node comes to run its volume. An agent that connects from its address is given the same as its firmware.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(tag = "by", rename_all = "snake_case")]
pub enum Launch {
    /// iPXE logs in and starts the volume's own loader. The volume is never read.
    #[default]
    Ibft,
    /// The volume's kernel is read afresh for each start, and given an initramfs that logs in.
    Kernel {
        /// Those of the NIC that it boots through.
        modaliases: Vec<String>,
        #[schema(value_type = String)]
        firmware: Firmware,
    },
    /// The stage copies the volume and its seed to this local disk.
    Install { disk: String, disk_bytes: u64 },
    /// It runs from that disk, and gets its address and nothing to boot.
    Installed,
}
