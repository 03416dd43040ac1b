//! Counting how much is in use at each instant.

/// `[start, end)`, in seconds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Span {
    pub start: i64,
    pub end: i64,
}

impl Span {
    /// The end of what has none. Adding a length to it does not overflow.
    pub(crate) const NEVER: i64 = i64::MAX / 2;

    pub(crate) fn overlaps(self, other: Self) -> bool {
        self.start < other.end && other.start < self.end
    }

    pub(crate) fn length(self) -> i64 {
        self.end - self.start
    }

    pub(crate) fn moved_to(self, start: i64) -> Self {
        Self { start, end: start + self.length() }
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
