use crate::{column, hosts, request, site, text};
use serde_json::{Value, json};

fn filtered(filter: &str) -> Value {
    let mut reservation = hosts(1, 9);
    reservation["resource_properties"] = filter.into();
    request("x", json!([reservation]))
}

#[test]
fn filters_choose_the_hosts_that_they_describe() {
    let site = site();
    for (filter, expected) in [
        ("[]", "n1 n2 n3 n4"),
        (r#"[">=", "$vcpus", "16"]"#, "n2 n3"),
        (r#"["==", "$vcpus", 8]"#, "n1"),
        (r#"["<=", "$memory_mb", "16384"]"#, "n1 n4"),
        (r#"["!=", "$memory_mb", "512"]"#, "n1 n2 n3"),
        (r#"[">=", "$local_gb", "0"]"#, "n1 n2 n3 n4"),
        (r#"[">", "$local_gb", "0"]"#, "n4"),
        (r#"["=", "$hypervisor_hostname", "n2"]"#, "n2"),
        (r#"["=", "$hypervisor_hostname", "c0ffee"]"#, "n4"),
        (r#"["=", "$uid", "n1"]"#, "n1"),
        (r#"["!=", "$uid", "c0ffee"]"#, "n1 n2 n3"),
        (r#"["==", "$node_type", "gpu_rtx"]"#, "n3"),
        (r#"["==", "$gpu.gpu_model", "RTX 6000"]"#, "n3"),
        (r#"["==", "$gpu.gpu", "True"]"#, "n3"),
        (r#"["!=", "$gpu.gpu", "True"]"#, "n2"),
        (r#"[">", "$slot", "9"]"#, "n2"),
        (r#"["==", "$note", "say \"hi\""]"#, "n1"),
        (r#"["==", "$note", "it's"]"#, "n2"),
        (r#"["and", [">", "$vcpus", "2"], ["and", ["!=", "$node_name", "n2"], ["<", "$cpus", "99"]]]"#, "n1"),
    ] {
        let lease = site.book(filtered(filter));
        let mut chosen: Vec<_> = lease["reservations"][0]["hosts"].as_array().unwrap().iter().map(text).collect();
        chosen.sort_unstable();
        assert_eq!(chosen.join(" "), expected, "{filter}");
        site.blazar(&format!("DELETE /leases/{}", text(&lease["id"])), Value::Null, 204);
    }
    for (filter, status, cause) in [
        (r#"["==", "$note", "x\" or \"a\" = \"a"]"#, 409, "no later time"),
        (r#"[">", "$cpus", "999 or true"]"#, 409, "no later time"),
        (r#"["==", "$note", "\"'"]"#, 400, "quotation mark"),
        (r#"["==", "$true or cpus", "1"]"#, 400, "cannot name"),
        (r#"["==", "$True", "True"]"#, 400, "cannot name"),
        (r#"["==", "$1", "1"]"#, 400, "cannot name"),
        (r#"["==", "$node_typ", "x"]"#, 400, "did you mean node_type"),
        (r#"["==", "cpus", "8"]"#, 400, "not a property filter"),
        (r#"["or", ["=", "$cpus", "8"], ["=", "$cpus", "2"]]"#, 400, "not a property filter"),
        (&"[".repeat(4000), 400, "not a property filter"),
        (&"[".repeat(5000), 400, "at most 4096"),
    ] {
        site.denied("POST /leases", filtered(filter), status, cause);
    }
    site.assert_sound();
}

#[test]
fn hosts_show_their_properties_and_nothing_of_their_wiring_or_other_projects() {
    let site = site();
    let (physics, rival) = (site.project("physics"), site.project("rival"));
    let listed = physics.read("/os-hosts")["hosts"].take();
    assert_eq!(column(&listed, "hypervisor_hostname"), json!(["n1", "n2", "n3", "n4"]));
    assert_eq!(column(&listed, "vcpus"), json!([8, 16, 128, 2]));
    assert_eq!(column(&listed, "memory_mb"), json!([16384, 65536, 262144, 512]));
    assert_eq!(column(&listed, "local_gb"), json!([0, 0, 0, 40]));
    assert_eq!(listed[2]["gpu.gpu"], "True");
    let id = text(&listed[2]["id"]);
    id.parse::<u64>().unwrap();
    assert_eq!(physics.read(&format!("/os-hosts/{id}"))["host"], listed[2]);
    physics.denied("GET /os-hosts/7", Value::Null, 404, "there is no");
    let properties = physics.read("/os-hosts/properties?detail=True")["resource_properties"].take();
    let slot = json!({"property": "slot", "private": false, "values": ["10", "9"]});
    assert!(properties.as_array().unwrap().contains(&slot), "{properties}");
    let address = physics.read("/floatingips")["floatingips"][0].take();
    assert_eq!(address["floating_ip_address"], "192.0.2.1");
    assert_eq!(physics.read(&format!("/floatingips/{}", text(&address["id"])))["floatingip"], address);

    let lease = physics.book(filtered(r#"["=", "$node_type", "gpu_rtx"]"#));
    let claim = |id: &Value, lease_id: &Value| json!([{"id": id, "lease_id": lease_id, "start_date": lease["start_date"], "end_date": lease["end_date"]}]);
    let own = physics.read(&format!("/os-hosts/{id}/allocation"))["allocation"].take();
    assert_eq!(own, json!({"resource_id": id, "reservations": claim(&lease["reservations"][0]["id"], &lease["id"])}));
    let seen =
        |query: &str| column(&rival.read(&format!("/os-hosts/allocations{query}"))["allocations"], "reservations");
    assert_eq!(seen(""), json!([[], [], claim(&Value::Null, &Value::Null), []]));
    assert_eq!(seen(&format!("?lease_id={}", text(&lease["id"]))), json!([[], [], [], []]));
    for path in ["/os-hosts", "/os-hosts/properties?detail=True", "/os-hosts/allocations"] {
        let shown = rival.read(path).to_string();
        let private = ["sim:", "sw1", "port1", "52:54", "physics", text(&lease["id"]), text(&lease["project_id"])];
        assert_eq!(private.iter().find(|word| shown.contains(*word)), None);
    }
    site.assert_sound();
}
