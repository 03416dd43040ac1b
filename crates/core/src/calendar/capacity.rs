//! Counting how much is in use at each instant.

use jiff::Timestamp;

/// `[start, end)`, in seconds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, serde::Serialize, serde::Deserialize)]
pub struct Span {
    pub start: i64,
    pub end: i64,
}

impl Span {
    /// The end of what has none. Adding a length to it does not overflow.
    pub(crate) const NEVER: i64 = i64::MAX / 2;

    pub fn between(start: Timestamp, end: Timestamp) -> Self {
        Self { start: start.as_second(), end: end.as_second() }
    }

    pub fn starts(self) -> Timestamp {
        Timestamp::from_second(self.start).unwrap_or(Timestamp::MIN)
    }

    pub fn ends(self) -> Timestamp {
        Timestamp::from_second(self.end).unwrap_or(Timestamp::MAX)
    }

    /// None if that is no time at all.
    pub fn shared_with(self, other: Self) -> Option<Self> {
        Some(Self { start: self.start.max(other.start), end: self.end.min(other.end) }).filter(|it| it.start < it.end)
    }

    /// What is left of it. The holes are in order of start.
    pub fn without(mut self, holes: &[Self]) -> Vec<Self> {
        let mut left = Vec::new();
        for hole in holes.iter().take_while(|hole| hole.start < self.end) {
            left.extend((self.start < hole.start).then_some(Self { end: hole.start, ..self }));
            self.start = self.start.max(hole.end);
        }
        left.extend((self.start < self.end).then_some(self));
        left
    }

    /// The same time, in order and with none touching.
    pub fn merged(spans: impl IntoIterator<Item = Self>) -> Vec<Self> {
        let mut spans: Vec<_> = spans.into_iter().filter(|span| span.start < span.end).collect();
        spans.sort_unstable();
        spans.dedup_by(|next, kept| {
            let touches = next.start <= kept.end;
            if touches {
                kept.end = kept.end.max(next.end);
            }
            touches
        });
        spans
    }

    pub fn overlaps(self, other: Self) -> bool {
        self.start < other.end && other.start < self.end
    }

    pub fn length(self) -> i64 {
        self.end - self.start
    }

    pub(crate) fn moved_to(self, start: i64) -> Self {
        Self { start, end: start + self.length() }
    }

    pub(crate) fn less_turnaround(self, seconds: u32) -> Self {
        Self { end: self.end - i64::from(seconds), ..self }
    }

    pub(crate) fn onward(self) -> Self {
        Self { end: Self::NEVER, ..self }
    }
}

/// Each stretch of time within `within`, with how much is in use throughout it.
fn load(uses: impl Iterator<Item = (Span, usize)>, within: Span) -> impl Iterator<Item = (Span, usize)> {
    let mut edges = Vec::new();
    for (span, amount) in uses.filter(|(span, _)| span.overlaps(within)) {
        edges.extend([
            (span.start.max(within.start), amount.cast_signed()),
            (span.end.min(within.end), -amount.cast_signed()),
        ]);
    }
    edges.sort_unstable();
    let (mut since, mut used) = (within.start, 0_isize);
    edges.into_iter().filter_map(move |(at, change)| {
        let stretch = (since < at).then_some((Span { start: since, end: at }, used.cast_unsigned()));
        (since, used) = (at, used + change);
        stretch
    })
}

pub(crate) fn peak(uses: impl Iterator<Item = (Span, usize)>, within: Span) -> usize {
    load(uses, within).map(|(_, used)| used).max().unwrap_or(0)
}

/// When more than `most` is in use.
pub(crate) fn overfull(uses: impl Iterator<Item = (Span, usize)>, within: Span, most: usize) -> Vec<Span> {
    load(uses, within).filter(|(_, used)| *used > most).map(|(span, _)| span).collect()
}
