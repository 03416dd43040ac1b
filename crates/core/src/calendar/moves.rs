//! Making room on one track by moving pending claims to others.
//!
//! To take a claim off a track, find another that is free at the instant the claim starts, and exchange the run of
//! overlapping claims that follows between the two. The first track is then free until strictly later than before.
//! Among alike tracks with nothing pinned ahead, such a track exists whenever one is free at each instant, and every
//! exchange is allowed, so the search cannot fail. Otherwise it can, and its caller bounds the failures.

use super::board::{Board, Judge};
use super::capacity::Span;
use std::ops::Range;

/// How many more exchanges are compared once one is known to be allowed.
const RIVALS: usize = 48;
/// How many claims an exchange usually moves. Each is a lease to be stored again, which costs more than the search.
const USUAL_RUN: i64 = 6;
/// After this many moves, each search goes on where the last stopped, and no longer from the commonest hardware.
const CAREFUL_MOVES: usize = 64;

/// The claims that two tracks would swap.
struct Exchange {
    tracks: [usize; 2],
    runs: [Range<usize>; 2],
}

impl Exchange {
    fn moved(&self) -> i64 {
        self.runs.iter().map(|run| i64::try_from(run.len()).unwrap_or(i64::MAX)).sum()
    }
}

impl Board<'_> {
    /// Frees a track for a span, or changes nothing.
    pub(super) fn clear(&mut self, track: usize, span: Span) -> bool {
        let mark = self.mark();
        while !self.tracks[track].during(span).is_empty() {
            let Some(Exchange { tracks, runs }) = self.cheapest_exchange(track, span) else {
                self.roll_back(mark);
                return false;
            };
            let [leaving, coming] = [0, 1].map(|side| self.tracks[tracks[side]].claims[runs[side].clone()].to_vec());
            self.edit(tracks[0]).splice(runs[0].clone(), coming);
            self.edit(tracks[1]).splice(runs[1].clone(), leaving);
        }
        true
    }

    /// Nothing is moved to a node with a home: another's request must not stop what its owner runs there.
    fn takes(&mut self, judge: Judge, track: usize, span: Span) -> bool {
        let is_home = |board: &Self| board.tracks[track].node.is_some_and(|node| node.home.is_some());
        self.suits(judge, track)
            && self.tracks[track].closure(span).is_none()
            && (self.state.fleet().homes.is_empty() || !is_home(self))
            && self.admits(judge, track, span)
    }

    /// For the first claim in the span. Its cost is the claims that it moves, and those that clearing the rest of the
    /// span at the same pace would.
    fn cheapest_exchange(&mut self, from: usize, span: Span) -> Option<Exchange> {
        let place = self.tracks[from].first_after(span.start);
        let judge = self.judge_of(from, place).filter(|_| self.may_move)?;
        let claim = self.tracks[from].claims[place].span;
        let ahead = span.end - claim.start;
        self.sketch.focus(span, self.tracks.len());
        self.moves_tried += 1;
        let ranked = self.within_offer(judge).unwrap_or_else(|| self.by_rank.clone());
        let first = if self.moves_tried > CAREFUL_MOVES { self.cursor.min(ranked.len()) } else { 0 };
        let (mut best, mut least_cost, mut rivals) = (None, i64::MAX, 0);
        let mut needed = self.sketch.touched_by(Span { end: claim.start + 1, ..claim });
        for rank in (first..ranked.len()).chain(0..first) {
            let to = ranked[rank];
            self.effort += 1;
            if self.sketch.is_taken(to, needed) || !self.takes(judge, to, claim) {
                continue;
            }
            self.effort += 12;
            let track = &self.tracks[to];
            self.sketch.learn(to, track.during(span));
            let next = track.first_after(claim.start);
            let gap = track.claims.get(next).map_or(Span::NEVER, |next| next.span.start) - claim.start;
            if gap <= 0 || track.reserved {
                continue;
            }
            let rest = if gap < claim.length() { USUAL_RUN * (ahead - gap).max(0) / gap } else { 0 };
            if rest >= least_cost {
                continue;
            }
            rivals += usize::from(best.is_some());
            let exchange = self.exchange([from, to], [place, next], least_cost - rest);
            if let Some(exchange) = exchange.filter(|exchange| self.allows(exchange)) {
                (least_cost, self.cursor) = (exchange.moved() + rest, rank);
                best = Some(exchange);
                let shortest_gap = (USUAL_RUN * ahead / (USUAL_RUN + least_cost)).clamp(1, claim.length());
                needed = self.sketch.touched_by(Span { end: claim.start + shortest_gap, ..claim });
            }
            if least_cost == 1 || rivals == RIVALS {
                break;
            }
        }
        best
    }

    /// The second track is free when the first one's claim starts. None unless it moves fewer than `limit`.
    fn exchange(&mut self, tracks: [usize; 2], [place, next]: [usize; 2], limit: i64) -> Option<Exchange> {
        let mut reach = self.tracks[tracks[0]].claims[place].span.end;
        let mut exchange = Exchange { tracks, runs: [place..place + 1, next..next] };
        while exchange.moved() < limit {
            let joining = |side: usize| {
                let span = self.tracks[tracks[side]].claims.get(exchange.runs[side].end)?.span;
                (span.start < reach).then_some((side, span.end))
            };
            let Some((side, end)) = (0..2).find_map(joining) else { return Some(exchange) };
            self.effort += 3;
            exchange.runs[side].end += 1;
            reach = reach.max(end);
        }
        None
    }

    fn allows(&mut self, Exchange { tracks, runs }: &Exchange) -> bool {
        [1, 0].into_iter().all(|side| {
            runs[side].clone().all(|place| {
                self.effort += 15;
                let span = self.tracks[tracks[side]].claims[place].span;
                self.judge_of(tracks[side], place).is_some_and(|judge| self.takes(judge, tracks[1 - side], span))
            })
        })
    }
}
