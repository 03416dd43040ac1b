use crate::hall::{Hall, assert_refused, at, bid, offer};
use rackshare_core::Credits;
use rackshare_core::facts::{Architecture, System};
use rackshare_core::model::{Defeat, Fate, Limit};
use rackshare_core::request::*;

#[test]
fn a_bid_holds_its_whole_value_until_it_is_withdrawn_or_expires() {
    let mut hall = Hall::new(1);
    hall.bid("a", &bid("one", 2, 30)).unwrap();
    assert_refused(hall.bid("a", &bid("two", 1, 41)), "40 available");
    assert_refused(hall.bid("a", &bid("one", 1, 1)), "exists already");
    hall.bid("a", &NewBid { end: Some(at(15)), duration_s: Some(7200), ..bid("two", 1, 20) }).unwrap();
    assert_eq!(hall.held("a"), Credits::whole(100));
    hall.run(Some("a"), |txn, actor| txn.withdraw_bid(actor, "one")).unwrap();
    hall.bid("a", &bid("one", 1, 1)).unwrap();
    hall.wait_until(13);
    assert_eq!(hall.held("a"), Credits::whole(40));
    hall.wait_until(14);
    assert_eq!(hall.held("a"), Credits::ZERO);
    hall.assert_lost("two", Defeat::Expired);
    hall.wait_until(14 + 7 * 24);
    assert!(hall.state.bids.iter().next().is_none());
}

#[test]
fn senseless_bids_are_refused() {
    let mut hall = Hall::new(1);
    for (request, cause) in [
        (bid("x", 0, 1), "at least 1 node"),
        (bid("x", 1, -1), "a price is from 0"),
        (NewBid { end: Some(at(800_000)), ..bid("x", u32::MAX, 1_000_000_000) }, "more credits than a site can have"),
        (bid("x", 1, 101), "100 available"),
        (NewBid { end: None, ..bid("x", 1, 1) }, "give an end"),
        (NewBid { end: Some(at(9)), ..bid("x", 1, 1) }, "not after the start"),
        (NewBid { duration_s: Some(3601), ..bid("x", 1, 1) }, "longer than"),
        (NewBid { duration_s: Some(0), ..bid("x", 1, 1) }, "at least a second"),
        (NewBid { filter: Some("colour = 1".into()), ..bid("x", 1, 1) }, "colour"),
        (NewBid { market: "other".into(), ..bid("x", 1, 1) }, "there is no market"),
    ] {
        assert_refused(hall.bid("a", &request), cause);
    }
}

#[test]
fn a_project_neither_bids_on_its_own_offer_nor_raises_its_price() {
    let mut hall = Hall::new(1);
    hall.bid("seller", &bid("early", 1, 9)).unwrap();
    hall.offer(&offer("n1", 2));
    assert_refused(hall.bid("seller", &bid("late", 1, 9)), "its own offer");
    hall.bid("a", &bid("real", 1, 10)).unwrap();
    hall.clear();
    hall.assert_won("real", &["n1"], 2);
    hall.assert_lost("early", Defeat::TooFewNodes { offered: 0 });
}

#[test]
fn an_offer_is_sold_only_on_its_terms() {
    let mut hall = Hall::new(3);
    hall.offer(&NewOffer { to: vec!["b".into()], ..offer("n1", 1) });
    hall.offer(&NewOffer { recall_notice_s: Some(1800), ..offer("n2", 2) });
    hall.offer(&NewOffer { longest_s: Some(3600), ..offer("n3", 3) });
    let later = |hour, bid| NewBid { start: Some(at(hour)), end: Some(at(hour + 2)), ..bid };
    hall.bid("a", &bid("short", 1, 5)).unwrap();
    hall.bid("a", &later(12, bid("long", 1, 5))).unwrap();
    hall.bid("a", &later(14, NewBid { recallable: true, ..bid("yielding", 1, 5) })).unwrap();
    hall.bid("b", &later(16, bid("invited", 1, 5))).unwrap();
    hall.clear();
    hall.assert_won("short", &["n3"], 3);
    hall.assert_lost("long", Defeat::TooFewNodes { offered: 0 });
    hall.assert_won("yielding", &["n2"], 4);
    hall.assert_won("invited", &["n1"], 2);
}

