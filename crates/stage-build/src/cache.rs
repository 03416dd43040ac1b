//! A stage for the lab and for tests, built once for each agent.

use crate::{Recipe, Versions, build, find_agent, read};
use anyhow::{Context, Result};
use rackshare_facts::Architecture;
use rackshare_stage::files;
use rackshare_tpm::Digest;
use std::env;
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

/// A change to any of these may change the stage.
const BUILDER: [&str; 4] =
    [include_str!("lib.rs"), include_str!("executable.rs"), include_str!("modules.rs"), include_str!("packages.rs")];
const KEEP_UNUSED: Duration = Duration::from_secs(7 * 24 * 3600);

pub(crate) fn directory() -> Result<PathBuf> {
    let absolute = |name| env::var_os(name).map(PathBuf::from).filter(|path| path.is_absolute());
    let cache = absolute("XDG_CACHE_HOME").or_else(|| Some(absolute("HOME")?.join(".cache")));
    Ok(cache.context("there is no place for a cache; set HOME or XDG_CACHE_HOME")?.join("rackshare/stage"))
}

/// Held until it is dropped.
pub(crate) fn lock(directory: &Path) -> Result<File> {
    let file = fs::create_dir_all(directory).and_then(|()| File::create(directory.join("lock")));
    file.and_then(|file| file.lock().map(|()| file)).with_context(|| format!("cannot lock {}", directory.display()))
}

/// The directory that holds `ARCHITECTURE/`, with the agent that [`find_agent`] finds.
///
/// Only the first call for an architecture needs the network: later ones keep to the same packages.
pub fn cached(architecture: Architecture) -> Result<PathBuf> {
    let agent = find_agent(architecture)?;
    let mut inputs = BUILDER.concat().into_bytes();
    for agent in [Architecture::X86_64, Architecture::Aarch64].into_iter().flat_map(find_agent) {
        inputs.extend(read(&agent)?);
    }
    let built = directory()?.join("built");
    let stage = built.join(format!("{:.16}", Digest::of(&[&inputs])));
    let own = stage.join(architecture.to_string());

    let _lock = lock(&built)?;
    if !own.join(files::SUMS).exists() {
        remove_unused(&built)?;
        let pins = built.join(format!("{architecture}.{}", files::PACKAGES));
        let versions = fs::read_to_string(&pins).map_or(Versions::Newest { nic_firmware: false }, Versions::Pinned);
        build(&stage, &Recipe { architecture, agent, versions, nic_drivers: Vec::new() })?;
        fs::copy(own.join(files::PACKAGES), pins)?;
    }
    File::open(&stage)?.set_modified(SystemTime::now())?;
    Ok(stage)
}

fn remove_unused(built: &Path) -> Result<()> {
    for entry in fs::read_dir(built)? {
        let entry = entry?;
        let metadata = entry.metadata()?;
        if metadata.is_dir() && metadata.modified()?.elapsed().is_ok_and(|age| age > KEEP_UNUSED) {
            fs::remove_dir_all(entry.path())?;
        }
    }
    Ok(())
}
