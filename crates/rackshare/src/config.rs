//! The optional configuration file, which `serve`, `provisioner` and `lab up` all read.

use anyhow::Context;
use serde::Deserialize;
use std::net::SocketAddr;
use std::path::Path;

#[derive(Default, Deserialize)]
pub(crate) struct Config {
    pub listen: Option<SocketAddr>,
    /// Leaves the provisioner to `rackshare provisioner`.
    #[serde(default)]
    pub external_provisioner: bool,
    #[serde(default)]
    pub provisioner: rackshare_provisioner::Config,
    #[serde(skip)]
    pub site: rackshare_site::Config,
    /// The site's own settings, which stand at the top too. Flattening them directly would let typos through.
    #[serde(flatten)]
    rest: toml::Table,
}

impl Config {
    pub(crate) fn read(path: Option<&Path>) -> anyhow::Result<Self> {
        let Some(path) = path else { return Ok(Self::default()) };
        let read = || {
            let mut config: Self = toml::from_str(&std::fs::read_to_string(path)?)?;
            config.site = std::mem::take(&mut config.rest).try_into()?;
            anyhow::Ok(config)
        };
        read().with_context(|| format!("cannot read the configuration {}", path.display()))
    }
}
