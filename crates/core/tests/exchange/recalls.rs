//! Taking nodes back, by recall and in an emergency.

use crate::site::{HOUR, MINUTE, Site, at, body, refused};
use serde_json::{Value, json};

fn recallable() -> Value {
    json!({"recallable": true})
}

fn with_offer(owners: &[&str]) -> Site {
    let mut site = Site::new(owners);
    site.offer("a", "o", json!({"price": "2", "recall_notice_s": 30 * MINUTE, "cancel_fee": 100})).unwrap();
    site
}

#[test]
fn lm2_a_borrower_is_told_stops_paying_with_the_notice_and_the_owner_gets_the_node() {
    for is_down in [false, true] {
        let mut site = with_offer(&["a"]);
        site.book("b", "x", 1, (10, 20), recallable()).unwrap();
        site.wait_until(12 * HOUR);
        site.recall("a", "o", json!({})).unwrap();
        let deadline = 12 * HOUR + 30 * MINUTE;
        assert_eq!(site.told("b", "lease.recalled"), [format!("n1: recalled by the lender, from {}", at(deadline))]);
        assert_eq!(refused(site.book("a", "own", 1, (12, 15), json!({})), "0 free").earliest, Some(at(deadline)));
        refused(site.book("c", "y", 1, (13, 14), recallable()), "0 free");
        site.book("a", "own", 1, (12, 15), json!({"start": at(deadline)})).unwrap();
        site.wait_until(deadline - 1);
        assert_eq!(site.holder("n1"), Some("x"));
        if is_down {
            site.restart_at(14 * HOUR)
        } else {
            site.wait_until(deadline)
        }
        assert_eq!((site.holder("n1"), site.lease("x")), (Some("own"), None));
        assert_eq!([site.funds("a"), site.funds("b")], ["105/0", "95/0"]);
    }
}

#[test]
fn a_borrower_moves_at_the_end_of_the_notice_if_a_node_matches() {
    let mut site = with_offer(&["a", "a", "c"]);
    site.book("b", "x", 2, (0, 4), recallable()).unwrap();
    site.offer("c", "spare", json!({"price": "1"})).unwrap();
    site.wait_until(30 * MINUTE);
    site.recall("a", "o", json!({})).unwrap();
    assert_eq!(site.nodes("x"), "n1 n2");
    site.wait_until(HOUR);
    assert_eq!((site.nodes("x").as_str(), site.holder("n3")), ("n3", Some("x")));
    assert_eq!((site.lease("x").unwrap().recalled.len(), site.cost("x")), (1, "7".into()));
    site.wait_until(4 * HOUR);
    assert_eq!(["a", "b", "c"].map(|it| site.funds(it)), ["104/0", "93/0", "103/0"]);
}

#[test]
fn a_recall_takes_idle_nodes_first_and_leaves_firm_leases_alone() {
    let mut site = with_offer(&["a", "a", "a"]);
    site.market("other", "posted", json!({}));
    site.offer("a", "firm", json!({"market": "other"})).unwrap();
    refused(site.recall("a", "firm", json!({})), "is firm");
    site.book("b", "x", 1, (0, 4), recallable()).unwrap();
    site.book("c", "sure", 1, (0, 4), json!({})).unwrap();
    site.recall("a", "o", json!({"count": 1})).unwrap();
    assert!(site.told("b", "lease.recalled").is_empty());
    refused(site.book("d", "y", 1, (1, 2), json!({})), "0 free");
    site.recall("a", "o", json!({"count": 2})).unwrap();
    site.wait_until(HOUR);
    assert_eq!((site.lease("x").is_some(), site.nodes("sure")), (false, "n2".into()));
}

#[test]
fn a_booking_that_has_not_started_moves_or_is_refunded_at_once() {
    let mut site = with_offer(&["a", "a"]);
    site.book("b", "x", 1, (5, 6), recallable()).unwrap();
    site.book("c", "later", 2, (20, 21), recallable()).unwrap();
    site.recall("a", "o", json!({"nodes": ["n1"], "until": at(10 * HOUR)})).unwrap();
    assert_eq!([site.nodes("x"), site.funds("b"), site.nodes("later")], ["n2", "100/2", "n1 n2"]);
    site.recall("a", "o", json!({"nodes": ["n2"]})).unwrap();
    assert_eq!([site.funds("b"), site.nodes("later"), site.funds("c")], ["100/0", "n1", "100/2"]);
}

