//! Which nodes the winners so far keep busy, and when. Placements can be taken back, the latest first.
//!
//! Time is cut down to the points at which overlaps can show, and those are the leaves of a segment tree. Two spans
//! overlap if one begins inside the other, so a vertex holds two sets: the nodes of the spans that cover it, and of
//! those that begin under it.

use crate::field::{LINE_WORDS, Line};
use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

/// The sets that show whether a span is free, and those that taking it changes.
#[derive(Clone)]
pub(super) struct Footprint {
    /// First those that are read, and then as many that are written.
    sets: Arc<[u32]>,
}

/// For spans that are known beforehand.
pub(super) struct Timeline {
    /// Each start that is followed by an end with no other start in between.
    points: Vec<i64>,
    /// No span covers a vertex this far above the leaves.
    height: u32,
    known: BTreeMap<(usize, usize), Footprint>,
}

impl Timeline {
    pub(super) fn new(spans: &[Range<i64>]) -> Self {
        let mut edges: Vec<_> = spans.iter().flat_map(|span| [(span.start, true), (span.end, false)]).collect();
        edges.sort_unstable();
        let points = edges.windows(2).filter(|pair| pair[0].1 && !pair[1].1).map(|pair| pair[0].0).collect();
        let mut timeline = Self { points, height: 0, known: BTreeMap::new() };
        timeline.height = spans.iter().map(|span| timeline.leaves(span).len().ilog2() + 1).max().unwrap_or(0);
        timeline
    }

    fn leaves(&self, span: &Range<i64>) -> Range<usize> {
        self.points.partition_point(|at| *at < span.start)..self.points.partition_point(|at| *at < span.end)
    }

    /// Numbered so that neighbours in time are near in memory.
    fn vertex(level: u32, index: usize) -> u32 {
        u32::try_from(((2 * index + 1) << level) - 1).expect("starts are limited")
    }

    pub(super) fn footprint(&mut self, span: &Range<i64>) -> Footprint {
        let (Range { start, end }, height) = (self.leaves(span), self.height);
        self.known.entry((start, end)).or_insert_with(|| Self::trace(start, end, height)).clone()
    }

    fn trace(first: usize, end: usize, height: u32) -> Footprint {
        let (mut from, mut to, mut covered) = (first, end, Vec::new());
        for level in 0..height {
            if from < to && from % 2 == 1 {
                covered.push(Self::vertex(level, from));
                from += 1;
            }
            if from < to && to % 2 == 1 {
                covered.push(Self::vertex(level, to - 1));
            }
            (from, to) = (from / 2, to / 2);
        }
        let above = || (0..height).map(|level| Self::vertex(level, first >> level));
        let (covering, beginning) = (|vertex| 2 * vertex, |vertex| 2 * vertex + 1);
        let reads = above().map(covering).chain(covered.iter().copied().map(beginning));
        let writes = above().map(beginning).chain(covered.iter().copied().map(covering));
        Footprint { sets: reads.chain(writes).collect() }
    }
}

pub(super) struct Board {
    /// For each line of nodes, all sets.
    sets: Vec<Line>,
    sets_in_a_line: usize,
    /// Words, and the bits that were set in them.
    journal: Vec<(usize, u64)>,
}

impl Board {
    pub(super) fn new(timeline: &Timeline, lines: usize) -> Self {
        let sets_in_a_line = 4 * timeline.points.len().next_multiple_of(1 << timeline.height);
        Self { sets: vec![Line::default(); lines * sets_in_a_line], sets_in_a_line, journal: Vec::new() }
    }

    /// Those of `able` that are free, if any are.
    #[inline]
    pub(super) fn free(&self, span: &Footprint, line: usize, able: &Line) -> Option<Line> {
        let (sets, mut free) = (&self.sets[line * self.sets_in_a_line..], *able);
        for set in &span.sets[..span.sets.len() / 2] {
            free.iter_mut().zip(&sets[*set as usize]).for_each(|(free, busy)| *free &= !busy);
        }
        (free.iter().fold(0, |all, word| all | word) != 0).then_some(free)
    }

    pub(super) fn take(&mut self, span: &Footprint, nodes: &[(usize, u64)]) {
        let words = self.sets.as_flattened_mut();
        for alike in nodes.chunk_by(|a, b| a.0 == b.0) {
            let (word, bits) = (alike[0].0, alike.iter().fold(0, |all, (_, bits)| all | bits));
            let base = word / LINE_WORDS * self.sets_in_a_line * LINE_WORDS + word % LINE_WORDS;
            self.journal.extend(span.sets[span.sets.len() / 2..].iter().map(|set| {
                let place = base + *set as usize * LINE_WORDS;
                let new = bits & !words[place];
                words[place] |= bits;
                (place, new)
            }));
        }
    }

    pub(super) fn mark(&self) -> usize {
        self.journal.len()
    }

    pub(super) fn rewind(&mut self, mark: usize) {
        let words = self.sets.as_flattened_mut();
        self.journal.drain(mark..).for_each(|(place, bits)| words[place] &= !bits);
    }
}
