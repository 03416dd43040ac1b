use super::{CREDIT, HOUR, large_rule};
use rackshare_clearing::{Bid, Effort, Loss, Round, Stretch, Verdict};

fn stretch(start: i64, end: i64, price: i64) -> Stretch {
    Stretch { start: start * HOUR, end: end * HOUR, clear_until: 99 * HOUR, least_price: price * CREDIT, offer: 0 }
}

fn first_hour(count: u32) -> Bid {
    Bid { count, nodes: 0, offers: 1, start: 0, end: HOUR, duration: HOUR, turnaround: 0 }
}

fn clear(nodes: Vec<Vec<Stretch>>, bids: &[(Bid, i64)], effort: Effort) -> Vec<Verdict> {
    let sets = vec![(0..).take(nodes.len()).collect(), vec![0]];
    let prices: Vec<_> = bids.iter().map(|(_, price)| price * CREDIT).collect();
    Round { nodes, sets, bids: bids.iter().map(|(bid, _)| *bid).collect() }.clear(&prices, effort)
}

/// For one hour, from least prices and each bid's count and price.
fn verdicts(least: &[i64], bids: &[(u32, i64)], effort: Effort) -> Vec<Verdict> {
    let bids: Vec<_> = bids.iter().map(|(count, price)| (first_hour(*count), *price)).collect();
    clear(least.iter().map(|price| vec![stretch(0, 1, *price)]).collect(), &bids, effort)
}

fn payments(verdicts: &[Verdict]) -> Vec<Option<i64>> {
    let paid = |verdict: &Verdict| match verdict {
        Verdict::Won(award) => {
            assert_eq!(award.payment % CREDIT, 0);
            Some(award.payment / CREDIT)
        }
        Verdict::Lost(_) => None,
    };
    verdicts.iter().map(paid).collect()
}

#[test]
fn the_highest_of_three_pays_the_second_price() {
    for effort in [Effort::default(), large_rule()] {
        let verdicts = verdicts(&[2], &[(1, 10), (1, 7), (1, 3)], effort);
        assert_eq!(payments(&verdicts), [Some(7), None, None]);
        assert_eq!(verdicts[2], Verdict::Lost(Loss::Outbid { winning_price: 10 * CREDIT + 1 }));
    }
}

#[test]
fn two_single_bids_beat_one_for_both_nodes() {
    assert_eq!(payments(&verdicts(&[1, 1], &[(2, 6), (1, 8), (1, 5)], Effort::default())), [None, Some(7), Some(4)]);
}

#[test]
fn one_bid_for_both_nodes_beats_a_higher_single_one() {
    assert_eq!(payments(&verdicts(&[1, 1], &[(2, 6), (1, 8)], Effort::default())), [Some(9), None]);
}

#[test]
fn the_earlier_bid_wins_a_tie_and_the_least_price_is_enough() {
    for effort in [Effort::default(), large_rule()] {
        assert_eq!(payments(&verdicts(&[2], &[(1, 5), (1, 5)], effort)), [Some(5), None]);
        assert_eq!(payments(&verdicts(&[2], &[(1, 2)], effort)), [Some(2)]);
        assert_eq!(payments(&verdicts(&[0], &[(1, 0)], effort)), [Some(0)]);
    }
}

#[test]
fn a_cheap_node_goes_for_the_least_price_of_the_next_one() {
    for effort in [Effort::default(), large_rule()] {
        assert_eq!(payments(&verdicts(&[1, 4], &[(1, 9), (1, 8)], effort)), [Some(4), Some(4)]);
    }
}

#[test]
fn a_loser_learns_why() {
    let verdicts = verdicts(&[2, 4], &[(3, 50), (2, 2)], Effort::default());
    assert_eq!(verdicts[0], Verdict::Lost(Loss::TooFewNodes { offered: 2 }));
    assert_eq!(verdicts[1], Verdict::Lost(Loss::BelowLeastPrice { winning_price: 3 * CREDIT }));
}

