//! Files, written here, read through the crate's one entry.

mod archives;
mod csv;
mod netbox;
mod tools;
mod xlsx;

use rackshare_api::request::NodeSpec;
use rackshare_inventory::{Dialect, Inventory, Known, ReadError};
use serde_json::Value;

/// Reads the file, or the folder if there are several. Messages are without the folder's name.
fn try_read(files: &[(&str, &[u8])], known: Known) -> Result<Inventory, ReadError> {
    let folder = tempfile::tempdir().unwrap();
    files.iter().for_each(|(name, bytes)| std::fs::write(folder.path().join(name), bytes).unwrap());
    let path = if let [(name, _)] = files { folder.path().join(name) } else { folder.path().into() };
    let mut inventory = rackshare_inventory::read(&path, Dialect::default(), known)?;
    let sources = inventory.nodes.iter_mut().filter_map(|node| node.source.as_mut());
    for text in sources.chain(&mut inventory.problems).chain(&mut inventory.remarks) {
        *text = text.replace(&format!("{}/", folder.path().display()), "");
    }
    Ok(inventory)
}

fn read(name: &str, content: impl AsRef<[u8]>) -> Inventory {
    try_read(&[(name, content.as_ref())], Known::default()).unwrap()
}

/// Without those that it removes.
fn properties(node: &NodeSpec) -> Value {
    node.properties.clone().into_iter().filter(|(_, value)| !value.is_null()).collect()
}

fn names(inventory: &Inventory) -> Vec<&str> {
    assert_eq!(inventory.problems, [""; 0]);
    inventory.nodes.iter().map(|node| node.name.as_str()).collect()
}

fn words<const N: usize>(fields: [&Option<String>; N]) -> String {
    fields.map(|field| field.as_deref().unwrap_or("-")).join(" ")
}

fn nics(node: &NodeSpec) -> Vec<String> {
    node.nics.iter().flatten().map(|nic| words([&nic.name, &nic.mac, &nic.switch, &nic.port])).collect()
}

fn bmc(node: &NodeSpec) -> String {
    words([&node.bmc, &node.bmc_user, &node.bmc_password.clone().map(|password| password.0)])
}

#[track_caller]
fn assert_mentions(lines: &[String], expected: &[&str]) {
    for part in expected {
        assert!(lines.iter().any(|line| line.contains(part)), "{part:?} is not in {lines:#?}");
    }
}
