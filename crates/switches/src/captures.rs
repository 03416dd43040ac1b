//! The parsers, on what real switches printed.

use crate::config::{Config, ROUTED};
use crate::dialects::speech;
use rackshare_core::Vlan;
use rackshare_core::model::{Dialect, PortState};
use serde_json::Value;
use std::io::Write;
use std::path::Path;

/// None if the captures are not there.
fn capture(file: &str) -> Option<String> {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../../shared/data/switch");
    if !folder.is_dir() {
        assert!(std::env::var_os("CI").is_none(), "{} is missing", folder.display());
        // Past the harness, which hides what a passing test prints.
        std::io::stderr().write_all(format!("skipped {file}: {} is missing\n", folder.display()).as_bytes()).unwrap();
        return None;
    }
    Some(std::fs::read_to_string(folder.join(file)).unwrap())
}

struct Parsed(Dialect, Config);

impl Parsed {
    fn from(dialect: Dialect, replies: &[&str]) -> Self {
        Self(dialect, speech(dialect).parse(replies).unwrap())
    }

    fn port(&self, name: &str) -> PortState {
        self.1.state(&self.0.recognise(name).unwrap()).unwrap()
    }

    fn says(&self, name: &str) -> String {
        self.port(name).to_string()
    }

    fn vlans(&self) -> Vec<u16> {
        self.1.vlans.iter().map(|vlan| vlan.0).collect()
    }
}

fn heard(dialect: Dialect, text: &str, port: &str) -> Vec<String> {
    let mut ids: Vec<_> =
        speech(dialect).lldp(text).into_iter().filter(|(at, _)| at.to_string() == port).map(|(_, id)| id).collect();
    ids.sort();
    ids
}

#[test]
fn dell_os9() {
    let Some(text) = capture("dell-os9/show_running-config") else { return };
    let switch = Parsed::from(Dialect::DellOs9, &[&text]);
    assert_eq!((switch.1.links.len(), switch.vlans()), (35, vec![1]));
    assert_eq!(
        ["Te0/0", "Fo0/20", "Fo0/16"].map(|port| switch.says(port)),
        ["nothing (shut)", "native VLAN 1 (shut)", "nothing (shut, a routed port)"]
    );
    // Its one neighbour is on the management port, which is none of ours.
    let lldp = capture("dell-os9/show_lldp_neighbors_detail").unwrap();
    assert!(speech(Dialect::DellOs9).lldp(&lldp).is_empty());
    let moved = lldp.replace("Local Interface Ma 0/0", "Local Interface Te 0/1");
    assert_eq!(
        heard(Dialect::DellOs9, &moved, "TenGigabitEthernet0/1"),
        ["90:b1:1c:f4:2f:6d", "TenGigabitEthernet 0/33"]
    );
}

#[test]
fn dell_os10() {
    let Some(text) = capture("dell-os10/show_running-config") else { return };
    let switch = Parsed::from(Dialect::DellOs10, &[&text]);
    assert_eq!((switch.1.links.len(), switch.vlans()), (33, vec![1, 100]));
    assert_eq!(
        ["eth1/1/1", "eth1/1/2"].map(|port| switch.says(port)),
        ["native VLAN 1 (MTU 1500)", "no native VLAN (MTU 1500)"]
    );
    assert!(switch.1.link(&Dialect::DellOs10.bond(12)).paired);
    let lldp = capture("dell-os10/show_lldp_neighbors__display-xml").unwrap();
    assert_eq!(heard(Dialect::DellOs10, &lldp, "ethernet1/1/1"), ["14:18:77:09:ae:00", "ethernet1/1/3"]);
}

#[test]
fn nxos() {
    let Some(text) = capture("cisco-nxos/show_running_config.txt") else { return };
    let switch = Parsed::from(Dialect::Nxos, &[&text]);
    assert_eq!((switch.1.links.len(), switch.vlans()), (144, vec![1, 301, 302, 303, 304, 550, 551, 552, 559]));
    assert_eq!(
        (switch.port("Eth2/1").oddity.as_deref(), switch.says("Eth2/8")),
        (Some(ROUTED), "nothing (shut)".into())
    );
    let lldp = capture("cisco-nxos/show_lldp_neighbors_detail.raw").unwrap();
    assert_eq!(heard(Dialect::Nxos, &lldp, "Ethernet1/1"), ["50:87:89:a1:d8:d6", "Ethernet1/1"]);
}

