//! An image's allow-list, which is made once for all the nodes that are watched against it.

use super::{Inspections, Reader, is_passing};
use crate::blocking;
use crate::retry::{LOCAL_DELAY, Retry};
use rackshare_attest::ima::AllowList;
use rackshare_disk::Disk;
use std::sync::Arc;
use tokio::sync::OnceCell;
use tokio_util::sync::CancellationToken;
use uuid::Uuid;

pub(super) type Listing = OnceCell<Result<Arc<AllowList>, String>>;

#[derive(Clone)]
pub(crate) struct ImagePrograms {
    inspections: Arc<Inspections>,
    pub(crate) image: Arc<dyn Disk>,
    tenant: Uuid,
    passphrase: Option<String>,
    listing: Arc<Listing>,
}

impl Inspections {
    pub(crate) fn programs(
        self: &Arc<Self>,
        tenant: Uuid,
        id: Uuid,
        image: Arc<dyn Disk>,
        passphrase: Option<String>,
    ) -> ImagePrograms {
        let listing = self.listings.of((id, passphrase.clone()));
        ImagePrograms { inspections: self.clone(), image, tenant, passphrase, listing }
    }
}

impl ImagePrograms {
    /// It keeps trying while the fault is the provisioner's or its store's.
    pub(crate) async fn list(&self) -> Result<Arc<AllowList>, String> {
        let attempt = async || match self.read().await {
            Err(error) if is_passing(&error) && !matches!(error, rackshare_inspect::Error::Slow(_)) => Err(error),
            listed => Ok(listed.map_err(|error| error.to_string())),
        };
        let list = async || Retry::new("list an image's programs", LOCAL_DELAY).until_done(attempt).await;
        self.listing.get_or_init(list).await.clone()
    }

    async fn read(&self) -> Result<Arc<AllowList>, rackshare_inspect::Error> {
        let share = self.inspections.tenants.of(self.tenant);
        let _places = [share.listings.acquire().await, self.inspections.all.listings.acquire().await];
        let reader = Reader { disk: self.image.clone(), cancel: CancellationToken::new() };
        let (_cancel_on_drop, this) = (reader.cancel.clone().drop_guard(), self.clone());
        blocking(move || {
            let mut list = AllowList::default();
            for (path, digest) in this.inspections.inspector.programs(&reader, this.passphrase.as_deref())? {
                list.allow(&path, &digest);
            }
            Ok(list.into())
        })
        .await
    }
}
