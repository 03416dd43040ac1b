//! Which parts of a volume are its own, and so must be read from the cluster.
//!
//! It errs one way only: the cluster has the right bytes for any part.

use crate::ffi::{Failure, Image};
use crate::{OBJECT_SIZE, index};
use std::collections::HashMap;
use std::ops::Range;

const BLOCK: u64 = 4096;
const BLOCKS_IN_OBJECT: u64 = OBJECT_SIZE / BLOCK;
/// Past this many objects, which take about 200 kB, further ones are noted whole.
const MOST_PARTIAL: usize = 2048;

#[derive(Default)]
struct Bits(Vec<u64>);

impl Bits {
    fn has(&self, bit: u64) -> bool {
        self.0.get(index(bit / 64)).is_some_and(|word| word >> (bit % 64) & 1 == 1)
    }

    fn set(&mut self, bit: u64) {
        let word = index(bit / 64);
        self.0.resize(self.0.len().max(word + 1), 0);
        self.0[word] |= 1 << (bit % 64);
    }

    fn clear(&mut self, bit: u64) {
        if self.has(bit) {
            self.0[index(bit / 64)] ^= 1 << (bit % 64);
        }
    }
}

#[derive(Default)]
pub(crate) struct Changes {
    objects: Bits,
    /// The blocks written, for objects first written since opening. The pool keeps no such detail.
    partial: HashMap<u64, Bits>,
    /// Those of `objects` that have been zeroed whole since opening.
    zeroed: Bits,
    writes_begun: u64,
    pub(crate) writes_ended: u64,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Content {
    Inherited,
    Data,
    Zeros,
}

fn units(range: &Range<u64>, unit: u64) -> Range<u64> {
    if range.is_empty() { 0..0 } else { range.start / unit..range.end.div_ceil(unit) }
}

fn blocks_within(object: u64, range: &Range<u64>) -> Range<u64> {
    let start = object * OBJECT_SIZE;
    units(&(range.start.saturating_sub(start)..OBJECT_SIZE.min(range.end - start)), BLOCK)
}

impl Changes {
    /// The objects that an image has, with or without its ancestors'.
    pub(crate) fn of(image: &Image, ancestors: bool) -> Result<Self, Failure> {
        let mut changes = Self::default();
        let mut note = |range| units(&range, OBJECT_SIZE).for_each(|object| changes.objects.set(object));
        // Without the map librbd asks for each object in turn, and leaves out the empty ones that hide a parent's.
        if image.is_object_map_valid()? {
            image.objects(None, ancestors, &mut note)?;
        } else {
            note(0..image.size()?);
        }
        Ok(changes)
    }

    pub(crate) fn begin_write(&mut self, range: &Range<u64>) {
        self.writes_begun += 1;
        self.note(range);
        units(range, OBJECT_SIZE).for_each(|object| self.zeroed.clear(object));
    }

    /// For after a range has been zeroed. If any write had not ended before that began, it may have landed last.
    pub(crate) fn note_zeros(&mut self, range: &Range<u64>, writes_ended_before: u64) {
        if self.writes_begun == writes_ended_before {
            (range.start.div_ceil(OBJECT_SIZE)..range.end / OBJECT_SIZE).for_each(|object| self.zeroed.set(object));
        }
    }

    pub(crate) fn note(&mut self, range: &Range<u64>) {
        for object in units(range, OBJECT_SIZE) {
            let blocks = blocks_within(object, range);
            if blocks == (0..BLOCKS_IN_OBJECT) {
                self.partial.remove(&object);
            } else if !self.objects.has(object) && self.partial.len() < MOST_PARTIAL {
                self.partial.insert(object, Bits::default());
            }
            self.objects.set(object);
            if let Some(written) = self.partial.get_mut(&object) {
                blocks.for_each(|block| written.set(block));
            }
        }
    }

    pub(crate) fn touch(&self, range: &Range<u64>) -> bool {
        units(range, OBJECT_SIZE).filter(|&object| self.objects.has(object)).any(|object| {
            self.partial.get(&object).is_none_or(|written| blocks_within(object, range).any(|block| written.has(block)))
        })
    }

    /// What the object at the start of `range` holds, and where in the range the objects like it end.
    pub(crate) fn run(&self, range: &Range<u64>) -> (Content, u64) {
        let content = |object| match (self.objects.has(object), self.zeroed.has(object)) {
            (false, _) => Content::Inherited,
            (true, false) => Content::Data,
            (true, true) => Content::Zeros,
        };
        let first = content(range.start / OBJECT_SIZE);
        let other = units(range, OBJECT_SIZE).find(|&object| content(object) != first);
        (first, other.map_or(range.end, |object| object * OBJECT_SIZE))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn blocks_are_told_apart_until_there_are_too_many_objects() {
        let mut changes = Changes::default();
        let byte = |object: u64, at: u64| object * OBJECT_SIZE + at..object * OBJECT_SIZE + at + 1;
        (0..=MOST_PARTIAL as u64).for_each(|object| changes.note(&byte(object, BLOCK)));
        let touched = |object| [BLOCK - 1, BLOCK, 2 * BLOCK - 1, 2 * BLOCK].map(|at| changes.touch(&byte(object, at)));
        assert_eq!(touched(7), [false, true, true, false]);
        assert_eq!(touched(MOST_PARTIAL as u64), [true; 4]);
        assert_eq!(touched(MOST_PARTIAL as u64 + 1), [false; 4]);
    }

    #[test]
    fn zeros_are_not_vouched_for_if_a_write_may_have_overtaken_them() {
        let (mut changes, object) = (Changes::default(), 0..OBJECT_SIZE);
        changes.begin_write(&(0..1));
        changes.note_zeros(&object, 0);
        assert!(changes.run(&object).0 == Content::Data);
        changes.note_zeros(&object, 1);
        assert!(changes.run(&object).0 == Content::Zeros);
        changes.begin_write(&(0..1));
        assert!(changes.run(&object).0 == Content::Data);
    }
}
