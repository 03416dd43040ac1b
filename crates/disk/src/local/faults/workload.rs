//! Random use of one volume and its snapshots, and what each step promises.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::sync::Arc;

use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use uuid::Uuid;

use super::calls_so_far;
use super::device::SECTOR;
use crate::testing::{add_image, content, pattern, settle};
use crate::{Disk, Error, LocalStore, Store};

const IMAGE: Uuid = Uuid::from_u128(1);
const VOLUME: Uuid = Uuid::from_u128(2);

const SNAPSHOT: u8 = 0;
const TIDY: u8 = 8;
const WRITE: u8 = 23;
const DELETE_PREVIOUS: u8 = 24;

/// What chance seldom brings: a merge upwards and a merge downwards. The first three steps set the volume up.
#[rustfmt::skip]
pub(super) const MERGES: &[u8] = &[
    WRITE, WRITE, WRITE,
    WRITE, SNAPSHOT, WRITE, WRITE, WRITE, SNAPSHOT, DELETE_PREVIOUS, TIDY,
    WRITE, SNAPSHOT, DELETE_PREVIOUS, TIDY,
];

/// A disk's bytes. There are none if it does not exist.
type Version = Rc<[u8]>;

#[derive(Clone, Default)]
pub(super) struct Versions {
    /// Since the last durable one. After a power cut, each sector is from one of these.
    unsaved: Vec<Version>,
    /// The same for the death of the process.
    acknowledged: Vec<Version>,
    /// Whether a writer was opened, and not closed cleanly.
    is_open: bool,
}

pub(super) type Promise = BTreeMap<Uuid, Versions>;

pub(super) struct Step {
    pub(super) name: &'static str,
    /// How many calls had been made when it returned.
    pub(super) end: usize,
    pub(super) during: Promise,
    pub(super) after: Promise,
}

pub(super) struct Workload {
    root: PathBuf,
    store: LocalStore,
    writer: Option<Arc<dyn Disk>>,
    random: StdRng,
    promise: Promise,
    snapshots: Vec<Uuid>,
    /// A step failed, and could not be repeated.
    pub(super) is_stuck: bool,
}

impl Workload {
    pub(super) fn new(root: &Path, seed: u64) -> Option<Self> {
        let (store, random) = (LocalStore::open(root).ok()?, StdRng::seed_from_u64(seed));
        Some(Self {
            root: root.into(),
            store,
            writer: None,
            random,
            promise: Promise::new(),
            snapshots: Vec::new(),
            is_stuck: false,
        })
    }

    fn bytes(&self, id: Uuid) -> Vec<u8> {
        self.promise.get(&id).map_or(Vec::new(), |versions| versions.acknowledged[0].to_vec())
    }

    /// Does what `dice` says, or else something at random.
    pub(super) fn step(&mut self, dice: Option<u8>) -> Step {
        let mut bytes = self.bytes(VOLUME);
        if self.promise.is_empty() {
            let bytes = pattern(12 * 4096 + 512);
            return self.run("add", IMAGE, bytes.clone(), true, |it| add_image(&it.store, &it.root, IMAGE, &bytes));
        }
        if bytes.is_empty() {
            return self.run("clone", VOLUME, self.bytes(IMAGE), true, |it| it.store.clone_volume(VOLUME, IMAGE, None));
        }
        let images: Vec<_> =
            self.promise.keys().copied().filter(|id| *id != VOLUME && !self.bytes(*id).is_empty()).collect();
        let (image, new) = (images[self.random.random_range(0..images.len())], Uuid::from_u128(self.random.random()));
        let unit = [100, 4096][self.random.random_range(0..2)];
        let start = self.random.random_range(0..bytes.len()) / unit * unit;
        let range = start..(start + self.random.random_range(4096..13_000) / unit * unit).min(bytes.len());
        let offset = start as u64;
        match (dice.unwrap_or_else(|| self.random.random_range(0..24)), self.writer.clone()) {
            (0..=3, _) => {
                self.snapshots.push(new);
                let step = self.run("snapshot", new, bytes, true, |it| it.store.snapshot_volume(new, VOLUME));
                // The volume was saved on the way.
                let volume = self.promise.get_mut(&VOLUME).unwrap();
                if !self.is_stuck {
                    volume.unsaved.clone_from(&volume.acknowledged);
                }
                Step { after: self.promise.clone(), ..step }
            }
            (4..=5, _) if images.len() > 2 => self.run("delete", image, Vec::new(), true, |it| it.store.delete(image)),
            (4..=8, _) => {
                self.run("tidy", VOLUME, bytes, false, |it| (0..5).try_for_each(|_| it.store.tidy().map(drop)))
            }
            (9, _) => {
                bytes.resize(bytes.len() + 2560, 0);
                let (length, size) = (bytes.len(), bytes.len() as u64);
                let step = self.run("resize", VOLUME, bytes, false, |it| it.store.resize_volume(VOLUME, size));
                // Only the size is sure to be durable.
                for version in self.promise.get_mut(&VOLUME).unwrap().unsaved.iter_mut().filter(|_| !self.is_stuck) {
                    *version = version.iter().copied().chain(std::iter::repeat(0)).take(length).collect();
                }
                Step { after: self.promise.clone(), ..step }
            }
            (DELETE_PREVIOUS, _) => {
                let previous = self.snapshots[self.snapshots.len() - 2];
                self.run("delete", previous, Vec::new(), true, |it| it.store.delete(previous))
            }
            (10..=14, None) => {
                let mut old = self.bytes(image);
                old.resize(bytes.len(), 0);
                self.run("roll back", VOLUME, old, true, |it| it.store.roll_back(VOLUME, image, new))
            }
            (_, None) => {
                self.promise.get_mut(&VOLUME).unwrap().is_open = true;
                self.run("open", VOLUME, bytes, false, |it| {
                    it.store.open_writer(VOLUME, 0).map(|writer| it.writer = Some(writer))
                })
            }
            (10, Some(_)) => {
                let step = self.run("close", VOLUME, bytes, true, |it| it.writer.take().ok_or(Error::Closed)?.close());
                self.promise.get_mut(&VOLUME).unwrap().is_open = self.is_stuck;
                Step { after: self.promise.clone(), ..step }
            }
            (11, Some(_)) => self.run("drop", VOLUME, bytes, false, |it| Ok(it.writer.take())),
            (12..=14, Some(writer)) => self.run("flush", VOLUME, bytes, true, |_| writer.flush()),
            (15..=17, Some(writer)) => {
                bytes[range.clone()].fill(0);
                self.run("zero", VOLUME, bytes, false, |_| writer.zero(offset, range.len() as u64))
            }
            (_, Some(writer)) => {
                bytes[range.clone()].fill(self.random.random_range(1..=255));
                let data = bytes[range].to_vec();
                self.run("write", VOLUME, bytes, false, |_| {
                    writer.try_write_at(&data, offset).unwrap_or_else(|| writer.write_at(&data, offset))
                })
            }
        }
    }

