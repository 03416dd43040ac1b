//! Which disks exist: the key-value map of one RADOS object.
//!
//! | key | value |
//! | --- | --- |
//! | `store` | the format and the store's id |
//! | `revision` | random, and new with each change |
//! | `disk.UUID` | a [`Record`] |
//! | `loose.UUID` | a [`Loose`] |
//!
//! Every change is a transaction that holds only if the entries it was based on are still as they were read. That is
//! all the locking there is, between threads and between provisioners.

use crate::Fault;
use crate::ffi::{Client, Edit};
use crate::record::{Loose, Record};
use rackshare_disk::{DiskKind, Error};
use rustix::io::Errno;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use std::ffi::CStr;
use uuid::Uuid;

const OBJECT: &CStr = c"rackshare.catalog";
const FORMAT: u32 = 1;
const REVISION: &str = "revision";

pub(crate) trait Value: Serialize + DeserializeOwned {
    const PREFIX: &str;

    fn key(id: Uuid) -> String {
        format!("{}{id}", Self::PREFIX)
    }
}

impl Value for Record {
    const PREFIX: &str = "disk.";
}

impl Value for Loose {
    const PREFIX: &str = "loose.";
}

/// An entry as it was read.
pub(crate) struct Seen<T> {
    pub(crate) id: Uuid,
    pub(crate) value: T,
    bytes: Vec<u8>,
}

fn parse<T: DeserializeOwned>(key: &str, bytes: &[u8]) -> Result<T, Error> {
    serde_json::from_slice(bytes).map_err(|_| Error::Damaged(format!("the catalog's entry {key}")))
}

fn encode(value: &impl Serialize) -> Vec<u8> {
    serde_json::to_vec(value).expect("entries are plain data")
}

/// Starts a store if there is none, and gives its id.
pub(crate) fn open(client: &Client) -> Result<Uuid, Fault> {
    #[derive(Deserialize)]
    struct Version {
        format: u32,
    }
    #[derive(Serialize, Deserialize)]
    struct Header {
        format: u32,
        id: Uuid,
    }
    let header = encode(&Header { format: FORMAT, id: Uuid::new_v4() });
    let start = Change(Edit { expect: vec![("store".into(), vec![])], set: vec![("store".into(), header)] });
    if start.commit(client)? {
        // librbd removes an image by way of this object, which it could not create once the pool was full.
        client.edit(c"rbd_trash", &Edit::default())?;
    }
    let header = client.get(OBJECT, "store")?;
    match parse::<Version>("store", &header)?.format {
        FORMAT => Ok(parse::<Header>("store", &header)?.id),
        other => Err(Error::UnknownFormat(other).into()),
    }
}

pub(crate) fn revision(client: &Client) -> Result<Vec<u8>, Fault> {
    Ok(client.get(OBJECT, REVISION)?)
}

pub(crate) fn get<T: Value>(client: &Client, id: Uuid) -> Result<Option<Seen<T>>, Fault> {
    let key = T::key(id);
    let bytes = client.get(OBJECT, &key)?;
    Ok(if bytes.is_empty() { None } else { Some(Seen { id, value: parse(&key, &bytes)?, bytes }) })
}

pub(crate) fn disk(client: &Client, id: Uuid, kind: DiskKind) -> Result<Seen<Record>, Fault> {
    Ok(get::<Record>(client, id)?.filter(|seen| seen.value.kind() == kind).ok_or(match kind {
        DiskKind::Image => Error::NoSuchImage(id),
        DiskKind::Volume => Error::NoSuchVolume(id),
    })?)
}

/// They are of one moment only if the revision is the same before and after.
pub(crate) fn all<T: Value>(client: &Client) -> Result<Vec<Seen<T>>, Fault> {
    let read = |(key, bytes): (String, Vec<u8>)| {
        let id = key[T::PREFIX.len()..].parse().map_err(|_| Error::Damaged(format!("the catalog's key {key}")))?;
        Ok(Seen { id, value: parse(&key, &bytes)?, bytes })
    };
    client.entries(OBJECT, T::PREFIX)?.into_iter().map(read).collect()
}

#[derive(Default)]
#[must_use]
pub(crate) struct Change(Edit);

impl Change {
    pub(crate) fn expect<T: Value>(mut self, seen: &Seen<T>) -> Self {
        self.0.expect.push((T::key(seen.id), seen.bytes.clone()));
        self
    }

    pub(crate) fn add<T: Value>(mut self, id: Uuid, value: &T) -> Self {
        self.0.expect.push((T::key(id), Vec::new()));
        self.0.set.push((T::key(id), encode(value)));
        self
    }

    pub(crate) fn replace<T: Value>(mut self, seen: &Seen<T>, value: &T) -> Self {
        self.0.set.push((T::key(seen.id), encode(value)));
        self.expect(seen)
    }

    pub(crate) fn remove<T: Value>(mut self, seen: &Seen<T>) -> Self {
        self.0.set.push((T::key(seen.id), Vec::new()));
        self.expect(seen)
    }

    /// Leaves a record's places to `tidy`.
    pub(crate) fn discard(self, record: &Record) -> Self {
        self.add(Uuid::new_v4(), &Loose { record: record.clone(), until: 0, emptied: 0 })
    }

    /// False, with nothing changed, if an entry is no longer as it was read.
    pub(crate) fn commit(mut self, client: &Client) -> Result<bool, Fault> {
        self.0.set.push((REVISION.into(), Uuid::new_v4().to_string().into()));
        match client.edit(OBJECT, &self.0) {
            Err(failure) if failure.errno == Errno::CANCELED => Ok(false),
            result => Ok(result.map(|()| true)?),
        }
    }
}

/// Changes a volume's record, starting again if another change comes between.
pub(crate) fn update(
    client: &Client,
    id: Uuid,
    mut change: impl FnMut(&mut Record) -> Result<(), Error>,
) -> Result<Record, Fault> {
    loop {
        let seen = disk(client, id, DiskKind::Volume)?;
        let mut record = seen.value.clone();
        change(&mut record)?;
        if encode(&record) == seen.bytes || Change::default().replace(&seen, &record).commit(client)? {
            return Ok(record);
        }
    }
}
