//! What the stage finds in a node becomes its properties, and what it finds otherwise later sets the node aside.

use super::some_of;
use crate::model::{BootMode, Node, Properties, model_of};
use crate::refusal::Result;
use crate::request::NodeSelection;
use crate::{Actor, Mac, NodeId, Txn};
use rackshare_facts::{Firmware, Hardware, Nic};
use serde_json::json;
use std::collections::BTreeSet;
use std::sync::Arc;

const REPORT_BYTES: usize = 128 << 10;
/// Of the endorsement key, whose modulus ends it.
const KEY_DIGITS: usize = 16;

fn plain(text: &str) -> String {
    text.chars().filter(|c| !c.is_control()).take(200).collect()
}

fn properties(found: &Hardware) -> Properties {
    let text = |text: &str| Some(plain(text)).filter(|text| !text.is_empty());
    let key = found.tpm_key.as_ref().and_then(|key| text(key.get(key.len().checked_sub(KEY_DIGITS)?..)?));
    let all = [
        ("architecture", json!(found.architecture)),
        ("firmware", json!(boot_mode(found))),
        ("secure_boot", json!(found.firmware == Firmware::SecureBoot)),
        ("firmware_version", json!(text(&found.firmware_version))),
        ("vendor", json!(text(&found.vendor))),
        ("model", json!(text(&found.model))),
        ("cpu_model", json!(text(&found.cpu_model))),
        ("sockets", json!(found.sockets)),
        ("cores", json!(found.cores)),
        ("cpus", json!(found.threads)),
        ("memory_gb", json!(found.memory_mb.saturating_add(512) / 1024)),
        ("disks", json!(found.disks.len())),
        ("disk_gb", json!(found.disks.iter().map(|disk| disk.bytes / 1_000_000_000).sum::<u64>())),
        ("gpus", json!(found.gpus.len())),
        ("gpu", json!(found.gpus.first().and_then(|gpu| text(gpu)))),
        ("nic_count", json!(found.nics.len())),
        ("nic_mbps", json!(found.nics.iter().filter_map(|nic| nic.speed_mbps).max())),
        ("tpm", json!(key.is_some())),
        ("tpm_key", json!(key)),
    ];
    all.into_iter().filter(|(_, value)| !value.is_null()).map(|(key, value)| (key.into(), value)).collect()
}

fn boot_mode(found: &Hardware) -> BootMode {
    if found.firmware == Firmware::Bios { BootMode::Bios } else { BootMode::Uefi }
}

/// Each part in words, so that two findings can be compared as sets.
fn parts(found: &Hardware) -> BTreeSet<String> {
    let whole = [
        format!("the {} server with the serial number {:?}", found.architecture, found.serial),
        format!("the firmware {:?} ({})", found.firmware_version, json!(found.firmware).as_str().unwrap_or_default()),
        format!("{} threads of {:?}", found.threads, found.cpu_model),
        format!("{} MiB of memory", found.memory_mb),
    ];
    let dimms = found.dimms.iter().map(|dimm| format!("the DIMM of {} MiB in {:?}", dimm.size_mb, dimm.slot));
    let disks = found.disks.iter().map(|disk| format!("the disk {:?} of {} bytes", disk.id, disk.bytes));
    let gpus = (1..).zip(&found.gpus).map(|(number, gpu)| format!("GPU {number}, {gpu:?}"));
    let nics = found.nics.iter().map(|nic| format!("the NIC {}", nic.mac));
    let tpm = properties(found).remove("tpm_key").map(|key| format!("the TPM with the key {key}"));
    whole.into_iter().chain(dimms).chain(disks).chain(gpus).chain(nics).chain(tpm).map(|part| plain(&part)).collect()
}

