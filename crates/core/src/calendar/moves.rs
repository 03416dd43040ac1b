//! Making room on one track by moving pending claims to others.
//!
//! To take a claim off a track, find another that is free at the instant the claim starts, and exchange the run of
//! overlapping claims that follows between the two. The first track is then free until strictly later than before.
//! Among alike tracks with nothing pinned ahead, such a track exists whenever one is free at each instant, and every
//! exchange is allowed, so the search cannot fail. Otherwise it can, and its caller bounds the failures.

use super::board::{Board, Judge};
use super::capacity::Span;

/// How many tracks are compared before the best is tried.
const SHORTLIST: usize = 24;
/// After this many moves, each search goes on where the last stopped, and no longer from the commonest hardware.
const CAREFUL_MOVES: usize = 64;

impl Board<'_> {
    /// Frees a track for a span, or changes nothing.
    pub(super) fn clear(&mut self, track: usize, span: Span) -> bool {
        let mark = self.mark();
        while !self.tracks[track].during(span).is_empty() {
            if !self.move_off(track, self.tracks[track].first_after(span.start)) {
                self.roll_back(mark);
                return false;
            }
        }
        true
    }

    fn takes(&mut self, judge: Judge, track: usize, span: Span) -> bool {
        self.suits(judge, track) && self.tracks[track].closure(span).is_none()
    }

    fn move_off(&mut self, from: usize, place: usize) -> bool {
        let claim = self.tracks[from].claims[place].clone();
        let Some(judge) = self.judge_of(&claim) else { return false };
        self.moves_tried += 1;
        let (ranked, first) = (self.by_rank.clone(), if self.moves_tried > CAREFUL_MOVES { self.cursor } else { 0 });
        let mut search = (first..ranked.len()).chain(0..first);
        loop {
            let mut shortlist = Vec::new();
            for rank in search.by_ref() {
                let other = ranked[rank];
                if other == from || self.tracks[other].reserved || !self.takes(judge, other, claim.span) {
                    continue;
                }
                self.effort += 4;
                let track = &self.tracks[other];
                let free_until =
                    track.claims.get(track.first_after(claim.span.start)).map_or(Span::NEVER, |next| next.span.start);
                if free_until > claim.span.start {
                    shortlist.push((std::cmp::Reverse(free_until), other));
                    self.cursor = rank;
                    if free_until >= claim.span.end || shortlist.len() == SHORTLIST {
                        break;
                    }
                }
            }
            if shortlist.is_empty() {
                return false;
            }
            shortlist.sort_unstable();
            if shortlist.into_iter().any(|(_, other)| self.exchange(from, place, other)) {
                return true;
            }
        }
    }

    /// `to` is free when the claim at `place` on `from` starts.
    fn exchange(&mut self, from: usize, place: usize, to: usize) -> bool {
        let pair = [from, to];
        let first = self.tracks[from].claims[place].span;
        let begins = [place, self.tracks[to].first_after(first.start)];
        let (mut ends, mut reach) = ([place + 1, begins[1]], first.end);
        loop {
            let next = |side: &usize| {
                self.tracks[pair[*side]].claims.get(ends[*side]).filter(|claim| claim.span.start < reach)
            };
            let Some((side, claim)) = (0..2).find_map(|side| Some((side, next(&side)?.clone()))) else { break };
            self.effort += 10;
            if !self.judge_of(&claim).is_some_and(|judge| self.takes(judge, pair[1 - side], claim.span)) {
                return false;
            }
            ends[side] += 1;
            reach = reach.max(claim.span.end);
        }
        let [leaving, coming] = [0, 1].map(|side| self.tracks[pair[side]].claims[begins[side]..ends[side]].to_vec());
        self.edit(from).splice(begins[0]..ends[0], coming);
        self.edit(to).splice(begins[1]..ends[1], leaving);
        true
    }
}
