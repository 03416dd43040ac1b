//! Auctions on simulated nodes, through the command line.

#[path = "../common/mod.rs"]
mod common;

use common::session::Session;
use common::{Site, User, eventually};
use rustix::process::Signal;
use serde_json::{Value, json};

const HOUR: &str = "--start 2090-01-01T09:00:00Z --end 2090-01-01T10:00:00Z";

/// The auction `m`, with all nodes of the project `seller` on offer, and three bidders with 100 credits each.
fn auction(nodes: usize, market: &str, offer: &str) -> (Site, User, [User; 3]) {
    let site = Site::empty();
    let (seller, bidders) = (site.project("seller"), ["a", "b", "c"].map(|name| site.project(name)));
    let rows: String = (1..=nodes).map(|n| format!("n{n},seller,sim://,52:54:00:00:00:{n:02x},sw1,p{n},8\n")).collect();
    site.write("nodes.csv", format!("name,owner,bmc,mac,switch,port,cpus\n{rows}"));
    site.ok("switch add sw1 sim://");
    site.ok("node import nodes.csv");
    site.ok(&format!("market create m --rule auction {market}"));
    ["a", "b", "c"].into_iter().for_each(|name| drop(site.ok(&format!("credit grant {name} 100"))));
    seller.ok(&format!("offer create spare --market m --filter cpus>0 {offer}"));
    (site, seller, bidders)
}

/// Each bid is a count and a price, and is by the next bidder. It gives what each pays, if it wins.
fn clear(site: &Site, bidders: &[User], bids: &[(u32, u32)]) -> Vec<Value> {
    for (bidder, (count, price)) in bidders.iter().zip(bids) {
        let bid = bidder.json(&format!("bid create x --market m --nodes {count} {HOUR} --price {price}"));
        assert_eq!(bid["state"], "open");
        assert_eq!(bidder.json("credit balance")["held"], (count * price).to_string());
    }
    site.ok("market clear m");
    site.assert_sound();
    let cost = |bidder: &User| {
        let bid = bidder.json("bid show x");
        assert_eq!(bid["state"], if bid["cost"].is_null() { "lost" } else { "won" });
        assert_eq!(bidder.json("credit balance")["held"], bid["cost"].as_str().unwrap_or("0"));
        if let Some(lease) = bid["lease"].as_str() {
            assert_eq!(bidder.json(&format!("lease show {lease}"))["cost"], bid["cost"]);
        }
        bid["cost"].clone()
    };
    bidders[..bids.len()].iter().map(cost).collect()
}

#[test]
fn the_highest_of_three_pays_the_second_price() {
    let (site, seller, bidders) = auction(1, "", &format!("{HOUR} --price 2"));
    assert_eq!(clear(&site, &bidders, &[(1, 10), (1, 7), (1, 3)]), [json!("7"), Value::Null, Value::Null]);
    assert_eq!(bidders[2].json("bid show x")["winning_price"], "10.000001");
    assert!(bidders[2].ok("bid show x").contains("it was outbid; 10.000001 would have won"));
    assert_eq!(seller.json("contract list")[0]["cost"], "7");
    let period = "--from 2090-01-01T09:00:00Z --to 2090-01-01T10:00:00Z";
    assert!(bidders[2].json(&format!("market prices m {period}")).to_string().contains("\"7\""));
    assert_eq!(bidders[2].json(&format!("market depth m {period}"))["supply"], json!([]));
    bidders[0].refused("bid withdraw x", "rackshare lease end x");
}

#[test]
fn two_single_bids_beat_one_for_both_nodes() {
    let (site, _, bidders) = auction(2, "", &format!("{HOUR} --price 1"));
    assert_eq!(clear(&site, &bidders, &[(2, 6), (1, 8), (1, 5)]), [Value::Null, json!("7"), json!("4")]);
}

