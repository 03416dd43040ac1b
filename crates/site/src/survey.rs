//! Reading racks without changing them: a node's home, its BMC and cabling, and what the reconcilers have yet to do.

use crate::doctor::read_ports;
use crate::engine::Engine;
use crate::site::Services;
use futures_util::future::join_all;
use futures_util::{StreamExt, stream};
use rackshare_api::view::{CableCheck, Cabling, NodeCheck, PlannedChange};
use rackshare_core::model::{BmcReport, Home, Neighbours, Nic, Node, Port, PowerOrder, Switch};
use rackshare_core::{Name, PortName, State};
use rackshare_hardware::Batch;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

/// Each call to an IPMI BMC is a process.
const BMCS_AT_ONCE: usize = 64;

/// What each switch said of its ports, or why it did not.
type Answers<T> = BTreeMap<Name, Result<BTreeMap<PortName, T>, String>>;

async fn ask_switches<'a, T, F: Future<Output = Result<BTreeMap<PortName, T>, String>>>(
    state: &'a State,
    nodes: &[Arc<Node>],
    ask: impl Fn(&'a Switch) -> F,
) -> Answers<T> {
    let names: BTreeSet<_> = nodes.iter().flat_map(|node| node.ports()).map(|port| &port.switch).collect();
    let switches: Vec<_> = names.into_iter().filter_map(|name| state.switch_named(name)).collect();
    let answers = join_all(switches.iter().map(|switch| ask(switch)).collect::<Vec<_>>()).await;
    switches.iter().map(|switch| switch.name.clone()).zip(answers).collect()
}

fn answer_for<'a, T>(answers: &'a Answers<T>, port: &Port) -> Result<&'a T, String> {
    let ports = answers.get(&port.switch).ok_or_else(|| format!("the switch {} has not been added", port.switch))?;
    ports.as_ref()?.get(&port.name).ok_or_else(|| format!("{port} does not exist"))
}

async fn port_states(site: &Services, state: &State, nodes: &[Arc<Node>]) -> Answers<rackshare_core::model::PortState> {
    ask_switches(state, nodes, |switch| async { read_ports(site, state, switch).await.map_err(|it| it.to_string()) })
        .await
}

async fn ask_bmcs<T, F: Future<Output = rackshare_hardware::Result<T>>>(
    nodes: &[Arc<Node>],
    ask: impl Fn(Arc<Node>) -> F,
) -> Vec<Result<T, String>> {
    let calls: Vec<_> = nodes.iter().cloned().map(ask).collect();
    stream::iter(calls)
        .buffered(BMCS_AT_ONCE)
        .map(|answer| answer.map_err(|error| format!("its BMC: {error}")))
        .collect()
        .await
}

async fn inspect(engine: &Engine, node: Arc<Node>) -> rackshare_hardware::Result<BmcReport> {
    let bmc = engine.bmc_driver(&node)?;
    bmc.patience().limit(bmc.inspect()).await
}

/// Power would go to the wrong server.
fn mistaken_bmc(state: &State, node: &Node, report: &BmcReport) -> Option<String> {
    let other = report.macs.iter().filter_map(|mac| state.node_with_mac(mac)).find(|other| other.id != node.id)?;
    Some(format!("its BMC reports a NIC of {}, so the inventory has the two mixed up", other.name))
}

/// Every boot device would be set for the wrong firmware.
fn other_boot_mode(node: &Node, report: &BmcReport) -> Option<String> {
    let mode = report.boot_mode.filter(|mode| *mode != node.boot_mode && !node.is_simulated())?;
    Some(format!("it boots by {mode}, but the inventory says {}", node.boot_mode))
}

/// Each node's home with the links that it has up, or why it could not be read.
pub(crate) async fn homes(
    site: &Services,
    state: &State,
    nodes: &[Arc<Node>],
) -> Vec<Result<(Home, BmcReport), String>> {
    let read_bmc = |node: Arc<Node>| async move {
        let (report, bmc) = (inspect(&site.engine, node.clone()).await?, site.engine.bmc_driver(&node)?);
        Ok((report, bmc.patience().limit(bmc.power()).await?, bmc.patience().limit(bmc.bios()).await?))
    };
    let (ports, bmcs) = tokio::join!(port_states(site, state, nodes), ask_bmcs(nodes, read_bmc));
    let home = |(node, bmc): (&Arc<Node>, Result<(BmcReport, _, _), String>)| {
        let (report, power, bios) = bmc?;
        mistaken_bmc(state, node, &report).map_or(Ok(()), Err)?;
        let ports = node.ports().map(|port| Ok((port.clone(), answer_for(&ports, port)?.clone())));
        other_boot_mode(node, &report).map_or(Ok(()), Err)?;
        let unknown = "its lasting boot override could not be put back; set the firmware's boot order instead";
        let boot_device = report.boot_override.ok_or(unknown)?;
        Ok((Home { ports: ports.collect::<Result<_, String>>()?, bios, boot_device, power }, report))
    };
    nodes.iter().zip(bmcs).map(home).collect()
}

