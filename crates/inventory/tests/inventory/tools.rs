use crate::{assert_mentions, bmc, names, nics, properties, read};
use rackshare_api::BootMode;
use serde_json::json;

#[test]
fn ironic() {
    let link = |port| json!({"switch_info": "top of rack", "port_id": port});
    let nodes = json!({"nodes": [
        {"name": "n1", "driver": "ipmi", "owner": "3f2a",
         "driver_info": {"ipmi_address": "2001:db8::1", "ipmi_port": 6230, "ipmi_username": "root", "ipmi_password": "hunter2"},
         "properties": {"cpus": "16", "memory_mb": 65536, "cpu_arch": "x86_64", "capabilities": "boot_mode:bios"},
         "extra": {"root_password": "hunter2", "mirror": "https://me:hunter2@example.org/", "row": 3},
         "ports": [{"address": "52:54:00:00:00:01", "pxe_enabled": "False", "local_link_connection": link("te 1/1")},
                   {"address": "52:54:00:00:00:02", "local_link_connection": link("te 1/2")}]},
        {"uuid": "u2", "driver": "redfish",
         "driver_info": {"redfish_address": "https://192.0.2.2/", "redfish_system_id": "/redfish/v1/Systems/1", "redfish_password": "******"}},
    ], "ports": [
        {"node_uuid": "u2", "address": "52:54:00:00:00:01"},
        {"node_uuid": "u2", "address": "52:54:00:00:00:03"},
        {"node_uuid": "u2", "address": "00:00:00:00:00:00"},
    ]});
    let inventory = read("nodes.json", nodes.to_string());
    assert_eq!(names(&inventory), ["n1", "u2"]);
    let [n1, n2] = &inventory.nodes[..] else { unreachable!() };
    assert_eq!(
        [bmc(n1), bmc(n2)],
        ["ipmi://[2001:db8::1]:6230 root hunter2", "redfish://192.0.2.2/redfish/v1/Systems/1 - -"]
    );
    assert_eq!(nics(n1), ["nic1 52:54:00:00:00:02 top-of-rack te1/2", "nic2 - top-of-rack te1/1"]);
    assert_eq!(nics(n2), ["nic2 52:54:00:00:00:03 - -"]);
    assert_eq!((n1.boot_mode, &n1.owner), (Some(BootMode::Bios), &None));
    let expected = json!({
        "driver": "ipmi", "source_owner": "3f2a", "cpus": 16, "memory_mb": 65536, "memory_gb": 64, "cpu_arch": "x86_64",
        "arch": "x86_64", "capabilities": "boot_mode:bios", "capability": {"boot_mode": "bios"}, "extra": {"row": 3},
    });
    assert_eq!(properties(n1), expected);
    assert_mentions(
        &inventory.remarks,
        &["masked", "52:54:00:00:00:01 is given more than once", "mirror looks like a secret"],
    );
    assert!(!inventory.remarks.concat().contains("hunter2"));
}

#[test]
fn tripleo() {
    let node = json!({"pm_type": "pxe_ipmitool", "pm_addr": "192.0.2.1", "pm_user": "root", "pm_password": "hunter2",
                      "mac": ["52:54:00:00:00:0A"], "cpu": "4", "memory": "6144", "arch": "x86_64"});
    let inventory = read("instackenv.json", json!({"nodes": [node]}).to_string());
    assert_eq!(names(&inventory), ["node-52-54-00-00-00-0a"]);
    assert_eq!(bmc(&inventory.nodes[0]), "ipmi://192.0.2.1 root hunter2");
    let found = properties(&inventory.nodes[0]);
    assert_eq!(
        json!([found["cpus"], found["memory_gb"], found["arch"], found["pm_addr"]]),
        json!([4, 6, "x86_64", null])
    );
}

#[test]
fn bifrost() {
    let yaml = "h1:\n  driver_info:\n    power: {ipmi_address: 192.0.2.1, ipmi_bridging: dual, ipmi_password: 0123}\n  \
                nics:\n  - mac: 52:54:00:00:00:01\n  properties: {ram: '32760'}\n";
    let inventory = read("hosts", yaml);
    assert_eq!((names(&inventory), bmc(&inventory.nodes[0])), (vec!["h1"], "ipmi-bridged://192.0.2.1 - 0123".into()));
    assert_eq!(properties(&inventory.nodes[0]), json!({"ram": 32760, "memory_gb": 32}));
    assert_eq!(nics(&inventory.nodes[0]), ["nic1 52:54:00:00:00:01 - -"]);
    assert_mentions(
        &read("hosts.yml", yaml.replace("0123", "1e5")).problems,
        &["hosts.yml host h1: the BMC's password"],
    );

    let row = |n, password, host| format!("52:54:00:00:00:0{n},root,{password},192.0.2.{host},2,4096,100,,,,h{n}\n");
    let inventory = read("hosts.csv", row(1, "a", 1) + &row(2, "b", 2) + &row(3, "c", 2) + &row(4, "d,e", 4));
    assert_eq!(
        inventory.nodes.iter().map(bmc).collect::<Vec<_>>(),
        ["ipmi://192.0.2.1 root a", "- root b", "- root c"]
    );
    assert_mentions(&inventory.problems, &["hosts.csv line 4"]);
}

