//! Start-up, the loops between the state and the provisioner, and shutdown.

use crate::folder::Folder;
use crate::machine::{Orders, State};
use crate::site::Site;
use crate::terms::Terms;
use crate::{Config, control};
use anyhow::{Context, Result};
use rackshare_api::Client;
use rackshare_api::provisioning::{DiskOrder, Work};
use rackshare_filesystems::{Device, luks};
use rackshare_provisioner::{Provisioner, Running};
use rackshare_tpm::Digest;
use std::convert::Infallible;
use std::fs::File;
use std::net::{Ipv4Addr, TcpListener};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;
use tokio::net::UnixListener;
use tokio::sync::watch;
use tokio::task::spawn_blocking;
use tokio_util::sync::CancellationToken;
use uuid::Uuid;

const SAVE_PAUSE: Duration = Duration::from_secs(5);

pub(crate) struct Enclave {
    pub(crate) state: watch::Sender<State>,
    pub(crate) terms: Terms,
    pub(crate) provisioner: Running,
    folder: Folder,
}

/// Serves the lease until it has ended, or until `stop`. The volumes stay.
pub async fn run(config: Config, ssh_keys: Vec<String>, client: Client, stop: CancellationToken) -> Result<()> {
    let (terms, folder) = (Terms::read(&config, ssh_keys)?, Folder::create(&config.data)?);
    // No volume is ever served there.
    let portal = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
    // It locks the directory, so the socket there is no other enclave's.
    let provisioner = Provisioner::open(&config.data, config.for_provisioner(), portal)?;
    _ = std::fs::remove_file(folder.socket());
    let listener = UnixListener::bind(folder.socket()).context("cannot make a socket in the data directory")?;
    let mut state = folder.load()?.unwrap_or_else(|| State::new(Digest(rand::random())));
    state.resume();

    let stop = stop.child_token();
    let provisioner = provisioner.start(stop.clone())?;
    provisioner.take(Work { trust: Some(state.trust(&terms)), ..Work::default() });
    let enclave = Arc::new(Enclave { state: watch::Sender::new(state), terms, provisioner, folder });
    let site = Site { client, enclave: &enclave, config: &config };
    let outcome = tokio::select! {
        biased;
        () = stop.cancelled() => Ok(()),
        never = enclave.give_orders() => match never {},
        never = enclave.hear_reports() => match never {},
        never = control::serve(listener, &enclave) => match never {},
        never = site.tend_nodes() => match never {},
        outcome = async { enclave.store_image(&config.image).await?; site.follow_lease().await } => outcome,
    };
    stop.cancel();
    enclave.provisioner.stopped().await;
    let saved = enclave.folder.save(&serde_json::to_vec(&*enclave.state.borrow())?);
    outcome.and(saved)
}

impl Enclave {
    pub(crate) fn change<T>(&self, change: impl FnOnce(&mut State) -> T) -> T {
        let mut outcome = None;
        self.state.send_modify(|state| outcome = Some(change(state)));
        outcome.expect("the change was made")
    }

    /// No order is given before the state that it follows from is on disk. Changes made meanwhile share the next write.
    async fn give_orders(&self) -> Infallible {
        let (mut changes, mut given, mut saved) = (self.state.subscribe(), Orders::default(), Vec::new());
        loop {
            let (json, orders) = {
                let state = changes.borrow_and_update();
                (serde_json::to_vec(&*state).expect("the state is plain data"), state.orders(&self.terms))
            };
            if json != saved
                && let Err(error) = tokio::task::block_in_place(|| self.folder.save(&json))
            {
                tracing::error!("nodes wait until this is mended: {error:#}");
                tokio::time::sleep(SAVE_PAUSE).await;
                continue;
            }
            self.provisioner.take(orders.since(&given));
            (given, saved) = (orders, json);
            _ = changes.changed().await;
        }
    }

    async fn hear_reports(&self) -> Infallible {
        loop {
            let reports = self.provisioner.reports().await;
            let evidence: Vec<_> =
                self.change(|state| reports.into_iter().filter_map(|report| state.hear(report, &self.terms)).collect());
            for evidence in evidence {
                if let Err(error) = tokio::task::block_in_place(|| self.folder.keep(&evidence)) {
                    tracing::error!(node = %evidence.node, "its evidence is lost: {error:#}");
                }
            }
        }
    }

    /// A file that has changed is stored anew, for the volumes that are made from then on.
    async fn store_image(&self, path: &Path) -> Result<()> {
        let store = async {
            let (file, passphrase) = (File::open(path)?, self.terms.passphrase.clone());
            let found = file.metadata()?;
            let stamp = format!("{} {} {}.{}", found.ino(), found.len(), found.ctime(), found.ctime_nsec());
            let image = Uuid::from_slice(&Digest::of(&[stamp.as_bytes()])[..16])?;
            tracing::info!("checking the image, and storing it if it is new");
            let copy = file.try_clone()?;
            spawn_blocking(move || {
                let device = Device::new(found.len(), move |buffer, offset| copy.read_exact_at(buffer, offset));
                luks::open(device, passphrase.as_ref().map(|key| &*key.0)).map(drop)
            })
            .await??;
            self.provisioner.import(image, file).await?;
            anyhow::Ok(image)
        };
        let image = store.await.with_context(|| format!("cannot use the image {}", path.display()))?;
        let disks = self.change(|state| state.set_image(image)).map(|disk| DiskOrder::Delete { disk });
        self.provisioner.take(Work { disks: disks.into_iter().collect(), ..Work::default() });
        Ok(())
    }
}
