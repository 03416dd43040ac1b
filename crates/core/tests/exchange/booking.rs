//! Which nodes a lease gets at what price, and what changing it does to that.

use crate::site::{HOUR, Site, at, body, refused};
use rackshare_core::request::PoolPrice;
use rackshare_core::{Credits, Lot, Sale};
use serde_json::json;

#[test]
fn own_and_free_nodes_come_first_and_then_the_cheapest() {
    let mut site = Site::new(&["a", "b", "c", ""]);
    site.offer("a", "dear", json!({})).unwrap();
    site.offer("b", "cheap", json!({"price": "2"})).unwrap();
    for (count, nodes, cost) in [(2, "n3 n4", "0"), (3, "n2 n3 n4", "2"), (4, "n1 n2 n3 n4", "7")] {
        assert_eq!(site.book("c", "x", count, (1, 2), json!({})).unwrap(), nodes);
        assert_eq!(site.cost("x"), cost);
        site.end("c", "x");
    }
    site.book("c", "x", 4, (1, 2), json!({})).unwrap();
    site.update("c", "x", json!({"nodes": 3})).unwrap();
    assert_eq!([site.nodes("x"), site.funds("c")], ["n2 n3 n4", "100/2"], "the dearest goes first");
    refused(site.book("d", "y", 1, (1, 2), json!({"max_cost": "4"})), "it would cost 5");
}

#[test]
fn a_lease_makes_way_only_within_its_offer() {
    let mut site = Site::new(&["a", "a", "b"]);
    site.offer("a", "cheap", json!({"price": "1"})).unwrap();
    site.offer("b", "dear", json!({})).unwrap();
    assert_eq!(site.book("c", "x", 1, (1, 2), json!({})).unwrap(), "n1");
    site.book("a", "own", 1, (1, 2), json!({"nodes": [{"names": ["n1"]}]})).unwrap();
    assert_eq!([site.nodes("x"), site.cost("x")], ["n2", "1"]);
    refused(site.book("a", "more", 1, (1, 2), json!({"nodes": [{"names": ["n2"]}]})), "n2 is taken");

    // Nor does one that costs nothing make way onto a node that has a price.
    site.book("b", "home", 1, (5, 6), json!({})).unwrap();
    refused(site.book("d", "y", 1, (5, 6), json!({"nodes": [{"names": ["n3"]}]})), "n3 is taken");
}

#[test]
fn lm3_money_moves_in_the_leases_transaction() {
    let mut site = Site::new(&["a"]);
    site.offer("a", "o", json!({})).unwrap();
    site.book("b", "x", 1, (1, 2), json!({})).unwrap();
    site.ok("site", |txn, actor| {
        txn.update_policy(actor, None, &body(json!({}), json!({"set": {"max_node_hours": 4}})))
    });
    let entries = site.entries.len();
    refused(site.update("b", "x", json!({"end": at(6 * HOUR)})), "max_node_hours");
    assert_eq!((site.funds("b"), site.entries.len()), ("100/5".into(), entries));
}

#[test]
fn added_time_and_nodes_are_at_todays_price_and_the_rest_keeps_its_own() {
    let mut site = Site::new(&["a", "a"]);
    site.offer("a", "o", json!({"price": "2", "end": at(30 * HOUR), "longest_s": 20 * HOUR})).unwrap();
    site.book("b", "x", 1, (0, 2), json!({})).unwrap();
    site.ok("a", |txn, actor| txn.update_offer(actor, "o", &body(json!({}), json!({"price": "6"}))));
    site.wait_until(HOUR);
    refused(site.update("b", "x", json!({"end": at(3 * HOUR)})), "--max-price 6");
    site.update("b", "x", json!({"end": at(3 * HOUR), "max_price": "6"})).unwrap();
    assert_eq!(site.cost("x"), "10");
    site.update("b", "x", json!({"nodes": 2})).unwrap();
    assert_eq!(site.cost("x"), "22");
    refused(site.update("b", "x", json!({"end": at(12 * HOUR)})), "that takes 108 credits, and b has 78");
    refused(site.update("b", "x", json!({"end": at(22 * HOUR)})), "at most 20h");
    site.update("b", "x", json!({"end": at(2 * HOUR)})).unwrap();
    site.wait_until(3 * HOUR);
    assert_eq!([site.funds("a"), site.funds("b")], ["110/0", "90/0"]);

    site.book("c", "y", 1, (28, 29), json!({"max_price": "6"})).unwrap();
    refused(site.update("c", "y", json!({"end": at(31 * HOUR)})), &format!("latest possible end is {}", at(30 * HOUR)));
    site.update("c", "y", json!({"start": at(10 * HOUR), "end": at(12 * HOUR)})).unwrap();
    assert_eq!(site.funds("c"), "100/12");
}

