//! A site's nodes as a file that imports to the same nodes. The site hands out no BMC credentials, so none are in it.

use crate::nics::{nic_name, over};
use crate::table::property::{cell, json_cell, text_cell};
use crate::table::{Column, is_totals};
use rackshare_api::request::NicSpec;
use rackshare_api::view::Node;
use serde_json::{Map, Value, json};
use std::collections::BTreeSet;

/// It is also a body for `POST /v1/inventory/import`.
pub fn to_json(nodes: &[Node]) -> String {
    let spec = |node: &Node| {
        json!({
            "name": node.name,
            "owner": node.owner.as_deref().unwrap_or_default(),
            "bmc": node.bmc.as_deref().unwrap_or_default(),
            "boot_mode": node.boot_mode,
            "nics": node.nics.iter().map(|nic| over(nic, NicSpec::default())).collect::<Vec<_>>(),
            "properties": node.properties,
        })
    };
    format!("{:#}\n", json!({"nodes": nodes.iter().map(spec).collect::<Vec<_>>()}))
}

/// No cell is a formula to a spreadsheet.
pub fn to_csv(nodes: &[Node]) -> String {
    let most_nics = nodes.iter().map(|node| node.nics.len()).max().unwrap_or_default().max(1);
    let has_own_names = |node: &Node| node.nics.iter().enumerate().any(|(at, nic)| nic.name != nic_name(at));
    let nic_fields = &["mac", "switch", "port", "nic_name"][..3 + usize::from(nodes.iter().any(has_own_names))];

    // A key that no heading spells, or a number that no cell does, goes in the column `properties`.
    let (mut keys, mut odd_keys) = (BTreeSet::new(), BTreeSet::new());
    for (key, value) in nodes.iter().flat_map(|node| &node.properties) {
        let fits = Column::named(key) == Column::Property(key.clone()) && text_cell(key) == *key;
        if fits && cell(value).is_some() { &mut keys } else { &mut odd_keys }.insert(key);
    }
    keys.retain(|key| !odd_keys.contains(key));

    let mut header: Vec<String> = ["name", "owner", "bmc", "boot_mode"].map(Into::into).into();
    for number in 1..=most_nics {
        header.extend(
            nic_fields.iter().map(|field| if number == 1 { (*field).into() } else { format!("{field}{number}") }),
        );
    }
    header.extend(keys.iter().map(|key| (*key).clone()));
    header.extend((!odd_keys.is_empty()).then(|| "properties".into()));

    let row = |node: &Node| {
        let text = |text: Option<&str>| text.map(text_cell).unwrap_or_default();
        let name = if is_totals(&node.name) { json_cell(&json!(node.name)) } else { text_cell(&node.name) };
        let mut row = vec![name, text(node.owner.as_deref()), text(node.bmc.as_deref()), node.boot_mode.to_string()];
        for position in 0..most_nics {
            let fields = node.nics.get(position).map_or([None; 4], |nic| {
                [nic.mac.as_deref(), nic.switch.as_deref(), nic.port.as_deref(), Some(nic.name.as_str())]
            });
            row.extend(fields.into_iter().take(nic_fields.len()).map(text));
        }
        row.extend(keys.iter().map(|key| node.properties.get(*key).and_then(cell).unwrap_or_default()));
        if !odd_keys.is_empty() {
            let odd = node.properties.iter().filter(|(key, _)| odd_keys.contains(key));
            let odd: Map<_, _> = odd.map(|(key, value)| (key.clone(), value.clone())).collect();
            row.push(if odd.is_empty() { String::new() } else { json_cell(&Value::Object(odd)) });
        }
        row
    };
    let mut writer = csv::Writer::from_writer(Vec::new());
    for record in std::iter::once(header).chain(nodes.iter().map(row)) {
        writer.write_record(record).expect("the rows are equally long, and go to memory");
    }
    let text = String::from_utf8(writer.into_inner().expect("it goes to memory")).expect("the cells are text");
    // Excel takes a file without the mark for the local code page.
    if text.is_ascii() { text } else { format!("\u{feff}{text}") }
}
