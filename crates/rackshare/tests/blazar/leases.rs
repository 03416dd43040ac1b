use crate::common::eventually;
use crate::{column, hosts, request, site, text};
use serde_json::{Value, json};

fn path(lease: &Value) -> String {
    format!("/leases/{}", text(&lease["id"]))
}

fn network(filter: Value) -> Value {
    json!({"resource_type": "network", "network_name": "my net", "resource_properties": filter.to_string()})
}

fn addresses(amount: u32, required: &[&str]) -> Value {
    json!({"resource_type": "virtual:floatingip", "network_id": "x", "amount": amount, "required_floatingips": required})
}

#[test]
fn a_lease_of_every_kind_comes_back_as_it_was_asked_for() {
    let site = site();
    let physics = site.project("physics");
    let vlan = json!(["and", ["==", "$physical_network", "physnet1"], ["==", "$segment_id", "345"]]);
    let asked = json!([addresses(2, &["192.0.2.3"]), hosts(1, 9), network(vlan), addresses(1, &[])]);
    let lease = physics.book(request("My run (1)", asked.clone()));
    assert_eq!((&lease["name"], &lease["status"]), (&json!("My run (1)"), &json!("PENDING")));
    assert_eq!(lease["end_date"], "2090-01-02T00:00:00.000000");
    let given = &lease["reservations"];
    for (index, asked) in asked.as_array().unwrap().iter().enumerate() {
        asked.as_object().unwrap().iter().for_each(|(key, value)| assert_eq!(given[index][key], *value));
    }
    assert_eq!(given[0]["floatingips"][0], "192.0.2.3");
    assert_eq!([0, 3].map(|index| given[index]["floatingips"].as_array().unwrap().len()), [2, 1]);
    assert_eq!(given[1]["hosts"].as_array().unwrap().len(), 4);
    assert_eq!(physics.read(&path(&lease))["lease"], lease);
    assert_eq!(
        physics.json("lease show My-run-1")["vlans"],
        json!([{"network": "my-net", "vlan": 345, "named": true}])
    );

    let twin = physics.book(request("My run (1)", json!([network(json!([]))])));
    assert_eq!(column(&physics.read("/leases")["leases"], "name"), json!(["My run (1)", "My run (1)"]));
    physics.native(&format!("PATCH /v1{}", path(&twin)), json!({"name": "renamed"}));
    assert_eq!(physics.read(&path(&twin))["lease"]["name"], "renamed");

    // Its holder can put anything in the label.
    for label in ["[", r#"{"reservations": [{"resource_type": "network", "network_name": "x"}]}"#] {
        physics.native(&format!("PATCH /v1{}", path(&lease)), json!({"labels": {"blazar": label}}));
        let shown = physics.read(&path(&lease));
        assert_eq!(column(&shown["lease"]["reservations"], "amount"), json!([null, null, 1, 1, 1]));
    }
    site.assert_sound();
}

#[test]
fn a_refused_lease_books_nothing() {
    let site = site();
    let physics = site.project("physics");
    let host = |key: &str, value: &str| {
        let mut reservation = hosts(1, 1);
        reservation[key] = value.into();
        reservation
    };
    for (reservation, status, cause) in [
        (json!({"resource_type": "virtual:instance", "vcpus": 1}), 400, "not support the resource_type"),
        (json!({}), 400, "physical:host"),
        (host("min", ""), 400, "whole numbers"),
        (hosts(0, 1), 400, "from 1"),
        (hosts(2, 1), 400, "above max"),
        (host("resource_property", "[]"), 400, "unknown field `resource_property`"),
        (host("before_end", "dance"), 400, "before_end"),
        (hosts(4, 4), 409, "no later time"),
        (network(json!(["==", "$stitch_provider", "fabric"])), 400, "stitch_provider"),
        (network(json!(["==", "$segment_id", "4000"])), 400, "VLAN 4000"),
        (addresses(1, &["192.0.2.1", "192.0.2.2"]), 400, "more addresses"),
        (addresses(1, &["192.0.2.9"]), 404, "192.0.2.9"),
        (addresses(4, &[]), 409, "no later time"),
    ] {
        physics.denied("POST /leases", request("x", json!([hosts(1, 1), reservation])), status, cause);
    }
    for (key, value, cause) in [
        ("name", json!(""), "1 to 255"),
        ("start_date", json!("2020-01-01 00:00"), "in the past"),
        ("end_date", json!("tomorrow"), "YYYY-MM-DD HH:MM"),
        ("end_date", json!("9999-12-31 23:59"), "not a date"),
        ("end_date", Value::Null, "needs a name, an end_date"),
        ("before_end_date", json!("2090-01-01 12:00"), "not support"),
        ("reservations", json!(vec![hosts(1, 1); 33]), "at most 32"),
    ] {
        let mut body = request("x", json!([hosts(1, 1)]));
        body[key] = value;
        physics.denied("POST /leases", body, 400, cause);
    }
    site.ok("policy set max_nodes=1");
    physics.denied("POST /leases", request("x", json!([hosts(2, 2)])), 409, "max_nodes");
    assert_eq!(physics.read("/leases"), json!({"leases": []}));
    site.assert_sound();
}

