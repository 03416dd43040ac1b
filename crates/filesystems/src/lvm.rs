//! The logical volumes that lie wholly in one physical volume.

use crate::{Device, Fault, Place, Volume};
use embedded_io::{Read, Seek, SeekFrom};
use std::cell::RefCell;
use std::io;

pub(crate) fn volumes(physical: &Volume) -> Vec<Result<(Place, Device), Fault>> {
    let group = match lamlvm::Lvm2::open(physical.device.cursor()) {
        Ok(group) => group,
        // Also what a physical volume in no group gives, or a group with no volumes.
        Err(error) => return vec![Err(Fault::unsupported(physical, error))],
    };
    let visible = group.lvs().filter(|volume| volume.raw_metadata().status.iter().any(|status| status == "VISIBLE"));
    let open = |volume: lamlvm::LV| {
        let place = Place::Logical { group: group.vg_name().to_owned(), name: volume.name().to_owned() };
        let Ok(Some(reader)) = group.open_lv_owned_by_name(volume.name(), physical.device.cursor()) else {
            return Err(Fault::unsupported(place, "it is thin, striped, cached, or partly on another device"));
        };
        let (size, reader) = (reader.len(), RefCell::new(reader));
        let device = Device::new(size, move |buffer, offset| {
            let mut reader = reader.borrow_mut();
            let read = reader.seek(SeekFrom::Start(offset)).is_ok() && reader.read_exact(buffer).is_ok();
            read.then_some(()).ok_or_else(|| io::Error::other("its logical volume reaches past the end of its disk"))
        });
        Ok((place, device))
    };
    visible.map(open).collect()
}
