//! Networks, their VLANs, sharing them, and attaching nodes.

use super::some_of;
use crate::model::{Attachment, Bound, Lease, LeasePhase, Link, Network, NetworkKind, Node, Role};
use crate::refusal::{Result, quoted, refuse};
use crate::request::{Attach, NewNetwork};
use crate::{Actor, Name, NetworkId, NodeId, ProjectId, State, Txn, Vlan};
use std::sync::Arc;

impl State {
    pub fn find_network(&self, actor: &Actor, reference: &str) -> Result<Arc<Network>> {
        self.resolve(actor, "network", reference, |_| true)
    }

    fn holder_project(&self, node: NodeId) -> Option<ProjectId> {
        self.machines[node].lease.map(|lease| self.leases[lease].project)
    }

    /// Refuses a lease that would outlast another lease's network that it was booked with, and has not left since.
    pub(super) fn require_lasting_networks(&self, lease: &Lease) -> Result<()> {
        for network in lease.links.iter().filter_map(|link| self.networks.get(link.network)) {
            let Some(other) = network.lease.filter(|other| *other != lease.id) else { continue };
            let has_left = |place: &Bound| {
                let machine = &self.machines[place.id];
                machine.holder() == Some(lease.id) && machine.attachments.iter().all(|link| link.network != network.id)
            };
            let (end, started) = (self.leases[other].end, lease.phase == LeasePhase::Active);
            if end < lease.end && !(started && lease.nodes().all(has_left)) {
                refuse!(
                    Conflict,
                    "the network {} ends at {end}, before this lease would; extend its lease first, or do without it",
                    network.name
                );
            }
        }
        Ok(())
    }

    fn runs_from_volume(&self, node: NodeId) -> bool {
        self.exports_on(node).into_iter().any(|export| self.exports[export].seat().is_some())
    }
}

