//! The stage's kernel without the rest, for tests that need a real one.

use crate::packages::Packages;
use crate::{Versions, cache};
use anyhow::Result;
use rackshare_facts::Architecture;
use std::path::PathBuf;

/// Its signed image, and the directory of its modules. It needs the network, and no agent.
pub fn kernel(architecture: Architecture) -> Result<(PathBuf, PathBuf)> {
    let newest = Versions::Newest { nic_firmware: false };
    let kernel = Packages::fetch(&cache::directory()?, architecture, &newest)?.kernel()?;
    Ok((kernel.image, kernel.modules))
}