    /// Does what should give the disk `id` these bytes, and tries once more if it fails.
    fn run<T>(
        &mut self,
        name: &'static str,
        id: Uuid,
        bytes: Vec<u8>,
        is_durable: bool,
        action: impl Fn(&mut Self) -> Result<T, Error>,
    ) -> Step {
        let (absent, new) = (vec![Version::default()], Version::from(bytes));
        let versions = self.promise.entry(id).or_insert(Versions {
            unsaved: absent.clone(),
            acknowledged: absent,
            is_open: false,
        });
        versions.unsaved.push(new.clone());
        versions.acknowledged.push(new.clone());
        let during = self.promise.clone();
        self.is_stuck = match action(self) {
            Ok(_) => false,
            // Only the writer that was open has to remember a failed sync.
            Err(_) => self.writer.is_none() && self.has_unsaved() || action(self).is_err(),
        };
        if !self.is_stuck {
            let versions = self.promise.get_mut(&id).unwrap();
            versions.acknowledged = vec![new.clone()];
            if is_durable {
                versions.unsaved = vec![new];
            }
        }
        self.is_stuck |= self.writer.as_ref().is_some_and(|writer| writer.write_at(&[], 0).is_err());
        Step { name, end: calls_so_far(), during, after: self.promise.clone() }
    }

    fn has_unsaved(&self) -> bool {
        self.promise.get(&VOLUME).is_some_and(|volume| volume.unsaved.iter().any(|it| *it != volume.unsaved[0]))
    }
}

/// Opens what a crash left. It must keep the promise, read the same after tidying, and leave nothing when emptied.
/// A guest that is let back in must find all its writes, and it must be let in if the crash `is_lossless`.
pub(super) fn check(root: &Path, promise: &Promise, is_lossless: bool, context: &str) {
    let store = LocalStore::open(root).unwrap_or_else(|error| panic!("{context}: {error}"));
    let read = |id: &Uuid| store.info(*id).unwrap().map_or(Vec::new(), |_| content(&store, *id));
    let found: Vec<_> = promise.keys().map(read).collect();
    settle(&store);
    assert!(promise.keys().map(read).eq(found.iter().cloned()), "{context}: tidying changed a disk");
    let carries_on = match store.open_writer(VOLUME, 0) {
        Ok(_) => true,
        Err(Error::NoSuchVolume(_)) => false,
        Err(Error::WritesLost) if !is_lossless && promise[&VOLUME].is_open => {
            store.open_writer(VOLUME, 1).unwrap();
            false
        }
        Err(error) => panic!("{context}: {error}"),
    };
    for ((id, versions), bytes) in promise.iter().zip(&found) {
        let versions =
            if is_lossless || (carries_on && *id == VOLUME) { &versions.acknowledged } else { &versions.unsaved };
        assert!(versions.iter().any(|version| version.len() == bytes.len()), "{context}: the size of {id}");
        for (number, sector) in bytes.chunks(SECTOR).enumerate() {
            let is_known = versions.iter().any(|version| version.chunks(SECTOR).nth(number) == Some(sector));
            assert!(is_known, "{context}: sector {number} of {id}");
        }
    }
    promise.keys().for_each(|id| store.delete(*id).unwrap());
    for shelf in ["disks", "layers"] {
        assert_eq!(fs::read_dir(root.join(shelf)).unwrap().count(), 0, "{context}");
    }
}
