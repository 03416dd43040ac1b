//! Taking nodes under management, and letting them go.

use crate::model::{BmcAddress, DiskContent, ExportState, Machine, Node, Phase, Power, PowerState, Wiring};
use crate::refusal::{Result, refuse};
use crate::request::NodeSelection;
use crate::{Actor, Filter, NodeId, State, Txn};
use std::sync::Arc;

impl State {
    /// What a node lacks before it can be enabled.
    pub fn flags(&self, node: &Node) -> Vec<String> {
        let mut flags = Vec::new();
        match node.bmc_address() {
            None => flags.push("it has no BMC".into()),
            Some(BmcAddress::Unsupported { scheme }) => flags.push(format!("there is no driver for {scheme}:// BMCs")),
            Some(BmcAddress::Ipmi { .. } | BmcAddress::Redfish(_))
                if node.bmc_user.is_none() || node.bmc_password.is_none() =>
            {
                flags.push("its BMC lacks a bmc_user or bmc_password".into());
            }
            Some(_) => {}
        }
        if node.redfish_address().is_some_and(|address| address.lacks_pin()) {
            flags.push(format!("its BMC's certificate is not pinned (`rackshare node pin {}`)", node.name));
        }
        if node.ports().next().is_none() && (node.is_simulated() || !self.has_stage() || self.spare_ports().is_empty())
        {
            flags.push("it has no switch port".into());
        }
        for port in node.ports() {
            let name = &port.switch;
            flags.extend(match self.switch_named(name) {
                None => Some(format!("its switch {name} has not been added")),
                Some(switch) if switch.vlans.is_empty() => {
                    Some(format!("its switch was given no VLANs (`rackshare switch update {name} --vlans RANGE`)"))
                }
                Some(switch) => self.port_flag(node, switch, port),
            });
        }
        flags.dedup();
        flags
    }

    pub fn selected(&self, actor: &Actor, names: &[String], filter: Option<&str>) -> Result<Vec<Arc<Node>>> {
        actor.require_operator()?;
        match (names, filter) {
            ([_, ..], None) => names.iter().map(|name| self.nodes.find(name)).collect(),
            ([], Some(filter)) => {
                let filter = Filter::new(Some(filter), self)?;
                Ok(self.nodes.by_name(None).filter(|node| filter.matches(node, self)).cloned().collect())
            }
            _ => refuse!(Invalid, "give either node names or a filter"),
        }
    }
}

