//! The store's files. This is format 2; every later version must open it, and format 1.
//!
//! ```text
//! store.json        {"format": 2, "id": UUID}
//! disks/UUID        one JSON record for each image or volume (see `catalog`)
//! disks/UUID.N.BOOT the mark of a writer with epoch N that has not closed cleanly (see `marks`)
//! layers/UUID       bytes, shared by every record that lists the layer (see `layer`)
//! layers/UUID.BOOT  the draft of a layer's map, valid until the host restarts (see `top`)
//! reserve           optional; space for the names of marks and drafts (see `reserve`)
//! staging/          unfinished files, removed on opening
//! ```
//!
//! A record is written in `staging`, synced, renamed into place, and then its directory is synced, so it is always
//! whole. A layer is durable before a record lists it, and a record's removal is durable before its layers go; a crash
//! in between leaves a layer that nothing lists, which opening removes.

use std::fs::{self, DirBuilder, File, Permissions, TryLockError};
use std::io;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};

use serde::{Deserialize, Serialize};
use tempfile::TempPath;
use uuid::Uuid;

use super::changes;
use super::reserve::Reserve;
use crate::{Error, Space};

const FORMAT: u32 = 2;
const HEADER: &str = "store.json";
const STAGING: &str = "staging";
const BOOT_ID: &str = "/proc/sys/kernel/random/boot_id";

#[derive(Serialize, Deserialize)]
struct Header {
    format: u32,
    id: Uuid,
}

/// A subdirectory whose files are named by id.
#[derive(Clone, Copy)]
pub(super) enum Shelf {
    Disks,
    Layers,
}

impl Shelf {
    fn name(self) -> &'static str {
        match self {
            Self::Disks => "disks",
            Self::Layers => "layers",
        }
    }
}

/// A store's directory, locked for as long as this value lives.
pub(super) struct Directory {
    pub(super) id: Uuid,
    pub(super) reserve: Reserve,
    root: PathBuf,
    lock: File,
    boot: String,
    /// Whether the header is there, and names today's format.
    is_current: AtomicBool,
}

/// A file in `staging`, removed on drop unless it was placed.
pub(crate) struct Staged {
    pub(crate) file: File,
    pub(crate) path: TempPath,
}

impl Directory {
    /// Makes the store if need be. Opening one that exists needs no free space.
    pub(super) fn open(root: &Path) -> Result<Self, Error> {
        let root = std::path::absolute(root)?;
        let boot = fs::read_to_string(BOOT_ID)?.trim().into();
        let mut private = DirBuilder::new();
        private.recursive(true).mode(0o700).create(&root)?;
        let lock = File::open(&root)?;
        lock.try_lock().map_err(|error| match error {
            TryLockError::WouldBlock => Error::Locked,
            TryLockError::Error(error) => error.into(),
        })?;
        let reserve = Reserve::new(root.join("reserve"));
        let mut directory = Self { id: Uuid::new_v4(), reserve, root, lock, boot, is_current: false.into() };
        let header = directory.read_header()?;

        directory.lock.set_permissions(Permissions::from_mode(0o700))?;
        for name in [STAGING, Shelf::Disks.name(), Shelf::Layers.name()] {
            private.create(directory.root.join(name))?;
        }
        directory.remove_leftovers()?;
        match header {
            Some(header) => (directory.id, directory.is_current) = (header.id, (header.format == FORMAT).into()),
            None => {
                directory.root.parent().map_or(Ok(()), |parent| File::open(parent)?.sync_all())?;
                directory.upgrade()?;
            }
        }

        // A killed process may have left renames that we can see but a power cut would undo.
        directory.sync(Shelf::Layers)?;
        directory.sync(Shelf::Disks)?;
        changes::sync(&directory.lock)?;
        Ok(directory)
    }

    fn read_header(&self) -> Result<Option<Header>, Error> {
        let damaged = || Error::Damaged(HEADER.into());
        match fs::read(self.root.join(HEADER)) {
            Ok(text) => match serde_json::from_slice(&text).map_err(|_| damaged())? {
                header @ Header { format: 1..=FORMAT, .. } => Ok(Some(header)),
                Header { format, .. } => Err(Error::UnknownFormat(format)),
            },
            Err(error) if error.kind() == io::ErrorKind::NotFound => {
                let has_layers = self.list(Shelf::Layers).is_ok_and(|layers| !layers.is_empty());
                if has_layers { Err(damaged()) } else { Ok(None) }
            }
            Err(error) => Err(error.into()),
        }
    }