#[test]
fn an_update_is_whole_or_not_at_all() {
    let site = site();
    let physics = site.project("physics");
    let lease = physics.book(request("run", json!([hosts(1, 1), hosts(3, 3), addresses(1, &[])])));
    let (put, ids) = (format!("PUT {}", path(&lease)), column(&lease["reservations"], "id"));
    let change = |first: Value| {
        let sizes = json!([first, {"id": ids[1], "min": 1, "max": 1}]);
        json!({"name": "longer run", "end_date": "2090-01-03 00:00", "reservations": sizes})
    };
    for (first, status, cause) in [
        (json!({"id": ids[0], "min": 4, "max": 4}), 409, "ask for less"),
        (json!({"id": ids[0], "min": 2}), 400, "above max"),
        (json!({"id": ids[0], "resource_properties": "[\"=\", \"$slot\", \"9\"]"}), 400, "cannot change"),
        (json!({"id": ids[2], "amount": 2}), 400, "amount cannot change"),
        (json!({"id": lease["id"], "max": 2}), 400, "no reservation"),
    ] {
        physics.denied(&put, change(first), status, cause);
        assert_eq!(physics.read(&path(&lease))["lease"], lease);
    }
    let changed = physics.blazar(&put, change(json!({"id": ids[0], "max": "9"})), 200)["lease"].take();
    assert_eq!((text(&changed["name"]), text(&changed["end_date"])), ("longer run", "2090-01-03T00:00:00.000000"));
    assert_eq!(column(&changed["reservations"], "id"), ids);
    assert_eq!(column(&changed["reservations"], "max"), json!([9, 1, null]));
    assert_eq!([0, 1].map(|index| changed["reservations"][index]["hosts"].as_array().unwrap().len()), [3, 1]);

    let started = physics.blazar(&put, json!({"start_date": "now"}), 200)["lease"].take();
    assert_eq!(started["status"], "ACTIVE");
    physics.denied(&put, json!({"start_date": "2090-01-01 00:00"}), 409, "has started");
    let same_start = text(&started["start_date"])[..16].replace('T', " ");
    physics.blazar(&put, json!({"start_date": same_start, "reservations": [{"id": ids[1], "max": 2}]}), 200);
    site.assert_sound();
}

#[test]
fn an_expired_lease_is_terminated_and_a_deleted_one_is_gone() {
    let mut site = site();
    let mut physics = site.project("physics");
    let expired = physics.native("POST /v1/leases", json!({"name": "brief", "duration_s": 1, "nodes": [{"count": 1}]}));
    let pending = physics.book(request("pending", json!([hosts(1, 1)])));
    let active = physics.book(json!({"name": "active", "end_date": "2089-01-01 00:00", "reservations": [hosts(2, 2)]}));
    assert_eq!(active["status"], "ACTIVE");
    eventually("the brief lease is history", 60, || {
        let lease = physics.json("lease show brief");
        (lease["state"] == "ended" && lease["progress"] == json!([])).then_some(())
    });
    let put = format!("PUT {}", path(&expired));
    physics.denied(&put, json!({"end_date": "2090-01-01 00:00"}), 409, "only its name");
    physics.blazar(&put, json!({"name": "long ago"}), 200);
    let listed = physics.read("/leases")["leases"].take();
    assert_eq!(column(&listed, "name"), json!(["long ago", "pending", "active"]));
    assert_eq!(column(&listed, "status"), json!(["TERMINATED", "PENDING", "ACTIVE"]));

    let (viewer, rival) = (physics.issue("--role viewer"), site.project("rival"));
    assert_eq!(rival.read("/leases"), json!({"leases": []}));
    for path in [&expired, &pending, &active].map(path) {
        for (method, body) in [("PUT", json!({"name": "x"})), ("DELETE", Value::Null)] {
            viewer.denied(&format!("{method} {path}"), body.clone(), 403, "role member");
            rival.denied(&format!("{method} {path}"), body, 404, "there is no lease");
        }
        physics.blazar(&format!("DELETE {path}"), Value::Null, 204);
        for method in ["GET", "DELETE"] {
            physics.denied(&format!("{method} {path}"), Value::Null, 404, "deleted");
        }
    }
    site.end(rustix::process::Signal::KILL);
    site.start_again();
    site.follow(&mut physics);
    assert_eq!(physics.read("/leases"), json!({"leases": []}));
    assert_eq!(column(&physics.json("lease list --all"), "state"), json!(["ended", "ended", "ended"]));
    site.assert_sound();
}