#[test]
fn open_bids_count_against_quotas_and_keep_their_terms() {
    let mut hall = Hall::new(3);
    ["n1", "n2"].into_iter().for_each(|node| hall.offer(&offer(node, 1)));
    hall.limit(Limit::MaxNodes, 2);
    hall.limit(Limit::MaxNodeHours, 3);
    let flexible = |name, count| NewBid { end: Some(at(20)), duration_s: Some(3600), ..bid(name, count, 5) };
    hall.bid("a", &bid("both", 2, 5)).unwrap();
    assert_refused(hall.bid("a", &flexible("third", 1)), "max_nodes is 2");
    hall.bid("seller", &NewBid { filter: Some("name = \"n3\"".into()), ..flexible("other", 2) }).unwrap();
    let own = NewLease {
        name: "own".into(),
        start: Some(at(12)),
        duration_s: Some(3600),
        nodes: vec![NodeGroup { count: Some(1), ..NodeGroup::default() }],
        ..NewLease::default()
    };
    assert_refused(hall.run(Some("seller"), |txn, actor| txn.create_lease(actor, &own)), "max_nodes is 2");
    assert_refused(hall.bid("a", &NewBid { start: Some(at(12)), ..flexible("more", 2) }), "max_node_hours is 3");
    hall.limit(Limit::MaxNodes, 1);
    hall.clear();
    hall.assert_won("both", &["n1", "n2"], 2);
}

#[test]
fn a_share_cap_counts_what_was_won_and_what_is_bid_for() {
    let mut hall = Hall::new(4);
    ["n1", "n2", "n3", "n4"].into_iter().for_each(|node| hall.offer(&offer(node, 1)));
    let cap = MarketUpdate { max_share: Some(50), ..MarketUpdate::default() };
    hall.run(None, |txn, actor| txn.update_market(actor, "m", &cap)).unwrap();
    hall.bid("a", &bid("won", 1, 5)).unwrap();
    hall.clear();
    assert_refused(hall.bid("a", &bid("large", 2, 5)), "1 more nodes");
    hall.bid("a", &bid("open", 1, 5)).unwrap();
    assert_refused(hall.bid("a", &bid("third", 1, 5)), "0 more nodes");
    hall.bid("b", &bid("rival", 2, 5)).unwrap();
}

#[test]
fn a_wide_window_does_not_widen_a_share() {
    let mut hall = Hall::new(4);
    for (node, start) in [("n1", 10), ("n2", 10), ("n3", 16), ("n4", 16)] {
        hall.offer(&NewOffer { start: Some(at(start)), end: at(start + 2), ..offer(node, 1) });
    }
    let cap = MarketUpdate { max_share: Some(50), ..MarketUpdate::default() };
    hall.run(None, |txn, actor| txn.update_market(actor, "m", &cap)).unwrap();
    let wide = |count| NewBid { end: Some(at(20)), duration_s: Some(7200), ..bid("wide", count, 5) };
    assert_refused(hall.bid("a", &wide(2)), "1 more nodes");
    for (node, start) in [("n1", 16), ("n2", 16), ("n3", 10), ("n4", 10)] {
        let name = format!("{node}-too");
        hall.offer(&NewOffer { name, start: Some(at(start)), end: at(start + 2), ..offer(node, 1) });
    }
    assert_refused(hall.bid("a", &wide(3)), "2 more nodes");
    hall.bid("a", &wide(2)).expect("the hours without an offer do not count");
}

#[test]
fn a_bid_with_an_image_wins_only_nodes_that_can_boot_it() {
    let mut hall = Hall::new(2);
    let prepared = hall.run(None, |txn, actor| {
        let image = txn.create_image(actor, &NewImage { name: "x86".into(), public: true, ..NewImage::default() })?;
        let system = System { architecture: Some(Architecture::X86_64), ..System::default() };
        txn.upload_stored(image.id, 1 << 30, None, system).unwrap();
        let properties = serde_json::from_str(r#"{"arch": "arm64"}"#).unwrap();
        txn.import_nodes(actor, &[NodeSpec { name: "n1".into(), properties, ..NodeSpec::default() }]).map(drop)
    });
    prepared.unwrap();
    hall.offer(&offer("n1", 1));
    hall.offer(&offer("n2", 2));
    let later = NewBid { start: Some(at(15)), end: Some(at(16)), ..bid("plain", 1, 5) };
    hall.bid("b", &later).unwrap();
    hall.bid("a", &NewBid { image: Some("x86".into()), ..bid("booting", 1, 5) }).unwrap();
    hall.clear();
    hall.assert_won("plain", &["n1"], 1);
    hall.assert_won("booting", &["n2"], 2);
}

#[test]
fn a_bid_below_the_least_prices_learns_no_sealed_price() {
    let mut hall = Hall::new(1);
    hall.offer(&offer("n1", 2));
    for (project, price) in [("a", 43), ("b", 2), ("c", 0)] {
        hall.bid(project, &bid(project, 1, price)).unwrap();
    }
    hall.clear();
    hall.assert_lost("b", Defeat::Outbid { winning_price: Credits(43_000_001) });
    let Some(Fate::Lost(defeat)) = hall.fate("c") else { panic!("it has lost") };
    assert_eq!(defeat.winning_price(), None);
    assert!(defeat.to_string().contains("least prices") && !defeat.to_string().contains("43"), "{defeat}");
    let stored: Defeat = serde_json::from_str(r#"{"below_least_price":{"winning_price":"3"}}"#).unwrap();
    assert_eq!(stored.to_string(), defeat.to_string());
}
