use super::{Nic, Node};
use crate::{BerthId, Name, NodeId, ProjectId, ProvisionerId, Vlan, WarmPoolId};
use jiff::Timestamp;
use rackshare_facts::{BootMenu, Hardware, LocalDisk};
use serde::{Deserialize, Serialize};
use std::sync::Arc;

words! {
    /// What an owner chose for the local disks of a node that others are to have.
    DiskConsent { Erase = "erase", Expose = "expose" }
}

words! {
    #[derive(Default)]
    BootMethod {
        /// From its own kernel if it has one that can be read, and otherwise through the iBFT.
        #[default]
        Auto = "auto",
        /// By its own loader. It is never read.
        Ibft = "ibft",
    }
}

words! {
    InstallTarget { Local = "local" }
}

words! {
    BerthStep {
        /// Its leg and its node's ports are being made ready.
        Opening = "opening",
        Starting = "starting",
        Working = "working",
        Warm = "warm",
        /// It keeps its VLAN until the provisioner has left that.
        Closing = "closing",
    }
}

/// One stay of a node in the boot stage, alone on a VLAN.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Berth {
    pub id: BerthId,
    pub node: NodeId,
    pub node_name: Name,
    pub vlan: Vlan,
    pub provisioner: ProvisionerId,
    pub step: BerthStep,
    pub served: bool,
    /// Why the provisioner does not serve it yet.
    pub failure: Option<String>,
    pub erase: bool,
    /// The only ones that may be erased.
    pub known_disks: Vec<String>,
    /// What the firmware's boot menu is put back to.
    pub boot_menu: Option<BootMenu>,
    pub awaits_lldp: bool,
    /// When its node was powered on, unless the site or the provisioner has been away since.
    pub started: Option<Timestamp>,
    #[serde(default)]
    pub scrutiny: super::Scrutiny,
}
record!(Berth, BerthId, "berth");

/// A node's side of its [`Berth`].
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Mooring {
    pub berth: BerthId,
    pub vlan: Vlan,
    /// Those whose switches have the VLAN.
    pub nics: Vec<Name>,
}

/// What is on a node's local disks.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "is", rename_all = "snake_case")]
pub enum DiskContent {
    /// Its owner's, or whatever it was enrolled with. It takes somebody's word to erase that.
    #[default]
    Kept,
    Erased,
    /// Left by a project that had the node for a time.
    Left {
        by: ProjectId,
    },
}

/// What root on a node can change that outlasts its power.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct BmcSetup {
    pub bios: super::BiosSettings,
    /// Each with its privilege, in words.
    pub accounts: std::collections::BTreeSet<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Inspection {
    BeforeStage,
    InStage,
}

/// What stands between a node and its next holder, as the boot stage sees to it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Upkeep {
    pub mooring: Option<Mooring>,
    /// Who has run something on it since its memory was scrubbed.
    pub user: Option<ProjectId>,
    pub disks: DiskContent,
    /// The power generation in which it came to wait in the stage. Any later order ends that.
    pub staged_in: Option<u64>,
    /// A project that does not own it has had it, and it has not been found to match its baseline since.
    pub lent: bool,
    pub baseline: Option<Arc<BmcSetup>>,
    /// The reading that is due.
    pub inspection: Option<Inspection>,
    /// How the last one differed from the baseline.
    pub drift: Vec<String>,
    /// It has been in the stage, so it can be warmed.
    pub visited: bool,
    /// Its last stay failed, so a pause comes before the next.
    pub failed: bool,
    /// Why it is set aside until an operator has seen to it.
    pub hold: Option<String>,
    /// What the stage last found, while that differs from what is on record.
    pub changed: Option<Arc<Hardware>>,
    /// While it has the spare ports for NICs: those that it gets in their place.
    pub probe: Option<Vec<Nic>>,
    /// Its ports are not known yet.
    pub uncabled: bool,
    /// It becomes unmanaged once it is off and its ports are shut.
    pub leaving: bool,
    /// Why its present boot is a cold one although it was warm.
    pub cold_because: Option<String>,
    pub judgement: Option<Arc<super::Judgement>>,
    /// It has passed, and left the stage only to be handed to this lease.
    pub cleared_for: Option<crate::LeaseId>,
    /// It was lent on condition that it passes afterwards.
    pub owes_proof: bool,
}

impl Upkeep {
    pub(super) fn is_blank(&self) -> bool {
        *self == Self::default()
    }
}

/// How a node comes to run its volume.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "by", rename_all = "snake_case")]
pub enum Launch {
    #[default]
    Ibft,
    Kernel,
    Install {
        disk: String,
        disk_bytes: u64,
    },
    Installed,
}

/// So many free nodes that match wait in the stage.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct WarmPool {
    pub id: WarmPoolId,
    pub name: Name,
    pub filter: Option<String>,
    pub nodes: u32,
}
record!(WarmPool, WarmPoolId, "warm", |pool| Some(&pool.name));

impl Node {
    pub fn local_disks(&self) -> &[LocalDisk] {
        self.found.as_ref().map_or(&[], |found| &found.disks)
    }

    /// As the stage found, or else as the inventory says.
    pub(crate) fn has_local_disks(&self) -> bool {
        let is_of_disks = |key: &str| {
            let mut words = key.split(|c: char| !c.is_alphabetic());
            words.any(|word| ["disk", "disks", "ssd", "hdd", "nvme", "storage"].contains(&word)) || key == "local_gb"
        };
        match &self.found {
            Some(found) => !found.disks.is_empty(),
            None => self.properties.iter().any(|(key, value)| is_of_disks(key) && crate::calendar::is_set(value)),
        }
    }

    /// A real node may have some until the stage has looked.
    pub fn may_have_local_disks(&self) -> bool {
        self.has_local_disks() || (self.found.is_none() && !self.is_simulated())
    }
}
