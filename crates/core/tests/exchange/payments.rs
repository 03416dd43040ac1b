//! Nobody pays for time that they did not get, and every ending settles once.

use crate::site::{HOUR, MINUTE, Site, at, refused};
use serde_json::{Value, json};

/// With b in both of a's nodes, for three hours at 5.
fn lent(terms: Value) -> Site {
    let mut site = Site::new(&["a", "a"]);
    site.offer("a", "o", terms).unwrap();
    site.book("b", "x", 2, (1, 4), json!({})).unwrap();
    assert_eq!([site.cost("x"), site.funds("b")], ["30", "100/30"]);
    site
}

fn both(site: &Site) -> [String; 2] {
    [site.funds("a"), site.funds("b")]
}

#[test]
fn lm4_every_ending_settles_once() {
    let endings: [fn(&mut Site); 4] = [
        |site| site.wait_until(4 * HOUR),
        |site| site.restart_at(50 * HOUR),
        |site| {
            site.update("b", "x", json!({"end": at(9 * HOUR)})).unwrap();
            site.wait_until(4 * HOUR);
            assert_eq!(site.end("b", "x"), "30");
        },
        |site| {
            site.update("b", "x", json!({"end": at(9 * HOUR)})).unwrap();
            site.wait_until(4 * HOUR);
            site.ok("site", |txn, actor| txn.delete_project(actor, "b", true));
            assert_eq!(site.entries.last().unwrap().amount.to_string(), "70", "the rest goes back to the issuer");
        },
    ];
    for end in endings {
        let mut site = lent(json!({}));
        site.wait_until(2 * HOUR + MINUTE);
        assert_eq!(both(&site), ["110/0", "90/20"], "rent is paid on the hour");
        end(&mut site);
        site.restart_at(100 * HOUR);
        assert_eq!(site.funds("a"), "130/0");
        assert!(site.state.projects.find("b").is_err() || site.funds("b") == "70/0");
        assert!(site.state.leases.is_empty() && site.state.contracts.is_empty() && site.state.meters.is_empty());
    }
}

#[test]
fn time_that_passes_before_the_hand_over_is_not_paid_for() {
    let mut site = lent(json!({}));
    site.stalled = true;
    site.wait_until(HOUR + 30 * MINUTE);
    site.stalled = false;
    site.wait_until(4 * HOUR);
    assert_eq!(both(&site), ["125/0", "75/0"]);

    for (back, expected) in [(3, ["110/0", "90/0"]), (5, ["100/0", "100/0"])] {
        let mut site = lent(json!({}));
        site.restart_at(back * HOUR);
        site.wait_until(6 * HOUR);
        assert_eq!(both(&site), expected);
    }
}

#[test]
fn a_node_that_fails_its_first_boot_is_not_paid_for() {
    let mut site = lent(json!({}));
    site.wait_until(HOUR + 10 * MINUTE);
    site.broken = true;
    site.ok("b", |txn, actor| {
        let image = txn.create_image(actor, &crate::site::body(json!({}), json!({"name": "base"})))?;
        txn.disk_made(image.id, Ok(1 << 20));
        txn.boot_node(actor, "n1", &crate::site::body(json!({}), json!({"image": "base"})))
    });
    site.wait_until(HOUR + 11 * MINUTE);
    assert!(site.told("b", "lease.degraded")[0].contains("n1 failed"));
    site.wait_until(4 * HOUR);
    assert_eq!(both(&site), ["115/0", "85/0"]);
}

#[test]
fn time_in_maintenance_is_not_paid_for() {
    let mut site = lent(json!({}));
    site.maintain("n1", (2, 3));
    site.wait_until(3 * HOUR);
    assert_eq!(site.cost("x"), "25");
    site.wait_until(4 * HOUR);
    assert_eq!(both(&site), ["125/0", "75/0"]);
}

#[test]
fn a_lease_heals_only_on_terms_that_are_no_worse_and_the_new_seller_is_paid() {
    let worse = [
        json!({"price": "4.5"}),
        json!({"recall_notice_s": 600}),
        json!({"disks": "expose"}),
        json!({"cancel_fee": 1}),
    ];
    for (terms, heals) in worse.into_iter().map(|terms| (terms, false)).chain([(json!({"price": "3"}), true)]) {
        let mut site = Site::new(&["a", "c"]);
        site.offer("a", "o", json!({"price": "4"})).unwrap();
        site.book("b", "x", 1, (0, 3), json!({"recallable": true})).unwrap();
        site.offer("c", "spare", crate::site::body(json!({"price": "4"}), terms)).unwrap();
        site.maintain("n1", (1, 9));
        site.wait_until(3 * HOUR);
        let expected = if heals { ["104/0", "90/0", "106/0"] } else { ["104/0", "96/0", "100/0"] };
        assert_eq!(["a", "b", "c"].map(|it| site.funds(it)), expected);
    }
}

#[test]
fn giving_up_time_costs_what_the_offer_says() {
    let mut site = lent(json!({}));
    assert_eq!(site.end("b", "x"), "0");

    let mut site = lent(json!({"cancel_fee": 50}));
    site.update("b", "x", json!({"nodes": 1})).unwrap();
    assert_eq!(both(&site), ["107.5/0", "92.5/15"]);
    site.update("b", "x", json!({"end": at(3 * HOUR)})).unwrap();
    site.wait_until(2 * HOUR);
    assert_eq!(site.end("b", "x"), "17.5");

    let mut site = lent(json!({"cancel_fee": 100, "cancel_notice_s": 2 * HOUR}));
    assert_eq!(site.end("b", "x"), "10", "only the first hour is that near");

    let mut site = lent(json!({"cancel_fee": 100}));
    site.maintain("n1", (0, 9));
    assert_eq!(site.end("b", "x"), "15", "a node that it would lack anyway is given up for nothing");
}

#[test]
fn credits_that_are_held_cannot_be_spent_again() {
    let mut site = lent(json!({}));
    refused(site.book("b", "y", 1, (5, 20), json!({})), "that takes 75 credits, and b has 70 available");
    let transfer = crate::site::body(json!({}), json!({"to": "c", "amount": "70.000001"}));
    refused(site.run("b", |txn, actor| txn.transfer_credits(actor, &transfer)), "has 70 available");
    let back = crate::site::body(json!({}), json!({"amount": "-71"}));
    refused(site.run("site", |txn, actor| txn.grant_credits(actor, "b", &back)), "only 70");
    site.book("b", "y", 1, (5, 19), json!({})).unwrap();
    assert_eq!(site.funds("b"), "100/100");
}
