//! Checks what always holds, from the records alone. `doctor` and the tests call this.

use crate::model::{Berth, BerthStep, DiskContent};
use crate::model::{CleaningStep, Export, ExportState, LeasePhase, Machine, NetworkKind, Node, Phase, PortState};
use crate::{Name, Owned, PortName, State};
use std::collections::{BTreeMap, BTreeSet};

/// Each finding is a sentence. None means that all is well.
pub fn audit(state: &State) -> Vec<String> {
    let mut findings = Vec::new();
    if *state != State::from_rows(state.rows(), state.clock) {
        findings.push("the indexes disagree with the records".into());
    }
    audit_calendar(state, &mut findings);
    audit_inventory(state, &mut findings);
    audit_exports(state, &mut findings);
    audit_addresses(state, &mut findings);
    crate::exchange::auditor::audit_exchange(state, &mut findings);
    audit_berths(state, &mut findings);
    crate::scans::auditor::audit_scans(state, &mut findings);
    for node in state.nodes.iter() {
        match state.machines.get(node.id) {
            Some(machine) => {
                findings.extend(audit_machine(state, machine).into_iter().map(|fault| format!("{} {fault}", node.name)))
            }
            None => findings.push(format!("{} has no state", node.name)),
        }
    }
    let baseless = state.tokens.iter().filter(|token| !state.is_founded(token));
    findings.extend(baseless.map(|token| format!("the token {} has outlived its user, project or maker", token.name)));
    findings
}

fn audit_calendar(state: &State, findings: &mut Vec<String>) {
    let mut claims = Vec::new();
    for lease in state.leases.iter().filter(|lease| lease.phase != LeasePhase::Ended) {
        let extras = lease.extras.iter().flat_map(|extra| &extra.units).map(|unit| (unit.id, &unit.name));
        let nodes = lease.nodes().map(|node| ((node.id.0, &node.name), lease.span_of(node), lease));
        claims.extend(nodes.chain(extras.map(|unit| (unit, lease.span(), lease))));
        for bound in lease.nodes() {
            let is_anothers = |node: &std::sync::Arc<Node>| node.owner.is_some_and(|owner| owner != lease.project);
            if state.nodes.get(bound.id).is_none_or(|node| is_anothers(node) && bound.deal.is_none()) {
                findings.push(format!(
                    "the lease {} has {}, which is gone or is another project's",
                    lease.name, bound.name
                ));
            }
        }
    }
    claims.sort_by_key(|(node, span, _)| (*node, *span));
    for [(node, earlier, first), (next_node, later, second)] in claims.array_windows() {
        if node == next_node && later.start < earlier.end {
            findings.push(format!("{} is in the leases {} and {} at once", node.1, first.name, second.name));
        }
    }
}

fn audit_addresses(state: &State, findings: &mut Vec<String>) {
    for resource in state.resources.iter() {
        let Some(node) = resource.mapping.as_ref().and_then(|mapping| mapping.node) else { continue };
        let project = |lease: Option<crate::LeaseId>| {
            state.leases.get(lease?).filter(|lease| lease.phase == LeasePhase::Active).map(|lease| lease.project)
        };
        let holder = project(resource.lease);
        if holder.is_none() || holder != project(state.machines.get(node).and_then(|machine| machine.holder())) {
            findings.push(format!("the address {} leads to a node that its project does not hold", resource.name));
        }
    }
    for seat in state.exports.iter().filter_map(|export| export.seat()) {
        let stray = seat.public.iter().filter(|(address, _)| {
            !state.addresses_of(seat.node).any(|mapped| mapped.name.as_str() == address.to_string())
        });
        findings
            .extend(stray.map(|(address, _)| format!("the address {address} is still served to {}", seat.node_name)));
    }
}

fn audit_berths(state: &State, findings: &mut Vec<String>) {
    for berth in state.berths.iter() {
        let name = &berth.node_name;
        let is_moored = state.machines.get(berth.node).is_some() && state.berth_of(berth.node) == Some(berth);
        if is_moored == (berth.step == BerthStep::Closing) {
            findings.push(format!("{name} and its berth in the boot stage disagree"));
        }
        if state.index.vlans[&berth.vlan] > 1 + u32::from(carries(state, berth)) {
            findings.push(format!("{name} is not alone on VLAN {} in the boot stage", berth.vlan));
        }
    }
}

fn carries(state: &State, berth: &Berth) -> bool {
    state.machines.get(berth.node).is_some_and(|machine| machine.wiring.carried.contains(&berth.vlan))
}

