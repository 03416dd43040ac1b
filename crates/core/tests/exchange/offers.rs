//! What an offer is of, when, and to whom.

use crate::site::{HOUR, MINUTE, Site, at, body, refused};
use rackshare_core::model::DiskConsent;
use serde_json::{Value, json};

const DAY: i64 = 24;

fn import(site: &mut Site, node: Value) -> rackshare_core::Result<()> {
    site.run("site", |txn, actor| txn.import_nodes(actor, &[body(json!({}), node)])).map(drop)
}

#[test]
fn lm1_a_node_hour_is_sold_once() {
    let mut site = Site::new(&["a"]);
    let days = |first: i64, last: i64| json!({"start": at(first * DAY * HOUR), "end": at(last * DAY * HOUR)});
    site.offer("a", "first", days(1, 10)).unwrap();
    refused(site.offer("a", "overlapping", days(5, 15)), "n1 is in the offer first");
    site.offer("a", "next", days(10, 15)).unwrap();
    site.market("other", "posted", json!({"members": ["a", "c"]}));
    site.offer("a", "elsewhere", json!({"market": "other", "price": "1"})).unwrap();

    site.book("b", "day2", 1, (2 * DAY, 3 * DAY), json!({"end": at(60 * HOUR)})).unwrap();
    assert_eq!(site.cost("day2"), "60", "b is no member of the cheaper market");
    refused(site.book("c", "same", 1, (2 * DAY, 3 * DAY), json!({})), "0 free");
    site.book("c", "day3", 1, (3 * DAY, 4 * DAY), json!({})).unwrap();
    assert_eq!(site.cost("day3"), "24");
    refused(site.book("b", "again", 1, (3 * DAY, 3 * DAY + 1), json!({})), "0 free");
    refused(site.book("a", "own", 1, (3 * DAY, 3 * DAY + 1), json!({})), "0 free");
}

#[test]
fn nobody_gets_a_node_but_on_the_terms_of_an_offer() {
    let mut site = Site::new(&["a", "b"]);
    let named = json!({"nodes": [{"names": ["n1"]}]});
    refused(site.book("c", "x", 1, (0, 1), named.clone()), "has not offered it");
    refused(site.offer("b", "theft", json!({"nodes": ["n1"]})), "neither owns n1");
    site.offer("a", "o", json!({"to": ["c"], "longest_s": 2 * HOUR, "recall_notice_s": 60, "end": at(9 * HOUR)}))
        .unwrap();
    refused(site.book("d", "x", 1, (0, 1), named), "has not offered it");
    refused(site.book("c", "x", 1, (0, 1), json!({})), "it would fit with --recallable");
    refused(site.book("c", "x", 1, (0, 1), json!({"max_price": null})), "--max-price 5 --recallable");
    refused(site.book("c", "x", 1, (0, 1), json!({"max_price": "4.999999", "recallable": true})), "--max-price 5");
    for hours in [(0, 3), (8, 10)] {
        refused(site.book("c", "x", 1, hours, json!({"recallable": true})), "0 free");
    }
    site.book("c", "x", 1, (7, 9), json!({"recallable": true})).unwrap();
    site.book("a", "own", 1, (0, 5), json!({})).unwrap();
    assert_eq!([site.cost("x"), site.cost("own")], ["10", "0"]);
}

/// Its stretches, in UTC.
fn stretches(zone: &str, every: &[&str], [start, end]: [&str; 2], except: Value) -> Vec<String> {
    let mut site = Site::new(&["a"]);
    site.offer("a", "o", json!({"zone": zone, "every": every, "start": start, "end": end, "except": except})).unwrap();
    let stretches = &site.state.offers.iter().next().unwrap().schedule.stretches;
    stretches
        .iter()
        .map(|it| format!("{} to {}", it.starts().strftime("%d %H:%M"), it.ends().strftime("%d %H:%M")))
        .collect()
}

