//! Open vSwitch, through `ovs-vsctl`. One call is one transaction, and returns once the switch has applied it.

use crate::program::Program;
use crate::{Patience, Ports, Result, Switch};
use async_trait::async_trait;
use rackshare_core::model::{Neighbours, PortState};
use rackshare_core::{Mac, PortName, Vlan};
use serde::Deserialize;
use serde_json::Value;
use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::time::Duration;
use tokio::process::Command;

const OVS_VSCTL: Program = Program { name: "ovs-vsctl", package: "openvswitch-switch" };
const OVS_APPCTL: Program = Program { name: "ovs-appctl", ..OVS_VSCTL };

/// Open vSwitch cannot shut a port, and takes an empty list of VLANs for all of them. So a shut port is a trunk for
/// this reserved id alone, and is protected, which keeps two such ports from reaching each other.
const NO_VLAN: u16 = 4095;

pub(crate) struct Ovs {
    pub bridge: PortName,
    pub socket: Option<PathBuf>,
}

#[derive(Deserialize)]
struct Listing<Row> {
    data: Vec<Row>,
}

/// OVSDB writes a set as `["set", [...]]`, but one of a single member as that member.
fn members(set: &Value) -> &[Value] {
    match set[1].as_array() {
        Some(members) if set[0] == "set" => members,
        _ => std::slice::from_ref(set),
    }
}

fn vlan_ids(set: &Value) -> impl Iterator<Item = u16> {
    members(set).iter().filter_map(|id| id.as_u64()?.try_into().ok())
}

/// What a port really carries, by the rules of ovs-vswitchd.conf.db(5).
fn carried(mode: &Value, tag: &Value, trunks: &Value, protected: bool) -> PortState {
    let tag = vlan_ids(tag).next();
    let mode = mode.as_str().unwrap_or(if tag.is_some() { "access" } else { "trunk" });
    let mut trunks: BTreeSet<_> = vlan_ids(trunks).collect();
    if mode == "trunk" && protected && trunks == BTreeSet::from([NO_VLAN]) {
        return PortState::default();
    }
    if trunks.is_empty() {
        trunks.extend(0..=NO_VLAN);
    }
    // A frame without a tag is in VLAN 0, unless the mode puts it in another.
    let tag = tag.unwrap_or(0);
    let native = match mode {
        "trunk" => trunks.remove(&0).then_some(0),
        "access" => {
            trunks.clear();
            Some(tag)
        }
        "native-untagged" => {
            trunks.remove(&tag);
            Some(tag)
        }
        // We set no other mode. Counting the tag both ways makes it differ from all that we do set.
        _ => {
            trunks.insert(tag);
            Some(tag)
        }
    };
    PortState {
        enabled: true,
        native: native.map(Vlan),
        tagged: trunks.into_iter().map(Vlan).collect(),
        ..PortState::default()
    }
}

fn columns(port: &PortState) -> [String; 4] {
    let tagged = port.tagged.iter().map(Vlan::to_string).collect::<Vec<_>>().join(",");
    let (mode, tag, trunks) = match (port.enabled, port.native, tagged.is_empty()) {
        (false, ..) | (_, None, true) => ("trunk", None, NO_VLAN.to_string()),
        (_, None, false) => ("trunk", None, tagged),
        (_, native, true) => ("access", native, tagged),
        (_, native, false) => ("native-untagged", native, tagged),
    };
    let tag = tag.map_or("[]".into(), |vlan| vlan.to_string());
    let protected = port.vlans().next().is_none();
    [format!("vlan_mode={mode}"), format!("tag={tag}"), format!("trunks=[{trunks}]"), format!("protected={protected}")]
}

impl Ovs {
    fn command(&self) -> Command {
        let mut command = OVS_VSCTL.command();
        command.args(self.socket.iter().map(|socket| format!("--db=unix:{}", socket.display())));
        command
    }

