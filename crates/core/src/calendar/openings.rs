//! When enough of some nodes are on offer at once, which the search for the earliest time cannot see on the lanes.

use super::Span;
use super::board::Board;
use super::shop::Shop;
use crate::{OfferId, ProjectId};
use std::collections::BTreeMap;

/// Of each recurring offer, the search looks at this many.
const MOST_STRETCHES: usize = 100;

/// For each start from which on it differs: at most how many of the tracks could take a span of that length.
pub(super) struct Openings(BTreeMap<i64, isize>);

impl Openings {
    pub(super) fn of(
        board: &Board,
        shop: &Shop,
        project: ProjectId,
        tracks: &[usize],
        span: Span,
        turnaround_s: u32,
    ) -> Self {
        // Most nodes are like many others: with the same offers, and nothing on their lanes that cannot move.
        let mut kinds = BTreeMap::<(Option<Vec<(OfferId, i64)>>, Vec<Span>), isize>::new();
        for (track, node) in tracks.iter().filter_map(|track| Some((&board.tracks[*track], board.tracks[*track].node?)))
        {
            let offers = shop.candidates(node).map(|offer| (offer.id, offer.back_from(node.id).max(span.start)));
            let pinned = track.during(span.onward()).iter().filter(|claim| claim.needs.is_none());
            let mut obstacles: Vec<_> = pinned.map(|claim| claim.span).chain(track.closures.iter().copied()).collect();
            obstacles.sort_unstable();
            *kinds.entry(((!node.is_open_to(project)).then(|| offers.collect()), obstacles)).or_default() += 1;
        }
        let mut steps = BTreeMap::new();
        for ((offers, obstacles), count) in kinds {
            let of_offer = |(offer, from): (OfferId, i64)| {
                board.state.offers[offer].schedule.within(Span { start: from, end: Span::NEVER }).take(MOST_STRETCHES)
            };
            let times: Vec<_> =
                offers.map_or(vec![span.onward()], |offers| offers.into_iter().flat_map(of_offer).collect());
            let with_overhang = times.into_iter().map(|time| Span { end: time.end + i64::from(turnaround_s), ..time });
            let free = with_overhang.flat_map(|time| time.without(&obstacles));
            let starts = free.map(|free| Span { end: free.end - span.length() + 1, ..free });
            for starts in Span::merged(starts) {
                *steps.entry(starts.start).or_default() += count;
                *steps.entry(starts.end).or_default() -= count;
            }
        }
        let mut total = 0;
        for step in steps.values_mut() {
            total += *step;
            *step = total;
        }
        Self(steps)
    }

    pub(super) fn changes(&self) -> impl Iterator<Item = i64> {
        self.0.keys().copied()
    }

    pub(super) fn at(&self, start: i64) -> usize {
        self.0.range(..=start).next_back().map_or(0, |(_, count)| count.cast_unsigned())
    }
}
