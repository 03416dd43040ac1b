//! What a system mounts, by its `/etc/fstab` and `/etc/crypttab`.

use super::{Mount, Tree};
use crate::{Disk, Fault, Subvolume, Volume};
use std::rc::Rc;

const MAX_TABLE_BYTES: u64 = 1 << 20;
const MAX_MOUNTS: usize = 1024;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct FstabLine {
    pub device: String,
    pub at: String,
    pub options: String,
}

/// A container, and the name that it has once it is unlocked.
pub(crate) struct CrypttabLine {
    name: String,
    pub(crate) device: String,
    /// It gets a new key at each boot.
    pub(crate) is_swap: bool,
}

impl FstabLine {
    pub(crate) fn volume<'d>(&self, disk: &'d Disk, crypttab: &[CrypttabLine]) -> Option<&'d Rc<Volume>> {
        let name = self.device.strip_prefix("/dev/mapper/");
        match crypttab.iter().find(|line| Some(line.name.as_str()) == name) {
            Some(line) => disk.find(&line.device).map(|container| disk.inside(container).unwrap_or(container)),
            None => disk.find(&self.device),
        }
    }
}

impl Tree {
    /// Adds what `/etc/fstab` mounts from this disk.
    pub fn with_fstab(mut self, disk: &Disk) -> Result<Self, Fault> {
        let crypttab = self.crypttab()?;
        for line in self.fstab()? {
            let at = line.at.trim_end_matches('/');
            if let Some(volume) = line.volume(disk, &crypttab).filter(|_| at.starts_with('/')) {
                self.mounts.push(Mount::of_volume(at, volume, Subvolume::in_options(&line.options)));
            }
        }
        self.nodes.get_mut().clear();
        Ok(self)
    }

    pub fn fstab(&self) -> Result<Vec<FstabLine>, Fault> {
        let lines = self.table("/etc/fstab")?.into_iter();
        Ok(lines.map(|[device, at, _, options]| FstabLine { device, at, options }).collect())
    }

    pub(crate) fn crypttab(&self) -> Result<Vec<CrypttabLine>, Fault> {
        let lines = self.table("/etc/crypttab")?.into_iter().map(|[name, device, _, options]| CrypttabLine {
            name,
            device,
            is_swap: options.split(',').any(|option| option == "swap"),
        });
        Ok(lines.collect())
    }

    /// The first four fields of each line that has at least two.
    fn table(&self, path: &str) -> Result<Vec<[String; 4]>, Fault> {
        let text = self.text(path, MAX_TABLE_BYTES)?.unwrap_or_default();
        let lines = text.lines().filter(|line| !line.trim_start().starts_with('#')).map(|line| {
            let mut fields = line.split_whitespace().map(|field| field.replace("\\040", " "));
            std::array::from_fn(|_| fields.next().unwrap_or_default())
        });
        let lines: Vec<_> = lines.filter(|fields: &[String; 4]| !fields[1].is_empty()).collect();
        if lines.len() > MAX_MOUNTS {
            return Err(Fault::unsupported(path, format!("more than {MAX_MOUNTS} lines")));
        }
        Ok(lines)
    }
}
