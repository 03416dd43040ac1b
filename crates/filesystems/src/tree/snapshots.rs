//! Snapper's snapshots are old copies of a system, and no part of it.

use super::Tree;
use crate::{Format, Subvolume};

const SNAPSHOTS: &str = "/.snapshots";

impl Tree {
    /// Leaves them out of this tree's walk. Gives a tree for them if they lie within its root, where no other finds them.
    pub(crate) fn set_snapshots_aside(&mut self) -> Option<Self> {
        let volume = self.root().0.clone();
        if volume.format != Some(Format::Btrfs) {
            return None;
        }
        self.mounts.retain(|mount| mount.at != SNAPSHOTS);
        self.nodes.get_mut().clear();
        let (_, node) = self.find(SNAPSHOTS, false).ok()??;
        let subvolume = Subvolume::with_root(node.number)?;
        self.elsewhere.push(node.number);
        Some(Self::new(&volume, subvolume))
    }
}
