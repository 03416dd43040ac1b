//! What `rackshare login` saves.

use anyhow::{Context, Result, anyhow};
use etcetera::BaseStrategy;
use rackshare_api::{Fingerprint, Secret};
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use std::io::{ErrorKind, Write};
use std::os::unix::fs::DirBuilderExt;
use std::path::PathBuf;

const FILE: &str = "profile.toml";

#[derive(Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Profile {
    /// The address of the last login.
    pub(crate) current: Option<String>,
    /// By address. A site stays here after a logout, so that a change of its certificate is still noticed.
    pub(crate) sites: BTreeMap<String, Login>,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Login {
    pub(crate) token: Option<Secret>,
    pub(crate) fingerprint: Option<String>,
}

impl Login {
    pub(crate) fn pin(&self) -> Result<Option<Fingerprint>> {
        self.fingerprint.as_deref().map(str::parse).transpose().with_context(|| format!("the pin in {FILE} is damaged"))
    }
}

fn folder() -> Result<PathBuf> {
    let base = etcetera::choose_base_strategy().context("there is no home folder; set HOME")?;
    Ok(base.config_dir().join("rackshare"))
}

/// The folder of this user's settings, made if it is missing.
pub(crate) fn own_folder() -> Result<PathBuf> {
    let folder = folder()?;
    std::fs::DirBuilder::new().recursive(true).mode(0o700).create(&folder).with_context(|| {
        format!("cannot make {}; set XDG_CONFIG_HOME to a folder that you can write", folder.display())
    })?;
    Ok(folder)
}

impl Profile {
    pub(crate) fn load() -> Result<Self> {
        let path = folder()?.join(FILE);
        match std::fs::read_to_string(&path) {
            // The parser's own message would quote a line, which may be the token.
            Ok(text) => {
                toml::from_str(&text).map_err(|_| anyhow!("{} is damaged; delete it and log in again", path.display()))
            }
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(Self::default()),
            Err(error) => Err(error).with_context(|| format!("cannot read {}", path.display())),
        }
    }

    /// Only its owner can read the file, from its first byte on.
    pub(crate) fn save(&self) -> Result<()> {
        let folder = own_folder()?;
        let write = || -> Result<()> {
            let mut file = tempfile::NamedTempFile::new_in(&folder)?;
            file.write_all(toml::to_string(self)?.as_bytes())?;
            file.as_file().sync_all()?;
            file.persist(folder.join(FILE))?;
            Ok(())
        };
        write().with_context(|| format!("cannot save the login in {}", folder.display()))
    }
}