impl Txn<'_> {
    pub fn create_network(&mut self, actor: &Actor, request: &NewNetwork) -> Result<Arc<Network>> {
        if request.provider || request.vlan.is_some() {
            actor.require_operator()?;
        }
        let (project, kind) = match request.provider {
            true => (ProjectId::SITE, NetworkKind::Provider),
            false => (self.home(actor, request.project.as_deref(), Role::Member)?.id, NetworkKind::Project),
        };
        let name = self.unused_name::<Network>(project, "network", &request.name, |_| true)?;
        let standing = || {
            self.owned_by::<Network>(project)
                .filter(|other| other.kind == NetworkKind::Project && other.lease.is_none())
        };
        let full = |most: &u32| !request.provider && standing().count() >= *most as usize;
        if let Some(most) = self.limit(project, crate::model::Limit::MaxNetworks).filter(full) {
            refuse!(Policy, "{} may have {most} networks (max_networks); delete one first", self.project_name(project));
        }
        if request.mtu.is_some_and(|mtu| !(1280..=9000).contains(&mtu)) {
            refuse!(Invalid, "an MTU is from 1280 to 9000");
        }
        let vlan = match (request.vlan, request.existing) {
            (Some(id), true) => self.withhold_vlan(id)?,
            (Some(id), false) => self.pinned_vlan(id)?,
            (None, true) => refuse!(Invalid, "give the VLAN that exists"),
            (None, false) => self.free_vlan(None)?,
        };
        self.log(Some(project), "network.create", &name, format!("VLAN {vlan}"));
        let id = self.fresh();
        Ok(self.put(Network {
            id,
            name,
            project,
            kind,
            vlan: Some(vlan),
            shared_with: Default::default(),
            lease: None,
            existing: request.existing,
            mtu: request.mtu,
        }))
    }

    /// Takes a VLAN that is in production out of every switch's range.
    fn withhold_vlan(&mut self, id: u16) -> Result<Vlan> {
        let vlan = Vlan::usable(id)?;
        if !self.is_unused(vlan) {
            refuse!(Conflict, "VLAN {vlan} is another network's, or is booked; free it first");
        }
        for switch in self.switches.iter().map(|switch| switch.id).collect::<Vec<_>>() {
            self.edit(switch, |switch: &mut crate::model::Switch| switch.vlans = switch.vlans.without(vlan));
        }
        Ok(vlan)
    }

    pub(super) fn require_carriable(&self, node: &Node, switch: &Name, network: &Network, vlan: Vlan) -> Result<()> {
        if !network.existing && !self.pool_of(switch).is_some_and(|pool| pool.contains(vlan)) {
            refuse!(
                Conflict,
                "VLAN {vlan} of {} was not given to the switch of {}; an operator can add it",
                network.name,
                node.name
            );
        }
        Ok(())
    }

    pub fn delete_network(&mut self, actor: &Actor, network: &str) -> Result<()> {
        let network = self.find_network(actor, network)?;
        actor.require(network.project, Role::Member)?;
        if network.existing {
            actor.require_operator()?;
        }
        if network.kind == NetworkKind::Boot {
            refuse!(Conflict, "a project keeps its boot network, which has a VLAN only while it has nodes");
        }
        let booked = self.open_leases(network.project).find(|lease| {
            network.lease == Some(lease.id)
                || (lease.start > self.now && lease.links.iter().any(|link| link.network == network.id))
        });
        if let Some(lease) = booked {
            refuse!(Conflict, "the lease {} has the network {}; end that first", lease.name, network.name);
        }
        let held: Vec<_> =
            self.attached_to(network.id).filter(|node| self.machines[*node].holder().is_some()).collect();
        let known = held
            .iter()
            .filter(|node| self.holder_project(**node).is_some_and(|holder| actor.role_in(holder).is_some()));
        match some_of(known.map(|node| &self.nodes[*node].name)) {
            own if !own.is_empty() => refuse!(Conflict, "{} still has {own}; detach them first", network.name),
            _ if !held.is_empty() => {
                refuse!(Conflict, "{} has another project's nodes; stop sharing it first", network.name)
            }
            _ => {}
        }
        self.log(Some(network.project), "network.delete", &network.name, "");
        self.dissolve_network(network.id);
        Ok(())
    }

    /// Its VLAN is dealt out again only once every port is confirmed off it.
    pub(super) fn dissolve_network(&mut self, id: NetworkId) {
        self.attached_to(id).collect::<Vec<_>>().into_iter().for_each(|node| self.unlink(node, id));
        let vlan = self.networks[id].vlan;
        self.remove::<Network>(id);
        self.vlans_released(vlan);
    }

    fn unlink(&mut self, node: NodeId, network: NetworkId) {
        self.rewire(node, |links| links.retain(|link| link.network != network));
    }

    /// Ending a share detaches that project's nodes.
    pub fn share_network(&mut self, actor: &Actor, network: &str, project: &str, shared: bool) -> Result<Arc<Network>> {
        let network = self.find_network(actor, network)?;
        actor.require(network.project, Role::Admin)?;
        match network.kind {
            NetworkKind::Project => {}
            NetworkKind::Boot => refuse!(Conflict, "a boot network is never shared; create another network for that"),
            NetworkKind::Provider => refuse!(Conflict, "{} is open to every project", network.name),
        }
        let other = self.borrower(project, &*network)?;
        if network.shared_with.contains(&other.id) == shared {
            return Ok(network);
        }
        if shared {
            self.edit(network.id, |network: &mut Network| _ = network.shared_with.insert(other.id));
        } else {
            self.withdraw_share(network.id, other.id);
        }
        self.log_share(if shared { "network.share" } else { "network.unshare" }, &*network, &other);
        Ok(self.networks[network.id].clone())
    }

    pub(super) fn withdraw_share(&mut self, id: NetworkId, project: ProjectId) {
        let theirs: Vec<_> = self.attached_to(id).filter(|node| self.holder_project(*node) == Some(project)).collect();
        theirs.into_iter().for_each(|node| self.unlink(node, id));
        self.edit(id, |network: &mut Network| _ = network.shared_with.remove(&project));
    }

    fn node_and_network(&self, actor: &Actor, node: &str, network: &str) -> Result<(Arc<Node>, Arc<Network>)> {
        let node = self.nodes.find(node)?;
        let lease = self.tenancy(actor, &node, Role::Member)?;
        Ok((node, self.find_network(&actor.scoped_to(lease.project), network)?))
    }

    pub fn attach(&mut self, actor: &Actor, network: &str, node: &str, request: &Attach) -> Result<NodeId> {
        let (node, network) = self.node_and_network(actor, node, network)?;
        let link = self.link(&node, &network, request.nic.as_deref(), request.tagged)?;
        let detail = format!("{} to {}, {}", network.name, link.nic, if link.tagged { "tagged" } else { "native" });
        self.log_for_holder(node.id, "network.attach", detail);
        Ok(node.id)
    }

    pub fn detach(&mut self, actor: &Actor, network: &str, node: &str) -> Result<NodeId> {
        let (node, network) = self.node_and_network(actor, node, network)?;
        if !self.machines[node.id].attachments.iter().any(|link| link.network == network.id) {
            refuse!(NotFound, "{} is not attached to {}", node.name, network.name);
        }
        if network.kind == NetworkKind::Boot && self.runs_from_volume(node.id) {
            refuse!(
                Conflict,
                "{} reaches its disk over the boot network; `rackshare volume release` its volume first",
                node.name
            );
        }
        self.unlink(node.id, network.id);
        self.log_for_holder(node.id, "network.detach", &network.name);
        Ok(node.id)
    }

    /// A network that the lease stored. One of its own that does not exist yet is joined when it does.
    pub(super) fn join(&mut self, node: NodeId, lease: &Lease, link: Link) {
        let is_own = lease.extras.iter().filter_map(|extra| extra.network.as_ref()).any(|(id, _)| *id == link.network);
        let failure = match self
            .networks
            .get(link.network)
            .filter(|network| crate::Owned::usable_by(&***network, lease.project))
            .cloned()
        {
            Some(network) => {
                self.link(&self.nodes[node].clone(), &network, None, link.tagged).err().map(|refusal| refusal.message)
            }
            None => (!is_own).then(|| "it was deleted, or is no longer shared".into()),
        };
        if let Some(failure) = failure {
            let detail = format!("{} could not join one of the lease's networks: {failure}", self.nodes[node].name);
            self.announce(lease, crate::model::LeaseEvent::Degraded, &detail);
        }
    }

    /// Firmware boots from the first cabled NIC, untagged.
    pub(super) fn join_boot_network(&mut self, node: NodeId, project: ProjectId) -> Result<Attachment> {
        let (node, network) = (self.nodes[node].clone(), self.networks[self.projects[project].boot_network].clone());
        let first = node.cabled().next().map(|(nic, _)| nic.name.as_str());
        self.link(&node, &network, first, false)
    }

    /// Changes nothing if it refuses.
    fn link(&mut self, node: &Node, network: &Network, nic: Option<&str>, tagged: bool) -> Result<Attachment> {
        if network.kind == NetworkKind::Boot {
            self.require_boot_service(node.id)?;
        }
        let machine = self.machines[node.id].clone();
        let links = &machine.attachments;
        let named = node.nics.iter().map(|known| &known.name).find(|name| Some(name.as_str()) == nic);
        let nic = named.map(|name| machine.leader_of(name).as_str()).or(nic);
        if let Some(link) = links.iter().find(|link| link.network == network.id) {
            if link.tagged == tagged && nic.is_none_or(|nic| nic == link.nic.as_str()) {
                return Ok(link.clone());
            }
            // On two NICs at once, a bridge in the guest would make a loop.
            refuse!(Conflict, "{} is on {} of {} in another way; detach it first", network.name, link.nic, node.name);
        }
        let native_on = |nic: &Name| links.iter().find(|link| !tagged && !link.tagged && link.nic == *nic);
        let cabled = node.cabled().filter(|(candidate, _)| nic.is_none_or(|nic| nic == candidate.name.as_str()));
        let cabled = cabled.filter(|(nic, _)| *machine.leader_of(&nic.name) == nic.name);
        let Some((chosen, port)) = cabled.min_by_key(|(nic, _)| native_on(&nic.name).is_some()) else {
            let known = some_of(node.cabled().map(|(nic, _)| &nic.name));
            refuse!(NotFound, "{} has no cabled NIC {}; it has {known}", node.name, quoted(nic.unwrap_or_default()));
        };
        // A boot network that nothing boots from gives way.
        let displaced = native_on(&chosen.name).map(|link| self.networks[link.network].clone());
        if let Some(other) =
            displaced.as_ref().filter(|other| other.kind != NetworkKind::Boot || self.runs_from_volume(node.id))
        {
            refuse!(
                Conflict,
                "{} of {} has {} as its native network and can have just one; attach with --tagged, or detach that",
                chosen.name,
                node.name,
                other.name
            );
        }
        let vlan = network.vlan.map_or_else(|| self.free_vlan(Some(&port.switch)), Ok)?;
        for (_, port) in node.cabled().filter(|(nic, _)| *machine.leader_of(&nic.name) == chosen.name) {
            self.require_carriable(node, &port.switch, network, vlan)?;
        }
        let link = Attachment { nic: chosen.name.clone(), network: network.id, vlan, tagged, mtu: network.mtu };
        self.edit(network.id, |network: &mut Network| network.vlan = Some(vlan));
        self.rewire(node.id, |links| {
            links.retain(|old| displaced.as_ref().is_none_or(|displaced| displaced.id != old.network));
            links.push(link.clone());
        });
        Ok(link)
    }
}
