//! What is asked of a switch in one go, and what came of it.

use rackshare_core::model::PortState;
use rackshare_core::{PortName, Vlan, VlanPool};
use std::collections::{BTreeMap, BTreeSet};
use tokio::time::Instant;

pub type Ports = BTreeMap<PortName, PortState>;

#[derive(Clone, Debug, Default)]
pub struct Batch {
    /// Each port's whole state. A bond's members come together.
    pub ports: Ports,
    pub uplinks: BTreeSet<PortName>,
    /// The only VLANs that may be created, or added to and removed from uplinks.
    pub ours: VlanPool,
    /// Those of them that uplinks must carry.
    pub in_use: BTreeSet<Vlan>,
}

impl Batch {
    /// The VLANs to add to an uplink, and those to remove.
    pub fn uplink_changes(&self, seen: &PortState) -> (BTreeSet<Vlan>, BTreeSet<Vlan>) {
        // A trunk of all VLANs was made so on purpose.
        if seen.carries_all() {
            return Default::default();
        }
        let add: BTreeSet<_> = self.in_use.difference(&seen.tagged).copied().collect();
        let mut remove: BTreeSet<_> =
            seen.tagged.difference(&self.in_use).copied().filter(|vlan| self.ours.contains(*vlan)).collect();
        // To several switches, an empty list means all VLANs.
        if add.is_empty() && remove.len() == seen.tagged.len() {
            remove.pop_first();
        }
        (add, remove)
    }

    /// What these ports are to have, and `others` have. Uplinks keep those, so that a mistyped range cuts nobody off.
    pub fn vlans_of_ports(&self, others: impl IntoIterator<Item = PortState>) -> BTreeSet<Vlan> {
        let named = |port: PortState| {
            let tagged = if port.carries_all() { BTreeSet::new() } else { port.tagged };
            tagged.into_iter().chain(port.native)
        };
        others.into_iter().chain(self.ports.values().cloned()).flat_map(named).collect()
    }

    pub fn wanted_uplink(&self, seen: &PortState) -> PortState {
        let (add, remove) = self.uplink_changes(seen);
        PortState { tagged: &(&seen.tagged | &add) - &remove, ..seen.clone() }
    }
}

#[derive(Debug)]
pub struct Applied<E> {
    /// The ports and uplinks as last read. Those that the switch lacks are left out.
    pub seen: Result<Ports, E>,
    /// When that reading began.
    pub read_at: Instant,
    /// Why a port or an uplink is not as asked, where the driver knows.
    pub failures: BTreeMap<PortName, String>,
    /// The ports and uplinks that were written to, and what they had before.
    pub written: Ports,
    /// Until when a write that was not seen to land may still do so.
    pub settles: Option<Instant>,
    /// Commands and replies, without the login and without the switch's configuration.
    pub transcript: Vec<String>,
}

impl<E> Default for Applied<E> {
    fn default() -> Self {
        Self {
            seen: Ok(Ports::new()),
            read_at: Instant::now(),
            failures: BTreeMap::new(),
            written: Ports::new(),
            settles: None,
            transcript: Vec::new(),
        }
    }
}

impl<E> Applied<E> {
    pub fn map_err<F>(self, convert: impl FnOnce(E) -> F) -> Applied<F> {
        let Self { seen, read_at, failures, written, settles, transcript } = self;
        Applied { seen: seen.map_err(convert), read_at, failures, written, settles, transcript }
    }
}