#[test]
fn weekly_hours_follow_the_wall_clock_across_its_changes() {
    let nights = ["weekdays 19:00-07:00", "sat,sun"];
    // Paris goes forward on 28 March, and back on 31 October, both at 01:00 UTC.
    let spring = ["2027-03-25T12:00:00Z", "2027-03-30T12:00:00Z"];
    let autumn = ["2027-10-29T12:00:00Z", "2027-11-02T12:00:00Z"];
    let paris = |every: &[&str], period| stretches("Europe/Paris", every, period, json!([]));
    assert_eq!(paris(&nights, spring), ["25 18:00 to 26 06:00", "26 18:00 to 28 22:00", "29 17:00 to 30 05:00"]);
    assert_eq!(paris(&nights, autumn), ["29 17:00 to 31 23:00", "01 18:00 to 02 06:00"]);
    // A time that is skipped or repeated is read so that less is lent.
    assert_eq!(paris(&["sun 02:30-04:00"], spring), ["28 01:30 to 28 02:00"]);
    assert_eq!(paris(&["sun 02:30-04:00"], autumn), ["31 01:30 to 31 03:00"]);
    assert_eq!(paris(&["sun 01:00-02:30"], autumn), ["30 23:00 to 31 00:30"]);
    let except = json!([{"start": "2027-03-27T00:00:00Z", "end": "2027-03-28T00:00:00Z"}]);
    assert_eq!(stretches("UTC", &["fri-sun"], spring, except), ["26 00:00 to 27 00:00", "28 00:00 to 29 00:00"]);

    let mut site = Site::new(&["a"]);
    for wrong in ["", "someday", "mon 19:00", "mon 25:00-26:00", "mon 10:60-11:00", "m"] {
        refused(site.offer("a", "o", json!({"every": [wrong]})), "is not a time of the week");
    }
    refused(site.offer("a", "o", json!({"every": ["mon"], "zone": "../passwd"})), "knows no time zone");
    refused(site.offer("a", "o", json!({"every": ["sun"], "end": at(HOUR)})), "leave no time");
}

#[test]
fn the_earliest_start_is_the_first_that_is_on_offer_and_free() {
    let mut site = Site::new(&["a", "b"]);
    site.offer("a", "nights", json!({"every": ["daily 19:00-07:00"], "price": "1"})).unwrap();
    site.offer("b", "sundays", json!({"every": ["sun"], "price": "1"})).unwrap();
    let mut earliest = |name: &str, count, hours: i64| {
        site.book("c", name, count, (0, 0), json!({"end": null, "duration_s": hours * HOUR, "earliest": true}))?;
        Ok((site.lease(name).unwrap().start.as_second() - at(0).as_second()) / HOUR)
    };
    assert_eq!(earliest("night", 1, 12), Ok(19));
    assert_eq!(earliest("second", 1, 8), Ok(DAY + 19));
    assert_eq!(earliest("both", 2, 7), Ok(6 * DAY));
    assert_eq!(earliest("long", 1, 13), Ok(6 * DAY + 7));
    refused(earliest("never", 1, 25), "no later time");
}

#[test]
fn a_turnaround_may_overhang_an_offer_but_no_other_lease() {
    let mut site = Site::new(&["a"]);
    site.ok("site", |txn, actor| txn.update_policy(actor, None, &body(json!({}), json!({"set": {"turnaround": 600}}))));
    site.offer("a", "o", json!({"start": at(HOUR), "end": at(2 * HOUR)})).unwrap();
    site.book("b", "x", 1, (1, 2), json!({})).unwrap();
    assert_eq!(site.cost("x"), "5");
    assert_eq!(
        refused(site.book("a", "own", 1, (2, 3), json!({})), "0 free").earliest,
        Some(at(2 * HOUR + 10 * MINUTE))
    );
    site.end("b", "x");
    site.book("a", "own", 1, (2, 3), json!({})).unwrap();
    refused(site.book("b", "x", 1, (1, 2), json!({})), "0 free");
}

#[test]
fn disks_need_the_owners_choice_also_when_a_node_comes_to_have_them() {
    let mut site = Site::new(&["a", "a", ""]);
    import(&mut site, json!({"name": "n2", "properties": {"disk_gb": 100}})).unwrap();
    refused(site.offer("a", "o", json!({})), "n2 has local disks");
    site.offer("a", "bare", json!({"filter": "n = 1 or n = 3"})).unwrap();
    site.offer("a", "exposed", json!({"nodes": ["n2"], "disks": "expose", "price": "1"})).unwrap();
    import(&mut site, json!({"name": "n3", "owner": "a", "properties": {"disk_gb": 100}})).unwrap();
    refused(site.book("b", "x", 3, (1, 2), json!({})), "2 free");
    assert_eq!(site.book("b", "x", 2, (1, 2), json!({})).unwrap(), "n1 n2");
    let consent = |node| site.state.disk_consent(site.lease("x").unwrap(), site.state.nodes.find(node).unwrap().id);
    assert_eq!(["n1", "n2"].map(consent), [None, Some(DiskConsent::Expose)]);
    assert!(site.told("b", "lease.exposed-disks")[0].contains("n2"));

    import(&mut site, json!({"name": "n1", "properties": {"disk_gb": 100}})).unwrap();
    site.wait_until(HOUR + MINUTE);
    assert_eq!([site.holder("n1"), site.holder("n2")], [None, Some("x")]);
    import(&mut site, json!({"name": "n3", "properties": {"disk_gb": null}})).unwrap();
    assert_eq!(site.nodes("x"), "n2 n3");
}

