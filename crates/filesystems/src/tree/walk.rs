//! Every regular file of a tree, at a cost that does not grow with the size of its directory.

use super::{File, Mount, Tree};
use crate::Fault;
use crate::formats::{DIRECTORY, KIND, REGULAR, text};
use std::collections::BTreeSet;
use std::rc::Rc;

const MAX_ENTRIES: usize = 5_000_000;
const MAX_DEPTH: usize = 256;

pub struct Found<'t> {
    pub file: File<'t>,
    pub is_executable: bool,
    /// The same for a file's hard links. None where there are no such links.
    pub identity: Option<(usize, u128)>,
}

impl Tree {
    /// Follows no link. What lies under a mount point is visited too, and a file system only at its first mount point.
    pub fn walk(&self, mut visit: impl FnMut(Found) -> Result<(), Fault>) -> Result<(), Fault> {
        let (mut walked, mut entries) = (BTreeSet::new(), 0);
        for (index, mount) in self.mounts.iter().enumerate() {
            if mount.volume.has_files() && walked.insert((Rc::as_ptr(&mount.volume), &mount.subvolume)) {
                mount.walk(index, &mut entries, &mut visit)?;
            }
        }
        Ok(())
    }
}

impl Mount {
    fn walk(
        &self,
        index: usize,
        entries: &mut usize,
        visit: &mut dyn FnMut(Found) -> Result<(), Fault>,
    ) -> Result<(), Fault> {
        let mut ahead = vec![(b"/".to_vec(), None, 0)];
        while let Some((directory, inode, depth)) = ahead.pop() {
            let mut children = self.ask(|files| files.children(&directory, inode))?;
            children.retain(|child| !matches!(&child.name[..], b"." | b".."));
            *entries += children.len();
            if *entries > MAX_ENTRIES {
                return Err(Fault::unsupported("the disk", format!("more than {MAX_ENTRIES} files")));
            } else if depth > MAX_DEPTH {
                return Err(Fault::unsupported(&self.volume, format!("directories more than {MAX_DEPTH} deep")));
            }
            // Files mostly lie on the disk in the order of their inodes.
            children.sort_by_key(|child| child.inode);
            let later = ahead.len();
            for child in children {
                let path = [if depth == 0 { &[][..] } else { &directory }, b"/", &child.name].concat();
                if child.mode & KIND == DIRECTORY {
                    ahead.push((path, child.inode, depth + 1));
                } else if child.mode & KIND == REGULAR {
                    let (path, size) = (self.at.clone() + &text(&path), child.size.try_into().unwrap_or(usize::MAX));
                    visit(Found {
                        file: File { path, size, contents: child.contents, volume: &self.volume },
                        is_executable: child.mode & 0o111 != 0,
                        identity: child.inode.map(|inode| (index, inode)),
                    })?;
                }
            }
            ahead[later..].reverse();
        }
        Ok(())
    }
}
