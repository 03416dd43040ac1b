//! The Linux system on a disk: its root, and the kernel that its loader would start.

use crate::reader::Failure;
use crate::shelf::{Shelf, Spot};
use crate::text::compare_versions;
use crate::{bls, command_line, grub};
use rackshare_filesystems::{Fault, OS_RELEASE, Place, Subvolume, Tree};
use std::rc::Rc;

pub(crate) struct Image {
    pub(crate) root: Rc<Tree>,
    pub(crate) boot: Option<Boot>,
}

/// A loader's menu entry. Its files are each a volume and a path there, and may not exist.
#[derive(Default)]
pub(crate) struct Entry {
    pub(crate) kernel: (usize, String),
    pub(crate) initrds: Vec<(usize, String)>,
    pub(crate) command_line: String,
}

pub(crate) struct Boot {
    pub(crate) kernel: Spot,
    named_initrds: Vec<Spot>,
    pub(crate) command_line: String,
}

impl Image {
    pub(crate) fn find(shelf: &Shelf) -> Result<Option<Self>, Failure> {
        let mut boot = by_loader(shelf)?;
        let Some(root) = root(shelf, boot.as_ref())? else {
            shelf.all_readable()?;
            return Ok(None);
        };
        let root = Rc::new(root.with_fstab(shelf.disk)?);
        if boot.is_none() {
            boot = newest_kernel(&root)?;
        }
        // On a server with disks of its own, `/dev/sda1` may be one of those.
        if let Some(boot) = &mut boot
            && command_line::value(&boot.command_line, "root").and_then(Place::number_in).is_some()
        {
            boot.command_line =
                command_line::edited(&boot.command_line, &[], &[&format!("root=UUID={}", root.root().0.uuid)]);
        }
        Ok(Some(Self { root, boot }))
    }

    pub(crate) fn name(&self) -> Result<String, Fault> {
        let file = OS_RELEASE.iter().find_map(|path| Spot::at(&self.root, path).transpose()).transpose()?;
        let text = file.map(|file| file.text()).transpose()?.unwrap_or_default();
        let value = |key| text.lines().rev().find_map(|line| line.strip_prefix(key));
        let name = value("PRETTY_NAME=").or_else(|| value("NAME=")).unwrap_or("Linux");
        Ok(name.trim().trim_matches(['"', '\'']).to_owned())
    }
}

impl Boot {
    /// Those that the entry names, or else the one beside the kernel.
    pub(crate) fn initrds(&self, version: &str) -> Result<Vec<Spot>, Fault> {
        if !self.named_initrds.is_empty() {
            return Ok(self.named_initrds.clone());
        }
        let flavour = self.kernel.path.rsplit_once("/vmlinuz-").map_or(version, |(_, flavour)| flavour);
        let names =
            ["initrd.img-@", "initramfs-@.img", "initramfs-@", "initrd-@"].map(|name| name.replace('@', flavour));
        let beside = |name| Spot::at(&self.kernel.tree, &format!("{}/{name}", self.kernel.directory())).transpose();
        names.iter().find_map(beside).into_iter().collect()
    }
}

/// A configuration that names missing files may be a leftover, so the next is tried.
fn by_loader(shelf: &Shelf) -> Result<Option<Boot>, Failure> {
    let configs = grub::configs(shelf)?;
    let by_grub = configs.iter().map(|(volume, config)| grub::default_entry(shelf, *volume, config));
    let by_bls = shelf.volumes().map(|volume| bls::default_entry(shelf, volume));
    let mut first_missing = None;
    for entry in by_grub.chain(by_bls) {
        let Some(entry) = entry? else { continue };
        let mut files = Vec::new();
        for (volume, path) in std::iter::once(&entry.kernel).chain(&entry.initrds) {
            match shelf.file(*volume, path)? {
                Some(file) => files.push(file),
                None => drop(first_missing.get_or_insert_with(|| path.clone())),
            }
        }
        if files.len() > entry.initrds.len() {
            return Ok(Some(Boot { kernel: files.remove(0), named_initrds: files, command_line: entry.command_line }));
        }
    }
    let Some(path) = first_missing else { return Ok(None) };
    shelf.all_readable()?;
    Err(format!("the boot loader's default entry names {path}, which is not on the disk: correct its menu").into())
}

fn root(shelf: &Shelf, boot: Option<&Boot>) -> Result<Option<Tree>, Fault> {
    let argument = |key| boot.and_then(|boot| command_line::value(&boot.command_line, key));
    if let Some(volume) = argument("root").and_then(|name| shelf.disk.find(name)) {
        return Ok(Some(Tree::new(volume, Subvolume::in_options(argument("rootflags").unwrap_or_default()))));
    }
    let everywhere = shelf.volumes().flat_map(|volume| shelf.trees(volume));
    for tree in boot.map(|boot| &boot.kernel.tree).into_iter().chain(everywhere) {
        if tree.is_system()? {
            let (volume, subvolume) = tree.root();
            return Ok(Some(Tree::new(volume, subvolume.clone())));
        }
    }
    Ok(None)
}

fn newest_kernel(root: &Rc<Tree>) -> Result<Option<Boot>, Fault> {
    let mut names = root.list("/boot")?;
    names.retain(|name| name == "vmlinuz" || name.starts_with("vmlinuz-") && !name.contains("rescue"));
    names.sort_by(|a, b| compare_versions(b, a));
    let newest = names.iter().find_map(|name| Spot::at(root, &format!("/boot/{name}")).transpose()).transpose()?;
    let Some(kernel) = newest else { return Ok(None) };

    let (volume, subvolume) = root.root();
    let line = root.fstab()?.into_iter().find(|line| line.at == "/");
    // A stale name in fstab does no harm to a system that is given its root by its loader.
    let named =
        line.map(|line| line.device.replace('"', "")).filter(|name| volume.answers_to(name) && !name.contains(' '));
    let mut command_line = format!("root={} ro", named.unwrap_or_else(|| format!("UUID={}", volume.uuid)));
    if let Place::Logical { group, name } = &volume.place {
        command_line = format!("root=/dev/{group}/{name} ro rd.lvm.lv={group}/{name}");
    }
    if let Subvolume::Path(path) = subvolume {
        command_line += &format!(" rootflags=subvol={path}");
    }
    Ok(Some(Boot { kernel, named_initrds: Vec::new(), command_line }))
}
