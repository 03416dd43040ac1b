//! The targets of a portal, and the sessions that may still write to each.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::sync::{Arc, Mutex};

use tokio_util::sync::CancellationToken;

use crate::share::Share;
use crate::target::validate_luns;
use crate::unit::{Unit, Units};
use crate::{Lun, Target, TargetError, lock};

/// A machine that reboots leaves its sessions behind without a word, so past this many the oldest is closed.
const MAX_SESSIONS: usize = 16;

#[derive(Default)]
pub(crate) struct Exports {
    by_name: Mutex<BTreeMap<String, Arc<Export>>>,
    /// Cancelled when the portal closes.
    pub(crate) closed: CancellationToken,
}

impl Exports {
    pub(crate) fn add(&self, mut target: Target) -> Result<(), TargetError> {
        target.validate()?;
        let mut by_name = lock(&self.by_name);
        if self.closed.is_cancelled() {
            return Err(TargetError::PortalClosed);
        }
        let Entry::Vacant(entry) = by_name.entry(target.name.clone()) else {
            return Err(TargetError::Duplicate(target.name));
        };
        let units = std::mem::take(&mut target.luns).into_iter().map(|(number, lun)| (number, Unit::new(lun)));
        let (units, stop) = (Mutex::new(Arc::new(units.collect())), self.closed.child_token());
        let share = Share::of(&target.tenant);
        entry.insert(Arc::new(Export { target, units, share, stop, seats: Mutex::default() }));
        Ok(())
    }

    pub(crate) async fn remove(&self, name: &str) {
        let Some(export) = self.get(name) else { return };
        export.stop.cancel();
        let seats = lock(&export.seats).clone();
        for seat in seats {
            seat.vacated.cancelled().await;
        }
        // Only now, so that a second caller waits too.
        lock(&self.by_name).retain(|_, other| !Arc::ptr_eq(other, &export));
    }

    pub(crate) fn get(&self, name: &str) -> Option<Arc<Export>> {
        lock(&self.by_name).get(name).cloned()
    }

    pub(crate) fn all(&self) -> Vec<Arc<Export>> {
        lock(&self.by_name).values().cloned().collect()
    }

    pub(crate) fn clear(&self) {
        lock(&self.by_name).clear();
    }
}

pub(crate) struct Export {
    /// Its LUNs have moved to `units`.
    pub(crate) target: Target,
    units: Mutex<Arc<Units>>,
    pub(crate) share: Arc<Share>,
    stop: CancellationToken,
    /// Oldest first.
    seats: Mutex<Vec<Arc<Occupant>>>,
}

impl Export {
    pub(crate) fn units(&self) -> Arc<Units> {
        lock(&self.units).clone()
    }

    pub(crate) fn is_fenced(&self) -> bool {
        self.units().values().any(|unit| unit.device.is_fenced())
    }

    pub(crate) async fn set_luns(&self, luns: BTreeMap<u8, Lun>) -> Result<(), TargetError> {
        validate_luns(&luns)?;
        let removed: Vec<_> = {
            let mut units = lock(&self.units);
            if units.get(&0).is_some_and(|first| luns.get(&0).is_none_or(|lun| lun.id != first.id)) {
                return Err(TargetError::FirstLun);
            }
            let mut old = Units::clone(&units);
            let mut keep_or_make = |number, lun: Lun| match old.entry(number) {
                Entry::Occupied(entry) if entry.get().id == lun.id => entry.remove(),
                _ => Unit::new(lun),
            };
            let new: Units = luns.into_iter().map(|(number, lun)| (number, keep_or_make(number, lun))).collect();
            // Sessions take a new map for a change.
            if !old.is_empty() || new.len() != units.len() {
                *units = Arc::new(new);
            }
            old.into_values().inspect(|unit| unit.remove()).collect()
        };
        for unit in removed {
            unit.settle().await;
        }
        Ok(())
    }
}

/// A login with the same identity as a live session replaces it.
#[derive(PartialEq, Eq)]
pub(crate) struct Identity {
    pub(crate) initiator: String,
    pub(crate) isid: [u8; 6],
    pub(crate) discovery: bool,
}

struct Occupant {
    identity: Identity,
    stop: CancellationToken,
    vacated: CancellationToken,
}

/// A session's right to use a target. Its connection and its disk work each keep it, so it is dropped only when the
/// socket is closed and nothing can write.
pub(crate) struct Seat {
    export: Arc<Export>,
    occupant: Arc<Occupant>,
}

impl Seat {
    /// Waits until the sessions that this one displaces can write no more. Returns nothing if it is itself stopped.
    pub(crate) async fn take(export: Arc<Export>, identity: Identity) -> Option<Arc<Self>> {
        let occupant =
            Arc::new(Occupant { identity, stop: export.stop.child_token(), vacated: CancellationToken::new() });
        let mut displaced = Vec::new();
        {
            let mut seats = lock(&export.seats);
            // Under the lock, so that `Exports::remove` either sees this seat or has already stopped it.
            if occupant.stop.is_cancelled() {
                return None;
            }
            let (same, others): (Vec<_>, Vec<_>) =
                seats.iter().cloned().partition(|seat| seat.identity == occupant.identity);
            let excess = (others.len() + 1).saturating_sub(MAX_SESSIONS);
            displaced.extend(same.into_iter().chain(others.into_iter().take(excess)));
            seats.push(occupant.clone());
        }
        let seat = Arc::new(Self { export, occupant });
        displaced.iter().for_each(|old| old.stop.cancel());
        for old in displaced {
            seat.stop().run_until_cancelled(old.vacated.cancelled()).await?;
        }
        Some(seat)
    }

    pub(crate) fn export(&self) -> &Export {
        &self.export
    }

    pub(crate) fn stop_others(&self) {
        let seats = lock(&self.export.seats);
        seats.iter().filter(|seat| !Arc::ptr_eq(seat, &self.occupant)).for_each(|seat| seat.stop.cancel());
    }

    pub(crate) fn identity(&self) -> &Identity {
        &self.occupant.identity
    }

    /// Cancelled when the session must end.
    pub(crate) fn stop(&self) -> &CancellationToken {
        &self.occupant.stop
    }
}

impl Drop for Seat {
    fn drop(&mut self) {
        lock(&self.export.seats).retain(|seat| !Arc::ptr_eq(seat, &self.occupant));
        self.occupant.vacated.cancel();
    }
}
