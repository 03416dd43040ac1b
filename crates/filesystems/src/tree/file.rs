//! A regular file.

use super::Mount;
use crate::fingerprint::Trace;
use crate::formats::{Contents, index};
use crate::{Fault, Fingerprint};
use std::ops::Range;

pub struct File<'a> {
    /// Without links.
    pub path: String,
    pub size: usize,
    contents: Box<dyn Contents + 'a>,
    mount: &'a Mount,
}

impl<'a> File<'a> {
    pub(super) fn open(mount: &'a Mount, path: &str, number: u128, size: u64) -> Result<Self, Fault> {
        let contents = mount.ask(path, |files, inside| files.open(inside, number))?;
        Ok(Self { path: path.to_owned(), size: index(size), contents, mount })
    }

    /// Fills the buffer, which lies within the file.
    pub fn read_at(&mut self, buffer: &mut [u8], offset: usize) -> Result<(), Fault> {
        self.contents.fill(buffer, offset as u64).map_err(|trouble| trouble.at(self.mount, &self.path))
    }

    /// As much of that range as there is.
    pub fn part(&mut self, offset: usize, length: usize) -> Result<Vec<u8>, Fault> {
        let mut bytes = vec![0; length.min(self.size.saturating_sub(offset))];
        self.read_at(&mut bytes, offset)?;
        Ok(bytes)
    }

    pub fn into_bytes(mut self) -> Result<Vec<u8>, Fault> {
        self.part(0, self.size)
    }

    /// In order, and apart from each other. The rest of the file is holes.
    pub fn data(&self) -> Vec<Range<usize>> {
        let ranges = self.contents.data().into_iter().map(|range| index(range.start)..index(range.end).min(self.size));
        ranges.filter(|range| !range.is_empty()).collect()
    }

    /// Reads none of its data. `changed` is where the raw disk may differ from the one that an earlier token is of, in
    /// order and without overlaps. None in a folder.
    pub fn fingerprint(&mut self, changed: &[Range<u64>]) -> Result<Option<Fingerprint>, Fault> {
        let mut trace = Trace::new(changed);
        trace.note(b's', &[self.size as u64]);
        let is_on_disk = self.contents.trace(&mut trace).map_err(|trouble| trouble.at(self.mount, &self.path))?;
        Ok(is_on_disk.then(|| trace.finish()))
    }
}
