//! Where two images differ, going by RBD's object maps.
//!
//! Each is a path of snapshots, from its own through those that it was cloned from. They differ in the objects that
//! either has above the first RBD image on both paths, and in what changed between their two snapshots of that one.

use crate::ffi::{Client, Failure, Image};
use crate::record::{Place, Record};
use rackshare_disk::{Differences, DiskKind};
use rustix::io::Errno;
use std::ops::Range;
use std::sync::Arc;

pub(crate) fn differences(client: &Arc<Client>, a: &Record, b: &Record) -> Result<Vec<Range<u64>>, Failure> {
    let mut differences = Differences::of_sizes(a.size, b.size);
    // A snapshot that is taken while a volume's map is being read would hide its changes.
    if b.kind() == DiskKind::Volume || !gather(client, a, b, &mut differences)? {
        differences.add_everything();
    }
    Ok(differences.finish())
}

/// False if the maps cannot tell.
fn gather(client: &Arc<Client>, a: &Record, b: &Record, differences: &mut Differences) -> Result<bool, Failure> {
    let peek = |place: Place| Image::peek(client, &place.image_name(), place.snapshot_name().as_deref());
    let meeting = a.places().find_map(|ours| Some((ours, b.places().find(|theirs| theirs.rbd == ours.rbd)?)));
    let Some((ours, theirs)) = meeting else { return Ok(false) };
    let mut add = |range| differences.add(range);
    for place in [a, b].into_iter().flat_map(|record| record.places().take_while(|place| place.rbd != ours.rbd)) {
        let image = peek(place)?;
        image.objects(None, false, &mut add)?;
        // Once it is flattened, an object that it lacks is zeros and not its parent's.
        if !image.is_object_map_valid()? || !image.has_parent()? {
            return Ok(false);
        }
    }
    if ours == theirs {
        return Ok(true);
    }
    let (our_image, their_image) = (peek(ours)?, peek(theirs)?);
    match their_image.objects(ours.snapshot_name().as_deref(), false, &mut add) {
        // Ours is the later one.
        Err(Failure { errno: Errno::INVAL, .. }) => {
            our_image.objects(theirs.snapshot_name().as_deref(), false, &mut add)?
        }
        listed => listed?,
    }
    Ok(our_image.is_object_map_valid()? && their_image.is_object_map_valid()?)
}
