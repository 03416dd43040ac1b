//! The site's end of a scan, with the test as its provisioner.

use crate::common::{Site, User};
use crate::observe::text;
use serde_json::{Value, json};
use std::io::BufRead;

/// Opens a feed, and returns the first list of scans on it.
fn calls(provisioner: &User) -> Value {
    let hello = json!({"id": uuid::Uuid::max(), "name": "host", "legs": false, "portal": "host:1"});
    let feed = provisioner.send("POST /v1/provisioner/work", hello);
    let line = feed.stream.lines().map(Result::unwrap).find(|line| line.starts_with('{')).unwrap();
    serde_json::from_str::<Value>(&line).unwrap()["scans"].take()
}

fn found(subjects: impl IntoIterator<Item = String>) -> Value {
    let finding = |subject| {
        let message = format!("{subject} is odd.");
        json!({"check": "malware", "rule": "odd", "subject": subject, "severity": "high", "message": message})
    };
    let findings = Value::from_iter(subjects.into_iter().map(finding));
    json!({"is": "scanned", "observed": {"checks": ["malware"], "packages": [], "findings": findings}})
}

#[test]
fn only_the_called_provisioner_answers_and_only_what_is_new_is_told() {
    let site = Site::configured("external_provisioner = true");
    let (provisioner, physics, biology) =
        (site.issue("--provisioner"), site.project("physics"), site.project("biology"));
    assert_eq!(calls(&provisioner), json!([]));
    let volume = physics.send("POST /v1/volumes", json!({"name": "web", "size": 512})).expect(201)["id"].take();
    provisioner
        .send("POST /v1/provisioner/reports", json!([{"event": "disk_ready", "disk": volume, "size": 512}]))
        .expect(204);
    let plan = json!({"checks": ["malware"], "rules": [], "yara": [{"name": "own.yar", "text": "no rule at all"}]});
    let ask = || {
        physics
            .send("POST /v1/scans", json!({"targets": ["web"], "options": {"plan": plan, "disk_key": "sesame"}}))
            .expect(202);
        calls(&provisioner)[0].take()
    };
    let answer = |call: &Value, outcome: Value| {
        provisioner.send("POST /v1/provisioner/scan-answers", json!({"call": call, "outcome": outcome}))
    };

    let call = ask();
    let order = provisioner.send("POST /v1/provisioner/scan-orders", &call).expect(200);
    assert_eq!([&order["plan"], &order["key"], &order["disk"]["volume"]], [&plan, &json!("sesame"), &volume]);
    assert!(site.files_holding("sesame").is_empty() && !site.log().contains("sesame"));
    let ticketless = json!({"id": call["id"], "ticket": "00"});
    provisioner.send("POST /v1/provisioner/scan-orders", &ticketless).problem(404, "not yours");
    answer(&ticketless, found([])).problem(404, "not yours");
    answer(&call, found((0..2200).map(|n| format!("{n:1000}")))).problem(413, "4 MiB");
    answer(&call, found(["a".into()])).expect(204);
    answer(&call, found([])).problem(404, "has ended");

    let path = format!("/v1/scans/{}", text(&call["id"]));
    assert_eq!(physics.get(&path)["state"], "done");
    assert_eq!(physics.get(&format!("{path}/report"))["findings"][0]["subject"], "a");
    for (outsider, route) in [&biology, &site].into_iter().flat_map(|it| [(it, ""), (it, "/report")]) {
        outsider.send(&format!("GET {path}{route}"), "").problem(404, "there is no scan");
    }

    answer(&ask(), found(["a".into(), "b\x1b[2J".into()])).expect(204);
    answer(&ask(), json!({"is": "failed", "reason": "the store\nfailed"})).expect(204);
    physics.refused("scan web --last", "not scanned: a later scan failed: the store");
    answer(&ask(), found((0..30).map(|n| n.to_string()).chain(["a".into()]))).expect(204);
    assert_eq!(physics.json("scan web --last")["complete"], true);
    let events = physics.items("/v1/events?subject=web");
    let told: Vec<_> = events.iter().rev().filter(|it| it["actor"] == "site").map(|it| text(&it["detail"])).collect();
    assert_eq!(told[0], "vulnerabilities: not known, findings: 1, not scanned: 0, worst: high");
    assert_eq!(told[1..3], ["high: b\u{fffd}[2J is odd. (odd)", "the scan failed: the store\u{fffd}failed"]);
    assert!(told.len() == 14 && told[13].starts_with("20 more are new"), "{told:?}");
    assert_eq!(physics.issue("--role viewer").trail("web"), ["volume.create"]);
    site.assert_sound();
}
