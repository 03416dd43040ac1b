//! The monotone rule, for a group of any size.
//!
//! Bids take turns, in order of what they offer above their floor for their size. Each takes the cheapest place
//! that the earlier winners left, if its value covers it, and is never moved. A bid that offers more comes earlier and
//! finds more free, so its cheapest place costs no more: it still wins. This needs the place to be truly the cheapest.
//!
//! Let a bid stand back while the others take their turns. The value that it needs to come next only falls, and the cost
//! of its cheapest place only rises. Its critical value is where the two cross, and so covers any earlier place.

mod board;
mod game;
mod player;

use crate::field::Field;
use crate::{Decision, Value};
use game::Game;
use player::Player;

/// How many turns pass before the players to come forget what has filled up.
const TURNS_TO_PRUNE: usize = 64;
/// Fewer do not repay a thread.
const BIDS_FOR_A_THREAD: usize = 200;

/// Plays the whole round, and decides for the winners among every `parts`th player from `part` on.
fn winners(mut game: Game, mut order: Vec<Player>, part: usize, parts: usize) -> Vec<(usize, Decision)> {
    let mut decisions = Vec::new();
    for turn in 0..order.len() {
        if turn % TURNS_TO_PRUNE == 0 {
            order[turn..].iter_mut().for_each(|player| game.prune(player));
        }
        let (player, rivals) = (&order[turn], &order[turn + 1..]);
        let critical = (turn % parts == part && game.would_win(player)).then(|| game.critical(player, rivals));
        if let Some((start, critical)) = game.play(player).zip(critical) {
            decisions.push((player.number, Decision { critical, place: Some((start, game.lots_won())) }));
        }
    }
    decisions
}

pub(crate) fn decide(field: &Field, values: &[Value], threads: usize) -> Vec<Decision> {
    let (timeline, order, too_low) = player::line_up(field, values);
    let parts = threads.min(values.len() / BIDS_FOR_A_THREAD).max(1);
    let work = |part| winners(Game::new(field, &timeline), order.clone(), part, parts);
    let mut decisions = std::thread::scope(|scope| {
        let helpers: Vec<_> = (1..parts).map(|part| scope.spawn(move || work(part))).collect();
        let mut decisions = work(0);
        decisions.extend(helpers.into_iter().flat_map(|helper| helper.join().expect("a replay does not fail")));
        decisions
    });
    decisions.sort_by_key(|(number, _)| *number);
    let has_lost = |player: &&Player| decisions.binary_search_by_key(&player.number, |(number, _)| *number).is_err();
    let losers: Vec<_> = order.iter().chain(&too_low).filter(has_lost).collect();
    let lost = |(loser, critical): (&&Player, _)| (loser.number, Decision { critical, place: None });
    decisions.extend(losers.iter().zip(Game::new(field, &timeline).criticals(&losers, &order)).map(lost));
    decisions.sort_by_key(|(number, _)| *number);
    decisions.into_iter().map(|(_, decision)| decision).collect()
}
