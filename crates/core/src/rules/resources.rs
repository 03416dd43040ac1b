//! Public addresses, and the further kinds of resource that an operator defines.

use crate::model::{ADDRESS, Export, ExportPlace, LeasePhase, Mapping, OpenPorts, Resource, ResourceStep, Role};
use crate::refusal::{Result, quoted, refuse};
use crate::request::{AddressMapping, NewResources};
use crate::table::under;
use crate::{Actor, LeaseId, Name, NodeId, ResourceId, State, Txn};
use std::net::Ipv4Addr;
use std::sync::Arc;

const MOST_AT_ONCE: usize = 4096;
const MOST_PORT_RANGES: usize = 64;

/// One address, `first-last`, or a prefix. A prefix gives all of its addresses, as for one that is routed to us.
fn addresses(text: &str) -> Result<Vec<String>> {
    let bits = |text: &str| text.trim().parse::<Ipv4Addr>().ok().map(Ipv4Addr::to_bits);
    let range = match (text.split_once('-'), text.split_once('/')) {
        (Some((first, last)), None) => bits(first).zip(bits(last)),
        (None, Some((base, length))) => bits(base)
            .zip(length.parse::<u32>().ok().filter(|length| (1..=32).contains(length)))
            .and_then(|(base, length)| {
                let hosts = u32::MAX.checked_shr(length).unwrap_or(0);
                (base & hosts == 0).then_some((base, base | hosts))
            }),
        _ => bits(text).map(|only| (only, only)),
    };
    let Some((first, last)) = range.filter(|(first, last)| first <= last && ((last - first) as usize) < MOST_AT_ONCE)
    else {
        refuse!(
            Invalid,
            "{} is not an IPv4 address, a range or a prefix of at most {MOST_AT_ONCE}; write 203.0.113.10-203.0.113.20",
            quoted(text)
        );
    };
    let all: Vec<_> = (first..=last).map(Ipv4Addr::from_bits).collect();
    let unfit =
        |address: &&Ipv4Addr| matches!(address.octets(), [0 | 127 | 224.., ..] | [169, 254, ..] | [198, 18, ..]);
    match all.iter().find(unfit) {
        Some(address) => refuse!(Invalid, "{address} cannot be a public address"),
        None => Ok(all.iter().map(ToString::to_string).collect()),
    }
}

fn open_ports(words: &[String]) -> Result<OpenPorts> {
    if words.len() > MOST_PORT_RANGES {
        refuse!(Invalid, "an address has at most {MOST_PORT_RANGES} ports or ranges of them");
    }
    let mut ports = OpenPorts::default();
    for word in words {
        let (range, protocol) = word.split_once('/').unwrap_or((word, "tcp"));
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        match (first.parse(), last.parse(), protocol.to_lowercase().as_str()) {
            (Ok(first @ 1..), Ok(last), "tcp") if first <= last => ports.tcp.push((first, last)),
            (Ok(first @ 1..), Ok(last), "udp") if first <= last => ports.udp.push((first, last)),
            _ => refuse!(Invalid, "{} is not a port; write them like 22, 443/tcp or 6000-6010/udp", quoted(word)),
        }
    }
    Ok(ports)
}

impl State {
    pub fn addresses_of(&self, node: NodeId) -> impl Iterator<Item = &Arc<Resource>> {
        under(&self.index.mapped, node).map(|id| &self.resources[id])
    }
}

