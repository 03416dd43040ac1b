//! Who gets into the endpoint, what they see there, and for how long.

use crate::common::eventually;
use crate::{Bmc, SESSIONS, SYSTEMS, leased, text};
use rustix::process::Signal;
use serde_json::{Value, json};
use std::collections::BTreeSet;

fn links(value: &Value, found: &mut Vec<String>) {
    match value {
        Value::Object(fields) => {
            found.extend(fields.get("@odata.id").map(|link| text(link).to_owned()));
            fields.values().for_each(|value| links(value, found));
        }
        Value::Array(items) => items.iter().for_each(|value| links(value, found)),
        _ => {}
    }
}

#[test]
fn every_link_leads_somewhere_and_only_for_its_own_lease() {
    let (site, tenant) = leased();
    // The same project's, which a check of the project alone would let in.
    tenant.ok("lease create other --node n3 --for 1h --wait");
    let (own, other) = (Bmc::of(&tenant, "run").log_in().0, Bmc::of(&tenant, "other"));
    let strangers = [
        Bmc { password: own.password.clone(), ..other.clone() },
        Bmc { password: tenant.token().into(), session: None, ..own.clone() },
        Bmc { session: Some(site.token().into()), ..own.clone() },
        Bmc { user: String::new(), password: String::new(), ..other.clone() },
    ];
    let (mut queue, mut seen) = (vec!["/redfish/v1/".to_owned()], BTreeSet::new());
    while let Some(path) = queue.pop() {
        if !seen.insert(path.clone()) {
            continue;
        }
        let document = own.get(&path);
        assert_eq!(document["@odata.id"], path);
        assert!(!document.to_string().contains("n3") && !document.to_string().contains("sw1"), "{document}");
        links(&document, &mut queue);
        for stranger in strangers.iter().filter(|_| path != "/redfish/v1/") {
            stranger.call("GET", &path, Value::Null).refused(401, "unknown");
        }
        if path.contains("/n1") || path.contains("/Sessions/") {
            assert_eq!(other.call("GET", &path, Value::Null).status, 404, "{path}");
        }
    }
    assert_eq!(seen.len(), 16, "{seen:?}");
    assert_eq!(own.get(&format!("{SYSTEMS}/n2/EthernetInterfaces/nic1/"))["MACAddress"], "52:54:00:00:00:02");
    for (client, status) in strangers.iter().map(|stranger| (stranger, 401)).chain([(&other, 404)]) {
        let patch = json!({"Boot": {"BootSourceOverrideTarget": "Hdd"}});
        assert_eq!(client.call("PATCH", &format!("{SYSTEMS}/n1"), patch).status, status);
        assert_eq!(client.reset("n1", "On").status, status);
    }
    strangers[0].try_log_in().refused(401, "unknown");
    assert_eq!(strangers[3].get("/redfish")["v1"], "/redfish/v1/");
    assert_eq!(strangers[3].get("/redfish/v1/odata")["value"][0]["url"], "/redfish/v1/");
    assert_eq!(
        strangers[3].call("GET", "/redfish/v1/$metadata", Value::Null).headers["content-type"],
        "application/xml"
    );
    assert!(!tenant.ok("audit").contains("redfish:"));

    for secret in [&own.password, own.session.as_ref().unwrap()] {
        let mut bearer = tenant.clone();
        bearer.settings.insert("RACKSHARE_TOKEN".into(), secret.clone());
        bearer.refused("whoami", "the token is unknown");
        assert!(!site.log().contains(secret) && !site.ok("audit").contains(secret));
    }
    tenant.issue("--role viewer").refused("lease bmc run", "role member");
    site.project("beta").refused("lease bmc run", "there is no lease");
}

#[test]
fn bmc6_access_changes_hands_with_the_node() {
    let (site, alpha) = leased();
    let basic = Bmc::of(&alpha, "run");
    let session = basic.log_in().0;
    alpha.ok("lease release run n2");
    assert_eq!(session.members(SYSTEMS), ["n1"]);
    session.reset("n2", "On").refused(404, "holds no node");

    let beta = site.project("beta");
    beta.ok("lease create run --node n1 --start +2h --for 1h");
    let next = Bmc::of(&beta, "run");
    assert!(next.members(SYSTEMS).is_empty());
    next.reset("n1", "On").refused(404, "holds no node");

    alpha.ok("lease end run");
    [&basic, &session].into_iter().for_each(Bmc::assert_shut_out);
    basic.try_log_in().refused(401, "has ended");
    beta.ok("lease update run --start now --wait");
    [&basic, &session].into_iter().for_each(Bmc::assert_shut_out);
    assert_eq!(next.reset("n1", "On").status, 204);

    beta.ok("lease update run --end +4s");
    eventually("the lease expires", 60, || (next.call("GET", SYSTEMS, Value::Null).status == 401).then_some(()));
    site.assert_sound();
}

#[test]
fn a_password_lasts_until_it_is_rotated_or_somebody_who_knew_it_leaves() {
    let (mut site, mut tenant) = leased();
    let first = Bmc::of(&tenant, "run");
    let session = first.log_in().0;
    let second = Bmc::of(&tenant, "run --rotate");
    [&first, &session].into_iter().for_each(Bmc::assert_shut_out);

    tenant.ok("lease update run --name renamed");
    site.end(Signal::KILL);
    site.start_again();
    site.follow(&mut tenant);
    let second = Bmc { url: site.url().into(), ..second };
    assert_eq!(second.members(SYSTEMS), ["n1", "n2"]);

    for user in ["ann", "bob"] {
        site.ok(&format!("user create {user}"));
        site.ok(&format!("project add-member alpha {user} --role member"));
    }
    assert_eq!(Bmc::of(&site.issue("--user ann"), "renamed").password, second.password);
    site.ok("project remove-member alpha bob");
    second.get(SYSTEMS);
    site.ok("project add-member alpha ann --role viewer");
    second.assert_shut_out();
    Bmc::of(&tenant, "renamed").get(SYSTEMS);
    assert!(tenant.ok("audit").contains("no longer a member"));
}

#[test]
fn sessions_end_and_are_bounded_for_each_lease() {
    let (_site, tenant) = leased();
    tenant.ok("lease create other --node n3 --for 1h");
    let (basic, other) = (Bmc::of(&tenant, "run"), Bmc::of(&tenant, "other").log_in().0);
    let (closed, path) = basic.log_in();
    assert_eq!(other.call("DELETE", &path, Value::Null).status, 404);
    assert_eq!(closed.call("DELETE", &path, Value::Null).status, 204);
    closed.assert_shut_out();

    let [busy, idle] = [(); 2].map(|()| basic.log_in().0);
    busy.get(SYSTEMS);
    (0..63).for_each(|_| drop(basic.log_in()));
    idle.assert_shut_out();
    assert_eq!((busy.members(SESSIONS).len(), other.members(SESSIONS).len()), (64, 1));
}
