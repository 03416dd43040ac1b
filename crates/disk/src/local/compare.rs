//! Where two disks differ, going by their layers' maps.
//!
//! A block that no layer holds above those that two chains share comes from the same place in both. A merge changes
//! what no pinned chain shows, and only ever sets bits, so one that is under way can only lengthen the answer.

use std::fs::File;
use std::io;
use std::ops::Range;
use std::sync::Arc;

use uuid::Uuid;

use super::catalog::Catalog;
use super::directory::Directory;
use super::layer::{Layer, LayerSpec, Role, next_page};
use super::map::{EMPTY, MapPage, PAGE_BYTES, offset_of, read_page, take};
use crate::{Differences, Error};

pub(super) fn differences(catalog: &Arc<Catalog>, image: Uuid, disk: Uuid) -> Result<Vec<Range<u64>>, Error> {
    let (a, _pin) = catalog.pin_image(image)?;
    let (b, _pin) = catalog.pin_disk(disk).ok_or(Error::NoSuchImage(disk))?;
    let mut differences = Differences::of_sizes(a.size(), b.size());
    match a.layers.iter().zip(&b.layers).take_while(|(a, b)| a == b).count() {
        0 => differences.add_everything(),
        shared => {
            for layer in a.layers[shared..].iter().chain(&b.layers[shared..]) {
                add_held(&catalog.directory, *layer, &mut differences)?;
            }
        }
    }
    Ok(differences.finish())
}

fn add_held(directory: &Directory, spec: LayerSpec, differences: &mut Differences) -> Result<(), Error> {
    let mut add = |page, words: MapPage| {
        for places in take(&mut { EMPTY }, words) {
            differences.add(offset_of(page, places.start)..offset_of(page, places.end));
        }
        page + 1
    };
    // The draft first, since it goes only once the layer's own map has its bits.
    match File::open(directory.draft_path(spec.id)) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => {}
        draft => {
            let (draft, mut next) = (draft?, 0);
            while let Some(page) = next_page(&draft, 0, next)? {
                next = add(page, read_page(&draft, (page * PAGE_BYTES) as u64)?);
            }
        }
    }
    let (layer, mut next) = (Layer::open(directory, spec, Role::Frozen)?, 0);
    while let Some(page) = layer.next_map_page(next)? {
        next = add(page, layer.read_map(page)?);
    }
    Ok(())
}
