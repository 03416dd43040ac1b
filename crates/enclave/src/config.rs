//! The enclave's configuration file, as it is written.

use anyhow::{Context, Result, ensure};
use jiff::SignedDuration;
use rackshare_core::Name;
use rackshare_provisioner::LegConfig;
use rackshare_tpm::Digest;
use serde::Deserialize;
use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Config {
    pub(crate) lease: String,
    pub data: PathBuf,
    pub(crate) image: PathBuf,
    pub(crate) disk_key: Option<PathBuf>,
    #[serde(default)]
    pub ssh_keys: Vec<PathBuf>,
    #[serde(default = "root")]
    pub(crate) user: String,
    pub(crate) user_data: Option<PathBuf>,
    pub(crate) payload: Option<PathBuf>,
    pub(crate) policies: Vec<PathBuf>,
    #[serde(default)]
    pub(crate) makers: Vec<PathBuf>,
    #[serde(default)]
    pub(crate) tpms_are_uncertified: bool,
    pub(crate) tpms: Option<BTreeMap<Name, Digest>>,
    #[serde(default)]
    pub(crate) watch: bool,
    pub(crate) allow: Option<PathBuf>,
    #[serde(default)]
    pub(crate) cut_off: bool,
    #[serde(default = "ten_minutes")]
    pub(crate) boot_timeout: SignedDuration,
    #[serde(default = "one_minute")]
    pub(crate) shutdown_grace: SignedDuration,
    pub(crate) provisioner: ProvisionerTable,
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct ProvisionerTable {
    leg: LegConfig,
    stage: Option<PathBuf>,
    ipxe_dir: Option<PathBuf>,
    clamd: Option<PathBuf>,
    /// The leased node that the enclave runs on.
    pub(crate) node: Option<Name>,
    /// Which of its NICs the trunk is.
    pub(crate) nic: Option<String>,
}

fn root() -> String {
    "root".into()
}

fn ten_minutes() -> SignedDuration {
    SignedDuration::from_mins(10)
}

fn one_minute() -> SignedDuration {
    SignedDuration::from_mins(1)
}

impl Config {
    /// Opens no other file.
    pub fn read(path: &Path) -> Result<Self> {
        let read = || {
            let mut config: Self = toml::from_str(&std::fs::read_to_string(path)?)?;
            config.check()?;
            config.anchor(std::path::absolute(path)?.parent().unwrap_or(Path::new("/")));
            anyhow::Ok(config)
        };
        read().with_context(|| format!("cannot read the configuration {}", path.display()))
    }

    fn check(&self) -> Result<()> {
        ensure!(
            !self.makers.is_empty() || self.tpms_are_uncertified,
            "without `makers`, a program could pose as a TPM; name the certificates of your TPMs' makers there, or \
             accept that with `tpms_are_uncertified = true`"
        );
        ensure!(self.makers.is_empty() || !self.tpms_are_uncertified, "remove `makers` or `tpms_are_uncertified`");
        ensure!(self.watch || (self.allow.is_none() && !self.cut_off), "`allow` and `cut_off` need `watch = true`");
        for (key, time) in [("boot_timeout", self.boot_timeout), ("shutdown_grace", self.shutdown_grace)] {
            ensure!(time.is_positive() && time.as_hours() < 24, "`{key}` must be above zero and under a day");
        }
        let ProvisionerTable { leg, node, nic, .. } = &self.provisioner;
        ensure!(node.is_some() || nic.is_none(), "`nic` needs `node` in the [provisioner] table");
        ensure!(node.is_none() || matches!(leg, LegConfig::Trunk { .. }), "`node` needs a `leg` of the kind `trunk`");
        Ok(())
    }

    fn anchor(&mut self, folder: &Path) {
        let ProvisionerTable { leg, stage, ipxe_dir, clamd, .. } = &mut self.provisioner;
        let socket = if let LegConfig::Ovs { socket, .. } = leg { socket.as_mut() } else { None };
        let optional =
            [&mut self.disk_key, &mut self.user_data, &mut self.payload, &mut self.allow, stage, ipxe_dir, clamd];
        let lists = [&mut self.ssh_keys, &mut self.policies, &mut self.makers];
        let paths = [&mut self.data, &mut self.image].into_iter().chain(socket);
        for path in paths.chain(optional.into_iter().flatten()).chain(lists.into_iter().flatten()) {
            *path = folder.join(&path);
        }
    }

    pub(crate) fn for_provisioner(&self) -> rackshare_provisioner::Config {
        let (table, usual) = (&self.provisioner, rackshare_provisioner::Config::default());
        rackshare_provisioner::Config {
            leg: Some(table.leg.clone()),
            clamd: table.clamd.clone(),
            stage: table.stage.clone(),
            ipxe_dir: table.ipxe_dir.clone().unwrap_or(usual.ipxe_dir),
            ..usual
        }
    }
}

#[cfg(test)]
pub(crate) mod tests {
    use super::*;

    /// A file in `folder` with these settings, and the others that it must have.
    pub(crate) fn config(folder: &Path, settings: &str) -> Result<Config> {
        let least =
            "lease = 'own'\ndata = 'data'\nimage = '/images/a'\nprovisioner.leg = { kind = 'trunk', interface = 'e' }";
        std::fs::write(folder.join("enclave.toml"), format!("{least}\n{settings}"))?;
        Config::read(&folder.join("enclave.toml"))
    }

    #[test]
    fn paths_are_relative_to_the_file() {
        let folder = tempfile::tempdir().unwrap();
        let read = config(folder.path(), "policies = ['p']\nmakers = ['m']\nprovisioner.stage = 's'").unwrap();
        let paths = [&read.data, &read.policies[0], &read.makers[0], read.provisioner.stage.as_ref().unwrap()];
        assert_eq!(paths.map(PathBuf::clone), ["data", "p", "m", "s"].map(|name| folder.path().join(name)));
        assert_eq!(read.image, Path::new("/images/a"));
    }

    #[test]
    fn what_would_silently_be_weaker_is_refused() {
        let folder = tempfile::tempdir().unwrap();
        for (settings, cause) in [
            ("", "could pose as a TPM"),
            ("makers = ['m']\ntpms_are_uncertified = true", "remove `makers`"),
            ("makers = ['m']\ndisk_kye = 'key'", "unknown field `disk_kye`"),
            ("makers = ['m']\nprovisioner.without_stage = true", "unknown field `without_stage`"),
            ("makers = ['m']\ncut_off = true", "need `watch = true`"),
            ("makers = ['m']\ntpms.n1 = 'abcd'", "length"),
            ("makers = ['m']\nboot_timeout = '0s'", "above zero"),
        ] {
            let error = config(folder.path(), &format!("policies = []\n{settings}")).unwrap_err();
            assert!(format!("{error:#}").contains(cause), "{settings}: {error:#}");
        }
    }
}
