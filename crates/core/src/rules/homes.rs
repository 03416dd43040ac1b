//! Adopting a running node as it is, and sending it back to that between its owner's leases.

use super::some_of;
use crate::model::{Home, Machine, Node, Phase, PowerAction, PowerOrder, PowerState, Switch, Wiring};
use crate::refusal::{Result, refuse};
use crate::request::NodeSelection;
use crate::{Actor, NodeId, State, Txn};
use std::sync::Arc;

impl State {
    /// The nodes whose hardware is to be read. One that is at home has it recorded anew.
    pub fn adoptable(&self, actor: &Actor, selection: &NodeSelection) -> Result<Vec<Arc<Node>>> {
        let nodes = self.selected(actor, &selection.nodes, selection.filter.as_deref())?;
        nodes.iter().try_for_each(|node| self.require_adoptable(node))?;
        Ok(nodes)
    }

    fn require_adoptable(&self, node: &Node) -> Result<()> {
        let (name, machine) = (&node.name, &self.machines[node.id]);
        if !matches!(machine.phase, Phase::Unmanaged { .. } | Phase::Home { arrived: true }) {
            refuse!(
                Conflict,
                "{name} is {}, so Rackshare has set it up; disable it, and set it up by hand",
                machine.state()
            );
        }
        if node.owner.is_none() {
            refuse!(Conflict, "{name} needs an owner whose home it is: `rackshare node update {name} --owner PROJECT`");
        }
        match self.flags(node).as_slice() {
            [] => Ok(()),
            flags => refuse!(Conflict, "{name} cannot be adopted: {}", flags.join("; ")),
        }
    }

    /// What is in production must never be dealt out, nor taken off an uplink.
    pub(super) fn require_own_pool(&self, switch: &Switch) -> Result<()> {
        let registered = self.networks.iter().filter(|network| network.existing);
        let registered =
            registered.filter_map(|network| Some((network.vlan?, "the registered network", &network.name)));
        let homes = self.nodes.iter().filter_map(|node| Some((node.home.as_ref()?, &node.name)));
        let homes = homes.flat_map(|(home, name)| home.vlans().map(move |vlan| (vlan, "the home of", name)));
        match registered.chain(homes).find(|(vlan, ..)| switch.vlans.contains(*vlan)) {
            Some((vlan, what, name)) => {
                refuse!(Conflict, "VLAN {vlan} belongs to {what} {name}; leave it out of the range")
            }
            None => Ok(()),
        }
    }
}

impl Txn<'_> {
    /// Changes nothing on the hardware. `node` is the record as it was when that was read.
    pub fn adopt_node(&mut self, actor: &Actor, node: &Node, home: Home) -> Result<Arc<Node>> {
        actor.require_operator()?;
        let name = &node.name;
        if self.nodes.get(node.id).is_none_or(|now| **now != *node) {
            refuse!(Conflict, "{name} was changed meanwhile; try again");
        }
        self.require_adoptable(node)?;
        for (port, state) in &home.ports {
            if let Some(oddity) = &state.oddity {
                refuse!(Conflict, "{port} ({name}) could not be put back as it is after a lease: {oddity}");
            }
            let dealt = state.vlans().filter(|vlan| self.switches.iter().any(|switch| switch.vlans.contains(*vlan)));
            let dealt = some_of(dealt);
            if !dealt.is_empty() {
                refuse!(
                    Conflict,
                    "{port} ({name}) carries VLAN {dealt}, which tenants are dealt; take those off the port, or out of the \
                     switches' ranges"
                );
            }
        }
        self.log(node.owner, "node.adopt", name, format!("as it is, powered {}", home.power));
        self.edit_machine(node.id, |machine| {
            machine.phase = Phase::Home { arrived: true };
            machine.wiring = Wiring { generation: machine.wiring.generation + 1, home: true, ..Wiring::default() };
            machine.power.generation += 1;
            (machine.power.order, machine.power.seen, machine.power.failure) = (None, Some(home.power), None);
            (machine.boot_device, machine.boot_failure) = (home.boot_device, None);
        });
        let node = self.put(Node { home: Some(Arc::new(home)), ..node.clone() });
        self.advance(node.id);
        self.heal_waiting();
        Ok(node)
    }

    /// From the pool: its ports first, so that its system finds its networks.
    pub(super) fn go_home(&mut self, node: NodeId) {
        self.edit_machine(node, |machine| {
            (machine.phase, machine.wiring.home) = (Phase::Home { arrived: false }, true)
        });
        self.rewire(node, |_| {});
    }

    pub(super) fn advance_home(&mut self, node: NodeId, arrived: bool) {
        let (machine, record) = (self.machines[node].clone(), self.nodes[node].clone());
        let Some(home) = &record.home else { return };
        if self.waiting_lease(node).is_some() {
            self.log(record.owner, "node.leave-home", &record.name, "for a lease");
            return self.begin_cleaning(node);
        }
        if !machine.wiring.is_confirmed() || machine.power.order.is_some() {
            return;
        }
        let start = |machine: &mut Machine| machine.power.command(PowerOrder::Switch(PowerAction::On));
        if !arrived {
            self.log(record.owner, "node.home", &record.name, "its ports are as they were");
            self.edit_machine(node, |machine| {
                machine.phase = Phase::Home { arrived: true };
                (machine.boot_device, machine.bios.wanted) = (home.boot_device, home.bios.clone());
                match home.power {
                    PowerState::On => start(machine),
                    PowerState::Off => machine.power.command(PowerOrder::SetBootDevice),
                }
            });
        } else if !machine.bios.wanted.is_empty() {
            self.edit_machine(node, |machine| machine.bios.wanted.clear());
            // Better running with a setting amiss, and saying so, than not running.
            if let Some(failure) = &machine.power.failure {
                let problem = "its BIOS settings may not be those of its home";
                self.log(None, "node.home-incomplete", &record.name, format!("{problem}: {failure}"));
                self.edit_machine(node, |machine| {
                    machine.boot_failure = Some(problem.into());
                    if home.power == PowerState::On {
                        start(machine);
                    }
                });
            }
        }
    }
}
