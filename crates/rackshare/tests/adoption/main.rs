//! Pointing a site at racks that are in production.

#[path = "../common/mod.rs"]
mod common;
mod homes;
mod networks;
mod survey;

use common::{Site, User};
use rustix::process::Signal;
use serde_json::{Value, json};
use std::io::Write;

const PRODUCTION_VLAN: u16 = 20;

/// Simulated hardware that somebody else set up.
struct Rack {
    site: Site,
    owner: User,
}

impl Rack {
    /// n1 and n2 belong to `lab`, are unmanaged and on, and have a bond in the production VLAN. n3 is in the pool.
    fn in_production() -> Self {
        let site = Site::configured("shutdown_grace = '1s'");
        let owner = site.project("lab");
        site.ok("switch add sw1 sim://");
        let row = |n, owner| format!("n{n},{owner},sim://,02:00:00:00:00:0{n},sw1,a{n},02:00:00:00:01:0{n},sw1,b{n}\n");
        let rows = [row(1, "lab"), row(2, "lab"), row(3, "")].concat();
        site.write("nodes.csv", format!("name,owner,bmc,mac,switch,port,mac2,switch2,port2\n{rows}"));
        site.ok("node import nodes.csv");
        site.ok("node disable n1 n2");
        let mut rack = Self { site, owner };
        let mut facts = Vec::new();
        for n in 1..=2 {
            let (switch, node) = (rack.id("switch", "sw1"), rack.id("node", &format!("n{n}")));
            for (port, boots) in [("a", true), ("b", false)] {
                let bond = json!({"id": n, "across_pair": false, "boots": boots});
                let state =
                    json!({"enabled": true, "native": PRODUCTION_VLAN, "tagged": [30], "mtu": 9000, "bond": bond});
                facts.push(json!({"Port": [switch, format!("{port}{n}"), state]}));
            }
            facts.push(json!({"Power": [node, "on"]}));
            facts.push(json!({"BootDevice": [node, "disk"]}));
            facts.push(json!({"Bios": [node, {"Sriov": "Enabled"}, {}]}));
        }
        rack.behind_its_back(&facts);
        rack
    }

    fn id(&self, noun: &str, name: &str) -> Value {
        self.site.json(&format!("{noun} show {name}"))["id"].take()
    }

    /// Changes the simulated hardware while the site is down.
    fn behind_its_back(&mut self, facts: &[Value]) {
        self.site.end(Signal::TERM);
        let mut file = std::fs::File::options().append(true).open(self.site.data().join("simulated.jsonl")).unwrap();
        facts.iter().for_each(|fact| writeln!(file, "{fact}").unwrap());
        self.site.start_again();
        self.site.follow(&mut self.owner);
    }

    /// The last fact about each port, power supply, boot device and BIOS, which is all that the hardware is.
    fn hardware(&self) -> std::collections::BTreeMap<String, Value> {
        let journal = std::fs::read_to_string(self.site.data().join("simulated.jsonl")).unwrap();
        let fact = |line| {
            let (kind, mut parts): (String, Vec<Value>) =
                serde_json::from_str::<std::collections::BTreeMap<_, _>>(line).unwrap().pop_first().unwrap();
            let value = parts.split_off(if kind == "Port" || kind == "Heard" { 2 } else { 1 });
            // The file may or may not spell out the settings that a BIOS came with.
            let value = if kind == "Bios" { vec![value[0]["Sriov"].clone()] } else { value };
            (format!("{kind} {}", parts.last().unwrap().as_str().unwrap_or_default()), json!(value))
        };
        journal.lines().map(fact).collect()
    }

    fn port(&self, name: &str) -> Value {
        self.hardware()[&format!("Port {name}")][0].clone()
    }
}
