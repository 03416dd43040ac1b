//! Accounts for every volume of a disk: as a system, as other files, or as a reason why it is not read.

use crate::{Disk, Fault, Format, Subvolume, Tree, Volume};
use std::collections::HashSet;
use std::rc::Rc;

pub const OS_RELEASE: [&str; 2] = ["/etc/os-release", "/usr/lib/os-release"];
/// Without these, a system's programs and their records are missing.
const VITAL: [&str; 4] = ["/etc", "/usr", "/var", "/var/lib"];
const MAX_SUBVOLUMES: usize = 64;
/// Every known format shows within this much of its start.
const BLANK_BYTES: u64 = 128 << 10;

pub struct Survey {
    /// Roots, with what their fstab mounts. Those that their own fstab names come first.
    pub systems: Vec<Tree>,
    /// What no system mounts.
    pub others: Vec<Tree>,
    pub unread: Vec<Fault>,
}

impl Tree {
    pub fn is_system(&self) -> Result<bool, Fault> {
        Ok(self.is_file("/etc/fstab")? || self.is_file(OS_RELEASE[0])? || self.is_file(OS_RELEASE[1])?)
    }

    /// Where a system may start. In a Btrfs that is the default subvolume, the top level, or one just below, like `@`.
    pub fn views(volume: &Rc<Volume>) -> Result<Vec<Self>, Fault> {
        if !volume.has_files() {
            return Ok(Vec::new());
        }
        let view = |subvolume| {
            let tree = Self::new(volume, subvolume);
            tree.list("/").map(|names| (tree, names))
        };
        let mut trees = vec![view(Subvolume::Default)?.0];
        if volume.format == Some(Format::Btrfs) {
            let (top, names) = view(top_level())?;
            trees.push(top);
            let below =
                names.iter().take(MAX_SUBVOLUMES).filter_map(|name| view(Subvolume::Path(format!("/{name}"))).ok());
            trees.extend(below.map(|(tree, _)| tree));
        }
        Ok(trees)
    }

    fn root_number(&self) -> Option<u128> {
        self.mounted().next()?.1()
    }

    fn is_named_by_its_fstab(&self, disk: &Disk) -> bool {
        let (fstab, crypttab) = (self.fstab().unwrap_or_default(), self.crypttab().unwrap_or_default());
        fstab.iter().filter(|line| line.at == "/").any(|line| {
            line.volume(disk, &crypttab).is_some_and(|volume| Rc::ptr_eq(volume, self.root().0))
                && Self::new(self.root().0, Subvolume::in_options(&line.options)).root_number() == self.root_number()
        })
    }
}

fn top_level() -> Subvolume {
    Subvolume::Path("/".into())
}

impl Disk {
    /// Needs no boot loader and no kernel.
    pub fn survey(&self) -> Survey {
        let mut survey = Survey { systems: Vec::new(), others: Vec::new(), unread: self.faults.clone() };
        let (mut roots, mut swap) = (Vec::new(), Vec::new());
        let mut readable = Vec::new();
        for volume in self.volumes.iter().filter(|volume| volume.has_files()) {
            match Tree::views(volume) {
                Ok(views) => {
                    readable.push(volume);
                    roots.extend(self.roots_among(views, &mut survey.unread));
                }
                Err(fault) => survey.unread.push(fault),
            }
        }
        roots.sort_by_key(|(is_named, _)| !is_named);
        for (is_named, root) in roots {
            // A backup of `/etc` on a volume that a system mounts is no second system.
            let (volume, subvolume) = (root.root().0.clone(), root.root().1.clone());
            if is_named || survey.mounts_of(&volume).next().is_none() {
                let crypttab = root.crypttab().unwrap_or_default();
                swap.extend(crypttab.iter().filter(|line| line.is_swap).filter_map(|line| self.find(&line.device)));
                let lines = root.fstab().unwrap_or_default().into_iter();
                for line in lines.filter(|line| {
                    VITAL.contains(&line.at.trim_end_matches('/')) && line.volume(self, &crypttab).is_none()
                }) {
                    survey
                        .unread
                        .push(Fault::unsupported(line.at, format!("{}, which is not on this disk", line.device)));
                }
                let mut system = root.with_fstab(self).unwrap_or_else(|fault| {
                    survey.unread.push(fault);
                    Tree::new(&volume, subvolume)
                });
                survey.others.extend(system.set_snapshots_aside());
                survey.systems.push(system);
            }
        }
        for volume in readable {
            let mut rest = Tree::new(volume, top_level());
            rest.elsewhere = survey.mounts_of(volume).flatten().collect();
            if !rest.root_number().is_some_and(|root| rest.elsewhere.contains(&root)) {
                survey.others.push(rest);
            }
        }
        let kept = self.volumes.iter().filter(|volume| !swap.iter().any(|swap| Rc::ptr_eq(swap, volume)));
        survey.unread.extend(kept.filter_map(|volume| gap(volume)));
        survey
    }

    /// All that their own fstab names, or else the first system, and which of the two it is. A snapshot's fstab names
    /// the original.
    fn roots_among(&self, views: Vec<Tree>, unread: &mut Vec<Fault>) -> Vec<(bool, Tree)> {
        let mut seen = HashSet::new();
        let (named, unnamed): (Vec<_>, Vec<_>) = views
            .into_iter()
            .filter(|tree| seen.insert(tree.root_number()))
            .filter(|tree| tree.is_system().map_err(|fault| unread.push(fault)).unwrap_or(false))
            .map(|tree| (tree.is_named_by_its_fstab(self), tree))
            .partition(|(is_named, _)| *is_named);
        if named.is_empty() { unnamed.into_iter().take(1).collect() } else { named }
    }
}

impl Survey {
    /// The number of each directory of this volume that a system mounts.
    fn mounts_of(&self, volume: &Rc<Volume>) -> impl Iterator<Item = Option<u128>> {
        let mounts = self.systems.iter().flat_map(Tree::mounted);
        mounts.filter(|(own, _)| Rc::ptr_eq(own, volume)).map(|(_, number)| number())
    }
}

fn gap(volume: &Volume) -> Option<Fault> {
    let is_blank = || {
        volume
            .device
            .read(0, BLANK_BYTES.min(volume.device.size()))
            .is_ok_and(|head| head.iter().all(|&byte| byte == 0))
    };
    match volume.format {
        None if volume.partition().is_some_and(|partition| partition.is_boot_code) || is_blank() => None,
        None | Some(Format::Ntfs) => volume.open().err(),
        _ => volume.locked.clone(),
    }
}