/// In words. A port that was not heard this time has not moved.
pub fn differences(was: &Hardware, is: &Hardware) -> Vec<String> {
    let (before, now) = (parts(was), parts(is));
    let moved = is.nics.iter().filter_map(|nic| {
        let (from, to) = (was.nics.iter().find(|old| old.mac == nic.mac)?.neighbour.as_ref()?, nic.neighbour.as_ref()?);
        ((&from.system_name, &from.port_id) != (&to.system_name, &to.port_id)).then(|| {
            plain(&format!(
                "the cable of {} has moved from {} {} to {} {}",
                nic.mac, from.system_name, from.port_id, to.system_name, to.port_id
            ))
        })
    });
    let missing = before.difference(&now).map(|part| format!("{part} is missing"));
    // It decides which policy holds for the node, and root on one can rewrite it.
    let [old, new] = [was, is].map(model_of);
    let renamed = (old != new).then(|| format!("its model, {old:?}, is now {new:?}"));
    missing.chain(now.difference(&before).map(|part| format!("{part} is new"))).chain(moved).chain(renamed).collect()
}

pub(super) fn require_brief(report: &impl serde::Serialize) -> std::result::Result<(), String> {
    match serde_json::to_vec(report).is_ok_and(|json| json.len() > REPORT_BYTES) {
        true => Err(format!("its report is over {} KiB", REPORT_BYTES >> 10)),
        false => Ok(()),
    }
}

