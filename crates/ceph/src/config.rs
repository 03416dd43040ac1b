//! The `[provisioner.ceph]` table of the configuration file, and what can be wrong with it.

use serde::Deserialize;
use std::io;
use std::path::PathBuf;

#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct CephConfig {
    #[serde(default = "usual_conf")]
    pub conf: PathBuf,
    /// Without `client.`.
    #[serde(default = "usual_user")]
    pub user: String,
    /// If not where `conf` says, or Ceph looks by default.
    pub keyring: Option<PathBuf>,
    pub pool: String,
    /// An RBD namespace in the pool.
    pub namespace: Option<String>,
    /// The most local disk space that cached images take. 0 turns the cache off.
    #[serde(default = "usual_cache_mib")]
    pub cache_mib: u32,
}

fn usual_conf() -> PathBuf {
    "/etc/ceph/ceph.conf".into()
}

fn usual_user() -> String {
    "rackshare".into()
}

fn usual_cache_mib() -> u32 {
    10 << 10
}

#[derive(Debug, thiserror::Error)]
pub enum OpenError {
    #[error("cannot load Ceph's libraries ({0}); install the package librbd1, version 16 or later")]
    Library(String),
    #[error("cannot read {}: {cause}; correct `{key}`", path.display())]
    File { key: &'static str, path: PathBuf, cause: io::Error },
    #[error("Ceph did not answer in time; check that its monitors and OSDs are up, and can be reached from here")]
    Unreachable,
    #[error("Ceph refused the user {0}; check `user` and `keyring`, and that it has `profile rbd` for the pool")]
    Refused(String),
    #[error("Ceph has no pool {0}; correct `pool`, or create it with `ceph osd pool create` and `rbd pool init`")]
    NoPool(String),
    #[error("the pool has no namespace {0}; correct `namespace`, or create it with `rbd namespace create`")]
    NoNamespace(String),
    #[error("cannot keep the image cache in {}: {cause}", directory.display())]
    Cache { directory: PathBuf, cause: io::Error },
    #[error(transparent)]
    Store(#[from] rackshare_disk::Error),
}
