use crate::hall::{Hall, assert_refused, at, bid, offer};
use rackshare_core::model::{Defeat, Limit, MarketRule};
use rackshare_core::request::*;
use rackshare_core::{Credits, Result};

fn book(hall: &mut Hall, project: &str, node: &str, hour: i64) -> Result<()> {
    let lease = NewLease {
        name: format!("{node}-{hour}"),
        start: Some(at(hour)),
        duration_s: Some(3600),
        nodes: vec![NodeGroup { names: vec![node.into()], ..NodeGroup::default() }],
        max_price: Some(Credits::whole(9)),
        ..NewLease::default()
    };
    hall.run(Some(project), |txn, actor| txn.create_lease(actor, &lease).map(drop))
}

/// A round has begun in which `high` is about to win n1 and `low` n2.
fn in_a_round() -> Hall {
    let mut hall = Hall::new(3);
    hall.offer(&offer("n1", 1));
    hall.offer(&offer("n2", 2));
    hall.bid("a", &NewBid { filter: Some("name = \"n1\"".into()), ..bid("high", 1, 10) }).unwrap();
    hall.bid("b", &bid("low", 1, 7)).unwrap();
    hall.begin();
    hall
}

fn take_out(hall: &mut Hall, node: &str) {
    let request = NewMaintenance { nodes: vec![node.into()], reason: "fan".into(), ..NewMaintenance::default() };
    hall.run(None, |txn, actor| txn.plan_maintenance(actor, &request).map(drop)).unwrap();
}

#[test]
fn a_round_freezes_its_bids_and_its_capacity_and_nothing_else() {
    let mut hall = in_a_round();
    let posted = NewMarket { name: "shop".into(), rule: MarketRule::Posted, settings: MarketUpdate::default() };
    hall.run(None, |txn, actor| txn.create_market(actor, &posted)).unwrap();
    hall.offer(&NewOffer { name: "also".into(), market: Some("shop".into()), ..offer("n1", 1) });
    let cleared = hall.work_out();
    assert_refused(book(&mut hall, "seller", "n1", 10), "being cleared");
    assert_refused(book(&mut hall, "c", "n1", 10), "being cleared");
    assert_refused(hall.run(Some("b"), |txn, actor| txn.withdraw_bid(actor, "low")), "being cleared");
    book(&mut hall, "seller", "n3", 10).unwrap();
    book(&mut hall, "c", "n1", 12).unwrap();
    hall.bid("c", &bid("late", 1, 50)).unwrap();
    hall.commit(&cleared, false).unwrap();
    hall.assert_won("high", &["n1"], 2);
    hall.assert_won("low", &["n2"], 2);
    assert_eq!(hall.fate("late"), None);

    let committed = hall.state.clone();
    hall.commit(&cleared, false).unwrap();
    assert!(hall.state == committed);
    hall.clear();
    hall.assert_lost("late", Defeat::TooFewNodes { offered: 0 });
}

#[test]
fn a_round_whose_node_is_lost_meanwhile_is_worked_out_again() {
    let mut hall = in_a_round();
    let stale = hall.work_out();
    take_out(&mut hall, "n2");
    assert_refused(hall.commit(&stale, false), "has changed");
    hall.commit(&hall.work_out(), false).unwrap();
    hall.assert_won("high", &["n1"], 7);
    hall.assert_lost("low", Defeat::Outbid { winning_price: Credits(10_000_001) });
}

#[test]
fn the_last_try_settles_every_bid_whatever_has_changed() {
    let mut hall = in_a_round();
    let stale = hall.work_out();
    take_out(&mut hall, "n2");
    hall.commit(&stale, true).unwrap();
    hall.assert_won("high", &["n1"], 2);
    hall.assert_lost("low", Defeat::Unavailable);
    assert_eq!(hall.held("b"), Credits::ZERO);
}

#[test]
fn a_winner_that_is_deleted_meanwhile_raises_nobodys_price() {
    let mut hall = in_a_round();
    let stale = hall.work_out();
    hall.run(None, |txn, actor| txn.delete_project(actor, "a", true)).unwrap();
    assert_refused(hall.commit(&stale, false), "has changed");
    hall.commit(&hall.work_out(), false).unwrap();
    hall.assert_won("low", &["n1"], 1);
}

