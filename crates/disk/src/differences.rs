//! Gathering the answer of [`Store::differences`](crate::Store::differences).

use std::ops::Range;

/// Past this many, the nearest ranges are joined, so that scattered writes cannot make the answer huge.
const MOST_RANGES: usize = 1 << 17;

/// Where two disks may differ.
pub struct Differences {
    ranges: Vec<Range<u64>>,
    /// What only the larger disk has.
    tail: Range<u64>,
    /// Ranges that are no further apart are one.
    gap: u64,
}

impl Differences {
    pub fn of_sizes(a: u64, b: u64) -> Self {
        Self { ranges: Vec::new(), tail: a.min(b)..a.max(b), gap: 0 }
    }

    /// In any order. What lies outside both disks is left out.
    pub fn add(&mut self, range: Range<u64>) {
        self.ranges.push(range.start..range.end.min(self.tail.end));
        if self.ranges.len() >= 2 * MOST_RANGES {
            self.join();
        }
    }

    pub fn add_everything(&mut self) {
        self.add(0..self.tail.end);
    }

    pub fn finish(mut self) -> Vec<Range<u64>> {
        self.ranges.push(self.tail.clone());
        self.join();
        self.ranges
    }

    fn join(&mut self) {
        self.ranges.retain(|range| !range.is_empty());
        self.ranges.sort_by_key(|range| range.start);
        loop {
            self.ranges.dedup_by(|next, last| {
                let is_near = next.start <= last.end + self.gap;
                if is_near {
                    last.end = last.end.max(next.end);
                }
                is_near
            });
            if self.ranges.len() <= MOST_RANGES {
                return;
            }
            self.gap = (2 * self.gap).max(crate::SECTOR_SIZE);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ranges_are_sorted_joined_and_clipped() {
        let mut differences = Differences::of_sizes(100, 80);
        [30..40, 0..10, 10..20, 32..35, 50..50, 90..120, 130..140].into_iter().for_each(|range| differences.add(range));
        assert_eq!(differences.finish(), [0..20, 30..40, 80..100]);
    }

    #[test]
    fn too_many_ranges_lose_their_smallest_gaps() {
        let (mut differences, count) = (Differences::of_sizes(1 << 40, 1 << 40), 3 * MOST_RANGES as u64);
        differences.add(1 << 39..(1 << 39) + 1);
        (0..count).for_each(|block| differences.add(block * 8192..block * 8192 + 4096));
        assert_eq!(differences.finish(), [0..count * 8192 - 4096, 1 << 39..(1 << 39) + 1]);
    }
}
