//! From a request for nodes to their hand-over, when the switches are slow and the site has yet to log in to them.

use super::Setup;
use super::http::Api;
use super::report::{Goal, Row, Unit};
use super::rig::{Site, eventually};
use anyhow::ensure;
use rackshare_mock_switch::{Faults, Kind, MockSwitch, USER, private_key};
use std::time::{Duration, Instant};
use tokio::runtime::Runtime;

const LOGIN: Duration = Duration::from_secs(3);
const ROUND_TRIP: Duration = Duration::from_millis(700);

/// Gives the port an operator's VLAN 7, tagged.
fn make_trunk(switch: &MockSwitch, port: &str) {
    let configure = |settings: &str| {
        format!("configure terminal; {settings}").replace("PORT", &format!("interface {port}; no shutdown"))
    };
    switch.by_hand(&match switch.kind {
        Kind::Nxos | Kind::Eos => configure("vlan 7; PORT; switchport mode trunk; switchport trunk allowed vlan 7"),
        Kind::DellOs10 => configure("interface vlan 7; PORT; switchport mode trunk; switchport trunk allowed vlan 7"),
        Kind::DellOs9 => configure("default-vlan disable; PORT; portmode hybrid; switchport"),
        Kind::Brocade => configure("PORT; switchport; switchport mode trunk-no-default-native"),
        Kind::Junos => {
            let set = format!("set interfaces {port} unit 0 family ethernet-switching");
            format!("configure private; set vlans v7 vlan-id 7; {set} interface-mode trunk; {set} vlan members [ 7 ]; commit")
        }
        Kind::Cumulus => format!(
            "nv set interface {port} link state up; nv set interface {port} bridge domain br_default vlan 7; nv config apply -y"
        ),
        Kind::Sonic => format!("sudo -n config interface startup {port}"),
    });
}

struct Hall {
    site: Site,
    switches: Vec<MockSwitch>,
    per_switch: usize,
}

impl Hall {
    /// Each switch has its nodes, and an uplink after them. Every port has been leased once.
    fn build(
        setup: &Setup,
        runtime: &Runtime,
        kinds: impl Iterator<Item = Kind>,
        per_switch: usize,
    ) -> anyhow::Result<Self> {
        let site = Site::start(setup, "serve")?;
        std::fs::write(site.folder().join("key"), private_key())?;
        let switches: Vec<_> = kinds.map(|kind| runtime.block_on(MockSwitch::start(kind, per_switch + 1))).collect();
        let mut rows = String::from("name,bmc,switch,port,rack\n");
        for (rack, switch) in switches.iter().enumerate() {
            let (url, key, uplink) = (switch.url(), switch.host_key(), switch.kind.port(per_switch + 1));
            make_trunk(switch, &uplink);
            site.run(&format!(
                "switch add sw{rack} {url} --user {USER} --private-key key --host-key {key} --vlans 100-199 --uplinks {uplink}"
            ))?;
            rows.extend(
                (1..=per_switch).map(|n| format!("n{rack}-{n},sim://,sw{rack},{},{rack}\n", switch.kind.port(n))),
            );
        }
        std::fs::write(site.folder().join("nodes.csv"), rows)?;
        site.run("node import nodes.csv")?;
        site.run("node enable --filter rack>=0")?;
        let hall = Self { site, switches, per_switch };
        hall.await_free(hall.switches.len())?;
        hall.lease(hall.switches.len(), Faults::default())?;
        Ok(hall)
    }

    fn await_free(&self, racks: usize) -> anyhow::Result<()> {
        let api = Api::of(&self.site)?;
        eventually("the nodes are free", || {
            std::thread::sleep(Duration::from_millis(500));
            let free = api.list("nodes")?.iter().filter(|node| node["state"] == "free").count();
            Ok((free >= racks * self.per_switch).then_some(()))
        })
    }

    /// Leases every node of the first racks and gives them back. Gives the seconds until they were handed over.
    fn lease(&self, racks: usize, faults: Faults) -> anyhow::Result<f64> {
        let switches = &self.switches[..racks];
        let logins = || switches.iter().map(MockSwitch::logins).sum::<usize>();
        for switch in switches {
            switch.set_faults(faults.clone());
            switch.hang_up();
        }
        let (logins_before, began) = (logins(), Instant::now());
        self.site.run(&format!(
            "lease create run --nodes {} --filter rack<{racks} --for 1h --wait",
            racks * self.per_switch
        ))?;
        let seconds = began.elapsed().as_secs_f64();
        ensure!(logins() == logins_before + racks, "each switch should have had one login");
        for switch in switches {
            let uplink = switch.passing(&switch.kind.port(self.per_switch + 1)).tagged;
            let is_through =
                |n| switch.passing(&switch.kind.port(n)).untagged.is_some_and(|vlan| uplink.contains(&vlan));
            ensure!(
                (1..=self.per_switch).all(is_through),
                "{:?} has a port that does not reach its uplink",
                switch.kind
            );
            switch.set_faults(Faults::default());
        }
        self.site.run("lease end run")?;
        self.await_free(racks)?;
        Ok(seconds)
    }
}

pub(super) fn measure(setup: &Setup) -> anyhow::Result<Vec<Row>> {
    let runtime = Runtime::new()?;
    let slow = Faults { login: LOGIN, round_trip: ROUND_TRIP, ..Faults::default() };
    let one_rack = |kind| {
        eprintln!("switches, 48 ports of {kind:?}");
        Hall::build(setup, &runtime, std::iter::once(kind), 48)?.lease(1, slow.clone())
    };
    let times = Kind::ALL.into_iter().map(one_rack).collect::<Result<_, _>>()?;
    let mut rows =
        vec![Row::new("48 ports of one switch, once for each dialect", Unit::Seconds, times, Goal::Under(5.0))];

    eprintln!("switches, 25 of them");
    let hall = Hall::build(setup, &runtime, Kind::ALL.into_iter().cycle().take(26), 40)?;
    let rounds = || (0..setup.rounds).map(|_| hall.lease(25, slow.clone())).collect::<Result<_, _>>();
    rows.push(Row::new("1,000 nodes on 25 switches", Unit::Seconds, rounds()?, Goal::Under(10.0)));
    let dead = &hall.switches[25];
    dead.set_faults(Faults { login: Duration::from_hours(1), ..Faults::default() });
    dead.hang_up();
    hall.site.run("lease create stuck --nodes 40 --filter rack=25 --for 1h")?;
    rows.push(Row::new(
        "The same, while a lease waits on a 26th that never answers",
        Unit::Seconds,
        rounds()?,
        Goal::Under(10.0),
    ));
    Ok(rows)
}