#[test]
fn a_round_that_is_given_up_leaves_its_bids_open_and_nothing_frozen() {
    let mut hall = in_a_round();
    let market = hall.market();
    let abandoned = hall.run(None, |txn, _| {
        txn.abandon_round(market);
        Ok(())
    });
    abandoned.unwrap();
    book(&mut hall, "seller", "n2", 10).unwrap();
    hall.clear();
    hall.assert_won("high", &["n1"], 7);
}

#[test]
fn a_window_that_has_begun_is_sold_for_what_is_left() {
    let mut hall = Hall::new(1);
    hall.offer(&offer("n1", 2));
    hall.bid("a", &NewBid { end: Some(at(15)), ..bid("late", 1, 5) }).unwrap();
    hall.wait_until(12);
    hall.clear();
    hall.assert_won("late", &["n1"], 6);
}

#[test]
fn durations_fit_around_bookings_and_turnarounds() {
    let mut hall = Hall::new(1);
    hall.limit(Limit::Turnaround, 3600);
    hall.offer(&offer("n1", 1));
    book(&mut hall, "seller", "n1", 12).unwrap();
    for (project, price) in [("a", 5), ("b", 4), ("c", 3)] {
        hall.bid(project, &NewBid { end: Some(at(20)), duration_s: Some(7200), ..bid(project, 1, price) }).unwrap();
    }
    hall.clear();
    ["a", "b"].into_iter().for_each(|name| hall.assert_won(name, &["n1"], 6));
    let mut starts: Vec<_> = hall.state.leases.iter().map(|lease| lease.start).collect();
    starts.sort();
    assert_eq!(starts, [12, 14, 17].map(at));
}

#[test]
fn a_bid_for_all_of_an_offer_wins_unless_its_turnaround_meets_a_booking() {
    let mut hall = Hall::new(2);
    hall.limit(Limit::Turnaround, 3600);
    hall.offer(&offer("n1", 1));
    hall.offer(&offer("n2", 2));
    book(&mut hall, "seller", "n1", 20).unwrap();
    hall.bid("a", &NewBid { end: Some(at(20)), ..bid("all", 1, 5) }).unwrap();
    hall.clear();
    hall.assert_won("all", &["n2"], 20);
}

#[test]
fn regular_rounds_are_due_only_while_a_bid_waits() {
    let mut hall = Hall::new(1);
    hall.bid("a", &bid("waiting", 1, 5)).unwrap();
    assert_eq!(hall.state.next_round(), None);
    hall.wait_until(3);
    let every = MarketUpdate { every_s: Some(7200), ..MarketUpdate::default() };
    hall.run(None, |txn, actor| txn.update_market(actor, "m", &every)).unwrap();
    assert_eq!(hall.state.next_round(), Some((at(4), hall.market())));
    assert_refused(hall.run(None, |txn, actor| txn.delete_market(actor, "m")), "1 open bids");
    hall.clear();
    assert_eq!(hall.state.next_round(), None);
    hall.run(None, |txn, actor| txn.delete_market(actor, "m")).unwrap();
}

#[test]
fn a_round_that_was_broken_off_goes_before_one_that_is_asked_for() {
    for [frozen, asked] in [["m", "other"], ["other", "m"]] {
        let mut hall = Hall::new(1);
        let other = NewMarket { name: "other".into(), rule: MarketRule::Auction, settings: MarketUpdate::default() };
        let begun = hall.run(None, |txn, actor| {
            txn.create_market(actor, &other)?;
            let mut begin = |name| txn.ask_for_round(actor, name).map(|(id, _)| id).inspect(|id| txn.begin_round(*id));
            Ok((begin(frozen)?, begin(asked)?))
        });
        let (frozen, asked) = begun.unwrap();
        assert_eq!(hall.state.next_round(), Some((at(0), frozen)));
        assert_eq!(hall.state.auction(asked).frozen, None);
    }
}
