//! The built boot stages, which are checked at start and served from memory.

use rackshare_api::provisioning::StageBuild;
use rackshare_facts::Architecture;
use rackshare_inspect::programs_in_archive;
use rackshare_netboot::{Boot, Linux};
use rackshare_stage::{NIC_ARGUMENT, files};
use rackshare_tpm::Digest;
use std::collections::{BTreeMap, HashMap};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

#[derive(Debug, thiserror::Error)]
pub enum StageError {
    #[error(
        "there is no boot stage in {}, so nodes could not be cleaned between tenants; build one there with `rackshare \
         stage build`, or name its directory as `stage` in the [provisioner] table of the configuration, or accept \
         that with `without_stage = true`",
        .0.display()
    )]
    Missing(PathBuf),
    #[error("the [provisioner] table of the configuration has both `stage` and `without_stage`; remove one")]
    Contradiction,
    #[error("cannot read {}: {cause}; build the stage again with `rackshare stage build`", file.display())]
    Unreadable { file: PathBuf, cause: io::Error },
    #[error("{} is not what {} says; build the stage again with `rackshare stage build`", .0.display(), files::SUMS)]
    Altered(PathBuf),
}

struct Stage {
    sha256: String,
    linux: Arc<Linux>,
    guest_kit: GuestKit,
}

/// What is added to a volume's initramfs.
pub(crate) struct GuestKit {
    pub(crate) archive: Vec<u8>,
    /// The digests of its programs.
    pub(crate) programs: Vec<Digest>,
}

#[derive(Clone, Default)]
pub(crate) struct Stages(Arc<BTreeMap<Architecture, Stage>>);

impl Stages {
    pub(crate) fn read(directory: &Path) -> Result<Self, StageError> {
        let mut stages = BTreeMap::new();
        for architecture in [Architecture::X86_64, Architecture::Aarch64] {
            let file = directory.join(architecture.to_string());
            if file.try_exists().map_err(|cause| StageError::Unreadable { file: file.clone(), cause })? {
                stages.insert(architecture, Stage::read(&file)?);
            }
        }
        if stages.is_empty() { Err(StageError::Missing(directory.into())) } else { Ok(Self(Arc::new(stages))) }
    }

    pub(crate) fn builds(&self) -> Vec<StageBuild> {
        self.0.iter().map(|(&architecture, stage)| StageBuild { architecture, sha256: stage.sha256.clone() }).collect()
    }

    pub(crate) fn guest_kit(&self, architecture: Architecture) -> Option<&GuestKit> {
        self.0.get(&architecture).map(|stage| &stage.guest_kit)
    }

    /// Starts any machine in the stage, for as long as `is_wanted`.
    pub(crate) fn boot(&self, is_wanted: impl Fn() -> bool + Send + Sync + 'static) -> Boot {
        let stages = self.0.clone();
        Boot::Linux {
            source: Arc::new(move |architecture| {
                let stage = stages.get(&architecture).filter(|_| is_wanted());
                Box::pin(std::future::ready(stage.map(|stage| stage.linux.clone())))
            }),
            // GRUB measures the initramfs, and iPXE does not.
            firmware: None,
        }
    }
}

impl Stage {
    fn read(directory: &Path) -> Result<Self, StageError> {
        let read = |name: &str| {
            let file = directory.join(name);
            std::fs::read(&file).map_err(|cause| StageError::Unreadable { file, cause })
        };
        let sums = read(files::SUMS)?;
        let listing = String::from_utf8_lossy(&sums);
        let mut checked = HashMap::new();
        for line in listing.lines() {
            let (sum, name) = line.split_once("  ").ok_or_else(|| StageError::Altered(directory.into()))?;
            let content = read(name)?;
            if Digest::of(&[&content]).to_string() != sum {
                return Err(StageError::Altered(directory.join(name)));
            }
            checked.insert(name, content);
        }
        let mut take = |name| checked.remove(name).ok_or_else(|| StageError::Altered(directory.join(name)));
        let linux = Linux {
            kernel: take(files::KERNEL)?.into(),
            initrd: take(files::INITRD)?.into(),
            command_line: String::from_utf8_lossy(&take(files::COMMAND_LINE)?).trim().to_owned(),
            nic_argument: Some(NIC_ARGUMENT),
        };
        let archive = take(files::GUEST_KIT)?;
        let programs = programs_in_archive(&archive).map_err(|cause| StageError::Unreadable {
            file: directory.join(files::GUEST_KIT),
            cause: io::Error::other(cause),
        })?;
        let guest_kit = GuestKit { archive, programs: programs.into_iter().map(|(_, sum)| Digest(sum)).collect() };
        Ok(Self { sha256: Digest::of(&[&sums]).to_string(), linux: linux.into(), guest_kit })
    }
}
