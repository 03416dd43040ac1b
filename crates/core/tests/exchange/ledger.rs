//! Amounts, grants and allowances.

use crate::site::{HOUR, Site, at, body, refused};
use rackshare_core::Credits;
use serde_json::json;

#[test]
fn an_amount_has_one_spelling() {
    for (text, spelled) in
        [("12", "12"), ("100.0", "100"), ("0.250", "0.25"), (".5", "0.5"), ("-0.000001", "-0.000001"), ("0", "0")]
    {
        assert_eq!(text.parse::<Credits>().unwrap().to_string(), spelled);
    }
    for text in ["", ".", "-", "1e3", "+1", "1,5", "0.0000001", "NaN", "1.2.3", "--1", " 1"] {
        refused(text.parse::<Credits>(), "is not an amount");
    }
    refused("9223372036855".parse::<Credits>(), "too much");
}

#[test]
fn a_site_has_a_limit_and_no_cost_overflows() {
    let mut site = Site::new(&["a", "a"]);
    let mut grant = |amount: &str| {
        site.run("site", |txn, actor| txn.grant_credits(actor, "b", &body(json!({}), json!({"amount": amount}))))
    };
    refused(grant("0"), "more than 0");
    refused(grant("1000000000000"), "999999999600 are left");
    grant("999999999600").unwrap();
    site.offer("a", "o", json!({"price": "1000000000", "end": at(800_000 * HOUR)})).unwrap();
    refused(
        site.book("b", "x", 2, (0, 800_000), json!({"max_price": "1000000000"})),
        "more credits than a site can have",
    );
}

#[test]
fn an_allowance_comes_on_its_days_also_those_when_the_site_was_down() {
    let mut site = Site::new(&[]);
    let monthly =
        body(json!({"amount": "10", "every": "month"}), json!({"start": "2027-03-31T00:00:00Z", "up_to": "135"}));
    site.ok("site", |txn, actor| txn.set_allowance(actor, "a", Some(&monthly)));
    // 31 March, 30 April, 31 May and 30 June are these days from 1 March.
    for (day, expected) in [(29, "100/0"), (30, "110/0"), (90, "120/0"), (91, "130/0"), (400, "135/0")] {
        site.restart_at(day * 24 * HOUR);
        assert_eq!(site.funds("a"), expected);
    }
    let hourly = body(json!({"amount": "1"}), json!({"every": "hour"}));
    site.ok("site", |txn, actor| txn.set_allowance(actor, "b", Some(&hourly)));
    site.restart_at(site.now + 5 * HOUR);
    site.ok("site", |txn, actor| txn.set_allowance(actor, "b", None));
    site.restart_at(site.now + 5 * HOUR);
    assert_eq!(site.funds("b"), "106/0");
}

#[test]
fn each_member_gets_a_starting_grant_once() {
    let mut site = Site::new(&[]);
    site.market("club", "posted", json!({"members": ["a"], "starting_grant": "7"}));
    for members in [json!(["b"]), json!(["a", "b"]), json!([])] {
        site.ok("site", |txn, actor| txn.update_market(actor, "club", &body(json!({}), json!({"members": members}))));
    }
    site.ok("site", |txn, actor| txn.create_project(actor, &body(json!({}), json!({"name": "new"}))));
    assert_eq!(["a", "b", "c", "new", "site"].map(|it| site.funds(it)), ["107/0", "107/0", "107/0", "7/0", "0/0"]);
}
