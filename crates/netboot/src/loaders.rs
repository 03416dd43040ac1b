//! The iPXE programs that firmware fetches.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

pub const DEFAULT_IPXE_DIR: &str = "/usr/lib/ipxe";

// Both drive the NIC through the firmware's own driver, so they work with any card that can PXE-boot.
pub(crate) const BIOS_LOADER: &str = "undionly.kpxe";
pub(crate) const UEFI_LOADER: &str = "snponly.efi";

#[derive(Debug, thiserror::Error)]
#[error("cannot read {}: {cause}; install the ipxe package, or name a directory that has this file", path.display())]
pub struct LoaderError {
    path: PathBuf,
    cause: io::Error,
}

/// Held in memory, so that no request ever names a path on disk. Clones share the bytes.
#[derive(Clone)]
pub struct Loaders {
    pub(crate) bios: Arc<[u8]>,
    pub(crate) uefi: Arc<[u8]>,
}

impl Loaders {
    pub fn read(directory: &Path) -> Result<Self, LoaderError> {
        let read = |name| {
            let path = directory.join(name);
            std::fs::read(&path).map(Arc::from).map_err(|cause| LoaderError { path, cause })
        };
        Ok(Self { bios: read(BIOS_LOADER)?, uefi: read(UEFI_LOADER)? })
    }

    pub(crate) fn named(&self, name: &str) -> Option<Arc<[u8]>> {
        match name.trim_start_matches('/') {
            BIOS_LOADER => Some(self.bios.clone()),
            UEFI_LOADER => Some(self.uefi.clone()),
            _ => None,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_missing_loader_names_the_file_and_the_package() {
        let directory = tempfile::tempdir().unwrap();
        std::fs::write(directory.path().join(BIOS_LOADER), "bios").unwrap();
        let error = Loaders::read(directory.path()).err().unwrap().to_string();
        assert!(error.contains(UEFI_LOADER) && error.contains("ipxe package"), "{error}");
    }
}
