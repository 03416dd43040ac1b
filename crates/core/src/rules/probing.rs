//! Finding the ports of a node of which only the BMC is known.
//!
//! For one stay in the stage, all spare ports count as the node's own, so the usual rules put them on its VLAN and shut
//! them again. LLDP says which are. A port has one node, so such nodes take turns.

use crate::model::{Nic, Node, Port};
use crate::{Mac, Name, NodeId, PortName, State, Txn};
use rackshare_facts::Hardware;

impl State {
    /// None while another node has them.
    pub(super) fn unclaimed_spare_ports(&self) -> Vec<Port> {
        if self.index.probing.is_empty() { self.spare_ports() } else { Vec::new() }
    }

    /// Those that no node is known to be cabled to.
    pub(super) fn spare_ports(&self) -> Vec<Port> {
        let is_probe = |node: &std::sync::Arc<Node>| self.machines[node.id].upkeep.probe.is_some();
        let ports = self.switches.iter().filter(|switch| !switch.vlans.is_empty()).flat_map(|switch| {
            let unused = switch.spare_ports.iter().filter(move |port| self.nodes_at(switch, port).all(is_probe));
            unused.map(|port| Port { switch: switch.name.clone(), name: port.clone() })
        });
        ports.collect()
    }

    /// The one among `ports` that announced itself to the NIC.
    pub(super) fn port_heard<'a>(&self, nic: &rackshare_facts::Nic, ports: &'a [Port]) -> Option<&'a Port> {
        let heard = nic.neighbour.as_ref()?;
        let is_named = |port: &&Port| {
            let own = |name: &PortName| self.switch_named(&port.switch)?.own_name(name).ok();
            let mut said = [&heard.port_id, &heard.port_description].into_iter();
            said.any(|text| {
                PortName::parse(text).ok().and_then(|name| own(&name)).is_some_and(|it| Some(it) == own(&port.name))
            })
        };
        let host = |name: &str| name.split('.').next().unwrap_or_default().to_lowercase();
        let is_of = |switch: &Name| host(switch.as_str()) == host(&heard.system_name);
        let mut named: Vec<_> = ports.iter().filter(is_named).collect();
        // Switches often have other names here than they give themselves.
        if named.len() > 1 || self.switches.iter().any(|switch| is_of(&switch.name)) {
            named.retain(|port| is_of(&port.switch));
        }
        named.pop().filter(|_| named.is_empty())
    }
}

impl Txn<'_> {
    pub(super) fn begin_probe(&mut self, node: NodeId, ports: Vec<Port>) {
        let nic =
            |(number, port)| Nic { name: Name::joined(&format!("spare{number}"), ""), mac: None, port: Some(port) };
        let own = self.nodes[node].nics.clone();
        self.edit(node, |node: &mut Node| node.nics = (1_u32..).zip(ports).map(nic).collect());
        self.edit_machine(node, |machine| machine.upkeep.probe = Some(own));
    }

    pub(super) fn probe_answered(&mut self, node: NodeId, found: &Hardware) -> Result<(), String> {
        let ports: Vec<_> = self.nodes[node].ports().cloned().collect();
        let mut heard: Vec<_> = found.nics.iter().map(|nic| (nic, self.port_heard(nic, &ports))).collect();
        // The first that is cabled boots the node.
        heard.sort_by_key(|(nic, port)| (!nic.boots, port.is_none()));
        if !heard.first().is_some_and(|(nic, port)| nic.boots && port.is_some()) {
            return Err(
                "LLDP did not name the port that it booted through; turn LLDP on, give the switch the name that \
                        it announces, or state the port"
                    .into(),
            );
        }
        let mut nics: Vec<Nic> = Vec::new();
        for (number, (nic, port)) in (1_u32..).zip(heard) {
            // Several functions of one card share a cable.
            let port = port.filter(|port| nics.iter().all(|nic| nic.port.as_ref() != Some(port))).cloned();
            let mac = Mac::parse(&nic.mac).ok().filter(|mac| nics.iter().all(|nic| nic.mac.as_ref() != Some(mac)));
            nics.push(Nic { name: Name::joined(&format!("nic{number}"), ""), mac, port });
        }
        self.edit_machine(node, |machine| machine.upkeep.probe = Some(nics));
        Ok(())
    }

    /// Once all the spare ports are confirmed shut again.
    pub(super) fn end_probe(&mut self, id: NodeId) {
        let Some(nics) = self.machines[id].upkeep.probe.clone() else { return };
        let node = self.edit(id, |node: &mut Node| node.nics = nics);
        let uncabled = node.ports().next().is_none();
        self.edit_machine(id, |machine| (machine.upkeep.probe, machine.upkeep.uncabled) = (None, uncabled));
        if let Some(found) = node.found.as_ref().filter(|_| !uncabled) {
            self.log(None, "node.cabled", &node.name, super::some_of(node.ports()));
            let up: Vec<_> = found.nics.iter().filter(|nic| nic.has_link).map(|nic| nic.mac.clone()).collect();
            self.note_links(id, &up);
        }
    }
}
