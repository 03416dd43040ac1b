//! Finding blocks in a chain of layers whose content no longer changes.
//!
//! The first read in each 128 MiB merges the layers' maps into one list of runs, so later reads cost the same however
//! long the chain is. All clones of an image share its view, its open files and their page cache.

use std::io;
use std::sync::{Arc, OnceLock};

use super::directory::Directory;
use super::layer::{Layer, LayerSpec, Role};
use super::map::{EMPTY, PAGE_BLOCKS, locate, offset_of, take};
use crate::{Error, Shared};

/// Whether a lookup may read a map from its file. If not, it fails with [`io::ErrorKind::WouldBlock`].
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Wait {
    Allowed,
    Never,
}

/// Fills a cell on first use.
pub(super) fn load<T>(cell: &OnceLock<T>, wait: Wait, read: impl FnOnce() -> io::Result<T>) -> io::Result<&T> {
    match cell.get() {
        Some(value) => Ok(value),
        None if wait == Wait::Never => Err(io::ErrorKind::WouldBlock.into()),
        None => read().map(|value| cell.get_or_init(|| value)),
    }
}

/// Blocks of one page that come from one layer.
struct Run {
    /// One past the last block, counted from the start of the page.
    end: u16,
    layer: u16,
}

struct Page {
    runs: Box<[Run]>,
    /// For a page of many runs, the one at every `STRIDE`th block, so that a lookup touches few cache lines.
    shortcuts: Box<[u16]>,
}

const STRIDE: usize = 32;

pub(super) struct View {
    layers: Vec<Arc<Layer>>,
    pages: Vec<OnceLock<Box<Page>>>,
}

impl View {
    /// The layer that holds the byte at `offset`, and where that stops being so. With no layer, the bytes are zeros.
    pub(super) fn source(&self, offset: u64, wait: Wait) -> io::Result<(Option<&Layer>, u64)> {
        let (number, place) = locate(offset);
        let Some(cell) = self.pages.get(number) else { return Ok((None, u64::MAX)) };
        let page = load(cell, wait, || self.merge_maps(number))?;
        let first = page.shortcuts.get(place / STRIDE).map_or(0, |first| usize::from(*first));
        let run = page.runs[first..].iter().find(|run| usize::from(run.end) > place).expect("runs cover their page");
        let (layer, end) = (&*self.layers[usize::from(run.layer)], offset_of(number, run.end.into()));
        Ok(if offset < layer.spec.end() { (Some(layer), end.min(layer.spec.end())) } else { (None, end) })
    }

    #[expect(clippy::cast_possible_truncation, reason = "a page has 2^15 blocks, and a chain fewer layers")]
    fn merge_maps(&self, page: usize) -> io::Result<Box<Page>> {
        let (mut held, mut taken) = (Vec::new(), EMPTY);
        for (number, layer) in self.layers.iter().enumerate().skip(1).rev() {
            held.extend(take(&mut taken, layer.read_map(page)?).into_iter().map(|places| (places, number as u16)));
        }
        held.sort_unstable_by_key(|(places, _)| places.start);
        let (mut runs, mut covered) = (Vec::new(), 0);
        for (places, layer) in held {
            runs.extend((covered < places.start).then_some(Run { end: places.start as u16, layer: 0 }));
            runs.push(Run { end: places.end as u16, layer });
            covered = places.end;
        }
        runs.extend((covered < PAGE_BLOCKS).then_some(Run { end: PAGE_BLOCKS as u16, layer: 0 }));
        let places = (0..if runs.len() > STRIDE { PAGE_BLOCKS } else { 0 }).step_by(STRIDE);
        let shortcuts = places.map(|place| runs.partition_point(|run| usize::from(run.end) <= place) as u16).collect();
        Ok(Box::new(Page { runs: runs.into(), shortcuts }))
    }
}

/// The views and layers in use, so that each is open once.
#[derive(Default)]
pub(super) struct Views {
    views: Shared<Vec<LayerSpec>, View>,
    layers: Shared<LayerSpec, Layer>,
}

impl Views {
    pub(super) fn open(&self, directory: &Directory, chain: &[LayerSpec]) -> Result<Arc<View>, Error> {
        self.views.get_or_open(chain.to_vec(), || self.open_unshared(directory, chain))
    }

    /// For a chain that may be written later.
    pub(super) fn open_unshared(&self, directory: &Directory, chain: &[LayerSpec]) -> Result<View, Error> {
        let layers = chain.iter().enumerate().map(|(index, spec)| {
            let role = if index == 0 { Role::Base } else { Role::Frozen };
            self.layers.get_or_open(*spec, || Layer::open(directory, *spec, role))
        });
        let pages = (0..chain.last().map_or(0, |last| last.pages())).map(|_| OnceLock::new()).collect();
        Ok(View { layers: layers.collect::<Result<_, _>>()?, pages })
    }

    /// Stops handing out the views that were made before a layer took in another.
    pub(super) fn forget(&self, layer: LayerSpec) {
        self.views.forget(|chain| chain.contains(&layer));
    }
}
