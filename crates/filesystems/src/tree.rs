//! File systems joined at their mount points. Symbolic links are followed as under `chroot`: none leads out.

mod walk;

pub use walk::Found;

use crate::formats::{Contents, Entry, FileSystem, Trouble};
use crate::{Disk, Fault, Format, Subvolume, Volume};
use std::cell::{OnceCell, RefCell};
use std::collections::HashMap;
use std::rc::Rc;

/// Linux's own.
const MAX_LINKS: u32 = 40;
const MAX_PATH_BYTES: usize = 4096;
const MAX_FSTAB_BYTES: u64 = 1 << 20;

pub struct Tree {
    /// The root's comes first.
    mounts: Vec<Mount>,
    seen: RefCell<HashMap<String, Option<Entry>>>,
}

struct Mount {
    /// Empty for the root.
    at: String,
    volume: Rc<Volume>,
    subvolume: Subvolume,
    /// Opened on first use, so that a damaged `/home` does not hide `/boot`.
    opened: OnceCell<Result<Rc<dyn FileSystem>, Fault>>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct FstabLine {
    pub device: String,
    pub at: String,
    pub options: String,
}

impl Mount {
    fn new(at: &str, volume: &Rc<Volume>, subvolume: Subvolume) -> Self {
        let subvolume = if volume.format == Some(Format::Btrfs) { subvolume } else { Subvolume::Default };
        Self { at: at.to_owned(), volume: volume.clone(), subvolume, opened: OnceCell::new() }
    }

    fn ask<'a, T>(&'a self, ask: impl FnOnce(&'a dyn FileSystem) -> Result<T, Trouble>) -> Result<T, Fault> {
        let opened = self.opened.get_or_init(|| self.volume.open(&self.subvolume)).as_ref().map_err(Fault::clone)?;
        ask(opened.as_ref()).map_err(|trouble| trouble.of(&self.volume))
    }
}

impl Tree {
    pub fn new(root: &Rc<Volume>, subvolume: Subvolume) -> Self {
        Self { mounts: vec![Mount::new("", root, subvolume)], seen: RefCell::default() }
    }

    pub fn root(&self) -> (&Rc<Volume>, &Subvolume) {
        (&self.mounts[0].volume, &self.mounts[0].subvolume)
    }

    /// Adds what `/etc/fstab` mounts from this disk.
    pub fn with_fstab(mut self, disk: &Disk) -> Result<Self, Fault> {
        for line in self.fstab()? {
            let at = line.at.trim_end_matches('/');
            if let Some(volume) = disk.find(&line.device).filter(|_| at.starts_with('/')) {
                self.mounts.push(Mount::new(at, volume, Subvolume::in_options(&line.options)));
            }
        }
        self.seen.get_mut().clear();
        Ok(self)
    }

    pub fn fstab(&self) -> Result<Vec<FstabLine>, Fault> {
        let text = self.text("/etc/fstab", MAX_FSTAB_BYTES)?.unwrap_or_default();
        let lines = text.lines().filter(|line| !line.trim_start().starts_with('#')).filter_map(|line| {
            let mut fields = line.split_whitespace().map(|field| field.replace("\\040", " "));
            Some(FstabLine { device: fields.next()?, at: fields.next()?, options: fields.nth(1).unwrap_or_default() })
        });
        Ok(lines.collect())
    }

    pub fn is_directory(&self, path: &str) -> Result<bool, Fault> {
        Ok(matches!(self.resolve(path)?, Some((_, Entry::Directory))))
    }

    pub fn is_file(&self, path: &str) -> Result<bool, Fault> {
        Ok(matches!(self.resolve(path)?, Some((_, Entry::File { .. }))))
    }

    /// The names in a directory, sorted. None if there is no such directory.
    pub fn list(&self, path: &str) -> Result<Vec<String>, Fault> {
        let Some((path, Entry::Directory)) = self.resolve(path)? else { return Ok(Vec::new()) };
        let (mount, inside) = self.mount_of(&path);
        let mut names = mount.ask(|files| files.list(if inside.is_empty() { "/" } else { inside }))?;
        names.retain(|name| name != "." && name != "..");
        names.sort();
        Ok(names)
    }