fn audit_inventory(state: &State, findings: &mut Vec<String>) {
    let mut users = BTreeMap::new();
    let mut claim = |what: String, user: &Name| {
        if let Some(other) = users.insert(what.clone(), user.clone()) {
            findings.push(format!("{what} belongs to both {other} and {user}"));
        }
    };
    for node in state.nodes.iter() {
        node.nics
            .iter()
            .filter_map(|nic| nic.mac.as_ref())
            .for_each(|mac| claim(format!("the MAC address {mac}"), &node.name));
        node.ports().for_each(|port| claim(port.to_string(), &node.name));
    }
    for vlan in state.provisioners.iter().filter_map(|provisioner| provisioner.uplink).collect::<BTreeSet<_>>() {
        claim(format!("VLAN {vlan}"), &Name::joined("the gateway's uplink", ""));
    }
    for network in state.networks.iter() {
        network.vlan.into_iter().for_each(|vlan| claim(format!("VLAN {vlan}"), &network.name));
    }
}

fn audit_machine(state: &State, machine: &Machine) -> Vec<&'static str> {
    let lease = machine.lease.and_then(|lease| state.leases.get(lease));
    let held = machine.holder().is_some();
    let idle = matches!(machine.phase, Phase::Free | Phase::Home { .. } | Phase::Unmanaged { .. });
    let covered =
        lease.is_some_and(|lease| lease.phase == LeasePhase::Active && lease.nodes().any(|node| node.id == machine.id));
    let permitted = |link: &crate::model::Attachment| match state.networks.get(link.network) {
        Some(network) => {
            network.vlan == Some(link.vlan)
                && lease.is_some_and(|lease| network.usable_by(lease.project))
                && (network.kind != NetworkKind::Boot || network.shared_with.is_empty())
        }
        // A deleted project's boot network, while its node shuts down.
        None => !held,
    };
    let on_boot_network = |link: &crate::model::Attachment| {
        state.networks.get(link.network).is_some_and(|network| network.kind == NetworkKind::Boot)
    };
    let served = machine.boot.is_some() || machine.attachments.iter().any(on_boot_network);
    let touched = !machine.wiring.is_confirmed() || machine.power.order.is_some();
    let checks = [
        (held && machine.maintenance, "is held during maintenance"),
        (served && lease.is_some_and(|lease| lease.no_boot_service), "has the boot service, which its lease declined"),
        (idle && machine.cut_off.is_some(), "is idle, but cut off after an alarm"),
        (
            lease.is_some_and(|lease| lease.safeguards.is_some())
                && machine
                    .boot
                    .and_then(|boot| state.exports.get(boot.export)?.seat())
                    .is_some_and(|it| it.guard.is_none()),
            "boots without the safeguards of its lease",
        ),
        (held && machine.wiring.home, "is held, but wired as at home"),
        (idle && machine.bond.is_some(), "is idle, but has a bond"),
        (
            held && !machine.bios.original.is_empty() && lease.is_some_and(|lease| lease.bios.is_empty()),
            "is held with an earlier lease's BIOS settings",
        ),
        (held && !covered, "is held without an active lease"),
        (machine.lease.is_some() && lease.is_none(), "refers to a lease that is gone"),
        (idle && (machine.lease.is_some() || !machine.attachments.is_empty()), "is idle, but has a lease or a network"),
        (
            idle && machine.wiring.is_confirmed() && !machine.vlans().eq(machine.wiring.carried.iter().copied()),
            "is idle, but may carry a VLAN",
        ),
        (
            machine.upkeep.mooring.is_some() && (held || !machine.attachments.is_empty()),
            "is in the boot stage and on a tenant's network",
        ),
        (
            held && matches!(machine.upkeep.disks, DiskContent::Left { by } if lease.is_some_and(|lease| lease.project != by)),
            "is held with another project's data on its disks",
        ),
        (!machine.is_managed() && touched, "is unmanaged, but its hardware is being changed"),
        (!machine.attachments.iter().all(permitted), "is on a network that its holder may not use"),
        (machine.vlans().any(|vlan| !machine.wiring.carried.contains(&vlan)), "is on a VLAN that could be dealt out"),
        (
            machine.boot.is_some_and(|boot| !held || state.exports.get(boot.export).is_none()),
            "is booting without a holder or a disk",
        ),
    ];
    checks.into_iter().filter(|(broken, _)| *broken).map(|(_, fault)| fault).collect()
}

