//! Each node's LUNs. Its volume and its data volumes are separate exports, which open and close in any order, behind
//! one target. A running guest must never find a LUN missing that it was not told to give up: that would fail its I/O.

use crate::Locked;
use crate::legs::Leg;
use rackshare_iscsi::{Lun, Target, TargetError};
use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, Mutex, Weak};
use tokio::sync::watch;
use uuid::Uuid;

#[derive(Default)]
pub(crate) struct Shelves(Mutex<HashMap<Uuid, Weak<Shelf>>>);

impl Shelves {
    pub(crate) fn of(&self, node: Uuid) -> Arc<Shelf> {
        let mut shelves = self.0.locked();
        // A dead entry is a few bytes, and there is one at most for each node.
        shelves.get(&node).and_then(Weak::upgrade).unwrap_or_else(|| {
            let shelf = Arc::<Shelf>::default();
            shelves.insert(node, Arc::downgrade(&shelf));
            shelf
        })
    }
}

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
    leg: Arc<Leg>,
    name: String,
    own: BTreeMap<u8, Lun>,
}

/// Keeps the node's target from being served until it is dropped.
pub(crate) struct Awaited(#[expect(dead_code, reason = "it is only counted")] watch::Receiver<()>);

impl Contents {
    async fn publish(&self) -> Result<(), TargetError> {
        let Some(Served { leg, name, own }) = &self.served else { return Ok(()) };
        leg.portal.set_luns(name, own.clone().into_iter().chain(self.data.clone()).collect()).await
    }

    async fn withdraw(&mut self) {
        if let Some(Served { leg, name, .. }) = self.served.take() {
            leg.portal.remove_target(&name).await;
        }
    }
}

impl Shelf {
    pub(crate) fn expect(&self) -> Awaited {
        Awaited(self.awaited.subscribe())
    }

    /// Serves the target, with the data volumes beside its own LUNs.
    pub(crate) async fn serve(&self, leg: Arc<Leg>, mut target: Target) -> Result<(), TargetError> {
        self.awaited.closed().await;
        let mut contents = self.contents.lock().await;
        if let Some(earlier) = &contents.served {
            return Err(TargetError::Duplicate(earlier.name.clone()));
        }
        let (name, own) = (target.name.clone(), target.luns.clone());
        target.luns.extend(contents.data.clone());
        leg.portal.add_target(target)?;
        contents.served = Some(Served { leg, name, own });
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
