//! What must be true of the hardware itself, whatever it answers and whatever the site believes.

use rackshare_core::model::{NodeState, PowerState};
use rackshare_core::{Owned, State, audit_ports};
use rackshare_hardware::Simulator;

pub(crate) fn hardware(state: &State, hardware: &Simulator) {
    for node in state.nodes.iter() {
        let machine = &state.machines[node.id];
        let holder = machine.holder().map(|lease| state.leases[lease].project);
        for (port, wanted) in machine.wanted_ports(node) {
            let truth = hardware.ports(state.switch_named(&port.switch).unwrap().id, std::slice::from_ref(&port.name));
            assert_eq!(audit_ports(state, node, &port.switch, &truth), [""; 0]);
            for vlan in truth[&port.name].vlans() {
                assert!(machine.wiring.carried.contains(&vlan), "{port} has VLAN {vlan}, which could be dealt out");
                // A share that was ended stays on the port until the switch obeys, and the site says so.
                let network = state.networks.iter().find(|network| network.vlan == Some(vlan));
                let foreign = holder.zip(network).is_some_and(|(holder, network)| !network.usable_by(holder));
                assert!(
                    !foreign || (!machine.wiring.is_confirmed() && !wanted.vlans().any(|kept| kept == vlan)),
                    "{port} is on another's VLAN {vlan}"
                );
            }
        }
        if machine.holder().is_some() || machine.state() == NodeState::Free {
            let asked = machine.holder().and_then(|lease| state.leases[lease].bios.get("Sriov"));
            let wanted = asked.map_or("Disabled", String::as_str);
            assert_eq!(hardware.bios(node.id)["Sriov"], wanted, "{} has the wrong BIOS settings", node.name);
        }
        if machine.state() == NodeState::Free {
            assert_eq!(hardware.power(node.id), PowerState::Off, "{} is free, but running", node.name);
            assert!(machine.wiring.carried.is_empty(), "{} is free, but not cut off", node.name);
        }
    }
}