fn audit_exports(state: &State, findings: &mut Vec<String>) {
    let (mut posts, mut luns) = (BTreeMap::new(), BTreeSet::new());
    for export in state.exports.iter() {
        let Some(volume) = state.disks.get(export.volume).filter(|volume| volume.project == export.project) else {
            findings.push(format!("the export {} has no volume of its project", export.id));
            continue;
        };
        let is_open = |export: &Export| export.state != ExportState::Reserved;
        if export.writes() && is_open(export) && state.exports_of(volume.id).filter(|it| is_open(it)).count() > 1 {
            findings.push(format!("the volume {} has a writer, and another writer or a reader", volume.name));
        }
        if let Some(post) = export.provisioner
            && (*posts.entry(export.project).or_insert(post) != post
                || state.provisioners.get(post).is_none_or(|it| it.lost))
        {
            findings.push(format!("the volume {} is not at its project's provisioner", volume.name));
        }
        let Some(node) = export.node() else { continue };
        let name = state.nodes.get(node).map_or("a deleted node", |node| node.name.as_str());
        let lease = state.machines.get(node).and_then(|machine| state.leases.get(machine.lease?));
        if export.state != ExportState::Closing && lease.is_none_or(|lease| lease.project != export.project) {
            findings.push(format!("the volume {} is served to {name}, which its project does not hold", volume.name));
        }
        if is_open(export) && !luns.insert((node, export.bay().map(|bay| bay.lun))) {
            findings.push(format!("the volume {} shares its LUN on {name} with another", volume.name));
        }
        let Some(seat) = export.seat() else { continue };
        let intruder = state.networks.iter().find(|net| net.vlan == Some(seat.vlan) && net.project != export.project);
        if let Some(network) = intruder {
            findings.push(format!(
                "the volume {} is served on VLAN {}, which {} has",
                volume.name, seat.vlan, network.name
            ));
        }
    }
}

/// Compares a managed node's ports on one switch with what was read from it.
pub fn audit_ports(state: &State, node: &Node, switch: &Name, read: &BTreeMap<PortName, PortState>) -> Vec<String> {
    let machine = &state.machines[node.id];
    let mut findings = Vec::new();
    for (port, wanted) in machine.wanted_ports(node).filter(|(port, _)| machine.is_managed() && port.switch == *switch)
    {
        let Some(seen) = read.get(&port.name) else {
            findings.push(format!("{port}, which {} is cabled to, does not exist", node.name));
            continue;
        };
        // While a change is under way, the port may have what it had or what it will have, but nobody else's VLAN.
        let at_home = |vlan| node.home.as_ref().is_some_and(|home| home.vlans().any(|own| own == vlan));
        let foreign = seen.vlans().any(|vlan| {
            !at_home(vlan) && !machine.wiring.carried.contains(&vlan) && state.index.vlans.contains_key(&vlan)
        });
        // One that was just enabled keeps what it had until it is off.
        let is_due = machine.lease.is_some()
            || machine.wiring.home
            || !matches!(&machine.phase, Phase::Cleaning(cleaning) if cleaning.step <= CleaningStep::CloseDisks);
        if foreign || (is_due && !machine.wiring.unconfirmed.contains(switch) && !seen.fulfils(&wanted)) {
            findings.push(format!("{port} ({}) should have {wanted}, but has {seen}", node.name));
        }
    }
    findings
}

/// Each uplink must carry the switch's VLANs that its nodes are confirmed to have. Others may still be on their way.
pub fn audit_uplinks(
    state: &State,
    switch: &crate::model::Switch,
    read: &BTreeMap<PortName, PortState>,
) -> Vec<String> {
    let machines = state.cabled_to(&switch.name).map(|node| &state.machines[node]);
    let links = machines.filter(|machine| machine.wiring.is_confirmed()).flat_map(|machine| &machine.attachments);
    let needed: Vec<_> = links.map(|link| link.vlan).filter(|vlan| switch.vlans.contains(*vlan)).collect();
    let fault = |uplink: &PortName| {
        let fault = match read.get(uplink) {
            None => "does not exist".into(),
            Some(seen) if !seen.enabled => "is shut".into(),
            Some(seen) => format!("lacks VLAN {}", needed.iter().find(|vlan| !seen.tagged.contains(vlan))?),
        };
        Some(format!("the uplink {uplink} of {} {fault}", switch.name))
    };
    switch.uplinks.iter().filter_map(fault).collect()
}
