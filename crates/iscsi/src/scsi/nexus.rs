//! What one session has been told about its LUNs. Whatever has changed since is a unit attention.

use std::collections::BTreeMap;
use std::mem;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Weak};

use uuid::Uuid;

use super::Sense;
use crate::unit::{Unit, Units};

static SESSIONS: AtomicU64 = AtomicU64::new(1);

struct Known {
    id: Uuid,
    blocks: u64,
    resets: u64,
}

impl Known {
    fn of(unit: &Unit) -> Self {
        Self { id: unit.id, blocks: unit.blocks(), resets: unit.resets() }
    }
}

pub(crate) struct Nexus {
    /// Names it as the holder of a reservation.
    pub(crate) id: u64,
    /// Weak, so that an idle session keeps no removed device open.
    units: Weak<Units>,
    known: BTreeMap<u8, Known>,
    pub(super) luns_changed: bool,
}

impl Nexus {
    pub(crate) fn new(units: &Arc<Units>) -> Self {
        let id = SESSIONS.fetch_add(1, Ordering::Relaxed);
        let mut nexus = Self { id, units: Weak::new(), known: BTreeMap::new(), luns_changed: false };
        nexus.refresh(units);
        nexus.luns_changed = false;
        nexus
    }

    pub(super) fn refresh(&mut self, units: &Arc<Units>) {
        if self.units.as_ptr() == Arc::as_ptr(units) {
            return;
        }
        let mut old = mem::take(&mut self.known);
        for (number, unit) in units.iter() {
            let kept = old.remove(number).filter(|known| known.id == unit.id);
            self.known.insert(*number, kept.unwrap_or_else(|| Known::of(unit)));
        }
        (self.units, self.luns_changed) = (Arc::downgrade(units), true);
    }

    /// Each is told once, the gravest first.
    pub(super) fn take_attention(&mut self, number: u8, unit: &Unit) -> Option<Sense> {
        let (known, now) = (self.known.get_mut(&number)?, Known::of(unit));
        if mem::replace(&mut known.resets, now.resets) != now.resets {
            Some(Sense::WAS_RESET)
        } else if mem::take(&mut self.luns_changed) {
            Some(Sense::LUNS_CHANGED)
        } else if mem::replace(&mut known.blocks, now.blocks) != now.blocks {
            Some(Sense::CAPACITY_CHANGED)
        } else {
            None
        }
    }
}
