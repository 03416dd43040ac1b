//! The store's files. This is format 1, which every later version must open.
//!
//! ```text
//! store.json        {"format": 1, "id": UUID}
//! disks/UUID        one JSON record for each image or volume (see `catalog`)
//! layers/UUID       bytes, shared by every record that lists the layer (see `layer`)
//! staging/          unfinished files, removed on opening
//! ```
//!
//! A file is written in `staging`, synced, renamed into place, and then its directory is synced. So a file outside
//! `staging` is always whole. A layer is durable before a record lists it, and a record's removal is durable before
//! its layers go; a crash in between leaves a layer that nothing lists, which opening removes.

use std::fs::{self, DirBuilder, File, OpenOptions, Permissions, TryLockError};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use tempfile::TempPath;
use uuid::Uuid;

use crate::Error;

const FORMAT: u32 = 1;
const HEADER: &str = "store.json";
const STAGING: &str = "staging";

#[derive(Serialize, Deserialize)]
struct Header {
    format: u32,
    id: Uuid,
}

/// A subdirectory whose files are named by id.
#[derive(Clone, Copy)]
pub(crate) enum Shelf {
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
pub(crate) struct Directory {
    root: PathBuf,
    lock: File,
}

/// A file in `staging`, removed on drop unless it was placed.
pub(crate) struct Staged {
    pub(crate) file: File,
    pub(crate) path: TempPath,
}

impl Directory {
    /// Returns the directory and the store's id, making both if need be.
    pub(crate) fn open(root: &Path) -> Result<(Self, Uuid), Error> {
        let root = std::path::absolute(root)?;
        let mut private = DirBuilder::new();
        private.recursive(true).mode(0o700).create(&root)?;
        let lock = File::open(&root)?;
        lock.try_lock().map_err(|error| match error {
            TryLockError::WouldBlock => Error::Locked,
            TryLockError::Error(error) => error.into(),
        })?;
        let directory = Self { root, lock };
        let known_id = directory.read_id()?;

        directory.lock.set_permissions(Permissions::from_mode(0o700))?;
        for name in [STAGING, Shelf::Disks.name(), Shelf::Layers.name()] {
            private.create(directory.root.join(name))?;
        }
        for leftover in fs::read_dir(directory.root.join(STAGING))? {
            fs::remove_file(leftover?.path())?;
        }
        let id = known_id.map_or_else(|| directory.write_new_id(), Ok)?;

        // A killed process may have left renames that we can see but a power cut would undo.
        directory.sync(Shelf::Layers)?;
        directory.sync(Shelf::Disks)?;
        directory.lock.sync_all()?;
        Ok((directory, id))
    }

    fn read_id(&self) -> Result<Option<Uuid>, Error> {
        let damaged = || Error::Damaged(HEADER.into());
        match fs::read(self.root.join(HEADER)) {
            Ok(text) => match serde_json::from_slice(&text).map_err(|_| damaged())? {
                Header { format: FORMAT, id } => Ok(Some(id)),
                Header { format, .. } => Err(Error::UnknownFormat(format)),
            },
            Err(error) if error.kind() == io::ErrorKind::NotFound => {
                let has_layers = self.list(Shelf::Layers).is_ok_and(|layers| !layers.is_empty());
                if has_layers { Err(damaged()) } else { Ok(None) }
            }
            Err(error) => Err(error.into()),
        }
    }

    fn write_new_id(&self) -> io::Result<Uuid> {
        if let Some(parent) = self.root.parent() {
            File::open(parent)?.sync_all()?;
        }
        let id = Uuid::new_v4();
        self.stage_json(&Header { format: FORMAT, id })?.place(&self.root.join(HEADER))?;
        Ok(id)
    }

    pub(crate) fn path(&self, shelf: Shelf, id: Uuid) -> PathBuf {
        self.root.join(shelf.name()).join(id.to_string())
    }

    /// Files with other names are not ours, and are left alone.
    pub(crate) fn list(&self, shelf: Shelf) -> io::Result<Vec<Uuid>> {
        let mut ids = Vec::new();
        for entry in fs::read_dir(self.root.join(shelf.name()))? {
            ids.extend(entry?.file_name().to_str().and_then(|name| Uuid::try_parse(name).ok()));
        }
        Ok(ids)
    }

    pub(crate) fn sync(&self, shelf: Shelf) -> io::Result<()> {
        File::open(self.root.join(shelf.name()))?.sync_all()
    }

    pub(crate) fn space(&self) -> io::Result<crate::Space> {
        let stats = rustix::fs::fstatvfs(&self.lock)?;
        Ok(crate::Space { total: stats.f_blocks * stats.f_frsize, free: stats.f_bavail * stats.f_frsize })
    }

    pub(crate) fn stage(&self) -> io::Result<Staged> {
        Staged::create(&self.root.join(STAGING))
    }

    pub(crate) fn stage_json(&self, value: &impl Serialize) -> io::Result<Staged> {
        let mut staged = self.stage()?;
        staged.file.write_all(&serde_json::to_vec(value)?)?;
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
        let file = OpenOptions::new().read(true).write(true).create_new(true).mode(0o600).open(&path)?;
        Ok(Self { file, path: TempPath::try_from_path(path)? })
    }

    /// Syncs the file and renames it. The caller syncs the directory.
    pub(crate) fn place(self, destination: &Path) -> io::Result<File> {
        self.file.sync_all()?;
        self.path.persist(destination).map_err(|failure| failure.error)?;
        Ok(self.file)
    }
}