#[test]
fn a_duration_goes_to_the_cheap_hours_of_its_window() {
    let bid = Bid { end: 9 * HOUR, duration: 2 * HOUR, ..first_hour(1) };
    for effort in [Effort::default(), large_rule()] {
        let verdicts = clear(vec![vec![stretch(0, 4, 5), stretch(4, 6, 1), stretch(6, 9, 7)]], &[(bid, 9)], effort);
        let Verdict::Won(award) = &verdicts[0] else { panic!("{verdicts:?}") };
        assert_eq!((award.start, award.payment), (4 * HOUR, 2 * CREDIT));
    }
}

#[test]
fn durations_queue_up_behind_each_others_turnarounds() {
    let bid = Bid { end: 50 * HOUR, turnaround: 300, ..first_hour(1) };
    for (bids, effort) in [(9, Effort::default()), (40, large_rule())] {
        let verdicts = clear(vec![vec![stretch(0, 50, 1)]], &vec![(bid, 2); bids], effort);
        assert_eq!(payments(&verdicts), vec![Some(1); bids]);
    }
}

#[test]
fn a_turnaround_may_overhang_an_offer_and_then_keeps_others_off_the_next() {
    let first = Bid { turnaround: 300, ..first_hour(1) };
    let bids = [(first, 5), (Bid { start: HOUR, end: 2 * HOUR, ..first }, 3)];
    for effort in [Effort::default(), large_rule()] {
        assert_eq!(payments(&clear(vec![vec![stretch(0, 1, 1), stretch(1, 2, 2)]], &bids, effort)), [Some(2), None]);
    }
}

#[test]
fn sixteen_bids_get_vcg_and_seventeen_the_monotone_rule_unless_they_are_apart() {
    let winner = |last: Bid| {
        let mut bids = vec![(first_hour(2), 6), (first_hour(1), 8)];
        bids.extend([(first_hour(2), 1); 14].into_iter().chain([(last, 1)]));
        payments(&clear(vec![vec![stretch(0, 2, 1)]; 2], &bids, Effort::default())).iter().position(Option::is_some)
    };
    assert_eq!(winner(Bid { start: HOUR, end: 2 * HOUR, ..first_hour(2) }), Some(0));
    assert_eq!(winner(first_hour(2)), Some(1));
}

#[test]
fn the_largest_amounts_do_not_overflow() {
    let century = 100 * 8766 * HOUR;
    let node = |least_price| vec![Stretch { start: 0, end: century, clear_until: century, least_price, offer: 0 }];
    let bids =
        vec![Bid { end: century, duration: century, ..first_hour(2) }, Bid { end: 1, duration: 1, ..first_hour(1) }];
    let round = Round { nodes: vec![node(1), node(i64::MAX)], sets: vec![vec![0, 1], vec![0]], bids };
    for effort in [Effort::default(), large_rule()] {
        let verdicts = round.clear(&[i64::MAX / century, i64::MAX], effort);
        assert!(matches!(verdicts[..], [Verdict::Lost(Loss::BelowLeastPrice { .. }), Verdict::Won(_)]), "{verdicts:?}");
    }
}

#[test]
fn a_tiny_bid_among_very_many_stretches_wins() {
    let nightly =
        (0..5 * 365).map(|day| Stretch { clear_until: (day + 1) * 24 * HOUR, ..stretch(day * 24, day * 24 + 8, 0) });
    let bid = Bid { end: 5 * 365 * 24 * HOUR, duration: 1, ..first_hour(1) };
    for effort in [Effort::default(), large_rule()] {
        assert_eq!(payments(&clear(vec![nightly.clone().collect(); 40], &[(bid, 1)], effort)), [Some(0)]);
    }
}

#[test]
fn beyond_64_nodes_a_bid_still_waits_for_the_cheap_ones() {
    let nodes = [1, 100].into_iter().flat_map(|price| vec![vec![stretch(0, 10, price)]; 40]).collect();
    let bid = Bid { end: 10 * HOUR, ..first_hour(40) };
    assert_eq!(payments(&clear(nodes, &[(bid, 5); 2], Effort::default())), [Some(40); 2]);
}
