//! Seeded rounds with few and close prices, so that ties are common.

use super::{HOUR, brute, large_rule};
use rackshare_clearing::{Award, Bid, Effort, Loss, Round, Stretch, Verdict};
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};

const HOURS: i64 = 8;
const HIGHEST_PRICE: i64 = 9;

fn stretches(random: &mut StdRng) -> Vec<Stretch> {
    let (mut stretches, mut hour) = (Vec::new(), 0);
    while hour < HOURS {
        let end = hour + random.random_range(1..=HOURS);
        if random.random_bool(0.85) {
            let (least_price, offer) = (random.random_range(0..4), random.random_range(0..3));
            let clear_until = (end + random.random_range(0..4)) * HOUR;
            stretches.push(Stretch { start: hour * HOUR, end: end * HOUR, clear_until, least_price, offer });
        }
        hour = end;
    }
    stretches
}

fn draw(seed: u64, most_nodes: u32, most_bids: usize) -> (Round, Vec<i64>) {
    let random = &mut StdRng::seed_from_u64(seed);
    let count = random.random_range(most_nodes.div_ceil(3)..=most_nodes);
    let kinds: Vec<_> = (0..random.random_range(1..=count)).map(|_| stretches(random)).collect();
    let nodes = (0..count).map(|_| kinds[random.random_range(0..kinds.len())].clone()).collect();
    let mut sets = vec![vec![0, 1, 2], vec![0, 1], (0..count).collect()];
    sets.extend((0..2).map(|_| (0..count).filter(|_| random.random_bool(0.6)).collect::<Vec<_>>()));
    let bids = random.random_range(most_bids / 2..=most_bids);
    let bid = |_| {
        let (start, duration) = (random.random_range(0..4) * HOUR, random.random_range(1..=3) * HOUR);
        let bid = Bid {
            count: random.random_range(1..=count.div_ceil(2)),
            nodes: random.random_range(2..5),
            offers: usize::from(random.random_bool(0.2)),
            start,
            end: start + duration + random.random_range(-3..4).max(0) * HOUR,
            duration,
            turnaround: random.random_range(-3..3).max(0) * HOUR,
        };
        (bid, random.random_range(0..=HIGHEST_PRICE))
    };
    let (bids, prices) = (0..bids).map(bid).unzip();
    (Round { nodes, sets, bids }, prices)
}

fn winners<'a>(round: &'a Round, verdicts: &'a [Verdict]) -> impl Iterator<Item = (usize, &'a Bid, &'a Award)> {
    verdicts.iter().enumerate().filter_map(|(number, verdict)| match verdict {
        Verdict::Won(award) => Some((number, &round.bids[number], award)),
        Verdict::Lost(_) => None,
    })
}

fn least(round: &Round, bid: &Bid, award: &Award) -> i64 {
    award.shares.iter().map(|share| brute::cost(round, bid, share.node, award.start).expect("it is on offer")).sum()
}

fn check_sound(round: &Round, prices: &[i64], verdicts: &[Verdict]) {
    let mut sold = Vec::new();
    for (number, bid, award) in winners(round, verdicts) {
        assert!(
            award.shares.len() == bid.count as usize && (bid.start..=bid.end - bid.duration).contains(&award.start)
        );
        assert!((least(round, bid, award)..=brute::value(bid, prices[number])).contains(&award.payment));
        assert_eq!(award.shares.iter().map(|share| share.amount).sum::<i64>(), award.payment);
        for share in &award.shares {
            let stretch = round.nodes[share.node as usize].iter().find(|stretch| award.start < stretch.end).unwrap();
            assert!(share.offer == stretch.offer && share.amount >= stretch.least_price * bid.duration / HOUR);
            sold.push((share.node, award.start, award.start + bid.duration + bid.turnaround));
        }
    }
    sold.sort_unstable();
    assert!(sold.windows(2).all(|pair| pair[0].0 != pair[1].0 || pair[0].2 <= pair[1].1), "sold twice");
}