impl Txn<'_> {
    /// Returns the nodes that were unmanaged. Each is powered off and its ports are shut.
    pub fn enable_nodes(&mut self, actor: &Actor, selection: &NodeSelection) -> Result<Vec<Arc<Node>>> {
        let mut enabled = Vec::new();
        for node in self.selected(actor, &selection.nodes, selection.filter.as_deref())? {
            if self.machines[node.id].is_managed() {
                continue;
            }
            if let flags @ [_, ..] = self.flags(&node).as_slice() {
                refuse!(Conflict, "{} cannot be enabled: {}", node.name, flags.join("; "));
            }
            self.log(None, "node.enable", &node.name, "");
            if selection.erase_disks {
                self.release_disks(&node)?;
            }
            self.edit_machine(node.id, |machine| {
                machine.upkeep.user = (!node.is_simulated()).then_some(crate::ProjectId::SITE);
                machine.upkeep.uncabled = node.ports().next().is_none();
                (machine.upkeep.owes_proof, machine.upkeep.cleared_for) = (false, None);
            });
            self.begin_cleaning(node.id);
            enabled.push(node);
        }
        Ok(enabled)
    }

    /// New simulated hardware is off and shut, and nothing real is at stake.
    pub(super) fn enable_if_simulated(&mut self, id: NodeId) {
        let node = &self.nodes[id];
        let on_simulated =
            |port: &crate::model::Port| self.switch_named(&port.switch).is_some_and(|s| s.is_simulated());
        if self.machines[id].phase == (Phase::Unmanaged { disabled: false })
            && node.is_simulated()
            && node.ports().all(on_simulated)
            && self.flags(node).is_empty()
        {
            self.edit_machine(id, |machine| {
                machine.phase = Phase::Free;
                // One that was managed before may have been left on.
                machine.power.seen = (machine.power.generation == 0).then_some(PowerState::Off);
            });
        }
    }

    /// Returns the nodes that were managed. Their hardware is left as it is.
    pub fn disable_nodes(&mut self, actor: &Actor, selection: &NodeSelection) -> Result<Vec<Arc<Node>>> {
        let mut nodes = self.selected(actor, &selection.nodes, selection.filter.as_deref())?;
        nodes.retain(|node| self.machines[node.id].is_managed());
        for node in &nodes {
            self.disable(node, selection.force)?;
        }
        // Only now, so that no lease moves to a node that is disabled next.
        nodes.iter().try_for_each(|node| self.vacate(node))?;
        Ok(nodes)
    }

    fn disable(&mut self, node: &Node, force: bool) -> Result<()> {
        let machine = &self.machines[node.id];
        if let Some(lease) = machine.holder().map(|lease| &self.leases[lease]) {
            refuse!(Conflict, "{} is in the lease {}/{}; end that first", node.name, lease.project_name, lease.name);
        }
        if self.minds_disks_of(node) && matches!(machine.upkeep.disks, DiskContent::Left { .. }) && !force {
            refuse!(
                Conflict,
                "the disks of {} still hold a tenant's data; wait until it is clean, or use `node disable --force`",
                node.name
            );
        }
        if machine.upkeep.mooring.is_some() && !force {
            self.log(None, "node.disable", &node.name, "once it has left the boot stage");
            self.edit_machine(node.id, |machine| machine.upkeep.leaving = true);
            self.leave_stage(node.id);
            return Ok(());
        }
        if !machine.wiring.carried.is_empty() && !force {
            refuse!(
                Conflict,
                "the ports of {} may still carry a tenant's VLAN; wait until it is clean, or unplug it and use `node disable --force`",
                node.name
            );
        }
        self.log(None, "node.disable", &node.name, if force { "forced" } else { "" });
        self.let_go(node.id, true);
        if force {
            self.edit_machine(node.id, |machine| machine.bios.original.clear());
        }
        Ok(())
    }

    fn vacate(&mut self, node: &Node) -> Result<()> {
        self.require_no_title(node.id)?;
        for lease in self.claims_after(node.id, self.now).cloned().collect::<Vec<_>>() {
            self.heal(lease.id);
            if self.claims_after(node.id, self.now).any(|claim| claim.id == lease.id) {
                refuse!(
                    Conflict,
                    "the lease {}/{} needs {} and no other node can take its place; end that first",
                    lease.project_name,
                    lease.name,
                    node.name
                );
            }
        }
        Ok(())
    }

    pub(super) fn let_go(&mut self, id: NodeId, disabled: bool) {
        self.retire_exports_on(id, ExportState::Closing);
        self.unmoor(id);
        self.rewire(id, Vec::clear);
        self.end_probe(id);
        let before = self.machines[id].clone();
        self.put(Machine {
            phase: Phase::Unmanaged { disabled },
            // The generations go on, so that a report still on its way is dropped.
            wiring: Wiring { generation: before.wiring.generation, ..Wiring::default() },
            power: Power { generation: before.power.generation + 1, ..Power::default() },
            maintenance: before.maintenance,
            usage: before.usage,
            // They are put back when it is enabled again.
            bios: crate::model::Bios { original: before.bios.original.clone(), ..Default::default() },
            ..Machine::unmanaged(id)
        });
        self.edit(id, |node: &mut Node| node.home = None);
        self.retire_if_done(before.lease);
        self.vlans_released(before.wiring.carried.iter().copied());
    }

    pub fn delete_node(&mut self, actor: &Actor, node: &str) -> Result<()> {
        actor.require_operator()?;
        let node = self.nodes.find(node)?;
        if self.machines[node.id].upkeep.mooring.is_some() {
            refuse!(Conflict, "{0} is in the boot stage; `rackshare node disable {0}` takes it out first", node.name);
        }
        if self.machines[node.id].is_managed() {
            self.disable(&node, false)?;
            self.vacate(&node)?;
        }
        self.forget_maintenance_of(node.id);
        self.remove::<Machine>(node.id);
        self.remove::<Node>(node.id);
        self.evidence.push((node.id, None));
        self.relist();
        self.log(None, "node.delete", &node.name, "");
        Ok(())
    }
}
