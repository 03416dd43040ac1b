//! The one connection that all of a store's disks share, replaced whenever it is blocklisted.

use crate::ffi::{self, Api, Client, Failure, Settings};
use crate::{CephConfig, Fault, OpenError};
use parking_lot::Mutex;
use rackshare_disk::{Error, Space};
use rustix::io::Errno;
use serde::Deserialize;
use std::collections::HashSet;
use std::fs::File;
use std::os::unix::ffi::OsStrExt;
use std::sync::Arc;
use std::time::Duration;

/// Ten years. A paused writer could write again once its entry expired, which by default takes an hour.
const BLOCKLIST_SECONDS: u32 = 10 * 365 * 24 * 3600;
const RECONNECT_PAUSE: Duration = Duration::from_secs(1);

/// What this store relies on, whatever `ceph.conf` says.
const OPTIONS: [(&str, &str); 12] = [
    ("client_mount_timeout", "15"),
    // An operation that timed out might still land, and a guest survives a stall better than an error.
    ("rados_mon_op_timeout", "0"),
    ("rados_osd_op_timeout", "0"),
    // A guest outlives its provisioner, and does not send again the writes that were acknowledged.
    ("rbd_cache", "false"),
    ("rbd_plugins", ""),
    ("rbd_io_scheduler", "none"),
    // librbd's entry would replace ours with one of an hour: in Ceph 16, asking it for a longer one fails.
    ("rbd_blocklist_on_break_lock", "false"),
    ("rbd_clone_copy_on_read", "false"),
    ("rbd_move_to_trash_on_remove", "false"),
    ("rbd_atime_update_interval", "0"),
    // librbd locks an image's state once more after it has reported it open (`ImageState::complete_action_unlock`).
    // A second thread could close and free it by then, which aborts the process. `rbd_op_threads` would add threads.
    ("librados_thread_count", "1"),
    ("rbd_op_threads", "1"),
];

pub(crate) struct Cluster {
    api: &'static Api,
    config: CephConfig,
    client: Mutex<Arc<Client>>,
    /// Each entry costs the monitors a round, and one process may have held a thousand volumes.
    blocklisted: Mutex<HashSet<String>>,
}

impl Cluster {
    pub(crate) fn connect(config: CephConfig) -> Result<Self, OpenError> {
        let api = ffi::api().map_err(OpenError::Library)?;
        for (key, path) in [("conf", Some(&config.conf)), ("keyring", config.keyring.as_ref())] {
            if let Some(path) = path {
                File::open(path).map_err(|cause| OpenError::File { key, path: path.clone(), cause })?;
            }
        }
        let client = connect(api, &config).map_err(|failure| explain(&config, failure.into()))?;
        if let Some(name) = &config.namespace
            && !client.has_namespace(name).map_err(|failure| explain(&config, failure.into()))?
        {
            return Err(OpenError::NoNamespace(name.clone()));
        }
        Ok(Self { api, config, client: Mutex::new(client), blocklisted: Mutex::default() })
    }

    pub(crate) fn client(&self) -> Arc<Client> {
        self.client.lock().clone()
    }

    /// Runs `work`, again and on a new connection if this one turns out to be blocklisted.
    pub(crate) fn run<T>(&self, mut work: impl FnMut(&Arc<Client>) -> Result<T, Fault>) -> Result<T, Error> {
        loop {
            let client = self.client();
            match work(&client) {
                Err(Fault::Ceph(failure)) if failure.is_blocklisted() => self.replace(&client),
                result => return Ok(result?),
            }
        }
    }

    /// Waits for as long as the cluster is away.
    pub(crate) fn replace(&self, blocklisted: &Arc<Client>) {
        let mut current = self.client.lock();
        while Arc::ptr_eq(&current, blocklisted) {
            match connect(self.api, &self.config) {
                Ok(client) => {
                    tracing::warn!("Ceph shut this provisioner out as {}; it has reconnected", current.address());
                    *current = client;
                }
                Err(failure) => {
                    tracing::warn!("cannot reconnect to Ceph: {}", explain(&self.config, failure.into()));
                    std::thread::sleep(RECONNECT_PAUSE);
                }
            }
        }
    }

    /// Afterwards nothing from `address` lands on an object that `client` has touched.
    pub(crate) fn blocklist(&self, client: &Client, address: &str) -> Result<(), Failure> {
        let mut done = self.blocklisted.lock();
        if address != client.address() && !done.contains(address) {
            client.blocklist(address, BLOCKLIST_SECONDS)?;
            done.insert(address.into());
        }
        Ok(())
    }

    pub(crate) fn space(&self, client: &Client) -> Result<Space, Fault> {
        #[derive(Deserialize)]
        struct Report {
            pools: Vec<Pool>,
        }
        #[derive(Deserialize)]
        struct Pool {
            name: String,
            stats: Stats,
        }
        #[derive(Deserialize)]
        struct Stats {
            stored: u64,
            max_avail: u64,
        }
        let report = serde_json::from_slice::<Report>(&client.ask_monitor(cr#"{"prefix": "df", "format": "json"}"#)?);
        let pool = report.ok().and_then(|report| report.pools.into_iter().find(|pool| pool.name == self.config.pool));
        let stats = pool.ok_or_else(|| Error::Backend("it reports no usage; check that ceph-mgr runs".into()))?.stats;
        Ok(Space { total: stats.stored + stats.max_avail, free: stats.max_avail })
    }
}

fn connect(api: &'static Api, config: &CephConfig) -> Result<Arc<Client>, Failure> {
    let mut options = Vec::from(OPTIONS.map(|(name, value)| (name, value.as_bytes())));
    options.extend(config.keyring.as_ref().map(|path| ("keyring", path.as_os_str().as_bytes())));
    let CephConfig { user, conf, pool, .. } = config;
    let namespace = config.namespace.as_deref().unwrap_or_default();
    Client::connect(api, &Settings { user, conf, options: &options, pool, namespace }).map(Arc::new)
}

/// The likely cause of a failure at start.
pub(crate) fn explain(config: &CephConfig, fault: Fault) -> OpenError {
    match fault {
        Fault::Ceph(Failure { errno: Errno::TIMEDOUT, .. }) => OpenError::Unreachable,
        Fault::Ceph(Failure { errno: Errno::NOENT, call: "rados_ioctx_create" }) => {
            OpenError::NoPool(config.pool.clone())
        }
        Fault::Ceph(Failure { errno: Errno::ACCESS | Errno::PERM, .. }) => OpenError::Refused(config.user.clone()),
        fault => OpenError::Store(fault.into()),
    }
}
