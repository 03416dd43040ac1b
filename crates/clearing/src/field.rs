//! One group as both rules see it: its lots, and for each bid the slots that it could take. It holds no bid's price.

use crate::starts::{self, MOST_STARTS, Room};
use crate::supply::{Lot, Supply};
use crate::{Bid, Value};
use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

/// Sets of lots are bits, in whole cache lines.
pub(crate) type Line = [u64; LINE_WORDS];
pub(crate) const LINE_WORDS: usize = 8;
const LINE_LOTS: usize = 64 * LINE_WORDS;

/// More than any bid can be worth, and small enough that sums of it do not overflow.
const UNAFFORDABLE: Value = 1 << 80;

/// The starts that a large group's bids share, though each gets at least [`FEWEST_STARTS`].
const STARTS_IN_A_GROUP: usize = 16_000;
const FEWEST_STARTS: usize = 6;

/// One start of one bid.
pub(crate) struct Slot {
    pub start: i64,
    /// The lots that are on offer to it: the lines that have any, each with its number.
    pub able: Arc<[(usize, Line)]>,
    /// What it costs when no other bid is in the way.
    pub floor: Value,
}

impl Slot {
    /// The cheapest first.
    pub(crate) fn lots(&self) -> impl Iterator<Item = usize> {
        let words = self.able.iter().flat_map(|(line, words)| (line * LINE_WORDS..).zip(words));
        words.flat_map(|(word, bits)| each_bit(word, *bits))
    }

    pub(crate) fn choices(&self) -> u32 {
        self.able.iter().flat_map(|(_, words)| words).map(|word| word.count_ones()).sum()
    }
}

pub(crate) struct Entrant<'a> {
    pub bid: &'a Bid,
    /// The cheapest first, and then the earliest.
    pub slots: Vec<Slot>,
}

impl Entrant<'_> {
    pub(crate) fn floor(&self) -> Value {
        self.slots[0].floor
    }
}

pub(crate) struct Field<'a> {
    /// In order of price, and at one price the least wanted come first.
    pub lots: Vec<Lot>,
    /// For each lot, its near neighbours in its chain. Whoever has one keeps others off all of them for that time.
    chained: Vec<Vec<usize>>,
    /// The lots that have any.
    in_a_chain: Vec<u64>,
    /// For each lot its price, and the lots of its word that have the same.
    prices: Vec<(i64, u64)>,
    pub entrants: Vec<Entrant<'a>>,
}

pub(crate) fn lowest_bits(bits: u64, count: u32) -> u64 {
    bits ^ (0..count).fold(bits, |rest, _| rest & rest.wrapping_sub(1))
}

pub(crate) fn each_bit(word: usize, bits: u64) -> impl Iterator<Item = usize> {
    let rests = std::iter::successors(Some(bits), |rest| Some(rest & rest.wrapping_sub(1)));
    rests.take_while(|rest| *rest != 0).map(move |rest| word * 64 + rest.trailing_zeros() as usize)
}

fn lots_in_order(supply: &Supply, group: &[usize]) -> Vec<usize> {
    let mut by_pool = BTreeMap::<usize, Vec<Value>>::new();
    for &bid in group {
        let (asked, pool) = (&supply.round.bids[bid], supply.pool_of[bid]);
        let choices: usize = supply.blocks_for(bid).map(|block| block.lots.len()).sum();
        // Never 0, since a lot that nobody wants is left out.
        let wanted = ((asked.node_seconds() << 16) / choices as Value).max(1);
        let demands = by_pool.entry(pool).or_insert_with(|| vec![0; supply.pools[pool].len()]);
        for (demand, block) in demands.iter_mut().zip(&supply.pools[pool]) {
            *demand += block.starts(asked).map_or(0, |_| wanted);
        }
    }
    let mut demands = vec![0; supply.lots.len()];
    for (pool, by_block) in by_pool {
        for (demand, block) in by_block.into_iter().zip(&supply.pools[pool]).filter(|(demand, _)| *demand > 0) {
            block.lots.iter().for_each(|lot| demands[*lot as usize] += demand);
        }
    }
    let mut lots: Vec<_> = (0..demands.len()).filter(|lot| demands[*lot] > 0).collect();
    lots.sort_by_key(|&lot| (supply.lots[lot].stretch.least_price, demands[lot], supply.lots[lot].stretch.start));
    lots
}

/// Bids that lie within lots of one chain can overlap only by a turnaround, and so only if the lots are that near.
fn chained(supply: &Supply, lots: &[usize], longest_turnaround: i64) -> Vec<Vec<usize>> {
    let mut in_time: Vec<_> = lots.iter().copied().zip(0..).collect();
    in_time.sort_unstable();
    let mut chained = vec![Vec::new(); lots.len()];
    for (index, &(lot, place)) in in_time.iter().enumerate() {
        let reach = supply.lots[lot].stretch.end + longest_turnaround;
        let is_near = |(next, _): &&(usize, usize)| {
            supply.chains[*next] == supply.chains[lot] && supply.lots[*next].stretch.start < reach
        };
        for &(_, other) in in_time[index + 1..].iter().take_while(is_near) {
            chained[place].push(other);
            chained[other].push(place);
        }
    }
    chained
}

