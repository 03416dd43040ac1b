//! Handing a volume from one writer to the next.
//!
//! The record decides who the writer is, and names its address before it touches the image. Whoever replaces a holder
//! moves that address to `evicted` in the same transaction, and blocklists all of `evicted` before it goes on. So the
//! duty outlives a crash, and a claimant that is overtaken while paused is itself blocklisted before it can act.

use crate::Fault;
use crate::catalog;
use crate::cluster::Cluster;
use crate::ffi::{Client, Image};
use crate::record::{Holder, Record};
use rackshare_disk::{DiskKind, Error};
use std::sync::Arc;
use uuid::Uuid;

#[derive(Clone, Copy)]
pub(crate) struct Claim {
    pub(crate) volume: Uuid,
    pub(crate) token: Uuid,
}

impl Claim {
    /// Takes the volume from whoever has it, unless a higher epoch has had it.
    pub(crate) fn take(self, cluster: &Cluster, client: &Arc<Client>, epoch: u64) -> Result<(Record, Image), Fault> {
        self.attach(cluster, client, |record| {
            let is_allowed = record.epoch <= epoch;
            record.epoch = epoch;
            is_allowed
        })
    }

    /// Moves it to a new connection, unless it has been taken meanwhile.
    pub(crate) fn renew(self, cluster: &Cluster, client: &Arc<Client>) -> Result<Image, Fault> {
        match self.attach(cluster, client, |record| record.is_held_by(self.token)) {
            Err(Fault::Disk(Error::NoSuchVolume(_))) => Err(Error::Fenced.into()),
            result => result.map(|(_, image)| image),
        }
    }

    pub(crate) fn holds(self, client: &Client) -> Result<bool, Fault> {
        Ok(catalog::get::<Record>(client, self.volume)?.is_some_and(|seen| seen.value.is_held_by(self.token)))
    }

    /// For after the image is closed. It spares this process the blocklist when the next writer comes.
    pub(crate) fn release(self, client: &Client) -> Result<(), Fault> {
        let released = catalog::update(client, self.volume, |record| {
            record.holder.take_if(|holder| holder.token == self.token);
            Ok(())
        });
        match released {
            Err(Fault::Disk(Error::NoSuchVolume(_))) => Ok(()),
            result => result.map(drop),
        }
    }

    fn attach(
        self,
        cluster: &Cluster,
        client: &Arc<Client>,
        admit: impl Fn(&mut Record) -> bool,
    ) -> Result<(Record, Image), Fault> {
        let holder = Holder { token: self.token, address: client.address().into() };
        let record = hand_over(cluster, client, self.volume, Some(holder), admit)?;
        let image = Image::open(client, &record.place.image_name(), None)?;
        image.lock()?;
        Ok((record, image))
    }
}

/// Fences a volume's writer, if it has one. Others may open it again at once.
pub(crate) fn evict(cluster: &Cluster, client: &Client, volume: Uuid) -> Result<(), Fault> {
    hand_over(cluster, client, volume, None, |_| true).map(drop)
}

/// librbd breaks the lock of a writer that has fallen silent. That one would not know of a snapshot taken meanwhile,
/// and would write into it. Blocklisted, it opens the volume afresh when it wakes.
pub(crate) fn stop_silent_writers(cluster: &Cluster, image: &Image, volume: Uuid) -> Result<(), Fault> {
    let watchers = image.watchers()?;
    let Record { holder, evicted, .. } = catalog::disk(image.client(), volume, DiskKind::Volume)?.value;
    let silent = holder.map(|holder| holder.address).filter(|address| !watchers.contains(address));
    Ok(silent.iter().chain(&evicted).try_for_each(|address| cluster.blocklist(image.client(), address))?)
}

fn hand_over(
    cluster: &Cluster,
    client: &Client,
    volume: Uuid,
    next: Option<Holder>,
    admit: impl Fn(&mut Record) -> bool,
) -> Result<Record, Fault> {
    let record = catalog::update(client, volume, |record| {
        admit(record).then_some(()).ok_or(Error::Fenced)?;
        let old = std::mem::replace(&mut record.holder, next.clone());
        record.evicted.extend(old.map(|holder| holder.address));
        Ok(())
    })?;
    if record.evicted.is_empty() {
        return Ok(record);
    }
    for address in &record.evicted {
        cluster.blocklist(client, address)?;
    }
    let latest = catalog::update(client, volume, |latest| {
        // A client does not blocklist itself, so a successor that has evicted this one must still do so.
        if latest.holder == next {
            latest.evicted.retain(|address| !record.evicted.contains(address));
        }
        Ok(())
    })?;
    if next.is_some() && latest.holder != next { Err(Error::Fenced.into()) } else { Ok(latest) }
}
