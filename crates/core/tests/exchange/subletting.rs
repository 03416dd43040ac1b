//! Offering the rest of a lease again.

use crate::site::{HOUR, MINUTE, Site, at, body, refused};
use serde_json::{Value, json};

/// With b in a's node for ten hours, at 2.
fn lent(terms: Value) -> Site {
    let mut site = Site::new(&["a"]);
    site.offer("a", "o", body(json!({"price": "2", "allow_sublet": true}), terms)).unwrap();
    site.book("b", "x", 1, (0, 10), json!({"recallable": true})).unwrap();
    site
}

/// From the second hour on, at 3.
fn sublet(site: &mut Site, fields: Value) -> rackshare_core::Result<()> {
    site.offer("b", "again", body(json!({"nodes": ["n1"], "start": at(2 * HOUR), "price": "3"}), fields))
}

fn funds(site: &Site) -> [String; 3] {
    ["a", "b", "c"].map(|project| site.funds(project))
}

#[test]
fn a_sublessor_pays_the_owner_and_is_paid_by_its_buyer() {
    let mut site = lent(json!({}));
    sublet(&mut site, json!({})).unwrap();
    refused(site.book("a", "own", 1, (3, 4), json!({"max_price": null})), "--max-price 3");
    refused(site.book("c", "y", 1, (9, 11), json!({})), "0 free");
    site.book("c", "y", 1, (3, 5), json!({})).unwrap();
    site.book("b", "back", 1, (6, 7), json!({"max_price": null})).unwrap();
    for (hour, holder) in [(1, Some("x")), (2, None), (3, Some("y")), (6, Some("back"))] {
        site.wait_until(hour * HOUR);
        assert_eq!(site.holder("n1"), holder);
    }
    site.maintain("n1", (8, 9));
    site.wait_until(10 * HOUR);
    assert_eq!(funds(&site), ["118/0", "88/0", "94/0"]);
    assert!(site.state.leases.is_empty() && site.state.titles.is_empty());
}

#[test]
fn nobody_gets_more_by_a_sublet_than_the_owner_agreed_to() {
    refused(sublet(&mut lent(json!({"allow_sublet": false})), json!({})), "does not allow");
    let mut site = lent(json!({"recall_notice_s": 600, "to": ["b", "c"]}));
    refused(sublet(&mut site, json!({"to": ["c"]})), "can recall those nodes in 10m");
    let mut with = |fields| sublet(&mut site, body(json!({"recall_notice_s": 600, "to": ["c"]}), fields));
    refused(with(json!({"to": []})), "only to some projects");
    refused(with(json!({"to": ["d"]})), "only to some projects");
    refused(with(json!({"disks": "erase"})), "the owner's choice");
    refused(with(json!({"allow_sublet": true})), "only once more");
    refused(with(json!({"end": at(5 * HOUR)})), "all the rest");
    with(json!({})).unwrap();
    refused(with(json!({"name": "twice"})), "neither owns");
}

#[test]
fn an_owners_recall_reaches_the_sublessee() {
    let mut site = lent(json!({"recall_notice_s": 30 * MINUTE}));
    sublet(&mut site, json!({"recall_notice_s": MINUTE})).unwrap();
    site.book("c", "y", 1, (2, 8), json!({"recallable": true})).unwrap();
    site.wait_until(3 * HOUR + 30 * MINUTE);
    site.recall("a", "o", json!({})).unwrap();
    site.book("a", "own", 1, (4, 5), json!({})).unwrap();
    site.wait_until(4 * HOUR);
    assert_eq!(site.holder("n1"), Some("own"));
    assert_eq!(funds(&site), ["108/0", "98/0", "94/0"]);
}

#[test]
fn ending_a_sublet_honours_what_it_has_sold() {
    let mut site = lent(json!({}));
    sublet(&mut site, json!({})).unwrap();
    site.ok("b", |txn, actor| txn.delete_offer(actor, "again"));
    site.wait_until(2 * HOUR);
    assert_eq!(site.holder("n1"), Some("x"), "nothing was sold, so it keeps the node");

    sublet(&mut site, json!({})).unwrap();
    site.book("c", "y", 1, (3, 5), json!({})).unwrap();
    refused(site.run("site", |txn, actor| txn.delete_project(actor, "b", true)), "has sold time");
    assert_eq!(site.end("b", "x"), "10");
    site.book("a", "own", 1, (5, 6), json!({})).unwrap();
    site.restart_at(3 * HOUR);
    site.restart_at(20 * HOUR);
    assert_eq!(funds(&site), ["110/0", "96/0", "94/0"]);
    assert!(site.state.leases.is_empty());
}

#[test]
fn deleting_a_sublet_does_not_undo_a_recall() {
    for spare in [false, true] {
        let mut site = Site::new(&["a", "a"]);
        site.offer("a", "o", json!({"price": "2", "allow_sublet": true, "recall_notice_s": HOUR})).unwrap();
        site.book("b", "x", 1, (0, 10), json!({"recallable": true})).unwrap();
        sublet(&mut site, json!({"start": at(8 * HOUR), "recall_notice_s": 60})).unwrap();
        let nodes = &["n1", "n2"][..2 - usize::from(spare)];
        site.recall("a", "o", json!({"nodes": nodes, "until": at(3 * HOUR)})).unwrap();
        assert!(site.lease("x").unwrap().nodes().all(|place| place.is_recalled()));
        site.ok("b", |txn, actor| txn.delete_offer(actor, "again"));
        site.wait_until(HOUR);
        assert_eq!([site.holder("n1"), site.holder("n2")], [None, spare.then_some("x")]);
        site.wait_until(10 * HOUR);
        assert_eq!(site.funds("b"), if spare { "80/0" } else { "98/0" });
    }
}

#[test]
fn a_sublet_lease_keeps_its_times_and_its_holder_is_told_how_to_book_them_back() {
    let mut site = lent(json!({"recall_notice_s": 600}));
    sublet(&mut site, json!({"recall_notice_s": 60})).unwrap();
    for end in [9, 12] {
        refused(site.update("b", "x", json!({"end": at(end * HOUR)})), "fixes those times");
    }
    for nodes in [json!([{"names": ["n1"]}]), json!([{"count": 1}])] {
        refused(site.book("b", "back", 1, (3, 4), json!({"nodes": nodes, "max_price": null})), "--recallable");
    }
    site.book("b", "back", 1, (3, 4), json!({"max_price": null, "recallable": true})).unwrap();
}

#[test]
fn a_sublet_shields_no_node_from_an_emergency() {
    // In its time, and before it.
    for (hour, paid_by_b) in [(3, "94/0"), (1, "98/0")] {
        let mut site = lent(json!({"recall_notice_s": MINUTE}));
        let right = json!({"market": null, "emergency": {"share": 100, "notice_s": 15 * MINUTE}, "to": ["d"]});
        site.offer("a", "storm", right).unwrap();
        sublet(&mut site, json!({"recall_notice_s": MINUTE})).unwrap();
        site.book("c", "y", 1, (8, 9), json!({"recallable": true})).unwrap();
        site.book("d", "e", 1, (hour, hour + 1), json!({"emergency": "storm"})).unwrap();
        site.wait_until(hour * HOUR);
        assert_eq!(site.holder("n1"), Some("e"));
        site.wait_until(10 * HOUR);
        assert_eq!(["b", "c", "d"].map(|it| site.funds(it)), [paid_by_b, "100/0", "95/0"]);
    }
}
