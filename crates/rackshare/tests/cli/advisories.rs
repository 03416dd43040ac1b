//! `advisories update` and `advisories list`.

use crate::common::{Site, User};
use crate::scan_files::{advisory, alone};
use axum::routing::get;
use serde_json::json;

/// Each feed as `release place count`.
fn stored(user: &User, flags: &str) -> Vec<String> {
    let feeds = user.json(&format!("advisories list {flags}"));
    let line =
        |it: &serde_json::Value| format!("{} {} {}", it["release"], it["place"], it["advisories"]).replace('"', "");
    feeds.as_array().unwrap().iter().map(line).collect()
}

#[test]
fn a_scan_uses_what_was_stored_and_a_failed_update_loses_nothing() {
    let (_home, user) = alone();
    assert!(stored(&user, "").is_empty());
    user.ok("advisories update --from osv.json");
    let mut older = advisory("CVE-3", "Debian:12", "tar", None, "low");
    older["modified"] = json!("2024-01-01T00:00:00Z");
    user.write("older.json", older.to_string());
    user.write("cut.json", "[{");
    user.refused("advisories update --from older.json", "--force");
    user.refused("advisories update --force --from older.json cut.json", "cut.json is not an OSV record");
    user.refused("advisories update debian:12 debian:13 --force --from older.json", "no advisories for Debian:13");
    assert_eq!(user.run("advisories update fedora:41 --from osv.json").status.code(), Some(2));
    assert_eq!(user.json("scan --root root")["vulnerabilities"].as_array().unwrap().len(), 2);
    assert!(user.ok("advisories list").contains("days"));

    user.ok("advisories update --force --from older.json");
    assert_eq!(stored(&user, ""), ["Debian:12 local 1"]);
}

#[test]
fn feeds_are_fetched_by_ecosystem() {
    let (_home, mut user) = alone();
    let runtime = tokio::runtime::Runtime::new().unwrap();
    let listener = runtime.block_on(tokio::net::TcpListener::bind("127.0.0.1:0")).unwrap();
    user.settings.insert("RACKSHARE_OSV_URL".into(), format!("http://{}/", listener.local_addr().unwrap()));
    let zip = |name: &str| {
        let script = ["-m", "zipfile", "-c", "all.zip", name];
        crate::common::tools::printed(std::process::Command::new("python3").args(script).current_dir(&user.home));
        get(axum::body::Bytes::from(std::fs::read(user.home.join("all.zip")).unwrap()))
    };
    user.write("rocky.json", advisory("RLSA-1", "Rocky Linux:9", "tar", Some("2"), "low").to_string());
    let routes = axum::Router::new().route("/Debian/all.zip", zip("osv.json"));
    let routes = routes.route("/Rocky%20Linux/all.zip", zip("rocky.json")).route("/Alpine/all.zip", get("<html>"));
    runtime.spawn(axum::serve(listener, routes).into_future());

    user.refused("advisories update", "name a release");
    user.refused("advisories update debian:12 ubuntu:24.04", "404");
    user.refused("advisories update debian:12 alpine:3.18", "Alpine.zip is not an OSV record");
    assert!(stored(&user, "").is_empty());
    user.ok("advisories update debian:12 rocky:9");
    user.write(".local/share/rackshare/advisories/Debian-12.feed", "damaged");
    user.refused("scan --root root", "Debian-12.feed");
    user.ok("advisories update");
    assert_eq!(stored(&user, ""), ["Debian:12 local 2", "Rocky Linux:9 local 1"]);
}

#[test]
fn only_an_operators_update_reaches_the_site() {
    let site = Site::empty();
    let tenant = site.project("physics");
    site.write("osv.json", advisory("CVE-1", "Debian:12", "tar", None, "low").to_string());
    tenant.ok("advisories update --from osv.json");
    tenant.refused("advisories update --site --from osv.json", "operator");
    site.ok("advisories update --local --from osv.json");
    assert!(stored(&site, "--site").is_empty());
    site.ok("advisories update --from osv.json");
    assert_eq!(stored(&tenant, ""), ["Debian:12 local 1", "Debian:12 site 1"]);
}