impl Txn<'_> {
    pub fn add_resources(&mut self, actor: &Actor, request: &NewResources) -> Result<Vec<Arc<Resource>>> {
        actor.require_operator()?;
        let kind = Name::parse(&request.kind)?;
        let mut names = Vec::new();
        for name in &request.names {
            names.extend(if request.kind == ADDRESS { addresses(name)? } else { vec![name.clone()] });
            if names.len() > MOST_AT_ONCE {
                refuse!(Invalid, "add at most {MOST_AT_ONCE} at once");
            }
        }
        self.log(None, "resource.add", &kind, super::some_of(&names));
        let add = |name: &String| {
            let (name, id) = (super::unique_name(&self.resources, name)?, self.fresh());
            Ok(self.put(Resource {
                id,
                kind: kind.clone(),
                name,
                step: ResourceStep::Free,
                generation: 0,
                lease: None,
                failure: None,
                mapping: None,
            }))
        };
        names.iter().map(add).collect()
    }

    /// One whose end hook keeps failing can be deleted, and is then the operator's to see to.
    pub fn delete_resource(&mut self, actor: &Actor, reference: &str) -> Result<()> {
        actor.require_operator()?;
        let resource = self.resources.find(reference)?;
        if let Some(lease) = self.claims_after(resource.id, self.now).next() {
            refuse!(Conflict, "the lease {}/{} has {}; end that first", lease.project_name, lease.name, resource.name);
        }
        if resource.step == ResourceStep::Ending && resource.failure.is_none() {
            refuse!(Conflict, "{} is being taken back from its last lease; try again in a moment", resource.name);
        }
        self.remove::<Resource>(resource.id);
        self.log(None, "resource.delete", &resource.name, "");
        self.retire_if_done(resource.lease);
        Ok(())
    }

    fn step_resource(&mut self, id: ResourceId, step: ResourceStep, lease: Option<LeaseId>) {
        let resource = self.edit(id, |resource: &mut Resource| {
            (resource.step, resource.lease, resource.failure) = (step, lease, None);
            resource.generation += 1;
        });
        if resource.is_address() {
            self.hook_ran(id, resource.generation, Ok(()));
        }
    }

    /// Hands a free resource to the lease that should have it now.
    pub(super) fn advance_resource(&mut self, id: ResourceId) {
        let waiting = self
            .claims_after(id, self.now)
            .next()
            .filter(|lease| lease.phase == LeasePhase::Active)
            .map(|lease| lease.id);
        if waiting.is_some() && self.resources[id].step == ResourceStep::Free {
            self.step_resource(id, ResourceStep::Starting, waiting);
        }
    }

    pub(super) fn take_back_resources(&mut self, lease: LeaseId) {
        for id in under(&self.index.held_resources, lease).collect::<Vec<_>>() {
            self.set_mapping(id, None);
            self.step_resource(id, ResourceStep::Ending, Some(lease));
        }
    }

    /// From whoever runs the kind's hooks, and keeps trying after a failure.
    pub fn hook_ran(&mut self, id: ResourceId, generation: u64, result: std::result::Result<(), String>) {
        let Some(resource) = self.resources.get(id).filter(|resource| resource.generation == generation).cloned()
        else {
            return;
        };
        match (resource.step, result) {
            (ResourceStep::Starting, Ok(())) => self.step_resource(id, ResourceStep::Held, resource.lease),
            (ResourceStep::Ending, Ok(())) => {
                self.step_resource(id, ResourceStep::Free, None);
                self.retire_if_done(resource.lease);
                self.advance_resource(id);
            }
            (ResourceStep::Starting | ResourceStep::Ending, Err(reason)) => {
                if resource.failure.is_none() {
                    self.log(None, "resource.hook-failed", &resource.name, &reason);
                }
                self.edit(id, |resource: &mut Resource| resource.failure = Some(reason));
            }
            (ResourceStep::Free | ResourceStep::Held, _) => {}
        }
    }

    /// Leads a leased address to a held node with these ports open and no others, or with no request nowhere.
    pub fn map_address(
        &mut self,
        actor: &Actor,
        address: &str,
        request: Option<&AddressMapping>,
    ) -> Result<Arc<Resource>> {
        let address = self.resources.find(address)?;
        let holder =
            address.lease.map(|lease| self.leases[lease].project).filter(|_| address.step == ResourceStep::Held);
        let Some(project) = holder.filter(|project| address.is_address() && actor.acts_in(*project)) else {
            refuse!(Forbidden, "{} is not an address in one of your active leases; lease it first", address.name);
        };
        actor.require(project, Role::Member)?;
        let mut mapping = None;
        if let Some(request) = request {
            let node = self.nodes.find(&request.node)?;
            self.tenancy(&actor.scoped_to(project), &node, Role::Member)?;
            self.require_boot_service(node.id)?;
            mapping = Some(Mapping { node: Some(node.id), ports: open_ports(&request.ports)? });
        }
        let detail = request
            .zip(mapping.as_ref())
            .map(|(request, mapping)| format!("to {}, open: {}", request.node, mapping.ports.words().join(" ")));
        self.log(
            Some(project),
            if request.is_some() { "address.map" } else { "address.unmap" },
            &address.name,
            detail.unwrap_or_default(),
        );
        self.set_mapping(address.id, mapping);
        Ok(self.resources[address.id].clone())
    }

    fn set_mapping(&mut self, id: ResourceId, mapping: Option<Mapping>) {
        let nodes =
            [&self.resources[id].mapping, &mapping].map(|mapping| mapping.as_ref().and_then(|mapping| mapping.node));
        self.edit(id, |resource: &mut Resource| resource.mapping = mapping);
        nodes.into_iter().flatten().for_each(|node| self.publish_addresses(node));
    }

    /// The open ports are remembered, for a node that takes its place.
    pub(super) fn unmap_node(&mut self, node: NodeId) {
        for address in self.addresses_of(node).cloned().collect::<Vec<_>>() {
            self.set_mapping(address.id, address.mapping.clone().map(|mapping| Mapping { node: None, ..mapping }));
        }
    }

    /// Only an address that is still the project's, and that nobody has led elsewhere since.
    pub(super) fn remap(&mut self, id: ResourceId, node: NodeId, project: crate::ProjectId) {
        let own = |address: &&Arc<Resource>| address.lease.is_some_and(|lease| self.leases[lease].project == project);
        if let Some(mapping) = self
            .resources
            .get(id)
            .filter(own)
            .and_then(|address| address.mapping.clone())
            .filter(|mapping| mapping.node.is_none())
        {
            self.set_mapping(id, Some(Mapping { node: Some(node), ..mapping }));
        }
    }

    /// Tells the provisioner, through the node's export. One that is leaving has none.
    pub(super) fn publish_addresses(&mut self, node: NodeId) {
        let mapped = self
            .addresses_of(node)
            .filter_map(|address| Some((address.name.as_str().parse().ok()?, address.mapping.clone()?.ports)));
        let public: Vec<_> = mapped.collect();
        for export in self.exports_on(node) {
            self.edit(export, |export: &mut Export| {
                let public = if export.is_leaving() { Vec::new() } else { public.clone() };
                if let ExportPlace::Node(seat) = &mut export.place {
                    seat.public = public;
                }
            });
        }
    }
}