#[test]
fn eos() {
    let Some(text) = capture("arista-eos/running_config.text") else { return };
    let switch = Parsed::from(Dialect::Eos, &[&text]);
    assert_eq!(switch.vlans(), [1, 10, 100, 200, 201, 202, 204, 300]);
    assert_eq!(switch.says("Et1"), "native VLAN 1 (MTU 9214)");
    let bond = switch.1.link(&Dialect::Eos.bond(10));
    assert!(bond.paired && !bond.fallback);
    assert_eq!(
        heard(Dialect::Eos, &capture("arista-eos/show_lldp_neighbors.raw").unwrap(), "Ethernet3/1"),
        ["Ethernet3/2"]
    );
}

/// There is no capture of a Junos configuration.
#[test]
fn junos() {
    let Some(lldp) = capture("junos/show_lldp_neighbors.raw") else { return };
    assert_eq!(heard(Dialect::Junos, &lldp, "ge-0/0/0"), ["2c:6b:f5:a2:08:c0", "ge-0/0/0"]);
}

#[test]
fn brocade() {
    let Some(text) = capture("brocade/nos_show_running-config") else { return };
    let switch = Parsed::from(Dialect::Brocade, &[&text]);
    assert_eq!((switch.1.links.len(), switch.vlans()), (52, vec![1]));
    assert_eq!(switch.says("Te104/0/1"), "no native VLAN (MTU 1500)");
}

#[test]
fn cumulus() {
    let Some(text) = capture("cumulus/nvue-applied-config.json") else { return };
    let switch = Parsed::from(Dialect::Cumulus, &["eth0 lo swp1 swp3", &text]);
    assert_eq!(switch.vlans().len(), 333);
    assert_eq!(switch.says("swp2"), "native VLAN 1 and 4093 tagged VLANs (MTU 9216, port-channel 11 of a pair)");
    assert_eq!(switch.says("swp3"), "nothing (shut)");
    assert!(
        switch.port("swp31").enabled && switch.port("swp29").oddity.is_some() && switch.port("peerlink").carries_all()
    );

    let replies = capture("cumulus/lldp.output").unwrap();
    let replies =
        serde_json::Deserializer::from_str(&replies).into_iter::<Value>().map(|reply| reply.unwrap()[0].take());
    let mut tables = 0;
    for text in
        replies.filter(|reply| reply["devtype"] == "linux").filter_map(|reply| Some(reply["data"].as_str()?.to_owned()))
    {
        // These came from servers, which run the same lldpd under other port names.
        let heard = speech(Dialect::Cumulus).lldp(&text.replace("Interface:    eth", "Interface:    swp"));
        assert_eq!(heard.len(), 2 * text.matches("ChassisID:").count());
        tables +=
            usize::from(heard.iter().any(|(port, id)| (&*port.to_string(), &**id) == ("swp1", "52:54:00:7f:7a:90")));
    }
    assert_eq!(tables, 1);
}

#[test]
fn sonic() {
    let Some(text) = capture("sonic/config_db.json") else { return };
    // The capture has Redis's flat keys, which `sonic-cfggen` groups by table.
    let mut tables = Value::Null;
    for (key, row) in serde_json::from_str::<serde_json::Map<_, _>>(&text).unwrap() {
        let (table, key) = key.split_once('|').unwrap();
        tables[table][key] = row;
    }
    let switch = Parsed::from(Dialect::Sonic, &[&tables.to_string()]);
    assert_eq!(switch.vlans(), [1000, 2000, 3000, 4000]);
    assert_eq!(switch.says("Ethernet4"), "native VLAN 1000 (MTU 9100)");
    let member = switch.port("Ethernet32");
    assert_eq!((member.bond.unwrap().id, member.tagged), (1001, [Vlan(4000)].into()));
    assert!(["Ethernet0", "Ethernet112"].iter().all(|port| switch.port(port).oddity.as_deref() == Some(ROUTED)));
}