    /// Each port's state and OpenFlow number.
    async fn interfaces(
        &self,
        is_asked: impl Fn(&PortName) -> bool,
    ) -> Result<BTreeMap<PortName, (PortState, Option<u64>)>> {
        let mut command = self.command();
        command.args(["--format=json", "--", "--columns=ports", "list", "Bridge", self.bridge.as_str()]);
        command.args(["--", "--columns=_uuid,name,vlan_mode,tag,trunks,protected", "list", "Port"]);
        command.args(["--", "--columns=cur_cfg,next_cfg", "list", "Open_vSwitch"]);
        command.args(["--", "--columns=name,mtu,ofport", "list", "Interface"]);
        let answer = OVS_VSCTL.run(&mut command).await?;
        let mut lines = answer.lines();
        let [bridges, all_ports, versions, links] = [(); 4].map(|()| lines.next().unwrap_or_default());
        let garbled = |_| OVS_VSCTL.garbled(&answer);
        let bridges: Listing<[Value; 1]> = serde_json::from_str(bridges).map_err(garbled)?;
        let all_ports: Listing<(Value, PortName, Value, Value, Value, bool)> =
            serde_json::from_str(all_ports).map_err(garbled)?;
        // The database is only what was asked for. It says nothing of the ports until the switch has caught up.
        let versions: Listing<[u64; 2]> = serde_json::from_str(versions).map_err(garbled)?;
        for [_, asked] in versions.data.into_iter().filter(|[applied, asked]| applied < asked) {
            OVS_VSCTL
                .run(self.command().args(["wait-until", "Open_vSwitch", ".", &format!("cur_cfg>={asked}")]))
                .await?;
        }
        // A port of that name on another bridge is not one that we were given.
        let on_bridge: BTreeSet<_> =
            bridges.data.iter().flat_map(|[ports]| members(ports)).map(|id| id[1].as_str()).collect();
        let ours = all_ports.data.iter().filter(|(id, name, ..)| on_bridge.contains(&id[1].as_str()) && is_asked(name));
        let links: Listing<(PortName, Value, Value)> = serde_json::from_str(links).map_err(garbled)?;
        let links: BTreeMap<_, _> = links.data.iter().map(|(name, mtu, number)| (name, (mtu, number))).collect();
        let describe = |(_, name, mode, tag, trunks, protected): &(Value, PortName, Value, Value, Value, bool)| {
            let (mtu, number) = links.get(name).copied().unwrap_or((&Value::Null, &Value::Null));
            let mtu = mtu.as_u64().and_then(|mtu| mtu.try_into().ok());
            (name.clone(), (PortState { mtu, ..carried(mode, tag, trunks, *protected) }, number.as_u64()))
        };
        Ok(ours.map(describe).collect())
    }
}

#[async_trait]
impl Switch for Ovs {
    fn patience(&self) -> Patience {
        Patience { timeout: Duration::from_secs(8), deadline: Duration::from_secs(10) }
    }

    async fn read(&self, ports: &[PortName]) -> Result<Ports> {
        Ok(self
            .interfaces(|name| ports.contains(name))
            .await?
            .into_iter()
            .map(|(name, (state, _))| (name, state))
            .collect())
    }

    async fn read_others(&self, ports: &[PortName]) -> Result<Vec<PortState>> {
        Ok(self.interfaces(|name| !ports.contains(name)).await?.into_values().map(|(state, _)| state).collect())
    }

    async fn write(&self, ports: &Ports) -> Result<()> {
        // `set` would find a port on any bridge.
        let ours = self.read(&ports.keys().cloned().collect::<Vec<_>>()).await?;
        if let Some(name) = ports.keys().find(|name| !ours.contains_key(name)) {
            return Err(OVS_VSCTL.failed(&format!("the bridge {} has no port {name}", self.bridge)));
        }
        if let Some(reason) = ports.values().find_map(|port| self.objection(port)) {
            return Err(OVS_VSCTL.failed(reason));
        }
        let mut command = self.command();
        for (name, port) in ports {
            command.args(["--", "set", "Port", name.as_str()]).args(columns(port));
            if let Some(mtu) = port.mtu {
                command.args(["--", "set", "Interface", name.as_str(), &format!("mtu_request={mtu}")]);
            }
        }
        OVS_VSCTL.run(&mut command).await.map(drop)
    }

    fn objection(&self, wanted: &PortState) -> Option<&'static str> {
        wanted.bond.map(|_| "the Open vSwitch driver makes no bonds")
    }

    async fn write_uplink(&self, name: &PortName, seen: &PortState, tagged: &BTreeSet<Vlan>) -> Result<()> {
        let mut command = self.command();
        for (verb, vlans) in [("add", tagged - &seen.tagged), ("remove", &seen.tagged - tagged)] {
            if !vlans.is_empty() {
                command.args(["--", verb, "Port", name.as_str(), "trunks"]).args(vlans.iter().map(Vlan::to_string));
            }
        }
        OVS_VSCTL.run(&mut command).await.map(drop)
    }

    /// Open vSwitch keeps no table of LLDP neighbours.
    async fn neighbours(&self, ports: &[PortName]) -> Result<BTreeMap<PortName, Neighbours>> {
        let ours = self.interfaces(|name| ports.contains(name)).await?;
        let mut command = OVS_APPCTL.command();
        command.envs(self.socket.iter().filter_map(|socket| Some(("OVS_RUNDIR", socket.parent()?))));
        let table = OVS_APPCTL.run(command.args(["fdb/show", self.bridge.as_str()])).await?;
        // The columns are the port's number, the VLAN, the address and its age.
        let rows: Vec<Vec<_>> = table.lines().map(|row| row.split_whitespace().collect()).collect();
        let heard = |number: Option<u64>| {
            let here = rows.iter().filter(|row| row.len() > 2 && number.is_some() && row[0].parse().ok() == number);
            Neighbours { macs: here.filter_map(|row| Mac::parse(row[2]).ok()).collect(), lldp: Vec::new() }
        };
        Ok(ours.into_iter().map(|(name, (_, number))| (name, heard(number))).collect())
    }
}
