//! Start-up, the ways in and out of a running provisioner, and shutdown.

use crate::berths::Berths;
use crate::disks::Disks;
use crate::exports::Exports;
use crate::gateway::Gateway;
use crate::inspections::Inspections;
use crate::legs::Legs;
use crate::outbox::Outbox;
use crate::scans::{ScanError, Scans};
use crate::ssh::{Doors, Tunnel, TunnelError};
use crate::stages::{StageError, Stages};
use crate::streams::{CHUNK_BYTES, CHUNKS_AHEAD};
use crate::uploads::Uploads;
use crate::verifier::Verifier;
use crate::{Config, GatewayConfig, GatewayConfigError, blocking};
use rackshare_api::provisioning::{DiskOrder, Hello, Report, ScanOrder, StreamReply, UploadJob, Work};
use rackshare_ceph::{CephConfig, CephStore};
use rackshare_disk::{LocalStore, Store};
use rackshare_findings::Observed;
use rackshare_iscsi::Portal;
use rackshare_netboot::{LoaderError, Loaders};
use std::fs::{DirBuilder, File};
use std::io::{self, Read};
use std::net::TcpListener;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use tokio::sync::mpsc;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;
use uuid::Uuid;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot open {}: {cause}", directory.display())]
    Store { directory: PathBuf, cause: rackshare_disk::Error },
    #[error("cannot open the store of the [provisioner.ceph] table: {0}")]
    Ceph(rackshare_ceph::OpenError),
    #[error("cannot keep the provisioner's id in {}: {cause}", file.display())]
    Id { file: PathBuf, cause: io::Error },
    #[error("{0} as `ipxe_dir` in the [provisioner] table of the configuration")]
    Ipxe(LoaderError),
    #[error(transparent)]
    Stage(#[from] StageError),
    #[error("cannot serve the iSCSI portal: {0}")]
    Portal(io::Error),
    #[error("the [provisioner.gateway] table of the configuration is wrong: {0}")]
    Gateway(#[from] GatewayConfigError),
}

pub struct Provisioner {
    store: Arc<dyn Store>,
    uploads_dir: PathBuf,
    legs: Option<Arc<Legs>>,
    stages: Stages,
    gateway: Option<GatewayConfig>,
    clamd: Option<PathBuf>,
    data_dir: PathBuf,
    portal: TcpListener,
    hello: Hello,
}

/// Also gives a private directory for uploads, which outlast a restart.
fn open_store(data_dir: &Path, ceph: Option<&CephConfig>) -> Result<(Arc<dyn Store>, PathBuf), Error> {
    let directory = data_dir.join(if ceph.is_some() { "ceph" } else { "disks" });
    let uploads_dir = directory.join("uploads");
    let failed = |cause| Error::Store { directory: directory.clone(), cause };
    let Some(ceph) = ceph else { return Ok((Arc::new(LocalStore::open(&directory).map_err(failed)?), uploads_dir)) };
    DirBuilder::new().recursive(true).mode(0o700).create(&directory).map_err(|cause| failed(cause.into()))?;
    Ok((Arc::new(CephStore::open(ceph, &directory).map_err(Error::Ceph)?), uploads_dir))
}

fn read_stages(data_dir: &Path, config: &Config) -> Result<Stages, StageError> {
    match (&config.stage, config.without_stage) {
        (Some(_), true) => Err(StageError::Contradiction),
        _ if config.without_stage || config.leg.is_none() => Ok(Stages::default()),
        (Some(directory), _) => Stages::read(directory),
        (None, _) => Stages::read(&data_dir.join("stage")),
    }
}

impl Provisioner {
    /// Opens or creates the disk store. Blocks, and touches no network interface.
    pub fn open(data_dir: &Path, config: Config, portal: TcpListener) -> Result<Self, Error> {
        if let Some(gateway) = &config.gateway {
            config.leg.as_ref().ok_or(GatewayConfigError::NoLeg)?;
            gateway.check()?;
        }
        let stages = read_stages(data_dir, &config)?;
        let (store, uploads_dir) = open_store(data_dir, config.ceph.as_ref())?;
        let id = if store.is_shared() { own_id(data_dir)? } else { store.id() };
        let legs = match config.leg {
            Some(leg) => {
                let loaders = Loaders::read(&config.ipxe_dir).map_err(Error::Ipxe)?;
                Some(Arc::new(Legs::new(leg, id, loaders, config.gateway.as_ref())))
            }
            None => None,
        };
        let listening = portal.local_addr().map_err(Error::Portal)?;
        let hello = Hello {
            id,
            pool: store.is_shared().then(|| store.id()),
            name: rustix::system::uname().nodename().to_string_lossy().into_owned(),
            legs: legs.is_some(),
            stages: stages.builds(),
            portal: config.portal_advertise.unwrap_or_else(|| listening.to_string()),
            gateway: config.gateway.is_some(),
            uplink_vlan: match config.gateway.as_ref().map(|gateway| &gateway.uplink) {
                Some(crate::config::Uplink::Vlan(vlan)) => Some(*vlan),
                _ => None,
            },
        };
        let Config { gateway, clamd, .. } = config;
        Ok(Self { store, uploads_dir, legs, stages, gateway, clamd, data_dir: data_dir.into(), portal, hello })
    }

    /// Serves nothing until it is given orders. `stop` makes it flush every volume and remove every leg.
    pub fn start(self, stop: CancellationToken) -> Result<Running, Error> {
        let portal = Portal::new(self.portal).map_err(Error::Portal)?;
        let (outbox, doors, tasks) = (Outbox::default(), Doors::default(), TaskTracker::new());
        let disks = Arc::new(Disks::new(self.store, self.uploads_dir, outbox.clone(), stop.clone()));
        let inspections = Arc::new(Inspections::new(self.stages.clone()));
        let uploads = Arc::new(Uploads::new(disks.clone(), inspections.clone(), stop.clone()));
        let scans = Arc::new(Scans::new(disks.clone(), &self.data_dir, self.hello.id, self.clamd));
        let gateway = self
            .gateway
            .zip(self.legs.clone())
            .map(|(config, legs)| Gateway::start(config, legs, &self.data_dir, &tasks, &stop));
        let verifier = Verifier::default();
        let berths = Arc::new(Berths::new(
            self.legs.clone(),
            self.stages.clone(),
            verifier.clone(),
            outbox.clone(),
            stop.clone(),
        ));
        let exports = Arc::new(Exports {
            disks: disks.clone(),
            portal,
            legs: self.legs.clone(),
            gateway: gateway.clone(),
            stages: self.stages,
            inspections,
            verifier,
            long_reports: Default::default(),
            doors,
            shelves: Default::default(),
            outbox: outbox.clone(),
            stop: stop.clone(),
            wanted: Default::default(),
        });

        tasks.spawn(stop.clone().run_until_cancelled_owned(crate::uploads::sweep(disks.uploads_dir.clone())));
        if let Some(legs) = self.legs {
            tasks.spawn(stop.clone().run_until_cancelled_owned(async move { legs.sweep_until_done().await }));
        }
        tasks.spawn(scans.clone().keep_swept(stop.clone()));
        let untidy = disks.clone();
        tasks.spawn(async move { untidy.keep_tidy().await });
        Ok(Running { hello: self.hello, disks, uploads, scans, exports, berths, gateway, outbox, tasks })
    }
}

/// Tells this provisioner from the others of its pool, on every run.
fn own_id(data_dir: &Path) -> Result<Uuid, Error> {
    let file = data_dir.join("provisioner-id");
    // A link is made whole or not at all, and only once.
    _ = std::os::unix::fs::symlink(Uuid::new_v4().to_string(), &file);
    let id = std::fs::read_link(&file).and_then(|id| id.to_string_lossy().parse().map_err(io::Error::other));
    id.map_err(|cause| Error::Id { file, cause })
}

/// A provisioner as whoever gives it orders sees it: a site's feed, or a tenant's own program.
pub struct Running {
    pub(crate) hello: Hello,
    pub(crate) disks: Arc<Disks>,
    pub(crate) uploads: Arc<Uploads>,
    pub(crate) scans: Arc<Scans>,
    pub(crate) exports: Arc<Exports>,
    berths: Arc<Berths>,
    gateway: Option<Gateway>,
    pub(crate) outbox: Outbox,
    pub(crate) tasks: TaskTracker,
}

impl Running {
    /// Never waits. Within one line, a disk is deleted after it is copied, and exported after it is made.
    ///
    /// Streams and calls for scans are left to the caller, since they lead to a site.
    pub fn take(&self, mut work: Work) {
        if let (Some(gateway), Some(devices)) = (&self.gateway, work.devices) {
            gateway.set_devices(devices);
        }
        work.trust.iter().for_each(|trust| self.exports.verifier.take(trust));
        work.disks.sort_by_key(|order| matches!(order, DiskOrder::Delete { .. }));
        for (order, job) in work.disks.into_iter().filter_map(|order| Some((order, self.disks.take(order)?))) {
            let scans = self.scans.clone();
            self.tasks.spawn(async move {
                job.await;
                if let DiskOrder::Delete { disk } = order {
                    scans.forget(disk).await;
                }
            });
        }
        self.berths.take(work.berths, work.complete, &self.tasks);
        self.exports.take(work.exports, work.complete, &self.tasks);
    }

    /// Waits for at least one. None is lost if the future is dropped.
    pub async fn reports(&self) -> Vec<Report> {
        self.outbox.collect().await
    }

    /// Stores a file, in any format that an upload may have, unless the image is there already.
    pub async fn import(&self, image: Uuid, file: File) -> io::Result<()> {
        if self.disks.open(image, |store, id| store.info(id)).await.map_err(io::Error::other)?.is_some() {
            return Ok(());
        }
        let job = UploadJob { image, bytes: Some(file.metadata()?.len()), uninspected: true, ..UploadJob::default() };
        let (sender, chunks) = mpsc::channel(CHUNKS_AHEAD);
        let read = blocking(move || {
            loop {
                let mut chunk = Vec::with_capacity(CHUNK_BYTES);
                if (&file).take(CHUNK_BYTES as u64).read_to_end(&mut chunk)? == 0
                    || sender.blocking_send(chunk).is_err()
                {
                    return io::Result::Ok(());
                }
            }
        });
        let (read, reply) = tokio::join!(read, self.uploads.import(self.uploads.attempt(job), chunks));
        read?;
        match reply {
            StreamReply::Later { reason } | StreamReply::Refused { reason } | StreamReply::Failed { reason } => {
                Err(io::Error::other(reason))
            }
            _ => Ok(()),
        }
    }

    /// `deliver` says whether the result has arrived; only then does it count as the volume's last scan. To end it
    /// early, use `cancel` rather than drop the future.
    pub async fn scan<F: Future<Output = bool>>(
        &self,
        order: ScanOrder,
        cancel: &CancellationToken,
        deliver: impl FnOnce(Result<Observed, ScanError>) -> F,
    ) {
        let either = self.exports.stop.child_token();
        let mut scan = std::pin::pin!(self.tasks.track_future(self.scans.clone().scan(order, either.clone(), deliver)));
        if cancel.run_until_cancelled(&mut scan).await.is_none() {
            either.cancel();
            scan.await;
        }
    }

    /// Connects to port 22 of the export's node.
    pub async fn tunnel(&self, export: Uuid) -> Result<Tunnel, TunnelError> {
        self.exports.doors.open(export).await
    }

    /// Returns after the stop, once every volume is flushed and every leg removed.
    pub async fn stopped(&self) {
        self.exports.stop.cancelled().await;
        self.tasks.close();
        self.tasks.wait().await;
        self.exports.portal.close().await;
        self.disks.idle().await;
    }
}
