//! What the catalog says of a disk.

use rackshare_disk::{DiskInfo, DiskKind};
use serde::{Deserialize, Serialize};
use uuid::Uuid;

/// An RBD image, or a snapshot of one. Names are random and never reused, so a place that no record lists any more
/// will never be listed again.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct Place {
    pub(crate) rbd: Uuid,
    pub(crate) snapshot: Option<Uuid>,
}

impl Place {
    pub(crate) fn new_head() -> Self {
        Self { rbd: Uuid::new_v4(), snapshot: None }
    }

    pub(crate) fn new_snapshot(self) -> Self {
        Self { snapshot: Some(Uuid::new_v4()), ..self }
    }

    pub(crate) fn head(self) -> Self {
        Self { snapshot: None, ..self }
    }

    pub(crate) fn image_name(self) -> String {
        format!("rackshare-{}", self.rbd)
    }

    pub(crate) fn snapshot_name(self) -> Option<String> {
        self.snapshot.map(|id| id.to_string())
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Holder {
    /// Names one opening of the volume, through any number of connections.
    pub(crate) token: Uuid,
    pub(crate) address: String,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Record {
    /// A snapshot for an image, and a head for a volume.
    pub(crate) place: Place,
    /// The RBD image grows first, so it may be larger.
    pub(crate) size: u64,
    /// The disk that this one was made from, which tells a repeated order from a conflicting one.
    pub(crate) source: Option<Uuid>,
    /// The snapshots that it was cloned from, oldest first. They are kept even after it is flattened, since librbd
    /// goes on reading through the ancestors that it found at opening.
    pub(crate) ancestors: Vec<Place>,
    /// Whether it has been flattened, so that disks made from it have none of those ancestors.
    pub(crate) flat: bool,
    pub(crate) epoch: u64,
    pub(crate) holder: Option<Holder>,
    /// Addresses of earlier holders that may not have been blocklisted yet.
    pub(crate) evicted: Vec<String>,
    /// Rollbacks that were carried out. Only the last counts, and only it is written.
    pub(crate) orders: Vec<Uuid>,
}

impl Record {
    pub(crate) fn new(place: Place, size: u64, source: Option<Uuid>, ancestors: Vec<Place>) -> Self {
        Self { place, size, source, ancestors, flat: false, epoch: 0, holder: None, evicted: vec![], orders: vec![] }
    }

    pub(crate) fn kind(&self) -> DiskKind {
        if self.place.snapshot.is_some() { DiskKind::Image } else { DiskKind::Volume }
    }

    pub(crate) fn info(&self, id: Uuid) -> DiskInfo {
        DiskInfo { id, kind: self.kind(), size: self.size }
    }

    /// The ancestors that a disk made from it now depends on.
    pub(crate) fn lineage(&self) -> Vec<Place> {
        if self.flat { Vec::new() } else { self.ancestors.clone() }
    }

    /// Newest first.
    pub(crate) fn places(&self) -> impl Iterator<Item = Place> {
        [self.place].into_iter().chain(self.ancestors.iter().rev().copied())
    }

    pub(crate) fn is_held_by(&self, token: Uuid) -> bool {
        self.holder.as_ref().is_some_and(|holder| holder.token == token)
    }
}

/// A disk that is being made, or one that is gone. Either way `tidy` removes its places unless a record lists them.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Loose {
    pub(crate) record: Record,
    /// Until when it counts as being made, in seconds since 1970; 0 once it is given up, which is for good.
    pub(crate) until: u64,
    /// How far a gone volume's head has been emptied.
    pub(crate) emptied: u64,
}