fn check_cable(state: &State, node: &Node, nic: &Nic, port: &Port, answers: &Answers<Neighbours>) -> (Cabling, String) {
    let addresses = |heard: &Neighbours| heard.macs.iter().map(ToString::to_string).chain(heard.lldp.clone()).collect();
    let here: Vec<String> = match answer_for(answers, port) {
        Ok(heard) => addresses(heard),
        Err(problem) => return (Cabling::Wrong, problem),
    };
    let Some(mac) = nic.mac.as_ref().map(ToString::to_string) else {
        return (Cabling::Unknown, "the inventory lacks its MAC address".into());
    };
    if here.contains(&mac) {
        return (Cabling::Confirmed, String::new());
    }
    let all = answers.iter().flat_map(|(switch, ports)| ports.iter().flatten().map(move |port| (switch, port)));
    let mut elsewhere =
        all.filter(|(_, (_, heard))| nic.mac.iter().any(|mac| heard.macs.contains(mac)) || heard.lldp.contains(&mac));
    if let Some((switch, (name, _))) = elsewhere.next() {
        return (Cabling::Wrong, format!("{mac} is heard on {}", Port { switch: switch.clone(), name: name.clone() }));
    }
    match here.iter().filter_map(|heard| state.node_with_mac(heard)).find(|other| other.id != node.id) {
        Some(other) => (Cabling::Wrong, format!("{} is heard on it", other.name)),
        None => (Cabling::Unknown, "it is not heard; a node must be on, and have sent something lately".into()),
    }
}

pub(crate) async fn check(site: &Services, state: &State, nodes: &[Arc<Node>]) -> Vec<NodeCheck> {
    let neighbours = |switch| async move {
        let heard = async {
            let driver = site.engine.switch_driver(switch)?;
            driver.patience().limit(driver.neighbours(&state.cabled_ports(&switch.name))).await
        };
        heard.await.map_err(|error| format!("the switch {} cannot be read: {error}", switch.name))
    };
    let (heard, reports) =
        tokio::join!(ask_switches(state, nodes, neighbours), ask_bmcs(nodes, |node| inspect(&site.engine, node)));
    let check = |(node, report): (&Arc<Node>, Result<BmcReport, String>)| {
        let cable = |(nic, port): (&Nic, &Port)| {
            let (verdict, detail) = check_cable(state, node, nic, port, &heard);
            CableCheck {
                nic: nic.name.to_string(),
                switch: port.switch.to_string(),
                port: port.name.to_string(),
                verdict,
                detail,
            }
        };
        let cables: Vec<_> = node.cabled().map(cable).collect();
        let mut problems = state.flags(node);
        match &report {
            Ok(report) => {
                problems.extend(mistaken_bmc(state, node, report));
                problems.extend(other_boot_mode(node, report));
            }
            Err(problem) if problems.is_empty() => problems.push(problem.clone()),
            Err(_) => {}
        }
        let wrong = cables.iter().filter(|cable| cable.verdict == Cabling::Wrong);
        problems.extend(wrong.map(|cable| format!("{}: {}", cable.nic, cable.detail)));
        NodeCheck { name: node.name.to_string(), bmc: report.ok(), cables, problems }
    };
    nodes.iter().zip(reports).map(check).collect()
}

/// How the hardware differs from what is wanted of it now.
pub(crate) async fn plan(site: &Services, state: &State) -> Vec<PlannedChange> {
    let nodes: Vec<_> =
        state.nodes.by_name(None).filter(|node| state.machines[node.id].is_managed()).cloned().collect();
    let (ports, mut changes) = (port_states(site, state, &nodes).await, Vec::new());
    for node in &nodes {
        let machine = &state.machines[node.id];
        let mut plan = |device: String, from: String, to: String| {
            changes.push(PlannedChange { node: node.name.to_string(), device, from, to });
        };
        let power = machine.power.seen.map_or("not read".into(), |power| power.to_string());
        match machine.power.order {
            Some(PowerOrder::Switch(action)) => plan("power".into(), power, action.to_string()),
            Some(PowerOrder::SetBootDevice) => {
                plan("boot device".into(), "not read".into(), machine.boot_device.to_string())
            }
            Some(PowerOrder::SetBios) => {
                for (name, value) in &machine.bios.wanted {
                    plan(format!("BIOS setting {name}"), "not read".into(), value.clone());
                }
            }
            Some(PowerOrder::Inspect) => {}
            None if state.is_wanted_from_home(node.id) => plan("power".into(), power, "shutdown, for a lease".into()),
            None => {}
        }
        for (port, wanted) in machine.coming_ports(node) {
            match answer_for(&ports, port) {
                Ok(seen) if seen.fulfils(&wanted) => {}
                seen => {
                    plan(port.to_string(), seen.map_or_else(|problem| problem, ToString::to_string), wanted.to_string())
                }
            }
        }
    }
    let with_uplinks = state.switches.by_name(None).filter(|switch| !switch.uplinks.is_empty());
    changes.extend(join_all(with_uplinks.map(|switch| plan_uplinks(site, state, switch))).await.concat());
    changes
}

async fn plan_uplinks(site: &Services, state: &State, switch: &Switch) -> Vec<PlannedChange> {
    let batch = Batch { ours: switch.vlans.clone(), in_use: state.vlans_in_use(switch), ..Batch::default() };
    let read = read_ports(site, state, switch).await;
    let change = |uplink| {
        let (from, to) = match read.as_ref().map(|ports| ports.get(uplink)) {
            Err(failure) => (failure.to_string(), "the VLANs in use".into()),
            Ok(None) => ("it does not exist".into(), "the VLANs in use".into()),
            Ok(Some(seen)) => {
                let wanted = Some(batch.wanted_uplink(seen)).filter(|wanted| wanted != seen)?;
                (seen.to_string(), wanted.to_string())
            }
        };
        Some(PlannedChange { node: "(uplink)".into(), device: format!("port {uplink} of {}", switch.name), from, to })
    };
    switch.uplinks.iter().filter_map(change).collect()
}
