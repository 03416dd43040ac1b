//! The programs that firmware fetches, and which of them suits a machine.

use crate::{Boot, grub};
use bytes::Bytes;
use rackshare_facts::{Architecture, Firmware};
use std::collections::HashMap;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

pub const DEFAULT_IPXE_DIR: &str = "/usr/lib/ipxe";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Platform {
    Bios,
    Uefi(Architecture),
}

struct Loader {
    name: &'static str,
    /// Where Debian's package puts it, if that is not iPXE's directory.
    installed: Option<&'static str>,
    package: &'static str,
    purpose: &'static str,
}

// These builds of iPXE drive the NIC through the firmware's own driver, so they work with any card that can PXE-boot.
const IPXE_BIOS: Loader = Loader { name: "undionly.kpxe", installed: None, package: "ipxe", purpose: "BIOS" };
const IPXE_X64: Loader =
    Loader { name: "snponly.efi", installed: None, package: "ipxe", purpose: "iPXE on x86_64 UEFI" };
const IPXE_AA64: Loader = Loader {
    name: "snponly-arm64.efi",
    installed: None,
    package: "iPXE's bin-arm64-efi/snponly.efi",
    purpose: "the iBFT on aarch64",
};
const SHIM_X64: Loader = Loader {
    name: "shimx64.efi",
    installed: Some("/usr/lib/shim/shimx64.efi.signed"),
    package: "shim-signed",
    purpose: "Secure Boot on x86_64",
};
// Shim asks for GRUB by these names.
const GRUB_X64: Loader = Loader {
    name: "grubx64.efi",
    installed: Some("/usr/lib/grub/x86_64-efi-signed/grubnetx64.efi.signed"),
    package: "grub-efi-amd64-signed",
    purpose: "Secure Boot on x86_64",
};
const SHIM_AA64: Loader = Loader {
    name: "shimaa64.efi",
    installed: Some("/usr/lib/shim/shimaa64.efi.signed"),
    package: "shim-signed:arm64",
    purpose: "aarch64",
};
const GRUB_AA64: Loader = Loader {
    name: "grubaa64.efi",
    installed: Some("/usr/lib/grub/arm64-efi-signed/grubnetaa64.efi.signed"),
    package: "grub-efi-arm64-signed",
    purpose: "aarch64",
};
const ALL: [Loader; 7] = [IPXE_BIOS, IPXE_X64, IPXE_AA64, SHIM_X64, GRUB_X64, SHIM_AA64, GRUB_AA64];

#[derive(Debug, thiserror::Error)]
#[error("cannot read {}: {cause}; install the ipxe package, or name a directory of boot loaders", path.display())]
pub struct LoaderError {
    path: PathBuf,
    cause: io::Error,
}

/// Held in memory, so that no request ever names a path on disk. Clones share the bytes.
#[derive(Clone)]
pub struct Loaders(Arc<HashMap<&'static str, Bytes>>);

impl Loaders {
    /// A file in `directory` wins over the one that Debian installs. One that is in neither place is only logged.
    pub fn read(directory: &Path) -> Result<Self, LoaderError> {
        // A mistyped directory must not quietly replace a site's own loaders with the distribution's.
        if !ALL.iter().any(|loader| directory.join(loader.name).exists()) {
            return Err(LoaderError { path: directory.join(IPXE_BIOS.name), cause: io::ErrorKind::NotFound.into() });
        }
        let mut files = HashMap::new();
        for Loader { name, installed, package, purpose } in ALL {
            let own = directory.join(name);
            let path = installed.filter(|_| !own.is_symlink() && !own.exists()).map_or(own.clone(), PathBuf::from);
            match std::fs::read(&path) {
                Ok(bytes) => drop(files.insert(name, bytes.into())),
                Err(cause) if cause.kind() == io::ErrorKind::NotFound => {
                    tracing::info!(
                        "no network boot with {purpose}: {} is missing; it comes from {package}",
                        own.display()
                    );
                }
                Err(cause) => return Err(LoaderError { path, cause }),
            }
        }
        Ok(Self(Arc::new(files)))
    }

    #[cfg(any(test, feature = "fuzzing"))]
    pub(crate) fn of(files: impl IntoIterator<Item = (&'static str, Vec<u8>)>) -> Self {
        Self(Arc::new(files.into_iter().map(|(name, bytes)| (name, bytes.into())).collect()))
    }

    pub(crate) fn named(&self, name: &str) -> Option<Bytes> {
        match name.trim_start_matches('/') {
            grub::FIRST_SCRIPT_PATH => Some(grub::first_script().into()),
            name => self.0.get(name).cloned(),
        }
    }

    pub(crate) fn ipxe(&self, platform: Platform) -> Option<&'static str> {
        self.present(match platform {
            Platform::Bios => &IPXE_BIOS,
            Platform::Uefi(Architecture::X86_64) => &IPXE_X64,
            Platform::Uefi(Architecture::Aarch64) => &IPXE_AA64,
        })
    }

    /// Shim, if Linux is to start through it and GRUB. That works with Secure Boot on or off, but iPXE is quicker.
    pub(crate) fn shim(&self, platform: Platform, boot: &Boot) -> Option<&'static str> {
        let (Platform::Uefi(architecture), Boot::Linux { firmware, .. }) = (platform, boot) else { return None };
        if *firmware == Some(Firmware::Uefi) && self.ipxe(platform).is_some() {
            return None;
        }
        match architecture {
            Architecture::X86_64 => self.present(&GRUB_X64).and(self.present(&SHIM_X64)),
            Architecture::Aarch64 => self.present(&GRUB_AA64).and(self.present(&SHIM_AA64)),
        }
    }

    fn present(&self, loader: &Loader) -> Option<&'static str> {
        self.0.contains_key(loader.name).then_some(loader.name)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_missing_loader_disables_only_its_own_path() {
        let directory = tempfile::tempdir().unwrap();
        std::fs::write(directory.path().join(IPXE_BIOS.name), "bios").unwrap();
        std::fs::write(directory.path().join(SHIM_X64.name), "the site's").unwrap();
        let loaders = Loaders::read(directory.path()).unwrap();
        assert_eq!(loaders.ipxe(Platform::Bios), Some("undionly.kpxe"));
        assert_eq!(loaders.ipxe(Platform::Uefi(Architecture::X86_64)), None);
        assert_eq!(loaders.named("/shimx64.efi").unwrap(), "the site's");
    }

    #[test]
    fn a_directory_without_loaders_is_an_error() {
        let error = Loaders::read(&tempfile::tempdir().unwrap().path().join("typo")).err().unwrap().to_string();
        assert!(error.contains("typo") && error.contains("ipxe package"), "{error}");
    }
}