impl<'a> Field<'a> {
    pub(crate) fn new(supply: &'a Supply, group: &[usize], room: &[Room], small: bool) -> Self {
        let lots = lots_in_order(supply, group);
        let mut places = vec![0; supply.lots.len()];
        lots.iter().enumerate().for_each(|(place, lot)| places[*lot] = place);
        let (price, mut prices) = (|lot: &usize| supply.lots[*lot].stretch.least_price, Vec::new());
        for alike in lots.chunks(64).flat_map(|word| word.chunk_by(|a, b| price(a) == price(b))) {
            let bits = u64::MAX >> (64 - alike.len()) << (prices.len() % 64);
            prices.resize(prices.len() + alike.len(), (price(&alike[0]), bits));
        }
        let bids: Vec<_> = group.iter().map(|bid| (&supply.round.bids[*bid], &room[*bid])).collect();
        let most = (STARTS_IN_A_GROUP / group.len()).clamp(FEWEST_STARTS, MOST_STARTS);

        let chained = chained(supply, &lots, bids.iter().map(|(bid, _)| bid.turnaround).max().unwrap_or(0));
        let lots = lots.iter().map(|lot| supply.lots[*lot]).collect();
        let bits = |word: &[Vec<usize>]| word.iter().rev().fold(0, |bits, it| bits << 1 | u64::from(!it.is_empty()));
        let in_a_chain = chained.chunks(64).map(bits).collect();
        let mut field = Self { lots, chained, in_a_chain, prices, entrants: Vec::new() };
        let mut sets = BTreeMap::new();
        // Equal sets share their memory, and so stay in the cache.
        let mut distinct = HashSet::<Arc<[(usize, Line)]>>::new();
        for (&number, starts) in group.iter().zip(starts::choose(&bids, most, small)) {
            let (bid, pool) = (&supply.round.bids[number], supply.pool_of[number]);
            let slot = |start: i64| {
                let blocks = supply.pools[pool].iter().filter(|block| block.takes(bid, start));
                let takes_all = blocks.clone().count() == supply.pools[pool].len();
                let able = sets
                    .entry((pool, (!takes_all).then_some((start, bid.duration, bid.turnaround))))
                    .or_insert_with(|| {
                        let mut set = vec![Line::default(); field.lines()];
                        let members = blocks.flat_map(|block| &block.lots).map(|lot| places[*lot as usize]);
                        members.for_each(|lot| set.as_flattened_mut()[lot / 64] |= 1 << (lot % 64));
                        let set: Arc<[_]> = set.into_iter().enumerate().filter(|(_, line)| *line != [0; _]).collect();
                        distinct.get(&set).cloned().unwrap_or_else(|| {
                            distinct.insert(set.clone());
                            set
                        })
                    });
                let slot = Slot { start, able: able.clone(), floor: 0 };
                let alone = field.cheapest(bid, &slot.able, Value::MAX, |_, able| Some(*able), &mut Vec::new());
                Slot { floor: alone.expect("starts are chosen where the bid fits"), ..slot }
            };
            let mut slots: Vec<_> = starts.into_iter().map(slot).collect();
            slots.sort_by_key(|slot| (slot.floor, slot.start));
            field.entrants.push(Entrant { bid, slots });
        }
        field
    }

    pub(crate) fn lines(&self) -> usize {
        self.lots.len().div_ceil(LINE_LOTS)
    }

    /// The further lots that are busy while these are, as words and bits.
    pub(crate) fn chained_to(&self, taken: &[(usize, u64)]) -> impl Iterator<Item = (usize, u64)> {
        let lots = taken.iter().flat_map(|(word, bits)| each_bit(*word, bits & self.in_a_chain[*word]));
        lots.flat_map(|lot| &self.chained[lot]).map(|lot| (lot / 64, 1 << (lot % 64)))
    }

    pub(crate) fn cost(&self, lot: usize, bid: &Bid) -> Value {
        (Value::from(self.prices[lot].0) * Value::from(bid.duration)).min(UNAFFORDABLE)
    }

    /// The cost of the cheapest free lots, if there are enough for no more than `limit`. They are put in `taken`, as
    /// words and bits. `free` says which of a line's lots are, and may answer None for none.
    #[inline]
    pub(crate) fn cheapest(
        &self,
        bid: &Bid,
        able: &[(usize, Line)],
        limit: Value,
        free: impl Fn(usize, &Line) -> Option<Line>,
        taken: &mut Vec<(usize, u64)>,
    ) -> Option<Value> {
        taken.clear();
        let (mut missing, mut total) = (bid.count, 0);
        for (line, able) in able {
            let Some(words) = free(*line, able) else { continue };
            for (word, mut bits) in (line * LINE_WORDS..).zip(words) {
                while let Some(lot) = each_bit(word, bits).next() {
                    let cost = self.cost(lot, bid);
                    if total + cost * Value::from(missing) > limit {
                        return None;
                    }
                    let alike = bits & self.prices[lot].1;
                    let count = alike.count_ones();
                    if count >= missing {
                        taken.push((word, lowest_bits(alike, missing)));
                        return Some(total + cost * Value::from(missing));
                    }
                    taken.push((word, alike));
                    (total, missing, bits) = (total + cost * Value::from(count), missing - count, bits & !alike);
                }
            }
        }
        None
    }
}
