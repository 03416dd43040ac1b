//! From what files say to what a site can take. Whatever is changed on the way is remarked on.

use crate::Known;
use crate::findings::{Draft, Origin, Remarks};
use crate::nics::{complete_nics, stated};
use crate::table::property::remark_on_text;
use rackshare_api::request::{NicSpec, NodeSpec};
use rackshare_api::view::Nic;
use rackshare_core::model::BmcAddress;
use rackshare_core::{Mac, Name};
use serde_json::Value;
use std::collections::BTreeMap;

pub(crate) fn tidy(mut drafts: Vec<Draft>, known: Known, remarks: &mut Remarks) -> Vec<NodeSpec> {
    remark_on_text(drafts.iter().filter(|draft| draft.origin == Origin::Table).map(|draft| &draft.node), remarks);
    for Draft { node, origin, .. } in &mut drafts {
        let place = place(node);
        let remark = &mut |text: &str| remarks.add(&place, text);
        drop_masked_password(node, remark);
        join_port_names(node, remark);
        if *origin == Origin::Tool {
            adapt_name(node, remark);
            adapt_owner(node, known.projects, remark);
            adapt_nics(node, remark);
            adapt_properties(node, remark);
        }
    }
    let mut drafts = merge(drafts, remarks);
    drop_shared(&mut drafts, remarks);
    let present: BTreeMap<_, _> = known.nodes.iter().map(|node| (&node.name, node.nics.as_slice())).collect();
    for Draft { node, origin, .. } in &mut drafts {
        let present = present.get(&node.name).copied().unwrap_or_default();
        if *origin == Origin::Tool {
            recognise_nics(node, present);
        }
        if *origin != Origin::Export {
            complete_nics(node, present);
        }
    }
    drafts.into_iter().map(|draft| draft.node).collect()
}

fn place(node: &NodeSpec) -> String {
    format!("{} ({})", node.source.as_deref().unwrap_or_default(), node.name)
}

fn drop_masked_password(node: &mut NodeSpec, remark: &mut impl FnMut(&str)) {
    let is_mask = |text: &str| {
        let word = text.trim_matches(['<', '>', '[', ']', '*']).to_lowercase();
        ["", "redacted", "removed", "masked", "hidden", "undefined"].contains(&word.as_str())
            || (word.chars().count() >= 3 && word.chars().all(|c| "x•●".contains(c)))
    };
    if node.bmc_password.take_if(|password| is_mask(&password.0)).is_some() {
        remark("the BMC's password is blank or masked, and is not stored; `node update --bmc-password-stdin` sets one");
    }
}

/// A port's name goes into a switch's commands, as one word.
fn join_port_names(node: &mut NodeSpec, remark: &mut impl FnMut(&str)) {
    for port in node.nics.iter_mut().flatten().filter_map(|nic| nic.port.as_mut()) {
        if let [kind, number] = port.split_whitespace().collect::<Vec<_>>()[..]
            && kind.ends_with(char::is_alphabetic)
            && number.starts_with(char::is_numeric)
        {
            *port = format!("{kind}{number}");
            remark("the space in a port's name is dropped, so that `Ethernet 1/2` is `Ethernet1/2`");
        }
    }
}

/// With a dash for each run of what a name cannot hold. If nothing is left, the site refuses the text as it was.
pub(crate) fn as_name(text: &str) -> String {
    if Name::parse(text).is_ok() {
        return text.into();
    }
    let is_foreign = |c: char| Name::parse(&format!("a{c}")).is_err();
    let words: Vec<_> = text.split(is_foreign).map(|word| word.trim_matches('-')).filter(|w| !w.is_empty()).collect();
    let name = words.join("-").trim_start_matches(|c: char| !c.is_ascii_alphanumeric()).to_owned();
    if name.is_empty() { text.into() } else { name }
}

fn adapt_name(node: &mut NodeSpec, remark: &mut impl FnMut(&str)) {
    let name = as_name(&node.name);
    if name != node.name {
        let original = std::mem::replace(&mut node.name, name);
        node.properties.entry("source_name".into()).or_insert(original.into());
        remark("the name has dashes for the spaces and signs that a name cannot hold; source_name keeps the original");
    }
}

fn adapt_owner(node: &mut NodeSpec, projects: &[String], remark: &mut impl FnMut(&str)) {
    let Some(owner) = node.owner.take().filter(|owner| !owner.is_empty()) else { return };
    let name = as_name(&owner);
    let alike = || projects.iter().find(|project| project.eq_ignore_ascii_case(&name));
    node.owner = projects.iter().find(|project| **project == name).or_else(alike).cloned();
    if node.owner.is_none() {
        remark(&format!(
            "the owner {owner:?} is no project here, so a new node goes in the site's pool, open to all once enabled; \
             to change that, run `rackshare project create {name}` and import again"
        ));
    }
}

fn adapt_nics(node: &mut NodeSpec, remark: &mut impl FnMut(&str)) {
    for nic in node.nics.iter_mut().flatten() {
        // Anything else that is no MAC address is a slip, which the site reports.
        let is_other_kind = |mac: &mut String| {
            let digits: Vec<_> = mac.chars().filter(char::is_ascii_hexdigit).collect();
            [16, 40].contains(&digits.len()) || (digits.len() == 12 && digits.iter().all(|digit| *digit == '0'))
        };
        if nic.mac.take_if(is_other_kind).is_some() {
            remark("an InfiniBand or all-zero address is not taken as a MAC address");
        }
        if stated(&nic.switch).is_some() != stated(&nic.port).is_some() {
            (nic.switch, nic.port) = (None, None);
            remark("a NIC has a switch's name or a port but not both, and is imported without either");
        }
        for name in [&mut nic.name, &mut nic.switch].into_iter().flatten().filter(|name| as_name(name) != **name) {
            *name = as_name(name);
            remark("the name of a NIC or switch has dashes for the spaces and signs that a name cannot hold");
        }
    }
}