/// Tries every price for one bid. It must win from one price on, and always pay the same, which is no more than that
/// price and no less than the one below. Then no price serves it better than its value, whatever that is.
fn check_truthful(round: &Round, prices: &[i64], number: usize, effort: Effort) {
    let (bid, mut prices) = (&round.bids[number], prices.to_vec());
    let mut verdict_at = |price| {
        prices[number] = price;
        let mut verdicts = round.clear(&prices, effort);
        check_sound(round, &prices, &verdicts);
        verdicts.swap_remove(number)
    };
    let (mut paid, mut told) = (None, None);
    for price in 0..=HIGHEST_PRICE + 1 {
        match verdict_at(price) {
            Verdict::Won(award) if paid.is_none() => {
                assert_eq!(told.unwrap_or(0), price, "the price that would have won");
                assert!(award.payment >= brute::value(bid, price - 1));
                paid = Some(award.payment);
            }
            Verdict::Won(award) => assert_eq!(paid, Some(award.payment), "its own price moved its payment"),
            Verdict::Lost(Loss::TooFewNodes { offered }) => return assert!(offered < bid.count && price == 0),
            Verdict::Lost(Loss::Outbid { winning_price } | Loss::BelowLeastPrice { winning_price }) => {
                assert!(paid.is_none(), "it won with less");
                assert!(price < winning_price && *told.get_or_insert(winning_price) == winning_price);
            }
        }
    }
    if let (None, Some(price)) = (paid, told) {
        assert!(matches!((verdict_at(price - 1), verdict_at(price)), (Verdict::Lost(_), Verdict::Won(_))));
    }
}

/// Names the seed of a round that fails.
struct Seed(u64);

impl Drop for Seed {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("the seed was {}", self.0);
        }
    }
}

fn check_rule(rounds: u64, most_nodes: u32, most_bids: usize, effort: Effort) {
    for seed in (0..rounds).map(Seed) {
        let (round, prices) = draw(seed.0, most_nodes, most_bids);
        for number in [0, prices.len() / 2, prices.len() - 1] {
            check_truthful(&round, &prices, number, effort);
        }
    }
}

#[test]
fn vcg_over_all_arrangements_is_sound_and_truthful() {
    check_rule(1500, 5, 7, Effort::default());
}

#[test]
fn vcg_over_a_few_orders_is_sound_and_truthful() {
    check_rule(60, 5, 9, Effort { work: 0, ..Effort::default() });
    check_rule(30, 6, 9, Effort { work: 20_000, ..Effort::default() });
    check_rule(20, 8, 16, Effort { work: 100_000, ..Effort::default() });
    check_rule(3, 200, 8, Effort { work: 20_000, ..Effort::default() });
}

#[test]
fn the_large_rule_is_sound_and_truthful() {
    check_rule(1500, 6, 14, large_rule());
    check_rule(20, 40, 150, large_rule());
    check_rule(1, 1600, 20, large_rule());
}

#[test]
fn small_groups_equal_brute_force() {
    for seed in (0..400).map(Seed) {
        let (round, prices) = draw(seed.0, 4, 6);
        let verdicts = round.clear(&prices, Effort::default());
        let bids: Vec<_> = round.bids.iter().copied().zip(prices.iter().copied()).collect();
        let best = brute::welfare(&round, &bids, &mut Vec::new());
        let gain = |(number, bid, award)| brute::value(bid, prices[number]) - least(&round, bid, award);
        assert_eq!(winners(&round, &verdicts).map(gain).sum::<i64>(), best);
        for (number, bid, award) in winners(&round, &verdicts) {
            let others = [&bids[..number], &bids[number + 1..]].concat();
            let added = best - brute::welfare(&round, &others, &mut Vec::new());
            assert_eq!(award.payment, brute::value(bid, prices[number]) - added);
        }
    }
}

#[test]
fn threads_do_not_change_the_result() {
    let (round, prices) = draw(1, 12, 1200);
    let verdicts = round.clear(&prices, Effort { threads: 3, ..Effort::default() });
    check_sound(&round, &prices, &verdicts);
    assert_eq!(verdicts, round.clear(&prices, Effort::default()));
}
