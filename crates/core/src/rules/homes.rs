//! Adopting a running node as it is, and sending it back to that between its owner's leases.

use super::some_of;
use crate::model::{Home, HomeStep, Node, Phase, PowerAction, PowerOrder, PowerState, Switch, Wiring};
use crate::refusal::{Result, refuse};
use crate::request::NodeSelection;
use crate::{Actor, NodeId, State, Txn};
use jiff::SignedDuration;
use std::sync::Arc;

/// How often a site that only observes looks whether a lease still wants a node that is at home.
const LOOK_AGAIN: SignedDuration = SignedDuration::from_secs(5);
/// A system whose power button was pressed may take this long to stop after all.
const SETTLING: SignedDuration = SignedDuration::from_secs(30);

impl State {
    /// The nodes whose hardware is to be read. One that is at home has it recorded anew.
    pub fn adoptable(&self, actor: &Actor, selection: &NodeSelection) -> Result<Vec<Arc<Node>>> {
        let nodes = self.selected(actor, &selection.nodes, selection.filter.as_deref())?;
        nodes.iter().try_for_each(|node| self.require_adoptable(node))?;
        Ok(nodes)
    }

    fn require_adoptable(&self, node: &Node) -> Result<()> {
        let (name, machine) = (&node.name, &self.machines[node.id]);
        if !matches!(machine.phase, Phase::Unmanaged { .. } | Phase::Home { step: HomeStep::There, .. }) {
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

    /// Whether a lease that has started waits for it to leave.
    pub fn is_wanted_from_home(&self, node: NodeId) -> bool {
        let first = self.claims_after(node, self.clock).next();
        matches!(self.machines[node].phase, Phase::Home { .. })
            && first.is_some_and(|lease| lease.phase == crate::model::LeasePhase::Active)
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
            machine.phase = Phase::Home { step: HomeStep::There, failures: 0 };
            machine.wiring = Wiring { generation: machine.wiring.generation + 1, home: true, ..Wiring::default() };
            machine.power.generation += 1;
            (machine.power.order, machine.power.seen, machine.power.failure) = (None, Some(home.power), None);
            (machine.boot_device, machine.boot_failure, machine.wake) = (home.boot_device, None, None);
        });
        node.owner.into_iter().for_each(|owner| self.note_user(node.id, owner, true));
        let node = self.put(Node { home: Some(Arc::new(home)), ..node.clone() });
        self.advance(node.id);
        self.heal_waiting();
        Ok(node)
    }

    fn set_home_step(&mut self, node: NodeId, step: HomeStep, failures: u32) {
        self.edit_machine(node, |machine| machine.phase = Phase::Home { step, failures });
    }

    /// From the pool: its ports first, so that its system finds its networks.
    pub(super) fn go_home(&mut self, node: NodeId) {
        self.set_home_step(node, HomeStep::Returning, 0);
        self.nodes[node].owner.into_iter().for_each(|owner| self.note_user(node, owner, true));
        self.edit_machine(node, |machine| machine.wiring.home = true);
        self.rewire(node, |_| {});
    }

    /// It could not be shut down for a lease. No tenant has had it, so it keeps its networks, and is tried again.
    pub(super) fn stay_home(&mut self, node: NodeId) {
        self.set_home_step(node, HomeStep::Returning, 0);
        self.wake_in(node, SETTLING);
    }

    pub(super) fn advance_home(&mut self, node: NodeId, step: HomeStep, failures: u32) {
        let (machine, record) = (self.machines[node].clone(), self.nodes[node].clone());
        let Some(home) = record.home.as_ref().filter(|_| machine.wake.is_none()) else { return };
        match step {
            _ if self.waiting_lease(node).is_some() && self.settings.observe_only => self.wake_in(node, LOOK_AGAIN),
            _ if self.waiting_lease(node).is_some() => {
                self.log(record.owner, "node.leave-home", &record.name, "for a lease");
                self.begin_cleaning(node);
            }
            _ if !machine.wiring.is_confirmed() || machine.power.order.is_some() => {}
            HomeStep::Returning => {
                self.set_home_step(node, HomeStep::Starting, failures);
                self.edit_machine(node, |machine| {
                    (machine.boot_device, machine.bios.wanted) = (home.boot_device, home.bios.clone());
                    machine.power.command(match home.power {
                        PowerState::On => PowerOrder::Switch(PowerAction::On),
                        PowerState::Off => PowerOrder::SetBootDevice,
                    });
                });
            }
            HomeStep::Starting if machine.power.failure.is_some() => {
                self.set_home_step(node, HomeStep::Returning, failures + 1);
                self.wake_in(node, super::cleaning::retry_delay(failures));
            }
            HomeStep::Starting => {
                self.set_home_step(node, HomeStep::There, 0);
                self.edit_machine(node, |machine| machine.bios.wanted.clear());
                self.log(record.owner, "node.home", &record.name, "");
            }
            HomeStep::There => {}
        }
    }

    /// From the site, whose BMC answers but refuses them. It is better running with a setting amiss, and saying so.
    pub fn home_bios_refused(&mut self, node: NodeId, reason: &str) {
        if self.machines.get(node).is_some_and(|machine| matches!(machine.phase, Phase::Home { .. })) {
            let problem = "its BIOS settings may not be those of its home";
            self.log(None, "node.home-incomplete", self.nodes[node].name.clone(), format!("{problem}: {reason}"));
            self.edit_machine(node, |machine| machine.boot_failure = Some(problem.into()));
        }
    }
}
