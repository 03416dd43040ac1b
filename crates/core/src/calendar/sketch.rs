//! A coarse picture of when tracks are taken, so that a search for a gap skips most of them without reading a claim.

use super::Claim;
use super::capacity::Span;

const SLICES: i64 = u64::BITS as i64;

/// One bit for each slice of one span.
#[derive(Default)]
pub(super) struct Sketch {
    span: Option<Span>,
    slice: i64,
    /// For each track, the slices that are known to lie wholly inside a claim.
    taken: Vec<u64>,
}

/// The bits from `first` to just before `end`.
fn bits(first: i64, end: i64) -> u64 {
    let from = |bit: i64| if bit >= SLICES { 0 } else { u64::MAX << bit.max(0) };
    from(first) & !from(end)
}

impl Sketch {
    pub(super) fn focus(&mut self, span: Span, tracks: usize) {
        if self.span != Some(span) {
            *self = Self { span: Some(span), slice: span.length().max(0) / SLICES + 1, taken: vec![0; tracks] };
        }
    }

    fn slice_of(&self, instant: i64) -> i64 {
        (instant - self.span.map_or(0, |span| span.start)).div_euclid(self.slice)
    }

    pub(super) fn touched_by(&self, span: Span) -> u64 {
        bits(self.slice_of(span.start), self.slice_of(span.end - 1) + 1)
    }

    /// False does not mean that it is free.
    pub(super) fn is_taken(&self, track: usize, slices: u64) -> bool {
        self.taken[track] & slices != 0
    }

    pub(super) fn learn(&mut self, track: usize, claims: &[Claim]) {
        if self.taken[track] == 0 {
            let inside = |Claim { span, .. }: &Claim| bits(self.slice_of(span.start - 1) + 1, self.slice_of(span.end));
            self.taken[track] = claims.iter().map(inside).fold(0, |all, more| all | more);
        }
    }

    pub(super) fn forget(&mut self, track: usize) {
        if let Some(taken) = self.taken.get_mut(track) {
            *taken = 0;
        }
    }
}
