//! Placing a number of claims on some tracks: on idle ones, and then on those that can be cleared.

use super::board::Board;
use super::plan::MOST_EFFORT;
use super::{Claim, Span};
use std::cmp::Reverse;
use std::collections::BTreeSet;
use uuid::Uuid;

/// Clearing this few tracks is quicker than counting first whether it can be done.
const FEW: usize = 32;

impl Board<'_> {
    /// Places up to `most`, and says how many. If it is plain that `least` cannot be had, it says how many could.
    pub(super) fn fill(
        &mut self,
        suitable: &[usize],
        preferred: &BTreeSet<Uuid>,
        (span, now): (Span, i64),
        (least, most): (usize, usize),
        claim: impl Fn(usize) -> Claim,
    ) -> usize {
        self.effort += 12 * suitable.len();
        let (mut idle, mut taken) = (Vec::new(), Vec::new());
        for &place in suitable {
            let track = &self.tracks[place];
            match track.during(span) {
                _ if track.reserved || track.closure(span).is_some() => {}
                [] => {
                    let waits = if span.start <= now { track.delay } else { 0 };
                    idle.push((!preferred.contains(&track.id), track.tier, waits, track.wear, track.rank, place));
                }
                claims if self.may_move && claims.iter().all(|claim| claim.needs.is_some()) => {
                    taken.push((Reverse(claims[0].span.start), track.rank, place));
                }
                _ => {}
            }
        }
        let mut counted = most > idle.len() + FEW;
        let mut most = match taken.is_empty() {
            true => most.min(idle.len()),
            false if counted => most.min(self.room(suitable, span, MOST_EFFORT)).max(idle.len()),
            false => most,
        };
        if most < least {
            return most;
        }
        if idle.len() > most {
            idle.select_nth_unstable(most);
            idle.truncate(most);
        }
        let mut placed = idle.len();
        idle.into_iter().for_each(|(.., track)| self.put(track, claim(track)));
        if placed < most {
            // The longest free from the start come first. Clearing one that is free at all then is sure to succeed.
            taken.sort_unstable();
            for (.., track) in taken {
                if self.clear(track, span) {
                    self.put(track, claim(track));
                    placed += 1;
                } else if self.effort > MOST_EFFORT {
                    break;
                } else if !std::mem::replace(&mut counted, true) {
                    most = most.min(placed + self.room(suitable, span, MOST_EFFORT));
                    if most < least {
                        return most;
                    }
                }
                if placed == most {
                    break;
                }
            }
        }
        placed
    }
}