#[test]
fn one_bid_for_both_nodes_beats_a_higher_single_one() {
    let (site, _, bidders) = auction(2, "", &format!("{HOUR} --price 1"));
    assert_eq!(clear(&site, &bidders, &[(2, 6), (1, 8)]), [json!("9"), Value::Null]);
}

#[test]
fn lm5_clearing_settles_every_bid() {
    let (site, seller, bidders) = auction(1, "", &format!("{HOUR} --price 1"));
    assert_eq!(clear(&site, &bidders, &[(1, 50), (1, 40), (1, 30)]), [json!("40"), Value::Null, Value::Null]);
    let balances = |field: &str| bidders.each_ref().map(|bidder| bidder.json("credit balance")[field].clone());
    assert_eq!(balances("available"), ["60", "100", "100"]);
    assert_eq!(balances("balance"), ["100"; 3]);
    assert_eq!(seller.json("credit balance")["balance"], "0");
}

#[test]
fn bids_are_sealed_and_can_be_withdrawn() {
    let (site, seller, [a, b, _]) = auction(1, "", &format!("{HOUR} --price 1"));
    a.ok(&format!("bid create secret --market m --nodes 1 {HOUR} --price 43.21"));
    for outsider in [&seller, &b] {
        assert_eq!(outsider.json("bid list"), json!([]));
        outsider.refused("bid withdraw secret", "there is no bid");
        for line in ["audit", "market show m", "offer list"] {
            let shown = outsider.json(line).to_string();
            assert!(!shown.contains("\"43.21") && !shown.contains("at 43.21") && !shown.contains("secret"), "{shown}");
        }
    }
    a.refused("market clear m", "operators");
    seller.refused(&format!("bid create own --market m --nodes 1 {HOUR} --price 0"), "its own offer");
    assert_eq!(a.json("bid withdraw secret")["state"], "withdrawn");
    assert_eq!(a.json("credit balance")["held"], "0");
    assert_eq!(site.json("market clear m")["won"], 0);
    site.assert_sound();
}

#[test]
fn a_regular_round_hands_a_winner_its_node_now_with_its_image() {
    let (site, _, [a, ..]) = auction(1, "--every 1s", "--start now --end +3h --price 2");
    site.add_image();
    a.ok("bid create now --market m --nodes 1 --for 1h --price 5 --image base");
    eventually("it has won", 60, || (a.json("bid show now")["state"] == "won").then_some(()));
    site.await_state("n1", "leased");
    assert_eq!(a.json("lease show now")["state"], "active");
    assert_eq!(a.json("volume list").as_array().unwrap().len(), 1);
    site.assert_sound();
}

#[test]
fn a_site_that_is_killed_in_a_round_finishes_it() {
    let (mut site, _, [mut a, ..]) =
        auction(12, "", "--start 2090-01-01T00:00:00Z --end 2090-01-02T00:00:00Z --price 0");
    // Sixteen of these keep a round busy for long enough to be caught in it, mostly.
    for n in 1..=16 {
        let window = "--start 2090-01-01T00:00:00Z --end 2090-01-01T03:00:00Z";
        a.ok(&format!("bid create x{n} --market m --nodes {} {window} --for {}m --price 1", 1 + n % 2, 60 + n));
    }
    let _clearing = Session::start(&mut site.command("market clear m"));
    let has_begun = |bid: Value| bid["clearing"] == true || bid["state"] != "open";
    eventually("the round has begun", 60, || has_begun(a.json("bid show x1")).then_some(()));
    site.end(Signal::KILL);
    site.start_again();
    site.follow(&mut a);
    eventually("the round is over", 120, || (a.json("bid show x1")["state"] != "open").then_some(()));
    assert!(a.json("bid list").as_array().unwrap().iter().all(|bid| bid["state"] == "won"));
    assert_eq!(a.json("lease list").as_array().unwrap().len(), 16);
    site.ok("lease create own --project seller --nodes 1 --start 2090-01-01T02:59:00Z --for 1m");
    site.assert_sound();
}
