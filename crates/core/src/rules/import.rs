//! Adding and updating nodes from an inventory. No device is contacted.

use crate::filter::BUILT_IN;
use crate::model::{BmcAddress, Machine, Nic, Node, NodeState, Port, RedfishAddress};
use crate::refusal::{Result, quoted, refuse};
use crate::request::{NicSpec, NodeSpec};
use crate::table::under;
use crate::{Actor, Ground, Mac, Name, NodeId, PortName, Refusal, Txn};
use serde_json::Value;
use std::collections::BTreeMap;
use std::sync::Arc;

const MOST_NODES: usize = 100_000;
const MOST_NICS: usize = 32;
const PROPERTIES_BYTES: usize = 64 << 10;

/// What an import did to one node.
#[derive(Clone, Debug)]
pub struct Imported {
    pub node: Arc<Node>,
    /// None if it was added.
    pub before: Option<Arc<Node>>,
    /// The fields and properties that differ from before.
    pub changed: Vec<String>,
}

fn stated(text: &Option<String>) -> Option<&str> {
    text.as_deref().filter(|text| !text.is_empty())
}

fn nics(specs: &[NicSpec]) -> Result<Vec<Nic>> {
    if specs.len() > MOST_NICS {
        refuse!(Invalid, "a node has at most {MOST_NICS} NICs");
    }
    let mut nics: Vec<Nic> = Vec::new();
    for (position, spec) in specs.iter().enumerate() {
        let name = Name::parse(stated(&spec.name).unwrap_or(&format!("nic{}", position + 1)))?;
        let port = match (stated(&spec.switch), stated(&spec.port)) {
            (Some(switch), Some(port)) => Some(Port { switch: Name::parse(switch)?, name: PortName::parse(port)? }),
            (None, None) => None,
            _ => refuse!(Invalid, "{name} needs both a switch and a port, or neither"),
        };
        let nic = Nic { name, mac: stated(&spec.mac).map(Mac::parse).transpose()?, port };
        let clashes = |other: &&Nic| {
            other.name == nic.name
                || (nic.mac.is_some() && other.mac == nic.mac)
                || (nic.port.is_some() && other.port == nic.port)
        };
        if let Some(other) = nics.iter().find(clashes) {
            refuse!(Invalid, "{} and {} have the same name, MAC address or port", other.name, nic.name);
        }
        nics.push(nic);
    }
    Ok(nics)
}

impl NodeSpec {
    /// Whether a property's key suggests that it holds a secret.
    pub fn names_secret(key: &str) -> bool {
        let lower = key.to_lowercase();
        let joined = lower.replace(['_', '-', ' '], "");
        let parts = ["password", "passwd", "passphrase", "secret", "apikey", "privatekey", "kgkey", "snmpcommunity"];
        let secret_word = |word: &str| ["pass", "pw", "pwd", "token", "credential", "credentials"].contains(&word);
        parts.iter().any(|part| joined.contains(part)) || lower.split(|c: char| !c.is_alphabetic()).any(secret_word)
    }

    /// Whether filters use the key for something of the node's own, so that no property can have it.
    pub fn is_built_in(key: &str) -> bool {
        BUILT_IN.contains(&key)
    }
}

/// Every project reads properties, so a column of passwords under a name that we do not know must not become one.
fn check_property(key: &str, value: &Value) -> Result<()> {
    if key.is_empty() || key.len() > 100 || key.contains(char::is_control) {
        refuse!(Invalid, "{} cannot name a property: use 1 to 100 bytes on one line", quoted(key));
    }
    if NodeSpec::names_secret(key) && !value.is_null() {
        refuse!(
            Invalid,
            "{} would be a property that every project reads; call it bmc_password, or remove it",
            quoted(key)
        );
    }
    match value {
        Value::Object(fields) => fields.iter().try_for_each(|(key, value)| check_property(key, value)),
        Value::Array(items) => items.iter().try_for_each(|item| check_property(key, item)),
        _ => Ok(()),
    }
}

/// The operator's own files know nothing of `node pin`, and importing them again must not undo it.
fn keep_pin(node: &mut Node, before: Option<RedfishAddress>) {
    if let (Some(now), Some(RedfishAddress { origin, fingerprint: Some(pin), .. })) = (node.redfish_address(), before)
        && now.lacks_pin()
        && now.origin == origin
    {
        node.bmc = node.bmc.as_ref().map(|text| RedfishAddress::pinned(text, &pin));
    }
}

