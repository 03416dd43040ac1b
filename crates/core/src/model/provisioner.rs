use crate::{ProvisionerId, Vlan};
use serde::{Deserialize, Serialize};
use uuid::Uuid;

words! {
    /// How much space a disk store has left.
    #[derive(Default)]
    Room { #[default] Enough = "enough", Low = "low", Full = "full" }
}

impl Room {
    /// It takes twice the space to leave a level, so that a store at the edge does not raise an alert with each write.
    pub fn next(self, free: u64, total: u64) -> Self {
        let below = |level: Self, bytes: u64| free < if self >= level { 2 * bytes } else { bytes };
        if below(Self::Full, (total / 100).min(64 << 20)) {
            Self::Full
        } else if below(Self::Low, total / 20) {
            Self::Low
        } else {
            Self::Enough
        }
    }
}

/// A process that holds this site's disks. All of a site's have one store.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Provisioner {
    /// With a store of its own, the store's id.
    pub id: ProvisionerId,
    /// Its host's name.
    #[serde(default)]
    pub name: String,
    /// The id of a store that it shares with others.
    pub pool: Option<Uuid>,
    pub portal: String,
    /// Whether it can join boot networks.
    #[serde(default)]
    pub legs: bool,
    #[serde(default)]
    pub gateway: bool,
    pub uplink: Option<Vlan>,
    /// It fell silent and others took its exports. It is given no work until it is heard again.
    #[serde(default)]
    pub lost: bool,
    #[serde(default)]
    pub room: Room,
    /// The SHA-256 of each boot stage that it serves.
    #[serde(default)]
    pub stages: std::collections::BTreeMap<rackshare_facts::Architecture, String>,
}
record!(Provisioner, ProvisionerId, "provisioner");

impl Provisioner {
    pub fn store(&self) -> Uuid {
        self.pool.unwrap_or(self.id.0)
    }
}
