//! What a winner pays above the least prices stays owed for whatever it gives up by choice.

use crate::hall::{Hall, at, bid, offer};
use rackshare_core::Credits;
use rackshare_core::request::*;

/// The lease `x` of a has n1 for ten hours at 19, of which 9 are for the one hour that b wanted.
fn padded(offer: &NewOffer) -> Hall {
    let mut hall = Hall::new(2);
    hall.offer(offer);
    hall.bid("a", &NewBid { end: Some(at(20)), recallable: true, ..bid("x", 1, 2) }).unwrap();
    hall.bid("b", &NewBid { recallable: true, ..bid("rival", 1, 10) }).unwrap();
    hall.clear();
    hall.assert_won("x", &["n1"], 19);
    hall
}

fn shorten(hall: &mut Hall) {
    let update = LeaseUpdate { end: Some(at(11)), ..LeaseUpdate::default() };
    hall.run(Some("a"), |txn, actor| txn.update_lease(actor, "x", &update)).unwrap();
}

fn end(hall: &mut Hall) {
    hall.run(Some("a"), |txn, actor| txn.end_lease(actor, "x")).unwrap();
}

/// What a has paid or still holds, and what the seller has had.
fn totals(hall: &Hall) -> [String; 2] {
    let available = |name| hall.state.available(hall.state.projects.find(name).unwrap().id);
    [Credits::whole(100) - available("a"), available("seller") - Credits::whole(100)].map(|sum| sum.to_string())
}

#[test]
fn a_padded_bid_that_is_shortened_pays_the_rivals_price_for_the_contested_hour() {
    let mut hall = padded(&offer("n1", 1));
    shorten(&mut hall);
    assert_eq!(totals(&hall), ["10", "8.1"]);
    end(&mut hall);
    assert_eq!(totals(&hall), ["9", "9"]);
}

#[test]
fn the_offers_fee_is_on_the_least_price_alone() {
    let mut hall = padded(&NewOffer { cancel_fee: Some(50), cancel_notice_s: Some(12 * 3600), ..offer("n1", 1) });
    end(&mut hall);
    assert_eq!(totals(&hall), ["10", "10"], "the premium, and half of the two hours within the notice");
}

#[test]
fn a_node_that_is_given_back_refunds_its_least_price() {
    let mut hall = Hall::new(2);
    ["n1", "n2"].into_iter().for_each(|node| hall.offer(&offer(node, 1)));
    hall.bid("a", &bid("x", 2, 6)).unwrap();
    hall.bid("b", &bid("rival", 1, 8)).unwrap();
    hall.clear();
    let update = LeaseUpdate { nodes: Some(1), ..LeaseUpdate::default() };
    hall.run(Some("a"), |txn, actor| txn.update_lease(actor, "x", &update)).unwrap();
    assert_eq!(totals(&hall), ["8", "3.5"]);
}

#[test]
fn a_replacement_neither_doubles_the_premium_nor_sheds_it() {
    let mut hall = padded(&offer("n1", 1));
    hall.offer(&offer("n2", 1));
    hall.run(Some("a"), |txn, actor| txn.replace_node(actor, "x", "n1")).unwrap();
    assert_eq!(totals(&hall), ["19", "0"]);
    end(&mut hall);
    assert_eq!(totals(&hall), ["9", "9"]);
}

#[test]
fn a_recall_refunds_the_premium_too() {
    let mut hall = padded(&NewOffer { recall_notice_s: Some(1800), ..offer("n1", 1) });
    hall.run(Some("seller"), |txn, actor| txn.recall(actor, "n1", &Recall::default()).map(drop)).unwrap();
    hall.wait_until(21);
    assert_eq!(totals(&hall), ["0", "0"]);
}

#[test]
fn a_lease_whose_node_is_lost_ends_for_nothing() {
    let mut hall = padded(&offer("n1", 1));
    let request = NewMaintenance { nodes: vec!["n1".into()], reason: "fan".into(), ..NewMaintenance::default() };
    hall.run(None, |txn, actor| txn.plan_maintenance(actor, &request).map(drop)).unwrap();
    end(&mut hall);
    assert_eq!(totals(&hall), ["0", "0"]);
}
