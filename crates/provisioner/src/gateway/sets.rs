//! Writes what `nft` reads: the fixed rules, and a plan as the content of their sets.

use super::plan::Plan;
use super::ranges::Ranges;
use crate::legs::BOOT_NETWORK;
use crate::legs::wiring::INTERFACE;
use std::fmt::Display;
use std::net::Ipv4Addr;

/// The gateway's end of its link to a leg.
pub(super) fn link_name(vlan: u16) -> String {
    format!("leg{vlan}")
}

pub(super) fn rules(address: Ipv4Addr) -> String {
    let (boot, rules) = (BOOT_NETWORK.trunc(), include_str!("rules.nft"));
    format!("define uplink = \"{INTERFACE}\"\ndefine address = {address}\ndefine boot = {boot}\n{rules}")
}

/// One script, which is one transaction. It leaves alone the sets that are the same in both plans.
pub(super) fn change(old: &Plan, new: &Plan) -> String {
    contents(old).into_iter().zip(contents(new)).filter(|(old, new)| old != new).map(|(_, new)| new).collect()
}

fn contents(plan: &Plan) -> [String; 9] {
    let addresses = |ranges: &Ranges| ranges.addresses().map(range).collect::<Vec<_>>();
    let (nodes, public) = (|| plan.nodes.iter(), || plan.public.iter());
    let open = public().flat_map(|(public, mapping)| {
        mapping.ports.iter().flat_map(move |(protocol, ports)| {
            ports.iter().map(move |ports| format!("{public} . {} . {protocol} . {}", mapping.node, range(ports)))
        })
    });
    [
        replace("set", "peers", addresses(&plan.peers)),
        replace("set", "reachable", addresses(&plan.reachable)),
        replace("set", "nodes", nodes().map(|(at, node)| format!("\"{}\" . {at}", link_name(node.vlan)))),
        replace("map", "tenure_of", nodes().map(|(at, node)| format!("{at} : {}", node.tenure))),
        replace(
            "set",
            "tenures",
            nodes().map(|(at, node)| format!("\"{}\" . {at} . {}", link_name(node.vlan), node.tenure)),
        ),
        replace("map", "inward", public().map(|(public, mapping)| format!("{public} : {}", mapping.node))),
        replace("map", "outward", nodes().filter_map(|(at, node)| Some(format!("{at} : {}", node.source?)))),
        replace("set", "owned", public().map(|(public, mapping)| format!("{} . {public}", mapping.node))),
        replace("set", "open", open),
    ]
}

fn replace(kind: &str, name: &str, elements: impl IntoIterator<Item = String>) -> String {
    let flush = format!("flush {kind} ip gateway {name}\n");
    match Vec::from_iter(elements).join(",\n") {
        elements if elements.is_empty() => flush,
        elements => format!("{flush}add element ip gateway {name} {{ {elements} }}\n"),
    }
}

fn range<T: Display + PartialEq>((first, last): (T, T)) -> String {
    if first == last { first.to_string() } else { format!("{first}-{last}") }
}
