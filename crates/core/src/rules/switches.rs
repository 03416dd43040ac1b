//! Adding, changing and removing switches.

use super::{some_of, unique_name};
use crate::model::{Switch, SwitchAddress};
use crate::refusal::{Result, refuse};
use crate::request::{NewSwitch, SwitchUpdate};
use crate::{Actor, Name, NodeId, State, Txn, VlanPool};
use std::sync::Arc;

impl State {
    pub fn switch_named(&self, name: &Name) -> Option<&Arc<Switch>> {
        self.switches.named(name).next()
    }

    fn managed_on(&self, switch: &Switch) -> Vec<NodeId> {
        self.cabled_to(&switch.name).filter(|node| self.machines[*node].is_managed()).collect()
    }

    fn require_no_managed_nodes(&self, switch: &Switch) -> Result<()> {
        let managed = some_of(self.managed_on(switch).into_iter().map(|node| &self.nodes[node].name));
        if !managed.is_empty() {
            refuse!(Conflict, "{managed} are cabled to {}; disable them first", switch.name);
        }
        Ok(())
    }
}

impl Txn<'_> {
    pub fn add_switch(&mut self, actor: &Actor, request: &NewSwitch) -> Result<Arc<Switch>> {
        actor.require_operator()?;
        let name = unique_name(&self.switches, &request.name)?;
        let vlans = match (&request.vlans, SwitchAddress::parse(&request.url)?) {
            (Some(vlans), _) => VlanPool::parse(vlans)?,
            (None, SwitchAddress::Sim) => VlanPool::simulated(),
            // Any guess could be a VLAN that is in production.
            (None, _) => VlanPool::default(),
        };
        let id = self.fresh();
        self.save_switch("switch.add", Switch { id, name, url: request.url.clone(), vlans })
    }

    pub fn update_switch(&mut self, actor: &Actor, switch: &str, update: &SwitchUpdate) -> Result<Arc<Switch>> {
        actor.require_operator()?;
        let mut switch = Switch::clone(&*self.switches.find(switch)?);
        if let Some(url) = update.url.as_ref().filter(|url| **url != switch.url) {
            SwitchAddress::parse(url)?;
            self.require_no_managed_nodes(&switch)?;
            switch.url = url.clone();
        }
        if let Some(vlans) = &update.vlans {
            switch.vlans = VlanPool::parse(vlans)?;
            for node in self.managed_on(&switch) {
                let (node, machine) = (&self.nodes[node], &self.machines[node]);
                for (_, wanted) in machine.wanted_ports(node).filter(|(port, _)| port.switch == switch.name) {
                    if let Some(vlan) = wanted.vlans().find(|vlan| !switch.vlans.contains(*vlan)) {
                        refuse!(
                            Conflict,
                            "{} is on VLAN {vlan}; keep it in the range until that is detached",
                            node.name
                        );
                    }
                }
            }
        }
        self.save_switch("switch.update", switch)
    }

    fn save_switch(&mut self, action: &str, switch: Switch) -> Result<Arc<Switch>> {
        // Two names for one switch would let two nodes have the same port.
        let address = SwitchAddress::parse(&switch.url)?;
        let twin =
            |other: &&Arc<Switch>| other.id != switch.id && SwitchAddress::parse(&other.url).as_ref() == Ok(&address);
        if let Some(other) = self.switches.iter().find(twin).filter(|_| address != SwitchAddress::Sim) {
            refuse!(NameTaken, "that switch was added already, as {}", other.name);
        }
        self.log(None, action, &switch.name, format!("{}, VLANs {}", switch.url, switch.vlans));
        let switch = self.put(switch);
        for node in self.cabled_to(&switch.name).collect::<Vec<_>>() {
            self.enable_if_simulated(node);
        }
        Ok(switch)
    }

    pub fn delete_switch(&mut self, actor: &Actor, switch: &str) -> Result<()> {
        actor.require_operator()?;
        let switch = self.switches.find(switch)?;
        self.require_no_managed_nodes(&switch)?;
        self.remove::<Switch>(switch.id);
        self.log(None, "switch.delete", &switch.name, "");
        Ok(())
    }
}