#[test]
fn a_recalled_place_does_not_come_back_by_changing_the_end() {
    let mut site = with_offer(&["a", ""]);
    site.book("b", "x", 2, (0, 4), recallable()).unwrap();
    site.recall("a", "o", json!({})).unwrap();
    site.update("b", "x", json!({"end": at(10 * MINUTE)})).unwrap();
    site.book("a", "own", 1, (0, 2), json!({"start": at(10 * MINUTE)})).unwrap();
    site.update("b", "x", json!({"end": at(4 * HOUR)})).unwrap();
    site.wait_until(10 * MINUTE);
    assert_eq!([site.holder("n1"), site.holder("n2")], [Some("own"), Some("x")]);
}

fn take(site: &mut Site, project: &str, name: &str, count: u32) -> rackshare_core::Result<String> {
    site.book(
        project,
        name,
        count,
        (0, 0),
        json!({"emergency": "storm", "end": null, "duration_s": HOUR, "max_price": null}),
    )
}

#[test]
fn an_emergency_takes_its_share_from_the_owner_and_recallable_borrowers_and_pays() {
    let mut site = with_offer(&["a"; 5]);
    site.market("other", "posted", json!({}));
    site.offer("a", "firm", json!({"market": "other"})).unwrap();
    let right = json!({"market": null, "emergency": {"share": 80, "notice_s": HOUR}, "to": ["d"], "price": "10"});
    site.offer("a", "storm", right).unwrap();
    site.book("c", "sure", 2, (0, 9), json!({})).unwrap();
    site.book("b", "x", 1, (0, 9), recallable()).unwrap();
    site.book("a", "own", 1, (0, 9), json!({})).unwrap();
    refused(take(&mut site, "c", "e", 1), "there is no offer");
    refused(take(&mut site, "d", "e", 5), "at most 4");
    refused(take(&mut site, "d", "e", 4), "3 of the nodes");
    refused(site.book("d", "plain", 2, (1, 2), json!({"max_price": "10"})), "1 free");

    assert_eq!(take(&mut site, "d", "e", 2).unwrap(), "n4 n5");
    assert!(site.told("a", "emergency.take")[0].starts_with("d takes") && site.told("b", "lease.recalled").is_empty());
    assert_eq!(take(&mut site, "d", "more", 1).unwrap(), "n3");
    site.wait_until(HOUR);
    assert_eq!(["n1", "n3", "n4"].map(|node| site.holder(node)), [Some("sure"), Some("more"), Some("e")]);
    site.ok("a", |txn, actor| txn.update_offer(actor, "storm", &body(json!({}), json!({"price": "11"}))));
    refused(site.update("d", "more", json!({"end": at(3 * HOUR)})), "--max-price 11");
    site.wait_until(2 * HOUR);
    assert_eq!(["a", "b", "d"].map(|it| site.funds(it)), ["152/0", "98/0", "70/0"]);
}

#[test]
fn an_emergency_keeps_its_notice_and_is_paid_for_even_if_it_is_called_off() {
    let mut site = Site::new(&["a", "a"]);
    let right = json!({"market": null, "emergency": {"share": 100, "notice_s": HOUR}, "to": ["d"], "price": "10"});
    site.offer("a", "storm", right).unwrap();
    site.book("a", "own", 1, (0, 99), json!({})).unwrap();
    take(&mut site, "d", "idle", 1).unwrap();
    refused(site.update("d", "idle", json!({"start": at(0)})), "cannot start earlier");
    take(&mut site, "d", "e", 1).unwrap();
    assert_eq!(site.end("d", "e"), "10");
    site.wait_until(3 * HOUR);
    assert_eq!((site.holder("n1"), site.funds("a")), (Some("own"), "120/0".into()));
}
