//! A disk as a boot loader sees it: each file system by itself, with nothing mounted.

use rackshare_filesystems::{Disk, Fault, File, Format, Tree};
use std::cell::{OnceCell, RefCell};
use std::rc::Rc;

const MAX_CONFIG_BYTES: u64 = 1 << 20;

pub(crate) struct Shelf<'d> {
    pub(crate) disk: &'d Disk,
    trees: Vec<OnceCell<Vec<Rc<Tree>>>>,
    /// Of file systems that did not open. They matter only if what is sought is nowhere else.
    faults: RefCell<Vec<Fault>>,
}

/// A regular file.
#[derive(Clone)]
pub(crate) struct Spot {
    pub(crate) tree: Rc<Tree>,
    pub(crate) path: String,
}

impl Spot {
    pub(crate) fn at(tree: &Rc<Tree>, path: &str) -> Result<Option<Self>, Fault> {
        Ok(tree.is_file(path)?.then(|| Self { tree: tree.clone(), path: path.to_owned() }))
    }

    pub(crate) fn open(&self, limit: u64) -> Result<File<'_>, Fault> {
        self.tree.open(&self.path, limit)?.ok_or_else(|| Fault::damaged(&self.path, "it is not a file"))
    }

    pub(crate) fn text(&self) -> Result<String, Fault> {
        Ok(self.tree.text(&self.path, MAX_CONFIG_BYTES)?.unwrap_or_default())
    }

    pub(crate) fn directory(&self) -> &str {
        self.path.rsplit_once('/').unwrap_or_default().0
    }
}

impl<'d> Shelf<'d> {
    pub(crate) fn new(disk: &'d Disk) -> Self {
        Self { disk, trees: vec![OnceCell::new(); disk.volumes.len()], faults: RefCell::new(disk.faults.clone()) }
    }

    /// By their index in the disk.
    pub(crate) fn volumes(&self) -> impl Iterator<Item = usize> + use<> {
        0..self.trees.len()
    }

    /// Firmware tries any FAT, so those that are not marked follow.
    pub(crate) fn esps(&self) -> Vec<usize> {
        let mut fats: Vec<_> = self.volumes().filter(|&at| self.disk.volumes[at].format == Some(Format::Fat)).collect();
        fats.sort_by_key(|&at| !self.disk.volumes[at].partition().is_some_and(|partition| partition.is_esp));
        fats
    }

    pub(crate) fn trees(&self, volume: usize) -> &[Rc<Tree>] {
        self.trees[volume].get_or_init(|| {
            let views = Tree::views(&self.disk.volumes[volume]).map_err(|fault| self.faults.borrow_mut().push(fault));
            views.unwrap_or_default().into_iter().map(Rc::new).collect()
        })
    }

    pub(crate) fn file(&self, volume: usize, path: &str) -> Result<Option<Spot>, Fault> {
        self.trees(volume).iter().find_map(|tree| Spot::at(tree, path).transpose()).transpose()
    }

    pub(crate) fn tree_with(&self, volume: usize, directory: &str) -> Result<Option<&Rc<Tree>>, Fault> {
        for tree in self.trees(volume) {
            if tree.is_directory(directory)? {
                return Ok(Some(tree));
            }
        }
        Ok(None)
    }

    /// Call this when something was not found.
    pub(crate) fn all_readable(&self) -> Result<(), Fault> {
        self.faults.borrow().first().cloned().map_or(Ok(()), Err)
    }
}
