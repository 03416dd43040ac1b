//! The logical volumes that lie wholly in one physical volume.

use crate::{Device, Fault, Place, Volume};
use embedded_io::{Read, Seek, SeekFrom};
use lamlvm::{LV, Lvm2};
use std::cell::Cell;
use std::rc::Rc;

pub(crate) fn volumes(physical: &Volume) -> Vec<Result<(Place, Device), Fault>> {
    let group = match Lvm2::open(physical.device.cursor()) {
        Ok(group) => group,
        // Also what a physical volume in no group gives, or a group with no volumes.
        Err(error) => return vec![Err(Fault::unsupported(physical, error))],
    };
    let visible = group.lvs().filter(|volume| volume.raw_metadata().status.iter().any(|status| status == "VISIBLE"));
    let open = |volume: LV| {
        let place = Place::Logical { group: group.vg_name().to_owned(), name: volume.name().to_owned() };
        match pieces(&group, volume) {
            Some(pieces) => Ok((place, physical.device.joined(&pieces))),
            None => Err(Fault::unsupported(place, "it is thin, striped, cached, or partly on another device")),
        }
    };
    visible.map(open).collect()
}

/// The start and length of each segment. The library tells where one is only by reading there.
fn pieces(group: &Lvm2, volume: LV) -> Option<Vec<(u64, u64)>> {
    let asked = Rc::new(Cell::new(0));
    let noted = asked.clone();
    let probe = Device::new(u64::MAX, move |_, offset| {
        noted.set(offset);
        Ok(())
    });
    let mut reader = group.open_lv_owned_by_name(volume.name(), probe.cursor()).ok()??;
    let mut place_of = |offset| {
        reader.seek(SeekFrom::Start(offset)).ok()?;
        reader.read_exact(&mut [0]).ok().map(|()| asked.get())
    };
    let mut segments: Vec<_> = volume.raw_metadata().segments.0.values().collect();
    segments.sort_by_key(|segment| segment.start_extent);
    let mut end = 0_u64;
    let pieces = segments.into_iter().map(|segment| {
        let (start, length) = (place_of(end)?, segment.extent_count.checked_mul(group.extent_size())?);
        end = end.checked_add(length)?;
        (place_of(end.checked_sub(1)?)?.checked_sub(start)? + 1 == length).then_some((start, length))
    });
    pieces.collect()
}
