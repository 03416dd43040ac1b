use crate::provisioning::address;
use rackshare_api::view;
use rackshare_core::model::{BootStep, Machine, Network, Node, Phase, Role};
use rackshare_core::{Actor, State};

/// A device's own words can name addresses, so only operators get them.
fn device_problem(actor: &Actor, failure: Option<&String>, device: &str) -> Option<String> {
    failure.map(|failure| match actor.is_operator() {
        true => failure.clone(),
        false => format!("its {device} did not confirm the change; the site's operators can see why"),
    })
}

pub(super) fn status(state: &State, actor: &Actor, machine: &Machine) -> view::NodeStatus {
    let lease = machine.lease.map(|lease| &state.leases[lease]);
    let export = machine.boot.map(|boot| (boot.step, &state.exports[boot.export]));
    let boot = export.and_then(|(step, export)| {
        let volume = &state.disks[export.volume];
        let address = address(export.seat()?).to_string();
        Some(view::Boot {
            id: export.id.0,
            volume: volume.name.to_string(),
            step,
            address,
            user: volume.user.to_string(),
            warm: machine.boot?.warm,
            cold_because: machine.upkeep.cold_because.clone(),
            installed: export.seat()?.launch == rackshare_core::model::Launch::Installed,
        })
    });
    let power_problem = device_problem(actor, machine.power.failure.as_ref(), "BMC");
    // The old system could not be stopped, so its volume is still in the way.
    let held_up = power_problem.clone().filter(|_| export.is_some_and(|(step, _)| step == BootStep::Connecting));
    let link = |link: &rackshare_core::model::Attachment| {
        let network = state.networks.get(link.network)?.name.to_string();
        Some(view::Link { network, vlan: link.vlan.0, nic: link.nic.to_string(), tagged: link.tagged })
    };
    view::NodeStatus {
        lease: lease.map(|lease| lease.name.to_string()),
        project: lease.map(|lease| lease.project_name.to_string()),
        power: machine.power.seen,
        power_pending: machine.power.order.is_some(),
        power_problem,
        networks: machine.attachments.iter().filter_map(link).collect(),
        bond: machine.bond.iter().flat_map(|bond| &bond.nics).map(ToString::to_string).collect(),
        networks_pending: !machine.wiring.is_confirmed(),
        networks_problem: device_problem(actor, machine.wiring.failure.as_ref(), "switch"),
        boot_device: machine.boot_device,
        boot,
        boot_problem: export
            .and_then(|(_, export)| export.failure.clone())
            .or(machine.boot_failure.clone())
            .or(held_up),
    }
}

pub(super) fn quarantine(machine: &Machine) -> Option<&String> {
    match &machine.phase {
        Phase::Cleaning(cleaning) => cleaning.quarantine.as_ref(),
        _ => None,
    }
}

pub(crate) fn node(state: &State, link: &crate::link::Link, actor: &Actor, node: &Node) -> view::Node {
    let machine = &state.machines[node.id];
    let operator = actor.is_operator();
    let inside = operator || state.may_control(actor, node, Role::Viewer);
    let nics = node.nics.iter().map(|nic| {
        let port = nic.port.as_ref().filter(|_| operator);
        view::Nic {
            name: nic.name.to_string(),
            mac: nic.mac.as_ref().filter(|_| inside).map(ToString::to_string),
            switch: port.map(|port| port.switch.to_string()),
            port: port.map(|port| port.name.to_string()),
        }
    });
    let owns = operator || node.owner.is_some_and(|owner| actor.role_in(owner).is_some());
    let survey = machine.survey.as_deref();
    view::Node {
        id: node.id.0,
        name: node.name.to_string(),
        state: machine.state(),
        owner: node.owner.map(|owner| state.project_name(owner).into()),
        properties: node.properties.clone(),
        boot_mode: node.boot_mode,
        simulated: node.is_simulated(),
        nics: nics.collect(),
        flags: if operator && !machine.is_managed() { state.flags(node) } else { Vec::new() },
        bmc: node.bmc.clone().filter(|_| operator),
        hardware: survey.map(|survey| survey.report.clone()).filter(|report| operator && !report.protocol.is_empty()),
        hardware_problem: survey.filter(|_| operator).and_then(|survey| survey.failure.clone()),
        health: survey.filter(|_| inside).and_then(|survey| survey.report.health),
        bios_settings: survey.iter().flat_map(|survey| &survey.bios).cloned().collect(),
        quarantine: quarantine(machine).filter(|_| operator).cloned(),
        maintenance: state.maintenance_of(node.id).find(|window| window.begun).map(|window| window.reason.clone()),
        home: node.home.iter().filter(|_| operator).flat_map(|home| home.describe()).collect(),
        uncontrolled_links: node.links.iter().filter(|_| inside).map(|(link, ok)| (link.clone(), *ok)).collect(),
        warm: machine.phase == Phase::Free && machine.is_warm(),
        cleaning_s: node.cleaning_s,
        stage: (owns && machine.is_managed() && !node.is_simulated()).then(|| super::stage::of_node(state, node)),
        attestation: super::attestation::of_node(state, link, actor, node),
        status: inside.then(|| status(state, actor, machine)),
    }
}

pub(crate) fn network(state: &State, actor: &Actor, network: &Network) -> view::Network {
    let holder = |node: &_| state.machines[*node].holder().map(|lease| state.leases[lease].project);
    let own = state
        .attached_to(network.id)
        .filter(|node| holder(node).is_some_and(|project| actor.role_in(project).is_some()));
    let mut nodes: Vec<_> = own.map(|node| state.nodes[node].name.to_string()).collect();
    nodes.sort();
    let shares = network.shared_with.iter().filter(|_| actor.role_in(network.project).is_some());
    view::Network {
        id: network.id.0,
        name: network.name.to_string(),
        project: state.project_name(network.project).into(),
        kind: network.kind,
        vlan: network.vlan.map(|vlan| vlan.0),
        existing: network.existing,
        mtu: network.mtu,
        lease: network
            .lease
            .filter(|_| actor.role_in(network.project).is_some())
            .map(|lease| state.leases[lease].name.to_string()),
        shared_with: shares.map(|project| state.project_name(*project).into()).collect(),
        nodes,
    }
}