#[test]
fn a_dynamic_price_follows_each_hour_and_stays_once_booked() {
    let mut site = Site::new(&["a"; 4]);
    site.market("spot", "dynamic", json!({"min_price": "2", "max_price": "10"}));
    site.offer("a", "o", json!({"market": "spot", "price": "1"})).unwrap();
    site.book("b", "first", 2, (1, 2), json!({})).unwrap();
    site.book("c", "half", 1, (2, 3), json!({"start": at(2 * HOUR + HOUR / 2)})).unwrap();
    refused(site.book("d", "across", 1, (0, 4), json!({})), "--max-price 6");
    site.book("d", "across", 1, (0, 4), json!({"max_price": "6"})).unwrap();
    assert_eq!(["first", "half", "across"].map(|lease| site.cost(lease)), ["4", "1", "12.96"]);
    site.end("b", "first");
    site.wait_until(4 * HOUR);
    assert_eq!([site.funds("a"), site.funds("d")], ["113.96/0", "87.04/0"]);
}

#[test]
fn the_pool_can_have_a_price() {
    let mut site = Site::new(&["", ""]);
    let free = json!({"max_price": null});
    let price = |site: &mut Site, price| {
        site.ok("site", |txn, actor| txn.set_pool_price(actor, &PoolPrice { price: Credits::whole(price) }))
    };
    site.book("a", "before", 1, (0, 1), free.clone()).unwrap();
    price(&mut site, 3);
    refused(site.book("b", "x", 1, (0, 1), free.clone()), "--max-price 3");
    site.book("b", "x", 1, (0, 1), json!({})).unwrap();
    refused(site.update("a", "before", json!({"end": at(2 * HOUR)})), "--max-price 3");
    site.update("a", "before", json!({"end": at(2 * HOUR), "max_price": "3"})).unwrap();
    price(&mut site, 0);
    site.book("c", "after", 1, (1, 2), free).unwrap();
    site.wait_until(2 * HOUR);
    assert_eq!(["site", "a", "b", "c"].map(|it| site.funds(it)), ["6/0", "97/0", "97/0", "100/0"]);
}

#[test]
fn a_market_caps_one_projects_share() {
    let mut site = Site::new(&["a"; 4]);
    site.market("fair", "posted", json!({"max_share": 50}));
    site.offer("a", "o", json!({"market": "fair"})).unwrap();
    refused(site.book("b", "x", 3, (1, 2), json!({})), "its share is 2");
    site.book("b", "x", 2, (1, 2), json!({})).unwrap();
    site.book("b", "later", 1, (2, 3), json!({})).unwrap();
    refused(site.update("b", "later", json!({"start": at(HOUR)})), "its share is 2");
    site.book("c", "y", 2, (1, 2), json!({})).unwrap();
}

#[test]
fn an_award_costs_exactly_its_amounts_and_an_auction_sells_no_other_way() {
    let mut site = Site::new(&["a", "a"]);
    site.market("sale", "auction", json!({}));
    site.offer("a", "o", json!({"market": "sale", "price": "0.1"})).unwrap();
    refused(site.book("b", "x", 1, (1, 2), json!({})), "0 free");
    let stock = site.state.stock(site.state.markets.find("sale").unwrap().id, at(0)..at(9 * HOUR));
    let lots = stock.iter().zip([3_333_333, 3_666_667]).map(|(it, amount)| Lot {
        node: it.node,
        offer: it.offer.id,
        amount: Credits(amount),
    });
    let (project, max_price) = (site.state.projects.find("b").unwrap().id, Credits::whole(1));
    let sale = Sale {
        turnaround_s: 0,
        project,
        name: "won",
        start: at(HOUR),
        end: at(8 * HOUR),
        filter: None,
        boot: None,
        max_price,
        recallable: false,
        attest: false,
        lots: lots.collect(),
    };
    site.ok("site", |txn, _| txn.award(&sale));
    refused(site.run("site", |txn, _| txn.award(&sale)), "no longer for sale");
    refused(site.update("b", "won", json!({"end": at(9 * HOUR)})), "not for sale");
    assert_eq!(site.funds("b"), "100/7");
    site.wait_until(8 * HOUR);
    assert_eq!([site.funds("a"), site.funds("b")], ["107/0", "93/0"]);
}
