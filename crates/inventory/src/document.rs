//! JSON and YAML, and which tool wrote them. A parser's own message may quote a password, so only its place is shown.

use crate::findings::{Findings, Origin, Place};
use crate::tools::{ironic, kubernetes, netbox, netbox_dump, testbed, tripleo};
use rackshare_api::request::NodeSpec;
use serde_json::Value;

/// Enough for a Secret and a host for each of 100,000 nodes.
const YAML_DOCUMENTS: usize = 200_000;
const YAML_VALUES: usize = 10_000_000;

/// A table's title may start with a bracket too.
pub(crate) fn starts_as_json(text: &str) -> bool {
    let mut signs = text.chars().filter(|c| !c.is_whitespace());
    matches!((signs.next(), signs.next()), (Some('{'), Some('"' | '}')) | (Some('['), Some('{' | ']')))
}

fn parse_yaml(text: &str) -> Result<Vec<Value>, Option<u64>> {
    let options = serde_saphyr::options! {
        strict_booleans: true,
        leading_zero_numbers_as_strings: true,
        budget: serde_saphyr::budget! {
            max_documents: YAML_DOCUMENTS,
            max_nodes: YAML_VALUES,
            max_events: 2 * YAML_VALUES,
            // One anchor with the settings that all nodes share is usual. What aliases expand to has its own limit.
            enforce_alias_anchor_ratio: false,
        },
    };
    serde_saphyr::from_multiple_with_options(text, options).map_err(|error| error.location().map(|at| at.line()))
}

/// Any prose is a YAML scalar, so it takes a mapping or a list.
pub(crate) fn is_yaml(text: &str) -> bool {
    parse_yaml(text).is_ok_and(|documents| documents.iter().any(|value| value.is_object() || value.is_array()))
}

pub(crate) fn read_yaml(file: &str, text: &str, findings: &mut Findings) {
    match parse_yaml(text) {
        Ok(documents) => read(file, &documents, findings),
        Err(line) => findings.problem(
            line.map_or(Place::whole(file), |line| Place::new(file, "line", line)),
            "it is not valid YAML, repeats a key, or nests or expands too far",
        ),
    }
}

/// Pages of replies may follow one another in a file.
pub(crate) fn read_json(file: &str, text: &str, findings: &mut Findings) {
    match serde_json::Deserializer::from_str(text).into_iter().collect::<Result<Vec<Value>, _>>() {
        Ok(documents) => read(file, &documents, findings),
        // A syntax error quotes nothing.
        Err(error) => {
            findings.problem(Place::new(file, "line", error.line()), format!("it is not valid JSON: {error}"))
        }
    }
}

fn read(file: &str, documents: &[Value], findings: &mut Findings) {
    let mut understood = false;
    for (position, document) in documents.iter().enumerate() {
        let place = if documents.len() == 1 { Place::whole(file) } else { Place::new(file, "document", position + 1) };
        understood |= kubernetes::gather(&place, document, findings)
            || netbox_dump::gather(file, document, findings)
            || netbox::gather(file, document, findings)
            || testbed::read(&place, document, findings)
            || read_list(file, document, findings)
            || ironic::read_bifrost(file, document, findings);
    }
    if !understood {
        findings.skip(file, "it is JSON or YAML, but no list of nodes, devices or hosts that we know");
    }
}

/// Ironic, TripleO and we all write `{"nodes": […]}`.
fn read_list(file: &str, document: &Value, findings: &mut Findings) -> bool {
    let has_ports = ironic::gather_ports(document, findings);
    let in_chassis = document["chassis"].as_array().into_iter().flatten().map(|chassis| &chassis["nodes"]);
    let lists = [document, &document["nodes"]].into_iter().chain(in_chassis);
    let nodes: Vec<_> = lists.filter_map(Value::as_array).flatten().collect();
    let read: fn(&Place, &Value, &mut Findings) = if nodes.iter().copied().any(tripleo::is_node) {
        tripleo::read
    } else if nodes.iter().copied().any(ironic::is_node) {
        ironic::gather
    } else if document["nodes"].as_array().is_some_and(|nodes| nodes.iter().any(|node| node["name"].is_string())) {
        read_own
    } else {
        return has_ports;
    };
    for (position, node) in nodes.into_iter().enumerate() {
        read(&Place::new(file, "node", position + 1), node, findings);
    }
    true
}

fn read_own(place: &Place, node: &Value, findings: &mut Findings) {
    match serde_json::from_value::<NodeSpec>(node.clone()).map_err(|error| error.to_string()) {
        Ok(node) => findings.add(place, Origin::Export, node),
        Err(why) if why.starts_with("unknown field") || why.starts_with("missing field") => {
            findings.problem(place, why)
        }
        Err(_) => {
            findings.problem(place, "a field has the wrong type or value; `node export --format json` shows them")
        }
    }
}
