//! The timeline, the iCalendar feed and the report of use.

use crate::common::{Site, User};
use crate::{during, hour, let_a_second_pass};
use serde_json::json;
use std::io::{Read, Write};

fn with(user: &User, variable: &str, value: &str) -> User {
    let mut user = user.clone();
    user.settings.insert(variable.into(), value.into());
    user
}

fn busy_day() -> (Site, User) {
    let site = Site::with_alike(3);
    let (physics, rival) = (site.project("physics"), site.project("rival"));
    physics.book(&format!("run1 --node n1 n2 {}", during(1, 5)));
    physics.book(&format!("a-long-name --node n1 {}", during(6, 7)));
    rival.book(&format!("secret1 --node n3 {}", during(0, 2)));
    rival.book(&format!("secret2 --node n3 {}", during(2, 3)));
    site.ok(&format!("node maintain n2 --reason fan,PSU;é --start {}", hour(10)));
    (site, physics)
}

#[test]
fn the_timeline_names_ones_own_leases_in_ones_own_zone() {
    let (site, physics) = busy_day();
    let physics = with(&with(&physics, "COLUMNS", "60"), "TZ", "AAA-2");
    let picture = physics.ok(&format!("calendar --from {} --to {}", hour(0), hour(12)));
    let expected = "      02:00   04:00   06:00   08:00   10:00   12:00
n1    ....[run1==========]....AAAA....................
n2    ....[run1==========]....................xxxxxxxx
n3    ############....................................
free  2   0       1       3   2   3           2
";
    assert!(picture.contains(expected), "{picture}");
    for line in ["a column is 15m", "09:00: a-long-name", "12:00 until further notice: fan"] {
        assert!(picture.contains(line), "{picture}");
    }
    physics.refused("calendar --from +2h --to +1h", "not after");
    site.assert_sound();
}

#[test]
fn other_projects_time_is_only_busy() {
    let (site, physics) = busy_day();
    let rows = physics.json("calendar --filter name='n3'");
    let busy = json!([{"kind": "busy", "start": hour(0), "end": hour(3), "label": null, "project": null}]);
    assert_eq!(rows[0]["claims"], busy);
    for flags in ["", "--json", "--ical"] {
        let seen = physics.ok(&format!("calendar {flags}"));
        assert!(seen.contains("run1") && !seen.contains("secret") && !seen.contains("rival"), "{seen}");
        assert!(site.ok(&format!("calendar {flags}")).contains("secret1"));
    }
    site.assert_sound();
}

#[test]
fn a_thousand_nodes_fold_into_a_few_rows_that_fit_the_width() {
    let site = Site::with_alike(1000);
    let physics = site.project("physics");
    physics.book(&format!("run --nodes 400 {}", during(0, 48)));
    for columns in [40, 80, 200] {
        let picture = with(&physics, "COLUMNS", &columns.to_string()).ok("calendar");
        assert!(picture.lines().count() < 12, "{picture}");
        assert!(picture.lines().all(|line| line.chars().count() <= columns), "{picture}");
        let free = picture.lines().find(|line| line.starts_with("free")).unwrap();
        assert!(picture.contains("(400)") && free.contains("1000") && free.contains("600"), "{picture}");
    }
    assert!(physics.ok("calendar --all").lines().count() > 1000);
    assert!(physics.ok("lease list").contains("and 394 more") && physics.ok("lease show run").contains("n400"));
    site.assert_sound();
}

/// With no token, as a calendar program asks.
fn fetch(url: &str) -> String {
    let (host, path) = url.trim().strip_prefix("http://").unwrap().split_once('/').unwrap();
    let mut stream = std::net::TcpStream::connect(host).unwrap();
    write!(stream, "GET /{path} HTTP/1.1\r\nHost: {host}\r\nConnection: close\r\n\r\n").unwrap();
    let mut reply = String::new();
    stream.read_to_string(&mut reply).unwrap();
    reply
}

#[test]
fn a_feed_needs_no_token_and_ends_with_the_one_that_made_it() {
    let (site, physics) = busy_day();
    let viewer = physics.issue("--role viewer");
    let url = viewer.ok("calendar --feed");
    assert!(!url.contains(viewer.token()));
    let feed = fetch(&url);
    assert!(feed.starts_with("HTTP/1.1 200") && feed.ends_with("END:VCALENDAR\r\n"), "{feed}");
    assert_eq!(feed.matches("BEGIN:VEVENT").count(), 3);
    let start = hour(1).strftime("DTSTART:%Y%m%dT%H%M%SZ").to_string();
    for line in [&start, "SUMMARY:physics/run1 (2 nodes)", r"DESCRIPTION:fan\,PSU\;é"] {
        assert!(feed.contains(&format!("\r\n{line}\r\n")), "{feed}");
    }
    assert!(fetch(&url.replace(".ics", "0.ics")).starts_with("HTTP/1.1 404"));
    physics.ok(&format!("token revoke {}", viewer.json("whoami")["token"]["id"].as_str().unwrap()));
    assert!(fetch(&url).starts_with("HTTP/1.1 404"));
    site.assert_sound();
}

#[test]
fn usage_counts_leased_and_powered_time_for_ones_own_projects() {
    let site = Site::with_alike(3);
    let (physics, rival) = (site.project("physics"), site.project("rival"));
    physics.book("half --node n1 n2 --for 1h --wait");
    physics.ok("node power n1 on");
    rival.book("idle --node n3 --for 1h --wait");
    rival.book(&format!("cancelled --nodes 1 {}", during(0, 1)));
    rival.ok("lease end cancelled");
    let_a_second_pass();
    physics.ok("lease end half --wait");

    let (own, all) = (physics.json("usage --from -1h"), site.json("usage --from -1h"));
    assert_eq!(own["projects"].as_object().unwrap().keys().collect::<Vec<_>>(), ["physics"]);
    assert_eq!((&own["total"], &own["utilisation"]), (&all["projects"]["physics"], &json!(null)));
    let used = own["total"]["used_share"].as_f64().unwrap();
    assert!(0.0 < used && used <= 0.5, "{own}");
    assert_eq!(all["projects"]["rival"]["used_share"], 0.0);
    assert_eq!((&all["total"]["leases"], &all["total"]["lead"]["on_demand"]), (&json!(2), &json!(2)));
    assert!(all["utilisation"].as_f64().unwrap() > 0.0 && site.ok("usage").contains("(all)"));
    assert_eq!(site.json("usage --to -1h")["total"]["leases"], 0);
    site.assert_sound();
}
