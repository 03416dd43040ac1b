//! Background work: removing what no record lists, and flattening long chains. Any number of provisioners may do it at
//! once, since every step can be repeated.

use crate::cache::Cache;
use crate::catalog::{self, Change, Seen};
use crate::changes::{Changes, Content};
use crate::create::now;
use crate::ffi::{Client, Failure, Image};
use crate::record::{Loose, Place, Record};
use crate::{Fault, OBJECT_SIZE, index};
use rackshare_disk::DiskKind;
use rustix::io::Errno;
use std::collections::HashSet;
use std::sync::Arc;
use std::time::{Duration, Instant};
use uuid::Uuid;

/// An image with this many ancestors is flattened. A volume is not for its own sake: it would lose its share in the cache.
const MOST_ANCESTORS: usize = 8;
const STEP_TIME: Duration = Duration::from_secs(5);
/// The most that one request empties.
const STRIDE: u64 = 256 * OBJECT_SIZE;

#[derive(Default)]
pub(crate) struct Tidier {
    /// The last revision at which nothing was left to do or to wait for.
    settled: Vec<u8>,
}

/// The catalog at one moment.
struct Survey<'a> {
    client: &'a Arc<Client>,
    disks: Vec<Seen<Record>>,
    listed: HashSet<Place>,
    listed_images: HashSet<Uuid>,
    deadline: Instant,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Outcome {
    Nothing,
    /// Something is in use, and must be tried later.
    Waiting,
    Progress,
}

impl Tidier {
    pub(crate) fn step(&mut self, client: &Arc<Client>, cache: &Cache) -> Result<bool, Fault> {
        let revision = catalog::revision(client)?;
        if revision == self.settled {
            return Ok(false);
        }
        let (disks, loose) = (catalog::all::<Record>(client)?, catalog::all::<Loose>(client)?);
        if revision != catalog::revision(client)? {
            return Ok(true);
        }
        let listed: HashSet<_> = disks.iter().flat_map(|seen| seen.value.places()).collect();
        let listed_images = listed.iter().map(|place| place.rbd).collect();
        cache.retain(|image| listed.contains(&image));
        let survey = Survey { client, disks, listed, listed_images, deadline: Instant::now() + STEP_TIME };

        let (mut outcome, mut first_fault) = (Outcome::Nothing, None);
        for entry in &loose {
            // One entry that keeps failing must not hold up the rest.
            match survey.clear(entry) {
                Ok(cleared) => outcome = outcome.max(cleared),
                Err(fault) => first_fault = first_fault.or(Some(fault)),
            }
            if outcome == Outcome::Progress && Instant::now() > survey.deadline {
                break;
            }
        }
        if outcome != Outcome::Progress {
            outcome = outcome.max(survey.flatten()?);
        }
        match (outcome, first_fault) {
            (Outcome::Progress, _) => return Ok(true),
            (_, Some(fault)) => return Err(fault),
            (Outcome::Nothing, None) => self.settled = revision,
            (Outcome::Waiting, None) => {}
        }
        Ok(false)
    }
}

/// What is gone already, as after a crash or another provisioner's step, is no failure.
fn unless_gone(result: Result<Outcome, Failure>) -> Result<Outcome, Failure> {
    match result {
        Err(Failure { errno: Errno::NOENT, .. }) => Ok(Outcome::Nothing),
        Err(Failure { errno: Errno::BUSY | Errno::NOTEMPTY, .. }) => Ok(Outcome::Waiting),
        result => result,
    }
}

