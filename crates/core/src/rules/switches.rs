//! Adding, changing and removing switches.

use super::{some_of, unique_name};
use crate::model::{Node, Port, Switch, SwitchAddress, SwitchSecret};
use crate::refusal::{Result, quoted, refuse};
use crate::request::{NewSwitch, SwitchUpdate};
use crate::{Actor, Name, NodeId, PortName, Secret, State, Txn, Vlan, VlanPool};
use std::sync::Arc;

const LONGEST_SECRET: usize = 16 << 10;
const MOST_UPLINKS: usize = 128;
const MOST_SPARE_PORTS: usize = 1024;

fn port_channels(range: &str) -> Result<Option<(u16, u16)>> {
    let (first, last) = range.split_once('-').unwrap_or((range, range));
    match (first.parse(), last.parse()) {
        _ if range.is_empty() => Ok(None),
        (Ok(first @ 1..), Ok(last @ ..=4096)) if first <= last => Ok(Some((first, last))),
        _ => refuse!(
            Invalid,
            "{} is not a range of port-channel ids from 1 to 4096; write it like 100-147",
            quoted(range)
        ),
    }
}

impl State {
    pub fn switch_named(&self, name: &Name) -> Option<&Arc<Switch>> {
        self.switches.named(name).next()
    }

    /// Whether a bond can span the two. It is enough that one names the other.
    pub fn are_pair(&self, one: &Name, other: &Name) -> bool {
        let names = |switch, peer| self.switch_named(switch).is_some_and(|switch| switch.peer.as_ref() == Some(peer));
        names(one, other) || names(other, one)
    }