#[test]
fn a_link_that_the_owner_has_not_accepted_bars_lending() {
    let mut site = Site::new(&["a"]);
    import(&mut site, json!({"name": "n1", "properties": {"infiniband": true}})).unwrap();
    refused(site.offer("a", "o", json!({})), "accept-links");
    site.ok("a", |txn, actor| txn.accept_links(actor, "n1", true));
    site.offer("a", "o", json!({})).unwrap();
    site.ok("a", |txn, actor| txn.accept_links(actor, "n1", false));
    refused(site.book("b", "x", 1, (0, 1), json!({})), "0 free");
}

#[test]
fn what_is_sold_stands_when_its_node_or_offer_is_withdrawn() {
    let mut site = Site::new(&["a", "a"]);
    site.offer("a", "o", json!({})).unwrap();
    site.book("b", "x", 1, (1, 2), json!({"nodes": [{"names": ["n1"]}]})).unwrap();
    site.ok("a", |txn, actor| txn.withdraw_nodes(actor, &body(json!({}), json!({"nodes": ["n1"]}))));
    refused(site.book("c", "y", 2, (3, 4), json!({})), "1 free");
    refused(site.update("b", "x", json!({"end": at(3 * HOUR)})), "not for sale");
    assert!(refused(import(&mut site, json!({"name": "n1", "owner": ""})), "").problems[0].contains("is lent"));
    site.ok("a", |txn, actor| txn.update_offer(actor, "o", &body(json!({}), json!({"restore": ["n1"], "price": "1"}))));
    site.book("c", "y", 2, (3, 4), json!({})).unwrap();
    site.ok("a", |txn, actor| txn.delete_offer(actor, "o"));
    refused(site.book("d", "z", 1, (5, 6), json!({})), "0 free");
    site.wait_until(5 * HOUR);
    assert_eq!(["a", "b", "c"].map(|it| site.funds(it)), ["107/0", "95/0", "98/0"]);
    assert!(!site.state.has_offers());
}

#[test]
fn a_withdrawn_or_recalled_node_stays_out_of_offers_that_it_comes_to_match() {
    for is_recalled in [false, true] {
        let mut site = Site::new(&["a", "a"]);
        site.offer("a", "first", json!({"filter": "n = 1", "recall_notice_s": 60})).unwrap();
        site.offer("a", "others", json!({"filter": "n > 1"})).unwrap();
        if is_recalled {
            site.recall("a", "first", json!({})).unwrap();
        } else {
            site.ok("a", |txn, actor| txn.withdraw_nodes(actor, &body(json!({}), json!({"nodes": ["n1"]}))));
        }
        import(&mut site, json!({"name": "n1", "properties": {"n": 9}})).unwrap();
        refused(site.book("b", "x", 2, (1, 2), json!({"recallable": true})), "1 free");
    }
}

#[test]
fn a_seller_that_leaves_a_market_sells_no_more_there() {
    let mut site = Site::new(&["a"]);
    site.offer("a", "o", json!({})).unwrap();
    site.book("b", "x", 1, (1, 2), json!({})).unwrap();
    site.ok("site", |txn, actor| txn.update_market(actor, "m", &body(json!({}), json!({"members": ["b"]}))));
    refused(site.book("b", "y", 1, (3, 4), json!({})), "0 free");
    assert!(site.state.stock(site.state.markets.find("m").unwrap().id, at(0)..at(9 * HOUR)).is_empty());
    site.wait_until(2 * HOUR);
    assert_eq!(site.funds("a"), "105/0");
}

#[test]
fn the_stretches_of_an_offer_and_of_a_project_are_limited() {
    let mut site = Site::new(&["a"; 14]);
    let twice_a_day = ["daily 01:00-02:00", "daily 03:00-04:00"];
    let mut offer = |n: usize, every: &[&str]| {
        let fields = json!({"nodes": [format!("n{n}")], "every": every, "end": at(1800 * DAY * HOUR)});
        site.offer("a", &format!("o{n}"), fields)
    };
    refused(offer(1, &[&twice_a_day[..], &["daily 05:00-06:00"]].concat()), "comes to 5400 stretches");
    (1..=13).for_each(|n| offer(n, &twice_a_day).unwrap());
    refused(offer(14, &twice_a_day), "50000 together");
}