impl Survey<'_> {
    fn clear(&self, entry: &Seen<Loose>) -> Result<Outcome, Fault> {
        let loose = &entry.value;
        if loose.until > now() {
            return Ok(Outcome::Waiting);
        }
        if loose.until != 0 {
            // From here on its maker cannot publish it.
            Change::default().replace(entry, &Loose { until: 0, ..loose.clone() }).commit(self.client)?;
            return Ok(Outcome::Progress);
        }
        let (mut outcome, mut emptied) = (Outcome::Nothing, loose.emptied);
        for place in loose.record.places().filter(|place| !self.listed.contains(place)) {
            let mut step = unless_gone(self.remove_snapshot(place))?;
            if step != Outcome::Waiting && !self.listed_images.contains(&place.rbd) {
                step = step.max(unless_gone(self.remove_image(place))?);
            } else if place.snapshot.is_none() {
                step = unless_gone(self.empty(place, &mut emptied))?;
            }
            outcome = outcome.max(step);
        }
        if emptied != loose.emptied {
            Change::default().replace(entry, &Loose { emptied, ..loose.clone() }).commit(self.client)?;
        } else if outcome == Outcome::Nothing {
            Change::default().remove(entry).commit(self.client)?;
            return Ok(Outcome::Progress);
        }
        Ok(outcome)
    }

    /// Fails with `BUSY` if any handle but `writer`'s has the RBD image open, since a reader may outlive its record.
    fn open_unused(&self, place: Place, writer: Option<&str>) -> Result<Image, Failure> {
        let watchers = Image::peek(self.client, &place.image_name(), place.snapshot_name().as_deref())?.watchers()?;
        if watchers.len() > usize::from(watchers.iter().any(|watcher| Some(watcher.as_str()) == writer)) {
            return Err(Failure { call: "rbd_watchers_list", errno: Errno::BUSY });
        }
        Image::open(self.client, &place.image_name(), None)
    }

    fn remove_snapshot(&self, place: Place) -> Result<Outcome, Failure> {
        let Some(name) = place.snapshot_name() else { return Ok(Outcome::Nothing) };
        let volume = self.disks.iter().find(|seen| seen.value.place == place.head());
        let writer = volume.and_then(|seen| seen.value.holder.as_ref()).map(|holder| holder.address.as_str());
        self.open_unused(place, writer)?.remove_snapshot(&name)?;
        Ok(Outcome::Progress)
    }

    fn remove_image(&self, place: Place) -> Result<Outcome, Failure> {
        let name = place.image_name();
        match self.client.remove_image(&name) {
            // librbd also says this of an image that it failed to move to the trash, so look.
            Err(Failure { errno: Errno::NOENT, .. }) => Image::peek(self.client, &name, None).map(|_| Outcome::Waiting),
            result => result.map(|()| Outcome::Progress),
        }
    }

    /// Frees what a gone volume wrote after its last snapshot, since its RBD image must stay for the snapshots' sake.
    fn empty(&self, head: Place, emptied: &mut u64) -> Result<Outcome, Failure> {
        let image = self.open_unused(head, None)?;
        let (size, own) = (image.size()?, Changes::of(&image, false)?);
        let mut outcome = Outcome::Nothing;
        while *emptied < size && (outcome == Outcome::Nothing || Instant::now() < self.deadline) {
            let (content, end) = own.run(&(*emptied..size.min(*emptied + STRIDE)));
            if content == Content::Data {
                image.zero(*emptied, index(end - *emptied))?;
            }
            (*emptied, outcome) = (end, Outcome::Progress);
        }
        Ok(outcome)
    }

    /// The shallowest first, which shortens the chains of the rest.
    fn flatten(&self) -> Result<Outcome, Fault> {
        let records = || self.disks.iter().map(|seen| &seen.value);
        let flat: HashSet<_> = records().filter(|record| record.flat).map(|record| record.place.rbd).collect();
        let depth = |record: &Record| record.places().take_while(|place| !flat.contains(&place.rbd)).count();
        let mut deep: Vec<_> =
            records().filter(|it| it.kind() == DiskKind::Image && depth(it) > MOST_ANCESTORS).collect();
        deep.sort_by_key(|record| depth(record));
        for record in &deep {
            let flattened = self
                .open_unused(record.place, None)
                .and_then(|image| if image.has_parent()? { image.flatten(Instant::now() + STEP_TIME) } else { Ok(()) });
            match flattened {
                Err(Failure { errno: Errno::BUSY | Errno::NOENT, .. }) => continue,
                Err(Failure { errno: Errno::INTR, .. }) => return Ok(Outcome::Progress),
                result => result?,
            }
            let same = self.disks.iter().filter(|seen| seen.value.place.rbd == record.place.rbd);
            same.fold(Change::default(), |change, seen| {
                change.replace(seen, &Record { flat: true, ..seen.value.clone() })
            })
            .commit(self.client)?;
            return Ok(Outcome::Progress);
        }
        Ok(if deep.is_empty() { Outcome::Nothing } else { Outcome::Waiting })
    }
}