fn adapt_properties(node: &mut NodeSpec, remark: &mut impl FnMut(&str)) {
    for (mut key, mut value) in std::mem::take(&mut node.properties) {
        if NodeSpec::is_built_in(&key) {
            if !value.is_null() {
                remark(&format!(
                    "the property {key} is called source_{key}, since filters use {key} for the node's own"
                ));
            }
            key = format!("source_{key}");
        }
        if make_public(&key, &mut value, remark) {
            node.properties.insert(key, if value == "" { Value::Null } else { value });
        }
    }
}

/// Takes the secrets out of a value. False if it is one itself.
fn make_public(key: &str, value: &mut Value, remark: &mut impl FnMut(&str)) -> bool {
    let holds_login = |text: &str| {
        let authorities = text.split("://").skip(1).filter_map(|rest| rest.split(['/', ' ']).next());
        authorities.filter_map(|authority| authority.rsplit_once('@')).any(|(login, _)| login.contains(':'))
    };
    if NodeSpec::names_secret(key) || value.as_str().is_some_and(holds_login) {
        remark(&format!("{key} looks like a secret and is left out, since every project reads properties"));
        return false;
    }
    match value {
        Value::Object(fields) => fields.retain(|key, value| make_public(key, value, remark)),
        Value::Array(items) => items.retain_mut(|item| make_public(key, item, remark)),
        _ => {}
    }
    true
}

/// Files that agree about a node are one description of it. The site reports any other node that is there twice.
fn merge(drafts: Vec<Draft>, remarks: &mut Remarks) -> Vec<Draft> {
    let (mut merged, mut positions) = (Vec::<Draft>::new(), BTreeMap::new());
    for draft in drafts {
        let position = *positions.entry(draft.node.name.clone()).or_insert(merged.len());
        let first = merged.get_mut(position).filter(|first| first.file != draft.file && first.origin == draft.origin);
        match first.and_then(|first| Some((union(&first.node, &draft.node)?, first))) {
            Some((both, first)) => {
                first.node = both;
                remarks.add(place(&draft.node), "an earlier file has the node too; they agree, and are merged");
            }
            None => merged.push(draft),
        }
    }
    merged
}

fn union(first: &NodeSpec, second: &NodeSpec) -> Option<NodeSpec> {
    fn either<T: Clone + PartialEq>(first: &Option<T>, second: &Option<T>) -> Option<Option<T>> {
        (first.is_none() || second.is_none() || first == second).then(|| first.clone().or(second.clone()))
    }
    let mut properties = first.properties.clone();
    for (key, value) in &second.properties {
        if properties.insert(key.clone(), value.clone()).is_some_and(|old| old != *value) {
            return None;
        }
    }
    Some(NodeSpec {
        name: first.name.clone(),
        source: first.source.clone(),
        owner: either(&first.owner, &second.owner)?,
        bmc: either(&first.bmc, &second.bmc)?,
        bmc_user: either(&first.bmc_user, &second.bmc_user)?,
        bmc_password: either(&first.bmc_password, &second.bmc_password)?,
        boot_mode: either(&first.boot_mode, &second.boot_mode)?,
        nics: either(&first.nics, &second.nics)?,
        properties,
    })
}

fn mac_of(nic: &NicSpec) -> Option<String> {
    Mac::parse(nic.mac.as_ref()?).ok().map(|mac| mac.to_string())
}

/// A MAC address or a BMC that several nodes claim goes to none of them, for a guess would boot or power off the
/// wrong machine. A port that is claimed twice stays an error: left out, it would never be shut.
fn drop_shared(drafts: &mut [Draft], remarks: &mut Remarks) {
    let mac = |nic: &NicSpec| mac_of(nic).map(|mac| format!("the MAC address {mac}"));
    let bmc = |node: &NodeSpec| {
        let (place, port) = BmcAddress::parse(node.bmc.as_ref()?).ok()?.endpoint()?;
        Some(format!("the BMC at {place}:{port}"))
    };
    let mut claims = BTreeMap::<String, usize>::new();
    for Draft { node, .. } in drafts.iter() {
        for claim in node.nics.iter().flatten().filter_map(mac).chain(bmc(node)) {
            *claims.entry(claim).or_default() += 1;
        }
    }
    for Draft { node, .. } in drafts.iter_mut().filter(|draft| draft.origin == Origin::Tool) {
        let place = place(node);
        let mut is_shared = |claim: Option<String>| {
            let shared = claim.filter(|claim| claims[claim] > 1);
            let text = |claim| format!("{claim} is given more than once, so none gets it; `node update` sets it");
            shared.map(|claim| remarks.add(&place, text(claim))).is_some()
        };
        if is_shared(bmc(node)) {
            node.bmc = None;
        }
        node.nics.iter_mut().flatten().filter(|nic| is_shared(mac(nic))).for_each(|nic| nic.mac = None);
    }
}

/// Other tools list NICs in no fixed order, so one that the site has already is known by its address.
fn recognise_nics(node: &mut NodeSpec, present: &[Nic]) {
    for nic in node.nics.iter_mut().flatten() {
        if let Some(old) = mac_of(nic).and_then(|mac| present.iter().find(|old| old.mac.as_ref() == Some(&mac))) {
            nic.name.get_or_insert_with(|| old.name.clone());
        }
    }
}