    /// Marks the store as today's format. Every older store is also a valid one of that.
    pub(super) fn upgrade(&self) -> io::Result<()> {
        if !self.is_current.load(Ordering::Acquire) {
            self.stage_json(&Header { format: FORMAT, id: self.id })?.place(&self.root.join(HEADER))?;
            changes::sync(&self.lock)?;
            self.is_current.store(true, Ordering::Release);
        }
        Ok(())
    }

    fn remove_leftovers(&self) -> io::Result<()> {
        for entry in fs::read_dir(self.root.join(STAGING))? {
            changes::remove(&entry?.path())?;
        }
        for entry in fs::read_dir(self.shelf(Shelf::Layers))? {
            let entry = entry?;
            if let Some((layer, boot)) = entry.file_name().to_string_lossy().split_once('.')
                && [layer, boot].iter().all(|id| Uuid::try_parse(id).is_ok())
                && boot != self.boot
            {
                changes::remove(&entry.path())?;
            }
        }
        Ok(())
    }

    pub(super) fn shelf(&self, shelf: Shelf) -> PathBuf {
        self.root.join(shelf.name())
    }

    pub(super) fn path(&self, shelf: Shelf, id: Uuid) -> PathBuf {
        self.shelf(shelf).join(id.to_string())
    }

    pub(super) fn draft_path(&self, layer: Uuid) -> PathBuf {
        self.path(Shelf::Layers, layer).with_extension(&self.boot)
    }

    pub(super) fn mark_path(&self, volume: Uuid, epoch: u64) -> PathBuf {
        self.shelf(Shelf::Disks).join(format!("{volume}.{epoch}.{}", self.boot))
    }

    pub(super) fn remove_layer(&self, layer: Uuid) -> io::Result<()> {
        changes::remove(&self.draft_path(layer))?;
        changes::remove(&self.path(Shelf::Layers, layer))
    }

    /// The space that a layer takes, in bytes.
    pub(super) fn weight(&self, layer: Uuid) -> io::Result<u64> {
        Ok(self.path(Shelf::Layers, layer).metadata()?.blocks() * 512)
    }

    /// Files with other names are left alone.
    pub(super) fn list(&self, shelf: Shelf) -> io::Result<Vec<Uuid>> {
        let mut ids = Vec::new();
        for entry in fs::read_dir(self.shelf(shelf))? {
            ids.extend(entry?.file_name().to_str().and_then(|name| Uuid::try_parse(name).ok()));
        }
        Ok(ids)
    }

    pub(super) fn sync(&self, shelf: Shelf) -> io::Result<()> {
        changes::sync(&File::open(self.shelf(shelf))?)
    }

    pub(super) fn space(&self) -> io::Result<Space> {
        let stats = rustix::fs::fstatvfs(&self.lock)?;
        Ok(Space { total: stats.f_blocks * stats.f_frsize, free: stats.f_bavail * stats.f_frsize })
    }

    pub(super) fn stage(&self) -> io::Result<Staged> {
        Staged::create(&self.root.join(STAGING))
    }

    pub(super) fn stage_json(&self, value: &impl Serialize) -> io::Result<Staged> {
        let staged = self.stage()?;
        changes::write(&staged.file, &serde_json::to_vec(value)?, 0)?;
        Ok(staged)
    }
}

impl Drop for Directory {
    fn drop(&mut self) {
        // Closing is not enough while a child, between fork and exec, shares the descriptor.
        let _ = self.lock.unlock();
    }
}

impl Staged {
    pub(crate) fn create(directory: &Path) -> io::Result<Self> {
        // Opened here because the errors of `tempfile`'s own files quote the path.
        let path = directory.join(Uuid::new_v4().to_string());
        Ok(Self { file: changes::create(&path)?, path: TempPath::try_from_path(path)? })
    }

    /// Syncs the file and renames it. The caller syncs the directory.
    pub(super) fn place(mut self, destination: &Path) -> io::Result<()> {
        changes::sync(&self.file)?;
        changes::rename(&self.path, destination)?;
        self.path.disable_cleanup(true);
        Ok(())
    }
}