#[test]
fn metal3_and_tinkerbell() {
    let inventory = read(
        "hosts.yaml",
        "
apiVersion: metal3.io/v1alpha1
kind: BareMetalHost
metadata: {name: m1, namespace: metal, labels: {rack: r1}}
spec: {bootMode: legacy, bootMACAddress: '52:54:00:00:00:01', bmc: {address: '192.0.2.1:6230', credentialsName: login}}
status: {hardware: {cpu: {count: 8}, nics: [{mac: '52:54:00:00:00:02'}, {mac: '52:54:00:00:00:01'}]}}
---
apiVersion: v1
kind: List
items:
- {apiVersion: v1, kind: Secret, metadata: {name: login, namespace: metal}, data: {username: cm9vdAo=}, stringData: {password: pw}}
- {apiVersion: v1, kind: Secret, metadata: {name: login, namespace: other}, stringData: {username: other}}
- apiVersion: tinkerbell.org/v1alpha1
  kind: Hardware
  metadata: {name: t1}
  spec: {bmcRef: {name: b1}, userData: hunter2, interfaces: [{dhcp: {mac: '52:54:00:00:00:03', arch: aarch64}}]}
- apiVersion: bmc.tinkerbell.org/v1alpha1
  kind: Machine
  metadata: {name: b1}
  spec: {connection: {host: 192.0.2.2, authSecretRef: {name: login, namespace: other}}}
",
    );
    assert_eq!(names(&inventory), ["m1", "t1"]);
    let [m1, t1] = &inventory.nodes[..] else { unreachable!() };
    assert_eq!([bmc(m1), bmc(t1)], ["ipmi://192.0.2.1:6230 root pw", "ipmi://192.0.2.2 other -"]);
    assert_eq!(nics(m1), ["nic1 52:54:00:00:00:01 - -", "nic2 52:54:00:00:00:02 - -"]);
    assert_eq!((m1.boot_mode, &properties(m1)["cpus"]), (Some(BootMode::Bios), &json!(8)));
    assert_eq!(properties(t1), json!({"arch": "aarch64"}));

    let table = read("hardware.csv", "hostname,bmc_ip,ip_address,netmask,labels\nw1,192.0.2.1,,,type=cp|row=a\n");
    assert_eq!((names(&table), bmc(&table.nodes[0])), (vec!["w1"], "ipmi://192.0.2.1 - -".into()));
    assert_eq!(properties(&table.nodes[0]), json!({"labels": {"type": "cp", "row": "a"}}));
}

#[test]
fn a_testbed_node_shows_tenants_no_bmc_or_port() {
    let record = json!({
        "type": "node", "uid": "elm-1", "architecture": {"nb_threads": 64}, "main_memory": {"ram_size": 1_u64 << 36},
        "gpu_devices": {"nvidia0": {"model": "T4"}},
        "network_adapters": [
            {"device": "eth0", "interface": "Ethernet", "mac": "52:54:00:00:00:01"},
            {"device": "eth1", "mounted": true, "mac": "52:54:00:00:00:02", "switch": "gw", "switch_port": "Te 1/2"},
            {"device": "ib0", "interface": "InfiniBand", "mac": "00:11:75:01:01:09:2a:7b"},
            {"device": "bmc", "management": true, "ip": "192.0.2.1", "network_address": "elm-1-bmc.example.org"},
        ],
    });
    let inventory = read("elm-1.json", record.to_string());
    let (node, found) = (&inventory.nodes[0], properties(&inventory.nodes[0]));
    assert_eq!(nics(node), ["eth1 52:54:00:00:00:02 gw Te1/2", "eth0 52:54:00:00:00:01 - -"]);
    assert_eq!(bmc(node), "ipmi://192.0.2.1 - -");
    assert_eq!(json!([found["cpus"], found["memory_gb"], found["gpu"], found["gpus"]]), json!([64, 64, "T4", 1]));
    assert_eq!(found["network_adapters"][1], json!({"device": "eth1", "mounted": true}));
    assert_eq!(found["network_adapters"][3], json!({"device": "bmc", "management": true}));
}