/// A BMC with a renewed certificate is still the same one.
fn is_same_bmc(old: &Node, new: &Node) -> bool {
    match (old.redfish_address(), new.redfish_address()) {
        (Some(old), Some(new)) => (old.origin, old.system) == (new.origin, new.system),
        _ => old.bmc == new.bmc,
    }
}

fn differences(old: &Node, new: &Node) -> Vec<String> {
    let fields = [
        ("owner", old.owner != new.owner),
        ("bmc", old.bmc != new.bmc),
        ("bmc_user", old.bmc_user != new.bmc_user),
        ("bmc_password", old.bmc_password != new.bmc_password),
        ("boot_mode", old.boot_mode != new.boot_mode),
        ("nics", old.nics != new.nics),
    ];
    let gone = old.properties.keys().filter(|key| !new.properties.contains_key(*key));
    let other =
        new.properties.iter().filter(|(key, value)| old.properties.get(*key) != Some(value)).map(|(key, _)| key);
    fields
        .iter()
        .filter(|(_, differs)| *differs)
        .map(|(field, _)| field.to_string())
        .chain(other.chain(gone).cloned())
        .collect()
}

impl Txn<'_> {
    /// All or nothing. The refusal lists every problem.
    pub fn import_nodes(&mut self, actor: &Actor, specs: &[NodeSpec]) -> Result<Vec<Imported>> {
        actor.require_operator()?;
        if specs.len() > MOST_NODES {
            refuse!(Invalid, "an import has at most {MOST_NODES} nodes; split the file");
        }
        let place = |spec: &NodeSpec| match &spec.source {
            Some(source) => format!("{source} ({})", spec.name.escape_debug()),
            None => format!("node {}", quoted(&spec.name)),
        };
        let mut problems = Vec::new();
        let mut imported = Vec::new();
        let mut first_mention = BTreeMap::new();
        for spec in specs {
            if let Some(first) = first_mention.insert(&spec.name, spec) {
                problems.push(format!(
                    "{}: it is also in {}; describe it once, with further NICs as mac2, switch2, port2",
                    place(spec),
                    place(first)
                ));
                continue;
            }
            match self.import_node(spec) {
                Ok(done) => imported.push((spec, done)),
                Err(refusal) => problems.push(format!("{}: {refusal}", place(spec))),
            }
        }
        // Only now, so that two nodes can swap their cables in one import.
        for (spec, done) in &imported {
            problems.extend(self.clashes(&done.node).map(|clash| format!("{}: {clash}", place(spec))));
        }
        if !problems.is_empty() {
            let message = format!("nothing was imported, because of {} problem(s)", problems.len());
            return Err(Refusal { problems, ..Refusal::new(Ground::Invalid, message) });
        }
        let changed = imported.iter().filter(|(_, done)| !done.changed.is_empty());
        self.nodes_changed(&changed.map(|(_, done)| done.node.id).collect());
        Ok(imported.into_iter().map(|(_, done)| done).collect())
    }

    fn clashes(&self, node: &Node) -> impl Iterator<Item = String> + use<> {
        let mut clashes = Vec::new();
        let mut check = |what: String, users: &mut dyn Iterator<Item = NodeId>| {
            if let Some(other) = users.filter(|other| *other != node.id).take(1).last() {
                clashes.push(format!("{what} also belongs to {}", self.nodes[other].name));
            }
        };
        for mac in node.nics.iter().filter_map(|nic| nic.mac.as_ref()) {
            check(format!("the MAC address {mac}"), &mut under(&self.index.macs, mac.clone()));
        }
        for port in node.ports() {
            check(port.to_string(), &mut under(&self.index.ports, port.clone()));
        }
        if let Some(endpoint) = node.bmc_endpoint() {
            check(format!("the BMC at {}", endpoint.0), &mut under(&self.index.bmcs, endpoint.clone()));
        }
        clashes.into_iter()
    }

    fn import_node(&mut self, spec: &NodeSpec) -> Result<Imported> {
        let name = Name::parse(&spec.name)?;
        let old = self.nodes.named(&name).next().cloned();
        let mut node = old.as_deref().cloned().unwrap_or_else(|| Node {
            id: self.fresh(),
            name,
            owner: None,
            bmc: None,
            bmc_user: None,
            bmc_password: None,
            boot_mode: Default::default(),
            nics: Vec::new(),
            properties: Default::default(),
            home: None,
            links: Default::default(),
            found: None,
            cleaning_s: 0,
        });
        self.fill(&mut node, spec)?;
        super::links::note_declared_links(&mut node);
        let changed = match &old {
            Some(old) => {
                self.prepare_for_change(old, &node)?;
                differences(old, &node)
            }
            None => {
                self.put(Machine::unmanaged(node.id));
                Vec::new()
            }
        };
        if old.is_none() || !changed.is_empty() {
            self.log(None, if old.is_none() { "node.add" } else { "node.update" }, &node.name, changed.join(", "));
        }
        let node = self.put(node);
        self.enable_if_simulated(node.id);
        Ok(Imported { node, before: old, changed })
    }

    fn fill(&self, node: &mut Node, spec: &NodeSpec) -> Result<()> {
        if spec.owner.is_some() {
            let owner = stated(&spec.owner).map(|owner| self.projects.find(owner)).transpose()?.map(|it| it.id);
            if node.owner != owner {
                node.links.values_mut().for_each(|accepted| *accepted = false);
            }
            node.owner = owner;
        }
        if spec.bmc.is_some() {
            stated(&spec.bmc).map(BmcAddress::parse).transpose()?;
            let before = node.redfish_address();
            node.bmc = stated(&spec.bmc).map(Into::into);
            keep_pin(node, before);
        }
        let password = spec.bmc_password.as_ref().map(|password| &password.0);
        if spec.bmc_user.iter().chain(password).any(|text| text.len() > 256 || text.contains(char::is_control)) {
            refuse!(Invalid, "a BMC's user and password are each one line of at most 256 bytes");
        }
        if spec.bmc_user.is_some() {
            node.bmc_user = stated(&spec.bmc_user).map(Into::into);
        }
        if let Some(password) = &spec.bmc_password {
            node.bmc_password = Some(self.sealer.seal(node.id.0, password));
        }
        node.boot_mode = spec.boot_mode.unwrap_or(node.boot_mode);
        if let Some(specs) = &spec.nics {
            node.nics = nics(specs)?;
        }
        for (key, value) in &spec.properties {
            check_property(key, value)?;
            if value.is_null() {
                node.properties.remove(key);
            } else if NodeSpec::is_built_in(key) {
                refuse!(Invalid, "filters use {key} for the node's own {key}; rename that property");
            } else {
                node.properties.insert(key.clone(), value.clone());
            }
        }
        if serde_json::to_vec(&node.properties).is_ok_and(|json| json.len() > PROPERTIES_BYTES) {
            refuse!(Invalid, "its properties are over {} KiB", PROPERTIES_BYTES >> 10);
        }
        Ok(())
    }

    /// Other hardware needs another preview, and a lease keeps the node that it was given.
    fn prepare_for_change(&mut self, old: &Node, new: &Node) -> Result<()> {
        let machine = self.machines[old.id].clone();
        let booked_by_other = |owner| self.claims_after(old.id, self.now).any(|lease| lease.project != owner);
        if old.owner != new.owner && new.owner.is_some_and(booked_by_other) {
            refuse!(Conflict, "another project has leased it; change its owner once those leases have ended");
        }
        (old.owner != new.owner).then(|| self.require_unsold(old.id)).transpose()?;
        if old.owner != new.owner {
            self.change_owner_of_disks(old.id, new.owner)?;
        }
        if old.home.is_some() && (old.owner != new.owner || !is_same_bmc(old, new) || old.nics != new.nics) {
            refuse!(Conflict, "its owner, BMC address or NICs differ from its home's; disable it, and adopt it again");
        }
        if machine.is_managed() && (!is_same_bmc(old, new) || old.nics != new.nics) {
            let settled = machine.state() == NodeState::Free
                && machine.wiring.is_confirmed()
                && machine.wiring.carried.is_empty();
            if !settled || self.claims_after(old.id, self.now).next().is_some() {
                refuse!(Conflict, "its BMC address or NICs differ, but it is in use or booked; disable it first");
            }
            self.require_no_title(old.id)?;
            self.let_go(old.id, false);
        }
        Ok(())
    }
}