impl Txn<'_> {
    fn require_no_stranger(&self, id: NodeId, is: &Hardware) -> std::result::Result<(), String> {
        match is.nics.iter().filter_map(|nic| self.node_with_mac(&nic.mac)).find(|other| other.id != id) {
            Some(it) => Err(format!("the server that answered has a NIC of {}; check the BMCs and cables", it.name)),
            None => Ok(()),
        }
    }

    /// Says how, and what to do.
    fn note_changed(&mut self, node: &Node, is: Arc<Hardware>, differences: &[String]) -> String {
        let (found, name) = (differences.join("; "), &node.name);
        self.log(node.owner, "node.hardware-changed", name, &found);
        self.edit_machine(node.id, |machine| machine.upkeep.changed = Some(is));
        format!("its hardware has changed: {found}; `rackshare node accept-hardware {name}` takes it so")
    }

    /// From a stage that was refused. Nothing goes on record without an operator, who is told what differs.
    pub(super) fn discovered_unproven(&mut self, id: NodeId, is: &Hardware) -> Option<String> {
        if let Err(fault) = require_brief(is).and_then(|()| self.require_no_stranger(id, is)) {
            return Some(fault);
        }
        let node = self.nodes[id].clone();
        let (was, mut is) = (node.found.as_ref()?, is.clone());
        // It has done no chores, so these are as a tenant left them.
        if was.serial == is.serial && was.tpm_key == is.tpm_key {
            is.boot_menu.clone_from(&was.boot_menu);
        }
        for disk in &mut is.disks {
            disk.blank = was.disks.iter().find(|known| known.id == disk.id).map_or(disk.blank, |known| known.blank);
        }
        self.edit_machine(id, |machine| machine.upkeep.changed = None);
        let found = differences(was, &is);
        (!found.is_empty()).then(|| self.note_changed(&node, is.into(), &found))
    }

    /// For a node whose boot was approved, if nothing but its firmware's version has changed.
    pub(super) fn accept_firmware(&mut self, node: &Node) {
        let Some((was, is)) = node.found.as_deref().zip(self.machines[node.id].upkeep.changed.clone()) else { return };
        if differences(&Hardware { firmware_version: is.firmware_version.clone(), ..was.clone() }, &is).is_empty() {
            self.log(node.owner, "node.accept-hardware", &node.name, plain(&is.firmware_version));
            self.record_hardware(node.id, is);
            self.edit_machine(node.id, |machine| machine.upkeep.changed = None);
            self.clean_again(node.id);
        }
    }

    /// The error says why the finding cannot be this node's.
    pub(super) fn discovered(&mut self, id: NodeId, is: &Arc<Hardware>) -> std::result::Result<(), String> {
        self.require_no_stranger(id, is)?;
        let node = self.nodes[id].clone();
        if self.machines[id].upkeep.probe.is_some() {
            self.probe_answered(id, is)?;
        } else {
            self.learn_macs(id, is)?;
        }
        match node.found.as_ref().map(|was| (was, differences(was, is))) {
            None => {
                self.log(None, "node.discovered", &node.name, some_of(parts(is)));
                self.record_hardware(id, is.clone());
            }
            Some((was, found)) if found.is_empty() => {
                // What a tenant may change is in force again, and a blank disk stays so only while nobody has it.
                let nics = is.nics.iter().map(|nic| {
                    let known = was.nics.iter().find(|old| old.mac == nic.mac).and_then(|old| old.neighbour.clone());
                    Nic { neighbour: known.or(nic.neighbour.clone()), ..nic.clone() }
                });
                let found = Some(Arc::new(Hardware {
                    nics: nics.collect(),
                    tpm_key: was.tpm_key.clone(),
                    ..Hardware::clone(is)
                }));
                self.edit(id, |node: &mut Node| node.found = found);
                self.edit_machine(id, |machine| machine.upkeep.changed = None);
            }
            Some((_, found)) => {
                let why = self.note_changed(&node, is.clone(), &found);
                self.edit_machine(id, |machine| machine.upkeep.hold = Some(why));
            }
        }
        Ok(())
    }

    /// Leases may move for what it finds, so it comes once the stay's own changes are made.
    pub(super) fn discovered_links(&mut self, id: NodeId, is: &Hardware) {
        if self.machines[id].upkeep.probe.is_none() {
            self.links_seen(
                id,
                &is.nics.iter().filter(|nic| nic.has_link).map(|nic| nic.mac.clone()).collect::<Vec<_>>(),
            );
        }
    }

    /// For cables whose MAC address the inventory lacks.
    fn learn_macs(&mut self, id: NodeId, found: &Hardware) -> std::result::Result<(), String> {
        let mut node = Node::clone(&self.nodes[id]);
        let is_present = |mac: &Mac| found.nics.iter().any(|nic| nic.mac == mac.to_string());
        let stated = node.cabled().filter_map(|(nic, _)| nic.mac.as_ref());
        if let Some(mac) = stated.filter(|_| node.found.is_none()).find(|mac| !is_present(mac)) {
            return Err(format!("the inventory has the NIC {mac}, which the server that answered lacks"));
        }
        let ports: Vec<_> = node.ports().cloned().collect();
        for heard in &found.nics {
            let only = ports.first().filter(|_| heard.boots && ports.len() == 1);
            let (port, mac) = (self.port_heard(heard, &ports).or(only), Mac::parse(&heard.mac).ok());
            let is_known = node.nics.iter().any(|nic| nic.mac == mac);
            if let Some(nic) = node.nics.iter_mut().find(|nic| port.is_some() && nic.port.as_ref() == port && !is_known)
            {
                nic.mac = nic.mac.take().or(mac);
            }
        }
        self.put(node);
        Ok(())
    }

    /// A property that the inventory states otherwise stays as it is stated.
    fn record_hardware(&mut self, id: NodeId, found: Arc<Hardware>) {
        self.edit(id, |node: &mut Node| {
            let before = node.found.as_deref().map(properties).unwrap_or_default();
            node.properties.retain(|key, value| before.get(key) != Some(value));
            properties(&found).into_iter().for_each(|(key, value)| _ = node.properties.entry(key).or_insert(value));
            (node.boot_mode, node.found) = (boot_mode(&found), Some(found));
        });
        self.await_examination(id);
    }

    /// Returns the nodes whose hardware had changed. Each is cleaned again.
    pub fn accept_hardware(&mut self, actor: &Actor, selection: &NodeSelection) -> Result<Vec<Arc<Node>>> {
        let mut nodes = self.selected(actor, &selection.nodes, selection.filter.as_deref())?;
        for node in &nodes {
            if let Some(found) = self.machines[node.id].upkeep.changed.clone() {
                self.admit_disks(node, &found.disks)?;
            }
        }
        nodes.retain(|node| {
            let upkeep = self.machines[node.id].upkeep.clone();
            if upkeep.changed.is_none() && upkeep.drift.is_empty() {
                return false;
            }
            self.log(node.owner, "node.accept-hardware", &node.name, some_of(&upkeep.drift));
            upkeep.changed.into_iter().for_each(|found| self.record_hardware(node.id, found));
            self.edit_machine(node.id, |machine| {
                machine.upkeep.changed = None;
                if !std::mem::take(&mut machine.upkeep.drift).is_empty() {
                    (machine.upkeep.baseline, machine.bios) = Default::default();
                }
            });
            self.clean_again(node.id);
            true
        });
        self.nodes_changed(&nodes.iter().map(|node| node.id).collect());
        Ok(nodes)
    }
}
