//! What the tenant demands of its nodes and gives to them, read from the files that the configuration names.

use crate::Config;
use anyhow::{Context, Result, anyhow, ensure};
use rackshare_api::Secret;
use rackshare_api::provisioning::ModelPolicy;
use rackshare_attest::ima::AllowList;
use rackshare_attest::{Authorities, Policy};
use rackshare_core::Name;
use rackshare_tpm::Digest;
use std::collections::BTreeMap;
use std::fs::File;
use std::io::Read;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

const MAX_SECRET_BYTES: u64 = 512 << 10;
const MAX_LIST_BYTES: u64 = 16 << 20;

#[derive(Default)]
pub(crate) struct Terms {
    pub(crate) makers: Vec<String>,
    pub(crate) policies: BTreeMap<String, ModelPolicy>,
    /// With it, no other node is admitted.
    pub(crate) tpms: Option<BTreeMap<Name, Digest>>,
    pub(crate) passphrase: Option<Secret>,
    pub(crate) payload: Option<Secret>,
    pub(crate) ssh_keys: Vec<String>,
    pub(crate) user: String,
    pub(crate) user_data: Option<Secret>,
    /// What watched nodes may run besides their image. None if they are not watched.
    pub(crate) allowed: Option<Arc<str>>,
    pub(crate) cut_off: bool,
    pub(crate) boot_timeout: Duration,
    pub(crate) shutdown_grace: Duration,
    /// The enclave runs on it, so it is never examined or restarted.
    pub(crate) own_node: Option<Name>,
}

fn read_text(path: &Path, most_bytes: u64) -> Result<String> {
    let read = || {
        let (file, mut text) = (File::open(path)?, String::new());
        let bytes = file.take(most_bytes + 1).read_to_string(&mut text)?;
        ensure!(bytes as u64 <= most_bytes, "it is over {} KiB", most_bytes >> 10);
        Ok(text)
    };
    read().with_context(|| format!("cannot read {} as text", path.display()))
}

pub(crate) fn require_private(path: &Path) -> Result<()> {
    let mode = path.metadata().with_context(|| format!("cannot read {}", path.display()))?.mode();
    ensure!(mode & 0o077 == 0, "{0} holds secrets and is open to other users; run `chmod go= {0}`", path.display());
    Ok(())
}

fn read_secret(path: &Path) -> Result<Secret> {
    require_private(path)?;
    read_text(path, MAX_SECRET_BYTES).map(Secret)
}

fn read_maker(path: &Path) -> Result<String> {
    let pem = read_text(path, MAX_LIST_BYTES).context("makers' certificates must be in PEM")?;
    Authorities::default().add(pem.as_bytes()).with_context(|| format!("cannot use {}", path.display()))?;
    Ok(pem)
}

fn read_allowed(path: &Path) -> Result<String> {
    let text = read_text(path, MAX_LIST_BYTES)?;
    AllowList::parse(&text).map_err(|error| anyhow!("cannot use {}: {error}", path.display()))?;
    Ok(text)
}

fn read_policies(config: &Config) -> Result<BTreeMap<String, ModelPolicy>> {
    let mut policies = BTreeMap::<_, ModelPolicy>::new();
    for path in &config.policies {
        let policy: Policy = serde_json::from_str(&read_text(path, MAX_LIST_BYTES)?)
            .with_context(|| format!("{} is not a policy", path.display()))?;
        let model = policies.entry(policy.model).or_default();
        model.uncertified = config.tpms_are_uncertified;
        for variant in policy.variants {
            model.variants.push(serde_json::to_value(variant)?.into());
        }
    }
    Ok(policies)
}

impl Terms {
    pub(crate) fn read(config: &Config, ssh_keys: Vec<String>) -> Result<Self> {
        let secret = |path: &Option<std::path::PathBuf>| path.as_deref().map(read_secret).transpose();
        let allowed = config.allow.as_deref().map(read_allowed).transpose()?;
        Ok(Self {
            makers: config.makers.iter().map(|path| read_maker(path)).collect::<Result<_>>()?,
            policies: read_policies(config)?,
            tpms: config.tpms.clone(),
            passphrase: secret(&config.disk_key)?,
            payload: secret(&config.payload)?,
            ssh_keys,
            user: config.user.clone(),
            user_data: secret(&config.user_data)?,
            allowed: config.watch.then(|| allowed.unwrap_or_default().into()),
            cut_off: config.cut_off,
            boot_timeout: config.boot_timeout.unsigned_abs(),
            shutdown_grace: config.shutdown_grace.unsigned_abs(),
            own_node: config.provisioner.node.clone(),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::tests::config;
    use std::os::unix::fs::PermissionsExt;

    #[test]
    fn a_file_that_is_open_to_others_or_not_what_it_should_be_is_refused() {
        let folder = tempfile::tempdir().unwrap();
        let file = folder.path().join("file");
        let read = |settings: &str, mode| {
            std::fs::write(&file, "text").unwrap();
            std::fs::set_permissions(&file, PermissionsExt::from_mode(mode)).unwrap();
            Terms::read(&config(folder.path(), settings).unwrap(), Vec::new()).map_err(|error| format!("{error:#}"))
        };
        for key in ["disk_key", "payload", "user_data"] {
            let settings = format!("policies = []\ntpms_are_uncertified = true\n{key} = 'file'");
            assert!(read(&settings, 0o640).err().unwrap().contains("chmod go="));
            assert!(read(&settings, 0o600).is_ok());
        }
        assert!(read("policies = []\nmakers = ['file']", 0o644).err().unwrap().contains("not a certificate"));
        let watched = "policies = []\ntpms_are_uncertified = true\nwatch = true\nallow = 'file'";
        assert!(read(watched, 0o644).err().unwrap().contains("line 1 of the allow-list"));
        assert!(
            read("policies = ['file']\ntpms_are_uncertified = true", 0o644).err().unwrap().contains("not a policy")
        );
    }
}