    /// The nodes that are cabled to a port, however they spell it. `port` is the switch's own name for it.
    pub fn nodes_at<'a>(&'a self, switch: &'a Switch, port: &'a PortName) -> impl Iterator<Item = &'a Arc<Node>> {
        let here =
            |other: &Port| other.switch == switch.name && switch.own_name(&other.name).is_ok_and(|name| name == *port);
        self.cabled_to(&switch.name).map(|node| &self.nodes[node]).filter(move |node| node.ports().any(here))
    }

    /// Why a node cannot have this port.
    pub(super) fn port_flag(&self, node: &Node, switch: &Switch, port: &Port) -> Option<String> {
        let Some(dialect) = switch.dialect() else {
            return switch.uplinks.contains(&port.name).then(|| format!("its {port} is an uplink"));
        };
        let name = match dialect.interface(&port.name) {
            Ok(interface) if interface.is_bond() => {
                return Some(format!("its {port} is a bond; name the physical port"));
            }
            Ok(interface) => interface.name(),
            Err(refusal) => return Some(refusal.message),
        };
        let is_alias = |other: &Port| {
            other != port
                && other.switch == port.switch
                && switch.own_name(&other.name).is_ok_and(|other| other == name)
        };
        let rival = self.nodes_at(switch, &name).find(|other| other.id != node.id || other.ports().any(is_alias));
        match rival {
            Some(other) => Some(format!("its {port} is {name}, which {} has under another spelling", other.name)),
            None => switch.uplinks.contains(&name).then(|| format!("its {port} is an uplink")),
        }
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
        let mut switch = Switch::new(self.fresh(), name, request.url.clone());
        // For a real switch, any guess could be a VLAN that is in production.
        if SwitchAddress::parse(&switch.url)? == SwitchAddress::Sim {
            switch.vlans = VlanPool::simulated();
        }
        self.configure(&mut switch, &request.settings())?;
        self.save_switch("switch.add", switch)
    }

    pub fn update_switch(&mut self, actor: &Actor, switch: &str, update: &SwitchUpdate) -> Result<Arc<Switch>> {
        actor.require_operator()?;
        let mut switch = Switch::clone(&*self.switches.find(switch)?);
        if let Some(url) = update.url.as_ref().filter(|url| **url != switch.url) {
            SwitchAddress::parse(url)?;
            self.require_no_managed_nodes(&switch)?;
            switch.url = url.clone();
        }
        self.configure(&mut switch, update)?;
        self.save_switch("switch.update", switch)
    }

    fn set_login(&self, switch: &mut Switch, update: &SwitchUpdate) -> Result<()> {
        if let Some(user) = &update.user {
            switch.user = Some(Name::parse(user)?);
        }
        let seal = |secret: &Secret| match secret.0.len() {
            1..=LONGEST_SECRET => Ok(self.sealer.seal(switch.id.0, secret)),
            _ => refuse!(Invalid, "a switch's password or private key has 1 to {LONGEST_SECRET} bytes"),
        };
        switch.secret = match (&update.password, &update.private_key) {
            (Some(_), Some(_)) => refuse!(Invalid, "give a password or a private key, not both"),
            (Some(password), None) => Some(SwitchSecret::Password(seal(password)?)),
            (None, Some(key)) => Some(SwitchSecret::PrivateKey(seal(key)?)),
            (None, None) => switch.secret.clone(),
        };
        if let Some(fingerprint) = &update.host_key {
            let base64 =
                |hash: &str| hash.len() == 43 && hash.chars().all(|c| c.is_ascii_alphanumeric() || "+/".contains(c));
            if !fingerprint.strip_prefix("SHA256:").is_some_and(base64) {
                refuse!(
                    Invalid,
                    "a host key is given by its fingerprint, as `ssh-keygen -l` prints it: SHA256: and 43 characters"
                );
            }
            switch.host_key = Some(fingerprint.clone());
        }
        if switch.dialect().is_some() && (switch.user.is_none() || switch.secret.is_none() || switch.host_key.is_none())
        {
            refuse!(
                Invalid,
                "this kind of switch needs a user, a password or private key, and its host key's fingerprint"
            );
        }
        Ok(())
    }

    fn set_uplinks(&self, switch: &mut Switch, names: Option<&[String]>) -> Result<()> {
        if let Some(names) = names {
            if names.len() > MOST_UPLINKS {
                refuse!(Invalid, "a switch has at most {MOST_UPLINKS} uplinks");
            }
            switch.uplinks = names.iter().map(|name| PortName::parse(name)).collect::<Result<_>>()?;
        }
        switch.uplinks = switch.uplinks.iter().map(|name| switch.own_name(name)).collect::<Result<_>>()?;
        for uplink in &switch.uplinks {
            if let Some(node) = self.nodes_at(switch, uplink).next() {
                refuse!(Conflict, "{} is cabled to {uplink}, so that cannot be an uplink", node.name);
            }
        }
        Ok(())
    }

    fn set_spare_ports(switch: &mut Switch, names: Option<&[String]>) -> Result<()> {
        if let Some(names) = names {
            if names.len() > MOST_SPARE_PORTS {
                refuse!(Invalid, "a switch has at most {MOST_SPARE_PORTS} spare ports");
            }
            let own_name = |name: &String| switch.own_name(&PortName::parse(name)?);
            switch.spare_ports = names.iter().map(own_name).collect::<Result<_>>()?;
        }
        match switch.spare_ports.intersection(&switch.uplinks).next() {
            Some(port) => refuse!(Conflict, "{port} is an uplink, so it cannot be a spare port"),
            None => Ok(()),
        }
    }

    fn configure(&self, switch: &mut Switch, update: &SwitchUpdate) -> Result<()> {
        self.set_login(switch, update)?;
        self.set_uplinks(switch, update.uplinks.as_deref())?;
        Self::set_spare_ports(switch, update.spare_ports.as_deref())?;
        if let Some(most) = update.most_vlans {
            switch.most_vlans = Some(most).filter(|most| *most > 0);
        }
        if let Some(range) = &update.port_channels {
            switch.port_channels = port_channels(range)?;
        }
        if let Some(peer) = &update.peer {
            switch.peer = (!peer.is_empty()).then(|| Name::parse(peer)).transpose()?;
            if switch.peer.as_ref() == Some(&switch.name) {
                refuse!(Invalid, "a switch cannot be its own peer; name the other switch of the pair");
            }
        }
        if let Some(vlans) = &update.vlans {
            switch.vlans = VlanPool::parse(vlans)?;
            for node in self.managed_on(switch) {
                let (node, machine) = (&self.nodes[node], &self.machines[node]);
                for (_, wanted) in machine.wanted_ports(node).filter(|(port, _)| port.switch == switch.name) {
                    if let Some(vlan) = wanted
                        .vlans()
                        .find(|vlan| self.switches[switch.id].vlans.contains(*vlan) && !switch.vlans.contains(*vlan))
                    {
                        refuse!(
                            Conflict,
                            "{} is on VLAN {vlan}; keep it in the range until that is detached",
                            node.name
                        );
                    }
                }
            }
        }
        Ok(())
    }

    fn save_switch(&mut self, action: &str, switch: Switch) -> Result<Arc<Switch>> {
        // Two names for one switch would let two nodes have the same port.
        let address = SwitchAddress::parse(&switch.url)?;
        let twin = |other: &&Arc<Switch>| {
            other.id != switch.id && SwitchAddress::parse(&other.url).is_ok_and(|other| other.is_same_device(&address))
        };
        if let Some(other) = self.switches.iter().find(twin) {
            refuse!(NameTaken, "that switch was added already, as {}", other.name);
        }
        self.require_own_pool(&switch)?;
        self.log(None, action, &switch.name, format!("{}, VLANs {}", switch.url, switch.vlans));
        let switch = self.put(switch);
        for node in self.cabled_to(&switch.name).collect::<Vec<_>>() {
            self.enable_if_simulated(node);
        }
        Ok(switch)
    }

    /// Gives the switch, its own name for the spare port, and two VLANs to try on it.
    pub fn begin_switch_check(
        &mut self,
        actor: &Actor,
        switch: &str,
        port: &str,
    ) -> Result<(Switch, PortName, [Vlan; 2])> {
        actor.require_operator()?;
        let switch = self.switches.find(switch)?;
        if matches!(SwitchAddress::parse(&switch.url)?, SwitchAddress::Ovs { .. }) {
            refuse!(Conflict, "the check keeps a port shut while it has VLANs, which Open vSwitch cannot do");
        }
        let port = switch.own_name(&PortName::parse(port)?)?;
        if let Some(node) = self.nodes_at(&switch, &port).next() {
            refuse!(Conflict, "{} is cabled to {port}; choose a spare port", node.name);
        }
        if switch.uplinks.contains(&port) {
            refuse!(Conflict, "{port} is an uplink; choose a spare port");
        }
        let Ok(vlans) = switch.vlans.iter().take(2).collect::<Vec<_>>().try_into() else {
            refuse!(
                Conflict,
                "the check needs two VLANs; give them with `rackshare switch update {} --vlans`",
                switch.name
            );
        };
        self.log(None, "switch.check", &switch.name, &port);
        Ok((Switch::clone(&switch), port, vlans))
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
