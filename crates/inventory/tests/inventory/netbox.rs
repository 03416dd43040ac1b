use crate::{assert_mentions, bmc, names, nics, properties, read, try_read};
use rackshare_inventory::Known;
use serde_json::{Value, json};

#[test]
fn replies_in_several_files_are_linked() {
    let device = |id, name: Value, role, tenant| {
        json!({
            "id": id, "name": name, "site": {"id": 1, "name": "Hall"}, "role": {"id": 1, "name": role},
            "device_type": {"id": 1, "model": "R1", "manufacturer": {"id": 1, "name": "Acme"}},
            "tenant": {"id": 1, "name": tenant}, "status": {"value": "active", "label": "Active"},
            "oob_ip": {"id": 1, "address": format!("192.0.2.{id}/24")}, "comments": "root / hunter2",
            "custom_fields": {"gpus": 2, "ipmi_password": "hunter2"},
        })
    };
    let devices = [device(1, "web 1".into(), "Server", "High Energy"), device(2, Value::Null, "Leaf Switch", "IT")];
    let far = |name| json!({"id": 90, "name": name, "device": {"id": 2, "name": "leaf"}});
    let interface = |id, name, is_bmc, ends: Value| {
        json!({"id": id, "name": name, "device": {"id": 1}, "mgmt_only": is_bmc, "connected_endpoints": ends,
               "mac_address": format!("52:54:00:00:00:0{id}")})
    };
    let interfaces = json!([
        interface(1, "eno1", false, json!([far("xe-1")])),
        interface(2, "eno2", false, json!(null)),
        interface(3, "bmc", true, json!(null))
    ]);
    let end = |object| json!([{"object_type": "dcim.interface", "object": object}]);
    let cables = json!({"results": [{"a_terminations": end(far("xe-2")), "b_terminations": end(json!({"id": 2}))}]});
    let texts = [json!({"count": 3, "results": devices}), interfaces, cables].map(|reply| reply.to_string());
    let files: Vec<_> = ["d.json", "i.json", "c.json"].into_iter().zip(texts.iter().map(String::as_bytes)).collect();
    let inventory = try_read(&files, Known { nodes: &[], projects: &["high-energy".into()] }).unwrap();

    assert_eq!(names(&inventory), ["web-1", "device-2"]);
    let [server, switch] = &inventory.nodes[..] else { unreachable!() };
    assert_eq!(nics(server), ["eno1 52:54:00:00:00:01 leaf xe-1", "eno2 52:54:00:00:00:02 leaf xe-2"]);
    assert_eq!((bmc(server), server.owner.as_deref()), ("ipmi://192.0.2.1 - -".into(), Some("high-energy")));
    assert_eq!((&switch.bmc, &switch.owner), (&None, &None));
    let expected = json!({
        "id": 1, "source_name": "web 1", "site": "Hall", "role": "Server", "device_type": "R1", "model": "R1",
        "manufacturer": "Acme", "vendor": "Acme", "tenant": "High Energy", "status": "active", "custom_fields": {"gpus": 2},
    });
    assert_eq!(properties(server), expected);
    assert_mentions(
        &inventory.remarks,
        &["3 devices and 2 are here", "\"IT\" is no project", "ipmi_password", "comments"],
    );
}

#[test]
fn a_dump_is_followed_through_its_keys_and_cable_paths() {
    let record = |model, pk, fields| json!({"model": model, "pk": pk, "fields": fields});
    let dump = json!([
        record("dcim.site", 1, json!({"name": "East"})),
        record("dcim.site", 2, json!({"name": "West"})),
        record("dcim.manufacturer", 1, json!({"name": "Acme"})),
        record("dcim.devicetype", 1, json!({"model": "R1", "manufacturer": 1})),
        record("dcim.device", 1, json!({"name": "db", "site": 1, "device_type": 1, "position": "4.0"})),
        record("dcim.device", 2, json!({"name": "db", "site": 2})),
        record("dcim.device", 3, json!({"name": "leaf", "site": 1})),
        record(
            "dcim.interface",
            1,
            json!({"name": "eno1", "device": 1, "mac_address": "52:54:00:00:00:01", "_path": 1})
        ),
        record("dcim.interface", 2, json!({"name": "xe-1", "device": 3})),
        record(
            "dcim.cablepath",
            1,
            json!({"path": [["5:1"], ["19:1"], ["7:3"], ["19:2"], ["5:2"]], "is_complete": true})
        ),
    ]);
    let inventory = read("dump.json", dump.to_string());
    assert_eq!(names(&inventory), ["db-East", "db-West", "leaf"]);
    assert_eq!(nics(&inventory.nodes[0]), ["eno1 52:54:00:00:00:01 leaf xe-1"]);
    let found = properties(&inventory.nodes[0]);
    assert_eq!(json!([found["vendor"], found["model"], found["position"]]), json!(["Acme", "R1", 4]));
}

#[test]
fn the_table_of_devices() {
    let inventory =
        read("d.csv", "Name,Role,Manufacturer,Type,Site,OOB IP,State\nweb 1,Server,Acme,R1,Hall,192.0.2.1/24,OR\n");
    assert_eq!((names(&inventory), bmc(&inventory.nodes[0])), (vec!["web-1"], "ipmi://192.0.2.1 - -".into()));
    let found = properties(&inventory.nodes[0]);
    assert_eq!(json!([found["model"], found["source_state"], found["state"]]), json!(["R1", "OR", null]));
}
