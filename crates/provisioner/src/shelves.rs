//! Each node's LUNs. Its volume and its data volumes are separate exports, which open and close in any order, behind
//! one target. A running guest must never find a LUN missing that it was not told to give up: that would fail its I/O.

use rackshare_iscsi::{Lun, Portal, Target, TargetError};
use std::collections::BTreeMap;
use std::sync::Arc;
use tokio::sync::watch;

#[derive(Default)]
pub(crate) struct Shelf {
    contents: tokio::sync::Mutex<Contents>,
    /// Has a receiver for each data volume that is about to be opened.
    awaited: watch::Sender<()>,
}

#[derive(Default)]
struct Contents {
    data: BTreeMap<u8, Lun>,
    served: Option<Served>,
}

struct Served {
    portal: Arc<Portal>,
    name: String,
    own: BTreeMap<u8, Lun>,
}

/// Keeps the node's target from being served until it is dropped.
pub(crate) struct Awaited(#[expect(dead_code, reason = "it is only counted")] watch::Receiver<()>);

impl Contents {
    async fn publish(&self) -> Result<(), TargetError> {
        let Some(Served { portal, name, own }) = &self.served else { return Ok(()) };
        portal.set_luns(name, own.clone().into_iter().chain(self.data.clone()).collect()).await
    }

    async fn withdraw(&mut self) {
        if let Some(Served { portal, name, .. }) = self.served.take() {
            portal.remove_target(&name).await;
        }
    }
}

impl Shelf {
    pub(crate) fn expect(&self) -> Awaited {
        Awaited(self.awaited.subscribe())
    }

    /// Serves the target, with the data volumes beside its own LUNs.
    pub(crate) async fn serve(&self, portal: Arc<Portal>, mut target: Target) -> Result<(), TargetError> {
        self.awaited.closed().await;
        let mut contents = self.contents.lock().await;
        if let Some(earlier) = &contents.served {
            return Err(TargetError::Duplicate(earlier.name.clone()));
        }
        let (name, own) = (target.name.clone(), target.luns.clone());
        target.luns.extend(contents.data.clone());
        portal.add_target(target)?;
        contents.served = Some(Served { portal, name, own });
        Ok(())
    }

    /// Ends the target's sessions.
    pub(crate) async fn withdraw(&self) {
        self.contents.lock().await.withdraw().await;
    }

    pub(crate) async fn insert(&self, number: u8, lun: Lun) -> Result<(), TargetError> {
        let mut contents = self.contents.lock().await;
        contents.data.insert(number, lun);
        let published = contents.publish().await;
        published.inspect_err(|_| drop(contents.data.remove(&number)))
    }

    /// Nothing reaches the disk through this node afterwards. Unless it was `detached` by its holder, the guest is to
    /// find it again here or elsewhere, so the whole target goes.
    pub(crate) async fn remove(&self, number: u8, detached: bool) {
        let mut contents = self.contents.lock().await;
        contents.data.remove(&number);
        if !detached || contents.publish().await.is_err() {
            contents.withdraw().await;
        }
    }
}