    /// None if it is not a regular file. One of more than `limit` bytes is a fault.
    pub fn open(&self, path: &str, limit: u64) -> Result<Option<File<'_>>, Fault> {
        let Some((path, Entry::File { size })) = self.resolve(path)? else { return Ok(None) };
        let Some(size) = usize::try_from(size).ok().filter(|_| size <= limit) else {
            return Err(Fault::TooLarge { what: path, limit });
        };
        let (mount, inside) = self.mount_of(&path);
        let contents = mount.ask(|files| files.open(inside))?;
        Ok(Some(File { path, size, contents, volume: &mount.volume }))
    }

    pub fn text(&self, path: &str, limit: u64) -> Result<Option<String>, Fault> {
        let bytes = self.open(path, limit)?.map(File::into_bytes).transpose()?;
        let lossy = |error: std::string::FromUtf8Error| String::from_utf8_lossy(error.as_bytes()).into_owned();
        Ok(bytes.map(|bytes| String::from_utf8(bytes).unwrap_or_else(lossy)))
    }

    /// The path without links, and what is there.
    fn resolve(&self, path: &str) -> Result<Option<(String, Entry)>, Fault> {
        let backwards = |path: &str| path.rsplit('/').map(str::to_owned).collect::<Vec<_>>();
        let (mut ahead, mut here, mut entry, mut links) = (backwards(path), String::new(), Entry::Directory, 0);
        while let Some(name) = ahead.pop() {
            if entry != Entry::Directory || here.len() + name.len() >= MAX_PATH_BYTES {
                return Ok(None);
            }
            match name.as_str() {
                "" | "." => {}
                ".." => here.truncate(here.rfind('/').unwrap_or(0)),
                _ => {
                    let next = format!("{here}/{name}");
                    match self.entry(&next)? {
                        None => return Ok(None),
                        Some(Entry::Link { .. }) if links == MAX_LINKS => {
                            return Err(Fault::LinkLoop { path: path.to_owned() });
                        }
                        Some(Entry::Link { target }) => {
                            links += 1;
                            if target.starts_with('/') {
                                here.clear();
                            }
                            ahead.extend(backwards(&target));
                        }
                        Some(found) => (here, entry) = (next, found),
                    }
                }
            }
        }
        Ok(Some((here, entry)))
    }

    fn entry(&self, path: &str) -> Result<Option<Entry>, Fault> {
        if let Some(entry) = self.seen.borrow().get(path) {
            return Ok(entry.clone());
        }
        let entry = match self.mount_of(path) {
            (_, "") => Some(Entry::Directory),
            (mount, inside) => mount.ask(|files| files.entry(inside))?,
        };
        self.seen.borrow_mut().insert(path.to_owned(), entry.clone());
        Ok(entry)
    }

    fn mount_of<'p>(&self, path: &'p str) -> (&Mount, &'p str) {
        let above = self.mounts.iter().filter_map(|mount| Some((mount, path.strip_prefix(&mount.at)?)));
        let above = above.filter(|(_, inside)| inside.is_empty() || inside.starts_with('/'));
        above.max_by_key(|(mount, _)| mount.at.len()).unwrap_or((&self.mounts[0], path))
    }
}

pub struct File<'a> {
    /// Without links.
    pub path: String,
    pub size: usize,
    contents: Contents<'a>,
    volume: &'a Volume,
}

impl File<'_> {
    /// Fills the buffer, which lies within the file.
    pub fn read_at(&mut self, buffer: &mut [u8], offset: usize) -> Result<(), Fault> {
        let mut done = 0;
        while done < buffer.len() {
            match (self.contents)(&mut buffer[done..], (offset + done) as u64) {
                Ok(0) => return Err(Fault::damaged(self.volume, format!("{} ends too soon", self.path))),
                Ok(count) => done += count,
                Err(trouble) => return Err(trouble.of(self.volume)),
            }
        }
        Ok(())
    }

    /// As much of that range as there is.
    pub fn part(&mut self, offset: usize, length: usize) -> Result<Vec<u8>, Fault> {
        let mut bytes = vec![0; length.min(self.size.saturating_sub(offset))];
        self.read_at(&mut bytes, offset)?;
        Ok(bytes)
    }

    pub fn into_bytes(mut self) -> Result<Vec<u8>, Fault> {
        self.part(0, self.size)
    }
}
